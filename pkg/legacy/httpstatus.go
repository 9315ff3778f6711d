package legacy

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/wire"
	"github.com/weirbridge/weir/pkg/worker"
)

// An Outcome is the classification of an HTTP status for a record.
type Outcome string

// The outcomes. A non-2xx status that is mapped to Done produces no result, except that
// a tombstone is forwarded.
const (
	Done        Outcome = "done"        // Done writes the result.
	Rejected    Outcome = "rejected"    // Rejected dead-letters the record without a retry.
	Unavailable Outcome = "unavailable" // Unavailable retries after a backoff, without counting an attempt.
	Failed      Outcome = "failed"      // Failed counts an attempt, and retries.
)

func checkStatuses(statuses map[int]Outcome) error {
	for status, outcome := range statuses {
		if !isFinalStatus(status) {
			return usage.Errorf("--http-status: %d is not a status from 200 to 599", status)
		}
		switch outcome {
		case Done, Rejected, Unavailable, Failed:
		default:
			return usage.Errorf("--http-status: status %d has the unknown outcome %q; choose done, rejected, unavailable or failed", status, outcome)
		}
	}
	return nil
}

func isFinalStatus(status int) bool { return status >= 200 && status <= 599 }

func hasResult(status int) bool { return status/100 == 2 && status != http.StatusNoContent }

func (h *httpHandler) classifyStatus(status int) Outcome {
	if outcome, ok := h.config.Statuses[status]; ok {
		return outcome
	}
	switch status {
	case http.StatusBadRequest, http.StatusGone, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return Rejected
	case http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return Unavailable
	}
	if status/100 == 2 {
		return Done
	}
	return Failed
}

func formatStatusLine(status int) string {
	return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", status, http.StatusText(status)))
}

// newStatusError returns the error for a status that is not Done. detail may include
// record data, so it follows ": ", where text.RedactError truncates logged errors.
func (c *httpCall) newStatusError(status int, retryAfter, detail string) error {
	message := formatStatusLine(status)
	outcome := c.handler.classifyStatus(status)
	if outcome == Failed && status/100 == 3 {
		message += "; redirects aren't followed, so set --http to the final URL"
	} else if detail = strings.TrimSpace(detail); detail != "" {
		message += ": " + c.quoteRedacted(detail)
	}
	return classifyError(errors.New(message), outcome, status, retryAfter)
}

// classifyError marks err with outcome, and with what status implies about the call's effect.
func classifyError(err error, outcome Outcome, status int, retryAfter string) error {
	switch {
	case outcome == Rejected:
		err = worker.Reject(err)
	case outcome == Unavailable:
		err = worker.RetryAfter(err, parseRetryAfter(retryAfter, time.Now()))
	case status == http.StatusConflict:
		err = worker.Conflict(err)
	}
	if status == http.StatusBadGateway || status == http.StatusGatewayTimeout {
		err = worker.OutcomeUnknown(err) // the gateway may have forwarded the request
	}
	return err
}

// parseRetryAfter parses seconds or an HTTP date, capped at wire.MaxRetryAfter. It
// returns 0 for any other value.
func parseRetryAfter(value string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, wire.MaxRetryAfter)
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(max(date.Sub(now), 0), wire.MaxRetryAfter)
	}
	return 0
}
