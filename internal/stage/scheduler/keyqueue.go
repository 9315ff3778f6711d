package scheduler

import "time"

// A keyQueue holds the admitted records of one key, in offset order. The first
// dispatchedCount entries have been sent to owner, in one or more deliveries.
type keyQueue struct {
	partition       *Partition
	key             uint64
	entries         []*entry
	dispatchedCount int
	heapPositions   [2]heapPosition

	owner          *Worker
	ownedSince     time.Duration
	lastSent       *entry
	unsettledCount int
	exemptCount    int  // exemptCount is the queue's part of limiter.exemptCount.
	deliveryCount  int  // deliveryCount counts the unsettled deliveries that contain dispatched entries.
	needsRewind    bool // needsRewind is true if a dispatched entry had an outcome other than Done or Dropped.
	hasCanary      bool // hasCanary is true if Scheduler.canaries has an entry for the queue.
}

func (queue *keyQueue) length() int { return len(queue.entries) }

// head returns the oldest entry, and firstUnsent the first one not dispatched. Either may
// be nil.
func (queue *keyQueue) head() *entry        { return queue.getEntry(0) }
func (queue *keyQueue) firstUnsent() *entry { return queue.getEntry(queue.dispatchedCount) }

func (queue *keyQueue) getEntry(i int) *entry {
	if i < len(queue.entries) {
		return queue.entries[i]
	}
	return nil
}

func (s *Scheduler) enqueue(p *Partition, e *entry) {
	queue := p.queues[e.Key]
	if queue == nil {
		queue = &keyQueue{partition: p, key: e.Key}
		if e.Key != Unordered {
			p.queues[e.Key] = queue
		}
		s.queueCount++
	}
	queue.entries, e.queue = append(queue.entries, e), queue
	if p.flows != nil {
		p.addToFlow(e)
	}
	if p.latest != nil {
		s.supersedeQueued(queue)
	}
	s.updateQueueState(queue)
}

func (queue *keyQueue) pop() *entry {
	e := queue.entries[0]
	queue.entries[0], queue.entries, queue.dispatchedCount = nil, queue.entries[1:], max(queue.dispatchedCount-1, 0)
	if queue.lastSent == e {
		queue.lastSent = nil
	}
	e.queue = nil
	queue.partition.removeFromFlow(e)
	return e
}

// updateQueueState moves queue to the heaps that match its state, holds or dead-letters its head
// if that is due, or deletes it if it is empty. Call it after every change to queue.
func (s *Scheduler) updateQueueState(queue *keyQueue) {
	p, head := queue.partition, queue.head()
	if s.longestQueue == nil || queue.countBacklog() > s.longestQueue.countBacklog() {
		s.longestQueue = queue
	}
	switch {
	case head == nil:
		s.deleteQueue(queue)
	case queue.owner == nil && head.state == waiting && head.hasPendingDeadLetter() && !head.retry.retryAt.After(s.now):
		s.holdOrDeadLetter(queue)
	case p.revoked || head.state == writing:
		queue.removeFromHeaps()
	case queue.owner != nil:
		if s.canSendFollower(queue) {
			queue.removeFromHeap(stateHeap)
			queue.owner.followerQueues.put(queue, -int64(queue.countBacklog()))
		} else {
			queue.removeFromHeaps()
		}
	case !head.mayFollow():
		queue.removeFromHeap(lengthHeap)
		switch t := head.retry; {
		case t.retryAt.After(s.now):
			s.backoffQueues.put(queue, int64(t.retryAt.Sub(s.epoch)))
		case t.isHeld:
			s.heldQueues.put(queue, int64(t.lastErrorSequence))
		case t.isCrashSuspect():
			s.crashSuspects.put(queue, int64(t.lastErrorSequence))
		default:
			s.dueRetries.put(queue, int64(t.lastErrorSequence))
		}
	default:
		p.level.addReadyQueue(queue)
	}
}

// canSendFollower reports whether queue's next unsent record may be sent to its owner. Only
// the highest priority has followers, because they take a slot ahead of any later delivery.
func (s *Scheduler) canSendFollower(queue *keyQueue) bool {
	return queue.deliveryCount < queue.owner.depth && !queue.needsRewind && queue.firstUnsent() != nil && queue.firstUnsent().mayFollow() && queue.head().mayFollow() &&
		queue.partition.level == s.levels[0] && s.allowsFollower(queue.owner)
}

func (queue *keyQueue) removeFromHeaps() {
	queue.removeFromHeap(stateHeap)
	queue.removeFromHeap(lengthHeap)
}

// releaseOwner detaches queue from its worker and resets its dispatch state.
func (s *Scheduler) releaseOwner(queue *keyQueue) {
	if queue.owner != nil {
		s.busyQueueCount--
		delete(s.retryingQueues, queue)
	}
	queue.owner, queue.lastSent, queue.dispatchedCount, queue.needsRewind = nil, nil, 0, false
}

func (s *Scheduler) deleteQueue(queue *keyQueue) {
	queue.removeFromHeaps()
	if queue.hasCanary {
		s.canaries.remove(queue)
	}
	delete(queue.partition.queues, queue.key)
	delete(s.retryingQueues, queue)
	if s.longestQueue == queue {
		s.longestQueue = nil
	}
	s.queueCount--
}
