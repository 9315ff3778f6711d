package jobqueue

import (
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/wire"
)

// A Job is a delivery in which some records have no outcome yet.
type Job[T any] struct {
	Connection *Connection[T]
	Sources    []wire.Source
	Overtaken  bool          // Overtaken is copied from wire.Delivery.
	QueueTime  time.Duration // QueueTime is the time from the job's arrival to its first start.

	number    uint64 // number is the delivery number.
	arrivedAt time.Time
	buffer    []wire.Record // buffer is passed to wire.RecycleRecords when the job ends.
	remaining []wire.Record // remaining holds the records that have no outcome, including running ones.

	predecessorCount int // predecessorCount is the number of unended jobs that hold a predecessor of one of its records.
	followers        []*Job[T]
	// brokenIDs holds the IDs of its records, and of their predecessors, that were not done.
	brokenIDs idSet

	running, recalled, ended bool
}

// Records returns the records that have no outcome yet, in the order in which to run them.
func (j *Job[T]) Records() []wire.Record { return j.remaining }

// CompleteRecord removes the first of a running job's Records, and returns its ID.
// isDone is whether its call succeeded. If shouldReport is set, the caller reports the
// call's outcome. Otherwise the record's predecessor failed in the same batch call, and
// the record has been returned.
func (j *Job[T]) CompleteRecord(isDone bool) (id uint64, shouldReport bool) {
	record := &j.remaining[0]
	j.remaining = j.remaining[1:]
	if len(j.brokenIDs) > 0 && j.brokenIDs.has(record.After) {
		j.returnRecord(record.ID)
		return record.ID, false
	}
	if !isDone {
		j.brokenIDs.add(record.ID)
	}
	return record.ID, true
}

// MarkRecalled makes StopJob return a running job's remaining records.
func (j *Job[T]) MarkRecalled() { j.recalled = true }

// DetachBuffer prevents the reuse of j's records, for a call that may still read
// them after j has ended.
func (j *Job[T]) DetachBuffer() { j.buffer = nil }

func (j *Job[T]) returnRecord(id uint64) {
	j.brokenIDs.add(id)
	j.Connection.onReturn(id)
}

// returnBrokenChains returns each remaining record whose predecessor was not done.
func (j *Job[T]) returnBrokenChains() {
	if len(j.brokenIDs) == 0 || !slices.ContainsFunc(j.remaining, func(r wire.Record) bool { return r.After != 0 && j.brokenIDs.has(r.After) }) {
		return
	}
	// Filter into a copy, because a call that timed out may still read j.remaining.
	runnable := make([]wire.Record, 0, len(j.remaining))
	for _, record := range j.remaining {
		if j.brokenIDs.has(record.After) {
			j.returnRecord(record.ID)
		} else {
			runnable = append(runnable, record)
		}
	}
	j.remaining = runnable
}

// An idSet is a set of record IDs. The zero value is empty.
type idSet map[uint64]struct{}

func (s idSet) has(id uint64) bool {
	_, found := s[id]
	return found
}

func (s *idSet) add(id uint64) {
	if *s == nil {
		*s = idSet{}
	}
	(*s)[id] = struct{}{}
}
