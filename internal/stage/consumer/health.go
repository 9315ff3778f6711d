package consumer

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
)

const (
	// errorReportDelay is how long an error must recur before the status reports it.
	errorReportDelay = 2 * time.Second
	// errorExpiry is how long after its last occurrence the status reports an error.
	errorExpiry = 6 * time.Second
)

// An errorCategory identifies the kind of request that failed.
type errorCategory int

const (
	brokerErrors errorCategory = iota // brokerErrors is the category of Metadata and ListOffsets requests.
	fetchErrors
	refillErrors
	commitErrors
	offsetFetchErrors
	errorCategoryCount
)

// health collects Kafka errors and measurements for the status report. It is safe for
// concurrent use, and may be called with the scheduler lock held.
type health struct {
	cluster          *kafka.Cluster
	sampledLog       *zap.Logger
	commitErrorCount atomic.Int64

	mu    sync.Mutex
	state healthState
}

// healthState is reset at the start of each session.
type healthState struct {
	errors [errorCategoryCount]errorState
	// unassignedLag is the lag of the group's partitions that this stage does not own.
	unassignedLag       int64
	groupPartitionCount int
	commitInterval      time.Duration
}

func (h *health) update(mutate func(*healthState)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	mutate(&h.state)
}

func (h *health) getState() healthState {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.state
}

func (h *health) reset() { h.update(func(s *healthState) { *s = healthState{} }) }

// recordError reports whether category had no unexpired error before.
func (h *health) recordError(category errorCategory, err error) (isNew bool) {
	h.update(func(s *healthState) { isNew = s.errors[category].record(err, time.Now()) })
	return isNew
}

// recordAndLogError adds the cause and remedy to err and records it. It logs message
// if the error is new.
func (h *health) recordAndLogError(category errorCategory, message string, err error) {
	if err = h.cluster.ExplainGroupError(err); h.recordError(category, err) {
		h.sampledLog.Warn(message, zap.Error(err))
	}
}

// markPermanent makes the status report category's error at once, and without expiry.
func (h *health) markPermanent(category errorCategory) {
	h.update(func(s *healthState) { s.errors[category].isPermanent = true })
}

func (h *health) clearError(category errorCategory) {
	h.update(func(s *healthState) { s.errors[category] = errorState{} })
}

func (h *health) hasError(category errorCategory) bool {
	return h.getState().errors[category].err != nil
}

func (h *health) setCommitInterval(interval time.Duration) {
	h.update(func(s *healthState) { s.commitInterval = interval })
}

// An errorState tracks a recurring error.
type errorState struct {
	err             error
	firstAt, lastAt time.Time
	isPermanent     bool
}

func (s *errorState) record(err error, now time.Time) (isNew bool) {
	if isNew = s.err == nil || now.Sub(s.lastAt) > errorExpiry; isNew {
		s.firstAt = now
	}
	s.err, s.lastAt = err, now
	return isNew
}

// describeError returns the error's text and remedy. Both are empty unless the error is
// permanent, or has recurred for errorReportDelay and has not expired.
func (s *errorState) describeError(now time.Time) (text, remedy string) {
	if s.err == nil || !s.isPermanent && (s.lastAt.Sub(s.firstAt) < errorReportDelay || now.Sub(s.lastAt) >= errorExpiry) {
		return "", ""
	}
	if groupErr, ok := errors.AsType[*kafka.GroupError](s.err); ok {
		return strings.Replace(s.err.Error(), groupErr.Error(), groupErr.Summary(), 1), strings.ToUpper(groupErr.Remedy[:1]) + groupErr.Remedy[1:] + "."
	}
	return s.err.Error(), ""
}
