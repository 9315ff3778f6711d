package test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/pkg/stage"
	"github.com/weirbridge/weir/pkg/worker"
)

func startHoldingStage(p *e2e.Pipeline, flags ...string) *e2e.Stage {
	return p.StartStage(append([]string{"--on-failure", "hold"}, flags...)...)
}

// waitForHolds waits until heldCount records are held, and lag records are unfinished.
func waitForHolds(stage *e2e.Stage, heldCount int, lag int64) status.Report {
	return stage.WaitForStatus("the held records", func(r status.Report) bool { return r.HeldRecords == heldCount && r.Lag == lag })
}

// assertCommandFails runs processor1 with args. It must exit with 1, and print expected.
func assertCommandFails(t *testing.T, expected string, args ...string) {
	t.Helper()
	command := e2e.Start(t, "processor1", args...)
	if exitCode := command.WaitForExit(); exitCode != 1 || len(command.Logs(expected)) == 0 {
		t.Fatalf("processor1 %q exited with %d; expected 1, and the error %q", args, exitCode, expected)
	}
}

// cacheByIdempotencyKey returns handler's first reply for each idempotency key.
func cacheByIdempotencyKey(handler audit.Handler) audit.Handler {
	var replies sync.Map
	return func(ctx context.Context, call audit.Call) audit.Reply {
		reply, _ := replies.LoadOrStore(call.Header.Get("Idempotency-Key"), handler(ctx, call))
		return reply.(audit.Reply)
	}
}

func TestHeldRecordIsCorrectedBeforeItsSuccessorsRun(t *testing.T) {
	t.Parallel()
	forEachWriter(t, 1, func(t *testing.T, p *e2e.Pipeline, stageFlags ...string) {
		const correctedValue = "\xef\xbb\xbf\x00\xff\r\n"
		p.Service.SetHandler(cacheByIdempotencyKey(audit.SelectHandler(matchValues("value-0", "invalid"), audit.RespondWith(http.StatusBadRequest), audit.Echo)))
		p.Produce(6, 2)
		stage := startHoldingStage(p, stageFlags...)
		p.StartWorker(stage, 4)
		waitForHolds(stage, 1, 3)

		stage.Stop()
		stage = p.RestartStage(stage)
		waitForHolds(stage, 1, 3)
		stage.WaitForState(status.KeyHeld)
		position := p.Source + ":0:0"
		runProcessor1(t, []string{"status", "--admin", stage.AdminAddress}, "HELD", "`processor1 retry "+position+"`", "2 records wait behind it")
		if count := getMetric(t, stage.AdminAddress, "weir_stage_held_records"); count != 1 {
			t.Errorf("weir_stage_held_records = %d; expected 1", count)
		}
		assertCommandFails(t, "held with its original value", "retry", position, "--value-file", writeTempFile(t, "invalid"), "--admin", stage.AdminAddress)
		assertTopicValues(t, p, p.Sink, "re:value-1", "re:value-3", "re:value-5")

		runProcessor1(t, []string{"retry", position, "--value-file", writeTempFile(t, correctedValue), "--admin", stage.AdminAddress}, "1 succeeded")
		p.WaitForZeroLag()
		assertTopicValues(t, p, p.Sink, "re:value-1", "re:value-3", "re:value-5", "re:"+correctedValue, "re:value-2", "re:value-4")
		assertTopicValues(t, p, p.DeadLetterTopic)
		assertCommandFails(t, "already finished", "retry", position, "--admin", stage.AdminAddress)
	})
}

func TestAllHeldRecordsAreRetriedOrSkipped(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	var isFixed sync.Map
	p.Service.SetHandler(cacheByIdempotencyKey(audit.SelectHandler(func(call audit.Call) bool {
		_, found := isFixed.Load(call.Position.Offset)
		return call.Position.Offset < 10 && !found
	}, audit.RespondWith(http.StatusBadRequest), audit.Echo)))
	p.Produce(20, 10)
	stage := startHoldingStage(p)
	p.StartWorker(stage, 4)
	waitForHolds(stage, 10, 20)

	// Ten consecutive rejections exceed --max-consecutive-rejections.
	retry := e2e.Start(t, "processor1", "retry", "--all", "--admin", stage.AdminAddress)
	if exitCode := retry.WaitForExit(); exitCode != 1 || !strings.Contains(retry.Stdout(), "Retried 10 records: 10 held again") {
		t.Fatalf("retry --all exited with %d, and printed %q; expected 1, and 10 records held again", exitCode, retry.Stdout())
	}
	for offset := range int64(8) {
		isFixed.Store(offset, true)
	}
	assertCommandFails(t, "a retry failed", "retry", "--all", "--admin", stage.AdminAddress)
	waitForHolds(stage, 2, 4)
	runProcessor1(t, []string{"skip", "--all", "--admin", stage.AdminAddress}, "Skipped 2 records")
	assertDeadLetters(t, p.DrainAndCheck(), map[string]string{"value-8": "skipped", "value-9": "skipped"})
	runProcessor1(t, []string{"retry", "--all", "--admin", stage.AdminAddress}, "holds no record")
}

func TestHeldKeyWithDeferredRecordsDrainsInOrder(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 1)
	p.Service.SetHandler(audit.SelectHandler(matchOffsets(0), audit.RespondWith(http.StatusBadRequest), audit.Echo))
	produceBacklog(p, 1, 300, 10)
	stage := startHoldingStage(p, cursorFlags...)
	p.StartWorker(stage, 8)
	waitForCursors(stage, 1, 300)
	waitForHolds(stage, 1, 300)
	p.Service.SetHandler(audit.Echo)
	runProcessor1(t, []string{"retry", p.Source + ":0:0", "--admin", stage.AdminAddress}, "1 succeeded")
	p.DrainAndCheckStrict()
}

func TestRetryReportsAStageThatStopsDuringIt(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Service.SetHandler(audit.SelectHandler(matchValues("corrected"), audit.RespondWith(http.StatusServiceUnavailable), audit.RespondWith(http.StatusBadRequest)))
	p.Produce(1, 1)
	stage := startHoldingStage(p)
	p.StartWorker(stage, 1)
	waitForHolds(stage, 1, 1)
	retry := e2e.Start(t, "processor1", "retry", p.Source+":0:0", "--value-file", writeTempFile(t, "corrected"), "--admin", stage.AdminAddress)
	p.WaitForCalls(2)
	stage.Stop()
	if exitCode := retry.WaitForExit(); exitCode != 1 || len(retry.Logs("repeat the command")) == 0 {
		t.Errorf("retry exited with %d; expected 1, and advice to repeat it", exitCode)
	}
	waitForHolds(p.RestartStage(stage), 1, 1)
}

func TestRecordWhoseResultKafkaRefusesIsHeldBeforeItsSuccessorsRun(t *testing.T) {
	t.Parallel()
	for _, writer := range []string{"worker", "stage", "exactly-once"} {
		t.Run(writer, func(t *testing.T) {
			t.Parallel()
			p := e2e.NewWithBroker(t, testkafka.RequireApache(t), 1)
			p.StageWrites = writer != "worker"
			flags := []string{"--order", "partition"}
			if writer == "exactly-once" {
				flags = append(flags, "--exactly-once")
			}
			stage := startHoldingStage(p, flags...)
			p.StartWorker(stage, 4, "--batch", "50")
			p.Produce(1, 1)
			p.WaitForZeroLag()
			p.Kafka.EnableCompaction(p.Sink)
			p.Kafka.Produce(p.Source, kgo.StringRecord("null key"), kgo.KeyStringRecord("key", "successor"))
			if waitForHolds(stage, 1, 2); p.Service.CountCalls(nil) != 2 {
				t.Errorf("%d handler calls; expected 2, with none for the held record's successor", p.Service.CountCalls(nil))
			}
			runProcessor1(t, []string{"skip", p.Source + ":0:1", "--admin", stage.AdminAddress}, "Skipped 1 record")
			assertDeadLetters(t, p.DrainAndCheck(), map[string]string{"null key": "skipped"})
		})
	}
}

func TestStepReceivesTheCorrectedValue(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Produce(2, 1)
	adminAddress, control := e2e.FindFreeAddress(t), new(stage.Control)
	stageAddress, _ := startInProcessStage(t, p, func(_ context.Context, r *stage.Record) (bool, error) {
		if string(r.Value) == "value-0" {
			return false, worker.Reject(errors.New("invalid"))
		}
		r.Value = slices.Concat(r.Value, []byte("!"))
		return true, nil
	}, stage.Config{OnFailure: stage.FailureHold, Admin: adminAddress, Control: control})
	startInProcessWorker(t, p, stageAddress, worker.Config{}, echoValue)
	e2e.WaitUntil(t, "state key-held", func() bool { return control.Status().State == string(status.KeyHeld) })
	runProcessor1(t, []string{"retry", p.Source + ":0:0", "--value-file", writeTempFile(t, "corrected"), "--admin", adminAddress}, "1 succeeded")
	p.WaitForZeroLag()
	assertTopicValues(t, p, p.Sink, "corrected!", "value-1!")
}

func TestHeldRecordsMoveWithTheirPartitions(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 2)
	p.Service.SetHandler(audit.RespondWith(http.StatusBadRequest))
	records := p.Produce(20, 20)
	stages := []*e2e.Stage{startHoldingStage(p, "--max-consecutive-rejections", "0")}
	p.StartWorker(stages[0], 4)
	waitForHolds(stages[0], len(records), int64(len(records)))
	stages = append(stages, startHoldingStage(p, "--max-consecutive-rejections", "0"))
	p.StartWorker(stages[1], 4)
	for _, stage := range stages {
		waitForPartitionCount(stage, 1)
	}
	e2e.WaitUntil(t, "every record to be held again", func() bool {
		return stages[0].GetStatus().HeldRecords+stages[1].GetStatus().HeldRecords == len(records)
	})

	p.Service.SetHandler(audit.Echo)
	assertCommandFails(t, "does not own", "retry", stages[1].GetStatus().Held[0].Record, "--admin", stages[0].AdminAddress)
	for _, stage := range stages {
		runProcessor1(t, []string{"retry", "--all", "--admin", stage.AdminAddress}, "succeeded", "other stages own 1 partition")
	}
	p.DrainAndCheckStrict()
}
