package scheduler

const (
	// minReserveBytes exceeds the amount by which one fetch can overshoot a small buffer.
	minReserveBytes = 32 << 20
	// prefetchLimit is the number of records awaiting dispatch at which the prefetch is full.
	prefetchLimit = 16 << 10
)

// ShouldFetch reports whether to fetch for p. Any partition may use the first half of the
// buffer, so that one busy partition among many is not limited to a small share; beyond
// that, each has an equal share. A partition with no buffered record may exceed the buffer
// by a reserve, so that blocked partitions cannot starve it. Records of keys with a cursor
// have their own quota, and are outside the partition's share.
//
// A paused partition resumes at a lower threshold, because each pause discards a fetch.
func (s *Scheduler) ShouldFetch(p *Partition, paused bool) bool {
	if p.revoked {
		return false
	}
	buffer := s.config.Buffer
	if p.oldest == nil {
		return s.hasReserve(p)
	}
	if paused && p.readyQueues.len() > 0 {
		buffer -= buffer / 4
	}
	return s.bufferedBytes < buffer/2 || s.bufferedBytes < s.config.Buffer && p.bufferedBytes-p.getActiveCursors().bufferedBytes < buffer/int64(len(s.partitions)) ||
		s.hasPriorityReserve(p)
}

// hasReserve reports whether p may buffer a record in the reserve beyond Config.Buffer. Half
// of the reserve is only for partitions with no buffered record.
func (s *Scheduler) hasReserve(p *Partition) bool {
	reserve := max(s.config.Buffer/2, minReserveBytes)
	if p.bufferedCount > 0 {
		reserve /= 2
	}
	return s.bufferedBytes < s.config.Buffer+reserve
}

// BufferedBytes returns the size of the unfinished records and their results.
func (s *Scheduler) BufferedBytes() int64 { return s.bufferedBytes }

// HasFullPrefetch reports whether so many records await dispatch that fetching more would
// only evict them from the CPU cache. Keys with a cursor do not count, because the fetches
// must find the other keys. For the same reason, there is no such limit if a later record can
// run first or supersede an earlier one.
func (s *Scheduler) HasFullPrefetch() bool {
	if len(s.levels) > 1 || s.config.LatestOnly || s.config.TenantScheme != 0 {
		return false
	}
	return !s.hasUnusedCredit && s.bufferedCount-s.cursors.bufferedCount-s.inFlight-s.writingCount >= prefetchLimit
}

// HasPrefetchShare reports whether p has its share of a full prefetch awaiting dispatch, so
// that more of its records would only occupy memory.
func (s *Scheduler) HasPrefetchShare(p *Partition) bool {
	waitingCount := p.bufferedCount - p.cursors.bufferedCount - p.inFlight - p.writingCount
	return waitingCount >= prefetchLimit/len(s.partitions) && !s.needsLaterRecords(p)
}

// isPartitionFull reports whether p can admit no new record until an older one finishes.
func (s *Scheduler) isPartitionFull(p *Partition) bool {
	return p.firstUnadmitted != nil || !p.revoked && !s.ShouldFetch(p, false)
}
