package stage

import (
	"context"
	"errors"
	"time"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/scheduler"
)

const (
	progressPollInterval = 20 * time.Millisecond
	// precedingCallTimeout is how long a skip waits for the calls that precede its records.
	precedingCallTimeout = 2 * time.Second
)

// Skip implements admin.Stage.
func (s *stage) Skip(ctx context.Context, position *record.Position, wholeKey bool) (scheduler.Progress, error) {
	recordScheduler := s.dispatcher.scheduler
	progress, err := s.runOperation(ctx, func() (scheduler.Operation, error) {
		if position == nil {
			return recordScheduler.SkipHeld(), nil
		}
		return recordScheduler.Skip(position.Topic, position.Partition, position.Offset, wholeKey)
	})
	if !errors.Is(err, scheduler.ErrMayBeDeferred) {
		return progress, err
	}
	fetched, err := s.consumer.ReadRecord(position.Topic, position.Partition, position.Offset)
	if err != nil {
		return progress, err
	}
	return s.runOperation(ctx, func() (scheduler.Operation, error) {
		return recordScheduler.SkipFetched(position.Topic, position.Partition, fetched, wholeKey)
	})
}

// Retry implements admin.Stage.
func (s *stage) Retry(ctx context.Context, position *record.Position, options scheduler.RetryOptions) (scheduler.Progress, error) {
	return s.runOperation(ctx, func() (scheduler.Operation, error) {
		if position == nil {
			return s.dispatcher.scheduler.RetryHeld(options.IdempotencyKey)
		}
		return s.dispatcher.scheduler.Retry(*position, options)
	})
}

// runOperation calls start with the dispatcher's lock held. It then waits until the operation
// has no pending record or is blocked, or ctx ends, which does not cancel the operation.
func (s *stage) runOperation(ctx context.Context, start func() (scheduler.Operation, error)) (progress scheduler.Progress, err error) {
	var operation scheduler.Operation
	s.dispatcher.Update(func() { operation, err = start() })
	for callWaitStartedAt := time.Now(); err == nil; {
		var isWriting bool
		s.dispatcher.View(func() { progress, isWriting = operation.GetProgress(), operation.IsWriting() })
		if isWriting {
			callWaitStartedAt = time.Now()
		}
		isBlocked := progress.Refusal != "" && !isWriting || operation.WaitsForCall && time.Since(callWaitStartedAt) > precedingCallTimeout
		if progress.PendingCount+progress.DeferredCount == 0 || isBlocked || ctx.Err() != nil {
			break
		}
		kafka.Sleep(ctx, progressPollInterval)
	}
	return progress, err
}
