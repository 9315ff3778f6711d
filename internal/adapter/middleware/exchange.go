package middleware

import (
	"context"
	"errors"
	"net/http"
	"strings"
)

// An Exchange carries what a worker.Record and a worker.Result cannot, between the steps of
// one call and its innermost handler. The records of a batch share one.
type Exchange struct {
	// Method, URL and Header are set by a step. An empty one leaves the handler's setting in effect.
	Method, URL string
	Header      http.Header
	// ContentType describes the request body, if a step knows it. An explicit setting overrides it.
	ContentType string

	// HasReply reports whether the handler received a complete reply, with any outcome.
	HasReply bool
	// ReplyStatus and ReplyHeader are set by the HTTP handler.
	ReplyStatus int
	ReplyHeader http.Header
	// ReplyBody is the reply as received. A step that decodes the reply replaces it.
	ReplyBody []byte
	// IsFramed is set by a handler whose replies are frames, which often hold fixed-width text.
	IsFramed bool
	// Redactor, if the handler sets it, hides the handler's credentials in text from its reply.
	Redactor *strings.Replacer

	// Trace is set only by processor2 try.
	Trace *Trace
}

// A Trace records a call as the legacy system sees it.
type Trace struct {
	// DryRun makes the handler return ErrDryRun in place of any I/O.
	DryRun bool
	// RequestLines describe the request apart from its body, with secrets masked.
	RequestLines []string
	// RequestBody and ReplyBody are the bytes sent and received.
	RequestBody, ReplyBody []byte
}

// ErrDryRun is a handler's error if Trace.DryRun is set.
var ErrDryRun = errors.New("not called")

type exchangeKey struct{}

// WithExchange returns a context that carries exchange.
func WithExchange(ctx context.Context, exchange *Exchange) context.Context {
	return context.WithValue(ctx, exchangeKey{}, exchange)
}

// GetExchange returns the Exchange of ctx, or nil.
func GetExchange(ctx context.Context) *Exchange {
	exchange, _ := ctx.Value(exchangeKey{}).(*Exchange)
	return exchange
}

// IsTraced reports whether e has a Trace. e may be nil.
func (e *Exchange) IsTraced() bool { return e != nil && e.Trace != nil }

// TraceRequest records a request that is about to be sent, and returns ErrDryRun if it
// must not be. e may be nil.
func (e *Exchange) TraceRequest(body []byte, lines ...string) error {
	if !e.IsTraced() {
		return nil
	}
	e.Trace.RequestBody, e.Trace.RequestLines = body, lines
	if e.Trace.DryRun {
		return ErrDryRun
	}
	return nil
}

// SetRedactor sets e.Redactor. e may be nil.
func (e *Exchange) SetRedactor(redactor *strings.Replacer) {
	if e != nil {
		e.Redactor = redactor
	}
}

// SetReply records the body of a complete reply. e may be nil.
func (e *Exchange) SetReply(body []byte) {
	if e == nil {
		return
	}
	e.HasReply, e.ReplyBody = true, body
	if e.Trace != nil {
		e.Trace.ReplyBody = body
	}
}
