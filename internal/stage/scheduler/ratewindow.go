package scheduler

import (
	"container/heap"
	"math"
	"time"
)

const (
	// startMargin is the time allowed between the start of a call and its arrival at the service.
	startMargin = 30 * time.Millisecond
	// extensionShare is the part of the rate that may be spent on margins beyond startMargin.
	extensionShare = 0.04
	// neverArrived is a time, relative to Scheduler.epoch, at which every permit has expired.
	neverArrived = time.Duration(math.MinInt64 / 2)
)

// A rateWindow enforces a rate limit as the service measures it. Each sent record holds one of
// capacity permits until duration after the latest time at which its call can have arrived, so no
// interval of that duration contains more than capacity arrivals.
//
// The record's outcome proves such a time, but waiting for it would divide the rate by 1 plus the
// call time. So the time is startMargin after the call's start, and an outcome that comes later
// replaces it as far as extensionBudget allows.
type rateWindow struct {
	capacity int
	duration time.Duration

	unsettled      map[*entry]*ratePermit
	unstartedCount int                      // unstartedCount counts the permits that have no arrival time yet.
	started        indexedHeap[*ratePermit] // started holds the other permits, until they expire.
	lastArrival    time.Duration
	// extensionBudget grows with each sent record, up to the amount for capacity records.
	extensionBudget time.Duration
}

type ratePermit struct {
	isStarted bool
	arrival   time.Duration // arrival is the latest arrival time, relative to Scheduler.epoch.
	heapIndex int           // heapIndex is -1 once the permit has expired.
}

func (p *ratePermit) isBefore(other *ratePermit) bool { return p.arrival < other.arrival }
func (p *ratePermit) setHeapIndex(index int)          { p.heapIndex = index }

// setRate requires a finite rate. A fractional rate gets a duration of more than one second.
func (w *rateWindow) setRate(rate float64) {
	if w.capacity = int(min(math.Ceil(rate), math.MaxInt32)); rate > 0 {
		w.duration = time.Duration(min(math.Ceil(rate)/rate, math.MaxInt32) * float64(time.Second))
	}
}

// countHeldPermits first removes the permits that have expired at now.
func (w *rateWindow) countHeldPermits(now time.Duration) int {
	for len(w.started) > 0 && w.started[0].arrival+w.duration <= now {
		heap.Pop(&w.started)
	}
	return w.unstartedCount + len(w.started)
}

func (w *rateWindow) acquirePermit(e *entry) {
	w.unsettled[e] = new(ratePermit)
	w.unstartedCount++
	increment := time.Duration(extensionShare * float64(time.Second))
	w.extensionBudget = min(w.extensionBudget+increment, increment*time.Duration(w.capacity))
}

// markStarted ignores a record that has no permit, or has already started.
func (w *rateWindow) markStarted(e *entry, now time.Duration) {
	if permit := w.unsettled[e]; permit != nil && !permit.isStarted {
		permit.isStarted, permit.arrival = true, now+startMargin
		w.unstartedCount--
		heap.Push(&w.started, permit)
	}
}

func (w *rateWindow) markSettled(e *entry, now time.Duration) {
	permit := w.unsettled[e]
	if permit == nil {
		return
	}
	w.markStarted(e, now)
	delete(w.unsettled, e)
	if permit.heapIndex >= 0 {
		extension := min(now-permit.arrival, w.extensionBudget)
		w.extensionBudget -= max(extension, 0)
		permit.arrival += extension
		heap.Fix(&w.started, permit.heapIndex)
	}
	w.lastArrival = max(w.lastArrival, permit.arrival)
}

// HasRateLimit reports whether deliveries must ask for the reports that MarkStarted receives.
func (s *Scheduler) HasRateLimit() bool { return s.limiter.hasRateLimit() }

// MarkStarted records that w has started the call for id. An unknown or stale id is ignored.
func (s *Scheduler) MarkStarted(w *Worker, id uint64) {
	if d, i := w.findDelivery(id); d != nil {
		e := d.entries[i]
		if s.limiter.window.markStarted(e, s.elapsed()); !e.queue.partition.dropped {
			s.updateQueueState(e.queue) // allowsFollower may have changed.
		}
	}
}

// GetRateCooldown returns how long the calls of the settled records remain in the service's
// one-second window. A stage must wait that long before another process takes over its rate.
func (s *Scheduler) GetRateCooldown() time.Duration {
	return max(s.limiter.window.lastArrival+time.Second-s.elapsed(), 0)
}
