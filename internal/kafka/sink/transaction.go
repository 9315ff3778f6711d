package sink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/weirbridge/weir/internal/kafka"
)

const (
	// TransactionTimeout is a Writer's initial transaction timeout. The timeout bounds how
	// long a crashed stage's open transaction blocks read_committed consumers.
	TransactionTimeout    = 10 * time.Second
	maxTransactionTimeout = 2 * time.Minute
)

// GetTransactionTimeout returns the timeout of the next transaction. It doubles, up to
// maxTransactionTimeout, whenever a transaction exceeds it although the broker responds.
func (w *Writer) GetTransactionTimeout() time.Duration {
	return time.Duration(w.transactionTimeout.Load())
}

// RaiseTransactionTimeout doubles the timeout, up to maxTransactionTimeout, until it reaches
// minimum. It has no effect once the broker has refused a timeout.
func (w *Writer) RaiseTransactionTimeout(minimum time.Duration) {
	for !w.isTimeoutRefused && w.GetTransactionTimeout() < min(minimum, maxTransactionTimeout) {
		w.transactionTimeout.Store(int64(min(2*w.GetTransactionTimeout(), maxTransactionTimeout)))
	}
}

// handleTransactionTimeout reports that p's transaction timed out with cause, and returns
// the reported error. It doubles the timeout if p has received a response.
func (w *Writer) handleTransactionTimeout(p *producer, cause error) error {
	if dialError := p.dialError.Load(); dialError != nil && !p.hasResponse.Load() {
		w.ReportError(*dialError)
		return errors.Join(*dialError, cause)
	}
	if p.hasResponse.Load() {
		w.transactionTimeout.Store(int64(min(2*p.transactionTimeout, maxTransactionTimeout)))
	}
	message := fmt.Sprintf("the transaction timeout of %v expired; the next transaction has %v", p.transactionTimeout, w.GetTransactionTimeout())
	// cause is included as text, because kafka.Cluster.ExplainError would replace the
	// message of a wrapped deadline error.
	w.ReportError(errors.New(message + ": " + cause.Error()))
	return fmt.Errorf("%s: %w", message, cause)
}

// resetRefusedTimeout restores the initial transaction timeout if err means that the
// current one exceeds the broker's transaction.max.timeout.ms.
func (w *Writer) resetRefusedTimeout(err error) {
	if errors.Is(err, kerr.InvalidTransactionTimeout) {
		w.transactionTimeout.Store(int64(TransactionTimeout))
		w.isTimeoutRefused = true
	}
}

func buildTransactionOptions(id string, timeout time.Duration) []kgo.Opt {
	// Commit sends offsets with raw requests, as in transaction protocol v1. Capping the
	// TxnOffsetCommit version prevents the client from switching to v2.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
	return []kgo.Opt{
		kgo.TransactionalID(id), kgo.TransactionTimeout(timeout), kgo.MaxVersions(versions),
		kgo.ConcurrentTransactionsBackoff(2 * time.Millisecond),
	}
}

// Fence aborts any open transaction with this Writer's transactional id, and fences the
// producer that began it.
func (w *Writer) Fence(ctx context.Context) error {
	w.Close()
	p, err := w.getProducer()
	if err != nil {
		return err
	}
	if _, _, err = p.client.ProducerID(ctx); err != nil {
		w.resetRefusedTimeout(err)
		w.Close()
	}
	return err
}

// beginTransaction also starts to add the group to the transaction, so that this round trip
// overlaps those of the records.
func (w *Writer) beginTransaction(ctx context.Context, p *producer) error {
	p.transactionStartedAt = time.Now()
	// BeginTransaction would load the id too, but with no deadline.
	id, epoch, err := p.client.ProducerID(ctx)
	if err != nil {
		return err
	}
	if err := p.client.BeginTransaction(); err != nil {
		return err
	}
	request, result := kmsg.NewPtrAddOffsetsToTxnRequest(), make(chan error, 1)
	request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Group = w.transactionalID, id, epoch, w.group
	p.addGroupResult = result
	go func() { // Commit waits for this goroutine, and closing the client ends it.
		ctx, cancel := context.WithTimeout(p.client.Context(), p.transactionTimeout)
		defer cancel()
		result <- retryRequest(ctx, func() error {
			response, err := request.RequestWith(ctx, p.client)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(response.ErrorCode)
		})
	}()
	return nil
}

// begin writes records, which must not be empty, in a new transaction. Call Commit next,
// or after an error call Fence to abort.
func (w *Writer) begin(ctx context.Context, records []*kgo.Record, successors map[*kgo.Record]*kgo.Record, allowed func() bool) (Refusals, error) {
	producer, err := w.getProducer()
	if err != nil {
		return nil, err
	}
	refusals, err := w.write(ctx, records, successors, allowed)
	// A refused batch replaces the producer, which aborts what it had written.
	if err == nil && w.producer != producer {
		err = ErrAborted
	}
	return refusals, err
}

// Commit adds the group's offsets to the transaction, and commits it. buildOffsets is called
// for each attempt, because the group's generation can change. With an error, the
// transaction's outcome is unknown.
func (w *Writer) Commit(ctx context.Context, buildOffsets func() (*kmsg.OffsetCommitRequest, error)) error {
	p := w.producer
	p.inTransaction = false
	p.hasResponse.Store(false)
	err := w.commitTransaction(ctx, p, buildOffsets)
	// The broker aborts an expired transaction, which can fail the commit before ctx's deadline.
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) && time.Since(p.transactionStartedAt) >= p.transactionTimeout {
		return w.handleTransactionTimeout(p, err)
	}
	return err
}

func (w *Writer) commitTransaction(ctx context.Context, p *producer, buildOffsets func() (*kmsg.OffsetCommitRequest, error)) error {
	client := p.client
	id, epoch, err := client.ProducerID(ctx)
	if err != nil {
		return err
	}

	select {
	case err = <-p.addGroupResult:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("adding the group to the transaction: %w", err)
	}

	err = retryRequest(ctx, func() error {
		plainRequest, err := buildOffsets()
		if err != nil {
			return err
		}
		commit := newTxnOffsetCommit(plainRequest)
		commit.TransactionalID, commit.ProducerID, commit.ProducerEpoch = w.transactionalID, id, epoch
		response, err := commit.RequestWith(ctx, client)
		if err != nil {
			return err
		}
		for _, topic := range response.Topics {
			for _, partition := range topic.Partitions {
				if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("adding offsets to the transaction: %w", err)
	}
	return client.EndTransaction(ctx, kgo.TryCommit)
}

func newTxnOffsetCommit(plainRequest *kmsg.OffsetCommitRequest) *kmsg.TxnOffsetCommitRequest {
	commit := kmsg.NewPtrTxnOffsetCommitRequest()
	commit.Group, commit.Generation = plainRequest.Group, plainRequest.Generation
	commit.MemberID, commit.InstanceID = plainRequest.MemberID, plainRequest.InstanceID
	for _, from := range plainRequest.Topics {
		topic := kmsg.NewTxnOffsetCommitRequestTopic()
		topic.Topic = from.Topic
		for _, p := range from.Partitions {
			partition := kmsg.NewTxnOffsetCommitRequestTopicPartition()
			partition.Partition, partition.Offset, partition.Metadata = p.Partition, p.Offset, p.Metadata
			partition.LeaderEpoch = p.LeaderEpoch
			topic.Partitions = append(topic.Partitions, partition)
		}
		commit.Topics = append(commit.Topics, topic)
	}
	return commit
}

// retryRequest repeats request until its error is not retriable, or ctx ends.
func retryRequest(ctx context.Context, request func() error) error {
	for wait := 2 * time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		err := request()
		retriable := kerr.IsRetriable(err) || errors.Is(err, kerr.ConcurrentTransactions) ||
			errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration)
		if !retriable || !kafka.Sleep(ctx, wait) {
			return err
		}
	}
}
