package legacy

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/pkg/worker"
)

// The defaults of HTTPConfig.
const (
	DefaultMethod            = http.MethodPost
	DefaultContentType       = "application/octet-stream"
	DefaultMaxConnectionAge  = 30 * time.Second
	DefaultIdempotencyFormat = IdempotencyPlain
)

// HTTPConfig configures an HTTP handler. Only URL is required.
type HTTPConfig struct {
	// URL is the request URL. A user and password in it are sent as basic authentication.
	// Errors never include them or the query.
	URL string
	// Method defaults to DefaultMethod.
	Method string
	// ContentType defaults to the type that Batch, SOAP or a mapping implies, and
	// otherwise to DefaultContentType.
	ContentType string
	// Headers are sent with every request, each in the form "Name: value". The name's
	// letter case is preserved. An HTML response is a failure unless an Accept header or
	// ContentType has an HTML type.
	Headers []string
	// HeaderFile is a file of additional headers, one per line, in which ${NAME} expands
	// to an environment variable. It is reloaded after a 401 or 403, so a renewed token
	// needs no restart.
	HeaderFile string
	// BasicAuthFile is a file of one line, "user:password". It is reloaded as HeaderFile is.
	BasicAuthFile string
	// OAuth, if set, authenticates each request with an OAuth2 access token.
	OAuth *OAuthConfig
	// Cookies returns the cookies that the service sets. All calls share them.
	Cookies bool
	// Secrets are redacted from errors, in addition to the credentials in the other fields.
	Secrets []string
	// SOAP, if set, sends each value in a SOAP envelope, and converts the reply to JSON.
	SOAP *SOAPConfig
	// CA is a PEM file to trust in place of the system's roots. Cert and Key are
	// the PEM files of a client certificate.
	CA, Cert, Key string
	// LegacyTLS also allows RSA key exchange, which has no forward secrecy, and
	// TLS 1.0 and 1.1. The server's certificate is still verified.
	LegacyTLS bool
	// MaxConnectionAge is how long a connection is reused, so that new replicas
	// behind a TCP load balancer get calls. Default DefaultMaxConnectionAge.
	MaxConnectionAge time.Duration
	// IdempotencyFormat defaults to DefaultIdempotencyFormat.
	IdempotencyFormat IdempotencyFormat
	// Statuses overrides the Outcome of status codes. By default 2xx is Done; 400, 410,
	// 413 and 422 are Rejected; 401, 429 and 503 are Unavailable; and any other status is
	// Failed.
	Statuses map[int]Outcome
	// MaxReply is the maximum size in bytes of a response body, before and after
	// decompression. A larger body fails the call. Default DefaultMaxReply.
	MaxReply int
	// OmitRecordHeaders omits the record's Kafka headers from the request.
	OmitRecordHeaders bool
	// Batch sends several records in each request, as the JSON array that
	// docs/handlers.md describes, and makes the Handler a worker.BatchHandler.
	Batch bool
}

// HTTP returns a handler that sends each record's value to a service, and returns the
// response body as the result. It opens no connection until the first call, and never
// follows a redirect.
func HTTP(config HTTPConfig) (Handler, error) {
	target, isValid := parseHTTPURL(config.URL)
	if !isValid {
		return nil, usage.Errorf("--http needs a URL such as http://127.0.0.1:8080/orders, with special characters percent-encoded")
	}
	if err := config.applyDefaultsAndValidate(target); err != nil {
		return nil, err
	}
	dialer, err := newHTTPDialer(target, &config, httpTLSFlags)
	if err != nil {
		return nil, err
	}
	h := &httpHandler{config: config, target: target, dialer: dialer, pool: connectionPool{dial: dialer.dial, maxAge: config.MaxConnectionAge}}
	if config.SOAP != nil {
		if h.soap, err = newSOAPCodec(*config.SOAP); err != nil {
			return nil, err
		}
	}
	if err := h.loadHeaders(); err != nil {
		return nil, err
	}
	if config.OAuth != nil {
		if h.tokens, err = newTokenSource(config); err != nil {
			return nil, err
		}
	}
	if config.Cookies {
		h.cookies = newCookieStore()
	}
	if config.Batch {
		return httpBatchHandler{h}, nil
	}
	return h, nil
}

// parseHTTPURL omits the error of url.Parse, which includes the URL and its password.
func parseHTTPURL(rawURL string) (parsed *url.URL, isValid bool) {
	parsed, err := url.Parse(rawURL)
	return parsed, err == nil && parsed.Hostname() != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
}

func (c *HTTPConfig) applyDefaultsAndValidate(target *url.URL) error {
	c.Method = cmp.Or(c.Method, DefaultMethod)
	c.MaxReply = cmp.Or(c.MaxReply, DefaultMaxReply)
	c.MaxConnectionAge = cmp.Or(c.MaxConnectionAge, DefaultMaxConnectionAge)
	c.IdempotencyFormat = cmp.Or(c.IdempotencyFormat, DefaultIdempotencyFormat)
	if c.Batch {
		c.ContentType = cmp.Or(c.ContentType, "application/json")
	}
	usesTLS := target.Scheme == "https" || c.OAuth != nil && strings.HasPrefix(strings.ToLower(c.OAuth.TokenURL), "https:")
	switch {
	case c.Batch && c.SOAP != nil:
		return usage.Errorf("--http-batch sends JSON, so it cannot be used with SOAP")
	case !httpguts.ValidHeaderFieldName(c.Method):
		return usage.Errorf("--http-method: %q is not a method such as POST or PUT", c.Method)
	case !httpguts.ValidHeaderFieldValue(c.ContentType):
		return usage.Errorf("--http-content-type: %q is not a type such as application/json", c.ContentType)
	case c.MaxReply < 0:
		return usage.Errorf("--max-reply must be above 0")
	case c.MaxConnectionAge < 0:
		return usage.Errorf("--http-max-connection-age must be above 0, not %v", c.MaxConnectionAge)
	case !slices.Contains([]IdempotencyFormat{IdempotencyPlain, IdempotencyQuoted, IdempotencyUUID, IdempotencyQuotedUUID}, c.IdempotencyFormat):
		return usage.Errorf("--http-idempotency-format must be plain, quoted, uuid or quoted-uuid, not %q", c.IdempotencyFormat)
	case !usesTLS && (c.CA+c.Cert+c.Key != "" || c.LegacyTLS):
		return usage.Errorf("--http-ca, --http-cert, --http-key and --http-legacy-tls need an https:// URL")
	}
	return checkStatuses(c.Statuses)
}

type httpHandler struct {
	config        HTTPConfig
	target        *url.URL
	dialer        *httpDialer
	pool          connectionPool
	staticHeaders atomic.Pointer[staticHeaders]
	// soap, tokens and cookies are nil unless they are configured.
	soap    *soapCodec
	tokens  *tokenSource
	cookies *cookieStore
}

func (h *httpHandler) Close() error {
	h.pool.Close()
	if h.tokens != nil {
		h.tokens.Close()
	}
	return nil
}

func (h *httpHandler) Handle(ctx context.Context, record worker.Record) ([]worker.Result, error) {
	call := h.newCall(ctx, record.IdempotencyKey())
	call.addField("Weir-Source", formatPosition(record))
	call.addField("Weir-Attempt", strconv.Itoa(record.Attempt))
	if record.Key != nil {
		call.addField("Weir-Key", text.PercentEncode(record.Key))
	}
	if record.Value == nil {
		call.addField("Weir-Tombstone", "true")
	}
	if len(record.Headers) > 0 && !h.config.OmitRecordHeaders {
		call.addField("Weir-Headers", encodeHeaders(record.Headers))
	}
	err := call.run(ctx, record.Headers, record.Value)
	call.releaseConnection(err)
	switch {
	case err != nil:
		return nil, call.annotateError(err)
	case call.replyHeader.Get("Weir-Tombstone") == "true":
		return []worker.Result{{}}, nil
	case isAcknowledgement(call.status, call.body), len(call.body) == 0 && (record.Value == nil || h.soap != nil):
		return forwardTombstone(record, call.replyHeader), nil
	}
	return newResults(record, call.body), nil
}

// isAcknowledgement reports whether a response classified as Done has no result. An
// empty body is a result only with status 200.
func isAcknowledgement(status int, body []byte) bool {
	return !hasResult(status) || status != http.StatusOK && len(bytes.TrimSpace(body)) == 0
}

// forwardTombstone returns the results for a response with no content: a tombstone if
// record is one and replyHeader has no "Weir-Tombstone: false", and otherwise nil.
func forwardTombstone(record worker.Record, replyHeader http.Header) []worker.Result {
	if record.Value != nil || replyHeader.Get("Weir-Tombstone") == "false" {
		return nil
	}
	return []worker.Result{{}}
}
