package scheduler

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"
)

// settleGracePeriod is the time allowed for an outcome to arrive after a call's timeout.
const settleGracePeriod = 5 * time.Second

// SubscriptionOptions are what a worker declares when it opens a stream. All must be positive.
type SubscriptionOptions struct {
	Slots    int
	Batch    int
	MaxBytes int64
	Timeout  time.Duration
	// HasStep is set by the stage if deliveries pass through its step before they
	// are sent. The stage must then call FinishStep for each delivery.
	HasStep bool
	// ReportsStarts says that the stage calls MarkStarted for the worker's calls under a rate
	// limit. Otherwise each call is assumed to start when its record is sent.
	ReportsStarts bool
}

// A Worker is the scheduler's state for one worker connection.
type Worker struct {
	Name string
	// MeanWaitTime is how long the worker reports holding a delivery outside its calls.
	MeanWaitTime time.Duration

	options    SubscriptionOptions
	depth      int
	credit     int
	streamOpen bool

	deliveries         map[uint64]*delivery
	cachedDelivery     *delivery // cachedDelivery is the last result of findDelivery; consecutive outcomes usually share it.
	deliveryInStep     *delivery // deliveryInStep is the delivery that is in the stage's step, or nil.
	lastDeliveryNumber uint64
	inFlight           int
	inFlightBytes      int64
	outOfOrderBytes    int64        // outOfOrderBytes is the size of the results that wait for an earlier record's outcome.
	followerQueues     keyQueueHeap // followerQueues holds the owned queues that can send a follower, longest first.
	suspectCount       int          // suspectCount counts the crash suspects in flight.
	isolated           bool         // isolated is true while the worker is running a crash suspect alone.

	doneCount           int64
	successes           successSequence
	consecutiveFailures int
	firstErrorCount     int // firstErrorCount counts the records that have had their first error since the last Done.
	rejectionStreak     int
	rejectionSequence   uint64 // The success of a call sent after rejectionSequence resets rejectionStreak.
	lastError           string

	sinkBusyAt    time.Time
	closeDeadline time.Time
	closing       bool
	closedByStage bool // closedByStage means that the disconnect does not increment the crashCount of the worker's records.
}

// Connect adds a worker. It receives no delivery until Subscribe and Grant.
func (s *Scheduler) Connect() *Worker {
	w := &Worker{depth: 1, deliveries: map[uint64]*delivery{}, followerQueues: keyQueueHeap{kind: lengthHeap}}
	s.workers = append(s.workers, w)
	return w
}

// Subscribe opens w's stream, with no credit. It returns false if w is closing or has
// cancelled a stream.
func (s *Scheduler) Subscribe(w *Worker, options SubscriptionOptions) bool {
	if w.closing || !w.closeDeadline.IsZero() {
		return false
	}
	s.slotCount += options.Slots - w.options.Slots
	options.MaxBytes = min(options.MaxBytes, s.config.Buffer)
	w.options, w.streamOpen, w.credit = options, true, 0
	return true
}

// Grant adds credit to w's stream, if it has one.
func (s *Scheduler) Grant(w *Worker, n int) {
	if w.streamOpen {
		w.credit = min(w.credit+n, math.MaxInt32)
	}
}

// SetDepth sets how many of w's deliveries may hold records of one key.
func (s *Scheduler) SetDepth(w *Worker, depth int) {
	if !s.config.NoFollowers {
		w.depth = max(depth, 1)
	}
}

// FinishStep records that w's latest delivery has left the step. Its timeout starts now,
// and the next delivery may enter the step. The result is false if w has no open stream to
// send it on.
func (s *Scheduler) FinishStep(w *Worker) bool {
	w.deliveryInStep.sentAt, w.deliveryInStep.recalledAt = s.now, time.Time{}
	w.deliveryInStep = nil
	return w.streamOpen
}

// MarkSinkBusy records that w is waiting for Kafka, so that CheckTimeouts does not close
// it.
func (s *Scheduler) MarkSinkBusy(w *Worker) { w.sinkBusyAt = s.now }

// Recall completes w's stream, if it has one, and discards its unused credit.
func (s *Scheduler) Recall(w *Worker) {
	if w.streamOpen {
		s.actions.Recalls = append(s.actions.Recalls, w)
	}
	s.endStream(w)
}

// RecallAll recalls every worker that holds a record.
func (s *Scheduler) RecallAll() {
	for _, w := range s.workers {
		if w.inFlight > 0 {
			s.Recall(w)
		}
	}
}

// Cancel records that w cancelled its stream. It may have discarded deliveries in transit,
// which are requeued only when its connection closes, within Config.Drain.
func (s *Scheduler) Cancel(w *Worker) {
	s.endStream(w)
	w.closeDeadline = s.now.Add(s.config.Drain)
}

func (s *Scheduler) endStream(w *Worker) {
	w.streamOpen, w.credit = false, 0
	if s.isolationWorker == w {
		s.isolationWorker = nil
	}
}

// CloseWorkersWithRecords closes every worker that holds a record.
func (s *Scheduler) CloseWorkersWithRecords(reason string) {
	for _, w := range s.workers {
		if w.inFlight > 0 {
			s.closeWorker(w, reason)
		}
	}
}

func (s *Scheduler) closeWorker(w *Worker, reason string) {
	if !w.closing {
		w.closing, w.closedByStage = true, true
		s.endStream(w)
		s.actions.Closes = append(s.actions.Closes, Close{w, reason})
	}
}

// BeginDisconnect stops deliveries to w, whose connection has ended. Its records
// stay assigned to it until Disconnect.
func (s *Scheduler) BeginDisconnect(w *Worker) {
	s.endStream(w)
	w.closing = true
}

// Disconnect removes w and requeues its unsettled records. Unless the disconnect is
// graceful or was caused by the stage, it increments each record's crashCount.
func (s *Scheduler) Disconnect(w *Worker, graceful bool) {
	s.BeginDisconnect(w)
	kind := lost
	if graceful || w.closedByStage {
		kind = Returned
	}
	for _, number := range slices.Sorted(maps.Keys(w.deliveries)) {
		d := w.deliveries[number]
		outcome := Outcome{Kind: kind, OutcomeUnknown: true, Error: "the worker's connection was lost while it held this record"}
		if d == w.deliveryInStep {
			outcome = Outcome{Kind: Returned}
		}
		for _, e := range d.entries {
			if e != nil {
				outcome.ID = e.id
				s.Settle(w, outcome)
			}
		}
	}
	s.rejections.disconnectedStreak += w.rejectionStreak
	s.slotCount -= w.options.Slots
	s.workers = slices.DeleteFunc(s.workers, func(other *Worker) bool { return other == w })
}

// CheckTimeouts recalls or closes workers that have exceeded a timeout. Call it a few times
// per second.
//
// A delivery older than the call timeout may still be queued at the worker, so the worker
// is recalled first. It then holds only started calls, and is closed if those exceed the
// timeout too.
func (s *Scheduler) CheckTimeouts() {
	for _, w := range s.workers {
		if !w.closeDeadline.IsZero() && (w.inFlight == 0 || s.now.After(w.closeDeadline)) {
			s.closeWorker(w, "the worker cancelled its stream")
		}
		d := w.findOldestDelivery()
		if d == nil || d == w.deliveryInStep {
			continue
		}
		timeout := w.options.Timeout + settleGracePeriod
		switch {
		case d.recalledAt.IsZero():
			if s.now.Sub(d.sentAt) > timeout {
				for _, held := range w.deliveries {
					held.recalledAt = s.now
				}
				s.Recall(w)
			}
		case !w.closing && s.now.Sub(d.recalledAt) > timeout && s.now.Sub(w.sinkBusyAt) > settleGracePeriod:
			s.closeWorker(w, fmt.Sprintf("the worker did not settle delivery %d within %v (--timeout %v)", d.number, 2*timeout, w.options.Timeout))
			w.closedByStage = false
		}
	}
}

// IsIdle reports whether w has neither a stream nor a record.
func (w *Worker) IsIdle() bool { return !w.streamOpen && w.inFlight == 0 }

// HasRecords reports whether w holds an unsettled record.
func (w *Worker) HasRecords() bool { return w.inFlight > 0 }

// IsClosing reports whether w's connection is closing or closed, and Disconnect is pending.
func (w *Worker) IsClosing() bool { return w.closing }

func (w *Worker) findOldestDelivery() *delivery {
	var oldest *delivery
	for _, d := range w.deliveries {
		if oldest == nil || d.number < oldest.number {
			oldest = d
		}
	}
	return oldest
}
