package status

import (
	"slices"

	"github.com/weirbridge/weir/internal/text"
)

// redactErrors returns a copy of s with text.RedactError applied to each handler error,
// because those errors often contain record data.
func (s Snapshot) redactErrors() *Snapshot {
	redactRecord := func(w *PendingRecord) *PendingRecord {
		if w == nil {
			return nil
		}
		redacted := *w
		redacted.Error = text.RedactError(w.Error)
		return &redacted
	}
	s.Failures.CommonestError = text.RedactError(s.Failures.CommonestError)
	s.Longest = redactRecord(s.Longest)
	s.Workers, s.Partitions, s.Retrying = slices.Clone(s.Workers), slices.Clone(s.Partitions), slices.Clone(s.Retrying)
	for i := range s.Workers {
		s.Workers[i].Error, s.Workers[i].Oldest = text.RedactError(s.Workers[i].Error), redactRecord(s.Workers[i].Oldest)
	}
	for i := range s.Partitions {
		s.Partitions[i].Oldest = redactRecord(s.Partitions[i].Oldest)
	}
	for i := range s.Retrying {
		s.Retrying[i] = *redactRecord(&s.Retrying[i])
	}
	s.Held.Records = mapSlice(s.Held.Records, func(w *PendingRecord) PendingRecord { return *redactRecord(w) })
	return &s
}
