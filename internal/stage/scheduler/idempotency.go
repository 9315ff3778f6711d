package scheduler

import (
	"cmp"
	"time"

	"github.com/weirbridge/weir/internal/wire"
)

// maxConflictExemption bounds isConflictExempt, unless Config.DegradedTimeout is shorter.
const maxConflictExemption = 5 * time.Minute

// hasUnknownOutcome reports whether an earlier call for e may have taken effect,
// either in this assignment or before e was dead-lettered and replayed. e.retry
// must not be nil.
func (e *entry) hasUnknownOutcome() bool {
	return e.retry.outcomeUnknown || wire.ParseBody(e.Body).IdempotencyKey != ""
}

// mayBeRedelivered reports whether the partition's previous owner may have sent e.
// A commit does not record which unfinished records were in flight.
func (e *entry) mayBeRedelivered() bool { return e.Offset < e.queue.partition.RedeliveryEnd }

// isConflictExempt reports whether a conflict on the head of queue does not count as an
// attempt, because an earlier call with its idempotency key may still be running. The
// exemption expires, so that a permanent conflict is dead-lettered.
func (s *Scheduler) isConflictExempt(queue *keyQueue) bool {
	e, limit := queue.head(), min(maxConflictExemption, cmp.Or(s.config.DegradedTimeout, maxConflictExemption))
	if e.hasUnknownOutcome() {
		return s.now.Sub(e.retry.firstConflictAt) < limit
	}
	// Most records that may be redelivered were never sent, so their exemption is shorter.
	return e.mayBeRedelivered() && s.now.Sub(queue.partition.assignedAt) < min(queue.owner.options.Timeout, limit)
}

// mayHaveTakenEffect reports whether e's dead letter, with this cause, must keep
// the idempotency key. The outcome of a previous owner's call is not stored, so it
// is assumed to be unknown unless e was rejected without any conflict.
func (e *entry) mayHaveTakenEffect(cause string) bool {
	rejected := cause == CauseRejected || cause == CauseTooLarge
	return e.hasUnknownOutcome() || e.mayBeRedelivered() && (!rejected || !e.retry.firstConflictAt.IsZero())
}
