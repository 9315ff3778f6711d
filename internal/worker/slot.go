package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/tracing"
	"github.com/weirbridge/weir/internal/wire"
)

// A slot makes one handler call at a time. The number of slots, not the credit,
// enforces Config.Concurrency. Its methods use no worker state.
type slot struct {
	handler Handler
	timeout time.Duration
	log     *zap.Logger
	tracer  *tracing.Tracer // tracer is nil if tracing is off.

	// group is guarded by worker.mu. Its job is nil while the slot is idle, and after
	// failOverdueCall.
	group           callGroup
	waitingForLease atomic.Bool // waitingForLease is true if group has made no call, and will make none.

	// The slot's goroutine owns the remaining fields.
	callContext  callContext
	callResults  []callResult
	resultBuffer []wire.Result
	encoder      resultEncoder
}

// A callContext caches a context for the calls that start within maxCallGroupDuration
// of its creation, because creating one costs more than a fast call.
type callContext struct {
	ctx        context.Context
	cancel     context.CancelFunc
	connection *connection
	createdAt  time.Time
}

func (c *callContext) getContext(group callGroup, timeout time.Duration) context.Context {
	if c.connection != group.connection || group.startedAt.Sub(c.createdAt) > maxCallGroupDuration {
		c.release()
		c.connection, c.createdAt = group.connection, group.startedAt
		c.ctx, c.cancel = context.WithDeadline(c.connection.client.Context(), c.createdAt.Add(timeout+2*maxCallGroupDuration))
	}
	return c.ctx
}

func (c *callContext) release() {
	if c.cancel != nil {
		c.cancel()
		*c = callContext{}
	}
}

// runCalls calls the handler for a prefix of group's records, and appends an element to
// s.callResults for each.
func (s *slot) runCalls(group callGroup) {
	// After a wait for a lease renewal, the job is queued again so that it gets its full timeout.
	if client := group.connection.client; !client.HasFreshLease() {
		s.waitingForLease.Store(true)
		client.WaitForFreshLease()
		return
	}
	ctx := s.callContext.getContext(group, s.timeout)
	records := group.delivery.Records
	debugEnabled := s.log.Core().Enabled(zap.DebugLevel)
	if debugEnabled {
		s.log.Debug("call started", zap.Stringer("record", getFirstPosition(group.delivery)))
	}

	if s.handler.HandleBatch != nil {
		s.handleBatch(ctx, group.delivery)
	} else {
		for i := range records {
			s.callResults = append(s.callResults, s.handleRecord(ctx, &group.delivery.Sources[records[i].Source], &records[i]))
			if s.callResults[i].err != nil || i+1 == len(records) || time.Since(group.startedAt) > maxCallGroupDuration {
				break
			}
		}
	}

	if debugEnabled {
		s.log.Debug("call ended", zap.Stringer("record", getFirstPosition(group.delivery)),
			zap.Duration("took", time.Since(group.startedAt)), zap.String("outcome", s.callResults[len(s.callResults)-1].formatKind()))
	}
}

func getFirstPosition(delivery wire.Delivery) record.Position {
	source := delivery.Sources[delivery.Records[0].Source]
	return record.Position{Topic: source.Topic, Partition: source.Partition, Offset: delivery.Records[0].Offset}
}

func (s *slot) handleRecord(ctx context.Context, source *wire.Source, record *wire.Record) (result callResult) {
	if s.tracer != nil {
		var endSpan func(error)
		ctx, endSpan = s.tracer.Process(ctx, newTracingMessage(source, record))
		defer func() { endSpan(result.err) }()
	}
	defer recoverPanic(&result.err)

	results, err := s.handler.HandleRecord(ctx, source, record, s.resultBuffer[:0])
	if err != nil {
		return callResult{err: s.wrapTimeoutError(ctx, err)}
	}
	result = s.encoder.encodeResults(ctx, source, record, results)
	clear(results)
	s.resultBuffer = results
	return result
}

func (s *slot) handleBatch(ctx context.Context, delivery wire.Delivery) {
	var err error
	if s.tracer != nil {
		messages := make([]tracing.Message, len(delivery.Records))
		for i := range messages {
			messages[i] = newTracingMessage(&delivery.Sources[delivery.Records[i].Source], &delivery.Records[i])
		}
		var endSpan func(error)
		ctx, endSpan = s.tracer.Process(ctx, messages...)
		defer func() { endSpan(err) }()
	}

	var replies []Reply
	func() {
		defer recoverPanic(&err)
		replies, err = s.handler.HandleBatch(ctx, delivery)
	}()
	if err == nil && len(replies) != len(delivery.Records) {
		err = fmt.Errorf("the handler returned %d replies for %d records", len(replies), len(delivery.Records))
	}
	for i := range delivery.Records {
		var result callResult
		switch delivered := &delivery.Records[i]; {
		case err != nil:
			result = callResult{err: s.wrapTimeoutError(ctx, err), wholeBatch: len(delivery.Records) > 1}
		case replies[i].Err != nil:
			result = callResult{err: s.wrapTimeoutError(ctx, replies[i].Err), wholeBatch: len(delivery.Records) > 1 && errors.Is(replies[i].Err, record.ErrBatchFailed)}
		default:
			result = s.encoder.encodeResults(ctx, &delivery.Sources[delivered.Source], delivered, replies[i].Results)
		}
		s.callResults = append(s.callResults, result)
	}
}

// resetBuffers drops the references to the last call group's results, so that an idle
// slot retains none.
func (s *slot) resetBuffers() {
	clear(s.callResults)
	s.callResults = s.callResults[:0]
	s.encoder.reset()
}

// recoverPanic stores a panic in *err as a failure. It must be deferred.
func recoverPanic(err *error) {
	if recovered := recover(); recovered != nil {
		*err = fmt.Errorf("panic: %v\n%s", recovered, debug.Stack())
	}
}

// wrapTimeoutError converts err to a timeout if ctx's deadline has passed, unless err
// is record.ErrUnavailable.
func (s *slot) wrapTimeoutError(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && !errors.Is(err, record.ErrUnavailable) {
		return newTimeoutError(s.timeout, err)
	}
	return err
}

var errTimedOut = errors.New("timed out")

// newTimeoutError includes cause as text only, because a timeout is a failure whatever
// the class of cause.
func newTimeoutError(timeout time.Duration, cause error) error {
	if cause == nil || cause.Error() == context.DeadlineExceeded.Error() {
		return fmt.Errorf("%w after %v", errTimedOut, timeout)
	}
	return fmt.Errorf("%w after %v: %s", errTimedOut, timeout, cause.Error())
}

func newTracingMessage(source *wire.Source, record *wire.Record) tracing.Message {
	return tracing.Message{
		Topic: source.Topic, Partition: source.Partition, Offset: record.Offset, Headers: record.Headers,
		IdempotencyPrefix: source.IdempotencyPrefix,
	}
}
