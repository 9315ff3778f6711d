package letterstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
)

const (
	// transactionTimeout is how long a killed replay can block the read-committed
	// consumers of the topic that it wrote to.
	transactionTimeout = 20 * time.Second
	abortTimeout       = 3 * time.Second
)

// A replayProducer writes records and their markers in the same transaction, so that a
// record is committed if and only if its marker is.
type replayProducer struct {
	cluster *kafka.Cluster
	client  *kgo.Client

	promises   sync.WaitGroup
	firstError atomic.Pointer[error]
}

// newReplayProducer fences any other producer with the same id, and aborts its open transaction.
func newReplayProducer(ctx context.Context, cluster *kafka.Cluster, id string, target, replayLog kafka.Topic) (*replayProducer, error) {
	client, err := cluster.NewClient(
		kgo.TransactionalID(id),
		kgo.TransactionTimeout(transactionTimeout),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.DefaultProduceTopic(replayLog.Name),
		kgo.MaxBufferedRecords(2*MaxTransactionLetters), // A record and a marker for each.
		kgo.ConcurrentTransactionsBackoff(2*time.Millisecond),
		kgo.ProducerBatchMaxBytesFn(func(topic string) int32 {
			limit := replayLog.MaxMessageBytes
			if topic == target.Name {
				limit = target.MaxMessageBytes
			}
			return int32(min(max(limit, 512), 99<<20)) // Within franz-go's bounds.
		}),
	)
	if err != nil {
		return nil, err
	}
	if _, _, err := client.ProducerID(ctx); err != nil {
		client.Close()
		return nil, fmt.Errorf("this command requires transactions, with the transactional id %s: %w", id, cluster.ExplainError(err))
	}
	return &replayProducer{cluster: cluster, client: client}, nil
}

// writeTransaction calls produce in a new transaction, and commits it once Kafka has
// acknowledged every record. After an error, the caller must close p.
func (p *replayProducer) writeTransaction(ctx context.Context, produce func(context.Context) error) (err error) {
	defer func() {
		if errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) {
			err = fmt.Errorf("another replay or dismissal fenced this command, or its transaction exceeded the timeout of %v: %w", transactionTimeout, err)
		} else {
			err = p.cluster.ExplainError(err)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout)
	defer cancel()
	if err := p.client.BeginTransaction(); err != nil {
		return err
	}
	if err := produce(ctx); err != nil {
		return err
	}
	if err := p.flushRecords(ctx); err != nil {
		return err
	}
	return p.client.EndTransaction(ctx, kgo.TryCommit)
}

// produceRecords starts to write records, and does not block. flushRecords returns their errors.
func (p *replayProducer) produceRecords(records []*kgo.Record) {
	promise := func(r *kgo.Record, err error) {
		if err != nil {
			p.firstError.CompareAndSwap(nil, new(fmt.Errorf("topic %s: %w", r.Topic, err)))
		}
		p.promises.Done()
	}
	p.promises.Add(len(records))
	now := time.Now()
	for _, record := range records {
		record.Timestamp = now
		p.client.Produce(context.Background(), record, promise)
	}
}

// flushRecords waits for the produced records. It returns when ctx ends, even if a write's
// outcome is unknown.
func (p *replayProducer) flushRecords(ctx context.Context) error {
	if err := p.client.Flush(ctx); err != nil {
		return err
	}
	p.promises.Wait()
	if err := p.firstError.Load(); err != nil {
		return *err
	}
	return nil
}

// close tries to abort an open transaction. If that fails, the broker aborts it after
// transactionTimeout.
func (p *replayProducer) close() {
	ctx, cancel := context.WithTimeout(context.Background(), abortTimeout)
	defer cancel()
	if p.client.Flush(ctx) == nil {
		_ = p.client.EndTransaction(ctx, kgo.TryAbort)
	}
	p.client.Close()
}
