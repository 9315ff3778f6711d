package scheduler

import (
	"cmp"
	"slices"
)

// An Operation tracks the records that one skip or retry has selected.
type Operation struct {
	// Count is the number of selected records. For deferred ones it is an estimate.
	Count int
	// WaitsForCall says that a skipped record follows a call that is running or yet to run.
	WaitsForCall bool
	resolutions  []*resolution
	trackers     []*deferredTracker
}

// A deferredTracker follows the deferred records that a skip has selected in one cursor. They
// finish in offset order, so only the last one needs a resolution.
type deferredTracker struct {
	partition                     *Partition
	cursor                        *keyCursor
	end                           int64
	estimatedCount, refilledCount int
	lastOffset                    int64
	last                          *resolution
}

// addRefilled counts e once, even if it is deferred and refilled again.
func (t *deferredTracker) addRefilled(e *entry) {
	if t.last == nil || e.Offset > t.lastOffset {
		t.refilledCount++
	}
	if t.last == nil || e.Offset >= t.lastOffset {
		t.last, t.lastOffset = e.ensureResolution(t.partition), e.Offset
	}
}

func (t *deferredTracker) isComplete() bool {
	return (!t.cursor.hasDeferred() || t.cursor.refillOffset >= t.end) && (t.last == nil || t.last.isCommitted())
}

// A resolution is the result of an operator's action on one record. It outlives the entry.
type resolution struct {
	partition *Partition
	// finishedVersion is Partition.Version once the record has finished, or 0.
	finishedVersion uint64
	isDeadLetter    bool
	heldLetter      *DeadLetter // heldLetter is set if the record was held again.
	refusal         string      // refusal is set from FailWrite until the dead letter's next Write.
}

func (r *resolution) isCommitted() bool {
	return r.finishedVersion > 0 && r.finishedVersion <= r.partition.committedVersion
}

func (r *resolution) isWriting() bool {
	return (r.isDeadLetter || r.finishedVersion > 0) && !r.isCommitted()
}

func (e *entry) ensureResolution(p *Partition) *resolution {
	t := e.ensureRetryState()
	if t.resolution == nil {
		t.resolution = &resolution{partition: p}
	}
	return t.resolution
}

// Progress counts the records of an Operation by their result.
type Progress struct {
	// DoneCount and DeadLetterCount count records whose finish has been committed.
	DoneCount, DeadLetterCount int
	// HeldCount counts the records that failed again, and HeldError is the error of the first.
	HeldCount int
	HeldError string
	// LostCount counts the records whose partition was dropped before their commit.
	LostCount int
	// PendingCount counts the buffered records with no result yet, and DeferredCount estimates
	// those that were deferred.
	PendingCount, DeferredCount int
	// Refusal is why the dead letter of a pending record cannot be written, or is empty.
	Refusal string
}

// add selects e, a buffered record of p.
func (o *Operation) add(p *Partition, e *entry) {
	o.Count++
	o.resolutions = append(o.resolutions, e.ensureResolution(p))
}

// addDeferred selects the records of c in selection, and skips them.
func (o *Operation) addDeferred(p *Partition, c *keyCursor, selection skipRange, estimatedCount int) {
	selection.tracker = &deferredTracker{partition: p, cursor: c, end: selection.end, estimatedCount: estimatedCount}
	c.skips, o.trackers = append(c.skips, selection), append(o.trackers, selection.tracker)
	o.Count += estimatedCount
}

// GetProgress returns the results so far. It must not run concurrently with a method of the
// Scheduler.
func (o *Operation) GetProgress() Progress {
	var progress Progress
	for _, t := range o.trackers {
		switch count := max(t.estimatedCount, t.refilledCount, 1); {
		case t.isComplete():
			progress.DeadLetterCount += t.refilledCount
		case t.partition.dropped:
			progress.LostCount += count
		default:
			progress.DeferredCount += count
			if e := t.cursor.oldest; e != nil && e.retry != nil && e.retry.resolution != nil {
				progress.Refusal = cmp.Or(progress.Refusal, e.retry.resolution.refusal)
			}
		}
	}
	for _, r := range o.resolutions {
		switch isCommitted := r.isCommitted(); {
		case isCommitted && r.isDeadLetter:
			progress.DeadLetterCount++
		case isCommitted:
			progress.DoneCount++
		case r.heldLetter != nil:
			if progress.HeldCount++; progress.HeldCount == 1 {
				progress.HeldError = r.heldLetter.Error
			}
		case r.partition.dropped:
			progress.LostCount++
		default:
			progress.PendingCount++
			progress.Refusal = cmp.Or(progress.Refusal, r.refusal)
		}
	}
	return progress
}

// IsWriting reports whether a selected record waits only for Kafka's acknowledgement or commit.
// It has the same constraint as GetProgress.
func (o *Operation) IsWriting() bool {
	return slices.ContainsFunc(o.resolutions, (*resolution).isWriting) ||
		slices.ContainsFunc(o.trackers, func(t *deferredTracker) bool { return t.last != nil && t.last.isWriting() })
}

// MarkCommitted records that Kafka has stored p's OffsetMap as of version.
func (p *Partition) MarkCommitted(version uint64) { p.committedVersion = version }
