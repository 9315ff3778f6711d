package test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/pkg/stage"
	"github.com/weirbridge/weir/pkg/worker"
)

// stopWithOneUnfinished finishes every offset of partition 0 below end except unfinished, and stops
// the stage and the worker with SIGTERM.
func stopWithOneUnfinished(t *testing.T, p *e2e.Pipeline, unfinished, end int64) {
	t.Helper()
	p.Service.SetHandler(audit.SelectHandler(matchOffsets(unfinished), audit.RespondWith(http.StatusInternalServerError), audit.Echo))
	stage := p.StartStage("--attempts", "0")
	worker := p.StartWorker(stage, 4)
	waitForOffsetMap(t, p, unfinished, end)
	stage.Stop()
	worker.Stop()
	p.Service.SetHandler(audit.Echo)
}

func TestRestartDeliversOnlyTheUnfinishedRecord(t *testing.T) {
	t.Parallel()
	forEachSinkOwner(t, 1, func(t *testing.T, p *e2e.Pipeline) {
		p.Kafka.Produce(p.Source, newRecordsWithKeys("a", "b", "b", "a")...)
		stopWithOneUnfinished(t, p, 2, 4)
		assertNextRunHandles(t, p, 2)
		p.DrainAndCheckStrict()
	})
}

func TestKilledStageKeepsWhatFinishedAboveAHungRecord(t *testing.T) {
	t.Parallel()
	forEachSinkOwner(t, 1, func(t *testing.T, p *e2e.Pipeline) {
		p.Produce(10, 10)
		p.Service.SetHandler(audit.SelectHandler(matchOffsets(3), audit.BlockUntil(nil),
			audit.SelectHandler(matchOffsets(7), audit.RespondWith(http.StatusBadRequest), audit.Echo)))
		stage := p.StartStage("--instance-id", "only")
		p.StartWorker(stage, 4)
		waitForOffsetMap(t, p, 3, 10)
		p.WaitForCalls(10)
		stage.Kill()

		p.Service.SetHandler(audit.Echo)
		p.RestartStage(stage)
		history := p.DrainAndCheck()
		if len(history.Calls) != 11 || history.Calls[10].Position.Offset != 3 {
			t.Errorf("%d handler calls, the last for %s; expected 11, with only offset 3 repeated", len(history.Calls), history.Calls[len(history.Calls)-1].Position)
		}
		if len(history.DeadLetters) != 1 || audit.GetDeadLetterSource(history.DeadLetters[0]).Offset != 7 {
			t.Errorf("dead letters are %q; expected offset 7, once", testkafka.GetValues(history.DeadLetters))
		}
	})
}

func TestRepeatedReassignmentPreservesTheCommit(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	p := e2e.New(t, 1)
	p.Produce(10, 10)
	stopWithOneUnfinished(t, p, 3, 10)
	expected := p.Kafka.FetchCommits(p.Group, p.Source)[0]

	for iteration := range 50 {
		var delivered atomic.Bool
		stageAddress, stopStage := startInProcessStage(t, p, nil, stage.Config{RetryForever: true})
		stopWorker := startInProcessWorker(t, p, stageAddress, worker.Config{}, func(_ context.Context, r worker.Record) ([]worker.Result, error) {
			if delivered.Store(true); r.Offset != 3 {
				t.Errorf("reassignment %d: offset %d was handled again", iteration, r.Offset)
			}
			return nil, errors.New("transient failure")
		})
		e2e.WaitUntil(t, "the unfinished record", delivered.Load)
		stopStage()
		stopWorker()
		if got := p.Kafka.FetchCommits(p.Group, p.Source)[0]; got != expected {
			t.Fatalf("reassignment %d: the commit changed from %+v to %+v", iteration, expected, got)
		}
	}
	assertNextRunHandles(t, p, 3)
	p.DrainAndCheckStrict()
	if offset := p.Kafka.FetchCommits(p.Group, p.Source)[0].At; offset != 10 {
		t.Errorf("the last commit is %d; expected 10", offset)
	}
}

func TestRewoundGroupRedeliversFromTheNewOffset(t *testing.T) {
	t.Parallel()
	for _, keepMetadata := range []bool{true, false} {
		t.Run(fmt.Sprint("metadata kept ", keepMetadata), func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			p.Produce(8, 8)
			stopWithOneUnfinished(t, p, 4, 8)
			metadata := ""
			if keepMetadata {
				metadata = p.Kafka.FetchCommits(p.Group, p.Source)[0].Metadata
			}
			p.Kafka.Commit(p.Group, p.Source, 0, 2, metadata)

			stage := assertNextRunHandles(t, p, 2, 3, 4, 5, 6, 7)
			if hasWarning := len(stage.Logs("ignoring a commit's metadata")) > 0; hasWarning != keepMetadata {
				t.Errorf("logged a warning about the metadata: %t; expected %t", hasWarning, keepMetadata)
			}
		})
	}
}

func TestCommitCrossesTransactionMarkersAndAbortedRecords(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	producer := p.Kafka.NewClient(kgo.TransactionalID(p.Kafka.NewName()), kgo.DefaultProduceTopic(p.Source))
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		err := errors.Join(producer.BeginTransaction(),
			producer.ProduceSync(t.Context(), newRecordsWithKeys("a", "b")...).FirstErr(), producer.EndTransaction(t.Context(), end))
		if err != nil {
			t.Fatal(err)
		}
	}
	stage := assertNextRunHandles(t, p, 3, 4, 9, 10)
	p.DrainAndCheckStrict()
	stage.WaitForStatus("lag 0", func(r status.Report) bool { return r.Lag == 0 })
}

func TestCommitCrossesAnUnfinishedRecordThatWasCompactedAway(t *testing.T) {
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.StartFake(t), 1, "cleanup.policy=compact") // Only kfake compacts on demand.
	for _, record := range newRecordsWithKeys("a", "b", "c", "d") {
		p.Kafka.Produce(p.Source, record)
	}
	stopWithOneUnfinished(t, p, 1, 4)
	for _, record := range newRecordsWithKeys("b", "e", "e", "f") {
		p.Kafka.Produce(p.Source, record)
	}
	p.Kafka.Fake.Compact()
	assertNextRunHandles(t, p, 4, 6, 7)
}

func TestRecordsDeletedByRetentionAreReportedAsMissed(t *testing.T) {
	t.Parallel()
	for _, stageState := range []string{"stopped", "running"} {
		t.Run(stageState, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			p.Produce(50, 5)
			p.Kafka.Commit(p.Group, p.Source, 0, 10, "")
			var stage *e2e.Stage
			if stageState == "running" {
				stage = p.StartStage()
				stage.WaitForLogLine("took over partitions")
			}
			var deleteOffsets kadm.Offsets
			deleteOffsets.AddOffset(p.Source, 0, 40, -1)
			if deleted, err := p.Kafka.Admin.DeleteRecords(t.Context(), deleteOffsets); err != nil || deleted.Error() != nil {
				t.Fatal(err, deleted.Error())
			}
			if stageState == "stopped" {
				stage = p.StartStage()
			}
			p.StartWorker(stage, 4)

			if calls := len(p.DrainAndCheckStrict().Calls); calls != 10 {
				t.Errorf("%d handler calls; expected 10, one for each remaining record", calls)
			}
			report := stage.WaitForStatus("the missed records", func(r status.Report) bool { return r.Missed > 0 })
			logEntry := stage.WaitForLogLine("deleted from the topic")
			if report.Missed != 30 || logEntry.Field("missed") != "30" || logEntry.Field("first") != "10" || logEntry.Field("last") != "39" {
				t.Errorf("report.Missed is %d, and the log line is %s; expected 30 missed offsets, from 10 to 39", report.Missed, logEntry.Line)
			}
		})
	}
}

func TestRecreatedTopicIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	recreateTopic := func(p *e2e.Pipeline) {
		p.Kafka.DeleteTopic(p.Source)
		p.Kafka.CreateTopic(p.Source, 1)
		p.Produce(8, 8)
	}
	t.Run("stopped", func(t *testing.T) {
		t.Parallel()
		p := e2e.New(t, 1)
		p.Produce(6, 6)
		stopWithOneUnfinished(t, p, 3, 6)
		oldCommit := p.Kafka.FetchCommits(p.Group, p.Source)[0]
		recreateTopic(p)
		// Kafka removes a deleted topic's commits asynchronously, and some brokers keep them.
		p.Kafka.Commit(p.Group, p.Source, 0, oldCommit.At, oldCommit.Metadata)
		assertNextRunHandles(t, p, 0, 1, 2, 3, 4, 5, 6, 7)
	})
	t.Run("running", func(t *testing.T) {
		t.Parallel()
		p := e2e.New(t, 1)
		p.Produce(6, 6)
		p.StartWorker(p.StartStage(), 4)
		p.WaitForZeroLag()
		recreateTopic(p)
		p.WaitForZeroLag()

		values, idempotencyKeys := map[string]bool{}, map[string]bool{}
		calls := p.Service.Calls()
		for _, call := range calls {
			values[string(call.Value)], idempotencyKeys[call.Header.Get("Idempotency-Key")] = true, true
		}
		if len(calls) != 14 || len(values) != 14 || len(idempotencyKeys) != 14 {
			t.Errorf("%d calls, %d values and %d idempotency keys; expected 14 of each", len(calls), len(values), len(idempotencyKeys))
		}
	})
}
