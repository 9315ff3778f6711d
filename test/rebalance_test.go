package test

import (
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestReplyAfterPartitionRevocationChangesNoCommit(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 2)
	release := make(chan struct{})
	p.Service.SetHandler(audit.SelectHandler(func(c audit.Call) bool { return c.Position.Offset == 0 }, audit.BlockUntil(release), audit.Echo))
	p.Kafka.ProduceTo(p.Source, 0, generateRecords(5, 5)...)
	p.Kafka.ProduceTo(p.Source, 1, generateRecords(6, 6)...)
	first := p.StartStage("--drain", "1s")
	p.StartWorker(first, 4)
	first.WaitForStatus("every record except the blocked ones to finish", func(r status.Report) bool { return r.Finished == 9 })

	second := p.StartStage()
	movedPartition := waitForPartitionCount(second, 1).Partitions[0].Partition
	topics, err := p.Kafka.Admin.ListTopics(t.Context(), p.Source)
	if err != nil {
		t.Fatal(err)
	}
	// The new owner commits its group state, so only the offset maps are compared.
	decodeMap := func(commit kadm.Offset) offsetmap.Map {
		m, err := offsetmap.Decode(commit.Metadata, topics[p.Source].ID, commit.At)
		if err != nil {
			t.Fatal(err)
		}
		return m
	}
	before := p.Kafka.FetchCommits(p.Group, p.Source)[movedPartition]
	close(release)
	e2e.WaitUntil(t, "the other partition's commit", func() bool { return p.Kafka.FetchCommits(p.Group, p.Source)[1-movedPartition].At >= 5 })
	if after := p.Kafka.FetchCommits(p.Group, p.Source)[movedPartition]; after.At != 0 || !reflect.DeepEqual(decodeMap(after), decodeMap(before)) {
		t.Errorf("the commit changed from %+v to %+v; expected offset 0, unchanged", before, after)
	}

	p.StartWorker(second, 4)
	if duplicates := p.DrainAndCheck().CountDuplicates(); duplicates.Results > 0 {
		t.Errorf("%d results were written twice; expected the new owner to use the committed offset map", duplicates.Results)
	}
}

func TestRebalanceCompletesWithHungWorkersAndFullBuffers(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 4)
	release := blockCalls(p)
	p.Produce(1000, 100)
	flags := []string{"--buffer", "64KiB", "--drain", "2s"}
	first := p.StartStage(flags...)
	p.StartWorker(first, 8)
	first.WaitForStatus("a full buffer", func(r status.Report) bool { return r.InFlight == 8 && r.BufferedBytes >= r.BufferLimit })

	second := p.StartStage(flags...)
	p.StartWorker(second, 8)
	waitForPartitionCount(second, 2)
	for _, stage := range []*e2e.Stage{first, second} {
		if partitionCount := len(stage.GetStatus().Partitions); partitionCount != 2 || len(stage.Logs("lost partitions")) > 0 {
			t.Errorf("%s did not stay in the group; it has %d partitions", stage.Name, partitionCount)
		}
	}
	close(release)
	p.DrainAndCheck()
}
