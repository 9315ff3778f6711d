package scheduler

import (
	"cmp"
	"time"
)

// These constants are the values of DeadLetter.Cause.
const (
	CauseRejected = "rejected"
	CauseFailed   = "failed"
	CauseStuck    = "stuck"
	CauseCrashed  = "crashed"
	CauseSkipped  = "skipped"
	CauseTooLarge = "too-large"
)

const (
	// outageErrorCount is the number of records that must get their first error from a
	// worker, with no success in between, to indicate an outage.
	outageErrorCount = 5
	// timeoutAttemptCount is the number of attempts that a timeout counts as.
	timeoutAttemptCount = 3
	// maxJitter is the largest fraction that is subtracted from a backoff.
	maxJitter = 0.2
)

// A DeadLetter describes why a record is dead-lettered.
type DeadLetter struct {
	Cause, Error string
	// OutcomeUnknown means that a call for the record may have taken effect, so a
	// replay must use the same idempotency key.
	OutcomeUnknown bool
}

// retryState is the failure history of a record. It is allocated on first use. Fields that
// end in Sequence are values of Scheduler.sequence, or 0.
type retryState struct {
	// refusal is the dead letter of a record in state reportedDone whose results were refused.
	refusal *DeadLetter

	pendingOutcome    Outcome // pendingOutcome is applied once all dispatched records of the key are settled.
	lastError         string
	pendingDeadLetter *DeadLetter

	holdCause     string // holdCause is the DeadLetter.Cause for which the record is on hold, or was until it was skipped.
	operatorRetry *operatorRetry
	resolution    *resolution // resolution is set while an Operation waits for the record.

	tryCount     int
	attemptCount int  // attemptCount is the number of failures that count towards Config.Attempts.
	crashCount   int  // crashCount counts the crashes of a worker or a handler while the record was in flight.
	batchFailed  bool // batchFailed is true if the record was in a batch that failed with WholeBatch.
	hasFailed    bool // hasFailed is true if an outcome was Failed, so that failureRate counts the record.
	isHeld       bool // isHeld is true if the last outcome was a rejection that is not final.
	// heldRejectionCount counts the rejections of the held record that followed a success.
	heldRejectionCount int
	// outcomeUnknown means that a call may have taken effect without finishing the record.
	outcomeUnknown  bool
	firstConflictAt time.Time

	firstCallSequence, firstErrorSequence, lastErrorSequence uint64
	lastCallDuration                                         time.Duration
	successesAtFirstError                                    successCounts

	firstFailureAt   time.Time
	overtakenErrorAt time.Time // overtakenErrorAt is the time of the first error while the record was overtaken.
	failingSince     time.Time // failingSince is the start of the failures with no Done or Unavailable outcome in between.
	nextAttemptAt    time.Time // A failure before nextAttemptAt does not count as an attempt.
	retryAt          time.Time
	hasRetryAfter    bool // hasRetryAfter is true if the handler has requested a minimum delay before the retry.
}

func (e *entry) ensureRetryState() *retryState {
	if e.retry == nil {
		e.retry = &retryState{}
	}
	return e.retry
}

func (e *entry) hasPendingDeadLetter() bool {
	return e.retry != nil && e.retry.pendingDeadLetter != nil
}

// requiresOwnDelivery reports whether e must not be batched with other records.
func (e *entry) requiresOwnDelivery() bool {
	t := e.retry
	return t != nil && (t.tryCount > 0 || t.batchFailed || t.isCrashSuspect())
}

func (e *entry) mayFollow() bool { return !e.requiresOwnDelivery() && !e.hasPendingDeadLetter() }

// A successSequence locates the latest successes of one worker, or of all workers. Its
// fields are values of Scheduler.sequence.
type successSequence struct {
	settledAt uint64 // settledAt is when the latest Done outcome was settled.
	sentAt    uint64 // sentAt is the latest send time of any record with a Done outcome.
}

// isOvertaken reports whether a record that was sent after this record's first call is
// among successes. That is the evidence that its errors are not those of an outage.
func (t *retryState) isOvertaken(successes successSequence) bool {
	return t.firstCallSequence > 0 && successes.sentAt > t.firstCallSequence
}

// storeOutcome stores an outcome other than Done until all dispatched records of e's key
// are settled. callSequence and callDuration describe the call that it ends.
func (e *entry) storeOutcome(o Outcome, callSequence uint64, callDuration time.Duration) {
	if o.OutcomeUnknown || o.ResultRefused {
		e.ensureRetryState().outcomeUnknown = true
	}
	if o.Kind == Returned {
		return
	}
	t := e.ensureRetryState()
	t.firstCallSequence = cmp.Or(t.firstCallSequence, callSequence)
	switch {
	case o.Kind == lost || o.HandlerCrashed:
		t.crashCount++
	case o.WholeBatch && o.Kind != Unavailable && !e.requiresOwnDelivery():
		t.batchFailed = true
		return
	}
	t.pendingOutcome, t.lastCallDuration = o, callDuration
}

// applyOutcome applies the pendingOutcome of queue's head: it sets either the record's
// pendingDeadLetter or the time of its retry.
func (s *Scheduler) applyOutcome(queue *keyQueue) {
	t, w := queue.head().retry, queue.owner
	if t == nil || t.pendingOutcome.Kind == 0 {
		return
	}
	o := t.pendingOutcome
	t.pendingOutcome, t.lastError = Outcome{}, o.Error
	if t.firstFailureAt.IsZero() {
		t.firstFailureAt, t.successesAtFirstError = s.now, s.getSuccessCounts()
	}
	if o.Kind == lost && t.crashCount <= suspectCrashCount {
		return
	}
	s.sequence++
	if t.firstErrorSequence == 0 && o.Kind != Rejected {
		t.firstErrorSequence = s.sequence
		w.firstErrorCount++
		s.totals.FirstErrors++
	}

	if t.overtakenErrorAt.IsZero() && t.isOvertaken(w.successes) {
		t.overtakenErrorAt = s.now
	}
	wasHeld := t.isHeld
	t.isHeld = false
	switch {
	case s.config.HoldFailures && t.pendingDeadLetter != nil: // A hold must not replace a skip.
	case t.resolution != nil && t.pendingDeadLetter == nil && (o.Kind != Unavailable || o.HandlerCrashed):
		t.failOperatorRetry(o)
	case o.Kind == lost || o.HandlerCrashed:
		s.applyCrash(t, w)
	case o.Kind == Rejected:
		s.applyRejection(queue, o, wasHeld)
	case o.Kind == Unavailable:
		t.failingSince = time.Time{}
	default:
		s.applyFailure(queue, o)
	}
	t.lastErrorSequence = s.sequence
	t.tryCount++
	if t.pendingDeadLetter == nil && !t.isHeld {
		backoff := time.Duration(float64(s.computeBackoff(t.tryCount)) * (1 - maxJitter*s.config.Random()))
		t.retryAt, t.hasRetryAfter = s.now.Add(max(backoff, o.RetryAfter)), o.RetryAfter > 0
	}
}

// applyFailure applies a Failed outcome to queue's head. A failure can be caused by the
// record or by the handler, so the record is dead-lettered only on evidence that the handler
// works for other records.
func (s *Scheduler) applyFailure(queue *keyQueue, o Outcome) {
	t, w := queue.head().retry, queue.owner
	if !t.hasFailed {
		t.hasFailed = true
		s.failureRate.addFailure(s.now, s.totals.Done)
	}
	if t.failingSince.IsZero() || w.successes.settledAt > t.lastErrorSequence {
		t.failingSince = s.now
	}
	if o.Conflict && t.firstConflictAt.IsZero() {
		t.firstConflictAt = s.now
	}
	if o.Conflict && s.isConflictExempt(queue) {
		return
	}

	isAttempt := t.attemptCount == 0 || t.isErrorSpecificToRecord(w.successes, w.firstErrorCount)
	if isAttempt && !s.now.Before(t.nextAttemptAt) {
		t.attemptCount++
		t.nextAttemptAt = s.now.Add(time.Duration(float64(s.computeBackoff(t.attemptCount)) * (1 - maxJitter)))
		if o.OutcomeUnknown && t.lastCallDuration >= w.options.Timeout && t.isOvertaken(w.successes) {
			t.attemptCount += timeoutAttemptCount - 1
		}
	}
	switch isOvertaken := t.isOvertaken(w.successes); {
	case s.config.Attempts == 0:
	case s.config.Attempts == 1,
		!t.overtakenErrorAt.IsZero() && w.firstErrorCount < outageErrorCount && s.hasOutlastedDegradedTimeout(queue),
		isOvertaken && isAttempt && t.tryCount > 0 && t.attemptCount >= s.getRequiredAttempts(t) && s.admitDeadLetter(queue):
		t.pendingDeadLetter = &DeadLetter{Cause: CauseFailed, Error: t.lastError}
	case s.config.StuckAfter > 0 && !s.stuckDeadLetterWritten && s.now.Sub(t.failingSince) >= s.config.StuckAfter &&
		(s.queueCount-s.holds.queues.len() == 1 || isOvertaken && s.peekReadyQueue() == nil):
		// No other record can show whether the handler works. Dead-letter one record, and
		// no more until a record succeeds.
		s.stuckDeadLetterWritten = true
		t.pendingDeadLetter = &DeadLetter{Cause: CauseStuck, Error: t.lastError}
	}
}

// isErrorSpecificToRecord reports whether the handler was working at the record's latest
// error, so that an outage of any length consumes no attempts. firstErrorCount is the
// number of records that have had their first error since the last of successes.
func (t *retryState) isErrorSpecificToRecord(successes successSequence, firstErrorCount int) bool {
	switch {
	case successes.settledAt > t.lastErrorSequence:
		return true
	case successes.sentAt > t.firstErrorSequence:
		// The topic is idle or the partition is full, so there is no newer success.
		return firstErrorCount < outageErrorCount
	}
	// Concurrent calls can also overtake the first records of an outage.
	return t.isOvertaken(successes) && firstErrorCount <= 1
}

// computeBackoff doubles Config.Backoff for each try after the first, up to BackoffMax.
func (s *Scheduler) computeBackoff(tryCount int) time.Duration {
	wait := s.config.Backoff
	for ; tryCount > 1 && wait < s.config.BackoffMax; tryCount-- {
		wait *= 2
	}
	return min(wait, s.config.BackoffMax)
}

// observeRetrySuccess records that a record with an earlier error is done.
func (s *Scheduler) observeRetrySuccess(t *retryState) {
	s.retryBudget.addExemptions(s.sequence)
	if t.firstErrorSequence > 0 {
		s.totals.RetriesDone++
	}
	if t.hasFailed {
		s.recoveredCount++
		s.failureRate.removeFailure(s.totals.Done)
	}
}
