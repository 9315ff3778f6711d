package scheduler

import (
	"slices"
)

// Revoke stops sending p's records, and recalls the workers that hold any.
func (s *Scheduler) Revoke(p *Partition) {
	if p.revoked {
		return
	}
	p.revoked = true
	for e := range p.iterateEntries(false) {
		if e.queue != nil {
			s.updateQueueState(e.queue)
		}
	}
	for _, w := range s.listWorkersWithRecords(p) {
		s.Recall(w)
	}
}

// IsDrained reports whether none of p's records is in flight or being written.
func (p *Partition) IsDrained() bool { return p.inFlight == 0 && p.writingCount == 0 }

// Drop removes p. It closes the workers that still hold its records, which is the only way
// to stop their calls. Their later outcomes for p are ignored.
func (s *Scheduler) Drop(p *Partition) {
	if p.dropped {
		return
	}
	p.revoked = true
	for _, w := range s.listWorkersWithRecords(p) {
		s.closeWorker(w, "the worker has unsettled records of a partition that this stage no longer owns")
	}
	for e := range p.iterateEntries(false) {
		if queue := e.queue; queue != nil && queue.head() == e {
			s.releaseOwner(queue)
			s.deleteQueue(queue)
		}
	}
	p.dropped = true
	for _, f := range p.flows {
		p.deleteFlow(f)
	}
	s.cursors.count -= len(p.getActiveCursors().list)
	s.cursors.bufferedCount -= p.getActiveCursors().bufferedCount
	p.entryList, p.firstUnadmitted, p.cursors, p.tenantCursors, p.latest = entryList{}, nil, cursorTable{}, cursorTable{}, nil
	p.level.roundRobinQueue = slices.DeleteFunc(p.level.roundRobinQueue, func(other *Partition) bool { return other == p })
	s.admittedCount -= p.admittedCount
	s.bufferedCount -= p.bufferedCount
	s.writingCount -= p.writingCount
	s.bufferedBytes -= p.bufferedBytes
	s.partitions = slices.DeleteFunc(s.partitions, func(other *Partition) bool { return other == p })
}

func (s *Scheduler) listWorkersWithRecords(p *Partition) []*Worker {
	if p.inFlight == 0 {
		return nil
	}
	var workers []*Worker
	for e := range p.iterateEntries(false) {
		if e.state == running && !slices.Contains(workers, e.queue.owner) {
			workers = append(workers, e.queue.owner)
		}
	}
	return workers
}
