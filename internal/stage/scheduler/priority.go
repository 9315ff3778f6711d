package scheduler

import (
	"maps"
	"slices"
)

// maxBypassCount is how many key queues in a row are dispatched ahead of a waiting one of a
// lower priority.
const maxBypassCount = 9

// A priorityLevel orders the ready queues of the partitions that have one priority.
type priorityLevel struct {
	priority int
	servedAt uint64 // servedAt is Scheduler.sequence at the level's latest delivery.

	roundRobinQueue []*Partition // roundRobinQueue holds the partitions that may have a ready queue, in dispatch order.
	longQueues      keyQueueHeap // longQueues holds the ready queues with more than one record, longest first.
	// tenants replaces roundRobinQueue and longQueues if Config.TenantScheme is set.
	tenants *tenantTable
}

// newPriorityLevels returns the levels that config needs, highest priority first.
func newPriorityLevels(config *Config) (levels []*priorityLevel) {
	priorities := append(slices.Collect(maps.Values(config.Priorities)), 0)
	slices.Sort(priorities)
	for _, priority := range slices.Backward(slices.Compact(priorities)) {
		level := &priorityLevel{priority: priority, longQueues: keyQueueHeap{kind: lengthHeap}}
		if config.TenantScheme != 0 {
			level.tenants = &tenantTable{byID: map[uint32]*tenant{}}
		}
		levels = append(levels, level)
	}
	return levels
}

func (s *Scheduler) findLevel(topic string) *priorityLevel {
	return s.levels[slices.IndexFunc(s.levels, func(level *priorityLevel) bool { return level.priority == s.config.Priorities[topic] })]
}

// addReadyQueue makes queue eligible for dispatch, or updates its position.
func (l *priorityLevel) addReadyQueue(queue *keyQueue) {
	p := queue.partition
	p.readyQueues.insertIfAbsent(queue, queue.head().Offset)
	if l.tenants != nil {
		l.tenants.addReadyQueue(queue)
		return
	}
	if queue.countBacklog() > 1 {
		l.longQueues.put(queue, -int64(queue.countBacklog()))
	} else {
		queue.removeFromHeap(lengthHeap)
	}
	if !p.inRoundRobinQueue {
		p.inRoundRobinQueue = true
		l.roundRobinQueue = append(l.roundRobinQueue, p)
	}
}

// peekReadyQueue returns the oldest ready queue of the next partition or tenant, or nil.
func (l *priorityLevel) peekReadyQueue() *keyQueue {
	if l.tenants != nil {
		return l.tenants.peekReadyQueue()
	}
	for len(l.roundRobinQueue) > 0 {
		p := l.roundRobinQueue[0]
		if queue := p.readyQueues.peek(); queue != nil {
			return queue
		}
		p.inRoundRobinQueue = false
		l.roundRobinQueue = l.roundRobinQueue[1:]
	}
	return nil
}

// rotatePartition moves p to the end of roundRobinQueue if it is first.
func (l *priorityLevel) rotatePartition(p *Partition) {
	if len(l.roundRobinQueue) > 1 && l.roundRobinQueue[0] == p {
		l.roundRobinQueue = append(l.roundRobinQueue[1:], p)
	}
}

// selectLevel returns the level to dispatch from. It has no ready queue only if no level has.
func (s *Scheduler) selectLevel() *priorityLevel {
	if len(s.levels) == 1 {
		return s.levels[0]
	}
	highest, bypassed := s.findReadyLevels()
	switch {
	case highest == nil:
		return s.levels[0]
	case bypassed != nil && s.bypassCount >= maxBypassCount:
		return bypassed
	}
	return highest
}

// findReadyLevels returns the highest level with a ready queue, and the least recently served
// of the others that have one. Either may be nil.
func (s *Scheduler) findReadyLevels() (highest, bypassed *priorityLevel) {
	for _, level := range s.levels {
		switch {
		case level.peekReadyQueue() == nil:
		case highest == nil:
			highest = level
		case bypassed == nil || level.servedAt < bypassed.servedAt:
			bypassed = level
		}
	}
	return highest, bypassed
}

// countBypass updates bypassCount for a queue of level that is being dispatched.
func (s *Scheduler) countBypass(level *priorityLevel) {
	s.sequence++
	level.servedAt = s.sequence
	if highest, bypassed := s.findReadyLevels(); bypassed != nil && level.priority >= highest.priority {
		s.bypassCount++
	} else if highest == nil || level.priority <= highest.priority {
		s.bypassCount = 0
	}
}

// hasPriorityReserve reports whether p may fetch although partitions of a lower priority have
// filled the buffer.
func (s *Scheduler) hasPriorityReserve(p *Partition) bool {
	return p.level != s.levels[len(s.levels)-1] && p.bufferedBytes < s.config.Buffer/int64(len(s.partitions)) && s.hasReserve(p)
}
