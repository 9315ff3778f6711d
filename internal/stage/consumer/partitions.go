package consumer

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/stage/scheduler"
)

type partitionID struct {
	topic string
	index int32
}

func (id partitionID) String() string { return fmt.Sprintf("%s:%d", id.topic, id.index) }

// An Assignment is one period of ownership of a partition. Its mutable fields, except
// dropped, are guarded by the scheduler lock.
type Assignment struct {
	id        partitionID
	partition *scheduler.Partition
	memberID  string // memberID is the group member that received the partition.
	dropped   atomic.Bool
	// hasSizeRetention is true if the topic has a retention.bytes limit.
	hasSizeRetention bool

	// isStartEstimated is true if the partition started at offset 0 because its log
	// start offset was unknown. The offsets below that do not count as missed.
	isStartEstimated bool
	endOffset        int64
	committedOffset  int64
	// committedVersion is partition.Version at the last commit. A commit is due if
	// the version has changed, or committedAt is zero or older than recommitInterval.
	committedVersion uint64
	committedAt      time.Time
	refillRetryAt    time.Time

	committedEntry groupstate.Entry
	// isReleased is true once the partition has drained for a handover. Its commits then have no claim.
	isReleased bool

	// No record below epochEnd has a leader epoch above epoch, unless the log has
	// been truncated. epoch is -1 if it is unknown.
	epoch    int32
	epochEnd int64
	// validatedEpoch is the leader epoch in which the inherited map was checked for a truncation.
	validatedEpoch int32

	// inheritedTruncation is the initial value of truncation. It is immutable.
	inheritedTruncation offsetmap.Truncation
	truncation          offsetmap.Truncation
	isTruncated         bool // isTruncated is true if the truncation happened during this assignment.
}

// A partitionTable holds the current assignments, and keeps the scheduler's
// partitions consistent with them.
type partitionTable struct {
	dispatcher Dispatcher
	scheduler  *scheduler.Scheduler
	log        *zap.Logger

	assignments  map[partitionID]*Assignment
	arrivedCount int64 // arrivedCount is the total growth of the assignments' end offsets.
	missedCount  int64 // missedCount counts the records that retention deleted before they were fetched.
}

func (t *partitionTable) listLocked() []*Assignment {
	return slices.Collect(maps.Values(t.assignments))
}

// getAssignment returns the assignment of partition id, or nil if it is not assigned.
func (t *partitionTable) getAssignment(id partitionID) (a *Assignment) {
	t.dispatcher.View(func() { a = t.assignments[id] })
	return a
}

// filter returns the assignments that match. It calls matches with the scheduler lock held.
func (t *partitionTable) filter(matches func(*Assignment) bool) (matching []*Assignment) {
	t.dispatcher.View(func() {
		for _, a := range t.assignments {
			if matches(a) {
				matching = append(matching, a)
			}
		}
	})
	return matching
}

// find returns the assignments of those partitions that have one.
func (t *partitionTable) find(partitions map[string][]int32) (found []*Assignment) {
	t.dispatcher.View(func() {
		for topic, indexes := range partitions {
			for _, index := range indexes {
				if a := t.assignments[partitionID{topic, index}]; a != nil {
					found = append(found, a)
				}
			}
		}
	})
	return found
}

// drop removes assignments without a commit. The scheduler closes the workers that
// still hold their records.
func (t *partitionTable) drop(assignments []*Assignment) {
	t.dispatcher.Update(func() {
		for _, a := range assignments {
			a.dropped.Store(true)
			t.scheduler.Drop(a.partition)
			if t.assignments[a.id] == a {
				delete(t.assignments, a.id)
			}
		}
	})
}

func (t *partitionTable) dropIf(matches func(*Assignment) bool) { t.drop(t.filter(matches)) }

func (t *partitionTable) dropAll() { t.dropIf(func(*Assignment) bool { return true }) }

// skipDeletedLocked advances a to logStart, and reports the unfinished offsets that
// retention has deleted.
func (t *partitionTable) skipDeletedLocked(a *Assignment, logStart int64) {
	firstOffset, lagBefore := a.partition.NextOffset(), a.partition.Lag(logStart)
	t.scheduler.SkipDeleted(a.partition, logStart)
	if firstOffset >= logStart { // Only deferred records can be affected.
		firstOffset = a.committedOffset
	}
	if firstOffset > 0 || !a.isStartEstimated {
		t.reportMissedLocked(a, lagBefore-a.partition.Lag(logStart), firstOffset, logStart)
	}
}

// reportMissedLocked reports that retention has deleted count unfinished records, between
// firstOffset and logStart.
func (t *partitionTable) reportMissedLocked(a *Assignment, count, firstOffset, logStart int64) {
	if count > 0 {
		t.missedCount += count
		t.log.Error("records were deleted from the topic before they were handled", zap.Stringer("partition", a.id),
			zap.Int64("missed", count), zap.Int64("first", firstOffset), zap.Int64("last", logStart-1))
	}
}

func (t *partitionTable) observeEndOffsetLocked(a *Assignment, endOffset int64) {
	if endOffset > a.endOffset {
		t.arrivedCount += endOffset - a.endOffset
		a.endOffset = endOffset
	}
}

func newPartitionsField(assignments []*Assignment) zap.Field {
	indexes := map[string][]int32{}
	for _, a := range assignments {
		indexes[a.id.topic] = append(indexes[a.id.topic], a.id.index)
	}
	var entries []string
	for _, topic := range slices.Sorted(maps.Keys(indexes)) {
		slices.Sort(indexes[topic])
		entries = append(entries, fmt.Sprint(topic, " ", indexes[topic]))
	}
	return zap.Strings("partitions", entries)
}
