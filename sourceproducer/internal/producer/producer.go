// Package producer writes the records of a Source to a topic.
package producer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli/input"
	"github.com/weirbridge/weir/internal/kafka"
)

const (
	// shutdownTimeout is how long to wait for in-flight records after cancellation.
	shutdownTimeout = 3 * time.Second
	// stallThreshold is the time without an acknowledgement after which a warning is
	// logged.
	stallThreshold = 5 * time.Second

	progressInterval   = 100 * time.Millisecond
	maxBufferedRecords = 50_000
	maxBufferedBytes   = 16 << 20
	// franz-go's limits on batch size, minus the request overhead.
	minBatchBytes, maxBatchBytes = 512, 99 << 20
)

// ErrInterrupted means that the context was canceled before the end of the source. Every
// record that was sent has been acknowledged.
var ErrInterrupted = errors.New("interrupted")

// A Source supplies records. Its methods are called from one goroutine.
type Source interface {
	// Scan blocks until a record is available or the source ends. It may return
	// input.ErrTooLarge instead of buffering a record larger than maxBytes.
	Scan(ctx context.Context, maxBytes int) (bool, error)
	// Record returns the record found by Scan. A record with no key is written to its
	// Partition modulo the topic's partition count.
	Record() *kgo.Record
	// DescribePosition returns the position of the last Scan, such as "line 7".
	DescribePosition() string
}

// Config sets the destination topic, the rate and the stop conditions.
type Config struct {
	Cluster     *kafka.Cluster
	Topic       string
	CreateTopic bool // If false, only the broker's auto-creation creates a missing topic.

	Schedule Schedule
	Count    int64         // Stop after this many records; 0 for no limit.
	Duration time.Duration // Stop after this duration; 0 for no limit.

	// MaxLag, if not 0, pauses producing while Group's lag is at least this many records.
	MaxLag int64
	Group  string

	Log *zap.Logger
	// OnProgress, if set, is called with the acknowledged totals every progressInterval
	// and at the end. Calls are not concurrent.
	OnProgress func(recordCount, byteCount int64)
}

// Totals count what the broker has acknowledged.
type Totals struct {
	RecordCount, ByteCount int64 // ByteCount is the size of keys and values.
	Elapsed                time.Duration
}

// Run writes source's records, in order within each partition, and returns nil once the
// last is acknowledged. It waits for a missing topic or broker. When ctx is canceled it
// waits up to shutdownTimeout for in-flight records, and returns ErrInterrupted if all
// are acknowledged. The totals are valid even with an error.
func Run(ctx context.Context, source Source, config Config) (Totals, error) {
	topic, err := WaitForTopic(ctx, config)
	if ctx.Err() != nil {
		return Totals{}, ErrInterrupted
	}
	if err != nil {
		return Totals{}, err
	}
	p := &producer{Config: config, source: source, maxRecordBytes: getMaxRecordBytes(topic)}
	if p.client, err = newClient(config, topic); err != nil {
		return Totals{}, err
	}
	defer p.client.Close()

	config.Log.Info("producing", zap.String("topic", topic.Name), zap.Int("partitions", topic.Partitions))
	start := time.Now()
	err = p.run(ctx)
	return Totals{RecordCount: p.ackedCount.Load(), ByteCount: p.ackedBytes.Load(), Elapsed: time.Since(start)}, err
}

// WaitForTopic returns config's topic once it exists.
func WaitForTopic(ctx context.Context, config Config) (kafka.Topic, error) {
	return config.Cluster.WaitForTopic(ctx, kafka.TopicSpec{
		Name: config.Topic, Create: config.CreateTopic, AutoCreate: true, Remedy: "create it, or pass --create-topics",
	})
}

func getMaxRecordBytes(topic kafka.Topic) int { return min(topic.MaxMessageBytes, maxBatchBytes) }

func newClient(config Config, topic kafka.Topic, options ...kgo.Opt) (*kgo.Client, error) {
	return config.Cluster.NewClient(append(options,
		kgo.DefaultProduceTopic(config.Topic),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(newPartitioner)),
		kgo.ProducerBatchMaxBytes(int32(max(getMaxRecordBytes(topic), minBatchBytes))),
		kgo.MaxBufferedRecords(maxBufferedRecords),
		kgo.MaxBufferedBytes(max(getMaxRecordBytes(topic), maxBufferedBytes)),
	)...)
}

// newPartitioner hashes keys with murmur2, as Kafka's Java client does.
func newPartitioner(topic string) func(*kgo.Record, int) int {
	keyPartitioner := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	return func(r *kgo.Record, partitionCount int) int {
		if r.Key == nil {
			return int(r.Partition) % partitionCount
		}
		return keyPartitioner.Partition(r, partitionCount)
	}
}

type producer struct {
	Config
	source         Source
	client         *kgo.Client
	maxRecordBytes int

	sentCount, ackedCount, ackedBytes atomic.Int64
}

var errDurationElapsed = errors.New("--duration has elapsed")

func (p *producer) run(ctx context.Context) error {
	// writeCtx is canceled shutdownTimeout after ctx. A failed write cancels both
	// contexts.
	writeCtx, cancelWrites := context.WithCancelCause(context.WithoutCancel(ctx))
	readCtx, cancelReads := context.WithCancel(ctx)
	var goroutines sync.WaitGroup
	goroutines.Go(func() { p.monitorProgress(writeCtx) })
	goroutines.Go(func() {
		defer cancelReads()
		select {
		case <-ctx.Done():
			kafka.Sleep(writeCtx, shutdownTimeout)
			cancelWrites(ErrInterrupted)
		case <-writeCtx.Done():
		}
	})
	if p.Duration > 0 {
		var cancel context.CancelFunc
		readCtx, cancel = context.WithTimeoutCause(readCtx, p.Duration, errDurationElapsed)
		defer cancel()
	}

	err := p.produceRecords(readCtx, writeCtx, func(r *kgo.Record, err error) {
		if err != nil {
			cancelWrites(err)
			return
		}
		p.ackedBytes.Add(int64(len(r.Key) + len(r.Value)))
		p.ackedCount.Add(1)
		if entry := p.Log.Check(zap.DebugLevel, "produced"); entry != nil {
			entry.Write(zap.Int32("partition", r.Partition), zap.Int64("offset", r.Offset))
		}
	})
	if errors.Is(context.Cause(readCtx), errDurationElapsed) && errors.Is(err, context.DeadlineExceeded) {
		err = nil
	}
	_ = p.client.Flush(writeCtx) // An incomplete flush is detected by unackedCount below.
	cancelWrites(nil)
	goroutines.Wait()

	sentCount := p.sentCount.Load()
	unackedCount, cause := sentCount-p.ackedCount.Load(), context.Cause(writeCtx)
	switch {
	case unackedCount > 0 && errors.Is(cause, ErrInterrupted):
		return fmt.Errorf("stopped with %d of %d records unacknowledged; they may have been written to topic %s", unackedCount, sentCount, p.Topic)
	case unackedCount > 0:
		return fmt.Errorf("%d of %d records weren't acknowledged: %w", unackedCount, sentCount, p.Cluster.ExplainError(fmt.Errorf("topic %s: %w", p.Topic, cause)))
	case errors.Is(err, context.Canceled):
		return ErrInterrupted
	}
	return err
}

// produceRecords passes records from the source to the client, until the source ends,
// Count is reached or readCtx is canceled.
func (p *producer) produceRecords(readCtx, writeCtx context.Context, onProduced func(*kgo.Record, error)) error {
	limiter := rateLimiter{schedule: p.Schedule}
	throttle := newLagThrottle(p.client, p.Config)
	for p.Count == 0 || p.sentCount.Load() < p.Count {
		// Wait between Scan and Record, so that waiting neither delays the detection of
		// EOF nor makes a generated record's timestamp stale.
		if hasRecord, err := p.source.Scan(readCtx, p.maxRecordBytes); errors.Is(err, input.ErrTooLarge) {
			return p.newTooLargeError()
		} else if err != nil {
			return fmt.Errorf("%w (records written before it: %d)", err, p.sentCount.Load())
		} else if !hasRecord {
			return nil
		}
		if err := limiter.waitForNextRecord(readCtx); err != nil {
			return err
		}
		if err := throttle.waitForCapacity(readCtx); err != nil {
			return err
		}
		if err := readCtx.Err(); err != nil {
			return err
		}
		record := p.source.Record()
		if kafka.ComputeBatchBytes(record) > p.maxRecordBytes {
			return p.newTooLargeError()
		}
		p.sentCount.Add(1)
		p.client.Produce(writeCtx, record, onProduced)
	}
	return nil
}

func (p *producer) newTooLargeError() error {
	return fmt.Errorf("%s is %w for topic %s, whose limit is %d bytes including batch overhead; shorten it, or raise the topic's "+
		"max.message.bytes (records written before it: %d)", p.source.DescribePosition(), input.ErrTooLarge, p.Topic, p.maxRecordBytes, p.sentCount.Load())
}

// monitorProgress calls OnProgress, and logs when acknowledgements stall and resume.
func (p *producer) monitorProgress(ctx context.Context) {
	var ackedCount int64
	lastProgressTime, stalled := time.Now(), false
	for running := true; running; {
		running = kafka.Sleep(ctx, progressInterval)
		previousAckedCount := ackedCount
		ackedCount = p.ackedCount.Load()
		if p.OnProgress != nil {
			p.OnProgress(ackedCount, p.ackedBytes.Load())
		}
		unackedCount := p.sentCount.Load() - ackedCount
		switch {
		case unackedCount == 0 || ackedCount > previousAckedCount:
			if stalled {
				p.Log.Info("Kafka is acknowledging records again")
			}
			lastProgressTime, stalled = time.Now(), false
		case !stalled && time.Since(lastProgressTime) > stallThreshold:
			stalled = true
			p.Log.Warn("Kafka isn't acknowledging records; retrying until it does, so check the brokers", zap.Int64("waiting", unackedCount))
		}
	}
}
