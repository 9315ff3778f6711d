package test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestSlowHandlerBuffersOnlyThePrefetch(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	const backlogCount, quietPartition = 100_000, 1
	p := e2e.New(t, 2)
	p.NoRaceDetector = true
	p.Service.SetHandler(audit.BlockUntil(nil))
	producer := p.Kafka.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	produce := func(partition int32, count int) {
		records := generateRecords(count, count)
		for _, record := range records {
			record.Topic, record.Partition, record.Value = p.Source, partition, make([]byte, 200)
		}
		if err := producer.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	produce(0, backlogCount)
	stage := p.StartStage()
	p.StartWorker(stage, 1, "--timeout", "10m")
	stage.WaitForStatus("a full prefetch", func(r status.Report) bool { return r.Buffered >= 16<<10 })
	waitForStableBuffer(stage, 2)

	produce(quietPartition, 1)
	report := stage.WaitForStatus("the quiet partition's record", func(r status.Report) bool {
		return len(r.Partitions) == 2 && min(r.Partitions[0].Buffered, r.Partitions[1].Buffered) == 1
	})
	if report.Buffered > backlogCount/2 {
		t.Errorf("%d records are buffered; expected the prefetch and at most a few fetches", report.Buffered)
	}
}
