package stage

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/transport"
	"github.com/weirbridge/weir/internal/wire"
)

// sendThroughStep applies the step to a delivery and sends what remains. It has its
// own goroutine, so that a slow step delays no Settled or COMPLETE frame.
func (c *workerConn) sendThroughStep(stream *transport.Stream, items []scheduler.Item, isolated bool, timeout time.Duration) {
	kept, outcomes := c.server.step.applyToDelivery(c.peer.Context(), items, timeout)
	c.dispatcher.Update(func() {
		if isOpen := c.dispatcher.scheduler.FinishStep(c.worker); !isOpen || c.stream != stream {
			// The stream was completed or the connection ended during the step.
			for _, item := range kept {
				outcomes = append(outcomes, scheduler.Outcome{ID: item.ID, Kind: scheduler.Returned})
			}
			kept = nil
		}
		c.settleUnsentLocked(stream, outcomes, len(kept) == 0)
		if len(kept) > 0 {
			c.queueDeliveryLocked(kept, isolated)
		}
	})
}

// A stepRunner calls the stage's Step. The ctx of each method is the context of the
// worker's connection.
type stepRunner struct {
	step Step
	// semaphore allows one call at a time, because a Step need not be safe for concurrent use.
	semaphore chan struct{}
}

// applyToDelivery returns the items to send, and an outcome for each of the others.
func (r *stepRunner) applyToDelivery(ctx context.Context, items []scheduler.Item, timeout time.Duration) (kept []scheduler.Item, outcomes []scheduler.Outcome) {
	unsent := map[uint64]bool{}
	dropped := map[uint64]uint64{} // dropped maps the ID of each dropped item to its After.
	keptBytes, startedAt := 0, time.Now()
	for _, item := range items {
		if predecessor, found := dropped[item.After]; found {
			item.After = predecessor
		}
		outcome := scheduler.Outcome{Kind: scheduler.Returned}
		if !unsent[item.After] && (len(kept)+len(outcomes) == 0 || time.Since(startedAt) < timeout) {
			item.Body, outcome = r.applyToRecord(ctx, item, timeout)
		}
		if outcome.Kind == 0 && len(kept) > 0 && keptBytes+len(item.Body) > wire.MaxRecordBytes {
			outcome.Kind = scheduler.Returned // The step made the delivery too large.
		}
		switch outcome.Kind {
		case 0:
			kept, keptBytes = append(kept, item), keptBytes+len(item.Body)
			continue
		case scheduler.Dropped:
			dropped[item.ID] = item.After
		default:
			unsent[item.ID] = true
		}
		outcome.ID = item.ID
		outcomes = append(outcomes, outcome)
	}
	return kept, outcomes
}

// applyToRecord returns the body to send, or else an outcome that has a Kind.
func (r *stepRunner) applyToRecord(ctx context.Context, item scheduler.Item, timeout time.Duration) ([]byte, scheduler.Outcome) {
	content := wire.ParseBody(item.Body)
	keep, err := r.callStep(ctx, toWireSource(item.Source), &content, timeout)
	if err != nil {
		outcome := scheduler.Outcome{Kind: scheduler.Failed, Error: wire.Truncate("the stage's step: "+err.Error(), wire.MaxErrorBytes)}
		if errors.Is(err, record.ErrUnavailable) {
			outcome.Kind, outcome.RetryAfter = scheduler.Unavailable, record.GetRetryAfter(err)
		} else if errors.Is(err, record.ErrRejected) {
			outcome.Kind, outcome.Cause = scheduler.Rejected, scheduler.CauseRejected
		}
		return nil, outcome
	}
	if !keep {
		return nil, scheduler.Outcome{Kind: scheduler.Dropped}
	}
	body := content.AppendBody(nil)
	if len(body) > wire.MaxRecordBytes {
		return nil, newOversizedOutcome(body)
	}
	return body, scheduler.Outcome{}
}

// callStep runs the step in its own goroutine, so that a call that hangs blocks only
// later calls. That goroutine outlives the stage only if the step ignores its context.
func (r *stepRunner) callStep(ctx context.Context, source wire.Source, content *wire.Content, timeout time.Duration) (keep bool, err error) {
	select {
	case r.semaphore <- struct{}{}:
	case <-ctx.Done():
		return false, record.ErrUnavailable
	case <-time.After(timeout):
		return false, fmt.Errorf("%w: an earlier call has not returned", record.ErrUnavailable)
	}

	callCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	type stepResult struct {
		keep bool
		err  error
	}
	results := make(chan stepResult, 1)
	go func() {
		var result stepResult
		defer func() {
			if recovered := recover(); recovered != nil {
				result.err = fmt.Errorf("panic: %v", recovered)
			}
			<-r.semaphore
			results <- result
		}()
		result.keep, result.err = r.step(callCtx, source, content)
	}()
	select {
	case result := <-results:
		if ctx.Err() == nil {
			return result.keep, result.err
		}
	case <-callCtx.Done():
	}
	if ctx.Err() != nil {
		return false, record.ErrUnavailable // The connection ended, which must not count as a failed attempt.
	}
	return false, fmt.Errorf("timed out after %v", timeout)
}
