package worker

import (
	"time"

	"github.com/weirbridge/weir/internal/record"
)

// Use errors.Is with these to classify a handler's error.
var (
	ErrRejected       = record.ErrRejected
	ErrUnavailable    = record.ErrUnavailable
	ErrOutcomeUnknown = record.ErrOutcomeUnknown
	ErrConflict       = record.ErrConflict
)

// Reject marks err as a permanent error in the record. The record is dead-lettered without
// a retry, with err as the reason, unless the stage's MaxConsecutiveRejections is exceeded.
func Reject(err error) error {
	return &classifiedError{class: ErrRejected, cause: err}
}

// Unavailable marks err as an outage of the handler, independent of the record. The record
// backs off, as does the worker after consecutive errors. It is never dead-lettered for it.
func Unavailable(err error) error {
	return &classifiedError{class: ErrUnavailable, cause: err}
}

// RetryAfter is Unavailable with a minimum delay before the retry, capped at five minutes.
func RetryAfter(err error, wait time.Duration) error {
	return &classifiedError{class: ErrUnavailable, cause: err, wait: wait}
}

// OutcomeUnknown marks err as the error of a call that may have taken effect, such
// as one whose connection broke after the request was sent. It does not change the
// class of err. If the record is dead-lettered, a replay has the same
// IdempotencyKey. A call that exceeds Config.Timeout is marked automatically.
func OutcomeUnknown(err error) error {
	return &classifiedError{class: ErrOutcomeUnknown, cause: err, wait: record.GetRetryAfter(err)}
}

// Conflict marks a failure, such as HTTP 409, that may mean that an earlier call
// with the same IdempotencyKey is running or has completed. After a call whose
// outcome is unknown it costs no attempt, for at most five minutes.
func Conflict(err error) error {
	return &classifiedError{class: ErrConflict, cause: err, wait: record.GetRetryAfter(err)}
}

type classifiedError struct {
	class, cause error
	wait         time.Duration
}

func (e *classifiedError) Error() string {
	if e.cause == nil {
		return e.class.Error()
	}
	return e.cause.Error()
}

func (e *classifiedError) Is(target error) bool { return target == e.class }

func (e *classifiedError) Unwrap() error { return e.cause }

// RetryAfter returns the delay that the handler requested, or zero.
func (e *classifiedError) RetryAfter() time.Duration { return e.wait }
