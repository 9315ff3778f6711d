package worker

import (
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/transport"
	"github.com/weirbridge/weir/internal/wire"
	"github.com/weirbridge/weir/internal/wire/weirpb"
	"github.com/weirbridge/weir/internal/worker/jobqueue"
)

// serveConnection runs client until its connection ends, and returns the cause. It calls
// onAccepted once, on the calling goroutine, if the stage accepts the subscription.
func (w *worker) serveConnection(client *transport.Client, address string, onAccepted func()) error {
	c := &connection{address: address, client: client}
	c.jobs = jobqueue.NewConnection(c, func(id uint64) {
		w.queueOutcome(c, &weirpb.Outcome{Id: id, Kind: weirpb.Outcome_KIND_RETURNED})
	})
	w.update(func() {
		w.connections = append(w.connections, c)
		if c.closing = w.draining; c.closing {
			client.Close()
		}
	})
	err := client.Run(&requester{worker: w, connection: c, onAccepted: onAccepted})
	// The contexts of c's running calls have ended, and sinkQueue drops c's results before the next write.
	w.update(func() {
		c.closed = true
		w.jobs.Recall(c.jobs)
		w.resultBytes -= c.unackedBytes
		w.connections = slices.DeleteFunc(w.connections, func(other *connection) bool { return other == c })
	})
	return err
}

// A requester applies one stage's messages to the worker. It implements transport.Requester.
type requester struct {
	worker     *worker
	connection *connection
	decoder    wire.Decoder
	onAccepted func() // onAccepted is nil once it has been called.
}

func (r *requester) Payload(data []byte) error {
	delivery, err := r.decoder.Decode(data)
	if err != nil {
		return err
	}
	r.worker.update(func() { r.worker.addDelivery(r.connection, delivery) })
	return nil
}

func (r *requester) Completed() {
	w, c := r.worker, r.connection
	w.update(func() {
		c.subscribed, c.credit, c.recalling, c.recallSent = false, 0, false, false
		w.jobs.Recall(c.jobs)
	})
}

func (r *requester) Settled() {
	w, c := r.worker, r.connection
	var subscribed bool
	w.update(func() {
		if settle := c.acknowledgeSettle(); settle.doneCount > 0 {
			w.estimator.ObserveAck(w.now.Sub(settle.oldestDoneAt))
			w.resultBytes -= len(settle.results)
		}
		subscribed = c.subscribed
	})
	if r.onAccepted != nil && subscribed {
		r.onAccepted()
		r.onAccepted = nil
	}
}

func (w *worker) addDelivery(c *connection, delivery wire.Delivery) {
	c.credit--
	c.reportsStarts = delivery.ReportStarts
	w.estimator.ObserveDelivery(len(delivery.Records))
	if c.recalling || w.draining {
		c.jobs.ReturnDelivery(delivery)
		return
	}
	w.jobs.Add(c.jobs, delivery, w.now)
	if delivery.Alone {
		// If this record crashes the process, no other stage may count the crash against its records.
		for _, other := range w.connections {
			if other != c {
				w.recallJobs(other)
			}
		}
	}
}

// recallJobs returns c's records that have not started, and asks the stage to cancel c's credit.
func (w *worker) recallJobs(c *connection) {
	c.recalling = c.subscribed
	w.jobs.Recall(c.jobs)
}

func (w *worker) recallAllJobs() {
	for _, c := range w.connections {
		w.recallJobs(c)
	}
}

// queueOutcome queues an outcome other than done for c's next Settle.
func (w *worker) queueOutcome(c *connection, outcome *weirpb.Outcome) {
	if c.closed {
		return
	}
	c.outcomes = append(c.outcomes, outcome)
	switch outcome.Kind {
	case weirpb.Outcome_KIND_REJECTED:
		w.totals.Rejected++
	case weirpb.Outcome_KIND_UNAVAILABLE:
		w.totals.Unavailable++
	case weirpb.Outcome_KIND_FAILED:
		w.totals.Failed++
	case weirpb.Outcome_KIND_RETURNED:
		w.totals.Returned++
	}
}

func (w *worker) buildVitals() *weirpb.Vitals {
	unwrittenCount, wait := w.sinkQueue.getBacklog(w.now)
	vitals := &weirpb.Vitals{
		Limit: uint32(w.limit.Value()), Running: uint32(w.runningCount), Depth: uint32(w.estimator.FollowerDepth()),
		Unwritten: uint32(unwrittenCount), SinkWaitMs: uint32(wait.Milliseconds()), SinkFull: w.sinkFull,
		WaitMicros: uint32(min(w.estimator.MeanWaitTime(), time.Hour).Microseconds()),
	}
	if w.limit.Value() < w.config.Concurrency {
		vitals.HandlerError = w.handlerError
	}
	if unwrittenCount > 0 {
		vitals.SinkError = wire.Truncate(w.sinkQueue.writer.LastError(), wire.MaxErrorBytes)
	}
	return vitals
}
