package scheduler

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/wire"
)

// A KeyChoice selects the idempotency key of an operator's retry.
type KeyChoice string

// These constants are the values of KeyChoice.
const (
	// KeyAuto is KeyKeep if an earlier call may have taken effect, and otherwise KeyNew,
	// because a service may have cached its error under the earlier key.
	KeyAuto KeyChoice = ""
	KeyKeep KeyChoice = "keep"
	KeyNew  KeyChoice = "new"
)

// IsValid reports whether c is one of the defined values.
func (c KeyChoice) IsValid() bool { return c == KeyAuto || c == KeyKeep || c == KeyNew }

// RetryOptions modify an operator's retry.
type RetryOptions struct {
	// Value replaces the record's value for this retry, unless it is nil.
	Value          []byte
	IdempotencyKey KeyChoice
}

var errHoldDisabled = errors.New("retry requires a stage with --on-failure hold; `processor1 dlt replay` runs dead letters again")

// operatorRetry is the state of a record that an operator has retried.
type operatorRetry struct {
	// originalBody is the record's Body before the retry in progress, or nil if there is none.
	originalBody []byte
	// baseKey is the idempotency key from which new ones are derived, and keyCounts counts
	// those by the hash of the value.
	baseKey   string
	keyCounts map[[sha256.Size]byte]int
}

func (t *retryState) isOperatorRetry() bool {
	return t.operatorRetry != nil && t.operatorRetry.originalBody != nil
}

// Retry runs a record that has failed, and is the head of its queue, once more. If that call
// fails, the record is held.
func (s *Scheduler) Retry(position record.Position, options RetryOptions) (operation Operation, err error) {
	if !s.config.HoldFailures {
		return operation, errHoldDisabled
	}
	p, err := s.findPartition(position)
	if err != nil {
		return operation, err
	}
	e := p.findEntry(position.Offset)
	if e == nil {
		_, _, err = p.findUnfinishedRecord(position.Offset, nil)
	} else {
		err = s.checkRetry(e, options)
	}
	if err != nil {
		return operation, fmt.Errorf("record %s %w", position, err)
	}
	s.startOperatorRetry(&operation, e, options)
	return operation, nil
}

// RetryHeld is Retry for every held record, with its own value.
func (s *Scheduler) RetryHeld(key KeyChoice) (operation Operation, err error) {
	if !s.config.HoldFailures {
		return operation, errHoldDisabled
	}
	for _, queue := range s.listHeldQueues() {
		if queue.owner != nil {
			operation.add(queue.partition, queue.head()) // The call in flight counts as its retry.
		} else {
			s.startOperatorRetry(&operation, queue.head(), RetryOptions{IdempotencyKey: key})
		}
	}
	return operation, nil
}

// checkRetry returns why e cannot be retried, as the end of a sentence whose subject is e.
func (s *Scheduler) checkRetry(e *entry, options RetryOptions) error {
	switch t := e.retry; {
	case e.queue == nil || e.queue.head() != e:
		return errors.New("is not held: it waits for an earlier record")
	case e.state != waiting || e.queue.owner != nil:
		return errors.New("is in a call or a write; try again once that has ended")
	case t == nil || t.tryCount == 0:
		return errors.New("is not held: it has not failed since this stage was assigned its partition")
	case t.isOperatorRetry():
		return errors.New("is already being retried by an operator")
	case t.pendingDeadLetter != nil && !s.isOnHold(e.queue):
		return errors.New("is being dead-lettered")
	case options.Value != nil && options.IdempotencyKey == KeyAuto && e.mayHaveTakenEffect(t.getFailureCause()):
		return errors.New("may already have been applied by an earlier call. With --idempotency-key keep, the handler may ignore the corrected value; " +
			"with --idempotency-key new, it may apply the record twice. Choose one")
	case options.Value != nil && s.bufferedBytes+int64(len(options.Value)) > s.config.Buffer+max(s.config.Buffer/2, minReserveBytes):
		return fmt.Errorf("cannot take a value of %d bytes, because --buffer is full", len(options.Value))
	}
	return nil
}

// getFailureCause returns the cause for which the record is held, or would be.
func (t *retryState) getFailureCause() string {
	if t.isHeld {
		return CauseRejected
	}
	return cmp.Or(t.holdCause, CauseFailed)
}

func (s *Scheduler) startOperatorRetry(operation *Operation, e *entry, options RetryOptions) {
	t, queue, content := e.retry, e.queue, wire.ParseBody(e.Body)
	if t.operatorRetry == nil {
		t.operatorRetry = &operatorRetry{baseKey: content.ResolveIdempotencyKey(queue.partition.IdempotencyPrefix), keyCounts: map[[sha256.Size]byte]int{}}
	}
	r := t.operatorRetry
	if options.Value != nil {
		content.Value = options.Value
	}
	if options.IdempotencyKey == KeyNew || options.IdempotencyKey == KeyAuto && !e.mayHaveTakenEffect(t.getFailureCause()) {
		// The key is deterministic, so a retry that is repeated after a crash reuses it.
		valueHash := sha256.Sum256(content.Value)
		r.keyCounts[valueHash]++
		content.IdempotencyKey = wire.DeriveIdempotencyKey(r.baseKey, fmt.Appendf(valueHash[:], "%d", r.keyCounts[valueHash]))
	}
	r.originalBody = e.Body
	s.replaceBody(e, content.AppendBody(nil))

	t.pendingDeadLetter, t.holdCause, t.isHeld, t.retryAt, t.hasRetryAfter = nil, "", false, time.Time{}, false
	if queue.hasCanary {
		s.canaries.remove(queue)
	}
	operation.add(queue.partition, e)
	s.updateQueueState(queue)
}

// failOperatorRetry holds a record whose operator's retry had outcome o, which is neither
// Done nor Unavailable.
func (t *retryState) failOperatorRetry(o Outcome) {
	cause := CauseFailed
	if o.Kind == lost || o.HandlerCrashed {
		cause = CauseCrashed
	} else if o.Kind == Rejected {
		cause = cmp.Or(o.Cause, CauseRejected)
	}
	t.pendingDeadLetter = &DeadLetter{Cause: cause, Error: o.Error}
}

// restoreOriginalValue ends an operator's retry of e, if one is in progress. e keeps the
// retry's idempotency key only if an outcome is unknown.
func (s *Scheduler) restoreOriginalValue(e *entry) {
	t := e.retry
	if !t.isOperatorRetry() {
		return
	}
	body := t.operatorRetry.originalBody
	if t.outcomeUnknown {
		content := wire.ParseBody(body)
		content.IdempotencyKey = wire.ParseBody(e.Body).IdempotencyKey
		body = content.AppendBody(nil)
	}
	t.operatorRetry.originalBody = nil
	s.replaceBody(e, body)
}

// replaceBody sets the body of an admitted record that is not in flight.
func (s *Scheduler) replaceBody(e *entry, body []byte) {
	p, sizeChange := e.queue.partition, int64(len(body)-len(e.Body))
	if c := p.cursors.find(e.Key); c != nil {
		p.cursors.addUsage(c, 0, sizeChange)
	}
	s.addBufferedBytes(p, sizeChange)
	e.Body = body
}
