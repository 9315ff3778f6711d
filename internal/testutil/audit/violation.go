package audit

import (
	"fmt"
	"strings"
)

// The names of the checks, as reported in Violation.Check.
const (
	ConcurrencyLimit = "concurrency limit"
	NoLoss           = "no record loss"
	CallOrder        = "key order of calls"
	SinkOrder        = "key order in the sink"
	LatestResult     = "latest result per key"
	ResultValues     = "output values"
	CommitSafety     = "commit safety"
	ExactlyOnce      = "exactly once"
)

const maxExamples = 5

// A Violation is the error of a failed check.
type Violation struct {
	Check string
	// Count is the number of occurrences. Examples describes the first maxExamples of them.
	Count    int
	Examples []string
}

// NewViolation returns a Violation of check with one occurrence.
func NewViolation(check, format string, args ...any) *Violation {
	v := &Violation{Check: check}
	v.addf(format, args...)
	return v
}

func (v *Violation) Error() string {
	if v.Count == 1 {
		return fmt.Sprintf("check %q failed: %s", v.Check, v.Examples[0])
	}
	return fmt.Sprintf("check %q failed %d times, starting with:\n\t%s", v.Check, v.Count, strings.Join(v.Examples, "\n\t"))
}

func (v *Violation) addf(format string, args ...any) {
	if v.Count++; v.Count <= maxExamples {
		v.Examples = append(v.Examples, fmt.Sprintf(format, args...))
	}
}

// toError returns nil if v has no occurrence.
func (v *Violation) toError() error {
	if v.Count == 0 {
		return nil
	}
	return v
}
