package legacy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/weirbridge/weir/pkg/worker"
)

// applyExchange applies the method, URL and headers that a step rendered for this call.
func (c *httpCall) applyExchange() error {
	exchange := c.exchange
	if exchange == nil {
		return nil
	}
	if exchange.Method != "" && exchange.Method != c.method {
		if !httpguts.ValidHeaderFieldName(exchange.Method) || strings.EqualFold(exchange.Method, http.MethodConnect) {
			return worker.Reject(fmt.Errorf("the rendered method is not one such as POST or PUT: %.40q", exchange.Method))
		}
		c.method, c.head = exchange.Method, nil
	}
	if exchange.URL != "" {
		rendered, isValid := parseHTTPURL(exchange.URL)
		if target := c.handler.target; !isValid || rendered.Scheme != target.Scheme || !strings.EqualFold(rendered.Host, target.Host) {
			return worker.Reject(fmt.Errorf("the rendered URL is not a valid URL under %s://%s", target.Scheme, target.Host))
		}
		c.url, c.head = rendered, nil
	}
	if len(exchange.Header) == 0 {
		return nil
	}
	return replaceHeaders(c.cloneHeader(), exchange.Header)
}

// addDefaultContentType adds the type that a step implies, or else DefaultContentType, unless a
// step rendered the header.
func (c *httpCall) addDefaultContentType() {
	switch {
	case c.exchange == nil:
		c.addField("Content-Type", DefaultContentType)
	case !hasHeader(c.exchange.Header, "Content-Type"):
		c.addField("Content-Type", cmp.Or(c.exchange.ContentType, DefaultContentType))
	}
}

// replaceHeaders sets rendered in header, in place of the same names in any letter case.
func replaceHeaders(header, rendered http.Header) error {
	for name := range rendered {
		deleteHeader(header, name)
	}
	for name, values := range rendered {
		for _, value := range values {
			err := addHeader(header, name+":"+value)
			if strings.EqualFold(name, "Host") {
				err = errors.New("cannot depend on the record")
			}
			if err != nil {
				return worker.Reject(fmt.Errorf("the rendered header %s %w", name, err))
			}
		}
	}
	if _, exists := header["User-Agent"]; !exists {
		header["User-Agent"] = []string{""} // The rendered name is not canonical: suppress net/http's default.
	}
	return nil
}

// publishReply passes a complete response, with its decompressed body, to the steps.
func (c *httpCall) publishReply(body []byte) {
	if c.exchange != nil {
		c.exchange.ReplyStatus, c.exchange.ReplyHeader = c.status, c.replyHeader
		c.exchange.SetReply(body)
		c.exchange.SetRedactor(c.getRedactor())
	}
}

// listRequestSecrets returns this request's possible credentials that are not in c.staticHeaders.
func (c *httpCall) listRequestSecrets() (secrets secretList) {
	if c.token != nil {
		secrets.addCredential(c.token.value)
	}
	for _, cookie := range c.cookies {
		secrets.addNamedValue(cookie.Name, cookie.Value)
	}
	if c.exchange == nil {
		return secrets
	}
	if c.url != c.handler.target {
		secrets.addURL(c.url)
	}
	for name, values := range c.exchange.Header {
		if isCredentialHeader(name) {
			for _, value := range values {
				secrets.addHeader(name, value)
			}
		}
	}
	return secrets
}

func isCredentialHeader(name string) bool {
	return credentialNamePattern.MatchString(name) || strings.EqualFold(name, "Cookie")
}

// traceRequest describes the request for processor2 try. It returns middleware.ErrDryRun
// if the request must not be sent.
func (c *httpCall) traceRequest(body []byte) error {
	if !c.exchange.IsTraced() {
		return nil
	}
	header := c.mergeHeader()
	if c.staticHeaders.host != "" {
		header.Set("Host", c.staticHeaders.host)
	}
	if c.handler.tokens != nil {
		header.Set("Authorization", "Bearer "+hiddenText)
	}
	if c.handler.cookies != nil && len(c.handler.cookies.listCookies(c.getCookieURL())) > 0 {
		header.Set("Cookie", hiddenText)
	}
	lines := []string{c.method + " " + c.formatMaskedURL()}
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			if value != "" {
				lines = append(lines, name+": "+c.maskHeaderValue(name, value))
			}
		}
	}
	if c.handler.soap != nil {
		body = c.handler.soap.maskRequest(body)
	}
	return c.exchange.TraceRequest(body, lines...)
}

// maskHeaderValue hides any configured value that is not public, and the credentials in a rendered one.
func (c *httpCall) maskHeaderValue(name, value string) string {
	isRendered := getHeader(c.exchange.Header, name) != ""
	switch {
	case isRendered && !isCredentialHeader(name):
		return c.staticHeaders.redactor.Replace(value)
	case isRendered, !isPublicHeader(name) && getHeader(c.staticHeaders.header, name) != "":
		return hiddenText
	}
	return value
}

func (c *httpCall) formatMaskedURL() string {
	var secrets secretList
	for _, secret := range c.handler.config.Secrets {
		secrets.addNamedValue("", secret)
	}
	masked := c.url.Scheme + "://" + c.url.Host + secrets.newRedactor().Replace(c.url.EscapedPath())
	if c.url.RawQuery == "" {
		return masked
	}
	parameters := strings.Split(c.url.RawQuery, "&")
	for i, parameter := range parameters {
		parameters[i] = c.staticHeaders.redactor.Replace(parameter)
		if name, value, hasValue := strings.Cut(parameter, "="); hasValue {
			if decodedName, _ := url.QueryUnescape(name); credentialNamePattern.MatchString(decodedName) || c.handler.target.Query().Has(decodedName) && len(value) >= minSecretLength {
				parameters[i] = name + "=" + hiddenText
			}
		}
	}
	return masked + "?" + strings.Join(parameters, "&")
}
