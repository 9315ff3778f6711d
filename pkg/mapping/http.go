package mapping

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/weirbridge/weir/internal/adapter/expr"
	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/tlsauth"
	"github.com/weirbridge/weir/pkg/legacy"
)

var (
	allowedMethods  = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"}
	bodilessMethods = []string{"GET", "HEAD", "DELETE"}
	// routingHeaders select the host or delimit the message, so a record must not set them.
	routingHeaders = []string{"Host", "Connection", "Upgrade", "Content-Length", "Transfer-Encoding", "X-Forwarded-Host"}
)

// ExtractTemplates moves the templates in the URL, Method and Headers of httpConfig to c. Call it
// before legacy.HTTP and Wrap. It leaves their constant text in httpConfig, so that the handler
// knows its host and redacts the credentials. It replaces each ${NAME} in that text with
// that environment variable.
func (c *Config) ExtractTemplates(httpConfig *legacy.HTTPConfig) error {
	var templates compiler
	httpConfig.Secrets = append(slices.Clip(httpConfig.Secrets), c.ListSecrets()...)
	if expr.HasPlaceholder(httpConfig.URL) {
		c.URL, c.Method = httpConfig.URL, httpConfig.Method
		if template := templates.compileURL(c.URL); template != nil {
			httpConfig.URL = template.ReplacePlaceholders("")
		}
	} else {
		httpConfig.URL = templates.expandConstant("--http", httpConfig.URL, new(urlExpander).expandLiteral)
	}
	if expr.HasPlaceholder(httpConfig.Method) {
		c.Method, httpConfig.Method = httpConfig.Method, ""
	} else {
		httpConfig.Method = templates.expandConstant("--http-method", httpConfig.Method, tlsauth.ExpandSetting)
	}
	var constantLines []string
	for _, line := range httpConfig.Headers {
		// A rendered header replaces all configured headers of its name.
		if slices.ContainsFunc(httpConfig.Headers, func(other string) bool { return expr.HasPlaceholder(other) && haveSameName(line, other) }) {
			c.Headers = append(c.Headers, line)
			continue
		}
		expanded, err := tlsauth.ExpandSetting(line)
		if err != nil {
			return usage.Errorf("--header %v", err)
		}
		constantLines = append(constantLines, expanded)
	}
	headers := templates.compileHTTPHeaders(c.Headers)
	if templates.err != nil {
		return usage.Errorf("%v", templates.err)
	}
	// A variable's value may be only part of a header's constant text.
	httpConfig.Secrets = append(slices.Clip(httpConfig.Secrets), tlsauth.ListVariableValues(strings.Join(c.Headers, "\n"))...)
	for _, header := range headers {
		constantLines = append(constantLines, header.name+": "+header.value.ReplacePlaceholders(" "))
	}
	for _, line := range constantLines {
		if haveSameName(line, "Content-Type") {
			c.ContentType = line[strings.IndexByte(line, ':')+1:]
		}
	}
	if httpConfig.Headers = constantLines; c.ContentType == "" {
		c.ContentType = httpConfig.ContentType
	}
	return nil
}

func (c *compiler) expandConstant(flag, source string, expand func(string) (string, error)) string {
	expanded, err := expand(source)
	if err != nil {
		c.fail("%s %w", flag, err)
	}
	return expanded
}

func haveSameName(line, otherLine string) bool {
	name, _, _ := strings.Cut(line, ":")
	otherName, _, _ := strings.Cut(otherLine, ":")
	return strings.EqualFold(strings.TrimSpace(name), strings.TrimSpace(otherName))
}

func (c *compiler) compileURL(source string) *expr.Template {
	return c.compileTemplate("--http", source, expr.URL, new(urlExpander).expandLiteral, absentBeforeCall)
}

func (c *compiler) compileHTTPHeaders(lines []string) []headerTemplate {
	headers := c.compileHeaders("--header", lines, expr.Header, tlsauth.ExpandSetting, absentBeforeCall)
	for _, header := range headers {
		if slices.Contains(routingHeaders, http.CanonicalHeaderKey(header.name)) {
			c.fail("--header: %s cannot have a placeholder", header.name)
		}
	}
	return headers
}

// renderHead sets the method, URL and headers of exchange.
func (r *requestMapping) renderHead(input *expr.Input, exchange *middleware.Exchange) (err error) {
	if r.method != nil {
		method, err := r.method.Render(input)
		if err != nil {
			return err
		}
		exchange.Method = strings.ToUpper(method)
		if r.isMethodVariable && !slices.Contains(allowedMethods, exchange.Method) {
			return fmt.Errorf("--http-method: the method is %.40q; expected one of %s", method, strings.Join(allowedMethods, ", "))
		}
	}
	if r.url != nil {
		if exchange.URL, err = r.url.Render(input); err != nil {
			return err
		}
	}
	if len(r.headers) > 0 {
		exchange.Header = make(http.Header, len(r.headers))
	}
	for _, header := range r.headers {
		value, err := header.value.Render(input)
		if err != nil {
			return err
		}
		exchange.Header[header.name] = append(exchange.Header[header.name], value)
	}
	return nil
}
