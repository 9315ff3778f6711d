package expr

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/itchyny/gojq"
)

func TestArithmeticIsDecimal(t *testing.T) {
	const value = `{"amount":1234567890123456789.10,"near":1234567890123456789.11,"price":19.99,"huge":1e999999999}`
	for _, test := range [][2]string{
		{`19.99*100|floor`, `1999`},
		{`.amount+0`, `1234567890123456789.1`},
		{`.amount, 30.50, .5, -1.10, 007`, `1234567890123456789.10,30.50,0.5,-1.10,7`},
		{`0.1+0.2, 0.1+0.2 == 0.3, 1.0 == 1, 0.3-0.1, 1.1*1.1, 1/8`, `0.3,true,true,0.2,1.21,0.125`},
		{`.amount < .near, .amount == .near, [.amount] != [.near], {a:.near} >= {a:.amount}`, `true,false,true,true`},
		{`"1234567890123456789.10", "0030.50", "+5", "010" | tonumber`, `1234567890123456789.10,30.5,5,10`},
		{`"0x10" | tonumber`, `error: tonumber cannot be applied`},
		{`.price += 0.01 | .price *= 3 | .price /= 8 | .price -= 0.1 | .price`, `7.4`},
		{`[0.1, null, 0.2] | add, add(.[]), ({a:0.1, b:0.7} | add)`, `0.3,0.3,0.8`},
		{`[.near, .amount] | min, max, sort[0], (unique, group_by(.) | length), min_by(.)`, `1234567890123456789.10,1234567890123456789.11,1234567890123456789.10,2,2,1234567890123456789.10`},
		{`[.near, .amount] - [.amount], IN(.near; .amount)`, `[1234567890123456789.11],false`},
		{`.amount as $a | [.near] | contains([$a])`, `error: too many digits`},
		{`2.5, -2.5 | [floor, ceil, trunc, round, rint, fabs]`, `[2,3,2,3,2,2.5],[-3,-2,-2,-3,-2,2.5]`},
		{`1.005, 30.5 | round(2), rint(2)`, `1.01,1.00,30.50,30.50`},
		{`.amount | floor, . % 10, fmod(.; 1)`, `1234567890123456789,9,0.1`},
		{`2/3, 100/3`, `0.6666666666666666666666666666666667,33.3333333333333333333333333333333333`},
		{`pow(1.1; 2), pow(10; -2), pow(4; 0.5), 9223372036854775807 + 1`, `1.21,0.01,2,9223372036854775808`},
		{`range(0; 0.4; 0.1)`, `0,0.1,0.2,0.3`},
		{`"[0.10000000000000000001]" | fromjson | .[0] * 10`, `1.0000000000000000001`},
		{`"1970-01-01T00:00:01.001Z" | fromdate * 1000`, `1001`},
		{`"\(.amount)", ([.amount] | join(""))`, `"1234567890123456789.10","1234567890123456789.10"`},
		{`1/0`, `error: division by zero`},
		{`.huge + 1`, `error: more than 1000 digits`},
		{`nan`, `error: not finite`},
		{`fma(1;2;3)`, `error: fma is not supported`},
		{`_add(0.1;0.2)`, `error: _add is not supported`},
	} {
		expected := test[1]
		if !strings.HasPrefix(expected, "error: ") {
			expected = "[" + expected + "]"
		}
		checkOutput(t, test[0], evaluateToJSON(".value | ["+test[0]+"]", value), expected)
	}
}

func TestMoneyMatchesIntegerCents(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	expression, _ := Compile("--test", `.value | (.a * .n + .b) * 100 | floor`)
	for range 500 {
		a, b, n := random.Int64N(1e15), random.Int64N(1e17), random.Int64N(1000)
		value := fmt.Sprintf(`{"a":%d.%02d,"b":%d.%02d,"n":%d}`, a/100, a%100, b/100, b%100, n)
		output, err := expression.Evaluate(&Input{Value: []byte(value)})
		if actual, _ := FormatScalar(output); err != nil || actual != strconv.FormatInt(a*n+b, 10) {
			t.Fatalf("%s gave %s, %v; expected %d", value, actual, err, a*n+b)
		}
	}
}

// Without fractions, rewriting must not change a query's outputs.
func TestRewritingPreservesSemantics(t *testing.T) {
	const value = `{"a":[3,1,2,1],"i":1,"o":{"x":{"y":1},"z":"s"},"s":"a,b,C","r":[{"k":2,"v":"x"},{"k":1,"v":"y"},{"k":2,"v":"z"}]}`
	for _, source := range []string{
		`(1,2) + (10,20), (1,2) < (1,2), -.i, 7 % 3, -7 % 3, null + 1, "a" * 2, 2 * "a", .s / ",", .a - [1], .o * {x:{w:2}}, .o + {z:1}`,
		`.a[] += (1,2)`, `.a[1:] = [0]`, `.o.n.m = 1`, `.a[] |= select(. > 1)`, `.q //= 5`, `(.a[0], .i) -= 1`, `.r[].k *= .i + 1`, `.a[-1] = 0`,
		`.r[].v, .i[]?, .r[]?.k, .a[.i], (try .i[] catch "e"), .r[.i].v, [[.a][][.i]], .o[]?[]?`, `[..], [paths], [path(..)], [paths(type == "number")]`,
		`del(.a[0,1], .r[] | select(type == "object" and .k == 2))`, `pick(.o.x, .a[1])`, `setpath(["n",1]; 1)`, `delpaths([["a"]])`, `fromstream(tostream)`,
		`.r | sort_by(.k), group_by(.k), unique_by(.k), min_by(.k), max_by(.k), sort_by(-.k, .v), INDEX(.v), map(.v), any(.k > 1), all(.k > 1)`,
		`.a | sort, unique, min, max, add, reverse, index(1), indices(1), contains([1]), first, last, join("-"), @csv, ([] | min, add, sort)`,
		`[null, true, "a", [], {}, 1, false, [0], {a:1}] | sort`, `.o | to_entries, with_entries(.key |= ascii_upcase), keys, map_values(1), tojson`,
		`.s | split(","), test("c"; "i"), [match(",";"g").offset], sub("(?<x>a)"; "\(.x)!"), gsub(","; ""), [scan("\\w")], [splits(",")], capture("(?<x>b)"), explode, @base64 "x\(.)", test(["c","i"])`,
		`range(3), range(1;3), range(5;0;-2), limit(2; repeat(1)), first(.a[]), (1 | until(. > 4; . * 2)), [1 | while(. < 4; . + 1)]`,
		`def floor: "own"; def f(length): length; floor, f(5), (def g: if . < 3 then . + 1 | g end; 0 | g)`,
		`reduce .a[] as $x (0; . + $x), foreach .r[] as {$k} (0; . + $k; [.]), (. as {a: [$f]} | {$f, "k\($f)": 1}), (label $l | 1, break $l)`,
		`walk(if type == "number" then . + 1 end), ([[1,2],[3]] | transpose, flatten, add, [combinations]), (.i | IN(1, 2)), IN(.a[]; 9)`,
		`try error({a:1}) catch .a, (try ({} + 1) catch "e"), ("2020-01-02T03:04:05Z" | fromdate | todate), (.a[] | first(., 0)), ((.a | first) = 9)`,
	} {
		query, _ := gojq.Parse("[" + source + "]")
		input, _ := decodeJSON([]byte(value))
		output, _ := query.Run(input).Next()
		if err, isError := output.(error); isError {
			t.Fatalf("%s: %v", source, err)
		}
		expected, _ := gojq.Marshal(output)
		checkOutput(t, source, evaluateToJSON(".value | ["+source+"]", value), string(expected))
	}
}

func TestInvalidUTF8IsPreservedOrRefused(t *testing.T) {
	for _, source := range []string{`tojson`, `[.] | tostring`, `"\([.])"`, `@json`, `explode`, `ascii_downcase`, `gsub("a"; "b")`, `{(.): 1}`} {
		checkOutput(t, source, evaluateToJSON(".value | "+source, "a\xff"), "error: not valid UTF-8")
	}
	for _, source := range []string{`tostring`, `"\(.)"`, `.[:1] + .[1:]`, `{a: .} | to_entries[0].value`} {
		checkOutput(t, source, evaluateToJSON(".value | "+source+" | @uri", "a\xff"), `"a%FF"`)
	}
}
