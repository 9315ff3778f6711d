package record

import (
	"errors"
	"time"

	"github.com/weirbridge/weir/internal/wire"
)

// These errors are the classes of a handler's error. An error with neither class is a
// failure.
var (
	ErrRejected    = errors.New("rejected")
	ErrUnavailable = errors.New("unavailable")
)

// These errors are markers that a handler's error may have in addition to its class.
var (
	ErrOutcomeUnknown = errors.New("outcome unknown")
	ErrConflict       = errors.New("conflict")
	ErrHandlerCrashed = errors.New("handler crashed")
	// ErrBatchFailed on one record's reply means that the batch's call failed before that reply,
	// and that another record may be the cause.
	ErrBatchFailed = errors.New("batch failed")
)

// GetRetryAfter returns the delay that err requests, up to wire.MaxRetryAfter, or 0.
func GetRetryAfter(err error) time.Duration {
	delayed, found := errors.AsType[interface {
		error
		RetryAfter() time.Duration
	}](err)
	if !found {
		return 0
	}
	return min(max(delayed.RetryAfter(), 0), wire.MaxRetryAfter)
}
