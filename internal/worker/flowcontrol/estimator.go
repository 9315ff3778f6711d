package flowcontrol

import (
	"math"
	"time"

	"github.com/weirbridge/weir/internal/wire"
)

const (
	// A worker prefetches the work of one call time, within these bounds. That covers the round
	// trip to the stage, and lets one frame grant several credits.
	minPrefetchDuration, maxPrefetchDuration = 4 * time.Millisecond, 10 * time.Millisecond
	// slowCallTime is the call time above which that round trip is negligible.
	slowCallTime = 100 * time.Millisecond
	// maxAckTime caps each acknowledgement time, so that a stalled sink does not raise the
	// limit on unsettled records without bound.
	maxAckTime = 3 * time.Second
	// An acknowledgement slower than stalledAckTime indicates an outage, not the broker's
	// latency, and counts as fastAckTime.
	stalledAckTime = 4 * maxAckTime
	// fastAckTime caps the estimate after any acknowledgement that is at least this fast.
	fastAckTime = 200 * time.Millisecond
	// A write batch lingers for lingerCallCount calls, within these bounds.
	minLinger, maxLinger = 5 * time.Millisecond, 20 * time.Millisecond
	lingerCallCount      = 4

	maxPrefetchRecords  = 8192
	maxFollowingRecords = 8192
	maxUnsettledRecords = 32768
)

// An Estimator computes a worker's credit from its call and acknowledgement times. It does
// not use the achieved throughput, because low credit would then sustain itself. One
// credit is one delivery.
type Estimator struct {
	Concurrency int

	recordTime   time.Duration
	deliverySize float64 // deliverySize is the mean number of records in a delivery.
	queueTime    time.Duration
	ackTime      time.Duration
	hasAck       bool // Until the first acknowledgement, ackTime is only a lower bound.
}

// Load is a worker's current work. All counts but Unsettled are in deliveries.
type Load struct {
	Allowed   int // Allowed is the result of Limit.Allowed.
	Running   int
	Ready     int // Ready counts the deliveries that wait only for a slot.
	Following int // Following counts the deliveries that wait for an earlier record of the same key.
	Unsettled int // Unsettled counts the done records that the stage has not acknowledged.
}

// ObserveCalls records the duration in which one slot handled a number of records.
func (e *Estimator) ObserveCalls(records int, duration time.Duration) {
	e.recordTime = updateAverage(e.recordTime, max(duration/time.Duration(records), 1))
}

// ObserveDelivery records the size of a delivery.
func (e *Estimator) ObserveDelivery(records int) {
	e.deliverySize = updateAverage(e.deliverySize, float64(records))
}

// ObserveQueueTime records how long a delivery waited for its first call.
func (e *Estimator) ObserveQueueTime(duration time.Duration) {
	e.queueTime = updateAverage(e.queueTime, duration)
}

// ObserveAck records how long a done record took to be settled.
func (e *Estimator) ObserveAck(duration time.Duration) {
	if !e.hasAck {
		e.ackTime, e.hasAck = 0, true
	}
	if duration > stalledAckTime {
		duration = fastAckTime
	}
	e.ackTime = updateAverage(e.ackTime, min(duration, maxAckTime))
	if duration <= fastAckTime {
		e.ackTime = min(e.ackTime, fastAckTime)
	}
}

// ObservePendingAck records how long the oldest unacknowledged result has waited. That
// is the estimate until the first ObserveAck, which a slow broker delays by seconds.
func (e *Estimator) ObservePendingAck(wait time.Duration) {
	if !e.hasAck {
		e.ackTime = max(e.ackTime, min(wait, maxAckTime))
	}
}

func updateAverage[T time.Duration | float64](mean, sample T) T {
	if mean == 0 {
		return sample
	}
	return mean + (sample-mean)/8
}

// MeanRecordTime is the moving average of the call time per record, or 0 before the first
// call.
func (e *Estimator) MeanRecordTime() time.Duration { return e.recordTime }

// getDeliveryTime returns the mean time in which one slot handles a delivery.
func (e *Estimator) getDeliveryTime() time.Duration {
	return time.Duration(float64(e.recordTime) * max(e.deliverySize, 1))
}

// countDeliveriesIn returns how many deliveries one slot handles in d.
func (e *Estimator) countDeliveriesIn(d time.Duration) float64 {
	if e.recordTime == 0 {
		return 0
	}
	return float64(d) / float64(e.getDeliveryTime())
}

// PrefetchCount is how many deliveries to hold beyond the free slots.
func (e *Estimator) PrefetchCount(allowed int) int {
	prefetch := float64(allowed) * e.countDeliveriesIn(min(max(e.getDeliveryTime(), minPrefetchDuration), maxPrefetchDuration))
	if e.countDeliveriesIn(slowCallTime) >= 1 {
		prefetch = math.Ceil(prefetch)
	}
	return min(int(prefetch), e.countDeliveriesFor(maxPrefetchRecords))
}

// countDeliveriesFor returns how many deliveries of the mean size hold that many records.
func (e *Estimator) countDeliveriesFor(records float64) int {
	return int(math.Ceil(records / max(e.deliverySize, 1)))
}

// FollowerDepth is how many deliveries of one key keep a slot busy while earlier ones
// wait to be acknowledged. It is 1 when that wait is under 1% of a call.
func (e *Estimator) FollowerDepth() int {
	deliveriesPerAck := e.countDeliveriesIn(e.ackTime)
	if deliveriesPerAck < 0.01 {
		return 1
	}
	return int(min(2+math.Ceil(2*deliveriesPerAck), wire.MaxDepth))
}

// TargetCredit returns the credit that each stage should have. sinkFull is set if
// unacknowledged results reduce it to 0.
func (e *Estimator) TargetCredit(load Load) (credit int, sinkFull bool) {
	heldCount := load.Running + load.Ready + max(load.Following-e.countDeliveriesFor(maxFollowingRecords), 0)
	freeCount := load.Allowed + e.PrefetchCount(load.Allowed) - heldCount

	unsettledHeadroom := int(e.maxUnsettled()-float64(load.Unsettled)/max(e.deliverySize, 1)) - heldCount
	return max(min(freeCount, unsettledHeadroom), 0), unsettledHeadroom <= 0 && freeCount > 0 && load.Unsettled > 0
}

// maxUnsettled bounds the deliveries that a crash repeats: four per slot, or more if the
// acknowledgement time would otherwise leave slots idle.
func (e *Estimator) maxUnsettled() float64 {
	requiredCount := float64(e.Concurrency) * max(4, 1+4*e.countDeliveriesIn(e.ackTime))
	return min(requiredCount, float64(4*e.Concurrency)+maxUnsettledRecords/max(e.deliverySize, 1))
}

// LingerTime is how long to delay a write while the slots have work, so that it carries
// several results. It is 0 if too few calls would end in that time.
func (e *Estimator) LingerTime() time.Duration {
	linger := min(max(lingerCallCount*e.getDeliveryTime(), minLinger), maxLinger)
	if float64(e.Concurrency)*e.countDeliveriesIn(linger) < 1 {
		return 0
	}
	return linger
}

// MeanWaitTime is how long a delivery is unsettled without being in a call. ackTime is
// measured for the oldest record of each write batch, which lingers twice as long as the mean.
func (e *Estimator) MeanWaitTime() time.Duration {
	return e.queueTime + e.ackTime - min(e.LingerTime(), e.ackTime)/2
}

// MinGrant is the least credit to send in one frame. It never exceeds an idle worker's
// TargetCredit.
func (e *Estimator) MinGrant(allowed int) int {
	return min(e.PrefetchCount(allowed), int(e.maxUnsettled()))/2 + 1
}
