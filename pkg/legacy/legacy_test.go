package legacy

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirbridge/weir/pkg/worker"
)

// testTimeout is the timeout for calls that are expected to complete.
const testTimeout = 30 * time.Second

var lastOffset atomic.Int64

func newRecord(value string) worker.Record {
	r := worker.Record{Value: []byte(value), Topic: "orders", Partition: 2, Offset: lastOffset.Add(1), Attempt: 1}
	return r.WithIdempotencyPrefix("g-")
}

func newRecords(values ...string) (batch []worker.Record) {
	for _, value := range values {
		batch = append(batch, newRecord(value))
	}
	return batch
}

func newTimeoutContext(t testing.TB, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func newHandler[Config any](t testing.TB, create func(Config) (Handler, error), config Config) Handler {
	t.Helper()
	handler, err := create(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = handler.Close() })
	return handler
}

// formatOutcome formats a handler's return values as a string for expectMatch.
func formatOutcome(results []worker.Result, err error) string {
	switch {
	case errors.Is(err, worker.ErrRejected):
		return "rejected: " + err.Error()
	case errors.Is(err, worker.ErrUnavailable):
		return "unavailable: " + err.Error()
	case err != nil:
		return "failed: " + err.Error()
	case len(results) == 0:
		return "no result"
	case results[0].Value == nil:
		return "tombstone"
	}
	return "=" + string(results[0].Value)
}

func handleRecord(t testing.TB, handler worker.Handler, r worker.Record) string {
	return formatOutcome(handler.Handle(newTimeoutContext(t, testTimeout), r))
}

// handleRecords returns each record's formatted outcome. It calls a BatchHandler once.
func handleRecords(ctx context.Context, handler worker.Handler, batch []worker.Record) []string {
	outcomes := make([]string, len(batch))
	batchHandler, ok := handler.(worker.BatchHandler)
	if !ok {
		for i, r := range batch {
			outcomes[i] = formatOutcome(handler.Handle(ctx, r))
		}
		return outcomes
	}
	replies, err := batchHandler.HandleBatch(ctx, batch)
	for i := range batch {
		if outcomes[i] = formatOutcome(nil, err); err == nil {
			outcomes[i] = formatOutcome(replies[i].Results, replies[i].Err)
		}
	}
	return outcomes
}

// expectMatch compares got with the pattern expected, in which * matches any text.
func expectMatch(t testing.TB, got, expected string) {
	t.Helper()
	parts := strings.Split(expected, "*")
	rest, ok := strings.CutPrefix(got, parts[0])
	for _, part := range parts[1:] {
		if ok {
			_, rest, ok = strings.Cut(rest, part)
		}
	}
	if !ok || (rest != "" && !strings.HasSuffix(expected, "*")) {
		t.Errorf("got %.300q, expected %.300q", got, expected)
	}
}

func expectMatches(t testing.TB, got []string, expected ...string) {
	t.Helper()
	for i := range expected {
		expectMatch(t, got[i], expected[i])
	}
}

func waitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", description)
		}
	}
}

// expectValuesRoundTrip checks that echo returns null, empty, binary and whitespace
// values unchanged.
func expectValuesRoundTrip(t *testing.T, echo worker.Handler) {
	t.Helper()
	batch := newRecords("", "", "\xff\x00\xfe é", " \t ", "ends\n", "ends\r\n", "ends\r")
	batch[0].Value = nil
	batch[1].Key, batch[2].Key = []byte{}, []byte("\x00\xff\r\n")
	expectMatches(t, handleRecords(newTimeoutContext(t, testTimeout), echo, batch), "tombstone", "=", "=\xff\x00\xfe é", "= \t ", "=ends\n", "=ends\r\n", "=ends\r")
}
