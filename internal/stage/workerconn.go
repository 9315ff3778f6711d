package stage

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/internal/transport"
	"github.com/weirbridge/weir/internal/wire"
	"github.com/weirbridge/weir/internal/wire/weirpb"
)

const (
	maxCallSamples  = 256
	maxDeferredAcks = 1024
	maxNameBytes    = 256
	maxSinkBytes    = 64 << 10
	// resultItemOverhead is the memory that a queued result or header uses in addition
	// to its bytes.
	resultItemOverhead = 240
)

// A workerConn is one worker's connection. It implements transport.Responder.
type workerConn struct {
	server     *workerServer
	dispatcher *dispatcher
	log        *zap.Logger
	peer       *transport.Peer

	// The dispatcher's lock guards these fields.
	worker        *scheduler.Worker
	connectedAt   time.Time
	stream        *transport.Stream
	callTimeout   time.Duration
	subscription  *weirpb.Subscribe // subscription is nil until the worker subscribes.
	vitals        *weirpb.Vitals    // vitals is nil until the worker sends vitals.
	callDurations status.Histogram
	// deferredAcks acknowledge the Settles that arrived while the write queue exceeded
	// its soft limit.
	deferredAcks []func()

	stepGoroutines sync.WaitGroup

	sourceBuffer []*scheduler.Source // sourceBuffer is used only by the transport's writing goroutine.
	// lastEncoded is the number of the last delivery to leave the send queue. Outcomes
	// with a higher number are ignored: the worker cannot have received those
	// deliveries, and accepting them would let the send queue grow without bound.
	lastEncoded atomic.Uint64
}

func (c *workerConn) newNameField() zap.Field {
	return zap.String("worker", text.Sanitize(c.worker.Name, 0))
}

func (c *workerConn) Subscribe(stream *transport.Stream, request []byte, credit int) error {
	subscription := new(weirpb.Subscribe)
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(request, subscription); err != nil {
		return fmt.Errorf("the request is not a weir.v1.Subscribe: %w", err)
	}
	options := scheduler.SubscriptionOptions{
		Slots: int(max(subscription.Slots, 1)), Batch: int(max(subscription.Batch, 1)),
		MaxBytes: int64(cmp.Or(subscription.MaxBytes, wire.DefaultMaxBytes)),
		Timeout:  cmp.Or(time.Duration(subscription.TimeoutMs)*time.Millisecond, wire.DefaultTimeout),
		HasStep:  c.server.step != nil, ReportsStarts: subscription.ReportsStarts,
	}
	if options.Slots > wire.MaxSlots || options.Batch > wire.MaxBatch || options.Timeout > wire.MaxTimeout || len(subscription.Worker) > maxNameBytes || len(subscription.Sink) > maxSinkBytes {
		return fmt.Errorf("a worker may have at most %d slots, batches of %d, a timeout of %v, a name of %d bytes and a sink of %d bytes", wire.MaxSlots, wire.MaxBatch, wire.MaxTimeout, maxNameBytes, maxSinkBytes)
	}

	var err error
	c.dispatcher.Update(func() {
		if err = c.server.validateSinkLocked(c, subscription); err != nil {
			c.server.sampledLog.Warn("refused a worker", zap.Stringer("from", c.peer.Address()), zap.String("cause", text.Sanitize(err.Error(), 0)))
			return
		}
		if !c.dispatcher.scheduler.Subscribe(c.worker, options) {
			return // The connection is closing.
		}
		if c.subscription == nil {
			c.worker.Name = cmp.Or(subscription.Worker, c.worker.Name)
			c.log.Info("worker connected", c.newNameField(), zap.Int("slots", options.Slots))
		}
		c.stream, c.subscription, c.callTimeout = stream, subscription, options.Timeout
		c.dispatcher.group.evaluateScheduleLocked(c.dispatcher)
		c.grantCreditLocked(credit)
	})
	return err
}

func (c *workerConn) Request(credit int) { c.dispatcher.Update(func() { c.grantCreditLocked(credit) }) }

func (c *workerConn) grantCreditLocked(credit int) {
	c.dispatcher.scheduler.Grant(c.worker, credit)
	c.dispatcher.consumer.EnableFetchLocked()
	if entry := c.log.Check(zap.DebugLevel, "credit"); entry != nil {
		entry.Write(c.newNameField(), zap.Int("n", credit))
	}
}

func (c *workerConn) Cancel() {
	c.dispatcher.Update(func() { c.dispatcher.scheduler.Cancel(c.worker) })
}

func (c *workerConn) Settle(request []byte, acknowledge func()) error {
	settle, err := wire.ParseSettle(request)
	if err != nil {
		return err
	}
	d, lastEncoded := c.dispatcher, c.lastEncoded.Load()
	d.Update(func() {
		if settle.Recall {
			d.scheduler.Recall(c.worker)
		}
		if settle.Vitals != nil {
			c.applyVitalsLocked(settle.Vitals)
		}
		for _, id := range settle.Started {
			d.scheduler.MarkStarted(c.worker, id)
		}
		for _, id := range settle.Done {
			if wire.DeliveryNumber(id) <= lastEncoded {
				d.scheduler.Settle(c.worker, scheduler.Outcome{ID: id, Kind: scheduler.Done})
			}
		}

		// Deferring the acknowledgement stops a worker that waits for it. If a worker
		// does not wait, its results are discarded past the hard limit, and the records
		// are redelivered.
		discardResults, hasResults := len(c.deferredAcks) > 0 && d.writes.exceedsHardLimit(), false
		for outcome := range settle.Outcomes() {
			if discardResults && outcome.Results != nil {
				outcome.Kind, outcome.OutcomeUnknown = weirpb.Outcome_KIND_RETURNED, true
			}
			if wire.DeliveryNumber(outcome.ID) <= lastEncoded {
				d.scheduler.Settle(c.worker, c.convertOutcomeLocked(&outcome))
			}
			hasResults = hasResults || outcome.Results != nil
		}
		if hasResults && d.writes.exceedsSoftLimit() && len(c.deferredAcks) < maxDeferredAcks {
			c.deferredAcks = append(c.deferredAcks, acknowledge)
		} else {
			acknowledge()
		}
	})
	return nil
}

var outcomeKinds = [...]scheduler.Kind{
	weirpb.Outcome_KIND_DONE:        scheduler.Done,
	weirpb.Outcome_KIND_REJECTED:    scheduler.Rejected,
	weirpb.Outcome_KIND_UNAVAILABLE: scheduler.Unavailable,
	weirpb.Outcome_KIND_FAILED:      scheduler.Failed,
	weirpb.Outcome_KIND_RETURNED:    scheduler.Returned,
}

func (c *workerConn) convertOutcomeLocked(received *wire.Outcome) scheduler.Outcome {
	outcome := scheduler.Outcome{ID: received.ID, Kind: outcomeKinds[received.Kind]}
	switch {
	case outcome.Kind != scheduler.Done:
		outcome.Error = wire.Truncate(string(received.Error[:min(len(received.Error), wire.MaxErrorBytes)]), wire.MaxErrorBytes)
		outcome.WholeBatch, outcome.Conflict, outcome.ResultRefused = received.WholeBatch, received.Conflict, received.ResultRefused
		outcome.HandlerCrashed = received.HandlerCrashed && (received.Kind == weirpb.Outcome_KIND_UNAVAILABLE || received.Kind == weirpb.Outcome_KIND_FAILED)
		outcome.RejectionStreak = int(min(received.RejectionStreak, math.MaxInt32))
		// A call whose results are too large has taken effect.
		outcome.OutcomeUnknown = received.OutcomeUnknown || received.TooLarge
		outcome.RetryAfter = min(time.Duration(received.RetryAfterMs)*time.Millisecond, wire.MaxRetryAfter)
		if received.TooLarge {
			outcome.Cause = scheduler.CauseTooLarge
		}
	case received.Results != nil && c.server.config.Sink != "":
		outcome.Results = scheduler.Results{Encoded: received.Results, Bytes: int64(len(received.Results) + resultItemOverhead*received.Items)}
		if err := c.checkResultSizeLocked(outcome); err != nil {
			return scheduler.Outcome{ID: received.ID, Kind: scheduler.Rejected, Cause: newResultDeadLetter(err).Cause, Error: err.Error(), OutcomeUnknown: true}
		}
	}
	return outcome
}

// checkResultSizeLocked detects oversized results before the record is settled. A dead
// letter that cannot be written then blocks only its own key, not the write batch.
func (c *workerConn) checkResultSizeLocked(outcome scheduler.Outcome) error {
	writer, routes := c.server.output.writer, &c.server.output.routes
	source, body := c.worker.LookupRecord(outcome.ID)
	if source == nil || outcome.Results.Bytes+2*int64(len(body)+len(source.Topic)) < int64(writer.MaxMessageBytes(routes.GetTopic(source.Topic))) {
		return nil
	}
	content := wire.ParseBody(body)
	_, err := appendResults(nil, writer, &sink.Builder{Routes: *routes}, source, &content, outcome.Results)
	return err
}

func (c *workerConn) applyVitalsLocked(vitals *weirpb.Vitals) {
	for _, micros := range vitals.CallMicros[:min(len(vitals.CallMicros), maxCallSamples)] {
		duration := time.Duration(micros) * time.Microsecond
		c.server.callDurations.Observe(duration)
		c.callDurations.Observe(duration)
	}
	vitals.CallMicros = nil
	vitals.HandlerError, vitals.SinkError = wire.Truncate(vitals.HandlerError, wire.MaxErrorBytes), wire.Truncate(vitals.SinkError, wire.MaxErrorBytes)
	c.vitals = vitals
	c.dispatcher.scheduler.SetDepth(c.worker, int(min(vitals.Depth, wire.MaxDepth)))
	c.worker.MeanWaitTime = time.Duration(vitals.WaitMicros) * time.Microsecond
	// A sink wait under 1 s cannot be the cause of an overdue outcome.
	if vitals.SinkWaitMs >= 1000 && c.subscription.GetSink() != "" {
		c.dispatcher.scheduler.MarkSinkBusy(c.worker)
	}
}

// Closed returns the worker's records to the scheduler, once the worker can no longer
// write their results.
func (c *workerConn) Closed(cause error) {
	d, isGraceful := c.dispatcher, errors.Is(cause, transport.ErrPeerClosed)
	var wasIdle, mayWrite bool
	d.Update(func() {
		wasIdle = c.worker.IsIdle()
		d.scheduler.BeginDisconnect(c.worker)
		mayWrite = !isGraceful && c.subscription.GetSink() != "" && c.worker.HasRecords()
	})
	if mayWrite {
		c.peer.WaitForWriteWindow()
	}
	d.Update(func() {
		const lostMessage = "lost a worker; its records will be handled again"
		switch {
		case c.subscription == nil || d.consumer.IsStoppingLocked():
		case isGraceful || wasIdle: // Standard RSocket clients cannot send a close frame.
			c.log.Info("worker left", c.newNameField())
		case transport.IsConnectionClosed(cause):
			c.log.Warn(lostMessage, c.newNameField(), zap.String("cause", "the worker closed the connection"))
		default:
			c.log.Warn(lostMessage, c.newNameField(), zap.String("cause", text.Sanitize(cause.Error(), 300)))
		}
		d.scheduler.Disconnect(c.worker, isGraceful)
		delete(d.connections, c.worker)
	})
	c.stepGoroutines.Wait()
}
