package expr

import (
	"context"
	"regexp"

	"github.com/itchyny/gojq"
)

// maxCachedPatterns bounds a program's regular expressions, which gojq caches without a limit.
const maxCachedPatterns = 64

// maxRetainedInstructions bounds the stacks that a program keeps from one evaluation for the next.
const maxRetainedInstructions = 100_000

// No expression can call these functions, because their names are not identifiers.
const nextInputFunction, endFunction = "next input", "end of outputs"

// endOfOutputs follows the outputs for each input.
type endOfOutputs struct{}

// A program is a compiled query whose functions charge its meter. It runs one evaluation at a time.
type program struct {
	code  *gojq.Code
	meter meter
	// outputs is one run of code over successive inputs, since a new run allocates and grows
	// gojq's stacks. It is nil unless the last evaluation reached endOfOutputs.
	outputs gojq.Iter
	input   any
}

func newProgram(query *gojq.Query) (*program, error) {
	p := &program{meter: meter{Context: context.Background(), patterns: map[string]*regexp.Regexp{}}}
	loop := newPipe(newCall(nextInputFunction), &gojq.Query{Left: &gojq.Query{Term: newGroup(query)}, Op: gojq.OpComma, Right: newCall(endFunction)})
	loop.Imports = query.Imports // gojq reports them only at the top level.
	var err error
	p.code, err = gojq.Compile(loop, append(p.meter.listFunctions(),
		gojq.WithIterFunction(nextInputFunction, 0, 0, func(any, []any) gojq.Iter { return p }),
		gojq.WithFunction(endFunction, 0, 0, func(any, []any) any { return endOfOutputs{} }))...)
	return p, err
}

// Next implements gojq.Iter, as an endless sequence of the current input.
func (p *program) Next() (any, bool) { return p.input, true }

func (p *program) isReusable() bool { return len(p.meter.patterns) <= maxCachedPatterns }

// run returns up to maxOutputs+1 outputs.
func (p *program) run(input any, usage *budget, maxOutputs int) ([]any, error) {
	outputs := p.outputs
	p.meter.budget, p.input, p.outputs = usage, input, nil
	if outputs == nil {
		outputs = p.code.RunWithContext(&p.meter, nil)
	}
	var values []any
	for len(values) <= maxOutputs {
		value, _ := outputs.Next()
		if _, isEnd := value.(endOfOutputs); isEnd {
			if usage.instructionCount <= maxRetainedInstructions {
				p.outputs = outputs
			}
			break
		}
		if err, isError := value.(error); isError && usage.err == nil {
			return nil, err
		}
		if p.meter.chargeDeep(value); usage.err != nil {
			break
		}
		values = append(values, value)
	}
	return values, usage.err
}

// listFunctions returns the functions that rewriteQuery and the definitions of builtins call.
func (m *meter) listFunctions() []gojq.CompilerOption {
	var options []gojq.CompilerOption
	addFunction := func(name string, arity int, function func(input any, args []any) any) {
		options = append(options, gojq.WithFunction(name, arity, arity, function))
	}
	// A check outputs its input itself, so it is allowed in a path expression.
	addCheck := func(name string, arity int, check func(input any, args []any) error) {
		addFunction(name, arity, func(input any, args []any) any {
			if err := check(input, args); err != nil {
				return err
			}
			return input
		})
	}
	addCharge := func(name string, charge func(input any)) {
		addFunction(name, 0, func(input any, _ []any) any { charge(input); return input })
	}
	addCharge("_charge_shallow", m.chargeShallow)
	addCharge("_charge_deep", func(input any) { m.chargeDeep(input) })
	addCharge("_charge_recursion", func(any) { m.chargeBytes(recursionBytes) })
	addCharge("_charge_characters", m.chargeCharacters)
	addCharge("_charge_transpose", m.chargeTranspose)
	addCheck("_check_text", 0, func(input any, _ []any) error { return m.checkText(input) })
	addCheck("_check_tostring", 0, func(input any, _ []any) error { return m.checkToString(input) })
	addCheck("_charge_paths", 1, func(input any, args []any) error { m.chargePaths(input, args[0]); return nil })
	addCheck("_charge_join", 1, func(input any, args []any) error { m.chargeJoin(input, args[0]); return nil })
	addCheck("_charge_search", 1, func(input any, args []any) error { return m.chargeSearch(input, args[0]) })
	addCheck("_charge_regexp", 2, func(input any, args []any) error { m.chargeRegexp(input, args[0], args[1]); return nil })

	for operator, name := range operatorFunctions {
		addFunction(name, 2, func(_ any, args []any) any { return m.applyOperator(operator, args[0], args[1]) })
	}
	addFunction("_sum", 0, func(input any, _ []any) any { return m.sumValues(input) })
	addFunction("_rank", 0, func(input any, _ []any) any { return m.rankValues(input) })
	addFunction("_round", 2, func(input any, args []any) any { return m.roundNumber(input, args[0], args[1]) })
	addFunction("_power", 2, func(_ any, args []any) any { return m.raiseNumber(args[0], args[1]) })
	addFunction("_literal", 1, func(_ any, args []any) any { return convertLiteral(args[0]) })
	addFunction("_tonumber", 0, func(input any, _ []any) any { return convertToNumber(input) })
	addFunction("_fromdate", 0, func(input any, _ []any) any { return parseDate(input) })
	addFunction("_fromjson", 0, func(input any, _ []any) any { return m.parseJSON(input) })
	return options
}
