package legacy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/weirbridge/weir/pkg/worker"
)

// formatMarkers lists the markers on a handler's error.
func formatMarkers(_ []worker.Result, err error) string {
	if err == nil {
		return "done"
	}
	markers := "error"
	if errors.Is(err, worker.ErrOutcomeUnknown) {
		markers += " unknown"
	}
	if errors.Is(err, worker.ErrConflict) {
		markers += " conflict"
	}
	return markers
}

func TestHTTPMarksUnknownOutcomes(t *testing.T) {
	t.Parallel()
	for _, batch := range []bool{false, true} {
		for response, expected := range map[string]string{
			"500": "error", "503": "error", "422": "error", "409": "error conflict", "502": "error unknown", "504": "error unknown",
			"abort": "error unknown", "hang": "error unknown", "truncated": "error unknown", "html": "error unknown",
		} {
			ctx, cancel := context.WithCancel(t.Context())
			handler := newHandlerWithServer(t, HTTPConfig{Batch: batch, Statuses: map[int]Outcome{502: Unavailable}}, func(w http.ResponseWriter, r *http.Request) {
				readRequestBody(r)
				switch response {
				case "abort":
					panic(http.ErrAbortHandler)
				case "hang":
					cancel()
					<-r.Context().Done()
				case "truncated":
					w.Header().Set("Content-Length", "100")
				case "html":
					_, _ = io.WriteString(w, "<html>")
				default:
					status, _ := strconv.Atoi(response)
					w.WriteHeader(status)
				}
			})
			expectMatch(t, response+": "+formatMarkers(handler.Handle(ctx, newRecord("a"))), "*: "+expected)
			cancel()
		}
	}
	sendRecord := startBatchServer(t)
	for fields, expected := range map[string]string{`"status":409`: "error conflict", `"status":504`: "error unknown", `"status":500`: "error", `"id":"other"`: "error unknown"} {
		expectMatch(t, formatMarkers(sendRecord(newRecord("a"), fields)), expected)
	}
}

// The test is not parallel, for the same reason as TestTCPCrashAndRefusal.
func TestRefusedConnectionHasKnownOutcome(t *testing.T) {
	server := httptest.NewServer(nil)
	server.Close()
	expectMatch(t, formatMarkers(newHandler(t, HTTP, HTTPConfig{URL: server.URL}).Handle(t.Context(), newRecord("a"))), "error")
}

func TestConflictAfterResendHasUnknownOutcome(t *testing.T) {
	t.Parallel()
	var requestCount atomic.Int32
	handler := newHandlerWithServer(t, HTTPConfig{}, func(w http.ResponseWriter, _ *http.Request) {
		switch requestCount.Add(1) {
		case 2:
			panic(http.ErrAbortHandler)
		case 3:
			w.WriteHeader(http.StatusConflict)
		}
	})
	expectMatch(t, formatMarkers(handler.Handle(t.Context(), newRecord("a"))), "done")
	expectMatch(t, formatMarkers(handler.Handle(t.Context(), newRecord("b"))), "error unknown conflict")
}

func TestProgramMarksUnknownOutcomes(t *testing.T) {
	t.Parallel()
	for _, config := range []ProgramConfig{{Mode: Once}, {Mode: Batch, EchoID: true}, {Mode: Stream, EchoID: true}} {
		for command, expected := range map[string]string{
			"exit 1": "error", "exit 65": "error", "exit 75": "error",
			"kill -9 $$": "error unknown", "sh -c 'kill -9 $$'; exit $?": "error unknown", "yes": "error unknown",
		} {
			config.Command, config.MaxReply = "read line; "+command, 100
			expectMatch(t, command+": "+formatMarkers(newHandler(t, Program, config).Handle(t.Context(), newRecord("a"))), "*: "+expected)
		}
		expire, ctx := newShellTimeout(t, 0)
		config.Command = "read line; " + expire + "; sleep 60"
		expectMatch(t, formatMarkers(newHandler(t, Program, config).Handle(ctx, newRecord("a"))), "error unknown")
	}
	expectMatch(t, formatMarkers(newHandler(t, Program, ProgramConfig{Mode: Batch, Command: "sed p"}).Handle(t.Context(), newRecord("a"))), "error unknown")
}
