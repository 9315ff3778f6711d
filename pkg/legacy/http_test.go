package legacy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/weirbridge/weir/pkg/worker"
)

func newHandlerWithServer(t testing.TB, config HTTPConfig, handle http.HandlerFunc) Handler {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	config.URL = server.URL
	return newHandler(t, HTTP, config)
}

func readRequestBody(r *http.Request) string {
	body, _ := io.ReadAll(r.Body)
	return string(body)
}

func echoRequestBody(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, readRequestBody(r))
}

func writeFile(t *testing.T, path, content string) string {
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestStatusDeterminesOutcome(t *testing.T) {
	t.Parallel()
	handler := newHandlerWithServer(t, HTTPConfig{Statuses: map[int]Outcome{409: Done, 502: Unavailable, 202: Failed}}, func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(readRequestBody(r))
		w.Header().Set("Location", "/login")
		w.WriteHeader(max(status, 200))
		_, _ = io.WriteString(w, "body")
	})
	for status, expected := range map[string]string{
		"200": "=body", "201": "=body", "204": "no result",
		"400": "rejected: HTTP 400 Bad Request: body", "410": "rejected: *", "413": "rejected: *", "422": "rejected: *",
		"401": "unavailable: HTTP 401 Unauthorized: body", "429": "unavailable: *", "503": "unavailable: *",
		"403": "failed: *", "404": "failed: *", "500": "failed: HTTP 500 Internal Server Error: body",
		"302": "failed: HTTP 302 Found; redirects aren't followed*", "307": "failed: *",
		"409": "no result", "502": "unavailable: HTTP 502 Bad Gateway: body", "202": "failed: HTTP 202 Accepted: body",
	} {
		expectMatch(t, handleRecord(t, handler, newRecord(status)), expected)
	}
}

func TestRetryAfterIsParsedAndCapped(t *testing.T) {
	t.Parallel()
	now := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	for value, expected := range map[string]time.Duration{
		"7": 7 * time.Second, "": 0, "soon": 0, "-3": 0, "86400": 5 * time.Minute, strings.Repeat("9", 40): 5 * time.Minute,
		"Sat, 02 Jan 2027 03:04:35 GMT": 30 * time.Second, "Fri, 01 Jan 2027 00:00:00 GMT": 0, "Fri, 31 Dec 9999 00:00:00 GMT": 5 * time.Minute,
	} {
		if got := parseRetryAfter(value, now); got != expected {
			t.Errorf("%q: got %v, expected %v", value, got, expected)
		}
	}
	handler := newHandlerWithServer(t, HTTPConfig{}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	_, err := handler.Handle(t.Context(), newRecord("a"))
	var retryAfterError interface{ RetryAfter() time.Duration }
	if !errors.Is(err, worker.ErrUnavailable) || !errors.As(err, &retryAfterError) || retryAfterError.RetryAfter() != 7*time.Second {
		t.Errorf("got %#v, expected unavailable for 7s", err)
	}
}

func TestClosedIdleConnectionCausesNoError(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.HandlerFunc(echoRequestBody))
	server.Config.IdleTimeout = 10 * time.Millisecond
	server.Start()
	defer server.Close()
	handler := newHandler(t, HTTP, HTTPConfig{URL: server.URL})
	for i := range 100 {
		value := strings.Repeat("a", i%2) // an empty body takes another path through net/http
		expectMatch(t, handleRecord(t, handler, newRecord(value)), "="+value)
		time.Sleep(9*time.Millisecond + time.Duration(i)*20*time.Microsecond)
	}
}

func TestConnectionsAreReusedAndAbortedRequestIsResentOnce(t *testing.T) {
	t.Parallel()
	const slotCount = 16
	var barrier sync.WaitGroup
	var abortCount atomic.Int32
	var clientAddresses sync.Map
	handler := newHandlerWithServer(t, HTTPConfig{}, func(_ http.ResponseWriter, r *http.Request) {
		if readRequestBody(r) == "abort" {
			abortCount.Add(1)
			panic(http.ErrAbortHandler)
		}
		clientAddresses.Store(r.RemoteAddr, true)
		barrier.Done()
		barrier.Wait()
	})
	for range 3 {
		barrier.Add(slotCount)
		var calls sync.WaitGroup
		for range slotCount {
			calls.Go(func() { expectMatch(t, handleRecord(t, handler, newRecord("a")), "=") })
		}
		calls.Wait()
	}
	connectionCount := 0
	for range clientAddresses.Range {
		connectionCount++
	}
	expectMatch(t, handleRecord(t, handler, newRecord("abort")), "failed: no response from 127.0.0.1:*")
	if connectionCount != slotCount || abortCount.Load() != 2 {
		t.Errorf("%d connections and %d aborted requests, expected %d and 2", connectionCount, abortCount.Load(), slotCount)
	}
}

func TestTruncatedOrOversizedBodyFails(t *testing.T) {
	t.Parallel()
	handler := newHandlerWithServer(t, HTTPConfig{MaxReply: 5}, func(w http.ResponseWriter, r *http.Request) {
		body := readRequestBody(r)
		if body == "sized" {
			w.Header().Set("Content-Length", "100")
		}
		_, _ = io.WriteString(w, body)
		w.(http.Flusher).Flush()
		switch body {
		case "sized", "chunk":
			panic(http.ErrAbortHandler)
		case "hang":
			<-r.Context().Done()
		}
	})
	expectMatch(t, handleRecord(t, handler, newRecord("12345")), "=12345")
	expectMatch(t, handleRecord(t, handler, newRecord("123456")), "failed: HTTP 200 OK, but the reply is longer than 5 bytes*")
	expectMatch(t, handleRecord(t, handler, newRecord("sized")), "failed: HTTP 200 OK, but the body was truncated*")
	expectMatch(t, handleRecord(t, handler, newRecord("chunk")), "failed: HTTP 200 OK, but the body was truncated*")
	if _, err := handler.Handle(newTimeoutContext(t, 100*time.Millisecond), newRecord("hang")); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, expected a timeout", err)
	}
}

func TestRecordCannotInjectRequestHeaders(t *testing.T) {
	t.Parallel()
	requests := make(chan *http.Request, 1)
	config := HTTPConfig{Method: "PUT", ContentType: "text/xml", Headers: []string{"Authorization: configured", "host: legacy.test"}}
	handler := newHandlerWithServer(t, config, func(_ http.ResponseWriter, r *http.Request) { requests <- r })
	r := newRecord("a")
	r.Key = []byte("k +\xff\r\nX-Extra: 1")
	r.Headers = []worker.Header{{Key: "Authorization", Value: []byte("record")}, {Key: "a,=\n"}, {Key: "a,=\n", Value: []byte{}}, {Key: "traceparent", Value: []byte("invalid\r\n")}}
	expectMatch(t, handleRecord(t, handler, r), "=")
	got := <-requests
	expectMatch(t, fmt.Sprint(got.Method, " ", got.Host, " ", got.Header), "PUT legacy.test "+fmt.Sprint(http.Header{
		"Authorization": {"configured"}, "Content-Length": {"1"}, "Content-Type": {"text/xml"}, "User-Agent": {"weir"},
		"Idempotency-Key": {r.IdempotencyKey()}, "Weir-Attempt": {"1"}, "Weir-Source": {fmt.Sprint("orders:2:", r.Offset)},
		"Weir-Key":     {"k%20%2B%FF%0D%0AX-Extra%3A%201"},
		"Weir-Headers": {"Authorization=record,a%2C%3D%0A,a%2C%3D%0A=,traceparent=invalid%0D%0A"},
	}))
	key, _ := url.PathUnescape(got.Header.Get("Weir-Key"))
	expectMatch(t, key, string(r.Key))
}

func TestValuesRoundTripThroughHTTP(t *testing.T) {
	t.Parallel()
	expectValuesRoundTrip(t, newHandlerWithServer(t, HTTPConfig{}, echoRequestBody))
	expectValuesRoundTrip(t, newHandlerWithServer(t, HTTPConfig{Batch: true}, echoRequestBody))

	handler := newHandlerWithServer(t, HTTPConfig{}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Weir-Tombstone", readRequestBody(r))
		_, _ = fmt.Fprintf(w, "%q %q", r.Header["Weir-Key"], r.Header["Weir-Tombstone"])
	})
	expectMatch(t, handleRecord(t, handler, worker.Record{}), `=[] ["true"]`)
	expectMatch(t, handleRecord(t, handler, worker.Record{Key: []byte{}, Value: []byte{}}), `=[""] []`)
	expectMatch(t, handleRecord(t, handler, newRecord("true")), "tombstone")
}

func TestTraceContextIsPropagated(t *testing.T) {
	t.Parallel()
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	r := newRecord("a")
	r.Headers = []worker.Header{{Key: "traceparent", Value: []byte(parent)}}
	span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}})
	for _, handler := range []Handler{
		newHandlerWithServer(t, HTTPConfig{}, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get("Traceparent")) }),
		newHandler(t, Program, ProgramConfig{Command: `echo "$TRACEPARENT"`}),
	} {
		expectMatch(t, handleRecord(t, handler, r), "="+parent)
		expectMatch(t, formatOutcome(handler.Handle(trace.ContextWithSpanContext(t.Context(), span), r)), "=00-01000000000000000000000000000000-0200000000000000-00")
	}
}

// The test is not parallel, for the same reason as TestTCPCrashAndRefusal.
func TestErrorsContainNoSecrets(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		if readRequestBody(r) == "malformed" {
			conn, _, _ := w.(http.Hijacker).Hijack()
			_, _ = io.WriteString(conn, r.RequestURI+"\r\n\r\n")
			_ = conn.Close()
			return
		}
		http.Error(w, fmt.Sprint("bad\x1b ", r.RequestURI, " ", password, " ", r.Header.Get("X-Token")), http.StatusBadRequest)
	}))
	address := server.Listener.Addr().String()
	handler := newHandler(t, HTTP, HTTPConfig{URL: "http://me:secret1@" + address + "/x?key=secret2", Headers: []string{"X-Token: secret3"}})
	expectMatch(t, handleRecord(t, handler, newRecord("a")), `rejected: HTTP 400 Bad Request: bad\x1b /x?[hidden] [hidden] [hidden]`)
	replies := []string{handleRecord(t, handler, newRecord("malformed"))}
	server.Close()
	replies = append(replies, handleRecord(t, handler, newRecord("a")))
	expectMatches(t, replies, "failed: *malformed*", "unavailable: can't connect to "+address+"*refused")
	for _, config := range []HTTPConfig{{URL: "http://me:secret@%zz"}, {URL: server.URL, Headers: []string{"Bearer secret"}}} {
		_, err := HTTP(config)
		replies = append(replies, err.Error())
	}
	if messages := strings.Join(replies, "\n"); strings.Contains(messages, "secret") {
		t.Error(messages)
	}
}

func TestHeaderFileIsReloadedAfter401(t *testing.T) {
	t.Parallel()
	path := writeFile(t, filepath.Join(t.TempDir(), "headers"), "Authorization: old")
	handler := newHandlerWithServer(t, HTTPConfig{HeaderFile: path}, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "new" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	writeFile(t, path, "\ufeff# renewed\r\n\r\nauthorization : new \r\n")
	expectMatches(t, handleRecords(t.Context(), handler, newRecords("a", "a")), "unavailable: HTTP 401 Unauthorized", "=")
}

func TestPrivateCAAndClientCertificate(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.HandlerFunc(echoRequestBody))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	keyBytes, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	writePEM := func(blockType string, der []byte) string {
		return writeFile(t, filepath.Join(t.TempDir(), "file.pem"), string(pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der})))
	}
	cert, key := writePEM("CERTIFICATE", server.Certificate().Raw), writePEM("PRIVATE KEY", keyBytes)
	expectMatch(t, handleRecord(t, newHandler(t, HTTP, HTTPConfig{URL: server.URL, CA: cert, Cert: cert, Key: key}), newRecord("a")), "=a")
	expectMatch(t, handleRecord(t, newHandler(t, HTTP, HTTPConfig{URL: server.URL}), newRecord("a")), "unavailable: *certificate*")
	for range 20 { // the alert races with the request
		expectMatch(t, handleRecord(t, newHandler(t, HTTP, HTTPConfig{URL: server.URL, CA: cert}), newRecord("a")), "unavailable: *certificate*")
	}
}

func TestBatchResponsesAreMatchedByID(t *testing.T) {
	t.Parallel()
	// Each record's value holds the fields of its response item. Items are in reverse
	// order.
	handler := newHandlerWithServer(t, HTTPConfig{Batch: true}, func(w http.ResponseWriter, r *http.Request) {
		var items []struct{ ID, Value string }
		_ = json.NewDecoder(r.Body).Decode(&items)
		var replies []string
		for _, item := range slices.Backward(items) {
			if item.Value != "" {
				replies = append(replies, fmt.Sprintf(`{"id":%q,%s}`, item.ID, item.Value))
			}
		}
		_, _ = fmt.Fprintf(w, "[%s]", strings.Join(replies, ","))
	})
	batch := newRecords(`"value":"a"`, `"value":{"n":1}`, `"status":204`, `"status":422,"error":"no such customer"`, `"status":503`, ``, `"result":"a"`, `"value":null,"error":"failure"`)
	expectMatches(t, handleRecords(t.Context(), handler, batch), "=a", `={"n":1}`, "no result", "rejected: HTTP 422 *: no such customer",
		"unavailable: HTTP 503*", "failed: *no item with this record's id", "failed: *has no value*", "failed: *no status")
	expectMatches(t, handleRecords(t.Context(), handler, newRecords(`"value":"a"`, `"id":"other"`)), "failed: *not in the request", "failed: *")
	expectMatch(t, handleRecord(t, handler, newRecord("invalid")), "failed: HTTP 200 OK, but the body is not a JSON array*")
	if _, ok := newHandlerWithServer(t, HTTPConfig{}, echoRequestBody).(worker.BatchHandler); ok {
		t.Error("HTTP returned a BatchHandler although HTTPConfig.Batch is false")
	}
}

// BenchmarkHTTPOverhead compares the handler with http.Client.Post on the same server.
func BenchmarkHTTPOverhead(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(echoRequestBody))
	defer server.Close()
	handler, r := newHandler(b, HTTP, HTTPConfig{URL: server.URL}), newRecord(strings.Repeat("a", 200))
	var handlerDuration, baselineDuration time.Duration
	for b.Loop() {
		start := time.Now()
		_, err := handler.Handle(b.Context(), r)
		handlerDuration += time.Since(start)
		start = time.Now()
		response, baselineErr := server.Client().Post(server.URL, "text/plain", strings.NewReader(string(r.Value)))
		if err != nil || baselineErr != nil {
			b.Fatal(err, baselineErr)
		}
		_, _ = io.ReadAll(response.Body)
		_ = response.Body.Close()
		baselineDuration += time.Since(start)
	}
	b.ReportMetric(float64(handlerDuration)/float64(baselineDuration), "adapter/bare")
}
