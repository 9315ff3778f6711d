package scheduler

import (
	"slices"
	"time"
)

const (
	// indexBits is the number of low bits of an Item.ID that hold the record's index in its
	// delivery.
	indexBits = 16
	// maxDeliveryBytes limits the size of a delivery with more than one record.
	maxDeliveryBytes = 4 << 20
	// maxOwnershipDuration limits how long a worker receives followers for one key while
	// other workers are connected.
	maxOwnershipDuration = 2 * time.Second
)

// A Delivery is one payload for a worker. It consumes one credit.
type Delivery struct {
	Worker *Worker
	Items  []Item
	// Alone means that the record is a crash suspect and must run in isolation.
	Alone bool
}

// An Item is one record of a Delivery.
type Item struct {
	ID uint64
	// After is the unsettled record that this one follows, or 0.
	After   uint64
	Retries int32
	// Overtaken says that this is a retry, and that the worker has completed a record that
	// was sent after its first call.
	Overtaken bool
	Source    *Source
	Body      []byte
}

type delivery struct {
	number         uint64
	entries        []*entry // entries is nil once the delivery is settled.
	unsettledCount int
	sequence       uint64 // sequence is the Scheduler.sequence of the first entry. Each entry adds 1.
	isSuspect      bool   // isSuspect is true if the delivery's only entry is a crash suspect.
	sentAt         time.Time
	recalledAt     time.Time
}

// A deliveryBuilder tracks the remaining capacity of the delivery being built.
type deliveryBuilder struct {
	worker           *Worker
	remainingRecords int
	remainingBytes   int64
}

// dispatch sends deliveries to workers round-robin, until no worker can receive one.
func (s *Scheduler) dispatch() {
	s.hasUnusedCredit = false
	for skippedCount := 0; skippedCount < len(s.workers); {
		recordLimit := s.getDispatchLimit()
		if recordLimit == 0 {
			return
		}
		next := (s.lastWorkerIndex + 1) % len(s.workers)
		// The step processes one delivery at a time, so further deliveries would only wait.
		if s.workers[next].options.HasStep && slices.ContainsFunc(s.workers, func(w *Worker) bool { return w.deliveryInStep != nil }) {
			return
		}
		s.lastWorkerIndex = next
		if s.dispatchToWorker(s.workers[s.lastWorkerIndex], recordLimit) {
			skippedCount = 0
		} else {
			skippedCount++
		}
	}
}

// hasDemand reports whether a worker has credit while a record is dispatchable.
func (s *Scheduler) hasDemand() bool {
	for _, w := range s.workers {
		if w.credit > 0 && (s.peekReadyQueue() != nil || s.dueRetries.len() > 0 || w.followerQueues.len() > 0) {
			return true
		}
	}
	return false
}

// dispatchToWorker sends w one delivery of at most recordLimit records, and reports whether
// it did.
func (s *Scheduler) dispatchToWorker(w *Worker, recordLimit int) bool {
	if w.credit == 0 || w.isolated {
		return false
	}
	var queue *keyQueue
	if s.limiter.isAtCapacity {
		queue = s.selectExemptFollowerQueue(w)
	} else {
		queue = s.selectQueue(w)
		s.hasUnusedCredit = s.hasUnusedCredit || queue == nil
	}
	if queue == nil || w.inFlight > 0 && w.inFlightBytes+queue.firstUnsent().size() > w.options.MaxBytes {
		return false
	}

	d := deliveryBuilder{worker: w, remainingRecords: min(w.options.Batch, recordLimit), remainingBytes: min(maxDeliveryBytes, w.options.MaxBytes-w.inFlightBytes)}
	if queue.firstUnsent().requiresOwnDelivery() {
		d.remainingRecords = 1
		s.startRetry(w, queue)
	}
	// Followers wait at the worker, so they are not batched with records that can start
	// immediately.
	followers := queue.owner != nil
	s.deliveryEntries = s.deliveryEntries[:0]
	for queue != nil && s.appendToDelivery(&d, queue) {
		if followers {
			queue = s.peekFollowerQueue(w)
		} else {
			queue = s.peekUnownedQueue()
		}
	}
	s.emitDelivery(w, s.deliveryEntries)
	return true
}

// selectQueue returns the first key queue of w's next delivery, or nil.
func (s *Scheduler) selectQueue(w *Worker) *keyQueue {
	unownedQueue, followerQueue := s.peekUnownedQueue(), s.peekFollowerQueue(w)
	// A worker that is new or has just failed receives untried records first, because only
	// their success shows that its handler works.
	if isHealthy := w.doneCount > 0 && w.consecutiveFailures == 0; isHealthy || unownedQueue == nil {
		if queue, mustDrain := s.peekCrashSuspect(w); queue != nil || mustDrain {
			return queue
		}
		if queue := s.selectRetryQueue(w, unownedQueue != nil || followerQueue != nil && s.busyQueueCount >= s.slotCount); queue != nil {
			return queue
		}
	} else if w.consecutiveFailures >= probeFailureCount {
		return s.peekNewestQueue()
	}
	if unownedQueue == nil || followerQueue != nil && followerQueue.countBacklog() > unownedQueue.countBacklog() && s.isHot(followerQueue) {
		return followerQueue
	}
	return unownedQueue
}

// peekUnownedQueue returns the next queue with no record in flight: the longest if it is
// hot, otherwise the result of peekReadyQueue.
func (s *Scheduler) peekUnownedQueue() *keyQueue {
	level := s.selectLevel()
	if queue := level.longQueues.peek(); queue != nil && s.isHot(queue) {
		return queue
	}
	return level.peekReadyQueue()
}

// isHot reports whether queue is long enough to finish after all other admitted records,
// and so should have priority. consecutiveHotCount is capped to prevent starvation of the
// other queues.
func (s *Scheduler) isHot(queue *keyQueue) bool {
	backlog := queue.countBacklog()
	return s.slotCount > 1 && backlog > 1 && backlog*2*s.slotCount > s.admittedCount && s.consecutiveHotCount < max(8, 4*s.slotCount)
}

func (s *Scheduler) peekReadyQueue() *keyQueue { return s.selectLevel().peekReadyQueue() }

func (s *Scheduler) peekFollowerQueue(w *Worker) *keyQueue {
	for {
		queue := w.followerQueues.peek()
		if queue == nil || s.canSendFollower(queue) && (len(s.workers) == 1 || s.elapsed()-queue.ownedSince < maxOwnershipDuration) {
			return queue
		}
		queue.removeFromHeap(lengthHeap)
	}
}

// appendToDelivery appends as many of queue's unsent records as fit in d, and reports
// whether d has capacity left. The first record of a delivery always fits.
func (s *Scheduler) appendToDelivery(d *deliveryBuilder, queue *keyQueue) bool {
	start := len(s.deliveryEntries)
	unsent := queue.entries[queue.dispatchedCount:]
	if s.config.HoldFailures {
		unsent = unsent[:min(len(unsent), 1)]
	}
	for _, e := range unsent[:min(len(unsent), d.remainingRecords)] {
		if len(s.deliveryEntries) > 0 && (e.size() > d.remainingBytes || !e.mayFollow()) {
			break
		}
		s.deliveryEntries = append(s.deliveryEntries, e)
		d.remainingRecords--
		d.remainingBytes -= e.size()
	}
	if len(s.deliveryEntries) == start {
		return false
	}

	p := queue.partition
	if len(s.levels) > 1 {
		s.countBypass(p.level)
	}
	if p.flows != nil {
		for _, e := range s.deliveryEntries[start:] {
			p.chargeCall(e)
		}
	}
	if s.isHot(queue) {
		s.consecutiveHotCount++
	} else {
		s.consecutiveHotCount = 0
		p.level.rotatePartition(p)
	}
	if queue.owner == nil {
		queue.owner, queue.ownedSince = d.worker, s.elapsed()
		s.busyQueueCount++
	}
	s.deliveryEntries[len(s.deliveryEntries)-1].lastInDelivery = true
	queue.dispatchedCount += len(s.deliveryEntries) - start
	queue.deliveryCount++
	queue.removeFromHeaps()
	return d.remainingRecords > 0 && d.remainingBytes > 0
}

func (s *Scheduler) emitDelivery(w *Worker, entries []*entry) {
	w.credit--
	w.lastDeliveryNumber++
	w.deliveries[w.lastDeliveryNumber] = &delivery{
		number: w.lastDeliveryNumber, entries: append([]*entry(nil), entries...), unsettledCount: len(entries),
		sequence: s.sequence + 1, sentAt: s.now,
	}
	s.sequence += uint64(len(entries))
	if w.options.HasStep {
		w.deliveryInStep = w.deliveries[w.lastDeliveryNumber]
	}
	items := make([]Item, len(entries))
	for i, e := range entries {
		queue := e.queue
		e.id, e.state = w.lastDeliveryNumber<<indexBits|uint64(i), running
		items[i] = Item{ID: e.id, Source: &queue.partition.Source, Body: e.Body}
		if queue.lastSent != nil && queue.lastSent.state == running {
			items[i].After = queue.lastSent.id
		}
		if e.retry != nil {
			items[i].Retries, items[i].Overtaken = int32(e.retry.tryCount), e.retry.tryCount > 0 && e.retry.isOvertaken(w.successes)
			if e.retry.isCrashSuspect() {
				w.deliveries[w.lastDeliveryNumber].isSuspect = true
				w.suspectCount++
			}
		}
		queue.lastSent = e
		s.countSentRecord(w, e)
		queue.unsettledCount++
		queue.partition.inFlight++
		w.inFlightBytes += e.size()
		if e.lastInDelivery {
			s.updateQueueState(queue)
		}
	}
	w.inFlight += len(entries)
	s.inFlight += len(entries)
	s.totals.Sent += int64(len(entries))
	s.actions.Deliveries = append(s.actions.Deliveries, Delivery{w, items, w.isolated})
	clear(entries)
}
