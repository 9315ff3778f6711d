package test

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestTextFileReachesTheSinkIntact(t *testing.T) {
	t.Parallel()
	const path = "../LICENSE"
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var expected strings.Builder
	for line := range bytes.Lines(text) {
		expected.WriteString("re:" + string(line))
	}

	p := e2e.New(t, 1)
	p.StartWorker(p.StartStage("--order", "partition"), 4)
	if exitCode := p.StartProducer("--file", path).WaitForExit(); exitCode != 0 {
		t.Fatalf("sourceproducer exited with status %d; expected 0", exitCode)
	}
	if got := strings.Join(testkafka.GetValues(p.DrainAndCheckStrict().Sink), "\n") + "\n"; got != expected.String() {
		t.Errorf("the sink's values differ from the expected results:\n%s", got)
	}

	t.Run("kcat reads the sink", func(t *testing.T) {
		testtool.SkipUnlessLong(t)
		if got := testtool.Run(t, "kcat", "-b", p.Kafka.Address(), "-C", "-t", p.Sink, "-e", "-q"); got != expected.String() {
			t.Errorf("kcat's output for the sink topic differs from the expected results:\n%s", got)
		}
	})
}

func TestOrderPartitionRunsOneCallForEachPartition(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 3)
	p.Sink = p.Kafka.NewTopic(1) // One partition preserves the order across keys.
	release := blockCalls(p)
	p.Produce(90, 30)
	p.StartWorker(p.StartStage("--order", "partition"), 8)
	p.WaitForCalls(3)
	p.Service.SetHandler(handleWithTransientErrors)
	close(release)

	if peak := p.DrainAndCheckStrict().PeakConcurrency()["worker-1"]; peak != 3 {
		t.Errorf("peak concurrency on 3 partitions is %d; expected 3", peak)
	}
}

func TestUnorderedRecordsRunConcurrently(t *testing.T) {
	t.Parallel()
	for order, keys := range map[string]int{"none": 1, "key": 0} { // The cases are one key with no ordering, and null keys.
		t.Run("order "+order, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			release := blockCalls(p)
			p.Produce(40, keys)
			p.StartWorker(p.StartStage("--order", order), 8)
			p.WaitForCalls(8)
			close(release)
			p.DrainAndCheckStrict()
		})
	}
}

func TestSeveralTopicsShareAStage(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 2)
	other := p.Kafka.NewTopic(3)
	p.Produce(20, 4)
	p.Kafka.Produce(other, newRecordsWithKeys("key-0", "key-1", "key-0", "x", "y")...)
	isInvalid := func(c audit.Call) bool { return string(c.Key) == "x" }
	p.Service.SetHandler(audit.SelectHandler(isInvalid, audit.RespondWith(400), audit.Delay(time.Millisecond)))
	p.StartWorker(p.StartStage("--topic", p.Source, "--topic", other), 4)
	p.WaitForZeroLag()
	e2e.WaitUntil(t, "the other topic", func() bool { return p.Kafka.FetchLag(p.Group, other) == 0 })

	assertTopicValues(t, p, other+"-dlt", "3")
	history := p.ReadHistory()
	history.Source, history.DeadLetters = append(history.Source, p.Kafka.ReadAll(other)...), p.Kafka.ReadAll(other+"-dlt")
	history.Commits = slices.DeleteFunc(history.Commits, func(c audit.Commit) bool { return c.Partition.Topic == other }) // The commit watcher does not read that topic's dead letters.
	if err := history.Check(); err != nil || len(history.Calls) != 25 {
		t.Errorf("%d handler calls, with violations %v; expected 25 calls and no violation", len(history.Calls), err)
	}
}

func TestDiscardedResultsAreCommitted(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 2)
	p.Produce(20, 4)
	p.StartWorker(p.StartStage(), 4, "--discard-results", "--brokers", e2e.FindFreeAddress(t)) // The worker needs no broker.
	if history := p.DrainAndCheckStrict(); len(history.Sink) != 0 || len(history.Calls) != 20 {
		t.Errorf("%d results from %d handler calls; expected 0 results from 20 calls", len(history.Sink), len(history.Calls))
	}
}
