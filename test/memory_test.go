package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/pkg/worker"
)

// These constants limit peak resident memory with the default --buffer.
const stageMemoryLimitMiB, workerMemoryLimitMiB = 200, 50

// waitForStableBuffer waits until the stage has the given number of partitions, and its BufferedBytes
// has been constant for 1 s.
func waitForStableBuffer(stage *e2e.Stage, partitionCount int) status.Report {
	var stableSince status.Report
	return stage.WaitForStatus("fetching to stop", func(r status.Report) bool {
		if r.BufferedBytes != stableSince.BufferedBytes || len(r.Partitions) != partitionCount || r.Buffered == 0 || stableSince.At.IsZero() {
			stableSince = r
		}
		return r.At.Sub(stableSince.At).Seconds() > 1
	})
}

func TestHungHandlerAndLargeBacklogStayInBoundedMemory(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	if e2e.IsRaceEnabled() {
		t.Skip("compressing the backlog is slow with the race detector, which these processes don't use")
	}
	const concurrency, partitions, records = 8, 50, 1200
	p := e2e.New(t, partitions)
	p.NoRaceDetector = true
	p.Service.SetHandler(audit.BlockUntil(nil))

	value := bytes.Repeat([]byte("ledger row"), 50_000) // The value is 500 KB, with a compression ratio above 1000.
	producer := p.Kafka.NewClient(kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	backlog := make([]*kgo.Record, records)
	for i := range backlog {
		backlog[i] = &kgo.Record{Topic: p.Source, Partition: int32(i % partitions), Key: fmt.Append(nil, i), Value: value}
	}
	if err := producer.ProduceSync(t.Context(), backlog...).FirstErr(); err != nil {
		t.Fatal(err)
	}

	stage, secondStage := p.StartStage(), p.StartStage()
	for _, s := range []*e2e.Stage{stage, secondStage} {
		s.WaitForStatus("half the partitions", func(r status.Report) bool { return len(r.Partitions) == partitions/2 })
	}
	worker := p.StartWorker(stage, concurrency, "--timeout", "10m")
	p.WaitForCalls(concurrency)
	waitForStableBuffer(stage, partitions/2)
	secondStage.Stop()
	report := waitForStableBuffer(stage, partitions)

	if calls := p.Service.CountCalls(nil); calls != concurrency || report.Lag != records {
		t.Errorf("%d handler calls, with lag %d; expected exactly %d calls and lag %d", calls, report.Lag, concurrency, records)
	}
	assertPeakMemoryBelow(t, stage.Process, stageMemoryLimitMiB)
	assertPeakMemoryBelow(t, worker.Process, workerMemoryLimitMiB)
}

func TestBlockedKeysWithALargeBacklogStayInBoundedMemory(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	// The backlog is over twice the default --buffer.
	const blockedKeyCount, backlogCount, otherCount, valueBytes = 50, 150_000, 100, 1000
	p := e2e.New(t, 1)
	p.NoRaceDetector = true
	value := make([]byte, valueBytes)
	for start := 0; start < backlogCount; start += 10_000 {
		records := generateRecords(10_000, blockedKeyCount)
		for _, record := range records {
			record.Value = value
		}
		p.Kafka.Produce(p.Source, records...)
	}
	p.Produce(otherCount, otherCount)

	// nextOffsets holds the offset that each blocked key must receive next.
	var nextOffsets [blockedKeyCount]atomic.Int64
	for i := range nextOffsets {
		nextOffsets[i].Store(int64(i))
	}
	var blockedOffset, otherCallCount atomic.Int64 // Each key fails from blockedOffset on.
	stage := p.StartStage("--attempts", "0")
	startInProcessWorker(t, p, stage.ListenAddress, worker.Config{Concurrency: 16}, func(_ context.Context, r worker.Record) ([]worker.Result, error) {
		switch {
		case r.Offset >= backlogCount:
			otherCallCount.Add(1)
		case r.Offset >= blockedOffset.Load():
			return nil, errors.New("the key is blocked")
		case !nextOffsets[r.Offset%blockedKeyCount].CompareAndSwap(r.Offset, r.Offset+blockedKeyCount):
			t.Errorf("received offset %d; expected %d", r.Offset, nextOffsets[r.Offset%blockedKeyCount].Load())
		}
		return nil, nil
	})
	waitForCursors(stage, blockedKeyCount, backlogCount)
	blockedOffset.Store(backlogCount / 2)
	stage.WaitForStatus("the backlog to drain", func(r status.Report) bool { return r.Lag < backlogCount*3/4 })
	assertPeakMemoryBelow(t, stage.Process, stageMemoryLimitMiB)
	stage.Stop()

	stage = p.RestartStage(stage)
	blockedOffset.Store(backlogCount)
	p.WaitForZeroLag()
	assertPeakMemoryBelow(t, stage.Process, stageMemoryLimitMiB)
	for i := range nextOffsets {
		if offset := nextOffsets[i].Load(); offset != int64(backlogCount+i) || otherCallCount.Load() != otherCount {
			t.Fatalf("key %d stopped before offset %d, and other keys had %d calls; expected %d and %d", i, offset, otherCallCount.Load(), backlogCount+i, otherCount)
		}
	}
}

func TestFullOffsetMapIsCommittedAndDrains(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	const keys, records = 256, 30_000 // Half of the keys block, which exceeds the maximum cursor count.
	p := e2e.New(t, 1)
	p.NoRaceDetector, p.StageWrites, p.ExpectedResult = true, true, bytes.Clone
	p.Produce(records, keys)
	stage := p.StartStage()
	release := make(chan struct{})
	startInProcessWorker(t, p, stage.ListenAddress, worker.Config{Concurrency: keys}, func(ctx context.Context, r worker.Record) ([]worker.Result, error) {
		if r.Offset%2 == 0 {
			select {
			case <-release:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		return []worker.Result{{Value: r.Value}}, nil
	})

	fullReport := stage.WaitForStatus("a full offset map", func(r status.Report) bool {
		return len(r.Partitions) == 1 && r.Partitions[0].Full && r.Finished > records/4 && r.Unwritten == 0 && r.State != status.Flowing
	})
	var metadataLength int
	e2e.WaitUntil(t, "a commit with a nearly full map", func() bool {
		metadataLength = len(p.Kafka.FetchCommits(p.Group, p.Source)[0].Metadata)
		return metadataLength > 3500
	})
	if metadataLength >= 4096 || fullReport.Finished >= records/2 {
		t.Errorf("the offset map has %d bytes with %d records finished; expected dispatch to stop below Kafka's limit of 4,096 bytes", metadataLength, fullReport.Finished)
	}

	close(release)
	p.DrainAndCheckStrict()
	assertPeakMemoryBelow(t, stage.Process, stageMemoryLimitMiB)
	if warnings := stage.Logs("cannot commit"); len(warnings) > 0 {
		t.Error(warnings[0].Line)
	}
}

func TestBlockedPartitionBlocksNoOtherPartition(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	forEachSinkOwner(t, 3, func(t *testing.T, p *e2e.Pipeline) {
		// Each partition's backlog is many times the whole buffer.
		const recordsPerPartition = 100
		fillPartition := func(partition int32) {
			records := make([]*kgo.Record, recordsPerPartition)
			for i := range records {
				records[i] = &kgo.Record{Key: fmt.Append(nil, partition), Value: bytes.Repeat([]byte{byte(i)}, 10<<10)}
			}
			p.Kafka.ProduceTo(p.Source, partition, records...)
		}
		release := make(chan struct{})
		p.Service.SetHandler(audit.SelectHandler(func(c audit.Call) bool { return c.Position.Partition == 0 }, audit.BlockUntil(release), audit.Echo))
		fillPartition(0)
		stage := p.StartStage("--buffer", "256KiB")
		p.StartWorker(stage, 4, "--timeout", "10m")
		p.WaitForCalls(1)

		fillPartition(1)
		fillPartition(2)
		e2e.WaitUntil(t, "the other partitions to finish", func() bool { return p.Kafka.FetchLag(p.Group, p.Source) == recordsPerPartition })
		close(release)
		p.DrainAndCheckStrict()
	})
}
