package mapping

import (
	"cmp"
	"fmt"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/weirbridge/weir/internal/adapter/expr"
)

// The members of the input that do not exist yet in each phase of a call.
const (
	absentBeforeCall   = expr.FieldReply | expr.FieldResult
	absentBeforeResult = expr.FieldResult
)

// A compiler keeps the first error of its methods, which return nil after an error or for an empty source.
type compiler struct{ err error }

func (c *compiler) fail(format string, args ...any) {
	c.err = cmp.Or(c.err, fmt.Errorf(format, args...))
}

func (c *compiler) checkFields(flag string, names func(expr.Field) bool, absent expr.Field) {
	if names(absent & expr.FieldReply) {
		c.fail("%s: .reply does not exist before the call", flag)
	} else if names(absent & expr.FieldResult) {
		c.fail("%s: .result exists only in --result-key and --result-header", flag)
	}
}

func (c *compiler) compileExpression(flag, source string, absent expr.Field) *expr.Expression {
	if source == "" {
		return nil
	}
	expression, err := expr.Compile(flag, source)
	if err != nil {
		c.fail("%w", err)
		return nil
	}
	c.checkFields(flag, expression.Names, absent)
	return expression
}

type expandFunc = func(string) (string, error)

func (c *compiler) compileTemplate(flag, source string, context expr.Context, expand expandFunc, absent expr.Field) *expr.Template {
	if source == "" {
		return nil
	}
	template, err := expr.CompileTemplate(flag, source, context, expand)
	if err != nil {
		c.fail("%w", err)
		return nil
	}
	c.checkFields(flag, template.Names, absent)
	return template
}

// A headerTemplate is a header with a constant name.
type headerTemplate struct {
	name  string
	value *expr.Template
}

// compileHeaders compiles lines of the form "Name: value". Errors never quote a line, which may hold a secret.
func (c *compiler) compileHeaders(flag string, lines []string, context expr.Context, expand expandFunc, absent expr.Field) []headerTemplate {
	var headers []headerTemplate
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if !httpguts.ValidHeaderFieldName(name) || value == "" {
			c.fail(`%s: expected "Name: value", with placeholders only in the value`, flag)
			return nil
		}
		headers = append(headers, headerTemplate{name, c.compileTemplate(flag+" "+name, value, context, expand, absent)})
	}
	return headers
}
