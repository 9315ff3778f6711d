package stage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/consumer"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/warm"
	"github.com/weirbridge/weir/internal/wire"
)

// backlogLinger is how long a batch collects writes while a backlog keeps the workers busy.
const backlogLinger = 10 * time.Millisecond

var errKeyRequired = errors.New("the dead-letter topic requires a key")

// A batchWriter converts the scheduler's writes to Kafka records, and reports their
// completion. It implements sink.Queue.
type batchWriter struct {
	config     *Config
	dispatcher *dispatcher
	session    *consumer.Session
	writer     *sink.Writer
	sampledLog *zap.Logger

	batch writeList
	// unwritten holds the writes of batch that need an attempt. It reuses batch's slice.
	unwritten []scheduler.Write
	// resultRefusals and deadLetterRefusals hold Kafka's errors from earlier attempts at batch.
	resultRefusals, deadLetterRefusals map[recordID]error

	// The remaining fields belong to the current attempt.
	letterBuilder deadletter.Builder
	deadLetters   []status.DeadLetter
	assignments   []*consumer.Assignment
}

// A recordID identifies a source record within one assignment.
type recordID struct {
	partition *scheduler.Partition
	offset    int64
}

func (id recordID) getPosition() record.Position {
	return record.Position{Topic: id.partition.Topic, Partition: id.partition.Index, Offset: id.offset}
}

// TakeBatch exchanges the previous batch's empty list for the queued one.
func (b *batchWriter) TakeBatch(ctx context.Context) bool {
	queue := b.dispatcher.writes
	select {
	case <-ctx.Done():
		return false
	case <-queue.ready:
	}
	var linger time.Duration
	b.dispatcher.View(func() {
		if b.dispatcher.scheduler.HasFullPrefetch() && !queue.exceedsSoftLimit() {
			linger = time.Until(queue.queued.oldestAt.Add(backlogLinger))
		}
	})
	time.Sleep(linger)
	b.dispatcher.Update(func() {
		b.batch, queue.queued = queue.queued, b.batch
		queue.writing = b.batch
	})
	b.unwritten = b.batch.writes
	if b.config.ExactlyOnce {
		b.writer.RaiseTransactionTimeout(queue.getLatencyAllowance())
	}
	return true
}

// BuildAttempt omits the writes whose partitions have been dropped, and returns to the
// scheduler the writes that block their key and cannot be written.
func (b *batchWriter) BuildAttempt(attempt *sink.Attempt) (batchErr error) {
	writes := b.unwritten
	b.unwritten = writes[:0]
	b.resetDeadLetters()
	owners, isIncluded := b.session.GetAssignments(), map[*consumer.Assignment]bool{}
	var assignments []*consumer.Assignment
	hasPreviousFailed := false
	for i, write := range writes {
		if i%warm.ChunkSize == 0 {
			for _, next := range writes[i:min(i+warm.ChunkSize, len(writes))] {
				warm.Bytes(next.Body)
			}
		}
		assignment := owners[write.Partition]
		if assignment == nil {
			continue
		}
		if hasPreviousFailed = hasPreviousFailed && write.FollowsPrevious; hasPreviousFailed {
			b.dispatcher.Update(func() { b.dispatcher.scheduler.CancelWrite(write) })
			continue
		}
		if err := b.addWrite(attempt, &write); err != nil && write.BlocksKey && write.DeadLetter == nil {
			b.dispatcher.Update(func() { b.dispatcher.scheduler.HoldWrite(write, newResultDeadLetter(err)) })
			continue
		} else if err != nil && write.BlocksKey {
			b.sampledLog.Error("cannot write a dead letter; its key remains blocked", zap.Error(err))
			b.dispatcher.Update(func() { b.dispatcher.scheduler.FailWrite(write, err.Error()) })
			hasPreviousFailed = true
			continue
		} else if err != nil {
			// Later records of this key may already have run, so the whole batch must wait.
			batchErr = err
		}
		if write.FollowsPrevious {
			attempt.ChainLastRecord()
		}
		attempt.EndItem()
		b.unwritten = append(b.unwritten, write)
		if !isIncluded[assignment] {
			isIncluded[assignment], assignments = true, append(assignments, assignment)
		}
	}
	// The closure has its own slice, because it may be called after the next BuildAttempt.
	b.assignments = assignments
	attempt.MayWrite = func() bool { return b.session.MayWrite(assignments) }
	return batchErr
}

// addWrite adds write's results to attempt, or a dead letter if write has one or the
// sink topic refuses a result. An error means that the dead letter cannot be written,
// or with --on-failure hold that a result is refused.
func (b *batchWriter) addWrite(attempt *sink.Attempt, write *scheduler.Write) error {
	content := wire.ParseBody(write.Body)
	id, letter := recordID{write.Partition, content.Offset}, write.DeadLetter
	if write.Results.Bytes > 0 {
		err := b.resultRefusals[id]
		if err == nil {
			attempt.Records, err = appendResults(attempt.Records, b.writer, &attempt.Builder, &write.Partition.Source, &content, write.Results)
		}
		if err != nil && write.BlocksKey {
			return err
		} else if err != nil {
			letter = newResultDeadLetter(err)
		}
	}
	if letter == nil {
		return nil
	}
	return b.addDeadLetter(attempt, id, &content, letter)
}

func (b *batchWriter) addDeadLetter(attempt *sink.Attempt, id recordID, content *wire.Content, letter *scheduler.DeadLetter) error {
	source, topic := &id.partition.Source, b.config.getDeadLetterTopic(id.partition.Topic)
	refusal := b.deadLetterRefusals[id]
	if refusal != nil && !errors.Is(refusal, errKeyRequired) {
		delete(b.deadLetterRefusals, id) // The topic's validation may change before the next attempt.
		return fmt.Errorf("cannot write the dead letter for %s: %w; disable validation on that topic, or set --dlt to another", id.getPosition(), refusal)
	}

	original := &kgo.Record{
		Topic: source.Topic, Partition: source.Index, Offset: content.Offset, Timestamp: time.UnixMilli(content.TimestampMs),
		Key: content.Key, Value: content.Value, Headers: content.Headers,
	}
	cause := deadletter.Cause{Class: letter.Cause, Message: letter.Error}
	if letter.OutcomeUnknown {
		cause.IdempotencyKey = content.ResolveIdempotencyKey(source.IdempotencyPrefix)
	}
	requireKey := refusal != nil || b.writer.IsCompacted(topic)
	letterRecord, err := b.letterBuilder.Build(original, content.LogAppendTime, b.config.Group, topic, cause, b.writer.MaxMessageBytes(topic), requireKey)
	if err != nil {
		return err
	}
	attempt.Records = append(attempt.Records, letterRecord)
	b.deadLetters = append(b.deadLetters, status.DeadLetter{
		Topic: source.Topic, Partition: source.Index, Offset: content.Offset, Key: content.Key, Cause: letter.Cause, Error: letter.Error,
	})
	return nil
}

// EndAttempt completes the acknowledged writes, and reports whether any writes remain.
func (b *batchWriter) EndAttempt(ctx context.Context, attempt *sink.Attempt, err error) (retry bool) {
	refused, accepted := b.recordRefusals(attempt)
	completeWrites := func() {
		// The letters' keys point into record bodies, which CompleteWrite releases.
		b.dispatcher.deadLetters.addAll(b.deadLetters, b.dispatcher.now)
		for _, write := range accepted {
			b.dispatcher.scheduler.CompleteWrite(write)
		}
	}
	switch {
	case attempt.Transactional && err != nil:
		b.session.AbortTransaction(ctx, b.writer, err)
	case attempt.Transactional:
		err = b.session.CommitTransaction(ctx, b.writer, b.assignments, completeWrites)
	case err == nil:
		b.dispatcher.Update(completeWrites)
	}
	if err == nil {
		b.unwritten = refused
	}
	return len(b.unwritten) > 0
}

// recordRefusals stores Kafka's refusals for the next attempt. It returns the writes
// that have a refused record, and those that have none.
func (b *batchWriter) recordRefusals(attempt *sink.Attempt) (refused, accepted []scheduler.Write) {
	nextIndex := 0
	for index, refusal := range attempt.RefusedItems() {
		write := b.unwritten[index]
		refused, accepted, nextIndex = append(refused, write), append(accepted, b.unwritten[nextIndex:index]...), index+1
		id := recordID{write.Partition, wire.ParseBody(write.Body).Offset}
		switch {
		case errors.Is(refusal.Err, sink.ErrPreviousRefused):
		case refusal.Record.Topic == attempt.Builder.Routes.GetTopic(write.Partition.Topic):
			b.resultRefusals[id] = refusal.Err
		case refusal.Record.Key == nil:
			b.deadLetterRefusals[id] = errKeyRequired
		default:
			b.deadLetterRefusals[id] = refusal.Err
		}
		b.deadLetters = slices.DeleteFunc(b.deadLetters, func(letter status.DeadLetter) bool { return getDeadLetterPosition(letter) == id.getPosition() })
	}
	if len(refused) == 0 {
		return nil, b.unwritten
	}
	return refused, append(accepted, b.unwritten[nextIndex:]...)
}

// FinishBatch releases the batch's memory for reuse.
func (b *batchWriter) FinishBatch() {
	b.dispatcher.Update(b.dispatcher.finishWriteBatchLocked)
	clear(b.resultRefusals)
	clear(b.deadLetterRefusals)
	b.unwritten, b.assignments = nil, nil
	b.resetDeadLetters()
	b.batch.reset()
}

func (b *batchWriter) resetDeadLetters() {
	clear(b.deadLetters)
	b.deadLetters = b.deadLetters[:0]
	b.letterBuilder.Reset()
}

// newResultDeadLetter is for a record whose results the sink topic does not accept.
// Its call succeeded, so a replay must keep the idempotency key.
func newResultDeadLetter(err error) *scheduler.DeadLetter {
	letter := &scheduler.DeadLetter{Cause: scheduler.CauseRejected, Error: err.Error(), OutcomeUnknown: true}
	if errors.Is(err, sink.ErrTooLarge) {
		letter.Cause = scheduler.CauseTooLarge
	}
	return letter
}

// appendResults appends all of a record's results, or none if the sink topic would refuse one.
func appendResults(records []*kgo.Record, writer *sink.Writer, builder *sink.Builder, source *scheduler.Source, content *wire.Content, results scheduler.Results) ([]*kgo.Record, error) {
	initialLength := len(records)
	for result := range wire.ParseResults(results.Encoded) {
		entry := sink.NewEntry(source.Topic, source.Index, content, &result)
		if _, err := writer.CheckEntry(builder.Routes.GetTopic(source.Topic), &entry); err != nil {
			return records[:initialLength], err
		}
		records = append(records, builder.Build(&entry))
	}
	return records, nil
}
