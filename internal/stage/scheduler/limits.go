package scheduler

import (
	"math"
	"time"
)

// These constants are the values of Snapshot.Throttle.
const (
	ThrottleRate             = "--rate"
	ThrottleMaxInFlight      = "--max-in-flight"
	ThrottleGroupRate        = "--group-rate"
	ThrottleGroupMaxInFlight = "--group-max-in-flight"
)

const (
	// burstDuration is the timer latency that the token bucket compensates for.
	burstDuration = 10 * time.Millisecond
	// contendedOwnershipDuration limits how long a key receives followers at the in-flight
	// limit while another key is ready. Each handover idles a slot for one acknowledgement.
	contendedOwnershipDuration = 100 * time.Millisecond
	// Waiting followers may hold followerPermitShare of a rateWindow's permits, and more while
	// sparePermitShare of them is free.
	followerPermitShare, sparePermitShare = 0.02, 0.1
)

// A Share is the part of the group's limits that this stage may use. 0 allows nothing.
type Share struct {
	MaxInFlight int
	Rate        float64
}

// UnlimitedShare is the initial Share.
var UnlimitedShare = Share{MaxInFlight: math.MaxInt, Rate: math.Inf(1)}

// A Demand describes how much of the group's limits this stage uses, and could use.
type Demand struct {
	// UsedSlots is the most records that the workers can run at once, of those that they hold.
	// WaitingSlots estimates how many more they could start now.
	UsedSlots, WaitingSlots int
	SentCount               int64
	// RateBacklog counts the unsent records if a rate limit is delaying them, and is otherwise 0.
	RateBacklog int
	// HeldPermits counts the calls that still count towards the rate limit.
	HeldPermits int
}

// A limiter enforces the lower of Config's limits and the group share.
type limiter struct {
	share     Share
	effective Share

	// window enforces the rate limit, and the token bucket spaces the records evenly within it.
	window     rateWindow
	tokens     float64 // tokens is the token bucket's content as of refilledAt.
	refilledAt time.Time

	// exemptCount counts the unsettled followers that do not count as in flight, because they
	// cannot run at the same time as their predecessors. Batched followers do count.
	exemptCount int
	// isAtCapacity is true while getDispatchLimit allows only exempt followers.
	isAtCapacity bool

	throttleFlag string
	throttledAt  time.Time
}

func (l *limiter) getBurst() float64 { return 1 + l.effective.Rate*burstDuration.Seconds() }

func (l *limiter) hasRateLimit() bool { return l.effective.Rate != UnlimitedShare.Rate }

func (l *limiter) refillTokens(now time.Time) {
	if l.hasRateLimit() && now.After(l.refilledAt) {
		l.tokens = min(l.tokens+now.Sub(l.refilledAt).Seconds()*l.effective.Rate, l.getBurst())
	}
	l.refilledAt = now
}

func (s *Scheduler) initLimiter() {
	s.limiter.window = rateWindow{unsettled: map[*entry]*ratePermit{}, lastArrival: neverArrived}
	s.SetGroupShare(UnlimitedShare)
	s.limiter.tokens = math.Ceil(s.config.Rate * burstDuration.Seconds())
}

// SetGroupShare limits later deliveries. Records in flight are unaffected.
func (s *Scheduler) SetGroupShare(share Share) {
	l := &s.limiter
	l.refillTokens(s.now)
	if l.effective.Rate == 0 {
		l.tokens = 1 // A share that rotates between stages may end before a token has accrued.
	}
	l.share, l.effective = share, share
	if s.config.MaxInFlight > 0 {
		l.effective.MaxInFlight = min(share.MaxInFlight, s.config.MaxInFlight)
	}
	if s.config.Rate > 0 {
		l.effective.Rate = min(share.Rate, s.config.Rate)
	}
	if l.tokens = min(l.tokens, l.getBurst()); l.hasRateLimit() {
		l.window.setRate(l.effective.Rate)
	}
}

func (s *Scheduler) countFreePermits() int {
	return max(s.limiter.window.capacity-s.limiter.window.countHeldPermits(s.elapsed()), 0)
}

func (s *Scheduler) countUsedSlots() int { return s.inFlight - s.limiter.exemptCount }

// getDispatchLimit returns how many records the limits allow in the next delivery.
func (s *Scheduler) getDispatchLimit() int {
	l := &s.limiter
	if l.isAtCapacity = false; l.effective == UnlimitedShare {
		return math.MaxInt
	}
	recordLimit := l.effective.MaxInFlight - s.countUsedSlots()
	if flag := s.findThrottle(); flag != "" {
		l.throttleFlag, l.throttledAt = flag, s.now
	}
	if l.isAtCapacity = recordLimit == 0; l.isAtCapacity {
		recordLimit = 1
	}
	switch {
	case recordLimit < 0 || l.effective.Rate == 0:
		return 0
	case !l.hasRateLimit():
		return recordLimit
	case s.countFreePermits() == 0:
		if started := l.window.started; len(started) > 0 {
			s.scheduleWakeup(s.epoch.Add(started[0].arrival + l.window.duration))
		}
	case l.tokens < 1:
		s.scheduleWakeup(s.now.Add(time.Duration(math.Ceil(min((1-l.tokens)/l.effective.Rate, time.Hour.Seconds()) * float64(time.Second)))))
	}
	return min(recordLimit, int(l.tokens), s.countFreePermits())
}

// findThrottle refills the token bucket, and returns the flag whose limit delays a record
// now, or "".
func (s *Scheduler) findThrottle() (flag string) {
	l := &s.limiter
	l.refillTokens(s.now)
	isAtMaxInFlight := s.countUsedSlots() >= l.effective.MaxInFlight
	switch {
	case !isAtMaxInFlight && !s.isAtRateLimit() || !s.hasDemand():
		return ""
	case isAtMaxInFlight && l.effective.MaxInFlight == l.share.MaxInFlight:
		return ThrottleGroupMaxInFlight
	case isAtMaxInFlight:
		return ThrottleMaxInFlight
	case l.effective.Rate == l.share.Rate:
		return ThrottleGroupRate
	}
	return ThrottleRate
}

func (s *Scheduler) isAtRateLimit() bool {
	return s.limiter.hasRateLimit() && (s.limiter.tokens < 1 || s.countFreePermits() == 0)
}

// getRecentThrottle returns the flag whose limit delayed a record in the last second, or "".
func (s *Scheduler) getRecentThrottle() string {
	// throttledAt is not updated while every slot is in a long call.
	if flag := s.findThrottle(); flag != "" || s.now.Sub(s.limiter.throttledAt) >= time.Second {
		return flag
	}
	return s.limiter.throttleFlag
}

// countSentRecord charges the limits for e, which is being sent to w. Call it before its queue's
// unsettledCount is incremented.
func (s *Scheduler) countSentRecord(w *Worker, e *entry) {
	l, queue := &s.limiter, e.queue
	if queue.unsettledCount > 0 && w.options.Batch == 1 {
		queue.exemptCount++
		l.exemptCount++
	}
	if l.hasRateLimit() {
		l.tokens--
		if l.window.acquirePermit(e); !w.options.ReportsStarts {
			l.window.markStarted(e, s.elapsed())
		}
	}
}

// countSettledRecord passes the slot of a settled record to its key's next follower, if any.
func (s *Scheduler) countSettledRecord(e *entry) {
	l, queue := &s.limiter, e.queue
	if len(l.window.unsettled) > 0 {
		l.window.markSettled(e, s.elapsed())
	}
	if queue.exemptCount > 0 {
		queue.exemptCount--
		l.exemptCount--
	}
}

// allowsFollower leaves half of the in-flight limit to records that can start at once, if w's
// followers count towards it, and the rate limit's permits that they need.
func (s *Scheduler) allowsFollower(w *Worker) bool {
	if window := &s.limiter.window; float64(window.unstartedCount) > followerPermitShare*float64(window.capacity) &&
		float64(s.countFreePermits()) <= sparePermitShare*float64(window.capacity) {
		return false
	}
	return w.options.Batch == 1 || s.countUsedSlots() < s.limiter.effective.MaxInFlight/2
}

// selectExemptFollowerQueue replaces selectQueue while limiter.isAtCapacity.
func (s *Scheduler) selectExemptFollowerQueue(w *Worker) *keyQueue {
	if w.options.Batch > 1 || s.crashSuspects.len() > 0 {
		return nil
	}
	maxDuration := maxOwnershipDuration
	if s.peekReadyQueue() != nil || s.dueRetries.len() > 0 {
		maxDuration = contendedOwnershipDuration
	}
	for {
		queue := s.peekFollowerQueue(w)
		if queue == nil || queue.unsettledCount > 0 && s.elapsed()-queue.ownedSince < maxDuration {
			return queue
		}
		queue.removeFromHeap(lengthHeap)
	}
}

// GetDemand returns the stage's current demand for the group's limits.
func (s *Scheduler) GetDemand() Demand {
	l := &s.limiter
	demand := Demand{UsedSlots: s.countUsedSlots(), SentCount: s.totals.Sent, HeldPermits: l.window.countHeldPermits(s.elapsed())}
	if s.dispatchPaused {
		return demand
	}
	creditRecords, maxBatch := 0, 1
	for _, w := range s.workers {
		creditRecords, maxBatch = creditRecords+w.credit*w.options.Batch, max(maxBatch, w.options.Batch)
	}
	unsentCount := s.admittedCount - s.inFlight - s.writingCount
	if !s.hasDemand() {
		// These records are dispatched one at a time, and hasDemand ignores them.
		unsentCount = min(s.heldQueues.len()+s.crashSuspects.len(), creditRecords, 1)
	}
	idleQueueCount := max(s.queueCount-s.busyQueueCount-s.backoffQueues.len()-s.holds.queues.len(), 0)
	demand.WaitingSlots = min(unsentCount, creditRecords, idleQueueCount*maxBatch)
	if s.config.MaxInFlight > 0 {
		demand.WaitingSlots = min(demand.WaitingSlots, max(s.config.MaxInFlight-demand.UsedSlots, 0))
	}
	if l.refillTokens(s.now); l.effective.Rate == l.share.Rate && (s.isAtRateLimit() || s.getRecentThrottle() == ThrottleGroupRate) {
		demand.RateBacklog = unsentCount
	}
	return demand
}

// GetLongestTimeout returns the longest call timeout of any worker.
func (s *Scheduler) GetLongestTimeout() (timeout time.Duration) {
	for _, w := range s.workers {
		timeout = max(timeout, w.options.Timeout)
	}
	return timeout
}
