package test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// With cursorFlags, about 60 records of newBacklog fill the buffer, and blocked keys wait
// indefinitely.
var cursorFlags = []string{"--buffer", "64KiB", "--attempts", "0"}

const backlogKeyPrefix = "backlog-"

// newBacklog returns recordCount records of about 1 KB, which cycle through keyCount keys.
func newBacklog(keyCount, recordCount int) []*kgo.Record {
	records := make([]*kgo.Record, recordCount)
	for i := range records {
		records[i] = &kgo.Record{Key: fmt.Append(nil, backlogKeyPrefix, i%keyCount), Value: fmt.Appendf(nil, "%-900d", i)}
	}
	return records
}

// produceBacklog produces newBacklog in small batches, and then otherCount records of other keys.
func produceBacklog(p *e2e.Pipeline, keyCount, recordCount, otherCount int) {
	for batch := range slices.Chunk(newBacklog(keyCount, recordCount), 25) {
		p.Kafka.Produce(p.Source, batch...)
	}
	p.Produce(otherCount, otherCount)
}

// blockKeys makes the service fail the first keyCount keys of newBacklog.
func blockKeys(p *e2e.Pipeline, keyCount int) (unblock func()) {
	isBlocked := map[string]bool{}
	for _, record := range newBacklog(keyCount, keyCount) {
		isBlocked[string(record.Key)] = true
	}
	p.Service.SetHandler(audit.SelectHandler(func(c audit.Call) bool { return isBlocked[string(c.Key)] }, audit.RespondWith(500), audit.Echo))
	return func() { p.Service.SetHandler(audit.Echo) }
}

// waitForCursors waits until the only partition has cursorCount cursors and at least one deferred
// record, and the stage reports the given lag.
func waitForCursors(stage *e2e.Stage, cursorCount int, lag int64) status.Report {
	return stage.WaitForStatus(fmt.Sprintf("%d cursors and a lag of %d", cursorCount, lag), func(r status.Report) bool {
		return len(r.Partitions) == 1 && r.Partitions[0].Cursors == cursorCount && r.Partitions[0].Deferred > 0 && r.Lag == lag
	})
}

func waitForWarning(stage *e2e.Stage, text string) status.Report {
	return stage.WaitForStatus("a warning with "+text, func(r status.Report) bool { return strings.Contains(strings.Join(r.Warnings, "\n"), text) })
}

// At 100 ms per call, the hot key's records would take hours.
func TestHotKeyDelaysNoOtherKey(t *testing.T) {
	t.Parallel()
	const hotCount, otherCount = 100_000, 1500
	p := e2e.New(t, 1)
	p.NoRaceDetector = true
	p.Produce(hotCount, 1)
	p.Kafka.Produce(p.Source, generateRecords(otherCount, otherCount)...)
	isHot := func(c audit.Call) bool { return c.Position.Offset < hotCount }
	p.Service.SetHandler(audit.SelectHandler(isHot, audit.Delay(100*time.Millisecond), audit.Echo))
	stage := p.StartStage()
	p.StartWorker(stage, 8)

	e2e.WaitUntil(t, "the other keys' calls", func() bool {
		return p.Service.CountCalls(func(c audit.Call) bool { return !isHot(c) && c.Succeeded() }) == otherCount
	})
	stage.WaitForStatus("the hot key's records in the lag and in its queue", func(r status.Report) bool {
		partition := r.Partitions[0]
		return r.Lag == hotCount+otherCount-r.Finished && partition.Cursors == 1 && int64(partition.Oldest.Queue) == r.Lag
	})
}

func TestDeferredRecordsSurviveRestartsAndRebalances(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	forEachWriter(t, 1, func(t *testing.T, p *e2e.Pipeline, flags ...string) {
		const keyCount, transactionCount, transactionSize = 5, 18, 40
		// Every third transaction aborts, so refills start inside both aborted and committed transactions.
		producer := p.Kafka.NewClient(kgo.TransactionalID(p.Kafka.NewName()), kgo.DefaultProduceTopic(p.Source), kgo.ProducerBatchMaxBytes(10_000))
		for i := range transactionCount {
			err := errors.Join(producer.BeginTransaction(),
				producer.ProduceSync(t.Context(), newBacklog(keyCount, transactionSize)...).FirstErr(), producer.EndTransaction(t.Context(), i%3 != 1))
			if err != nil {
				t.Fatal(err)
			}
			p.Produce(2, 7)
		}
		const recordsPerKey = transactionCount * 2 / 3 * transactionSize / keyCount
		flags = append(flags, cursorFlags...)
		blockKeys(p, keyCount)
		stage := p.StartStage(flags...)
		p.StartWorker(stage, 8)
		waitForCursors(stage, keyCount, keyCount*recordsPerKey)

		stage.Stop()
		stage = p.RestartStage(stage)
		waitForCursors(stage, keyCount, keyCount*recordsPerKey)
		blockKeys(p, 3)
		waitForCursors(stage, 3, 3*recordsPerKey)

		// The partition is reassigned while the remaining keys drain.
		successor := p.StartStage(flags...)
		p.StartWorker(successor, 8)
		successor.WaitForState(status.Idle)
		p.Service.SetHandler(audit.Delay(5 * time.Millisecond))
		waitForProgress(p, stage)
		stage.Stop()
		p.DrainAndCheckStrict()
	})
}

func TestKilledStageRepeatsNoDeferredResultWithExactlyOnce(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 1)
	p.StageWrites = true
	blockKeys(p, 3)
	produceBacklog(p, 3, 600, 20)
	stage := p.StartStage(append(cursorFlags, "--exactly-once", "--instance-id", "one")...)
	p.StartWorker(stage, 8)
	waitForCursors(stage, 3, 600)
	p.Service.SetHandler(audit.Delay(5 * time.Millisecond))
	for range 2 {
		waitForProgress(p, stage)
		stage.Kill()
		stage = p.RestartStage(stage)
	}
	assertExactlyOnce(t, p.DrainAndCheck())
}

func TestChangedOrderRepeatsNoRecordPastACursor(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	for _, order := range []string{"none", "partition"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			unblock := blockKeys(p, 2)
			produceBacklog(p, 3, 450, 20)
			stage := p.StartStage(cursorFlags...)
			p.StartWorker(stage, 8)
			stage.WaitForStatus("only the blocked keys to remain", func(r status.Report) bool { return r.Lag == 300 })
			stage.Stop()

			unblock()
			earlierCallCount := p.Service.CountCalls(nil)
			p.StartStage(append(cursorFlags, "--order", order, "--listen", stage.ListenAddress)...)
			p.WaitForZeroLag()
			history := p.ReadHistory()
			history.Order = "none"
			if err, duplicates := history.Check(), history.CountDuplicates(); err != nil || duplicates != (audit.Duplicates{}) {
				t.Errorf("the duplicates are %+v, with violations %v; expected none", duplicates, err)
			}
			if order == "partition" && !slices.IsSortedFunc(history.Calls[earlierCallCount:], func(a, b audit.Call) int { return int(a.Position.Offset - b.Position.Offset) }) {
				t.Error("the remaining records were not handled in offset order")
			}
		})
	}
}

func TestSkipCoversDeferredRecords(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	blockKeys(p, 2)
	produceBacklog(p, 2, 300, 10)
	stage := p.StartStage(cursorFlags...)
	p.StartWorker(stage, 8)
	waitForCursors(stage, 2, 300)

	expectPendingSkip := func(expected string, args ...string) {
		skip := e2e.Start(t, "processor1", append([]string{"skip", "--admin", stage.AdminAddress}, args...)...)
		if exitCode := skip.WaitForExit(); exitCode != 1 || !containsAll(skip.Stdout(), expected) {
			t.Errorf("skip %q exited with %d and printed %q; expected 1 and %q", args, exitCode, skip.Stdout(), expected)
		}
	}
	expectPendingSkip("Marked 1 record for dead-lettering: 1 pending", p.Source+":0:290")
	runProcessor1(t, []string{"skip", p.Source + ":0:1", "--whole-key", "--wait", e2e.DefaultTimeout.String(), "--admin", stage.AdminAddress}, "Skipped 150 records")
	waitForCursors(stage, 1, 150)
	if exitCode := e2e.Start(t, "processor1", "skip", p.Source+":0:291", "--admin", stage.AdminAddress).WaitForExit(); exitCode != 1 {
		t.Errorf("skip of a finished record among deferred ones exited with %d; expected 1", exitCode)
	}
	p.Service.SetHandler(audit.Echo)
	if history := p.DrainAndCheck(); len(history.DeadLetters) != 151 || audit.GetDeadLetterSource(history.DeadLetters[150]).Offset != 290 {
		t.Errorf("%d dead letters; expected key 1's 150 records, and then offset 290", len(history.DeadLetters))
	}
}

func TestDeletedDeferredRecordsAreReportedAsMissed(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	for _, stageState := range []string{"running", "stopped"} {
		t.Run(stageState, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			unblock := blockKeys(p, 1)
			produceBacklog(p, 1, 400, 1)
			stage := p.StartStage(cursorFlags...)
			p.StartWorker(stage, 4)
			waitForCursors(stage, 1, 400)
			if stageState == "stopped" {
				stage.Stop()
			}
			var deleteOffsets kadm.Offsets
			deleteOffsets.AddOffset(p.Source, 0, 300, -1)
			if deleted, err := p.Kafka.Admin.DeleteRecords(t.Context(), deleteOffsets); err != nil || deleted.Error() != nil {
				t.Fatal(err, deleted.Error())
			}
			if unblock(); stageState == "stopped" {
				stage = p.RestartStage(stage)
			}

			p.WaitForZeroLag()
			offsets := listSucceededOffsets(p)
			if len(offsets) < 101 || !slices.IsSorted(offsets[1:]) || offsets[len(offsets)-100] != 300 {
				t.Fatalf("offsets %v succeeded; expected 400, any buffered ones, and then 300 to 399", offsets)
			}
			// The expected count is estimated from the key's fraction of the offsets.
			expected := int64(401 - len(offsets))
			stage.WaitForStatus(fmt.Sprint("about ", expected, " missed records"), func(r status.Report) bool { return r.Lag == 0 && max(r.Missed-expected, expected-r.Missed) <= 1 })
			stage.WaitForLogLine("deleted from the topic")
		})
	}
}

func listSucceededOffsets(p *e2e.Pipeline) (offsets []int64) {
	for _, call := range p.Service.Calls() {
		if call.Succeeded() {
			offsets = append(offsets, call.Position.Offset)
		}
	}
	return offsets
}

func TestCompactedDeferredRecordsCountAsFinished(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.StartFake(t), 1, "cleanup.policy=compact") // Only kfake compacts on demand.
	unblock := blockKeys(p, 2)
	p.Produce(1, 1) // Otherwise kfake, unlike Kafka, advances the log start offset.
	produceBacklog(p, 2, 400, 0)
	stage := p.StartStage(cursorFlags...)
	p.StartWorker(stage, 4)
	waitForCursors(stage, 2, 400)
	p.Kafka.Fake.Compact()
	unblock()

	p.WaitForZeroLag()
	if offsets := listSucceededOffsets(p); len(offsets) > 100 || !slices.Contains(offsets, 400) || !slices.Contains(offsets, 399) {
		t.Errorf("offsets %v succeeded; expected the buffered ones, and each key's last", offsets)
	}
	stage.WaitForStatus("no lag and no missed record", func(r status.Report) bool { return r.Lag == 0 && r.Missed == 0 })
}

func TestTruncationKeepsTheCursorsBelowIt(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.StartFake(t), 1)
	unblock := blockKeys(p, 1)
	produceBacklog(p, 2, 400, 0)
	stage := p.StartStage(cursorFlags...)
	p.StartWorker(stage, 4)
	waitForCursors(stage, 1, 200)
	// kfake does not truncate the log, so the existing records simulate new records from offset 300.
	reportEpochEndOnce(p, 300)
	p.Kafka.Fake.ShufflePartitionLeaders()
	stage.WaitForLogLine("truncated")
	stage.WaitForStatus("the new records of key 1", func(r status.Report) bool { return r.Finished == 250 })
	unblock()

	p.WaitForZeroLag()
	callCounts := map[int64]int{}
	for _, offset := range listSucceededOffsets(p) {
		callCounts[offset]++
	}
	for offset := range int64(400) {
		if isNew := offset >= 300 && offset%2 == 1; isNew && callCounts[offset] != 2 || !isNew && callCounts[offset] != 1 {
			t.Fatalf("offset %d succeeded %d times; expected twice only for key 1 from offset 300", offset, callCounts[offset])
		}
	}
}

func TestBlockedKeyIsDeadLetteredBeforeRetentionDeletesIt(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	// The retention margin is 12 s, so a key must have been failing for 1 s.
	p := e2e.New(t, 1, "retention.ms=120000")
	records := newBacklog(1, 300)
	for _, record := range records[:150] {
		record.Timestamp = time.Now().Add(-115 * time.Second)
	}
	for _, record := range records[150:] {
		record.Timestamp = time.Now().Add(time.Hour) // The broker keeps a segment until all its records have expired.
	}
	p.Kafka.Produce(p.Source, records...)
	unblock := blockKeys(p, 1)
	stage := p.StartStage(cursorFlags...)
	p.StartWorker(stage, 4)
	waitForCursors(stage, 1, 150)

	unblock()
	history := p.DrainAndCheck()
	for i, deadLetter := range history.DeadLetters {
		if cause := audit.GetHeader(deadLetter, "kafka_dlt-exception-fqcn"); string(cause) != "expiring" || !bytes.Equal(deadLetter.Value, records[i].Value) {
			t.Fatalf("dead letter %d has cause %s and value %.10s; expected expiring and %d", i, cause, deadLetter.Value, i)
		}
	}
	if len(history.DeadLetters) != 150 || len(history.Sink) != 150 {
		t.Errorf("%d dead letters and %d results; expected 150 of each", len(history.DeadLetters), len(history.Sink))
	}
}

// When a static leader restarts with an added topic, the client rebalances only under a standard
// protocol name.
func TestRestartedStaticLeaderConsumesAnAddedTopic(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	addedTopic := p.Kafka.NewTopic(2)
	stage := p.StartStage("--instance-id", "one")
	waitForPartitionCount(stage, 1)
	stage.Stop()
	waitForPartitionCount(p.StartStage("--instance-id", "one", "--topic", p.Source+","+addedTopic), 3)
}
