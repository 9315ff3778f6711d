package expr

import (
	"errors"
	"fmt"
	"strings"

	"github.com/itchyny/gojq"

	"github.com/weirbridge/weir/internal/text"
)

// A Context is the syntax of a template's text, which determines how placeholders are escaped.
type Context int

const (
	// Text inserts scalars unchanged.
	Text Context = iota
	// URL allows placeholders in the path and in the values of the query.
	URL
	// Header is the value of an HTTP header.
	Header
	// JSON inserts a scalar's text inside a string, and any value but null outside one.
	JSON
	// XML allows placeholders in character data and attribute values. A placeholder of the
	// form \(f | @xml "template") renders the inner template for each output of f.
	XML
)

// A Template is text with \(expression) placeholders. It is safe for concurrent use.
type Template struct {
	name string
	// literals has one element more than placeholders, with which it alternates.
	literals     []string
	placeholders []*placeholder
	fields       Field
	// expand is the argument of CompileTemplate.
	expand func(string) (string, error)
}

type placeholder struct {
	name       string
	query      *gojq.Query
	expression *Expression
	// Either escape or fragment converts the expression's outputs.
	escape   escapeFunc
	fragment *Template
}

type escapeFunc func(value any) (string, error)

// HasPlaceholder reports whether source is a template, as opposed to constant text.
func HasPlaceholder(source string) bool { return strings.Contains(source, `\(`) }

// CompileTemplate compiles source. If expand is not nil, it converts each run of text between
// placeholders, for example to insert secrets. Errors never quote that text.
func CompileTemplate(name, source string, context Context, expand func(string) (string, error)) (*Template, error) {
	template, err := parseTemplate(name, source, context)
	if err != nil {
		return nil, err
	}
	if err := template.expandLiterals(expand); err != nil {
		return nil, err
	}
	switch context {
	case URL:
		err = template.prepareURL()
	case JSON:
		err = template.prepareJSON()
	case XML:
		err = template.prepareXMLDocument()
	case Header:
		err = template.prepareHeader()
	case Text:
		template.setEscape(FormatScalar)
	}
	if err != nil {
		return nil, err
	}
	return template, template.compilePlaceholders(compileRecordQuery)
}

func (t *Template) expandLiterals(expand func(string) (string, error)) (err error) {
	t.expand = expand
	for i := 0; expand != nil && i < len(t.literals); i++ {
		if t.literals[i], err = expand(t.literals[i]); err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
	}
	return nil
}

func parseTemplate(name, source string, context Context) (*Template, error) {
	template, literalStart := &Template{name: name}, 0
	for i := 0; i < len(source)-1; i++ {
		if context == JSON && source[i:i+2] == `\\` {
			i++
		} else if source[i:i+2] == `\(` {
			query, length, err := parsePlaceholder(source[i+1:])
			if err != nil {
				return nil, fmt.Errorf("%s: the placeholder at %s is invalid: %w", name, formatPosition(source, i), err)
			}
			template.literals = append(template.literals, source[literalStart:i])
			template.addPlaceholder(query)
			i += length
			literalStart = i + 1
		}
	}
	template.literals = append(template.literals, source[literalStart:])
	return template, nil
}

// parsePlaceholder parses the parenthesized expression at the start of source, and returns its length.
func parsePlaceholder(source string) (*gojq.Query, int, error) {
	for i := range len(source) {
		if source[i] != ')' {
			continue
		}
		query, err := gojq.Parse(source[:i+1])
		if err == nil && query.Term != nil && query.Term.Query != nil {
			return query.Term.Query, i + 1, nil
		}
		// An error at the end of the input may mean that the parenthesis is not the closing one.
		if parseError, ok := errors.AsType[*gojq.ParseError](err); ok && parseError.Token != "" {
			return nil, 0, fmt.Errorf("%w%s", err, getVariableHint(source, parseError.Offset))
		}
	}
	return nil, 0, errors.New("it has no closing parenthesis")
}

func (t *Template) addPlaceholder(query *gojq.Query) {
	name := fmt.Sprintf(`%s: \(%s)`, t.name, text.Sanitize(query.String(), 80))
	t.placeholders = append(t.placeholders, &placeholder{name: name, query: query})
}

func (t *Template) setEscape(escape escapeFunc) {
	for _, p := range t.placeholders {
		p.escape = escape
	}
}

func (t *Template) compilePlaceholders(compile func(string, *gojq.Query) (*Expression, error)) (err error) {
	for _, p := range t.placeholders {
		if p.expression, err = compile(p.name, p.query); err != nil {
			return err
		}
		t.fields |= p.expression.fields
	}
	return nil
}

// ReplacePlaceholders returns the text with replacement in place of each placeholder.
func (t *Template) ReplacePlaceholders(replacement string) string {
	return strings.Join(t.literals, replacement)
}

// Names reports whether a placeholder selects field by name.
func (t *Template) Names(field Field) bool { return t.fields&field != 0 }

// Render returns the text with each placeholder replaced by its escaped output. No output, several
// outputs, null and a value that the context cannot represent are errors that name the placeholder.
func (t *Template) Render(input *Input) (string, error) {
	object, err := input.getObject(t.fields)
	if err != nil {
		return "", fmt.Errorf("%s: %w", t.name, err)
	}
	var output strings.Builder
	if err := t.write(&output, object, &budget{}); err != nil {
		return "", input.addHint(err, t.fields)
	}
	return output.String(), nil
}

func (t *Template) write(output *strings.Builder, input any, usage *budget) error {
	output.WriteString(t.literals[0])
	for i, p := range t.placeholders {
		if err := p.write(output, input, usage); err != nil {
			return err
		}
		output.WriteString(t.literals[i+1])
		if output.Len() > MaxValueBytes {
			break
		}
	}
	if output.Len() > MaxValueBytes {
		return fmt.Errorf("%s: the output has more than %d bytes", t.name, MaxValueBytes)
	}
	return nil
}

func (p *placeholder) write(output *strings.Builder, input any, usage *budget) error {
	if p.fragment != nil {
		values, err := p.expression.run(input, usage, MaxNodes)
		if len(values) > MaxNodes {
			return fmt.Errorf("%s: the expression has more than %d outputs", p.name, MaxNodes)
		}
		for i := 0; err == nil && i < len(values); i++ {
			err = p.fragment.write(output, values[i], usage)
		}
		return err
	}
	value, err := p.expression.runOnce(input, usage)
	if err != nil {
		return err
	}
	escaped, err := p.escape(value)
	if err != nil {
		return fmt.Errorf("%s: %w", p.name, err)
	}
	output.WriteString(escaped)
	return nil
}

// newScalarEscape returns an escapeFunc that applies escape to a scalar's text.
func newScalarEscape(escape func(string) (string, error)) escapeFunc {
	return func(value any) (string, error) {
		scalar, err := FormatScalar(value)
		if err != nil {
			return "", err
		}
		return escape(scalar)
	}
}
