package mapping

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/weirbridge/weir/internal/adapter/expr"
	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/tlsauth"
)

const (
	jsonContentType = "application/json"
	xmlContentType  = "application/xml"
)

// utf16Declaration is outdated once a template file has been read as UTF-8.
var utf16Declaration = regexp.MustCompile(`^(<\?xml[^>]*encoding\s*=\s*["'])(?i:utf-16)`)

// A requestMapping converts a record to a request. Any template or expression may be nil.
type requestMapping struct {
	method, url      *expr.Template
	isMethodVariable bool
	headers          []headerTemplate

	expression     *expr.Expression
	template       *expr.Template
	templateSyntax expr.Context
}

func (c *compiler) compileRequest(config *Config) requestMapping {
	request := requestMapping{
		method:           c.compileTemplate("--http-method", config.Method, expr.Text, tlsauth.ExpandSetting, absentBeforeCall),
		isMethodVariable: expr.HasPlaceholder(config.Method),
		url:              c.compileURL(config.URL),
		headers:          c.compileHTTPHeaders(config.Headers),
		expression:       c.compileExpression("--request", config.Request, absentBeforeCall),
	}
	if config.RequestTemplateFile != "" && config.Request != "" {
		c.fail("choose only one of --request and --request-template")
	} else if config.RequestTemplateFile != "" {
		request.template, request.templateSyntax = c.compileTemplateFile(config.RequestTemplateFile, config.ContentType)
	}
	return request
}

func (c *compiler) compileTemplateFile(path, contentType string) (*expr.Template, expr.Context) {
	const flag = "--request-template"
	content, err := tlsauth.ReadText(path)
	source := strings.TrimSpace(strings.ReplaceAll(string(content), "\r\n", "\n"))
	switch {
	case err != nil:
		c.fail("%s: %w", flag, err)
	case source == "":
		c.fail("%s: %s is empty", flag, path)
	case !utf8.ValidString(source):
		c.fail("%s: %s is not valid UTF-8", flag, path)
	default:
		syntax := detectSyntax(contentType, path, source)
		expand := func(text string) (string, error) {
			return tlsauth.ExpandSettingFunc(text, func(_, value string) string { return escapeVariable(value, syntax) })
		}
		return c.compileTemplate(flag, utf16Declaration.ReplaceAllString(source, "${1}UTF-8"), syntax, expand, absentBeforeCall), syntax
	}
	return nil, expr.JSON
}

func detectSyntax(contentType, path, source string) expr.Context {
	for _, hint := range []string{strings.ToLower(contentType), strings.ToLower(filepath.Ext(path))} {
		if strings.Contains(hint, "json") {
			return expr.JSON
		} else if strings.Contains(hint, "xml") {
			return expr.XML
		}
	}
	if source[0] == '<' {
		return expr.XML
	}
	return expr.JSON
}

// renderBody returns the value for the inner handler, and sets exchange.ContentType if it is known.
func (m *mapper) renderBody(input *expr.Input, exchange *middleware.Exchange) (body []byte, err error) {
	request := &m.request
	hasBodyMapping := request.expression != nil || request.template != nil
	isBodiless := slices.Contains(bodilessMethods, exchange.Method) && (request.isMethodVariable || !hasBodyMapping)
	var contentType string
	switch {
	case input.Value == nil && (!m.mapsTombstones || isBodiless):
		return nil, nil
	case isBodiless:
		body = []byte{} // The handler would treat nil as a tombstone.
	case request.expression != nil:
		body, contentType, err = m.evaluateRequest(input)
	case request.template != nil:
		body, contentType, err = request.renderTemplate(input)
	default:
		return input.Value, nil
	}
	if !m.isBatch {
		exchange.ContentType = contentType
	}
	return body, err
}

func (m *mapper) evaluateRequest(input *expr.Input) (body []byte, contentType string, err error) {
	output, err := m.request.expression.Evaluate(input)
	if err != nil {
		return nil, "", err
	}
	if _, isString := output.(string); !isString && output != nil {
		contentType = jsonContentType
	}
	body, err = m.encodeOutput("--request", output)
	return body, contentType, err
}

func (r *requestMapping) renderTemplate(input *expr.Input) (body []byte, contentType string, err error) {
	rendered, err := r.template.Render(input)
	if err != nil || r.templateSyntax == expr.XML {
		return []byte(rendered), xmlContentType, err
	}
	// Line-based handlers need JSON on one line.
	var compact bytes.Buffer
	err = json.Compact(&compact, []byte(rendered))
	return compact.Bytes(), jsonContentType, err
}
