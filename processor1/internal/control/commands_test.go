package control

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/admin"
	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/status"
)

// A blockedStage has one failing key. Its text contains terminal control characters.
type blockedStage struct {
	paused, groupPaused atomic.Bool
	maxInFlight         atomic.Int64
}

func (s *blockedStage) Pause()  { s.paused.Store(true) }
func (s *blockedStage) Resume() { s.paused.Store(false) }

// ChangeControls fails for a rate, as if Kafka were unavailable.
func (s *blockedStage) ChangeControls(_ context.Context, change groupstate.Change) error {
	switch {
	case change.Rate != nil:
		return errors.New("the change is not committed yet")
	case change.Paused != nil:
		s.groupPaused.Store(*change.Paused)
	case change.MaxInFlight != nil:
		s.maxInFlight.Store(int64(*change.MaxInFlight))
	case change.ResetLimits:
		s.maxInFlight.Store(0)
	}
	return nil
}

func (s *blockedStage) Skip(_ context.Context, position *record.Position, wholeKey bool) (scheduler.Progress, error) {
	if position.Offset != 1042 || !wholeKey {
		return scheduler.Progress{}, errors.New("record orders:3:7 is already finished")
	}
	return scheduler.Progress{DeadLetterCount: 5}, nil
}

// Retry returns the result that position.Offset selects.
func (s *blockedStage) Retry(_ context.Context, position *record.Position, _ scheduler.RetryOptions) (scheduler.Progress, error) {
	if position == nil {
		return scheduler.Progress{}, nil
	}
	return []scheduler.Progress{{DoneCount: 1}, {HeldCount: 1, HeldError: "a\x1b[2J"}, {LostCount: 1}, {PendingCount: 1}, {DeadLetterCount: 1}}[position.Offset], nil
}

func (s *blockedStage) Snapshot() status.Snapshot {
	const controlText = "a\x1b[2J\tb\n"
	now := time.Now()
	record := status.PendingRecord{Topic: "orders", Partition: 3, Offset: 1042, Key: []byte(controlText), State: "retrying", Since: now.Add(-time.Minute), Error: controlText}
	return status.Snapshot{
		At: now, Paused: s.paused.Load() || s.groupPaused.Load(), Group: controlText, Lag: 5, GroupLag: 1200, GroupPartitions: 4,
		Controls: status.Controls{GroupPaused: s.groupPaused.Load(), MaxInFlight: status.Limit{Value: float64(s.maxInFlight.Load()), Source: status.FromOperator}},
		Stages: []status.StageReport{
			{Name: "first", Self: true, Partitions: 1, AdminURL: "https://first:7879/path"},
			{Name: controlText, State: status.Flowing, Stale: true, AgeSeconds: 7, Partitions: 2, AdminURL: "javascript://host/%0aalert(1)"},
			{Name: "third", State: controlText, Partitions: 1, AdminURL: "http://" + controlText},
		},
		Snapshot:    scheduler.Snapshot{Credit: 1, Buffered: 5, Retrying: []status.PendingRecord{record}},
		Workers:     []status.Worker{{Name: controlText, Slots: 8, Limit: 8, Error: controlText}},
		Partitions:  []status.Partition{{Topic: "orders", Partition: 3, Oldest: &record}},
		DeadLetters: []status.DeadLetter{{Error: controlText}},
	}
}

func writeTempFile(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func startAdminServer(t *testing.T) (target Target, stop func()) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = admin.Serve(ctx, listener, &blockedStage{}, admin.Config{Token: "sesame"}) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return Target{Admin: listener.Addr().String(), AdminTokenFile: writeTempFile(t, []byte("sesame\r\n"))}, stop
}

type command interface {
	Run(context.Context, cli.Streams) error
}

// expectOutput runs c, and checks that its output or error contains each phrase.
func expectOutput(t *testing.T, c command, phrases ...string) string {
	t.Helper()
	var out strings.Builder
	if err := c.Run(t.Context(), cli.Streams{Out: &out}); err != nil {
		out.WriteString("error: " + err.Error())
	}
	for _, phrase := range phrases {
		if !strings.Contains(out.String(), phrase) {
			t.Errorf("no %q in:\n%s", phrase, &out)
		}
	}
	return out.String()
}

func TestCommandsReportAndControlAStage(t *testing.T) {
	t.Parallel()
	target, _ := startAdminServer(t)
	output := expectOutput(t, &StatusCommand{Target: target}, "key-blocked for", `a\x1b[2J\tb\n`, "`processor1 skip orders:3:1042`",
		"1 of the group's 4 partitions; the whole group's lag is 1,200", "0/8", "RETRYING", "(null)",
		"first (this)", "https://first:7879\n", "stale for 7 s, was flowing", "unknown")
	if strings.ContainsAny(output, "\x1b\t") || strings.Contains(output, "javascript") {
		t.Errorf("control characters reach the terminal: %q", output)
	}
	expectOutput(t, &PauseCommand{Target: target, StageOnly: true}, "Paused only this stage")
	expectOutput(t, &PauseCommand{Target: target}, "Paused the group")
	expectOutput(t, &ResumeCommand{Target: target, StageOnly: true}, "The group is still paused")
	if out := expectOutput(t, &StatusCommand{Target: target, JSON: true}, `"state": "paused"`); !json.Valid([]byte(out)) {
		t.Errorf("not JSON: %s", out)
	}
	expectOutput(t, &ResumeCommand{Target: target}, "Resumed")
	expectOutput(t, &LimitCommand{Target: target, MaxInFlight: new(10)}, "10 in flight (set by `processor1 limit`), no rate limit")
	expectOutput(t, &LimitCommand{Target: target}, "10 in flight")
	expectOutput(t, &LimitCommand{Target: target, Reset: true}, "no in-flight limit")
	expectOutput(t, &LimitCommand{Target: target, Rate: new(5.0)}, "error: the change is not committed yet")
	expectOutput(t, &StatusCommand{Target: target, JSON: true}, `"paused": false`)
	expectOutput(t, &SkipCommand{Target: target, Record: "orders:3:1042", WholeKey: true}, "Skipped 5 records")
	expectOutput(t, &SkipCommand{Target: target, Record: "orders:3:7"}, "error: record orders:3:7 is already finished")
	expectOutput(t, &PauseCommand{Target: Target{Admin: target.Admin}}, "error:", "--admin-token-file")

	for _, invalid := range []command{&SkipCommand{Target: target, Record: "orders:3"}, &PauseCommand{Target: Target{Admin: "ftp://localhost"}}, &LimitCommand{Target: target, Rate: new(-1.0)}} {
		if err := invalid.Run(t.Context(), cli.Streams{}); !usage.Is(err) {
			t.Errorf("%+v gave %v, expected a usage error", invalid, err)
		}
	}
}

func TestRetrySucceedsOnlyForACommittedSuccess(t *testing.T) {
	t.Parallel()
	target, stopStage := startAdminServer(t)
	newRetry := func(position string, valueFile *string) *RetryCommand {
		return &RetryCommand{Target: target, Record: position, All: position == "", ValueFile: valueFile, Wait: time.Minute}
	}
	valueFile := new(writeTempFile(t, []byte("corrected")))
	if output := expectOutput(t, newRetry("orders:3:0", valueFile)); output != "Retried 1 record: 1 succeeded.\n" {
		t.Errorf("a successful retry printed %q", output)
	}
	expectOutput(t, newRetry("orders:3:1", valueFile), "1 held again", "error: the corrected value failed", `a\x1b[2J`)
	expectOutput(t, newRetry("orders:3:2", nil), "error: the stage lost a partition")
	expectOutput(t, newRetry("orders:3:3", nil), "1 pending", "error: no result within --wait")
	expectOutput(t, newRetry("orders:3:4", nil), "error: a record was skipped")
	expectOutput(t, newRetry("", nil), "holds no record", "other stages own 3 partitions")

	expectOutput(t, newRetry("orders:3:0", new(writeTempFile(t, nil))), "error:", "the value is empty")
	expectOutput(t, newRetry("orders:3:0", new(writeTempFile(t, make([]byte, admin.MaxValueBytes+1)))), "error:", "exceeds the limit of 8")
	expectOutput(t, newRetry("orders:3:0", new("")), "error:", "no such file")
	for _, invalid := range []command{
		newRetry("", valueFile), &RetryCommand{Wait: time.Minute}, &RetryCommand{All: true}, &RetryCommand{All: true, Wait: time.Minute, IdempotencyKey: "old"},
		&SkipCommand{}, &SkipCommand{All: true, Wait: -1}, &SkipCommand{All: true, Record: "orders:3:0"}, &SkipCommand{All: true, WholeKey: true},
	} {
		if err := invalid.Run(t.Context(), cli.Streams{}); !usage.Is(err) {
			t.Errorf("%+v gave %v, expected a usage error", invalid, err)
		}
	}
	stopStage()
	expectOutput(t, newRetry("orders:3:0", nil), "error:", "check that the stage is running")
}

func TestStatusVerifiesTheServerCertificate(t *testing.T) {
	t.Parallel()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(`{"state":"idle"}`)) }))
	defer server.Close()
	address := server.Listener.Addr().String()
	ca := writeTempFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	expectOutput(t, &StatusCommand{Target: Target{Admin: address, AdminCA: ca}}, "idle for")
	expectOutput(t, &StatusCommand{Target: Target{Admin: address}}, "error:", "--admin-ca")
	expectOutput(t, &StatusCommand{Target: Target{Admin: server.URL}}, "error:", "certificate")
}

type writerFunc func(output string)

func (f writerFunc) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

func TestWatchContinuesAfterTheStageStops(t *testing.T) {
	t.Parallel()
	target, stopStage := startAdminServer(t)
	ctx, interrupt := context.WithCancel(t.Context())
	var outputs []string
	err := (&StatusCommand{Target: target, Watch: true}).Run(ctx, cli.Streams{Out: writerFunc(func(output string) {
		stopStage()
		if outputs = append(outputs, output); len(outputs) == 2 {
			interrupt()
		}
	})})
	if err != nil || !strings.HasPrefix(outputs[0], "key-blocked") || !strings.HasPrefix(outputs[1], "Disconnected: request to "+target.Admin+" failed") {
		t.Errorf("the outputs are %q, with error %v; expected key-blocked, and then Disconnected", outputs, err)
	}
}
