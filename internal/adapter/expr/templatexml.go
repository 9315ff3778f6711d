package expr

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/itchyny/gojq"

	"github.com/weirbridge/weir/internal/adapter/xmljson"
)

var (
	// completeXMLPattern matches character data and complete markup.
	completeXMLPattern = regexp.MustCompile(`(?s)^(?:[^<]+|<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>|<[^!?](?:[^"'>]|"[^"]*"|'[^']*')*>)*`)
	// openAttributePattern matches a start tag that ends inside an attribute's value.
	openAttributePattern = regexp.MustCompile(`^<[^!?](?:[^"'>]|"[^"]*"|'[^']*')*?\s([^\s="']+)\s*=\s*(?:"[^"]*|'[^']*)$`)
	xmlEncodingPattern   = regexp.MustCompile(`^\s*<\?xml[^>]*encoding\s*=\s*["']([^"']*)`)
)

func (t *Template) prepareXMLDocument() error {
	encoding := xmlEncodingPattern.FindStringSubmatch(t.literals[0])
	return t.prepareXML("", "", encoding != nil && !strings.EqualFold(encoding[1], "utf-8"))
}

// prepareXML checks the template inside the given tags. If isASCII is set, placeholders
// write other characters as references, which are valid in any encoding.
func (t *Template) prepareXML(startTag, endTag string, isASCII bool) error {
	var sample strings.Builder
	sample.WriteString(startTag)
	pending := "" // The markup that is incomplete at the current placeholder.
	for i, p := range t.placeholders {
		pending += t.literals[i]
		pending = pending[len(completeXMLPattern.FindString(pending)):]
		sample.WriteString(t.literals[i] + "?")
		isAttribute := pending != ""
		if name := openAttributePattern.FindStringSubmatch(pending); isAttribute && (name == nil || name[1] == "xmlns" || strings.HasPrefix(name[1], "xmlns:")) {
			return fmt.Errorf("%s: a placeholder is allowed only in an element's text or a quoted attribute value, not in a name, namespace, comment or CDATA section", p.name)
		}
		p.escape = newScalarEscape(func(value string) (string, error) { return escapeXML(value, isAttribute, isASCII) })
		if !isAttribute {
			if err := p.prepareFragment(t, isASCII); err != nil {
				return err
			}
		}
	}
	sample.WriteString(t.literals[len(t.placeholders)] + endTag)
	if _, err := xmljson.Parse([]byte(sample.String()), xmljson.Options{}); err != nil {
		return fmt.Errorf("%s: the template is not valid XML: %w", t.name, err)
	}
	return nil
}

// prepareFragment moves a final `@xml "template"` from p.query to p.fragment.
func (p *placeholder) prepareFragment(parent *Template, isASCII bool) error {
	last := p.query
	for last.Op == gojq.OpPipe {
		last = last.Right
	}
	if last.Term == nil || last.Term.Str == nil || cmp.Or(last.Term.Format, last.Term.Str.Format) != "@xml" || len(last.Term.SuffixList) > 0 {
		return nil
	}
	p.fragment = &Template{name: parent.name, literals: []string{last.Term.Str.Str}}
	for _, part := range last.Term.Str.Queries {
		if part.Term.Str != nil {
			p.fragment.literals[len(p.fragment.placeholders)] += part.Term.Str.Str
		} else {
			p.fragment.addPlaceholder(part.Term.Query)
			p.fragment.literals = append(p.fragment.literals, "")
		}
	}
	last.Term = &gojq.Term{Type: gojq.TermTypeIdentity}
	if err := p.fragment.expandLiterals(parent.expand); err != nil {
		return err
	}
	if err := p.fragment.prepareXML("<fragment>", "</fragment>", isASCII); err != nil {
		return err
	}
	return p.fragment.compilePlaceholders(compileQuery)
}

// escapeXML differs from xml.EscapeText in that it refuses characters that XML 1.0 cannot represent.
func escapeXML(value string, isAttribute, isASCII bool) (string, error) {
	if !utf8.ValidString(value) {
		return "", errNotUTF8
	}
	var escaped strings.Builder
	escaped.Grow(len(value))
	for i, r := range value {
		isWhitespace := r == '\t' || r == '\n' || r == '\r'
		switch {
		case r < ' ' && !isWhitespace, r == 0xFFFE, r == 0xFFFF:
			return "", fmt.Errorf("the value has the character %U, which XML cannot represent", r)
		case r == '&':
			escaped.WriteString("&amp;")
		case r == '<':
			escaped.WriteString("&lt;")
		case r == '>':
			escaped.WriteString("&gt;")
		// Parsers normalize these white space characters. A final "]" could start "]]>".
		case r == '\r', isAttribute && (isWhitespace || r == '"' || r == '\''), r == ']' && i == len(value)-1, isASCII && r > '~':
			fmt.Fprintf(&escaped, "&#%d;", r)
		default:
			escaped.WriteRune(r)
		}
	}
	return escaped.String(), nil
}
