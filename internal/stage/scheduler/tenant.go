package scheduler

import (
	"container/heap"
	"slices"
	"time"
)

// With Config.TenantScheme, the tenant that has used the least handler time runs next
// (start-time fair queuing). A call is charged in advance at the tenant's mean duration, and
// corrected when it is settled. A tenant has state only while it has a record in a key queue.

// These values of Record.Tenant are for records that may belong to any tenant. Such a record
// is never deferred, and is admitted only after every earlier record that may have its key.
const (
	// NoTenant is for a record that is known not to name its tenant.
	NoTenant = iota
	// UnknownTenant is for a record whose tenant another evaluation might find.
	UnknownTenant
	// MinTenant is the lowest value that identifies a tenant.
	MinTenant
)

const (
	// initialCallSeconds is the charge for a call before any has been settled.
	initialCallSeconds = 0.01
	// callTimeSmoothing is the weight of a new sample in a mean call duration.
	callTimeSmoothing = 1.0 / 8
)

type tenant struct {
	id          uint32
	virtualTime float64 // virtualTime is in seconds of handler time.
	meanSeconds float64 // meanSeconds is the mean handler time of a record, or 0 before the first outcome.
	flowCount   int
	readyFlows  []*flow // readyFlows holds the flows that may have a ready queue, in dispatch order.
	heapIndex   int     // heapIndex is the index in tenantTable.ready, or -1.
}

func (t *tenant) isBefore(other *tenant) bool { return t.virtualTime < other.virtualTime }
func (t *tenant) setHeapIndex(index int)      { t.heapIndex = index }

// A flow is the part of one tenant that is in the key queues of one partition.
type flow struct {
	tenant      *tenant
	readyQueues keyQueueHeap // readyQueues is ordered by the offset of the head.
	isReady     bool         // isReady is true while tenant.readyFlows has the flow.
	newest      *entry       // newest is the last record that was enqueued, until it leaves its queue.

	queuedCount, inFlightCount int
	chargedSeconds             float64 // chargedSeconds is the advance charge for the records in flight.
}

// A tenantTable holds the tenants of one priorityLevel.
type tenantTable struct {
	byID  map[uint32]*tenant
	ready indexedHeap[*tenant]
	// virtualTime is where a tenant starts after it has had no ready queue. It advances with
	// every outcome, so that a stream of new tenants cannot starve the others.
	virtualTime float64
	meanSeconds float64
}

func (p *Partition) addToFlow(e *entry) {
	f := p.flows[e.tenant]
	if f == nil {
		table := p.level.tenants
		t := table.byID[e.tenant]
		if t == nil {
			t = &tenant{id: e.tenant, heapIndex: -1}
			table.byID[e.tenant] = t
		}
		t.flowCount++
		f = &flow{tenant: t, readyQueues: keyQueueHeap{kind: lengthHeap}}
		p.flows[e.tenant] = f
	}
	f.queuedCount++
	f.newest = e
}

// removeFromFlow is called when e leaves its key queue.
func (p *Partition) removeFromFlow(e *entry) {
	if p.flows == nil {
		return
	}
	f := p.flows[e.tenant]
	if f.newest == e {
		f.newest = nil
	}
	if f.queuedCount--; f.queuedCount == 0 {
		p.deleteFlow(f)
	}
}

func (p *Partition) deleteFlow(f *flow) {
	t, table := f.tenant, p.level.tenants
	delete(p.flows, t.id)
	t.readyFlows = slices.DeleteFunc(t.readyFlows, func(other *flow) bool { return other == f })
	if t.flowCount--; t.flowCount == 0 {
		delete(table.byID, t.id)
		if t.heapIndex >= 0 {
			heap.Remove(&table.ready, t.heapIndex)
		}
	}
}

// addReadyQueue assigns queue to the tenant of its head.
func (table *tenantTable) addReadyQueue(queue *keyQueue) {
	f := queue.partition.flows[queue.head().tenant]
	f.readyQueues.insertIfAbsent(queue, queue.head().Offset)
	t := f.tenant
	if !f.isReady {
		f.isReady, t.readyFlows = true, append(t.readyFlows, f)
	}
	if t.heapIndex < 0 {
		t.virtualTime = max(t.virtualTime, table.virtualTime)
		heap.Push(&table.ready, t)
	}
}

func (table *tenantTable) peekReadyQueue() *keyQueue {
	for len(table.ready) > 0 {
		for t := table.ready[0]; len(t.readyFlows) > 0; t.readyFlows = slices.Delete(t.readyFlows, 0, 1) {
			if queue := t.readyFlows[0].readyQueues.peek(); queue != nil {
				return queue
			}
			t.readyFlows[0].isReady = false
		}
		heap.Pop(&table.ready)
	}
	return nil
}

// chargeCall charges the tenant of e, a record of p that is being sent.
func (p *Partition) chargeCall(e *entry) {
	f, table := p.flows[e.tenant], p.level.tenants
	t := f.tenant
	if t.heapIndex == 0 {
		table.virtualTime = max(table.virtualTime, t.virtualTime)
	}
	if len(t.readyFlows) > 1 && t.readyFlows[0] == f {
		t.readyFlows = append(slices.Delete(t.readyFlows, 0, 1), f)
	}
	seconds := initialCallSeconds
	if t.meanSeconds > 0 {
		seconds = t.meanSeconds
	} else if table.meanSeconds > 0 {
		seconds = table.meanSeconds
	}
	f.inFlightCount++
	f.chargedSeconds += seconds
	table.addVirtualTime(t, seconds)
}

// estimateCallTime returns the handler's share of the time from a delivery to its outcome.
// The lower bound keeps a tenant's charge positive if w overestimates MeanWaitTime.
func (w *Worker) estimateCallTime(settleTime time.Duration) time.Duration {
	return max(settleTime-w.MeanWaitTime, settleTime/16)
}

// correctCharge replaces the advance charge for e, a record of p, by its actual duration.
func (p *Partition) correctCharge(e *entry, duration time.Duration) {
	f, table := p.flows[e.tenant], p.level.tenants
	seconds, chargedSeconds := max(duration, time.Microsecond).Seconds(), f.chargedSeconds/float64(f.inFlightCount)
	f.inFlightCount--
	f.chargedSeconds -= chargedSeconds
	table.addVirtualTime(f.tenant, seconds-chargedSeconds)
	table.virtualTime += seconds / float64(len(table.byID))
	f.tenant.meanSeconds, table.meanSeconds = updateMean(f.tenant.meanSeconds, seconds), updateMean(table.meanSeconds, seconds)
}

func updateMean(mean, sample float64) float64 {
	if mean == 0 {
		return sample
	}
	return mean + (sample-mean)*callTimeSmoothing
}

func (table *tenantTable) addVirtualTime(t *tenant, seconds float64) {
	if t.virtualTime += seconds; t.heapIndex >= 0 {
		heap.Fix(&table.ready, t.heapIndex)
	}
}
