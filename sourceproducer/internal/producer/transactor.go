package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
)

// transactionTimeout bounds one call of Transactor.Write.
const transactionTimeout = 30 * time.Second

// ErrRefused is wrapped by the error for a record that the topic will never accept.
var ErrRefused = errors.New("refused")

// A Transactor writes batches of records, each in one Kafka transaction. Close it after any error.
type Transactor struct {
	config   Config
	topic    kafka.Topic
	client   *kgo.Client
	throttle *lagThrottle
}

// NewTransactor fences every earlier producer with transactionalID, and aborts its open transaction.
func NewTransactor(ctx context.Context, config Config, topic kafka.Topic, transactionalID string) (*Transactor, error) {
	client, err := newClient(config, topic, kgo.TransactionalID(transactionalID), kgo.TransactionTimeout(transactionTimeout),
		kgo.ConcurrentTransactionsBackoff(2*time.Millisecond), kgo.ProducerLinger(0))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout)
	defer cancel()
	if _, _, err := client.ProducerID(ctx); err != nil {
		client.Close()
		return nil, fmt.Errorf("transactional id %s: %w", transactionalID, err)
	}
	return &Transactor{config: config, topic: topic, client: client, throttle: newLagThrottle(client, config)}, nil
}

// WaitForCapacity returns how many of recordCount records may be written within Config.MaxLag. It
// blocks until that is at least 1.
func (t *Transactor) WaitForCapacity(ctx context.Context, recordCount int) (int, error) {
	if err := t.throttle.waitForCapacity(ctx); err != nil || t.config.MaxLag == 0 {
		return recordCount, err
	}
	extraCount := min(int64(recordCount-1), t.throttle.remainingRecords)
	t.throttle.remainingRecords -= extraCount
	return 1 + int(extraCount), nil
}

// Check returns an error if the topic's configuration refuses record.
func (t *Transactor) Check(record *kgo.Record) error {
	if size, limit := kafka.ComputeBatchBytes(record), getMaxRecordBytes(t.topic); size > limit {
		return fmt.Errorf("%w: its %d bytes exceed the max.message.bytes of topic %s, %d", ErrRefused, size, t.topic.Name, limit)
	}
	if record.Key == nil && t.topic.Compacted {
		return fmt.Errorf("%w: its key is NULL, and topic %s has cleanup.policy=compact", ErrRefused, t.topic.Name)
	}
	return nil
}

// Write commits all of records or none. With an error other than ErrRefused, they may be committed.
func (t *Transactor) Write(ctx context.Context, records []*kgo.Record) error {
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout)
	defer cancel()
	// The client does not abandon a batch in flight until it is closed.
	defer context.AfterFunc(ctx, t.client.Close)()
	if err := t.client.BeginTransaction(); err != nil {
		return err
	}
	err := t.client.ProduceSync(ctx, records...).FirstErr()
	if err == nil {
		return t.client.EndTransaction(ctx, kgo.TryCommit)
	}
	_ = t.client.EndTransaction(ctx, kgo.TryAbort) // If it fails, the next Transactor or the timeout aborts.
	if errors.Is(err, kerr.InvalidRecord) || errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) {
		return fmt.Errorf("%w by topic %s: %w", ErrRefused, t.topic.Name, err)
	}
	return err
}

// Close closes the client.
func (t *Transactor) Close() { t.client.Close() }
