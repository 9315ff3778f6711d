package scheduler

import (
	"slices"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

// A keyCursor lets one key have any number of unfinished records. They finish in order, so
// the commit stores only the offset of the oldest. The first ones are buffered, up to a
// quota. The others are deferred: they stay in the source topic until Refill.
type keyCursor struct {
	key uint64
	// entryList holds the key's admitted records, which precede its deferred ones.
	entryList
	bufferedCount int
	bufferedBytes int64

	// The key's records in [refillOffset, deferredEnd) are deferred.
	refillOffset, deferredEnd int64
	// deferredCount is for reporting only, because compaction makes it too high.
	deferredCount int64

	// The filtered records in [uncountedStart, uncountedEnd) were deferred by a previous owner.
	uncountedStart, uncountedEnd int64

	isRefilling bool // isRefilling is true while Refill is in progress and has omitted no record of the key.
	isExpiring  bool // isExpiring is set by markExpiringRecords.
	skips       []skipRange
}

func (c *keyCursor) hasDeferred() bool { return c.refillOffset < c.deferredEnd }

// getOffset returns the offset from which c covers records.
func (c *keyCursor) getOffset() int64 {
	if c.oldest != nil {
		return c.oldest.Offset
	}
	return c.refillOffset
}

// newInheritedCursor returns the cursor for one of a committed map that ends at end.
func newInheritedCursor(cursor offsetmap.Cursor, end int64) *keyCursor {
	return &keyCursor{
		key: cursor.Key, refillOffset: cursor.Offset, deferredEnd: end, deferredCount: cursor.Count,
		uncountedStart: cursor.Offset, uncountedEnd: end,
	}
}

// getActiveCursors returns the table that has cursors. At most one of the two has any.
func (p *Partition) getActiveCursors() *cursorTable {
	if len(p.tenantCursors.list) > 0 {
		return &p.tenantCursors
	}
	return &p.cursors
}

// A cursorTable holds one partition's cursors.
type cursorTable struct {
	shared *cursorState
	list   []*keyCursor
	byKey  map[uint64]*keyCursor
	// The following fields are sums over the cursors in list.
	bufferedCount int
	bufferedBytes int64

	refillCount int // refillCount counts the calls of PlanRefill that returned an offset.
	stall       stallState
}

// cursorState is the part of the cursors' state that all partitions share.
type cursorState struct {
	enabled       bool
	count         int
	bufferedCount int
	isRefillDue   bool
}

func (t *cursorTable) find(key uint64) *keyCursor {
	if len(t.list) == 0 {
		return nil
	}
	return t.byKey[key]
}

func (t *cursorTable) countDeferred() (count int64) {
	for _, c := range t.list {
		count += c.deferredCount
	}
	return count
}

// appendTo appends the stored form of each cursor.
func (t *cursorTable) appendTo(cursors []offsetmap.Cursor) []offsetmap.Cursor {
	for _, c := range t.list {
		cursors = append(cursors, offsetmap.Cursor{Key: c.key, Offset: c.getOffset(), Count: int64(c.bufferedCount) + c.deferredCount})
	}
	return cursors
}

func (t *cursorTable) pushEntry(c *keyCursor, e *entry) {
	c.insertBefore(e, nil)
	t.addUsage(c, 1, e.size())
}

func (t *cursorTable) removeEntry(c *keyCursor, e *entry) {
	c.remove(e)
	t.addUsage(c, -1, -e.size())
}

func (t *cursorTable) addUsage(c *keyCursor, count int, bytes int64) {
	c.bufferedCount += count
	c.bufferedBytes += bytes
	t.bufferedCount += count
	t.shared.bufferedCount += count
	t.bufferedBytes += bytes
}

// countBacklog counts the key's queued and deferred records.
func (queue *keyQueue) countBacklog() int {
	if c := queue.partition.cursors.find(queue.key); c != nil {
		return queue.length() + int(c.deferredCount)
	}
	return queue.length()
}

// getCursorQuota returns the bytes up to which each cursor buffers records. There must be a
// cursor.
func (s *Scheduler) getCursorQuota() int64 {
	return max(s.config.Buffer/4/int64(s.cursors.count), 1)
}

func (s *Scheduler) addCursor(t *cursorTable, c *keyCursor) {
	if t.byKey == nil {
		t.shared, t.byKey = &s.cursors, map[uint64]*keyCursor{}
	}
	t.list, t.byKey[c.key] = append(t.list, c), c
	s.cursors.count++
}

// deleteEmptyCursors deletes the cursors that have no buffered or deferred record.
func (s *Scheduler) deleteEmptyCursors(t *cursorTable) {
	t.list = slices.DeleteFunc(t.list, func(c *keyCursor) bool {
		if c.oldest != nil || c.hasDeferred() {
			return false
		}
		delete(t.byKey, c.key)
		s.cursors.count--
		return true
	})
}

// admitOrDefer takes e, the next record of c's key, from p's entryList.
func (s *Scheduler) admitOrDefer(p *Partition, c *keyCursor, e *entry) {
	p.remove(e)
	if !s.deferIfOverQuota(p, c, e) {
		s.enqueueWithCursor(p, c, e)
	}
}

// deferIfOverQuota extends c to e. Unless c may buffer e, it discards e and returns true.
func (s *Scheduler) deferIfOverQuota(p *Partition, c *keyCursor, e *entry) bool {
	p.mapEnd = max(p.mapEnd, e.Offset+1)
	p.version++
	if !c.hasDeferred() {
		if c.bufferedBytes < s.getCursorQuota() {
			return false
		}
		c.refillOffset = e.Offset
	}
	if e.hasPendingDeadLetter() && !e.isRestoredByRefill() {
		c.deferSkip(e)
	}
	c.deferredEnd = max(c.deferredEnd, e.Offset+1)
	c.deferredCount++
	s.discardEntry(p, e)
	return true
}

// prependDeferred extends the deferred range to e, which is c's newest buffered record.
func (c *keyCursor) prependDeferred(e *entry) {
	if !c.hasDeferred() {
		c.deferredEnd = e.Offset + 1
	}
	c.refillOffset = e.Offset
	c.deferredCount++
}

func (s *Scheduler) enqueueWithCursor(p *Partition, c *keyCursor, e *entry) {
	p.cursors.pushEntry(c, e)
	s.addAdmittedCount(p, 1)
	s.enqueue(p, e)
}

func (s *Scheduler) finishCursorRecord(p *Partition, c *keyCursor, e *entry) {
	p.cursors.removeEntry(c, e)
	if c.hasDeferred() {
		s.cursors.isRefillDue = s.cursors.isRefillDue || s.needsRefill(p, c)
	} else if c.oldest == nil {
		s.deleteEmptyCursors(&p.cursors)
	}
}

// trimToQuota defers the newest buffered records of c that exceed its quota. It stops at
// one that is dispatched, or has state that a refill would not restore.
func (s *Scheduler) trimToQuota(p *Partition, c *keyCursor) {
	queue, quota := p.queues[c.key], s.getCursorQuota()
	if queue == nil {
		return
	}
	for last := queue.length() - 1; last >= max(queue.dispatchedCount, 1); last-- {
		e := queue.entries[last]
		if c.bufferedBytes-e.size() < quota || !e.isRestoredByRefill() {
			break
		}
		c.prependDeferred(e)
		p.removeFromFlow(e)
		// e is not pooled, because a send on a closed connection may still read its body.
		queue.entries[last], queue.entries = nil, queue.entries[:last]
		p.cursors.removeEntry(c, e)
		s.unbufferEntry(p, e)
		s.addAdmittedCount(p, -1)
	}
	s.updateQueueState(queue) // This also updates the queue's priority for the newly deferred records.
}
