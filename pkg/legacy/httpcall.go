package legacy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"

	"github.com/weirbridge/weir/internal/adapter/http1"
	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/tracing"
	"github.com/weirbridge/weir/pkg/worker"
)

// maxErrorBody is the maximum number of bytes read from an error response. A connection
// is reusable only if its body was read to EOF.
const maxErrorBody = 64 << 10

// An httpCall is one request and its response. It does not use http.Client, which
// includes the URL in errors and follows redirects. A redirect turns a POST into a GET,
// whose 200 response would be mistaken for a result.
type httpCall struct {
	handler *httpHandler
	// staticHeaders is a snapshot, so that errors redact this request's credentials even
	// after the header file is reloaded.
	staticHeaders *staticHeaders
	// exchange is nil unless a step or processor2 try provides one.
	exchange *middleware.Exchange
	httpRequest
	// fieldStorage is the initial backing array of fields.
	fieldStorage [8]http1.Field
	// token and cookies are the credentials that were sent, apart from staticHeaders.
	token      *accessToken
	cookies    []*http.Cookie
	connection *connection
	// outcomeUnknown is true if the service may have processed the request but no
	// complete response confirms it.
	outcomeUnknown bool
	// hasCrashed is true if the connection broke during the request, and the service then
	// refused a new one.
	hasCrashed bool

	// The response, if run returned nil. The body is decoded.
	status      int
	replyHeader http.Header
	body        []byte
}

func (h *httpHandler) newCall(ctx context.Context, idempotencyKey string) *httpCall {
	static := h.staticHeaders.Load()
	c := &httpCall{handler: h, staticHeaders: static, exchange: middleware.GetExchange(ctx)}
	c.httpRequest = httpRequest{method: h.config.Method, url: h.target, header: static.header, head: static.head, fields: c.fieldStorage[:0]}
	c.addField("Idempotency-Key", h.config.IdempotencyFormat.formatHeader(idempotencyKey))
	return c
}

// run returns nil if the response is complete and its status means Done. The
// caller must call releaseConnection in either case.
func (c *httpCall) run(ctx context.Context, recordHeaders []worker.Header, body []byte) (err error) {
	if err := c.applyExchange(); err != nil {
		return err
	}
	if c.staticHeaders.hasDefaultContentType {
		c.addDefaultContentType()
	}
	tracing.Propagate(ctx, recordHeaders, (*traceCarrier)(&c.httpRequest))
	soap := c.handler.soap
	if soap != nil {
		if body, err = soap.encodeRequest(body); err != nil {
			return worker.Reject(err)
		}
	}
	if err := c.traceRequest(body); err != nil {
		return err
	}
	response, err := c.roundTripWithCredentials(ctx, body)
	if err != nil {
		return err
	}
	c.status, c.replyHeader = response.StatusCode, response.Header
	if c.handler.classifyStatus(c.status) != Done {
		return c.readStatusError()
	}
	if err := c.readBody(ctx, response, body); err != nil {
		return c.newUnusableReplyError(err)
	}
	if soap != nil {
		return c.decodeSOAPResult()
	}
	return nil
}

// newUnusableReplyError wraps the error of a response whose status means Done.
func (c *httpCall) newUnusableReplyError(err error) error {
	c.outcomeUnknown = true
	return fmt.Errorf("%s, but %w", formatStatusLine(c.status), err)
}

func (c *httpCall) roundTrip(ctx context.Context, body []byte) (http1.Response, error) {
	request, err := c.buildRequest(body)
	if err != nil {
		return http1.Response{}, err
	}
	if err := ctx.Err(); err != nil {
		return http1.Response{}, c.newConnectError(ctx, err)
	}
	pool := &c.handler.pool
	if c.connection = pool.takeIdle(); c.connection != nil {
		response, err := c.connection.RoundTrip(ctx, request)
		if err == nil {
			return response, nil
		}
		if ctx.Err() != nil || !errors.Is(err, http1.ErrNoResponse) {
			return http1.Response{}, c.newTransportError(ctx, err)
		}
		// The server probably closed the idle connection as the request was sent. Resend
		// only once, on a new connection, since the request may have caused the close.
		c.outcomeUnknown = true
		c.connection.discard()
	}
	if c.connection, err = pool.openConnection(ctx); err != nil {
		c.hasCrashed = c.outcomeUnknown && isRefusal(err)
		return http1.Response{}, c.newConnectError(ctx, err)
	}
	response, err := c.connection.RoundTrip(ctx, request)
	if err != nil {
		c.releaseConnection(err) // The probe must not exceed the connection count.
		c.hasCrashed = ctx.Err() == nil && !isTLSAlert(err) && c.isServiceRefusing(ctx)
		return http1.Response{}, c.newTransportError(ctx, err)
	}
	return response, nil
}

// isServiceRefusing reports whether the service refuses a new connection.
func (c *httpCall) isServiceRefusing(ctx context.Context) bool {
	connection, err := c.handler.pool.openConnection(ctx)
	if err == nil {
		connection.discard()
	}
	return isRefusal(err)
}

// isRefusal reports whether err shows that no process listens. A process that is exiting
// resets the connections in its accept queue.
func isRefusal(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET)
}

// A crashError is the error of a call during which the service exited.
type crashError struct{ error }

func (e crashError) Unwrap() error { return e.error }

func (crashError) Is(target error) bool { return target == record.ErrHandlerCrashed }

func (c *httpCall) readStatusError() error {
	config, maxBytes := &c.handler.config, maxErrorBody
	if c.exchange != nil || c.handler.soap != nil {
		maxBytes = max(maxBytes, config.MaxReply) // The body is parsed, not only quoted.
	}
	detail, readErr := c.connection.ReadBody(maxBytes)
	isComplete := readErr == nil && len(detail) <= maxBytes
	detail, decodeErr := decodeBody(c.replyHeader, detail, maxBytes) // on error, only the status is reported
	if isComplete && decodeErr == nil {
		c.publishReply(detail)
	}
	if config.HeaderFile+config.BasicAuthFile != "" && (c.status == http.StatusUnauthorized || c.status == http.StatusForbidden) {
		_ = c.handler.loadHeaders() // on error, as for a partly written file, the old headers remain
	}
	if c.handler.soap != nil {
		if _, fault, _ := c.decodeSOAPReply(detail); fault != nil {
			return c.newFaultError(fault)
		}
	}
	return c.newStatusError(c.status, c.replyHeader.Get("Retry-After"), string(detail))
}

func (c *httpCall) readBody(ctx context.Context, response http1.Response, requestBody []byte) error {
	maxBytes := c.handler.config.MaxReply
	body, err := c.connection.ReadBody(maxBytes)
	if len(body) > maxBytes {
		return replyTooLongError(maxBytes)
	}
	if err != nil {
		return fmt.Errorf("the body was truncated: %w", c.redactError(ctx, err))
	}
	body, err = decodeBody(c.replyHeader, body, maxBytes)
	switch {
	case !hasResult(c.status):
		c.publishReply(body)
		return nil
	case err != nil:
		return err
	case isTruncatedJSON(response, body):
		return errors.New("the body was truncated: the connection closed inside a JSON value")
	}
	c.body = body
	c.publishReply(body)
	if !c.staticHeaders.acceptsHTML && c.hasHTMLPage(requestBody) && c.replyHeader.Get("Weir-Tombstone") != "true" {
		return fmt.Errorf("%w: %s", errHTMLPage, c.quoteRedacted(string(body)))
	}
	return nil
}

// releaseConnection ends the call. After a service error the connection is
// closed, so that a load balancer can choose another replica.
func (c *httpCall) releaseConnection(err error) {
	if c.connection != nil {
		c.handler.pool.releaseConnection(c.connection, !isServiceError(err))
		c.connection = nil
	}
}

// isServiceError reports whether err may indicate a faulty service. A rejection
// indicates an invalid record instead.
func isServiceError(err error) bool { return err != nil && !errors.Is(err, worker.ErrRejected) }

// annotateError wraps a non-nil err with worker.OutcomeUnknown if c.outcomeUnknown is
// set, and with crashError if c.hasCrashed is.
func (c *httpCall) annotateError(err error) error {
	if err != nil && c.hasCrashed {
		err = crashError{err}
	}
	if err != nil && c.outcomeUnknown {
		return worker.OutcomeUnknown(err)
	}
	return err
}

func (c *httpCall) newConnectError(ctx context.Context, err error) error {
	return worker.Unavailable(fmt.Errorf("can't connect to %s: %w%s", c.handler.target.Host, c.redactError(ctx, err), c.handler.dialer.explainTLSError(err)))
}

// newTransportError wraps an error that occurred after the request may have been
// written.
func (c *httpCall) newTransportError(ctx context.Context, err error) error {
	// With TLS 1.3 or renegotiation, the alert that refuses a client certificate
	// follows the request.
	if isTLSAlert(err) {
		return c.newConnectError(ctx, err)
	}
	c.outcomeUnknown = true
	return fmt.Errorf("no response from %s: %w", c.handler.target.Host, c.redactError(ctx, err))
}

// redactError removes secrets from a net/http error, which may include response bytes.
func (c *httpCall) redactError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return errors.New(c.quoteRedacted(err.Error()))
}

// quoteRedacted redacts, escapes and truncates message for use in an error.
func (c *httpCall) quoteRedacted(message string) string {
	return quoteRedacted(c.getRedactor(), message)
}

// getRedactor returns a redactor for the credentials of this request.
func (c *httpCall) getRedactor() *strings.Replacer {
	secrets := c.listRequestSecrets()
	if len(secrets) == 0 {
		return c.staticHeaders.redactor
	}
	secrets = append(secrets, c.staticHeaders.secrets...)
	return secrets.newRedactor()
}
