package scheduler

import "slices"

// CauseFilter is the DeadLetter.Cause of a record with a Record.FilterError.
const CauseFilter = "filter"

// countFilteredRecord finishes a record that is never buffered. The offset map treats it as a gap.
func (s *Scheduler) countFilteredRecord() {
	s.totals.Fetched++
	s.totals.Filtered++
	s.totals.Finished++
}

// markFilterError makes e a dead letter when it is the head of its queue. The evaluation counts
// as a try, so that an operator can retry e if it is held.
func (s *Scheduler) markFilterError(e *entry, message string) {
	s.markDeadLetter(e, CauseFilter, message)
	e.retry.lastError, e.retry.tryCount = message, 1
}

// isRestoredByRefill reports whether reading e from the log again would restore all its state.
func (e *entry) isRestoredByRefill() bool {
	t := e.retry
	return t == nil || t.pendingDeadLetter != nil && t.pendingDeadLetter.Cause == CauseFilter && t.resolution == nil
}

// filterHistory distinguishes a partition's invalid records from a filter that fails for every
// record. An error is confirmed once the filter succeeds for a later record of the partition.
type filterHistory struct {
	// successEnd is one past the last record for which the filter succeeded.
	successEnd int64
	// unconfirmedCount counts the dead letters from successEnd on.
	unconfirmedCount int
	hasHeldErrors    bool
}

// holdsFilterError reports whether to hold e, the head of a queue of p, because the stage has
// written Config.MaxConsecutiveRejections dead letters for unconfirmed filter errors. Otherwise it
// counts e's dead letter.
func (s *Scheduler) holdsFilterError(p *Partition, e *entry) bool {
	history, limit := &p.filterHistory, s.config.MaxConsecutiveRejections
	if e.retry.pendingDeadLetter.Cause != CauseFilter || limit == 0 || e.Offset < history.successEnd {
		return false
	}
	unconfirmedCount := 0
	for _, other := range s.partitions {
		unconfirmedCount += other.filterHistory.unconfirmedCount
	}
	if unconfirmedCount >= limit {
		history.hasHeldErrors = true
		return true
	}
	history.unconfirmedCount++
	return false
}

// observeFilterSuccess dead-letters p's held filter errors if the filter succeeded for one of
// records, which have just been fetched.
func (s *Scheduler) observeFilterSuccess(p *Partition, records []Record) {
	last := len(records) - 1
	for last >= 0 && (records[last].FilterError != "" || records[last].IsTombstone) {
		last--
	}
	if last < 0 || records[last].Offset < p.filterHistory.successEnd {
		return
	}
	hasHeldErrors := p.filterHistory.hasHeldErrors
	p.filterHistory = filterHistory{successEnd: records[last].Offset + 1}
	if !hasHeldErrors {
		return
	}
	for _, item := range slices.Clone(s.holds.queues.items) {
		if item.queue.partition == p {
			item.queue.head().retry.holdCause = ""
			s.updateQueueState(item.queue)
		}
	}
}
