package expr

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/itchyny/gojq"
)

// freeBuiltins need no wrapper: they neither traverse nor allocate more than their steps account for.
var freeBuiltins = strings.Fields(`empty not select type has in path getpath first last nth limit skip isempty length utf8bytelength now
	startswith endswith ltrimstr rtrimstr trimstr arrays objects iterables booleans numbers strings nulls values scalars isnan isinfinite`)

// structuralBuiltins do not interpret strings, so they accept invalid UTF-8.
var structuralBuiltins = strings.Fields(`keys to_entries from_entries with_entries map_values walk paths flatten tostream error`)

// refusedBuiltins would silently round through float64, or read an environment that is always empty.
var refusedBuiltins = strings.Fields(`drem remainder fma fdim modf frexp ldexp scalb scalbln copysign significand env $ENV`)

// builtinBodies replace builtins, by "name/arity". The parameters are a, b and c, and
// function calls refer to gojq's originals.
var builtinBodies = map[string]string{
	"floor/0": `_round("floor"; 0)`, "ceil/0": `_round("ceil"; 0)`, "trunc/0": `_round("trunc"; 0)`,
	"round/0": `_round("round"; 0)`, "rint/0": `_round("rint"; 0)`, "nearbyint/0": `_round("rint"; 0)`,
	"round/1": `_round("round"; a)`, "rint/1": `_round("rint"; a)`,
	"fabs/0": `_tonumber | length`, "pow/2": `_power(a; b)`, "exp10/0": `_power(10; .)`,
	"fmod/2":  `a as $a | b as $b | _exact_subtract($a; _exact_multiply($b; _exact_divide($a; $b) | _round("trunc"; 0)))`,
	"fmin/2":  `a as $a | b as $b | if _exact_le($a; $b) then $a else $b end`,
	"fmax/2":  `a as $a | b as $b | if _exact_ge($a; $b) then $a else $b end`,
	"range/1": `range(a)`,
	"range/2": `a as $a | b as $b | $a | while(_exact_lt(.; $b); _exact_add(.; 1))`,
	"range/3": `a as $a | b as $b | c as $c | $a | while($c > 0 and _exact_lt(.; $b) or $c < 0 and _exact_gt(.; $b); _exact_add(.; $c))`,
	"add/0":   `_charge_shallow | if type == "object" then [.[]] elif type != "array" then [add] end | _sum`, "add/1": `[a] | _sum`,
	"IN/1": `. as $x | any(a; _exact_eq(.; $x))`, "IN/2": `any(_exact_eq(a; b); .)`,

	"sort/0": `_sort_by(_rank)`, "unique/0": `_unique_by(_rank)`, "min/0": `_min_by(_rank)`, "max/0": `_max_by(_rank)`,
	"sort_by/1": `_sort_by(map([a]) | _rank)`, "unique_by/1": `_unique_by(map([a]) | _rank)`, "group_by/1": `_group_by(map([a]) | _rank)`,
	"min_by/1": `_min_by(map([a]) | _rank)`, "max_by/1": `_max_by(map([a]) | _rank)`,

	"tonumber/0": `_charge_shallow | _tonumber`, "tostring/0": `_check_tostring | tostring`, "fromjson/0": `_fromjson`,
	"fromdate/0": `_fromdate // fromdate`, "fromdateiso8601/0": `_fromdate // fromdate`,

	"map/1": `_charge_shallow | map(a)`, "any/0": `_charge_shallow | any`, "all/0": `_charge_shallow | all`,
	"any/1": `_charge_shallow | any(a)`, "all/1": `_charge_shallow | all(a)`, "any/2": `any(a; b)`, "all/2": `all(a; b)`,
	"recurse/0": `_charge_deep | recurse`, "recurse/1": `recurse(_charge_recursion | a)`, "recurse/2": `recurse(_charge_recursion | a; b)`,
	"repeat/1": `repeat(_charge_recursion | a)`, "while/2": `while(a; _charge_recursion | b)`, "until/2": `until(a; _charge_recursion | b)`,

	"setpath/2": `a as $path | _charge_paths([$path]) | setpath($path; b)`,
	"del/1":     `_charge_deep | del(a)`, "delpaths/1": `_charge_deep | delpaths(a | _charge_deep)`,
	"pick/1":       `[path(a)] as $paths | (null | _charge_paths($paths)) as $_ | pick(a)`,
	"fromstream/1": `fromstream(a | . as [$path] | (null | _charge_paths([$path])) as $_ | .)`,
	"transpose/0":  `_charge_shallow | _charge_transpose | transpose`,
	"join/1":       `a as $a | _check_text | _charge_join($a) | join($a)`,
	"explode/0":    `_check_text | _charge_characters | explode`,
	"split/1":      `_check_text | _charge_characters | split(a)`,

	"contains/1": `a as $a | _charge_search($a) | contains($a)`,
	"inside/1":   `a as $a | _charge_search($a) | inside($a)`,
	"bsearch/1":  `a as $a | _charge_search($a) | bsearch($a)`,
	"indices/1":  `a as $a | _charge_search($a) | _charge_characters | indices($a)`,
	"index/1":    `a as $a | _charge_search($a) | _charge_characters | index($a)`,
	"rindex/1":   `a as $a | _charge_search($a) | _charge_characters | rindex($a)`,

	"test/1":    `a as $a | _check_text | _charge_regexp($a; "") | test($a)`,
	"match/1":   `a as $a | _check_text | _charge_regexp($a; "") | match($a)`,
	"capture/1": `a as $a | _check_text | _charge_regexp($a; "") | capture($a)`,
	"scan/1":    `a as $a | _check_text | _charge_regexp($a; "g") | scan($a)`,
	"splits/1":  `a as $a | _check_text | _charge_regexp($a; "g") | splits($a)`,
	"test/2":    `a as $a | b as $b | _check_text | _charge_regexp($a; $b) | test($a; $b)`,
	"match/2":   `a as $a | b as $b | _check_text | _charge_regexp($a; $b) | match($a; $b)`,
	"capture/2": `a as $a | b as $b | _check_text | _charge_regexp($a; $b) | capture($a; $b)`,
	"scan/2":    `a as $a | b as $b | _check_text | _charge_regexp($a; $b + "g") | scan($a; $b)`,
	"splits/2":  `a as $a | b as $b | _check_text | _charge_regexp($a; $b + "g") | splits($a; $b)`,
	"split/2":   `a as $a | b as $b | _check_text | _charge_regexp($a; $b + "g") | split($a; $b)`,
	"sub/2":     `a as $a | _check_text | _charge_regexp($a; "") | sub($a; b | _charge_shallow)`,
	"gsub/2":    `a as $a | _check_text | _charge_regexp($a; "g") | gsub($a; b | _charge_shallow)`,
	"sub/3":     `a as $a | c as $c | _check_text | _charge_regexp($a; $c) | sub($a; b | _charge_shallow; $c)`,
	"gsub/3":    `a as $a | c as $c | _check_text | _charge_regexp($a; $c + "g") | gsub($a; b | _charge_shallow; $c)`,
}

// listBuiltins returns gojq's builtins as "name/arity".
var listBuiltins = sync.OnceValue(func() []any {
	signatures, _ := runOriginal("builtins", nil).([]any)
	return signatures
})

// A signature identifies a function.
type signature struct {
	name  string
	arity int
}

// defineBuiltins returns definitions that shadow the builtins among calls. The query's own
// definitions shadow these in turn.
func defineBuiltins(calls []signature) ([]*gojq.FuncDef, error) {
	// All wrappers precede all aliases, so that a wrapper's calls refer to the originals.
	var wrappers, aliases strings.Builder
	for _, call := range calls {
		if call.arity > 3 {
			continue
		}
		parameters := []string{"a", "b", "c"}[:call.arity]
		if body := getBuiltinBody(call, parameters); body != "" {
			head := formatCall(call.name, parameters, "")
			fmt.Fprintf(&wrappers, "def _wrapped_%s: %s;", head, body)
			fmt.Fprintf(&aliases, "def %s: _wrapped_%[1]s;", head)
		}
	}
	query, err := gojq.Parse(wrappers.String() + aliases.String() + ".")
	if err != nil {
		return nil, err
	}
	return query.FuncDefs, nil
}

// getBuiltinBody returns the body of call's wrapper, or "" if it needs none.
func getBuiltinBody(call signature, parameters []string) string {
	key := call.name + "/" + strconv.Itoa(call.arity)
	if body, ok := builtinBodies[key]; ok {
		return body
	}
	if slices.Contains(freeBuiltins, call.name) || !slices.Contains(listBuiltins(), any(key)) {
		return ""
	}
	check := "_check_text"
	if slices.Contains(structuralBuiltins, call.name) {
		check = "_charge_deep"
	}
	return check + " | " + formatCall(call.name, parameters, " | "+check) + " | _charge_shallow"
}

func formatCall(name string, parameters []string, parameterSuffix string) string {
	if len(parameters) == 0 {
		return name
	}
	return name + "(" + strings.Join(parameters, parameterSuffix+"; ") + parameterSuffix + ")"
}
