package test

import (
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
)

func TestFromLatestAppliesOnlyToTheFirstStart(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Produce(5, 1)
	first := p.StartStage("--from", "latest")
	first.WaitForLogLine("took over partitions")
	first.Stop()

	p.Produce(3, 1)
	p.StartWorker(p.StartStage("--from", "latest"), 2)
	p.WaitForZeroLag()
	assertTopicValues(t, p, p.Sink, "re:value-5", "re:value-6", "re:value-7")
}

func TestFromLatestReadsPartitionsAddedWhileStopped(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 2)
	p.Produce(20, 20)
	stage := p.StartStage("--from", "latest")
	p.WaitForZeroLag()
	stage.Stop()

	growSourceTopic(t, p, 4)
	p.Produce(100, 100)
	p.StartWorker(p.StartStage("--from", "latest"), 4)
	p.WaitForZeroLag()
	if callCount := p.Service.CountCalls(nil); callCount != 100 {
		t.Errorf("%d handler calls; expected 100", callCount)
	}
}

func TestFromLatestSkipsHistoryWhenTwoStagesStartTogether(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 4)
	p.Produce(40, 40)
	stages := []*e2e.Stage{p.StartStage("--from", "latest"), p.StartStage("--from", "latest")}
	p.StartWorker(nil, 4, buildStageFlag(stages...))
	for _, stage := range stages {
		waitForPartitionCount(stage, 2)
	}
	p.WaitForZeroLag()
	if callCount := p.Service.CountCalls(nil); callCount != 0 {
		t.Errorf("%d handler calls; expected 0", callCount)
	}
}

func TestAutoOffsetResetAppliesUnlessFromIsGiven(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		offsetReset   string
		flags         []string
		expectedCalls int
	}{
		"latest":                  {"latest", nil, 0},
		"latest, --from earliest": {"latest", []string{"--from", "earliest"}, 10},
		"earliest, --from latest": {"earliest", []string{"--from", "latest"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			p.Produce(10, 10)
			p.StartWorker(p.StartStage(append(c.flags, writeKafkaConfig(t, "auto.offset.reset="+c.offsetReset))...), 4)
			p.WaitForZeroLag()
			if callCount := p.Service.CountCalls(nil); callCount != c.expectedCalls {
				t.Errorf("%d handler calls; expected %d", callCount, c.expectedCalls)
			}
		})
	}
}

func TestAddedPartitionsAreReadFromTheirStart(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	stage := p.StartStage("--from", "latest")
	p.StartWorker(stage, 4)
	stage.WaitForLogLine("took over partitions")
	growSourceTopic(t, p, 3)
	for partition := range int32(3) {
		p.Kafka.ProduceTo(p.Source, partition, newRecordsWithKeys("a", "b", "a")...)
	}
	if calls := len(p.DrainAndCheckStrict().Calls); calls != 9 {
		t.Errorf("%d handler calls; expected 9", calls)
	}
}

// growSourceTopic adds partitions to p.Source until it has partitionCount, each with a leader.
func growSourceTopic(t *testing.T, p *e2e.Pipeline, partitionCount int) {
	t.Helper()
	if responses, err := p.Kafka.Admin.UpdatePartitions(t.Context(), partitionCount, p.Source); err != nil || responses.Error() != nil {
		t.Fatal(err, responses.Error())
	}
	e2e.WaitUntil(t, "the new partitions", func() bool {
		endOffsets, err := p.Kafka.Admin.ListEndOffsets(t.Context(), p.Source)
		return err == nil && endOffsets.Error() == nil && len(endOffsets[p.Source]) == partitionCount
	})
}
