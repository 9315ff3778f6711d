package scheduler

import (
	"bytes"
	"slices"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/wire"
)

// A Location says where a record of an assigned partition is.
type Location int

// These constants are the values of Location.
const (
	Unknown   Location = iota // Unknown means that the record is not buffered, and must be read to tell more.
	Buffered                  // Buffered means that the record is unfinished, and in memory.
	Deferred                  // Deferred means that a cursor covers the record.
	Unfetched                 // Unfetched means that the record is unfinished, and beyond the fetch position.
	Finished                  // Finished means that the record is done or dead-lettered.
)

// A Finding is the result of FindRecord.
type Finding struct {
	Location   Location
	IsFiltered bool
	// Record is set for Buffered. Head is the oldest record of the same queue, if that is another one.
	Record, Head *PendingRecord
}

// FindRecord locates a record. fetched is nil, or the record as read from the log. It fails if
// the partition is not assigned.
func (inspector Inspector) FindRecord(position record.Position, fetched *Record) (finding Finding, err error) {
	p, err := inspector.findPartition(position)
	if err != nil {
		return finding, err
	}
	var queue *keyQueue
	switch e := p.findEntry(position.Offset); {
	case e != nil:
		finding.Location, finding.Record, queue = Buffered, inspector.describeRecord(p, e), e.queue
	case fetched == nil:
	case !fetched.IsFiltered && p.findDeferringCursor(fetched) != nil:
		finding.Location, queue = Deferred, p.queues[fetched.Key]
	case position.Offset >= p.nextOffset && (position.Offset >= p.inherited.End ||
		slices.Contains(p.inherited.unfetched, position.Offset) || p.inherited.findCursor(*fetched) != nil):
		finding.Location = Unfetched
	default:
		finding.Location, finding.IsFiltered = Finished, fetched.IsFiltered
	}
	if queue != nil && queue.head() != nil && queue.head().Offset != position.Offset {
		finding.Head = inspector.describeRecord(p, queue.head())
	}
	return finding, nil
}

// FindKey returns up to limit buffered records with this record key, oldest first in each partition.
func (s *Scheduler) FindKey(key []byte, keyHash uint64, limit int) (positions []record.Position) {
	for _, p := range s.partitions {
		for e := range p.iterateEntries(true) {
			if len(positions) == limit {
				return positions
			}
			if p.OrderByKey && e.Key != keyHash {
				continue
			}
			if other := wire.ParseBody(e.Body).Key; other != nil && bytes.Equal(other, key) {
				positions = append(positions, record.Position{Topic: p.Topic, Partition: p.Index, Offset: e.Offset})
			}
		}
	}
	return positions
}

// CopyValue returns a copy of the value of a buffered record.
func (s *Scheduler) CopyValue(position record.Position) (value []byte, found bool) {
	if p, err := s.findPartition(position); err == nil {
		if e := p.findEntry(position.Offset); e != nil {
			return slices.Clone(wire.ParseBody(e.Body).Value), true
		}
	}
	return nil, false
}

// ListHeld returns up to limit held records from the index start, ordered as HoldSummary.Records.
func (inspector Inspector) ListHeld(start, limit int) (records []PendingRecord) {
	queues := inspector.listHeldQueues()
	queues = queues[min(start, len(queues)):]
	for _, queue := range queues[:min(limit, len(queues))] {
		records = append(records, *inspector.describeRecord(queue.partition, queue.head()))
	}
	return records
}
