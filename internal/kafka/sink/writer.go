// Package sink writes results and dead letters to Kafka, for both the worker and the
// stage.
//
// Kafka acknowledges each write batch in full before the next begins. That keeps each key
// in order through any failure. The records that are queued during one write form the next
// batch.
package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
)

const minRetryWait, maxRetryWait = 50 * time.Millisecond, 2 * time.Second

// A Writer writes to a fixed set of topics. Check, CheckEntry, MaxMessageBytes,
// IsCompacted, GetTransactionTimeout, LastError and Watch may be called from any
// goroutine; the other methods are for one goroutine.
type Writer struct {
	cluster         *kafka.Cluster
	log             *zap.Logger
	transactionalID string
	group           string

	constraints atomic.Pointer[constraints]
	lastError   atomic.Pointer[string]
	producer    *producer

	transactionTimeout atomic.Int64 // transactionTimeout holds a time.Duration.
	isTimeoutRefused   bool
}

// NewWriter returns a Writer that connects when first used. With a
// transactionalID, Run writes each batch in a transaction, to which Commit adds group's offsets.
func NewWriter(cluster *kafka.Cluster, topics []kafka.Topic, transactionalID, group string, log *zap.Logger) *Writer {
	w := &Writer{cluster: cluster, log: log, transactionalID: transactionalID, group: group}
	w.constraints.Store(&constraints{})
	w.transactionTimeout.Store(int64(TransactionTimeout))
	for _, topic := range topics {
		w.setConstraint(topic)
	}
	return w
}

// LastError returns the error that is delaying the current batch, or "" if none is known.
func (w *Writer) LastError() string {
	if lastError := w.lastError.Load(); lastError != nil {
		return *lastError
	}
	return ""
}

// ReportError sets LastError, and logs err if it differs from the previous one. A nil err
// clears LastError.
func (w *Writer) ReportError(err error) {
	if err == nil {
		if w.lastError.Swap(nil) != nil {
			w.log.Info("writes to Kafka have recovered")
		}
		return
	}
	text := w.cluster.ExplainError(addRemedy(err)).Error()
	if previous := w.lastError.Swap(&text); previous == nil || *previous != text {
		w.log.Warn("cannot write to Kafka; retrying", zap.String("error", text))
	}
}

// write returns once Kafka has acknowledged or permanently refused every record, however
// many attempts that takes. Each socket write requires that allowed has just returned
// true. The Refusals are valid even with an error.
//
// Kafka refuses a whole batch for one invalid record, so such a batch is bisected. The direct
// and indirect successors of a refused record are omitted.
func (w *Writer) write(ctx context.Context, records []*kgo.Record, successors map[*kgo.Record]*kgo.Record, allowed func() bool) (Refusals, error) {
	var refusals Refusals
	var pendingHalves [][]*kgo.Record // pendingHalves is a stack of the second halves of bisected batches.
	for delay := minRetryWait; ; {
		unwritten, err := w.produceOnce(ctx, records, allowed)
		switch {
		case err == nil:
		case isRecordError(err, unwritten) && len(unwritten) > 1:
			records, pendingHalves = unwritten[:len(unwritten)/2], append(pendingHalves, unwritten[len(unwritten)/2:])
			continue
		case isRecordError(err, unwritten):
			if refusals == nil {
				refusals = Refusals{}
			}
			refusals[unwritten[0]] = newRefusalError(unwritten[0], err)
			for r := successors[unwritten[0]]; r != nil; r = successors[r] {
				refusals[r] = ErrPreviousRefused
			}
		case w.transactionalID != "" || errors.Is(err, ErrFenced) || errors.Is(err, ErrLimitLowered) || ctx.Err() != nil:
			return refusals, err
		default:
			if !kafka.Sleep(ctx, delay) {
				return refusals, ctx.Err()
			}
			records, delay = unwritten, min(2*delay, maxRetryWait)
			continue
		}
		if len(pendingHalves) == 0 {
			return refusals, nil
		}
		records, pendingHalves = pendingHalves[len(pendingHalves)-1], pendingHalves[:len(pendingHalves)-1]
		records = slices.DeleteFunc(slices.Clone(records), func(r *kgo.Record) bool { return refusals[r] != nil })
	}
}

// produceOnce makes one attempt to write records. With an error, it returns those to write
// again.
func (w *Writer) produceOnce(ctx context.Context, records []*kgo.Record, allowed func() bool) ([]*kgo.Record, error) {
	if !allowed() {
		return records, ErrFenced
	}
	if len(records) == 0 {
		return nil, nil
	}
	parentCtx := ctx
	if w.transactionalID != "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.GetTransactionTimeout())
		defer cancel()
	}
	usedConstraints := *w.constraints.Load()
	failures, err := w.produce(ctx, records, allowed)
	if err == nil && len(failures) == 0 {
		w.ReportError(nil)
		return nil, nil
	}
	// Every failure is handled with a new client, which discards fenced records from the
	// buffer, and recovers from a recreated topic or an invalid producer id.
	p := w.producer
	w.Close()
	if err != nil {
		if p != nil && ctx.Err() != nil && parentCtx.Err() == nil {
			return records, w.handleTransactionTimeout(p, ctx.Err())
		}
		w.resetRefusedTimeout(err)
		if ctx.Err() == nil && !errors.Is(err, ErrFenced) {
			w.ReportError(err)
		}
		return records, err
	}

	type partition struct {
		topic string
		index int32
	}
	failedPartitions := map[partition]bool{}
	var unwritten []*kgo.Record
	for _, r := range records {
		key := partition{r.Topic, r.Partition}
		if failure := failures[r]; failure != nil && err == nil {
			err = fmt.Errorf("topic %s: %w", r.Topic, failure)
		}
		// Later records of a failed partition are also rewritten, so that each key's newest record
		// is last.
		if failedPartitions[key] || failures[r] != nil {
			failedPartitions[key] = true
			unwritten = append(unwritten, r)
		}
	}
	if !isRecordError(err, unwritten) {
		w.ReportError(err)
	}
	if errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) {
		return unwritten, w.lowerLimit(ctx, unwritten, usedConstraints)
	}
	return unwritten, err
}

// Close closes the connections and discards unwritten records. The Writer can be used
// again.
func (w *Writer) Close() {
	if w.producer != nil {
		w.producer.close()
		w.producer = nil
	}
}
