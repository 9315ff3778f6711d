package legacy

import (
	"context"
	"sync"

	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/pkg/worker"
)

func (c *ProgramConfig) takesStreamBatches() bool { return c.StreamBatch && c.EchoID }

// A streamBatchProgram is a streamProgram whose slots are streamBatchSlots.
type streamBatchProgram struct{ *streamProgram }

func (s streamBatchProgram) HandleBatch(ctx context.Context, records []worker.Record) ([]worker.Reply, error) {
	return s.Handler.(worker.BatchHandler).HandleBatch(ctx, records)
}

// A streamBatchSlot writes a whole batch to its process without waiting for replies. That
// requires ids, since a sentinel does not reveal replies that are out of order.
type streamBatchSlot struct{ *streamSlot }

func (s streamBatchSlot) HandleBatch(ctx context.Context, records []worker.Record) ([]worker.Reply, error) {
	batch := s.program.config.newLineBatch(records)
	if len(batch.requests) == 0 {
		return batch.replies, nil
	}
	if err := s.prepareCall(ctx, middleware.GetExchange(ctx), batch.input); err != nil {
		return nil, err
	}
	answeredCount, err := s.exchangeBatch(ctx, &batch)
	// The first unanswered record need not be the cause: the process may have buffered
	// its reply, and a timeout is the whole batch's.
	if err != nil && len(batch.requests) > 1 {
		err = worker.OutcomeUnknown(batchFailure{err})
	}
	for _, request := range batch.requests[answeredCount:] {
		batch.replies[request.index] = worker.Reply{Err: err}
	}
	return batch.replies, nil
}

// exchangeBatch sets the results of the first answeredCount requests. err applies to the others.
func (s streamBatchSlot) exchangeBatch(ctx context.Context, batch *lineBatch) (answeredCount int, err error) {
	// The process blocks once its stdout is full, so the write and the reads must be concurrent.
	var sender sync.WaitGroup
	var sendErr error
	session := s.session
	sender.Go(func() { sendErr = sendLines(ctx, session, batch.input) })
	for i := range batch.requests {
		request := &batch.requests[i]
		if batch.replies[request.index].Results, err = s.readResults(ctx, request); err != nil {
			err = s.failCall(err)
			sender.Wait() // Stopping the process has ended the write.
			return i, err
		}
	}
	if sender.Wait(); sendErr != nil {
		return len(batch.requests) - 1, s.failCall(sendErr)
	}
	return len(batch.requests), nil
}

// A batchFailure makes the stage retry a record on its own, without counting an attempt.
type batchFailure struct{ error }

func (batchFailure) Is(target error) bool { return target == record.ErrBatchFailed }

func (f batchFailure) Unwrap() error { return f.error }
