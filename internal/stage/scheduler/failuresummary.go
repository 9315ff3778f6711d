package scheduler

import (
	"strings"
	"time"
	"unicode"
)

// maxErrorSamples bounds the errors that findCommonestError compares.
const maxErrorSamples = 200

// A FailureSummary describes the records that are blocked by the handler's errors.
type FailureSummary struct {
	// OvertakenCount counts the records that have had an error although later records succeeded.
	OvertakenCount int
	// HeldCount counts the records whose rejection is not final. HeldSince is the first
	// error of the oldest.
	HeldCount int
	HeldSince time.Time
	// DeadLettersSuspended says that too many records fail for them all to count as invalid.
	DeadLettersSuspended bool
	DegradedTimeout      time.Duration
	// BlockedShare is the fraction of records, since the oldest of these errors, that wait
	// in a blocked key instead of being done.
	BlockedShare   float64
	CommonestError string
}

// summarizeFailures describes blocked, which is ordered by the time of the first error.
func (s *Scheduler) summarizeFailures(blocked []*keyQueue) FailureSummary {
	summary := FailureSummary{
		DegradedTimeout:      s.config.DegradedTimeout,
		DeadLettersSuspended: s.areCanariesExhausted() || s.failureRate.isExcessive(s.totals.Done),
	}
	var messages []string
	var waitingCount, doneCount int64
	for _, queue := range blocked {
		t := queue.head().retry
		if t.tryCount == 0 || t.pendingDeadLetter != nil {
			continue
		}
		if t.isHeld {
			if summary.HeldCount++; summary.HeldCount == 1 {
				summary.HeldSince = t.firstFailureAt
			}
		} else if !t.overtakenErrorAt.IsZero() {
			summary.OvertakenCount++
		}
		messages = append(messages, t.lastError)
		waitingCount += int64(queue.countBacklog())
		doneCount = max(doneCount, s.totals.Done-t.successesAtFirstError.done)
	}
	summary.BlockedShare = float64(waitingCount) / float64(max(waitingCount+doneCount, 1))
	summary.CommonestError = findCommonestError(messages)
	return summary
}

// findCommonestError returns an example of the largest group in an even sample of messages.
// It ignores the digits after the first colon, because a response body often has an id.
func findCommonestError(messages []string) (commonest string) {
	counts, highestCount := map[string]int{}, 0
	for i := 0; i < len(messages); i += 1 + len(messages)/maxErrorSamples {
		summary, detail, _ := strings.Cut(messages[i], ":")
		group := summary + strings.Join(strings.FieldsFunc(detail, unicode.IsDigit), "")
		if counts[group]++; counts[group] > highestCount {
			commonest, highestCount = messages[i], counts[group]
		}
	}
	return commonest
}
