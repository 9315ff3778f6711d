package scheduler

import (
	"slices"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/wire"
)

// An inheritedMap is the part of the previous owner's offset map from
// Partition.admissionOffset on.
//
// Its Cursors are those that could not become keyCursors, because the previous or the
// current owner does not order by key. They only select which fetched records are
// unfinished, so a change of order repeats no record.
type inheritedMap struct {
	offsetmap.Map
	// unfetched is the suffix of Unfinished from Partition.nextOffset on.
	unfetched []int64
	// unfetchedCursorRecords estimates the records from Partition.nextOffset on that only
	// Cursors cover.
	unfetchedCursorRecords int64

	// Unless KeyOrdered is set, unfinishedKeys holds the keys of the unfinished records
	// fetched so far, and unorderedEnd is one past the last finished record of such a key.
	unfinishedKeys map[uint64]struct{}
	unorderedEnd   int64
}

func (s *Scheduler) inheritMap(p *Partition, committed offsetmap.Map) {
	p.inherited = inheritedMap{Map: committed, unfetched: committed.Unfinished}
	p.inherited.Cursors = nil
	if committed.Scheme != 0 {
		s.inheritTenantCursors(p, committed)
		return
	}
	for _, cursor := range committed.Cursors {
		if p.OrderByKey && committed.KeyOrdered {
			s.addCursor(&p.cursors, newInheritedCursor(cursor, committed.End))
			p.nextOffset = committed.ListStart()
		} else {
			p.inherited.Cursors = append(p.inherited.Cursors, cursor)
			p.inherited.unfetchedCursorRecords += cursor.Count
		}
	}
	if p.OrderByKey && !committed.KeyOrdered && p.flows == nil {
		p.inherited.unfinishedKeys = map[uint64]struct{}{}
	}
}

// filterInheritedRecord reports whether to buffer a fetched record below inherited.End. The
// others are finished, or are read by the refill of a keyCursor.
func (p *Partition) filterInheritedRecord(record Record) (isUnfinished bool) {
	m := &p.inherited
	m.unfetched = trimBelow(m.unfetched, record.Offset)
	isUnfinished = len(m.unfetched) > 0 && m.unfetched[0] == record.Offset
	if !isUnfinished && m.findCursor(record) != nil {
		isUnfinished, m.unfetchedCursorRecords = true, max(m.unfetchedCursorRecords-1, 0)
	}
	if m.unfinishedKeys != nil && record.Key != Unordered {
		if isUnfinished {
			m.unfinishedKeys[record.Key] = struct{}{}
		} else if _, found := m.unfinishedKeys[record.Key]; found {
			m.unorderedEnd = record.Offset + 1
		}
	}
	return isUnfinished
}

// findCursor returns the element of Cursors that covers record, or nil.
func (m *inheritedMap) findCursor(record Record) *offsetmap.Cursor {
	if len(m.Cursors) == 0 || record.Offset >= m.End {
		return nil
	}
	key := wire.ParseBody(record.Body).Key
	if key == nil {
		return nil
	}
	keyHash := offsetmap.HashKey(key)
	for i := range m.Cursors {
		if cursor := &m.Cursors[i]; cursor.Key == keyHash && cursor.Offset <= record.Offset {
			return cursor
		}
	}
	return nil
}

// countAdmittedRecord updates a cursor's Count if only that cursor covered record.
func (m *inheritedMap) countAdmittedRecord(record Record) {
	if cursor := m.findCursor(record); cursor != nil {
		if _, isListed := slices.BinarySearch(m.Unfinished, record.Offset); !isListed {
			cursor.Count = max(cursor.Count-1, 0)
		}
	}
}

func (m *inheritedMap) advanceFetchOffset(offset int64) {
	if m.unfetched = trimBelow(m.unfetched, offset); offset >= m.End {
		m.unfetched, m.unfinishedKeys, m.unfetchedCursorRecords = nil, nil, 0
	}
}

func (m *inheritedMap) advanceAdmissionOffset(offset int64) {
	if m.Unfinished = trimBelow(m.Unfinished, offset); offset >= m.End {
		m.Unfinished, m.Cursors = nil, nil
	}
	for i := range m.Cursors {
		m.Cursors[i].Offset = max(m.Cursors[i].Offset, offset)
	}
}

func (m *inheritedMap) countUnfetched() int64 {
	return int64(len(m.unfetched)) + m.unfetchedCursorRecords
}

func trimBelow(offsets []int64, offset int64) []int64 {
	for len(offsets) > 0 && offsets[0] < offset {
		offsets = offsets[1:]
	}
	return offsets
}

// isKeyOrdered reports whether each key's finished records precede its unfinished ones, so
// that a cursor would cover no finished record.
func (p *Partition) isKeyOrdered() bool {
	if p.flows != nil {
		return len(p.cursors.list) > 0 // Tenant cursors can reorder a key, but none precedes these.
	}
	m := &p.inherited
	return p.OrderByKey && (m.KeyOrdered || p.admissionOffset >= m.End && p.getListStart() >= m.unorderedEnd)
}

// GetNextRequiredOffset returns the lowest offset, from NextOffset on, whose record Add may
// need. The caller may seek there.
func (p *Partition) GetNextRequiredOffset() int64 {
	switch m := &p.inherited; {
	case p.nextOffset >= m.End || len(m.Cursors) > 0 || m.unfinishedKeys != nil:
		return p.nextOffset
	case len(m.unfetched) > 0:
		return m.unfetched[0]
	default:
		return m.End
	}
}
