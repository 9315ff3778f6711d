package audit

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Call is one request to the Service.
type Call struct {
	Worker   string
	Position Position
	// Key is nil for a null key.
	Key, Value []byte
	Header     http.Header
	// End is zero while the call runs.
	Start, End time.Time
	Reply      Reply
	// Abandoned is true if the worker disconnected, or was killed, before the call ended.
	Abandoned bool
	// Late is true if the call arrived after its worker was killed.
	Late bool
	// AbandonedBeforeStart is true if the worker had already disconnected at Start.
	AbandonedBeforeStart bool
}

// Succeeded reports whether the call has returned a 2xx status.
func (c Call) Succeeded() bool { return c.Reply.Status/100 == 2 }

// A Reply is the Service's HTTP response to a call.
type Reply struct {
	// Status defaults to 200.
	Status int
	Header http.Header
	Body   []byte
}

func (r Reply) hasResult() bool {
	return r.Status != http.StatusNoContent && (r.Status != http.StatusAccepted || len(r.Body) > 0)
}

// A Handler responds to calls, and is invoked concurrently. ctx is cancelled when the worker
// disconnects.
type Handler func(ctx context.Context, call Call) Reply

// Echo responds immediately with "re:" followed by the value.
func Echo(_ context.Context, call Call) Reply {
	return Reply{Body: append([]byte("re:"), call.Value...)}
}

// RespondWith returns a Handler that responds immediately with the HTTP status code.
func RespondWith(code int) Handler {
	return func(context.Context, Call) Reply { return Reply{Status: code, Body: []byte(http.StatusText(code))} }
}

// Delay returns a Handler that calls Echo after delay.
func Delay(delay time.Duration) Handler {
	return func(ctx context.Context, call Call) Reply { return echoAfter(ctx, call, time.After(delay)) }
}

// BlockUntil returns a Handler that calls Echo once release is closed. With a nil release, it
// blocks until the worker disconnects.
func BlockUntil(release <-chan struct{}) Handler {
	return func(ctx context.Context, call Call) Reply { return echoAfter(ctx, call, release) }
}

func echoAfter[T any](ctx context.Context, call Call, ready <-chan T) Reply {
	select {
	case <-ready:
		return Echo(ctx, call)
	case <-ctx.Done():
		return Reply{Status: http.StatusGatewayTimeout}
	}
}

// SelectHandler returns a Handler that uses then for the calls that match, and otherwise for the rest.
func SelectHandler(matches func(Call) bool, then, otherwise Handler) Handler {
	return func(ctx context.Context, call Call) Reply {
		if matches(call) {
			return then(ctx, call)
		}
		return otherwise(ctx, call)
	}
}

// A Service is a legacy HTTP service on loopback that records every call. Its initial handler is
// Echo. It is safe for concurrent use.
type Service struct {
	address    string
	server     *http.Server
	goroutines sync.WaitGroup

	mu            sync.Mutex
	handler       Handler
	calls         []Call
	killedWorkers map[string]bool
}

// NewService starts a Service. Close it when done.
func NewService() (*Service, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Service{address: listener.Addr().String(), handler: Echo, killedWorkers: map[string]bool{}}
	s.server = &http.Server{Handler: http.HandlerFunc(s.handleRequest), ConnContext: withConnection}
	s.goroutines.Go(func() { _ = s.server.Serve(listener) }) // Serve returns an error after Close.
	return s, nil
}

// Close stops the server and closes its connections.
func (s *Service) Close() {
	_ = s.server.Close()
	s.goroutines.Wait()
}

// Address returns the Service's HOST:PORT.
func (s *Service) Address() string { return s.address }

// URL returns the --http value for the named worker. Each process needs a unique name.
func (s *Service) URL(worker string) string { return "http://" + s.address + "/" + worker }

// SetHandler sets the handler for subsequent calls. Running calls are unaffected.
func (s *Service) SetHandler(handler Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handler = handler
}

// MarkKilled must be called before a worker is killed. Its running calls are then recorded as
// Abandoned, and those that arrive afterwards as Late.
func (s *Service) MarkKilled(worker string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.killedWorkers[worker] = true
}

// Calls returns every call so far, in the order they started.
func (s *Service) Calls() []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

// CountCalls returns the number of calls so far for which matches is true. A nil matches counts
// all calls.
func (s *Service) CountCalls(matches func(Call) bool) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, call := range s.calls {
		if matches == nil || matches(call) {
			n++
		}
	}
	return n
}

func (s *Service) handleRequest(w http.ResponseWriter, r *http.Request) {
	value, err := io.ReadAll(r.Body)
	if err != nil {
		return // The worker disconnected before sending the whole request.
	}
	call := Call{
		Worker: strings.TrimPrefix(r.URL.Path, "/"), Position: parsePosition(r.Header.Get("Weir-Source")),
		Value: value, Header: r.Header,
	}
	if encoded, hasKey := r.Header["Weir-Key"]; hasKey {
		key, _ := url.PathUnescape(encoded[0]) // Invalid escaping yields an empty key, which tests detect.
		call.Key = []byte(key)
	}

	s.mu.Lock()
	call.Start, call.Late = time.Now(), s.killedWorkers[call.Worker]
	call.AbandonedBeforeStart = hasDisconnected(r.Context())
	index, handler := len(s.calls), s.handler
	s.calls = append(s.calls, call)
	s.mu.Unlock()

	// Set Abandoned as soon as the worker disconnects, even if the handler is still running.
	stopWatching := context.AfterFunc(r.Context(), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.calls[index].Abandoned = true
	})
	reply := handler(r.Context(), call)
	reply.Status = cmp.Or(reply.Status, http.StatusOK)
	isDisconnected := !stopWatching()

	// Record End before responding, so that the worker's next call cannot appear to overlap this one.
	s.mu.Lock()
	completed := &s.calls[index]
	completed.End, completed.Reply = time.Now(), reply
	completed.Abandoned = isDisconnected || s.killedWorkers[call.Worker] || hasDisconnected(r.Context())
	s.mu.Unlock()

	maps.Copy(w.Header(), reply.Header)
	w.WriteHeader(reply.Status)
	_, _ = w.Write(reply.Body) // A write fails only if the worker has disconnected.
}
