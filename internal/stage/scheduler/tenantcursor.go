package scheduler

import (
	"slices"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

// A tenant cursor keeps one tenant's backlog out of the offset map and the buffer, so that the
// stage can read past it. It is a keyCursor whose buffered records are not admitted yet: they
// are admitted in offset order, and then listed in the offset map like any other.
//
// A record passes up to two such cursors: that of its tenant, and then that of its key within
// the tenant, which keeps a hot or blocked key from using up its tenant's share. A partition
// never has both tenant cursors and ordinary key cursors.

const (
	// listedRecordBits is the size of a listed offset when the map spans a billion offsets.
	// Shares assume that span, because an admitted record cannot be deferred again.
	listedRecordBits = 22
	// minShare is how many waiting records a tenant or a key may always have admitted.
	minShare = 4
	// keyShareDivisor is the ratio of a tenant's share to that of one of its keys.
	keyShareDivisor = 32
)

// getTenantSelector and getKeySelector return the keyCursor.key of a tenant's cursor, and of
// the cursor of one of its keys. Commits store them.
func getTenantSelector(tenant uint32) uint64 { return uint64(tenant) << 32 }
func getKeySelector(tenant uint32, key uint64) uint64 {
	return getTenantSelector(tenant) | uint64(uint32(key)|1)
}

func (c *keyCursor) selectsWholeTenant() bool { return uint32(c.key) == 0 }

// maySelectKey reports whether c may cover a record that has this Record.Key.
func (c *keyCursor) maySelectKey(key uint64) bool {
	return c.selectsWholeTenant() || uint32(c.key) == uint32(key)|1
}

// listTenantCursors returns the cursors that a record passes, in that order. Either may be nil.
func (p *Partition) listTenantCursors(tenant uint32, key uint64) [2]*keyCursor {
	cursors := [2]*keyCursor{p.tenantCursors.find(getTenantSelector(tenant))}
	if key != Unordered {
		cursors[1] = p.tenantCursors.find(getKeySelector(tenant, key))
	}
	return cursors
}

// findBufferingCursor returns the tenant cursor whose entryList has e.
func (p *Partition) findBufferingCursor(e *entry) *keyCursor {
	cursors := p.listTenantCursors(e.tenant, e.Key)
	if c := cursors[0]; c != nil && c.getOffset() <= e.Offset {
		return c
	}
	return cursors[1]
}

// inheritTenantCursors creates the cursors of committed, which has Config.TenantScheme.
func (s *Scheduler) inheritTenantCursors(p *Partition, committed offsetmap.Map) {
	for _, cursor := range committed.Cursors {
		s.addCursor(&p.tenantCursors, newInheritedCursor(cursor, committed.End))
	}
	for _, c := range p.tenantCursors.list {
		if parent := p.tenantCursors.find(getTenantSelector(uint32(c.key >> 32))); parent != nil && parent != c {
			c.deferredEnd = parent.refillOffset
		}
	}
	s.deleteEmptyCursors(&p.tenantCursors)
	p.nextOffset = committed.ListStart()
}

// countFreeShare returns how many more records of e's size may wait in p's key queues. A tenant
// may have as many waiting as that, so some share always remains for the next tenant.
func (s *Scheduler) countFreeShare(p *Partition, e *entry) int {
	mapLimit := int64(s.mapCapacity.SubtractCursors(len(p.tenantCursors.list))) / listedRecordBits
	bufferLimit := s.config.Buffer / 2 / int64(len(s.partitions)) / e.size()
	return int(min(mapLimit, bufferLimit)) - (p.admittedCount - p.inFlight - p.writingCount)
}

func (s *Scheduler) exceedsTenantShare(p *Partition, e *entry) bool {
	f := p.flows[e.tenant]
	return f != nil && f.queuedCount-f.inFlightCount >= max(s.countFreeShare(p, e), minShare)
}

func (s *Scheduler) exceedsKeyShare(p *Partition, e *entry) bool {
	queue := p.queues[e.Key]
	return queue != nil && queue.length()-queue.dispatchedCount >= max(s.countFreeShare(p, e)/keyShareDivisor, minShare)
}

// isWaitingForTenants reports whether e, which is unadmitted and names no tenant, must wait
// for deferred records that may have its key.
func (p *Partition) isWaitingForTenants(e *entry) bool {
	return len(p.tenantCursors.list) > 0 && e.tenant < MinTenant && e.Offset >= p.inherited.End &&
		slices.ContainsFunc(p.tenantCursors.list, func(c *keyCursor) bool { return c.maySelectKey(e.Key) })
}

// selectTenantCursor returns the cursor for e, the next record of p's log, or nil to admit e.
func (s *Scheduler) selectTenantCursor(p *Partition, e *entry) *keyCursor {
	// Below inherited.End, a new cursor would cover finished records.
	if p.flows == nil || e.tenant < MinTenant || e.Offset < p.inherited.End {
		return nil
	}
	c := p.tenantCursors.find(getTenantSelector(e.tenant))
	if c == nil && s.exceedsTenantShare(p, e) {
		c = s.createTenantCursor(p, getTenantSelector(e.tenant), e, s.mapCapacity.GetCursorLimit())
	}
	if c == nil {
		c = s.selectKeyCursor(p, e)
	}
	return c
}

// selectKeyCursor returns the cursor for e, which has passed its tenant's, or nil to admit e.
func (s *Scheduler) selectKeyCursor(p *Partition, e *entry) *keyCursor {
	c := p.listTenantCursors(e.tenant, e.Key)[1]
	if c == nil && s.exceedsKeyShare(p, e) {
		c = s.createTenantCursor(p, getKeySelector(e.tenant, e.Key), e, s.mapCapacity.GetCursorLimit()/2)
	}
	return c
}

// createTenantCursor returns a new cursor that starts at e, or nil if p has cursorLimit cursors
// or cannot have another.
func (s *Scheduler) createTenantCursor(p *Partition, selector uint64, e *entry, cursorLimit int) *keyCursor {
	count := len(p.tenantCursors.list)
	if !s.cursors.enabled || count >= cursorLimit || len(p.cursors.list)+len(p.inherited.Cursors) > 0 || !s.fitsWithTenantCursors(p, e, 0, count+1) {
		return nil
	}
	c := &keyCursor{key: selector}
	s.addCursor(&p.tenantCursors, c)
	return c
}

// fitsWithTenantCursors reports whether p's offset map has capacity for cursorCount cursors and
// addedCount more offsets, if its span includes e.
func (s *Scheduler) fitsWithTenantCursors(p *Partition, e *entry, addedCount, cursorCount int) bool {
	span := max(p.admissionOffset, p.mapEnd, e.Offset+1) - min(p.getListStart(), e.Offset)
	return s.mapCapacity.SubtractCursors(cursorCount).Fits(p.countListed()+len(p.inherited.Unfinished)+addedCount, span)
}

// appendToTenantCursor buffers or defers e, which is in no entryList.
func (s *Scheduler) appendToTenantCursor(p *Partition, c *keyCursor, e *entry) {
	if !s.deferIfOverQuota(p, c, e) {
		p.tenantCursors.pushEntry(c, e)
	}
}

// admitFromTenantCursors admits buffered records up to their shares. It returns false if new
// records must wait, because they would take the capacity that a cursor needs to progress.
func (s *Scheduler) admitFromTenantCursors(p *Partition) (mayAdmitNew bool) {
	t := &p.tenantCursors
	if len(t.list) == 0 {
		return true
	}
	mayAdmitNew = true
	for _, c := range t.list { // A cursor that the loop appends has no share left, so it needs no visit.
		mayAdmitNew = s.admitFromTenantCursor(p, c) && mayAdmitNew
		s.cursors.isRefillDue = s.cursors.isRefillDue || s.needsRefill(p, c)
	}
	s.deleteEmptyCursors(t)
	return mayAdmitNew
}

func (s *Scheduler) admitFromTenantCursor(p *Partition, c *keyCursor) (mayAdmitNew bool) {
	t := &p.tenantCursors
	for e := c.oldest; e != nil; e = c.oldest {
		if !c.selectsWholeTenant() {
			if s.exceedsKeyShare(p, e) {
				break
			}
		} else if s.exceedsTenantShare(p, e) {
			break
		} else if next := s.selectKeyCursor(p, e); next != nil {
			t.removeEntry(c, e)
			s.appendToTenantCursor(p, next, e)
			continue
		}

		// Beyond its minimum share, a tenant leaves an eighth of the map to new records.
		f, addedCount := p.flows[e.tenant], 1
		hasMinShare := f != nil && f.queuedCount >= minShare
		if hasMinShare {
			addedCount += p.countListed() / 8
		}
		if p.countListed() > 0 && !s.fitsWithTenantCursors(p, e, addedCount, len(t.list)) {
			return hasMinShare
		}
		t.removeEntry(c, e)
		p.insertInOrder(e, f)
		p.version++
		if c.isExpiring {
			c.isExpiring = s.markIfExpiring(p, e)
		}
		s.addAdmittedCount(p, 1)
		s.enqueue(p, e)
	}
	return true
}

// insertInOrder links e into p's entryList. f is e's flow, or nil.
func (p *Partition) insertInOrder(e *entry, f *flow) {
	next := p.oldest
	if f != nil && f.newest != nil && f.newest.Offset < e.Offset {
		next = f.newest
	}
	for next != nil && next.Offset < e.Offset {
		next = next.next
	}
	p.insertBefore(e, next)
}

// admitAfterDispatch replaces the waiting records that a dispatch has sent, and reports whether
// it admitted any.
func (s *Scheduler) admitAfterDispatch() bool {
	previousCount := s.admittedCount
	for _, p := range s.partitions {
		if len(p.tenantCursors.list) > 0 {
			s.admitRecords(p)
		}
	}
	return s.admittedCount > previousCount
}

// updateTenantCursors is the part of UpdateCursors for tenant cursors.
func (s *Scheduler) updateTenantCursors(p *Partition) {
	for _, c := range p.tenantCursors.list {
		for e := c.newest; e != nil && c.bufferedBytes-e.size() >= s.getCursorQuota() && e.isRestoredByRefill(); e = c.newest {
			c.prependDeferred(e)
			p.tenantCursors.removeEntry(c, e)
			s.discardEntry(p, e)
		}
		if !c.selectsWholeTenant() && c.oldest != nil {
			s.deadLetterExpiringRecords(p.queues[c.oldest.Key], c)
		}
	}
	s.admitRecords(p)
}

// findTenantLimit returns why tenant cursors do not make p, which is stalled, admit more records.
func (s *Scheduler) findTenantLimit(p *Partition) Limit {
	switch {
	case !s.cursors.enabled:
		return LimitDisabled
	case len(p.tenantCursors.list) >= s.mapCapacity.GetCursorLimit():
		return LimitCursorCount
	case p.admissionOffset < p.inherited.End || len(p.cursors.list) > 0:
		return LimitInheritedMap
	case p.firstUnadmitted != nil:
		return LimitOffsetMap
	}
	return LimitBuffer
}
