// Package expr compiles and evaluates jq expressions and templates over a record and its reply.
// Unlike jq's, its arithmetic is decimal, and an evaluation has bounded time and memory.
//
// A value is nil, bool, string, a number (int, *big.Int, json.Number or float64), []any or
// map[string]any. Values may be shared between evaluations, so callers must not modify them.
//
// Every error starts with the name given to Compile or CompileTemplate. An evaluation error
// other than ErrTimeout is deterministic, so callers reject the record.
package expr

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/itchyny/gojq"

	"github.com/weirbridge/weir/internal/text"
)

// maxErrorBytes limits the text of an evaluation error, which may quote the record.
const maxErrorBytes = 1024

// An Expression is a compiled jq expression. It is safe for concurrent use.
type Expression struct {
	name     string
	fields   Field
	secrets  []string  // The values of the environment variables in the string literals.
	programs sync.Pool // Of *program.
}

// Compile compiles source. name, usually a flag such as "--filter", prefixes all errors.
// In a string literal, ${NAME} is an environment variable, which errors hide, and $${ is ${.
func Compile(name, source string) (*Expression, error) {
	query, err := gojq.Parse(source)
	if parseError, ok := errors.AsType[*gojq.ParseError](err); ok {
		return nil, fmt.Errorf("%s: %w at %s%s", name, err, formatPosition(source, parseError.Offset-len(parseError.Token)), getVariableHint(source, parseError.Offset))
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return compileRecordQuery(name, query)
}

// compileRecordQuery compiles a query whose input is the object that an Input describes.
func compileRecordQuery(name string, query *gojq.Query) (*Expression, error) {
	fields, err := findFields(query)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	expression, err := compileQuery(name, query)
	if err != nil {
		return nil, err
	}
	expression.fields = fields
	return expression, nil
}

// compileQuery compiles and modifies query.
func compileQuery(name string, query *gojq.Query) (*Expression, error) {
	secrets, err := expandVariables(query)
	if err := cmp.Or(err, rewriteQuery(query)); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	first, err := newProgram(query)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	expression := &Expression{name: name, secrets: secrets}
	expression.programs.New = func() any {
		next, _ := newProgram(query) // The same query compiled above.
		return next
	}
	expression.programs.Put(first)
	return expression, nil
}

// formatPosition returns the line and column of a byte offset in source.
func formatPosition(source string, offset int) string {
	before := source[:min(max(offset, 0), len(source))]
	column := utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:]) + 1
	if !strings.Contains(source, "\n") {
		return fmt.Sprintf("column %d", column)
	}
	return fmt.Sprintf("line %d, column %d", strings.Count(before, "\n")+1, column)
}

// Names reports whether the expression selects field by name, as opposed to reading the whole input.
func (e *Expression) Names(field Field) bool { return e.fields&field != 0 }

// Evaluate returns the expression's only output. Zero or several outputs are an error.
func (e *Expression) Evaluate(input *Input) (any, error) {
	object, err := input.getObject(e.fields)
	if err != nil {
		return nil, e.wrapError(err)
	}
	value, err := e.runOnce(object, &budget{})
	return value, input.addHint(err, e.fields)
}

// EvaluateAll returns all outputs of the expression.
func (e *Expression) EvaluateAll(input *Input) ([]any, error) {
	object, err := input.getObject(e.fields)
	if err != nil {
		return nil, e.wrapError(err)
	}
	values, err := e.run(object, &budget{}, MaxOutputs)
	if err == nil && len(values) > MaxOutputs {
		return nil, e.wrapError(fmt.Errorf("the expression has more than %d outputs", MaxOutputs))
	}
	return values, input.addHint(err, e.fields)
}

// EvaluateCondition reports whether the expression's output is neither false nor null. No
// output, as from select or "?", is false. Several outputs are an error.
func (e *Expression) EvaluateCondition(input *Input) (bool, error) {
	values, err := e.EvaluateAll(input)
	if len(values) > 1 {
		return false, e.wrapError(errors.New("the expression has several outputs; expected at most one, as from any(...)"))
	}
	return len(values) == 1 && values[0] != nil && values[0] != false, err
}

func (e *Expression) runOnce(input any, usage *budget) (any, error) {
	values, err := e.run(input, usage, 1)
	switch {
	case err != nil:
		return nil, err
	case len(values) == 0:
		return nil, e.wrapError(errors.New("the expression has no output; expected exactly one"))
	case len(values) > 1:
		return nil, e.wrapError(errors.New("the expression has several outputs; expected exactly one"))
	}
	return values[0], nil
}

// run returns up to maxOutputs+1 outputs, and charges usage for them.
func (e *Expression) run(input any, usage *budget, maxOutputs int) ([]any, error) {
	compiled := e.programs.Get().(*program) //nolint:forcetypeassert // The pool holds nothing else.
	values, err := compiled.run(input, usage, maxOutputs)
	if compiled.isReusable() {
		e.programs.Put(compiled)
	}
	if err != nil {
		return nil, e.wrapError(err)
	}
	return values, nil
}

func (e *Expression) wrapError(err error) error {
	if errors.Is(err, ErrTimeout) {
		return fmt.Errorf("%s: %w", e.name, err)
	}
	return fmt.Errorf("%s: %s", e.name, text.Sanitize(hideSecrets(err.Error(), e.secrets), maxErrorBytes))
}
