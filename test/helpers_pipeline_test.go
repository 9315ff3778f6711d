package test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

// A writerTest tests one way to write results. It passes stageFlags to each of its stages.
type writerTest func(t *testing.T, p *e2e.Pipeline, stageFlags ...string)

// runWithWriter runs test as a parallel subtest. writer is "worker" or "stage" for the
// process that has --sink, or "exactly-once" for a stage that also has --exactly-once.
func runWithWriter(t *testing.T, writer string, partitionCount int, test writerTest) {
	t.Run(writer, func(t *testing.T) {
		t.Parallel()
		p := e2e.New(t, partitionCount)
		p.StageWrites = writer != "worker"
		if writer == "exactly-once" {
			test(t, p, "--exactly-once")
		} else {
			test(t, p)
		}
	})
}

// forEachSinkOwner runs test twice: with --sink on the workers, and on the stage.
func forEachSinkOwner(t *testing.T, partitionCount int, test func(*testing.T, *e2e.Pipeline)) {
	for _, writer := range []string{"worker", "stage"} {
		runWithWriter(t, writer, partitionCount, func(t *testing.T, p *e2e.Pipeline, _ ...string) { test(t, p) })
	}
}

// forEachWriter runs test for each writer that runWithWriter accepts.
func forEachWriter(t *testing.T, partitionCount int, test writerTest) {
	for _, writer := range []string{"worker", "stage", "exactly-once"} {
		runWithWriter(t, writer, partitionCount, test)
	}
}

func buildStageFlag(stages ...*e2e.Stage) string {
	var stageFlag []string
	for _, stage := range stages {
		stageFlag = append(stageFlag, stage.ListenAddress)
	}
	return "--stage=" + strings.Join(stageFlag, ",")
}

func waitForPartitionCount(stage *e2e.Stage, partitionCount int) status.Report {
	return stage.WaitForStatus(fmt.Sprint(partitionCount, " assigned partitions"), func(r status.Report) bool { return len(r.Partitions) == partitionCount })
}

// waitForProgress waits until the stage's count of finished records increases. It produces more
// records if the stage has drained its partitions.
func waitForProgress(p *e2e.Pipeline, stage *e2e.Stage) {
	before := stage.GetStatus().Finished
	stage.WaitForStatus("a finished record", func(r status.Report) bool {
		if r.Finished == before && r.State == status.Idle && len(r.Partitions) > 0 {
			p.Produce(10, 60)
		}
		return r.Finished > before
	})
}

// produceSlowBacklog produces records and delays each call by 100 to 500 ms, so that the backlog lasts
// for the whole test. The returned function removes the delay.
func produceSlowBacklog(p *e2e.Pipeline, records int) (removeHandlerDelay func()) {
	p.Service.SetHandler(func(ctx context.Context, call audit.Call) audit.Reply {
		// Varying delays make records finish out of order.
		return audit.Delay(time.Duration(100+call.Position.Offset%5*100)*time.Millisecond)(ctx, call)
	})
	p.Produce(records, 60)
	return func() { p.Service.SetHandler(audit.Echo) }
}

// waitForOffsetMap waits until partition 0's committed offset map marks every offset below end as
// finished, except the offset unfinished.
func waitForOffsetMap(t *testing.T, p *e2e.Pipeline, unfinished, end int64) {
	t.Helper()
	topics, err := p.Kafka.Admin.ListTopics(t.Context(), p.Source)
	if err != nil {
		t.Fatal(err)
	}
	e2e.WaitUntil(t, fmt.Sprintf("a commit of every offset below %d except %d", end, unfinished), func() bool {
		commit := p.Kafka.FetchCommits(p.Group, p.Source)[0]
		m, err := offsetmap.Decode(commit.Metadata, topics[p.Source].ID, commit.At)
		return err == nil && m.End == end && slices.Equal(m.Unfinished, []int64{unfinished})
	})
}

// assertNextRunHandles starts a stage and a worker, and checks which offsets they handle.
func assertNextRunHandles(t *testing.T, p *e2e.Pipeline, expected ...int64) *e2e.Stage {
	t.Helper()
	before := p.Service.CountCalls(nil)
	stage := p.StartStage()
	p.StartWorker(stage, 4)
	p.WaitForZeroLag()
	if got := listHandledOffsets(p, before); !slices.Equal(got, expected) {
		t.Errorf("the next run handled offsets %v; expected %v", got, expected)
	}
	return stage
}

// waitForDiagnosis waits until the status reason contains cause, and checks that
// the advice and the log contain remedy.
func waitForDiagnosis(t *testing.T, stage *e2e.Stage, cause, remedy string) {
	t.Helper()
	report := stage.WaitForStatus("a reason with "+cause, func(r status.Report) bool { return strings.Contains(r.Reason, cause) })
	if !strings.Contains(report.Advice, remedy) {
		t.Errorf("advice is %q; expected it to contain %q", report.Advice, remedy)
	}
	stage.WaitForLogLine(cause)
	stage.WaitForLogLine(remedy)
}

// assertDeadLetters compares the dead letters with a map from value to cause.
func assertDeadLetters(t *testing.T, history *audit.History, expected map[string]string) {
	t.Helper()
	got := map[string]string{}
	for _, deadLetter := range history.DeadLetters {
		got[string(deadLetter.Value)] = string(audit.GetHeader(deadLetter, "kafka_dlt-exception-fqcn"))
	}
	if !maps.Equal(got, expected) || len(history.DeadLetters) != len(expected) {
		t.Fatalf("%d dead letters: %.40v, expected %.40v", len(history.DeadLetters), got, expected)
	}
}

func getDeadLetterError(history *audit.History) string {
	return string(audit.GetHeader(history.DeadLetters[0], "kafka_dlt-exception-message"))
}

func assertTopicValues(t *testing.T, p *e2e.Pipeline, topic string, expected ...string) {
	t.Helper()
	if got := testkafka.GetValues(p.Kafka.ReadAll(topic)); !slices.Equal(got, expected) {
		t.Errorf("%s contains %q; expected %q", topic, got, expected)
	}
}

func assertExactlyOnce(t *testing.T, history *audit.History) {
	t.Helper()
	if duplicates := history.CountDuplicates(); duplicates.Results > 0 || duplicates.DeadLetters > 0 {
		t.Errorf("the duplicate counts are %+v; expected no duplicate result or dead letter", duplicates)
	}
}

func assertPeakMemoryBelow(t *testing.T, process *e2e.Process, limitMiB float64) {
	t.Helper()
	peak := process.PeakMiB()
	if peak >= limitMiB {
		t.Errorf("the peak memory of %s is %.0f MiB; expected under %.0f MiB", process.Name, peak, limitMiB)
	}
}
