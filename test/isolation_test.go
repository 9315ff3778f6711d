package test

import (
	"bytes"
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/pkg/stage"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestRecordThatFitsOnlyCompressedBlocksNoOtherRecord(t *testing.T) {
	t.Parallel()
	for name, deadLetterFits := range map[string]bool{"dead letter fits": true, "dead letter too large": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := e2e.NewWithBroker(t, testkafka.StartFake(t), 1)
			p.StageWrites = true
			deadLetterTopic := p.Kafka.NewName()
			if !deadLetterFits {
				p.Kafka.CreateTopic(deadLetterTopic, 1)
			}
			client := p.Kafka.NewClient(kgo.ProducerBatchMaxBytes(8<<20), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
			if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: p.Source, Value: bytes.Repeat([]byte("x"), 2<<20)}).FirstErr(); err != nil {
				t.Fatal(err)
			}
			p.Kafka.ProduceValues(p.Source, "small", "too")

			stageAddress, _ := startInProcessStage(t, p, nil, stage.Config{DeadLetterTopic: deadLetterTopic})
			startInProcessWorker(t, p, stageAddress, worker.Config{}, echoValue)
			p.Kafka.WaitForRecords(p.Sink, 2)
			if deadLetterFits {
				p.Kafka.WaitForRecords(deadLetterTopic, 1)
			} else if lag := p.Kafka.FetchLag(p.Group, p.Source); lag != 3 {
				t.Errorf("the lag is %d; expected the committed offset to stay at the large record", lag)
			}
		})
	}
}

func TestLeaderlessPartitionBlocksNoOtherPartition(t *testing.T) {
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.StartFake(t), 3)
	for partition := range int32(3) {
		p.Kafka.ProduceTo(p.Source, partition, &kgo.Record{Value: []byte("v")})
	}
	fault := p.Kafka.Fake.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.ListOffsets, kmsg.Fetch}, Topic: p.Source, Partitions: []int32{2}, Err: kerr.LeaderNotAvailable, Count: -1,
	})
	stageAddress, _ := startInProcessStage(t, p, nil, stage.Config{})
	startInProcessWorker(t, p, stageAddress, worker.Config{}, echoValue)
	p.Kafka.WaitForRecords(p.Sink, 2)
	fault.Remove()
	p.Kafka.WaitForRecords(p.Sink, 3)
}

func TestCrashSuspectIsIsolatedFromOtherStagesRecords(t *testing.T) {
	t.Parallel()
	a := e2e.New(t, 1)
	b := e2e.NewWithBroker(t, a.Kafka, 1)
	a.Kafka.ProduceValues(a.Source, "suspect")
	b.Produce(2000, 50)
	addressA, _ := startInProcessStage(t, a, nil, stage.Config{})
	addressB, _ := startInProcessStage(t, b, nil, stage.Config{})
	tcpProxy := e2e.StartProxy(t, addressA)

	var attemptCount, otherCallCount, overlapCount atomic.Int64
	var isSuspectRunning atomic.Bool
	handler := worker.HandlerFunc(func(ctx context.Context, r worker.Record) ([]worker.Result, error) {
		switch {
		case r.Topic == b.Source:
			otherCallCount.Add(1)
			time.Sleep(20 * time.Millisecond)
			if isSuspectRunning.Load() {
				overlapCount.Add(1)
			}
		case otherCallCount.Load() == 0:
			return nil, worker.Unavailable(nil)
		case attemptCount.Add(1) <= 4: // The stage counts a lost connection as a worker crash.
			tcpProxy.Disconnect()
			tcpProxy.Restore()
			<-ctx.Done()
		default:
			isSuspectRunning.Store(true)
			time.Sleep(300 * time.Millisecond)
			isSuspectRunning.Store(false)
		}
		return nil, nil
	})
	runInProcess(t, "worker", func(ctx context.Context, log *zap.Logger) error {
		return worker.Run(ctx, handler, worker.Config{Stages: []string{tcpProxy.Address(), addressB}, DiscardResults: true, Concurrency: 3, Log: log})
	})

	e2e.WaitUntil(t, "the crash suspect to finish", func() bool { return a.Kafka.FetchLag(a.Group, a.Source) == 0 })
	before := otherCallCount.Load()
	b.Produce(1, 0) // The backlog may have drained.
	e2e.WaitUntil(t, "the other stage to be served again", func() bool { return otherCallCount.Load() > before })
	if n := overlapCount.Load(); n > 0 {
		t.Errorf("%d calls overlapped the crash suspect's call; expected none", n)
	}
}
