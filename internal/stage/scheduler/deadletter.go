package scheduler

import (
	"bytes"
	"cmp"

	"github.com/weirbridge/weir/internal/wire"
)

// maxChainedLetters is the most dead letters of one key that are written at a time.
const maxChainedLetters = 1000

// isNeverHeld reports whether l is written even with Config.HoldFailures. A record that
// retention deletes would be lost.
func (l *DeadLetter) isNeverHeld() bool { return l.Cause == CauseSkipped || l.Cause == CauseExpiring }

// enqueueDeadLetters emits the Write for the dead letter of queue's head, followed by those of
// the skipped or expiring records directly behind it. It blocks queue until they complete.
func (s *Scheduler) enqueueDeadLetters(queue *keyQueue) {
	queue.removeFromHeaps()
	s.retryingQueues[queue] = struct{}{}
	s.enqueueDeadLetter(queue.head(), false)
	// Only letters with the same record key share a partition, in which Kafka orders them.
	key := wire.ParseBody(queue.head().Body).Key
	for _, e := range queue.entries[1:min(queue.length(), maxChainedLetters)] {
		if e.state != waiting || !e.hasPendingDeadLetter() || !e.retry.pendingDeadLetter.isNeverHeld() || len(key) == 0 || !bytes.Equal(key, wire.ParseBody(e.Body).Key) {
			return
		}
		s.enqueueDeadLetter(e, true)
	}
}

func (s *Scheduler) enqueueDeadLetter(e *entry, followsPrevious bool) {
	t, p := e.retry, e.queue.partition
	if t.resolution != nil {
		t.resolution.isDeadLetter, t.resolution.refusal = true, ""
	}
	letter := t.pendingDeadLetter
	letter.OutcomeUnknown = e.mayHaveTakenEffect(cmp.Or(t.holdCause, letter.Cause))
	e.state, e.fetchedAt = writing, s.elapsed()
	p.writingCount++
	s.writingCount++
	s.actions.Writes = append(s.actions.Writes, Write{Partition: p, Body: e.Body, DeadLetter: letter, BlocksKey: true, FollowsPrevious: followsPrevious, entry: e})
}

// FailWrite reports that Kafka refused a dead letter. Its key stays blocked, and the Write
// is emitted again after BackoffMax.
func (s *Scheduler) FailWrite(write Write, reason string) {
	if t := write.entry.retry; !write.Partition.dropped {
		t.lastError, t.retryAt = reason, s.now.Add(s.config.BackoffMax)
		write.entry.ensureResolution(write.Partition).refusal = reason
	}
	s.CancelWrite(write)
}

// CancelWrite reports that a Write with FollowsPrevious was omitted, because the previous one
// failed or was omitted. It is emitted again with that one.
func (s *Scheduler) CancelWrite(write Write) {
	p, e := write.Partition, write.entry
	if p.dropped {
		return
	}
	p.writingCount--
	s.writingCount--
	if e.state = waiting; e.retry.resolution != nil {
		e.retry.resolution.isDeadLetter = false
	}
	s.updateAfterWrite(e.queue)
}

// updateAfterWrite is updateQueueState for a queue whose blocking Write has ended.
func (s *Scheduler) updateAfterWrite(queue *keyQueue) {
	if head := queue.head(); head == nil || head.state != writing {
		delete(s.retryingQueues, queue)
	}
	s.updateQueueState(queue)
}
