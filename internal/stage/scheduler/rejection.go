package scheduler

import (
	"cmp"
	"time"
)

// maxHeldProbeInterval is the time between calls for held records while no record
// succeeds, unless Config.BackoffMax is shorter.
const maxHeldProbeInterval = 5 * time.Second

// maxHeldRejectionCount is the number of rejections, each after a new success, at which a held
// record is dead-lettered regardless of the others.
const maxHeldRejectionCount = 4

// A streakCounter counts dead letters until a call that was sent after the last one succeeds.
type streakCounter struct {
	count    int
	sequence uint64 // sequence is Scheduler.sequence at the last dead letter.
}

func (c *streakCounter) increment(sequence uint64) { c.count, c.sequence = c.count+1, sequence }

func (c *streakCounter) observeSuccess(callSequence uint64) {
	if callSequence > c.sequence {
		c.count = 0
	}
}

// rejectionHistory is the stage-wide state behind Config.MaxConsecutiveRejections.
type rejectionHistory struct {
	deadLetters      streakCounter // deadLetters counts all rejected records that were dead-lettered.
	repeated         streakCounter // repeated counts those that were rejected again after a success.
	lastDeadLetterAt time.Time
	// disconnectedStreak sums the rejectionStreak of the workers that disconnected since the
	// last success.
	disconnectedStreak int
}

func (h *rejectionHistory) observeSuccess(callSequence uint64) {
	h.deadLetters.observeSuccess(callSequence)
	h.repeated.observeSuccess(callSequence)
	h.disconnectedStreak = 0
}

// applyRejection dead-letters queue's rejected head, or holds it if the handler may be
// rejecting every record. wasHeld says that its previous rejection was held.
func (s *Scheduler) applyRejection(queue *keyQueue, o Outcome, wasHeld bool) {
	t, w := queue.head().retry, queue.owner
	// After a rejection with a Cause or an unknown outcome, another call could repeat an effect.
	isFinal := o.Cause != "" || o.OutcomeUnknown || o.ResultRefused || wasHeld && s.admitHeldRejection(queue)
	if !isFinal {
		w.rejectionStreak = cmp.Or(o.RejectionStreak, w.rejectionStreak+1)
		if o.RejectionStreak > 0 {
			// The worker has accounted for the calls that are in flight.
			w.rejectionSequence = s.sequence
		}
	}
	if isFinal || !s.exceedsRejectionLimit(w) {
		s.rejections.deadLetters.increment(s.sequence)
		s.rejections.lastDeadLetterAt = s.now
		t.pendingDeadLetter = &DeadLetter{Cause: cmp.Or(o.Cause, CauseRejected), Error: o.Error}
		return
	}
	t.isHeld, t.retryAt = true, time.Time{}
	s.heldProbeAt = s.now.Add(min(maxHeldProbeInterval, s.config.BackoffMax))
}

// admitHeldRejection reports whether another rejection of queue's held head is final.
func (s *Scheduler) admitHeldRejection(queue *keyQueue) bool {
	t, history, limit := queue.head().retry, &s.rejections, s.config.MaxConsecutiveRejections
	if queue.owner.successes.sentAt <= t.lastErrorSequence {
		// No call has succeeded since. With few keys, a run of invalid records could explain
		// that, and a dead letter lets the key's next record test the handler.
		interval := min(canaryInterval, cmp.Or(s.config.StuckAfter, canaryInterval))
		return s.queueCount <= limit && len(queue.entries) > 1 && (history.deadLetters.count < 2*limit || s.now.Sub(history.lastDeadLetterAt) >= interval)
	}
	// Only a few repeated rejections in a row are final, because the handler may have started
	// to reject every record again.
	t.heldRejectionCount++
	isFinal := t.heldRejectionCount >= maxHeldRejectionCount || history.repeated.count < limit
	if isFinal {
		history.repeated.increment(s.sequence)
	}
	return isFinal
}

// exceedsRejectionLimit reports whether w's streak exceeds Config.MaxConsecutiveRejections,
// or the sum over all workers exceeds twice that.
func (s *Scheduler) exceedsRejectionLimit(w *Worker) bool {
	limit, sum := s.config.MaxConsecutiveRejections, s.rejections.disconnectedStreak
	for _, other := range s.workers {
		sum += other.rejectionStreak
	}
	return limit > 0 && (w.rejectionStreak > limit || sum > 2*limit)
}

// peekReleasedQueue returns a held queue if w has completed a record that was sent after it
// was held, or nil.
func (s *Scheduler) peekReleasedQueue(w *Worker) *keyQueue {
	if queue := s.heldQueues.peek(); queue != nil && w.successes.sentAt > queue.head().retry.lastErrorSequence {
		return queue
	}
	return nil
}

// peekHeldProbe returns the least recently tried held queue if a probe is due, or nil.
func (s *Scheduler) peekHeldProbe() *keyQueue {
	if s.heldQueues.len() > 0 && s.now.Before(s.heldProbeAt) {
		s.scheduleWakeup(s.heldProbeAt)
		return nil
	}
	return s.heldQueues.peek()
}
