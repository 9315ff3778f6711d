package scheduler

import (
	"math"
	"time"

	"github.com/weirbridge/weir/internal/wire"
)

// CauseExpiring is the DeadLetter.Cause of a blocked key's record that retention was about
// to delete.
const CauseExpiring = "expiring"

// getExpiryMargin returns how long before its expiry a blocked record is dead-lettered.
func (p *Partition) getExpiryMargin() time.Duration { return min(p.Retention/10, time.Hour) }

// getExpiry returns the time from which the broker may delete e, if that is known. It
// is unknown for a record that was fetched over an hour after its timestamp expired,
// because the broker deletes a segment by its largest timestamp.
func (p *Partition) getExpiry(e *entry) (expiresAt time.Time, isKnown bool) {
	if p.Retention == 0 {
		return time.Time{}, false
	}
	timestampMs := wire.ParseBody(e.Body).TimestampMs
	expiresAt = time.UnixMilli(timestampMs).Add(p.Retention)
	return expiresAt, timestampMs > 0 && p.epoch.Add(e.fetchedAt).Sub(expiresAt) < time.Hour
}

// findFirstExpiring returns, among the oldest records of the keys that have deferred
// records, the one that expires first, or nil.
func (p *Partition) findFirstExpiring() (first *entry, firstExpiry time.Time) {
	for _, c := range p.getActiveCursors().list {
		if c.oldest == nil || !c.hasDeferred() {
			continue
		}
		if expiresAt, isKnown := p.getExpiry(c.oldest); isKnown && (first == nil || expiresAt.Before(firstExpiry)) {
			first, firstExpiry = c.oldest, expiresAt
		}
	}
	return first, firstExpiry
}

// deadLetterExpiringRecords calls markExpiringRecords if c has deferred records. queue is that of
// c's key, or nil.
func (s *Scheduler) deadLetterExpiringRecords(queue *keyQueue, c *keyCursor) {
	if queue != nil && queue.owner == nil && c.hasDeferred() {
		s.markExpiringRecords(queue, c)
	}
}

// markExpiringRecords marks the records of a blocked key for dead-lettering, from its head up
// to the first one outside the expiry margin. If that one is deferred, it sets isExpiring of
// c, which is the key's cursor or nil, and Refill continues.
//
// The head must have been failing for a twelfth of the margin, so that a short outage
// during a replay of old records dead-letters none.
func (s *Scheduler) markExpiringRecords(queue *keyQueue, c *keyCursor) {
	p, t := queue.partition, queue.head().retry
	if t == nil || t.pendingDeadLetter != nil && !s.isOnHold(queue) || t.firstFailureAt.IsZero() || s.now.Sub(t.firstFailureAt) < p.getExpiryMargin()/12 {
		return
	}
	isExpiring := false
	for _, e := range queue.entries {
		if isExpiring = s.markIfExpiring(p, e); !isExpiring {
			break
		}
	}
	if c != nil && c.hasDeferred() {
		c.isExpiring = isExpiring
	}
	s.updateQueueState(queue)
}

func (s *Scheduler) markIfExpiring(p *Partition, e *entry) bool {
	expiresAt, isKnown := p.getExpiry(e)
	isExpiring := isKnown && expiresAt.Sub(s.now) < p.getExpiryMargin()
	if isExpiring && !e.isDeadLetterCertain() {
		s.markDeadLetter(e, CauseExpiring, "its key was blocked until the source topic's retention.ms had nearly elapsed")
	}
	return isExpiring
}

// SkipDeleted advances p to logStart, below which retention has deleted every record.
func (s *Scheduler) SkipDeleted(p *Partition, logStart int64) {
	m := &p.inherited
	for i := range m.Cursors {
		cursor := &m.Cursors[i]
		count := estimateCountBelow(logStart, min(cursor.Count, m.unfetchedCursorRecords), max(cursor.Offset, p.nextOffset), m.End)
		cursor.Count -= count
		m.unfetchedCursorRecords -= count
		p.version++
	}
	s.Add(p, nil, logStart)
	s.SkipDeletedDeferred(p, logStart)
}

// SkipDeletedDeferred is SkipDeleted for the deferred records only. It leaves NextOffset
// unchanged.
func (s *Scheduler) SkipDeletedDeferred(p *Partition, logStart int64) {
	t := p.getActiveCursors()
	if len(t.list) == 0 {
		return
	}
	logStart = min(logStart, p.admissionOffset)
	for _, c := range t.list {
		if c.hasDeferred() && c.refillOffset < logStart {
			c.deferredCount -= estimateCountBelow(logStart, c.deferredCount, c.refillOffset, c.deferredEnd)
			c.advanceRefillOffset(logStart)
		}
	}
	s.finishRefill(p)
}

// estimateCountBelow returns how many of count records, evenly spread over [start, end),
// are below offset. It rounds up.
func estimateCountBelow(offset, count, start, end int64) int64 {
	if min(offset, end) <= start {
		return 0
	}
	return int64(math.Ceil(float64(count) * float64(min(offset, end)-start) / float64(end-start)))
}
