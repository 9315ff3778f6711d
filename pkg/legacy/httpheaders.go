package legacy

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/net/http/httpguts"

	"github.com/weirbridge/weir/internal/adapter/http1"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/tlsauth"
)

// An IdempotencyFormat is the syntax of the Idempotency-Key header.
type IdempotencyFormat string

// The formats. The UUID is version 5, with the record's idempotency key as its
// name in the URL namespace. Quoted values are RFC 8941 strings.
const (
	IdempotencyPlain      IdempotencyFormat = "plain"
	IdempotencyQuoted     IdempotencyFormat = "quoted"
	IdempotencyUUID       IdempotencyFormat = "uuid"
	IdempotencyQuotedUUID IdempotencyFormat = "quoted-uuid"
)

// formatID returns key without the quoting that only a header needs.
func (f IdempotencyFormat) formatID(key string) string {
	if f == IdempotencyUUID || f == IdempotencyQuotedUUID {
		return uuid.NewSHA1(uuid.NameSpaceURL, []byte(key)).String()
	}
	return key
}

func (f IdempotencyFormat) formatHeader(key string) string {
	if f == IdempotencyQuoted || f == IdempotencyQuotedUUID {
		return strconv.Quote(f.formatID(key)) // keys are printable ASCII
	}
	return f.formatID(key)
}

// staticHeaders are the part of a request that is the same for every record.
type staticHeaders struct {
	// header preserves the configured case of names, so use getHeader, not Header.Get.
	header http.Header
	host   string
	// head is the serialization of header, host, and the configured method and URL.
	head *http1.Head
	// acceptsHTML is true if Accept or Content-Type names HTML.
	acceptsHTML bool
	// sendsJSON is true if Content-Type names JSON.
	sendsJSON bool
	// hasDefaultContentType is true if no setting determines Content-Type. header then lacks it.
	hasDefaultContentType bool
	// secrets are the possible credentials in the configuration. redactor replaces them.
	secrets  secretList
	redactor *strings.Replacer
}

// isPublicHeader reports whether a header's value is known not to be a credential.
func isPublicHeader(name string) bool {
	return slices.Contains([]string{"accept", "accept-encoding", "content-type", "soapaction", "user-agent"}, strings.ToLower(name))
}

// loadHeaders builds and stores h.staticHeaders. An error identifies an invalid line by
// number, since its text may be a secret.
func (h *httpHandler) loadHeaders() error {
	header := http.Header{}
	for i, line := range h.config.Headers {
		if err := addHeader(header, line); err != nil {
			return usage.Errorf("--header number %d %v", i+1, err)
		}
	}
	if err := addHeaderFile(header, h.config.HeaderFile); err != nil {
		return err
	}
	if err := h.addBasicAuth(header); err != nil {
		return err
	}
	headers := &staticHeaders{header: header, host: header.Get("Host")}
	header.Del("Host")

	var secrets secretList
	secrets.addURL(h.target)
	for name, values := range header {
		if isPublicHeader(name) {
			continue
		}
		for _, value := range values {
			secrets.addHeader(name, value)
		}
	}
	for _, secret := range h.config.Secrets {
		secrets.addNamedValue("", secret)
	}
	configuredContentType := h.config.ContentType
	if h.soap != nil {
		secrets = append(secrets, h.soap.secrets...)
		configuredContentType = cmp.Or(configuredContentType, h.soap.contentType)
		if h.soap.actionHeader != "" && getHeader(header, "SOAPAction") == "" {
			header["SOAPAction"] = []string{h.soap.actionHeader}
		}
	}
	headers.redactor, headers.secrets = secrets.newRedactor(), secrets

	if getHeader(header, "Content-Type") == "" {
		deleteHeader(header, "Content-Type")
		if headers.hasDefaultContentType = configuredContentType == ""; !headers.hasDefaultContentType {
			header.Set("Content-Type", configuredContentType)
		}
	}
	if getHeader(header, "User-Agent") == "" {
		header.Set("User-Agent", "weir")
	} else if header.Get("User-Agent") == "" {
		header.Set("User-Agent", "") // the configured name is not canonical: suppress net/http's default
	}
	contentType := getHeader(header, "Content-Type")
	headers.acceptsHTML = containsHTMLType(getHeader(header, "Accept") + "," + contentType)
	headers.sendsJSON = strings.Contains(strings.ToLower(contentType), "json")
	var err error
	if headers.head, err = h.dialer.newHead(http.Request{Method: h.config.Method, URL: h.target, Host: headers.host, Header: header}); err != nil {
		return usage.Errorf("cannot build a request from --http and --header: %s", quoteRedacted(headers.redactor, err.Error()))
	}
	h.staticHeaders.Store(headers)
	return nil
}

// getHeader concatenates the values of name in any letter case.
func getHeader(header http.Header, name string) string {
	var matches []string
	for originalName, values := range header {
		if strings.EqualFold(originalName, name) {
			matches = append(matches, values...)
		}
	}
	return strings.Join(matches, ",")
}

// hasHeader reports whether header has name in any letter case.
func hasHeader(header http.Header, name string) bool {
	for originalName := range header {
		if strings.EqualFold(originalName, name) {
			return true
		}
	}
	return false
}

// deleteHeader removes name in any letter case.
func deleteHeader(header http.Header, name string) {
	maps.DeleteFunc(header, func(originalName string, _ []string) bool { return strings.EqualFold(originalName, name) })
}

func addHeaderFile(header http.Header, path string) error {
	if path == "" {
		return nil
	}
	content, err := tlsauth.ReadText(path)
	if err != nil {
		return usage.Errorf("--header-file: %v", err)
	}
	for i, line := range strings.Split(string(content), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if line, err = tlsauth.ExpandVariables(line); err == nil {
			err = addHeader(header, line)
		}
		if err != nil {
			return usage.Errorf("--header-file: line %d of %s %v", i+1, path, err)
		}
	}
	return nil
}

func addHeader(header http.Header, line string) error {
	name, value, found := strings.Cut(line, ":")
	name, value = strings.TrimSpace(name), strings.TrimSpace(value)
	if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
		return fmt.Errorf("is not one line of the form %q", "Name: value")
	}
	switch canonical := http.CanonicalHeaderKey(name); {
	case strings.HasPrefix(canonical, "Weir-"), slices.Contains([]string{"Idempotency-Key", "Content-Length", "Transfer-Encoding"}, canonical):
		return fmt.Errorf("sets %s, which Weir sets for each record; remove it", canonical)
	case slices.Contains([]string{"Host", "Connection"}, canonical):
		name = canonical // net/http looks these up by canonical name
	}
	header[name] = append(header[name], value)
	return nil
}
