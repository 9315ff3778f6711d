package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

const (
	// A partition gets cursors once it has been stalled for stallDuration. A partition that
	// admits maxStallProgress offsets in that time is faster without a second read.
	stallDuration    = 200 * time.Millisecond
	maxStallProgress = 4000
	// limitRecheckInterval replaces stallDuration while a Limit applies.
	limitRecheckInterval = time.Second
	// maxReleaseCount is the most buffered records with which a key returns to the offset list.
	maxReleaseCount = 256
)

// A Limit says why cursors cannot make a stalled partition admit more records.
type Limit uint8

// These constants are the values of Limit.
const (
	NoLimit Limit = iota
	// LimitDisabled means that SetCursorsEnabled has not enabled cursors.
	LimitDisabled
	// LimitInheritedMap means that the previous owner may not have ordered by key.
	LimitInheritedMap
	// LimitCursorCount means that more keys have a backlog than the offset map can hold.
	LimitCursorCount
	// LimitOffsetMap and LimitBuffer mean that the offset map or the buffer is full of keys
	// with one record each.
	LimitOffsetMap
	LimitBuffer
	// LimitNoTenant means that a record without a tenant waits for the tenants' deferred records.
	LimitNoTenant
)

// stallState tracks a stalled partition.
type stallState struct {
	checkAt         time.Time // checkAt is zero if the partition is not stalled.
	admissionOffset int64     // admissionOffset is the partition's admissionOffset when checkAt was set.
	limit           Limit
}

// SetCursorsEnabled sets whether keys may get new cursors. Existing and inherited cursors
// are unaffected.
func (s *Scheduler) SetCursorsEnabled(enabled bool) { s.cursors.enabled = enabled }

// UpdateCursors creates, trims and releases cursors, and dead-letters expiring records.
// Call it every 100 ms.
func (s *Scheduler) UpdateCursors() {
	s.deadLetterExpiringHolds()
	for _, p := range s.partitions {
		if p.OrderByKey && !p.revoked {
			s.checkStall(p)
		}
	}
	for _, p := range s.partitions {
		if p.flows != nil && !p.revoked {
			s.updateTenantCursors(p)
		}
		if len(p.cursors.list) == 0 || p.revoked {
			continue
		}
		for _, c := range p.cursors.list {
			s.trimToQuota(p, c)
			s.deadLetterExpiringRecords(p.queues[c.key], c)
		}
		s.admitRecords(p)
		s.releaseCursors(p)
		s.cursors.isRefillDue = true
	}
}

func (s *Scheduler) isStalled(p *Partition) bool {
	return !s.dispatchPaused && s.isPartitionFull(p) && s.needsLaterRecords(p)
}

// needsLaterRecords reports whether only a record that p has not admitted could make progress.
// That is so if no key is ready, and may be so while every call fails: many blocked keys look
// like an outage until a probe reaches another key.
func (s *Scheduler) needsLaterRecords(p *Partition) bool {
	return p.readyQueues.len() == 0 || len(s.workers) > 0 && !slices.ContainsFunc(s.workers, func(w *Worker) bool { return w.consecutiveFailures == 0 })
}

func (s *Scheduler) checkStall(p *Partition) {
	stall := &p.cursors.stall
	if !s.isStalled(p) {
		*stall = stallState{}
		return
	}
	if s.now.Before(stall.checkAt) {
		return
	}
	limit, interval := NoLimit, stallDuration
	if !stall.checkAt.IsZero() && p.admissionOffset-stall.admissionOffset < maxStallProgress {
		limit = s.createCursors(p)
	}
	if limit != NoLimit {
		interval = limitRecheckInterval
	}
	*stall = stallState{s.now.Add(interval), p.admissionOffset, limit}
}

// createCursors gives cursors to the longest key queues of p: those within a factor of 4 of
// the longest, and as many more as it takes for the offset map to fit.
func (s *Scheduler) createCursors(p *Partition) Limit {
	if p.flows != nil {
		return s.findTenantLimit(p)
	}
	var candidates []*keyQueue
	for key, queue := range p.queues {
		if queue.length() > 1 && p.cursors.find(key) == nil {
			candidates = append(candidates, queue)
		}
	}
	cursorCount, cursorLimit := len(p.cursors.list), s.mapCapacity.GetCursorLimit()
	switch {
	case cursorCount > cursorLimit:
		return LimitCursorCount
	case len(candidates) == 0 && p.firstUnadmitted != nil:
		return LimitOffsetMap
	case len(candidates) == 0:
		return LimitBuffer
	case !s.cursors.enabled:
		return LimitDisabled
	case !p.isKeyOrdered():
		return LimitInheritedMap
	}
	slices.SortFunc(candidates, func(a, b *keyQueue) int { return cmp.Or(b.length()-a.length(), cmp.Compare(a.key, b.key)) })
	candidates = candidates[:min(len(candidates), cursorLimit-cursorCount)]

	removedCount := 0
	for i, queue := range candidates {
		removedCount += queue.length()
		isNextLong := i+1 < len(candidates) && 4*candidates[i+1].length() >= candidates[0].length()
		if !isNextLong && p.fitsList(s.mapCapacity.SubtractCursors(cursorCount+i+1), -removedCount, p.getListStart()) {
			s.moveToCursors(p, candidates[:i+1])
			return NoLimit
		}
	}
	if len(candidates) > 0 && 2*removedCount < p.countListed() && len(candidates) < cursorLimit-cursorCount {
		return LimitOffsetMap
	}
	return LimitCursorCount
}

// fitsList reports whether capacity can hold p's list of unfinished offsets, if its length
// changed by countChange and it began at start.
func (p *Partition) fitsList(capacity offsetmap.Capacity, countChange int, start int64) bool {
	count := p.countListed() + len(p.inherited.Unfinished) + countChange
	return count == 0 || capacity.Fits(count, max(p.admissionOffset, p.mapEnd)-start)
}

func (s *Scheduler) moveToCursors(p *Partition, queues []*keyQueue) {
	for _, queue := range queues {
		s.addCursor(&p.cursors, &keyCursor{key: queue.key})
	}
	var next *entry
	for e := p.oldest; e != p.firstUnadmitted; e = next {
		next = e.next
		if c := p.cursors.byKey[e.Key]; c != nil {
			p.remove(e)
			p.cursors.pushEntry(c, e)
			p.mapEnd = max(p.mapEnd, e.Offset+1)
		}
	}
	p.version++
}

// releaseCursors returns the keys whose backlog has become short to p's entryList. A key
// that always has a record in flight would otherwise keep its cursor.
func (s *Scheduler) releaseCursors(p *Partition) {
	if s.isPartitionFull(p) {
		return
	}
	capacity := s.mapCapacity.SubtractCursors(len(p.cursors.list)) / 2
	for _, c := range p.cursors.list {
		if c.hasDeferred() || c.bufferedCount > maxReleaseCount || !p.fitsList(capacity, c.bufferedCount, min(c.oldest.Offset, p.getListStart())) {
			continue
		}
		next := p.oldest
		for e := c.oldest; e != nil; e = c.oldest {
			for next != nil && next.Offset < e.Offset {
				next = next.next
			}
			p.cursors.removeEntry(c, e)
			p.insertBefore(e, next)
		}
		p.version++
	}
	s.deleteEmptyCursors(&p.cursors)
}

// A CursorSnapshot describes the cursors of one partition.
type CursorSnapshot struct {
	KeyCount, KeyLimit int
	DeferredCount      int64
	Limit              Limit
	// ExpiresAt is when Source.Retention may first delete a record of a key that has
	// deferred records. Expiring is that record. Both are zero until it has reached half of
	// the retention.
	ExpiresAt time.Time
	Expiring  *PendingRecord
}

func (inspector Inspector) describeCursors(p *Partition) CursorSnapshot {
	snapshot := CursorSnapshot{
		KeyCount: len(p.getActiveCursors().list) + len(p.inherited.Cursors), KeyLimit: inspector.mapCapacity.GetCursorLimit(),
		DeferredCount: p.getActiveCursors().countDeferred() + p.inherited.unfetchedCursorRecords,
	}
	if p.firstUnadmitted != nil && p.isWaitingForTenants(p.firstUnadmitted) {
		snapshot.Limit = LimitNoTenant
	} else if p.readyQueues.len() == 0 { // Otherwise the records wait for the handler.
		snapshot.Limit = p.cursors.stall.limit
	}
	if e, expiresAt := p.findFirstExpiring(); e != nil && expiresAt.Sub(inspector.now) < p.Retention/2 {
		snapshot.ExpiresAt, snapshot.Expiring = expiresAt, inspector.describeRecord(p, e)
	}
	return snapshot
}
