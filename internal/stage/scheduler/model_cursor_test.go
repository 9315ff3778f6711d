package scheduler

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

type modelOrder int

const (
	orderByKey modelOrder = iota
	orderByPartition
	orderNone
)

// The model has no cursors: it expects the same deliveries and the same finished records
// with them as without.
func TestCursorsAgainstAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		m.changesOrder = rapid.Bool().Draw(t, "changes order")
		m.runWithCursors()
	})
}

func (m *model) runWithCursors() {
	// A record takes about 200 bytes, so the quotas are from one to a few records.
	m.config.Buffer = rapid.SampledFrom([]int64{1000, 4000}).Draw(m.T, "buffer")
	// The lower limits have capacity for 1 and 3 cursors.
	m.metadataLength = rapid.SampledFrom([]int{offsetmap.MaxLength, 170, 240}).Draw(m.T, "metadata length")
	m.run(map[string]func(){
		"update cursors": m.updateCursors, "update cursors 2": m.updateCursors, "refill": m.refillRecords, "refill 2": m.refillRecords,
		"cursor event": m.injectCursorEvent, "finish": m.finishRecords, "finish 2": m.finishRecords,
		"hand over": m.handOverPartition, "backlog": m.fetchBacklog,
	})
}

func (r *modelRecord) getKeyHash() uint64 {
	if r.key == Unordered {
		return Unordered
	}
	return offsetmap.HashKey(strconv.AppendUint(nil, r.key, 10))
}

func (r *modelRecord) getOrderingKey() uint64 {
	switch r.partition.order {
	case orderByKey:
		return r.getKeyHash()
	case orderByPartition:
		return 1
	}
	return Unordered
}

func (m *model) updateCursors() {
	m.forceCursors(drawElement(m, "partition", m.partitions))
	m.advanceTime(stallDuration)
	m.scheduler.UpdateCursors()
}

// forceCursors may create cursors although p is not stalled, which must be just as safe.
func (m *model) forceCursors(p *modelPartition) {
	if p.order == orderByKey && !p.revoked && rapid.Bool().Draw(m.T, "force") {
		cursorCount := m.scheduler.cursors.count
		if m.scheduler.createCursors(p.assignment); m.cursorsDisabled && m.scheduler.cursors.count > cursorCount {
			m.Fatalf("a cursor was created while cursors are disabled")
		}
	}
}

// refillRecords also reads unplanned ranges, as a read that was planned earlier does.
func (m *model) refillRecords() {
	p, maxRecords := drawElement(m, "partition", m.partitions), rapid.IntRange(1, 10).Draw(m.T, "max records")
	if rapid.Bool().Draw(m.T, "planned") {
		m.refillAsPlanned(p, maxRecords)
		return
	}
	start := drawElement(m, "record", p.log).offset
	records, next := p.readLog(start, maxRecords)
	m.scheduler.Refill(p.assignment, records, start, next)
}

func (m *model) refillAsPlanned(p *modelPartition, maxRecords int) {
	if start, isNeeded := m.scheduler.PlanRefill(p.assignment); isNeeded {
		records, next := p.readLog(start, maxRecords)
		m.scheduler.Refill(p.assignment, records, start, next)
	}
}

// fetchBacklog makes full partitions likely.
func (m *model) fetchBacklog() {
	m.produceRecords()
	for _, p := range m.partitions {
		m.fetchFrom(p, len(p.log))
	}
}

// finishRecords sends several records, and completes about half of those in flight.
func (m *model) finishRecords() {
	m.grantCredit()
	for _, w := range slices.Clone(m.workers) {
		for _, id := range slices.Sorted(maps.Keys(w.unsettled)) {
			if rapid.Bool().Draw(m.T, "done") {
				m.reportOutcome(w, Outcome{ID: id, Kind: Done})
			}
		}
	}
	for m.applyActions(); len(m.writes) > 0; m.applyActions() {
		m.completeWrite(true)
	}
}

// handOverPartition leaves the new owner partway through the inherited map.
func (m *model) handOverPartition() {
	p := drawElement(m, "partition", m.partitions)
	m.commitPartition(p)
	if m.changesOrder {
		p.order = drawElement(m, "order", []modelOrder{orderByKey, orderNone, orderByKey, orderByPartition})
	}
	m.reassignPartition(p)
	m.fetchFrom(p, rapid.IntRange(1, 12).Draw(m.T, "max records"))
	m.applyActions()
	m.forceCursors(p)
}

func (m *model) injectCursorEvent() {
	p := drawElement(m, "partition", m.partitions)
	switch drawElement(m, "cursor event", []string{"skip", "skip", "compact", "expire", "roll back", "elect", "lower limit", "truncate"}) {
	case "skip":
		m.skipRecord(p)
	case "compact":
		target := drawElement(m, "record", p.log)
		m.deleteRecords(p, func(r *modelRecord) bool { return r.key == target.key && r.offset < target.offset })
	case "expire":
		logStart := drawElement(m, "record", p.log).offset
		m.deleteRecords(p, func(r *modelRecord) bool { return r.offset < logStart })
		m.scheduler.SkipDeleted(p.assignment, logStart)
	case "roll back": // A released stage reads the map up to the lowest cursor, and commits that.
		if m.commitPartition(p); len(p.committed.Cursors) > 0 {
			p.committed = p.committed.Truncate(p.committed.Cursors[0].Offset)
		}
		p.committed.KeyOrdered = false
		m.reassignPartition(p)
	case "elect":
		m.cursorsDisabled = !m.cursorsDisabled
		m.scheduler.SetCursorsEnabled(!m.cursorsDisabled)
	case "lower limit":
		m.metadataLength, m.isLimitLowered = drawElement(m, "length", []int{offsetmap.MinLength, 170}), true
		for _, p := range m.partitions {
			p.hasDeletions = true // Shrink makes Count an estimate.
		}
		m.scheduler.SetMapCapacity(offsetmap.CapacityOf(m.metadataLength))
	case "truncate":
		end := drawElement(m, "record", p.log).offset
		m.commitPartition(p)
		for _, r := range p.log {
			if r.offset >= end {
				r.key = drawElement(m, "key", []uint64{1, 2, Unordered}) // A new record has the offset.
			}
		}
		p.committed, p.hasDeletions = p.committed.Truncate(end), true
		m.reassignPartition(p)
	}
}

func (m *model) reassignPartition(p *modelPartition) {
	m.scheduler.Drop(p.assignment)
	m.assignPartition(p)
}

// deleteRecords removes matching records from the log, except those that the scheduler has
// buffered, which it must still deliver.
func (m *model) deleteRecords(p *modelPartition, matches func(*modelRecord) bool) {
	buffered := map[int64]bool{}
	for e := range p.assignment.iterateEntries(true) {
		buffered[e.Offset] = true
	}
	p.log = slices.DeleteFunc(p.log, func(r *modelRecord) bool { return matches(r) && !buffered[r.offset] })
	p.hasDeletions = true
}

func (m *model) skipRecord(p *modelPartition) {
	target, wholeKey := drawElement(m, "record", p.log), rapid.Bool().Draw(m.T, "whole key")
	operation, err := m.scheduler.Skip(p.getTopic(), p.index, target.offset, wholeKey)
	if errors.Is(err, ErrMayBeDeferred) {
		operation, err = m.scheduler.SkipFetched(p.getTopic(), p.index, target.toRecord(), wholeKey)
	}
	count := operation.Count
	isWriting := func(r *modelRecord) bool {
		return slices.ContainsFunc(m.writes, func(w Write) bool { return w.Partition == p.assignment && w.entry.Offset == r.offset })
	}
	isFetched := p.assignment.NextOffset() == p.end && !p.revoked
	if isWaiting := !target.dequeued && !isWriting(target); isFetched && isWaiting && err != nil || !isWaiting && err == nil {
		m.Fatalf("Skip of record %+v returned error %v; expected success for a fetched, waiting record, and an error for one that is not waiting", target, err)
	}
	if err != nil {
		return
	}
	expectedCount := 0
	for _, r := range p.log {
		if !r.dequeued && !isWriting(r) && (r == target || wholeKey && r.key == target.key && r.key != Unordered) {
			r.mayBeDeadLettered, r.mayBeSkipped, r.isSkipped = true, true, r.isSkipped || r == target || isFetched
			expectedCount++
		}
	}
	if isFetched && !p.hasDeletions && len(p.assignment.tenantCursors.list) == 0 && count != expectedCount {
		m.Fatalf("skipping %+v marked %d records; expected %d", target, count, expectedCount)
	}
}

func (m *model) checkCursorInvariants(p *modelPartition, commit offsetmap.Map) {
	if length := len(commit.Encode([16]byte{})); length > m.metadataLength && !m.isLimitLowered {
		m.Fatalf("the offset map %v has %d bytes; expected at most %d", commit, length, m.metadataLength)
	}
	// Under a changed order, the first record is admitted regardless of the capacity.
	capacity := offsetmap.CapacityOf(m.metadataLength).SubtractCursors(len(commit.Cursors))
	if !m.isLimitLowered && !m.changesOrder && !capacity.Fits(len(commit.Unfinished), commit.End-commit.ListStart()) {
		m.Fatalf("the offset map %v exceeds its capacity of %d bits", commit, capacity)
	}
	inspector := Inspector{m.scheduler, func(body []byte) []byte { return body }}
	if oldest := inspector.Partition(p.assignment, p.end).Oldest; oldest != nil {
		for e := range p.assignment.iterateEntries(true) {
			if e.Offset < oldest.Offset {
				m.Fatalf("the oldest record is %+v, but offset %d is buffered", oldest, e.Offset)
			}
		}
	}
}
