package scheduler

import "slices"

// roundRobinRefillPeriod is how often a refill serves the next cursor in rotation. The others
// serve the lowest, so that cursors converge and one fetch refills many.
const roundRobinRefillPeriod = 4

// TakeRefillSignal reports whether PlanRefill may have a new result for any partition.
func (s *Scheduler) TakeRefillSignal() bool {
	isDue := s.cursors.isRefillDue
	s.cursors.isRefillDue = false
	return isDue
}

func (s *Scheduler) needsRefill(p *Partition, c *keyCursor) bool {
	return c.refillOffset < min(c.deferredEnd, p.admissionOffset) && c.bufferedBytes <= s.getCursorQuota()/2 && s.hasReserve(p)
}

// PlanRefill returns the offset from which to read p's log for Refill, if any key needs
// its deferred records.
func (s *Scheduler) PlanRefill(p *Partition) (offset int64, isNeeded bool) {
	t := p.getActiveCursors()
	if p.revoked {
		return 0, false
	}
	for i := range t.list {
		c := t.list[(t.refillCount/roundRobinRefillPeriod+i)%len(t.list)]
		if s.needsRefill(p, c) && (!isNeeded || c.refillOffset < offset) {
			offset, isNeeded = c.refillOffset, true
			if t.refillCount%roundRobinRefillPeriod == roundRobinRefillPeriod-1 {
				break
			}
		}
	}
	if isNeeded {
		t.refillCount++
	}
	return offset, isNeeded
}

// Refill buffers the deferred records among records, as far as their cursors' quotas allow.
// records must be all of p's records in [start, next), in offset order. Any range is valid
// at any time. The result is false if a cursor stopped at a record with UnknownTenant.
func (s *Scheduler) Refill(p *Partition, records []Record, start, next int64) (isComplete bool) {
	t := p.getActiveCursors()
	if p.revoked || len(t.list) == 0 {
		return true
	}
	// From admissionOffset on, a record may also be in the inherited map, or unadmitted.
	next = min(next, p.admissionOffset)
	for _, c := range t.list {
		c.isRefilling = start <= c.refillOffset && c.refillOffset < min(next, c.deferredEnd)
	}
	isComplete = true
	for i := 0; i < len(records) && records[i].Offset < next; i++ {
		record := &records[i]
		if c := p.findDeferringCursor(record); c != nil && c.isRefilling {
			s.refillRecord(p, c, record)
		} else if record.Tenant == UnknownTenant && !record.IsFiltered {
			isComplete = !p.stopTenantRefills(record) && isComplete
		}
	}
	for _, c := range t.list {
		if c.isRefilling {
			c.advanceRefillOffset(next)
		}
	}
	s.finishRefill(p)
	return isComplete
}

// NeedsRefillFrom reports whether a cursor of p could buffer a record in [start, end).
func (s *Scheduler) NeedsRefillFrom(p *Partition, start, end int64) bool {
	return slices.ContainsFunc(p.getActiveCursors().list, func(c *keyCursor) bool {
		return c.hasDeferred() && start <= c.refillOffset && c.refillOffset < end && c.bufferedBytes < s.getCursorQuota()
	})
}

func (c *keyCursor) isDeferring(offset int64) bool {
	return c != nil && c.refillOffset <= offset && offset < c.deferredEnd
}

// listCursors returns the cursors that select record. Either may be nil.
func (p *Partition) listCursors(record *Record) [2]*keyCursor {
	if len(p.tenantCursors.list) > 0 {
		return p.listTenantCursors(record.Tenant, record.Key)
	}
	return [2]*keyCursor{p.cursors.find(record.Key)}
}

// findDeferringCursor returns the cursor that has deferred record, or nil.
func (p *Partition) findDeferringCursor(record *Record) *keyCursor {
	for _, c := range p.listCursors(record) {
		if c.isDeferring(record.Offset) {
			return c
		}
	}
	return nil
}

// stopTenantRefills stops the tenant cursors that may have deferred record, and reports whether
// there was one. Passing record could lose it.
func (p *Partition) stopTenantRefills(record *Record) (hasStopped bool) {
	for _, c := range p.tenantCursors.list {
		if c.isRefilling && c.isDeferring(record.Offset) && c.maySelectKey(record.Key) {
			c.refillOffset, c.isRefilling, hasStopped = record.Offset, false, true
		}
	}
	return hasStopped
}

func (s *Scheduler) refillRecord(p *Partition, c *keyCursor, record *Record) {
	if record.IsFiltered {
		if c.uncountedStart <= record.Offset && record.Offset < c.uncountedEnd {
			c.uncountedStart = record.Offset + 1
			s.countFilteredRecord()
		}
		return
	}
	if c.bufferedBytes >= s.getCursorQuota() || !s.hasReserve(p) {
		c.refillOffset, c.isRefilling = record.Offset, false
		return
	}
	e := s.bufferRecord(p, record, s.elapsed())
	c.deferredCount = max(c.deferredCount-1, 0)
	if c.isSkipped(e) {
		s.markRefilledSkip(c, e)
	} else if c.isExpiring {
		c.isExpiring = s.markIfExpiring(p, e)
	}
	if len(p.tenantCursors.list) > 0 {
		p.tenantCursors.pushEntry(c, e)
	} else {
		s.enqueueWithCursor(p, c, e)
	}
}

// advanceRefillOffset records that no record below offset is deferred.
func (c *keyCursor) advanceRefillOffset(offset int64) {
	if c.refillOffset = min(offset, c.deferredEnd); !c.hasDeferred() {
		c.deferredCount, c.skips, c.isExpiring = 0, nil, false
	}
}

func (s *Scheduler) finishRefill(p *Partition) {
	p.version++
	s.deleteEmptyCursors(&p.cursors)
	s.admitRecords(p)
}
