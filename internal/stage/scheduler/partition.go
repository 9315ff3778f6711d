package scheduler

import (
	"iter"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

// entryOverhead is the memory per record, in bytes, excluding its body.
const entryOverhead = 192

// A Source identifies a partition.
type Source struct {
	Topic             string
	Index             int32
	IdempotencyPrefix string
	// RedeliveryEnd is the log end offset at assignment, or 0 if the group had no
	// commit. A previous owner may have sent the records below it.
	RedeliveryEnd int64
	// OrderByKey says that Record.Key is the hash of the record key, which cursors require.
	OrderByKey bool
	// Retention is the age at which the broker may delete a record, or 0 for no limit.
	Retention time.Duration
}

// A Partition is all the state of one assignment of one partition.
type Partition struct {
	Source
	epoch      time.Time // epoch is Scheduler.epoch, from which entry.fetchedAt counts.
	assignedAt time.Time

	// entryList holds the buffered records, except the admitted ones of keys with a cursor.
	entryList
	// firstUnadmitted is the first record for which the offset map has no capacity yet.
	firstUnadmitted   *entry
	queues            map[uint64]*keyQueue
	readyQueues       keyQueueHeap // readyQueues is ordered by the offset of the head.
	inRoundRobinQueue bool
	level             *priorityLevel
	flows             map[uint32]*flow // flows is indexed by tenant, and is nil without Config.TenantScheme.
	latest            *latestTable     // latest is nil without Config.LatestOnly.
	filterHistory     filterHistory

	nextOffset, endOffset int64
	// admissionOffset is the offset of firstUnadmitted, or else nextOffset.
	admissionOffset int64
	// mapEnd is one past the highest offset that is finished or that a cursor covers.
	mapEnd                 int64
	inherited              inheritedMap
	cursors, tenantCursors cursorTable
	tenantScheme           uint64 // tenantScheme is Config.TenantScheme.

	bufferedCount, admittedCount int
	inFlight, writingCount       int
	bufferedBytes                int64
	version, committedVersion    uint64
	revoked, dropped             bool
}

// Assign adds a partition, starting from its committed offset map.
func (s *Scheduler) Assign(source Source, committed offsetmap.Map) *Partition {
	if committed.Scheme != s.config.TenantScheme {
		committed = committed.WithoutTenantCursors()
	}
	p := &Partition{
		Source: source, assignedAt: s.now, epoch: s.epoch, queues: map[uint64]*keyQueue{},
		nextOffset: committed.Base, mapEnd: committed.End, level: s.findLevel(source.Topic), tenantScheme: s.config.TenantScheme,
	}
	if p.tenantScheme != 0 {
		p.flows = map[uint32]*flow{}
	}
	if s.config.LatestOnly && p.OrderByKey {
		p.latest = &latestTable{entries: map[uint64]*entry{}}
	}
	s.inheritMap(p, committed)
	p.admissionOffset = p.nextOffset
	s.partitions = append(s.partitions, p)
	return p
}

// Add buffers fetched records, which must be in offset order. Any other offset below next
// is a gap or a transaction marker, and counts as finished.
func (s *Scheduler) Add(p *Partition, records []Record, next int64) {
	if p.revoked || next <= p.nextOffset {
		return
	}
	fetchedAt, base := s.elapsed(), p.getListStart()
	s.pool.prefetchEntries(len(records))
	if p.latest != nil {
		p.advanceHorizon(next)
	}
	for i := range records {
		record := &records[i]
		if record.Offset < p.nextOffset || record.Offset < p.inherited.End && !p.filterInheritedRecord(*record) {
			continue
		}
		if record.IsFiltered {
			s.countFilteredRecord()
			continue
		}
		e := s.bufferRecord(p, record, fetchedAt)
		p.insertBefore(e, nil)
		if p.firstUnadmitted == nil {
			p.firstUnadmitted = e
		}
		if p.latest != nil {
			s.supersedeBuffered(p, e)
		}
	}
	s.observeFilterSuccess(p, records)
	p.nextOffset = next
	p.inherited.advanceFetchOffset(next)
	if p.getListStart() != base {
		p.version++
	}
	s.admitRecords(p)
}

func (s *Scheduler) bufferRecord(p *Partition, record *Record, fetchedAt time.Duration) *entry {
	e := s.pool.getEntry(record)
	e.fetchedAt = fetchedAt
	if record.FilterError != "" {
		s.markFilterError(e, record.FilterError)
	}
	p.bufferedCount++
	s.bufferedCount++
	s.totals.Fetched++
	s.addBufferedBytes(p, e.size())
	return e
}

// unbufferEntry reverses bufferRecord's accounting.
func (s *Scheduler) unbufferEntry(p *Partition, e *entry) {
	s.addBufferedBytes(p, -e.size()-e.results.Bytes)
	p.bufferedCount--
	s.bufferedCount--
	if p.latest != nil && p.latest.entries[e.Key] == e {
		delete(p.latest.entries, e.Key)
	}
}

// discardEntry releases e, which is in no list or queue.
func (s *Scheduler) discardEntry(p *Partition, e *entry) {
	s.unbufferEntry(p, e)
	s.pool.putEntry(e, s.config.Buffer/4)
}

// getListStart returns the first offset of p's entryList, or nextOffset if that is empty.
func (p *Partition) getListStart() int64 {
	if p.oldest == nil {
		return p.nextOffset
	}
	return p.oldest.Offset
}

// findOldest returns the buffered record with the lowest offset, or nil.
func (p *Partition) findOldest() *entry {
	oldest := p.oldest
	for _, c := range p.getActiveCursors().list {
		if c.oldest != nil && (oldest == nil || c.oldest.Offset < oldest.Offset) {
			oldest = c.oldest
		}
	}
	return oldest
}

// iterateEntries yields the admitted records, and with includeUnadmitted all buffered
// records.
func (p *Partition) iterateEntries(includeUnadmitted bool) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		cursors := &p.cursors
		if includeUnadmitted {
			cursors = p.getActiveCursors()
		}
		for _, c := range cursors.list {
			for e := c.oldest; e != nil; e = e.next {
				if !yield(e) {
					return
				}
			}
		}
		for e := p.oldest; e != nil && (includeUnadmitted || e != p.firstUnadmitted); e = e.next {
			if !yield(e) {
				return
			}
		}
	}
}

// admitRecords appends records to their key queues, or defers them, while the offset map has
// capacity for every possible combination of their outcomes.
func (s *Scheduler) admitRecords(p *Partition) {
	if s.admitFromTenantCursors(p) && p.firstUnadmitted != nil {
		s.admitNewRecords(p)
	}
	offset := p.nextOffset
	if p.firstUnadmitted != nil {
		offset = p.firstUnadmitted.Offset
	}
	if p.admissionOffset < min(offset, p.inherited.End) {
		p.inherited.advanceAdmissionOffset(offset)
		p.version++
	}
	p.admissionOffset = offset
}

func (s *Scheduler) admitNewRecords(p *Partition) {
	for e := p.firstUnadmitted; e != nil && s.canAdmit(p, e); e = p.firstUnadmitted {
		p.firstUnadmitted = e.next
		if len(p.inherited.Cursors) > 0 {
			p.inherited.countAdmittedRecord(e.toRecord())
		}
		if c := p.cursors.find(e.Key); c != nil {
			s.admitOrDefer(p, c, e)
		} else if c := s.selectTenantCursor(p, e); c != nil {
			p.remove(e)
			s.appendToTenantCursor(p, c, e)
		} else {
			s.addAdmittedCount(p, 1)
			s.enqueue(p, e)
		}
	}
}

func (s *Scheduler) canAdmit(p *Partition, e *entry) bool {
	count, end := p.countListed()+1, e.Offset+1
	if p.isWaitingForTenants(e) {
		return false
	}
	if e.Offset < p.inherited.End {
		if len(p.tenantCursors.list) > 0 {
			return true // Admissions from the cursors have left capacity for the inherited offsets.
		}
		if count == 1 {
			return true // The inherited map may exceed mapCapacity, and must still drain.
		}
		if len(p.inherited.Cursors) > 0 {
			count, end = count+len(p.inherited.Unfinished), p.inherited.End
		}
	}
	return s.mapCapacity.SubtractCursors(len(p.getActiveCursors().list)+len(p.inherited.Cursors)).Fits(count, end-p.oldest.Offset)
}

// countListed counts the admitted records whose keys have no cursor.
func (p *Partition) countListed() int { return p.admittedCount - p.cursors.bufferedCount }

func (s *Scheduler) addAdmittedCount(p *Partition, count int) {
	p.admittedCount += count
	s.admittedCount += count
}

// SetMapCapacity sets the offset map capacity that limits admission in each partition.
// Records that are already admitted are unaffected.
func (s *Scheduler) SetMapCapacity(capacity offsetmap.Capacity) { s.mapCapacity = capacity }

func (s *Scheduler) finishRecord(p *Partition, e *entry) {
	if c := p.cursors.find(e.Key); c != nil {
		s.finishCursorRecord(p, c, e)
	} else {
		p.remove(e)
	}
	s.unbufferEntry(p, e)
	s.addAdmittedCount(p, -1)
	p.mapEnd = max(p.mapEnd, e.Offset+1)
	p.version++
	if e.retry != nil && e.retry.resolution != nil {
		e.retry.resolution.finishedVersion = p.version
	}
	s.totals.Finished++
	s.pool.putEntry(e, s.config.Buffer/4)
}

func (s *Scheduler) addBufferedBytes(p *Partition, bytes int64) {
	p.bufferedBytes += bytes
	s.bufferedBytes += bytes
}

// Version returns a counter that changes whenever OffsetMap's result may have changed.
func (p *Partition) Version() uint64 { return p.version }

// NextOffset is the offset after the last one fetched.
func (p *Partition) NextOffset() int64 { return p.nextOffset }

// OffsetMap returns the offset map that is safe to commit now.
func (p *Partition) OffsetMap() offsetmap.Map {
	m := offsetmap.Map{End: p.mapEnd, Cursors: p.getActiveCursors().appendTo(slices.Clone(p.inherited.Cursors))}
	if len(p.tenantCursors.list) > 0 {
		m.Scheme = p.tenantScheme
	}
	for e := p.oldest; e != p.firstUnadmitted && e.Offset < m.End; e = e.next {
		m.Unfinished = append(m.Unfinished, e.Offset)
	}
	m.Unfinished = append(m.Unfinished, p.inherited.Unfinished...)
	if len(m.Unfinished)+len(m.Cursors) == 0 {
		return offsetmap.At(max(p.getListStart(), p.mapEnd))
	}
	if m.Base, m.KeyOrdered = m.ListStart(), p.isKeyOrdered(); len(m.Cursors) > 0 {
		offsetmap.SortCursors(m.Cursors)
		m.Base = min(m.Base, m.Cursors[0].Offset)
	}
	return m
}

// Lag counts the unfinished offsets below end.
func (p *Partition) Lag(end int64) int64 {
	return int64(p.bufferedCount) + p.getActiveCursors().countDeferred() + p.inherited.countUnfetched() + max(0, end-max(p.nextOffset, p.inherited.End))
}
