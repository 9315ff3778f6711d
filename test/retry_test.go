package test

import (
	"bytes"
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/pkg/worker"
)

// produceUntilDeadLettered produces valid records until the stage has n dead letters. A failing record
// is dead-lettered only after later records have succeeded.
func produceUntilDeadLettered(t *testing.T, p *e2e.Pipeline, stage *e2e.Stage, n int64) {
	t.Helper()
	e2e.WaitUntil(t, "the dead letters", func() bool {
		p.Produce(1, 0)
		return stage.GetStatus().DeadLettered >= n
	})
}

func TestOnlyFailingAndRejectedRecordsAreDeadLettered(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 4)
	isFailing, rejected := matchValues("value-0", "value-1", "value-40", "value-333"), matchValues("value-7", "value-250")
	failsTransiently := func(c audit.Call) bool {
		return c.Position.Offset%10 == 5 && p.Service.CountCalls(matchValues(string(c.Value))) <= 2
	}
	p.Service.SetHandler(audit.SelectHandler(isFailing, audit.RespondWith(500), audit.SelectHandler(rejected, audit.RespondWith(422),
		audit.SelectHandler(failsTransiently, audit.RespondWith(500), audit.Delay(10*time.Millisecond)))))
	p.Produce(500, 40)
	stage := p.StartStage("--attempts", "3")
	p.StartWorker(stage, 16)
	produceUntilDeadLettered(t, p, stage, 6)

	assertDeadLetters(t, p.DrainAndCheck(), map[string]string{
		"value-0": "failed", "value-1": "failed", "value-40": "failed", "value-333": "failed",
		"value-7": "rejected", "value-250": "rejected",
	})
	if attemptCount, rejectedCallCount := p.Service.CountCalls(isFailing), p.Service.CountCalls(rejected); attemptCount < 4*3 || rejectedCallCount != 2 {
		t.Errorf("%d calls for 4 failing records, and %d for 2 rejected ones; expected at least 12, and 2", attemptCount, rejectedCallCount)
	}
}

func TestFailingKeyBlocksNoOtherKey(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	hasFailingKey := func(c audit.Call) bool { return string(c.Key) == "key-2" }
	p.Service.SetHandler(audit.SelectHandler(hasFailingKey, audit.RespondWith(500), audit.Delay(5*time.Millisecond)))
	p.Produce(250, 5)
	stage := p.StartStage("--attempts", "0")
	p.StartWorker(stage, 4)
	p.Kafka.WaitForRecords(p.Sink, 200)

	report := stage.WaitForState(status.KeyBlocked)
	if !strings.Contains(report.Reason, "key-2") || report.Workers[0].Limit != 4 {
		t.Errorf("the concurrency limit is %d and the reason is %q; expected 4, and key-2", report.Workers[0].Limit, report.Reason)
	}
	p.Service.SetHandler(audit.Echo)
	p.DrainAndCheckStrict()
}

func TestHungRecordsDoNotStarveLaterRecords(t *testing.T) {
	testtool.SkipUnlessLong(t) // Ten consecutive timeouts open the circuit breaker, so probes are seconds apart.
	t.Parallel()
	p := e2e.New(t, 1)
	p.Service.SetHandler(audit.SelectHandler(func(c audit.Call) bool { return c.Position.Offset < 10 }, audit.BlockUntil(nil), audit.Echo))
	p.Produce(20, 20)
	p.StartWorker(p.StartStage("--attempts", "0"), 1, "--timeout", "200ms")
	p.Kafka.WaitForRecords(p.Sink, 10)
	p.Service.SetHandler(audit.Echo)
	assertDeadLetters(t, p.DrainAndCheck(), nil)
}

func TestStuckAfterDeadLettersOnlyOneRecord(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Service.SetHandler(audit.RespondWith(500))
	p.Produce(3, 1)
	stage := p.StartStage("--attempts", "2", "--stuck-after", "1s")
	p.StartWorker(stage, 2)
	deadLetter := p.Kafka.WaitForRecords(p.DeadLetterTopic, 1)[0]
	if elapsed := deadLetter.Timestamp.Sub(p.Service.Calls()[0].Start); elapsed < 999*time.Millisecond {
		t.Errorf("the record was dead-lettered after %v; expected at least --stuck-after 1s", elapsed)
	}
	e2e.WaitUntil(t, "12 failed calls for the next record", func() bool { return p.Service.CountCalls(matchValues("value-1")) >= 12 })
	p.Service.SetHandler(audit.Echo)
	assertDeadLetters(t, p.DrainAndCheck(), map[string]string{"value-0": "stuck"})
}

func TestOnlyTheRecordThatCrashesWorkersIsDeadLettered(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	crashesWorker := matchValues("value-5")
	p.Service.SetHandler(audit.SelectHandler(crashesWorker, audit.BlockUntil(nil), audit.Delay(50*time.Millisecond)))
	p.Produce(20, 10)
	stage := p.StartStage("--attempts", "2")
	currentWorker, crashCount := p.StartWorker(stage, 4), 0
	e2e.WaitUntil(t, "a dead letter", func() bool {
		p.Produce(1, 0)
		if p.Service.CountCalls(crashesWorker) > crashCount {
			currentWorker.Kill()
			currentWorker, crashCount = p.StartWorker(stage, 4), crashCount+1
		}
		return stage.GetStatus().DeadLettered > 0
	})
	if crashCount < 5 {
		t.Errorf("the record was dead-lettered after %d crashes; expected at least 5, because it is isolated after 4", crashCount)
	}
	assertDeadLetters(t, p.DrainAndCheck(), map[string]string{"value-5": "crashed"})
}

func TestFailedBatchIsSplit(t *testing.T) {
	t.Parallel()
	for cause, script := range map[string]string{"failed": "exit 1", "rejected": "exit 65"} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			p.ExpectedResult = bytes.Clone
			p.Produce(16, 16)
			stage := p.StartStage("--attempts", "2")
			// The program prints results for the records before value-3. The worker must discard them.
			program := `while read -r line; do [ "$line" = value-3 ] && { echo "batch failed" >&2; ` + script + `; }; echo "$line"; done`
			worker := p.StartWorker(stage, 1, "--exec", program, "--exec-mode", "batch", "--batch", "8")
			produceUntilDeadLettered(t, p, stage, 1)
			history := p.DrainAndCheck()
			assertDeadLetters(t, history, map[string]string{"value-3": cause})
			if len(history.Sink) != len(history.Source)-1 || !strings.Contains(getDeadLetterError(history), "batch failed") {
				t.Errorf("%d results for %d records; the error is %q", len(history.Sink), len(history.Source), getDeadLetterError(history))
			}
			worker.Stop()
		})
	}
}

func TestPanicIsAFailure(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 2)
	p.Produce(20, 5)
	stage := p.StartStage("--attempts", "2")
	p.ExpectedResult = bytes.Clone
	startInProcessWorker(t, p, stage.ListenAddress, worker.Config{Concurrency: 2}, worker.Func(func(_ context.Context, value string) (string, error) {
		if value == "value-3" {
			panic("handler panic")
		}
		return value, nil
	}).Handle)
	produceUntilDeadLettered(t, p, stage, 1)
	history := p.DrainAndCheck()
	assertDeadLetters(t, history, map[string]string{"value-3": "failed"})
	if !strings.Contains(getDeadLetterError(history), "handler panic") {
		t.Errorf("the dead letter's error is %q; expected the panic value", getDeadLetterError(history))
	}
}

func TestHandlerThatIgnoresItsContextKeepsItsSlot(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Produce(1, 1)
	release := make(chan struct{})
	var activeCallCount atomic.Int32
	var hasBlocked atomic.Bool
	stage := p.StartStage()
	p.ExpectedResult = bytes.Clone
	startInProcessWorker(t, p, stage.ListenAddress, worker.Config{Concurrency: 2, Timeout: 500 * time.Millisecond}, worker.Func(func(_ context.Context, value string) (string, error) {
		if activeCallCount.Add(1) > 2 {
			t.Error("more than 2 handler calls ran concurrently; expected at most 2, the slot count")
		}
		defer activeCallCount.Add(-1)
		if value == "value-0" && !hasBlocked.Swap(true) {
			<-release
			return "too late", nil
		}
		time.Sleep(40 * time.Millisecond)
		return value, nil
	}).Handle)

	p.Kafka.WaitForRecords(p.Sink, 1) // The second slot retries the record after the timeout.
	p.Produce(39, 10)
	p.Kafka.WaitForRecords(p.Sink, 40)
	close(release)
	e2e.WaitUntil(t, "the timed-out call to return", func() bool { return activeCallCount.Load() == 0 })
	p.Produce(10, 10)
	p.DrainAndCheckStrict()
}
