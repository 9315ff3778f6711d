package scheduler

import "time"

const (
	// retryShare is the fraction of slot time that retries get while untried records are ready.
	retryShare = 0.08
	// retryBurst is the number of retries that may exceed retryShare.
	retryBurst = 6
	// Each successful retry exempts exemptionsPerSuccess retries from the budget and from
	// their backoff, because the handler's errors are then transient.
	exemptionsPerSuccess = 4
	maxExemptions        = 64
	// After exemptTryCount tries, a record skips its backoff only if another retry has
	// succeeded since its last error.
	exemptTryCount = 3
	// probeFailureCount is the number of consecutive errors after which a worker receives the
	// newest records first, because the oldest ones may be a run of invalid records.
	probeFailureCount = 5
)

// A retryBudget is a token bucket of slot time.
type retryBudget struct {
	balance        time.Duration // balance is the available slot time as of updatedAt.
	updatedAt      time.Duration
	exemptionCount int
	// exemptionSequence is Scheduler.sequence at the latest successful retry.
	exemptionSequence uint64
}

func (b *retryBudget) addExemptions(sequence uint64) {
	b.exemptionSequence = sequence
	b.exemptionCount = min(b.exemptionCount+exemptionsPerSuccess, maxExemptions)
}

// isRetryWithinBudget reports whether t may be retried ahead of untried records.
func (s *Scheduler) isRetryWithinBudget(t *retryState) bool {
	b := &s.retryBudget
	accrued := float64(s.elapsed()-b.updatedAt) * retryShare * float64(s.slotCount)
	b.balance, b.updatedAt = time.Duration(min(float64(b.balance)+accrued, float64(retryBurst*t.lastCallDuration))), s.elapsed()
	return b.exemptionCount > 0 || b.balance >= 0 || t.tryCount == 0
}

// selectRetryQueue returns the queue of the record that w should run again now, or nil.
// hasUntried says that an untried record could use the slot instead.
func (s *Scheduler) selectRetryQueue(w *Worker, hasUntried bool) *keyQueue {
	if queue := s.peekReleasedQueue(w); queue != nil {
		return queue
	}
	if queue := s.dueRetries.peek(); queue != nil && (!hasUntried || s.isRetryWithinBudget(queue.head().retry)) {
		return queue
	}
	if hasUntried {
		return nil
	}
	if queue := s.backoffQueues.peek(); queue != nil && s.retryBudget.exemptionCount > 0 && w.doneCount > 0 {
		t := queue.head().retry
		mayBeTransient := t.tryCount <= exemptTryCount || s.retryBudget.exemptionSequence > t.lastErrorSequence
		if mayBeTransient && !t.hasRetryAfter && t.crashCount == 0 && t.pendingDeadLetter == nil {
			return queue
		}
	}
	return s.peekHeldProbe()
}

// startRetry accounts for the delivery to w of queue's head, which requires its own delivery.
func (s *Scheduler) startRetry(w *Worker, queue *keyQueue) {
	t := queue.head().retry
	if !t.firstFailureAt.IsZero() {
		s.retryingQueues[queue] = struct{}{}
	}
	switch b := &s.retryBudget; {
	case t.isHeld:
		s.heldProbeAt = s.now.Add(min(maxHeldProbeInterval, s.config.BackoffMax))
	case t.crashCount >= isolationCrashCount:
		w.isolated, s.isIsolatedCallRunning, s.isolationWorker = true, true, nil
	case t.tryCount == 0 || t.isCrashSuspect():
	case b.exemptionCount > 0:
		b.exemptionCount--
	case b.balance >= 0:
		// The call is charged in advance, so that calls which hang cannot take every slot.
		b.balance -= t.lastCallDuration
		if t.lastCallDuration >= w.options.Timeout {
			b.balance -= (timeoutAttemptCount - 1) * t.lastCallDuration
		}
	}
}

// peekNewestQueue returns the ready queue with the highest offset in the next partition, or nil.
func (s *Scheduler) peekNewestQueue() *keyQueue {
	oldest := s.peekReadyQueue()
	if oldest == nil {
		return nil
	}
	items := oldest.partition.readyQueues.items
	newest := items[0]
	for _, leaf := range items[len(items)/2:] {
		if leaf.priority > newest.priority {
			newest = leaf
		}
	}
	return newest.queue
}
