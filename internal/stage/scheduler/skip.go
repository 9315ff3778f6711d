package scheduler

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/wire"
)

// ErrMayBeDeferred means that Skip cannot tell whether a record is finished without its key.
// Read the record, and call SkipFetched.
var ErrMayBeDeferred = errors.New("is finished or deferred")

// A skipRange selects the deferred records in [start, end) that have this record key.
type skipRange struct {
	start, end int64
	key        []byte
	tracker    *deferredTracker // tracker is nil unless an Operation created the range.
}

func (r skipRange) contains(e *entry) bool {
	return r.start <= e.Offset && e.Offset < r.end && bytes.Equal(r.key, wire.ParseBody(e.Body).Key)
}

// Skip marks a record for dead-lettering, or with wholeKey all buffered and deferred records
// of its key, and returns an Operation for them. Each is dead-lettered when it reaches the
// head of its queue. A record that is in flight and succeeds is not.
func (s *Scheduler) Skip(topic string, partition int32, offset int64, wholeKey bool) (Operation, error) {
	return s.skip(record.Position{Topic: topic, Partition: partition, Offset: offset}, nil, wholeKey)
}

// SkipFetched is Skip for a record that the caller has read from the log.
func (s *Scheduler) SkipFetched(topic string, partition int32, fetched Record, wholeKey bool) (Operation, error) {
	return s.skip(record.Position{Topic: topic, Partition: partition, Offset: fetched.Offset}, &fetched, wholeKey)
}

// SkipHeld is Skip for every held record.
func (s *Scheduler) SkipHeld() (operation Operation) {
	for _, queue := range s.listHeldQueues() {
		s.skipEntries(&operation, queue.partition, queue.head())
	}
	return operation
}

// skipEntries marks all entries before it updates a queue, which may start several writes.
func (s *Scheduler) skipEntries(operation *Operation, p *Partition, entries ...*entry) {
	for _, e := range entries {
		operation.add(p, e)
		s.markSkipped(e)
	}
	for _, e := range entries {
		if e.queue != nil {
			s.updateQueueState(e.queue)
		}
	}
}

func (s *Scheduler) findPartition(position record.Position) (*Partition, error) {
	for _, p := range s.partitions {
		if p.Topic == position.Topic && p.Index == position.Partition && !p.revoked {
			return p, nil
		}
	}
	return nil, fmt.Errorf("this stage does not own %s:%d; set --admin to the stage that does", position.Topic, position.Partition)
}

// findEntry returns the buffered record at offset, or nil.
func (p *Partition) findEntry(offset int64) *entry {
	for e := range p.iterateEntries(true) {
		if e.Offset == offset {
			return e
		}
	}
	return nil
}

func (s *Scheduler) skip(position record.Position, fetched *Record, wholeKey bool) (operation Operation, err error) {
	p, err := s.findPartition(position)
	if err != nil {
		return operation, err
	}
	target, isDeferred, err := p.findUnfinishedRecord(position.Offset, fetched)
	if err != nil {
		return operation, fmt.Errorf("record %s %w", position, err)
	}

	// The ordering key is not the record key: it is a hash, or with --order partition
	// or none the same for every record. A null key matches no other record.
	key := wire.ParseBody(target.Body).Key
	hasSameKey := func(e *entry) bool {
		if key == nil || e.Key != target.Key {
			return false
		}
		otherKey := wire.ParseBody(e.Body).Key
		return otherKey != nil && bytes.Equal(otherKey, key)
	}
	var selected []*entry
	for e := range p.iterateEntries(true) {
		if e.state != writing && (e.Offset == target.Offset || wholeKey && hasSameKey(e)) {
			selected = append(selected, e)
			operation.WaitsForCall = operation.WaitsForCall || e.queue == nil || e.queue.owner != nil
		}
	}
	s.skipEntries(&operation, p, selected...)
	if queue := p.queues[target.Key]; queue != nil && queue.countLeadingDeadLetters() < operation.Count {
		operation.WaitsForCall = true
	}
	for i, c := range p.listCursors(target) {
		if c == nil || !c.hasDeferred() {
			continue
		}
		isTarget := isDeferred && c.isDeferring(target.Offset)
		if wholeKey && key != nil {
			// A whole tenant's cursor does not count its records by key.
			estimatedCount := int(c.deferredCount)
			if i == 0 && len(p.tenantCursors.list) > 0 {
				estimatedCount = 1
			}
			operation.addDeferred(p, c, skipRange{start: c.refillOffset, end: c.deferredEnd, key: slices.Clone(key)}, estimatedCount)
		} else if isTarget {
			operation.addDeferred(p, c, skipRange{start: target.Offset, end: target.Offset + 1, key: slices.Clone(key)}, 1)
			operation.WaitsForCall = true
		}
	}
	return operation, nil
}

// countLeadingDeadLetters counts the entries before the first one that needs a call.
func (queue *keyQueue) countLeadingDeadLetters() int {
	for i, e := range queue.entries {
		if e.state != writing && !e.isDeadLetterCertain() {
			return i
		}
	}
	return queue.length()
}

// findUnfinishedRecord returns the buffered record at offset, or fetched if it is deferred.
// An error completes a sentence whose subject is the record.
func (p *Partition) findUnfinishedRecord(offset int64, fetched *Record) (found *Record, isDeferred bool, err error) {
	if e := p.findEntry(offset); e != nil && e.state != writing {
		return new(e.toRecord()), false, nil
	}
	if fetched == nil && slices.ContainsFunc(p.getActiveCursors().list, func(c *keyCursor) bool { return c.isDeferring(offset) }) {
		return nil, false, ErrMayBeDeferred
	}
	if fetched != nil && !fetched.IsFiltered && p.findDeferringCursor(fetched) != nil {
		return fetched, true, nil
	}
	if offset >= p.nextOffset {
		return nil, false, errors.New("has not been fetched yet")
	}
	return nil, false, errors.New("is already finished")
}

func (s *Scheduler) markSkipped(e *entry) {
	s.markDeadLetter(e, CauseSkipped, "skipped by an operator")
}

// markDeadLetter makes e a dead letter when it is the head of its queue and not in flight.
func (s *Scheduler) markDeadLetter(e *entry, cause, message string) {
	t := e.ensureRetryState()
	if t.lastError != "" {
		message += " after: " + t.lastError
	}
	t.pendingDeadLetter, t.retryAt = &DeadLetter{Cause: cause, Error: message}, time.Time{}
	if t.firstFailureAt.IsZero() {
		t.firstFailureAt = s.now
	}
}

// deferSkip keeps the mark of a skipped record that is being deferred. Call it before
// deferredEnd is updated.
func (c *keyCursor) deferSkip(e *entry) {
	key := wire.ParseBody(e.Body).Key
	if last := len(c.skips) - 1; last >= 0 && c.skips[last].end == c.deferredEnd && c.deferredEnd <= e.Offset && bytes.Equal(c.skips[last].key, key) {
		c.skips[last].end = e.Offset + 1
	} else if !c.isSkipped(e) {
		c.skips = append(c.skips, skipRange{start: e.Offset, end: e.Offset + 1, key: slices.Clone(key)})
	}
}

func (c *keyCursor) isSkipped(e *entry) bool {
	return slices.ContainsFunc(c.skips, func(r skipRange) bool { return r.contains(e) })
}

// markRefilledSkip marks e, for which c.isSkipped is true, and reports it to its operations.
func (s *Scheduler) markRefilledSkip(c *keyCursor, e *entry) {
	s.markSkipped(e)
	for _, r := range c.skips {
		if r.tracker != nil && r.contains(e) {
			r.tracker.addRefilled(e)
		}
	}
}
