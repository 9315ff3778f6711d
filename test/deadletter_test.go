package test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/internal/wire"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestDeadLettersAreListedAndReplayedOnce(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Service.SetHandler(audit.SelectHandler(matchValues("value-1", "value-4"), audit.RespondWith(422), audit.Echo))
	p.Produce(6, 6)
	p.StartWorker(p.StartStage(), 2)
	assertDeadLetters(t, p.DrainAndCheck(), map[string]string{"value-1": "rejected", "value-4": "rejected"})
	runProcessor1(t, buildDLTArgs(p, "list"), p.Source+":0:1", p.Source+":0:4", "key-4", "pending", "rejected", "Unprocessable")

	p.Service.SetHandler(audit.Echo)
	runProcessor1(t, buildDLTArgs(p, "replay", "--dry-run"), "2 dead letters")
	runProcessor1(t, buildDLTArgs(p, "replay", "--key", "key-4"), "1 dead letter")
	if last := p.Kafka.WaitForRecords(p.Sink, 5)[4]; string(last.Value) != "re:value-4" {
		t.Errorf("the replayed record's result is %q; expected re:value-4", last.Value)
	}
	runProcessor1(t, buildDLTArgs(p, "replay"), "1 dead letter")
	runProcessor1(t, buildDLTArgs(p, "replay"))
	runProcessor1(t, buildDLTArgs(p, "list", "--pending"), "No dead letters")
	if history := p.DrainAndCheck(); len(history.Source) != 8 || len(history.Sink) != 6 {
		t.Errorf("%d records and %d results, expected 8 and 6", len(history.Source), len(history.Sink))
	}
}

func TestReplayLeavesNewestValueLastInSourceAndSink(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1, "cleanup.policy=compact")
	p.Service.SetHandler(audit.SelectHandler(matchValues("value-1"), audit.RespondWith(422), audit.Echo))
	p.Produce(3, 1)
	p.StartWorker(p.StartStage(), 1)
	p.WaitForZeroLag()

	p.Service.SetHandler(audit.Echo)
	runProcessor1(t, buildDLTArgs(p, "replay"), "Replayed 0 dead letters", "1 skipped as superseded")
	runProcessor1(t, buildDLTArgs(p, "list"), "superseded")
	history := p.DrainAndCheck()
	if source, sink := history.Source[len(history.Source)-1].Value, history.Sink[len(history.Sink)-1].Value; string(source) != "value-2" || string(sink) != "re:value-2" {
		t.Errorf("the last values are %q in the source and %q in the sink, expected those of value-2", source, sink)
	}
}

func TestRecordNearSizeLimitIsIntactAfterTenReplays(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	const limit = 20_000
	p := e2e.New(t, 1, fmt.Sprint("max.message.bytes=", limit))
	value := bytes.Repeat([]byte("v"), limit-100)
	p.Kafka.Produce(p.Source, &kgo.Record{Value: value})
	startInProcessWorker(t, p, p.StartStage("--max-consecutive-rejections", "0").ListenAddress, worker.Config{}, worker.Consume(func(context.Context, []byte) error {
		return worker.Reject(fmt.Errorf("cause: %s", strings.Repeat("e", 1<<20)))
	}).Handle)

	for iteration := range 10 {
		p.Kafka.WaitForRecords(p.DeadLetterTopic, iteration+1)
		runProcessor1(t, buildDLTArgs(p, "replay"), "1 dead letter")
	}
	deadLetters := p.Kafka.WaitForRecords(p.DeadLetterTopic, 11)
	for i, deadLetter := range deadLetters {
		message := audit.GetHeader(deadLetter, "kafka_dlt-exception-message")
		if !bytes.Equal(deadLetter.Value, value) || len(deadLetter.Headers) != len(deadLetters[0].Headers) || len(message) > 4096 || !bytes.Contains(message, []byte("cause: e")) {
			t.Errorf("dead letter %d has %d bytes, %d headers and an error of %d bytes; expected the original value, a constant header count and a truncated error", i, len(deadLetter.Value), len(deadLetter.Headers), len(message))
		}
	}
}

func TestOversizedDeadLetterBlocksItsKeyAndIsReported(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Kafka.CreateTopic(p.DeadLetterTopic, 1, "max.message.bytes=2000")
	p.Service.SetHandler(audit.SelectHandler(func(c audit.Call) bool { return len(c.Value) > 2000 }, audit.RespondWith(422), audit.Echo))
	p.Kafka.Produce(p.Source, &kgo.Record{Key: []byte("large"), Value: bytes.Repeat([]byte("v"), 5000)})
	p.Produce(5, 5)
	stage := p.StartStage("--backoff-max", "5m") // A record cannot be skipped during a retry of its write.
	p.StartWorker(stage, 2)
	p.Kafka.WaitForRecords(p.Sink, 5)

	report := stage.WaitForStatus("the reason", func(r status.Report) bool { return strings.Contains(r.Reason, "max.message.bytes") })
	assertCommandFails(t, "max.message.bytes", "skip", p.Source+":0:0", "--admin", stage.AdminAddress)
	stage.Stop()
	if offset := p.Kafka.FetchCommits(p.Group, p.Source)[0].At; offset != 0 || report.State.Healthy() {
		t.Errorf("the committed offset is %d and the state is %s; expected 0 and a stall", offset, report.State)
	}
}

func TestDeadLetterTopicMayHaveFewerPartitionsThanSource(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 4)
	p.Kafka.CreateTopic(p.DeadLetterTopic, 1)
	p.Service.SetHandler(audit.SelectHandler(matchValues("last"), audit.RespondWith(400), audit.Echo))
	p.Produce(20, 10)
	p.Kafka.ProduceTo(p.Source, 3, &kgo.Record{Value: []byte("last")})
	stage := p.StartStage()
	p.StartWorker(stage, 2)
	assertDeadLetters(t, p.DrainAndCheck(), map[string]string{"last": "rejected"})
	stage.WaitForState(status.Idle)
}

func TestSkipDeadLettersARecordOrItsKey(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Service.SetHandler(audit.SelectHandler(matchValues("value-0", "value-1"), audit.RespondWith(500), audit.Echo))
	p.Produce(9, 3)
	stage := p.StartStage("--attempts", "0", "--backoff", "1m", "--backoff-max", "1m")
	p.StartWorker(stage, 3)
	stage.WaitForStatus("two blocked keys", func(r status.Report) bool { return len(r.Retrying) == 2 })

	if exitCode := e2e.Start(t, "processor1", "skip", p.Source+":0:99", "--admin", stage.AdminAddress).WaitForExit(); exitCode != 1 {
		t.Errorf("skip of a nonexistent offset exited with %d; expected 1", exitCode)
	}
	runProcessor1(t, []string{"skip", p.Source + ":0:0", "--admin", stage.AdminAddress}, "Skipped 1 record")
	runProcessor1(t, []string{"skip", p.Source + ":0:1", "--whole-key", "--admin", stage.AdminAddress}, "Skipped 3 records")
	assertDeadLetters(t, p.DrainAndCheck(), map[string]string{"value-0": "skipped", "value-1": "skipped", "value-4": "skipped", "value-7": "skipped"})
}

func TestRecordOverTransportLimitIsDeadLetteredAndCreditRestored(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	p := e2e.New(t, 1, "max.message.bytes=80000000")
	p.Kafka.Produce(p.Source, &kgo.Record{Key: []byte("key-0"), Value: make([]byte, wire.MaxRecordBytes+1)})
	p.Produce(1, 1)
	p.StartWorker(p.StartStage(), 1)
	p.WaitForZeroLag()
	if deadLetterCount, callCount := len(p.Kafka.ReadAll(p.DeadLetterTopic)), p.Service.CountCalls(nil); deadLetterCount != 1 || callCount != 1 {
		t.Errorf("%d dead letters and %d calls; expected 1 of each", deadLetterCount, callCount)
	}
}

func TestSkipWholeKeyMatchesRecordKeyInEveryOrder(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	for _, order := range []string{"key", "partition", "none"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			stage := p.StartStage("--order", order)
			runProcessor1(t, []string{"pause", "--admin", stage.AdminAddress})
			p.Produce(20, 10)
			p.StartWorker(stage, 2)
			stage.WaitForStatus("20 fetched records", func(r status.Report) bool { return r.Buffered == 20 })

			// With --order partition, the second record stays pending behind other keys, and skip fails.
			exitCode := e2e.Start(t, "processor1", "skip", p.Source+":0:0", "--whole-key", "--admin", stage.AdminAddress).WaitForExit()
			if (exitCode != 0) != (order == "partition") {
				t.Errorf("skip exited with %d; expected a failure only with --order partition", exitCode)
			}
			runProcessor1(t, []string{"resume", "--admin", stage.AdminAddress})
			p.WaitForZeroLag()
			expected := []string{"value-0", "value-10"}
			if actual := testkafka.GetValues(p.Kafka.ReadAll(p.DeadLetterTopic)); !slices.Equal(actual, expected) {
				t.Errorf("the dead letters are %q; expected %q", actual, expected)
			}
		})
	}
}
