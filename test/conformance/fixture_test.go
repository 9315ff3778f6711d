package conformance

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

const (
	slotCount = 3
	// observationPeriod is how long a check waits to confirm that an event does not occur.
	observationPeriod = time.Second
)

// A fixture is a pipeline whose stage has the sink, and whose workers may be any program.
type fixture struct {
	*e2e.Pipeline
	t             testing.TB
	slotsByWorker map[string]int
	blockedCount  *atomic.Int64
}

func newFixture(t testing.TB, topicConfigs ...string) *fixture {
	return newFixtureWithBroker(t, testkafka.Start(t), topicConfigs...)
}

func newFixtureWithBroker(t testing.TB, kafka *testkafka.Broker, topicConfigs ...string) *fixture {
	p := e2e.NewWithBroker(t, kafka, 4, topicConfigs...)
	p.StageWrites, p.LongSession = true, true
	return &fixture{Pipeline: p, t: t, slotsByWorker: map[string]int{}}
}

// startWorkerCommand runs a worker with the environment variables of docs/workers.md. env overrides
// them.
func (f *fixture) startWorkerCommand(commandLine []string, stage *e2e.Stage, env ...string) *e2e.Process {
	name := fmt.Sprint("worker-", len(f.slotsByWorker)+1)
	f.slotsByWorker[name] = slotCount
	return e2e.StartSpec(f.t, proc.Spec{Name: name, Path: commandLine[0], Args: commandLine[1:], Env: append([]string{
		"WEIR_NAME=" + name, "WEIR_STAGE=" + stage.ListenAddress, "WEIR_CONCURRENCY=" + strconv.Itoa(slotCount), "WEIR_HTTP=" + f.Service.URL(name),
	}, env...)})
}

// blockCalls makes calls wait until release is called.
func (f *fixture) blockCalls() (release func()) {
	unblocked := make(chan struct{})
	blockedCount := new(atomic.Int64)
	f.blockedCount = blockedCount
	f.Service.SetHandler(func(ctx context.Context, call audit.Call) audit.Reply {
		blockedCount.Add(1)
		defer blockedCount.Add(-1)
		return audit.BlockUntil(unblocked)(ctx, call)
	})
	return sync.OnceFunc(func() { close(unblocked) })
}

// waitForBlockedCalls waits until the latest blockCalls holds count calls. It ignores calls that
// started earlier, since those may end at any time.
func (f *fixture) waitForBlockedCalls(count int) {
	f.t.Helper()
	e2e.WaitUntil(f.t, fmt.Sprint(count, " calls at once"), func() bool { return f.blockedCount.Load() >= int64(count) })
}

// observe waits for duration, to confirm that a violation does not occur. It returns early if
// hasViolation is true. For a mutated worker it waits for the violation, however slow the machine is.
func (f *fixture) observe(duration time.Duration, hasViolation func() bool) {
	f.t.Helper()
	_, expectsViolation := f.t.(*failureRecorder)
	deadline := time.Now().Add(duration)
	e2e.WaitUntil(f.t, "a violation", func() bool { return hasViolation() || !expectsViolation && time.Now().After(deadline) })
}

// drainAndReadHistory waits for lag 0 and returns the history. A worker passes only the record's value
// to the service, so each call's position and key are looked up by value.
func (f *fixture) drainAndReadHistory() *audit.History {
	f.t.Helper()
	f.WaitForZeroLag()
	history := f.ReadHistory()
	history.Slots = f.slotsByWorker
	byValue := map[string]*kgo.Record{}
	for _, record := range history.Source {
		byValue[string(record.Value)] = record
	}
	for i, call := range history.Calls {
		record := byValue[string(call.Value)]
		if record == nil {
			f.t.Fatalf("the handler received %d bytes that match no source record's value: %.40q", len(call.Value), call.Value)
		}
		history.Calls[i].Position, history.Calls[i].Key = audit.GetPosition(record), record.Key
	}
	return history
}

// drainAndAssertNoDuplicates checks every guarantee, and that there is no duplicate or dead letter.
func (f *fixture) drainAndAssertNoDuplicates() *audit.History {
	f.t.Helper()
	history := f.drainAndReadHistory()
	requireNoError(f.t, history.Check())
	if duplicates := history.CountDuplicates(); duplicates != (audit.Duplicates{}) || len(history.DeadLetters) > 0 {
		f.t.Fatalf("duplicates are %+v, with %d dead letters; expected none", duplicates, len(history.DeadLetters))
	}
	return history
}

// assertSingleConnection fails the test if the stage's only worker reconnected.
func assertSingleConnection(t testing.TB, stage *e2e.Stage) {
	t.Helper()
	if n, disconnects := len(stage.Logs("worker connected")), stage.Logs("lost a worker"); n != 1 || len(disconnects) > 0 {
		t.Fatalf("the worker connected %d times and disconnected %d times; expected one connection", n, len(disconnects))
	}
}

func writeTempFile(t testing.TB, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	requireNoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
