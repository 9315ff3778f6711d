package scheduler

import (
	"cmp"
	"slices"
	"time"
)

// With Config.HoldFailures, a record that would be dead-lettered stays at the head of its
// queue, with its pendingDeadLetter, until an operator retries or skips it. Without it,
// only the records that holdsFilterError selects are held.

// holdExpiryInterval is the time between checks for held records that are about to expire.
const holdExpiryInterval = time.Second

// holdTable holds the queues whose head waits for an operator.
type holdTable struct {
	queues        keyQueueHeap // queues is ordered by the head's firstFailureAt.
	expiryCheckAt time.Time
}

// isOnHold reports whether queue's head waits for an operator.
func (s *Scheduler) isOnHold(queue *keyQueue) bool {
	return queue.heapPositions[stateHeap].heap == &s.holds.queues
}

// isDeadLetterCertain reports whether e has a pendingDeadLetter for which it is not on hold.
func (e *entry) isDeadLetterCertain() bool {
	return e.hasPendingDeadLetter() && e.retry.pendingDeadLetter.Cause != e.retry.holdCause
}

// holdOrDeadLetter applies the pendingDeadLetter of queue's head.
func (s *Scheduler) holdOrDeadLetter(queue *keyQueue) {
	e := queue.head()
	t, letter := e.retry, e.retry.pendingDeadLetter
	s.restoreOriginalValue(e)
	if !s.config.HoldFailures && !s.holdsFilterError(queue.partition, e) || letter.isNeverHeld() {
		s.enqueueDeadLetters(queue)
		return
	}
	t.holdCause, t.retryAt = letter.Cause, time.Time{}
	if t.resolution != nil {
		t.resolution.heldLetter, t.resolution = letter, nil
	}
	queue.removeFromHeap(lengthHeap)
	s.holds.queues.put(queue, int64(t.firstFailureAt.Sub(s.epoch)))
}

// HoldWrite reports that the sink topic refuses the results of a Write with BlocksKey. Its
// record is held for letter's cause.
func (s *Scheduler) HoldWrite(write Write, letter *DeadLetter) {
	p, e := write.Partition, write.entry
	if p.dropped {
		return
	}
	p.writingCount--
	s.writingCount--
	s.addBufferedBytes(p, -e.results.Bytes)
	e.state, e.results = waiting, Results{}
	t := e.ensureRetryState()
	t.tryCount++
	t.outcomeUnknown, t.isHeld, t.lastError, t.retryAt = true, false, letter.Error, time.Time{}
	t.pendingDeadLetter, t.firstFailureAt = cmp.Or(t.pendingDeadLetter, letter), cmp.Or(t.firstFailureAt, s.now)
	s.updateQueueState(e.queue)
}

// hasHeldRejection reports whether the head of a blocked queue has a rejection that is not
// final. It may be in flight.
func (queue *keyQueue) hasHeldRejection() bool {
	return queue.head().retry.isHeld && !queue.head().hasPendingDeadLetter()
}

// listHeldQueues returns the queues whose head waits for an operator, or has a rejection that
// is not final, ordered by the time of the first error.
func (s *Scheduler) listHeldQueues() []*keyQueue {
	var queues []*keyQueue
	for _, item := range s.holds.queues.items {
		queues = append(queues, item.queue)
	}
	for _, queue := range s.listBlockedQueues() {
		if queue.hasHeldRejection() {
			queues = append(queues, queue)
		}
	}
	queues = slices.DeleteFunc(queues, func(queue *keyQueue) bool { return queue.partition.revoked })
	slices.SortFunc(queues, func(a, b *keyQueue) int {
		return cmp.Or(a.head().retry.firstFailureAt.Compare(b.head().retry.firstFailureAt), cmp.Compare(a.head().Offset, b.head().Offset))
	})
	return queues
}

// deadLetterExpiringHolds dead-letters the records of held keys that retention is about to
// delete.
func (s *Scheduler) deadLetterExpiringHolds() {
	if s.holds.queues.len() == 0 || s.now.Before(s.holds.expiryCheckAt) {
		return
	}
	s.holds.expiryCheckAt = s.now.Add(holdExpiryInterval)
	for _, item := range slices.Clone(s.holds.queues.items) {
		if p := item.queue.partition; !p.revoked && p.Retention > 0 {
			s.markExpiringRecords(item.queue, p.cursors.find(item.queue.key))
		}
	}
}

// A HoldSummary describes the held records.
type HoldSummary struct {
	// Count counts the held records, and BacklogCount those and the later records of their keys.
	Count        int
	BacklogCount int64
	// Records holds up to maxRetryingRecords of them, ordered by Since.
	Records []PendingRecord
	// Expiring is the held record that retention may delete first, at ExpiresAt, if less than
	// half of its retention remains. Otherwise it is nil.
	Expiring  *PendingRecord
	ExpiresAt time.Time
}

func (inspector Inspector) summarizeHolds() (summary HoldSummary) {
	for _, queue := range inspector.listHeldQueues() {
		p, e := queue.partition, queue.head()
		summary.Count++
		summary.BacklogCount += int64(queue.countBacklog())
		if len(summary.Records) < maxRetryingRecords {
			summary.Records = append(summary.Records, *inspector.describeRecord(p, e))
		}
		expiresAt, isKnown := p.getExpiry(e)
		if isKnown && inspector.isOnHold(queue) && expiresAt.Sub(inspector.now) < p.Retention/2 && (summary.Expiring == nil || expiresAt.Before(summary.ExpiresAt)) {
			summary.Expiring, summary.ExpiresAt = inspector.describeRecord(p, e), expiresAt
		}
	}
	return summary
}
