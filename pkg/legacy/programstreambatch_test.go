package legacy

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestStreamBatchIsSentBeforeAnyReply(t *testing.T) {
	t.Parallel()
	handler := newProgramHandler(t, "stream batch", `IFS= read -r a; IFS= read -r b; printf '%s\n' "$a" "$b"`)
	expectMatches(t, handleRecords(newTimeoutContext(t, testTimeout), handler, newRecords("a", "line\nbreak", "b")), "=a", "rejected: *line break*", "=b")
}

func TestStreamBatchMayExceedThePipes(t *testing.T) {
	t.Parallel()
	value := strings.Repeat("x", 5000)
	outcomes := handleRecords(newTimeoutContext(t, testTimeout), newProgramHandler(t, "stream batch", "cat"), newRecords(slices.Repeat([]string{value}, 400)...))
	expectMatches(t, outcomes, slices.Repeat([]string{"=" + value}, 400)...)
}

func TestStreamBatchFailureKeepsAnsweredRecordsAndBlamesNone(t *testing.T) {
	t.Parallel()
	for clauses, expected := range map[string]string{
		`*b) exit 65`:    "rejected: *exit status 65",
		`*b) kill -9 $$`: "failed: *signal: killed",
		`*b) :`:          "failed: *this record's id*",
		`*b) held=$l ;; *c) echo "$l"; echo "$held"`: "failed: *this record's id*",
	} {
		handler := newProgramHandler(t, "stream batch", buildEchoScript(clauses)).(worker.BatchHandler)
		// The last value blocks the write.
		replies, err := handler.HandleBatch(newTimeoutContext(t, testTimeout), newRecords("a", "b", "c", strings.Repeat("x", 1<<20)))
		if err != nil {
			t.Fatal(err)
		}
		expectMatch(t, formatOutcome(replies[0].Results, replies[0].Err), "=a")
		for _, reply := range replies[1:] {
			expectMatch(t, formatOutcome(reply.Results, reply.Err), expected)
			if !errors.Is(reply.Err, record.ErrBatchFailed) || !errors.Is(reply.Err, worker.ErrOutcomeUnknown) {
				t.Errorf("%s: %v lacks ErrBatchFailed or ErrOutcomeUnknown", clauses, reply.Err)
			}
		}
		expectMatches(t, handleRecords(newTimeoutContext(t, testTimeout), handler, newRecords("d", "e")), "=d", "=e")
	}
}

func TestStreamBatchOfOneIsChargedWithItsFailure(t *testing.T) {
	t.Parallel()
	handler := newProgramHandler(t, "stream batch", "exit 65").(worker.BatchHandler)
	_, err := unwrapSingleReply(handler.HandleBatch(newTimeoutContext(t, testTimeout), newRecords("a")))
	if !errors.Is(err, worker.ErrRejected) || errors.Is(err, record.ErrBatchFailed) || errors.Is(err, worker.ErrOutcomeUnknown) {
		t.Errorf("got %v; expected a rejection without markers", err)
	}
}

func TestStreamBatchCancellationEndsABlockedWrite(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "started")
	handler := newProgramHandler(t, "stream batch", "read -r l; : > "+path+"; sleep 60")
	ctx, cancel := context.WithCancel(t.Context())
	outcomes := make(chan []string, 1)
	go func() { outcomes <- handleRecords(ctx, handler, newRecords("a", strings.Repeat("x", 1<<20))) }()
	waitUntil(t, "the first line is read", func() bool { _, err := os.Stat(path); return err == nil })
	cancel()
	expectMatches(t, <-outcomes, "failed: no complete reply*", "failed: no complete reply*")
}

func TestStreamWithoutIDsTakesNoBatches(t *testing.T) {
	handler := newHandler(t, Program, ProgramConfig{Command: "cat", Mode: Stream, Sentinel: "{id}", StreamBatch: true})
	if _, ok := handler.(worker.BatchHandler); ok {
		t.Error("Program returned a BatchHandler although replies have no ids")
	}
}
