package scheduler

import (
	"bytes"
	"slices"

	"github.com/weirbridge/weir/internal/wire"
)

// With Config.LatestOnly, a record that has not been sent is superseded by a later one of its
// key, in either of two cases:
//
//   - The later record joins the same key queue. The queue keeps its position among the ready
//     ones, so a busy key is not delayed.
//   - The later record is fetched, and both are between the same two horizons. That extends
//     the look-ahead from the offset map to the whole buffer, but the key loses its position.
//     The horizon moves only when admission reaches it, so each key runs once in between.

// A latestTable holds one partition's state for Config.LatestOnly.
type latestTable struct {
	// entries holds the newest fetched record of each key, while that is buffered.
	entries                  map[uint64]*entry
	previousHorizon, horizon int64
}

// SetEndOffset records the end offset of p's log, which becomes the next horizon.
func (p *Partition) SetEndOffset(offset int64) { p.endOffset = offset }

// advanceHorizon is called before the records below next are added.
func (p *Partition) advanceHorizon(next int64) {
	t := p.latest
	if p.admissionOffset >= t.horizon && !slices.ContainsFunc(p.tenantCursors.list, func(c *keyCursor) bool { return c.getOffset() < t.horizon }) {
		t.previousHorizon, t.horizon = t.horizon, max(p.endOffset, next)
	}
}

// isSupersededBy reports whether newer makes e obsolete. Key is a hash, so the record keys are
// compared too. A tombstone is never superseded.
func (e *entry) isSupersededBy(newer *entry) bool {
	if e.id != 0 || e.retry != nil || newer.retry != nil || e.Offset >= newer.Offset || e.tenant == UnknownTenant {
		return false
	}
	content := wire.ParseBody(e.Body)
	return content.Value != nil && content.Key != nil && bytes.Equal(content.Key, wire.ParseBody(newer.Body).Key)
}

// supersedeBuffered finishes the previous buffered record of the key of newer, which has just
// been fetched.
func (s *Scheduler) supersedeBuffered(p *Partition, newer *entry) {
	if newer.Key == Unordered || newer.retry != nil || p.cursors.find(newer.Key) != nil {
		return
	}
	t := p.latest
	e, lowestOffset := t.entries[newer.Key], t.previousHorizon
	t.entries[newer.Key] = newer
	if newer.Offset >= t.horizon {
		lowestOffset = t.horizon
	}
	if e == nil || e.Offset < lowestOffset || !e.isSupersededBy(newer) {
		return
	}
	if queue := e.queue; queue != nil {
		s.finishSuperseded(queue, e)
		s.updateQueueState(queue)
		return
	}
	if e.Offset < p.admissionOffset {
		p.tenantCursors.removeEntry(p.findBufferingCursor(e), e)
		p.version++
	} else {
		if p.firstUnadmitted == e {
			p.firstUnadmitted = e.next
		}
		p.remove(e)
	}
	s.discardEntry(p, e)
	s.totals.Superseded++
	s.totals.Finished++
}

// supersedeQueued finishes the records that the last one of queue makes obsolete.
func (s *Scheduler) supersedeQueued(queue *keyQueue) {
	newer := queue.entries[queue.length()-1]
	for queue.length() > 1 && queue.entries[queue.length()-2].isSupersededBy(newer) {
		s.finishSuperseded(queue, queue.entries[queue.length()-2])
	}
}

// finishSuperseded finishes e, an unsent record at or near the end of queue.
func (s *Scheduler) finishSuperseded(queue *keyQueue, e *entry) {
	index := queue.length() - 1
	for queue.entries[index] != e {
		index--
	}
	queue.entries = slices.Delete(queue.entries, index, index+1)
	queue.partition.removeFromFlow(e)
	s.totals.Superseded++
	s.finishRecord(queue.partition, e)
}
