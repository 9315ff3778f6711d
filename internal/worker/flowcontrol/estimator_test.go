package flowcontrol

import (
	"testing"
	"time"
)

func newEstimator(concurrency int, call, ack time.Duration) *Estimator {
	p := &Estimator{Concurrency: concurrency}
	p.ObserveDelivery(1)
	p.ObserveCalls(1, call)
	p.ObserveAck(ack)
	return p
}

func TestTargetCredit(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		estimator *Estimator
		load      Load
		expected  int
		sinkFull  bool
	}{
		"no samples: one credit per slot":    {&Estimator{Concurrency: 4}, Load{Allowed: 4}, 4, false},
		"slow calls: no prefetch":            {newEstimator(1, time.Second, 5*ms), Load{Allowed: 1, Running: 1}, 0, false},
		"10 ms calls: prefetch of one":       {newEstimator(1, 10*ms, ms), Load{Allowed: 1, Running: 1}, 1, false},
		"5 ms calls: one per slot":           {newEstimator(8, 5*ms, ms), Load{Allowed: 8, Running: 8}, 8, false},
		"50 ms calls: prefetch of 10 ms":     {newEstimator(100, 50*ms, ms), Load{Allowed: 100, Running: 100}, 20, false},
		"fast calls: prefetch of 4 ms":       {newEstimator(4, ms/10, 5*ms), Load{Allowed: 4, Running: 4}, 160, false},
		"followers do not reduce credit":     {newEstimator(4, time.Second, ms), Load{Allowed: 4, Running: 1, Following: 9}, 3, false},
		"few unsettled records: full credit": {newEstimator(4, time.Second, ms), Load{Allowed: 4, Unsettled: 12}, 4, false},
		"four unsettled per slot: no credit": {newEstimator(4, time.Second, ms), Load{Allowed: 4, Running: 1, Unsettled: 15}, 0, true},
		"stalled sink: same unsettled limit": {newEstimator(4, time.Second, time.Hour), Load{Allowed: 4, Unsettled: 16}, 0, true},
		"open circuit breaker: no credit":    {newEstimator(4, ms, ms), Load{}, 0, false},
	} {
		if got, sinkFull := c.estimator.TargetCredit(c.load); got != c.expected || sinkFull != c.sinkFull {
			t.Errorf("%s: TargetCredit returned %d and sinkFull %v; expected %d and %v", name, got, sinkFull, c.expected, c.sinkFull)
		}
	}
}

func TestFollowerDepthCoversAcknowledgementTime(t *testing.T) {
	for call, expected := range map[time.Duration]int{time.Second: 1, 20 * time.Millisecond: 3, time.Millisecond: 12, time.Nanosecond: 4096} {
		if got := newEstimator(1, call, 5*time.Millisecond).FollowerDepth(); got != expected {
			t.Errorf("with a call time of %v, FollowerDepth is %d; expected %d", call, got, expected)
		}
	}
}

func TestLingerTimeAppliesOnlyIfAnotherCallWillEnd(t *testing.T) {
	const ms = time.Millisecond
	for call, expected := range map[time.Duration]time.Duration{ms / 10: 5 * ms, 2 * ms: 8 * ms, 50 * ms: 20 * ms, 100 * ms: 0, time.Second: 0} {
		if got := newEstimator(4, call, ms).LingerTime(); got != expected {
			t.Errorf("with a call time of %v, LingerTime is %v; expected %v", call, got, expected)
		}
	}
}

func TestFollowersAreBoundedInRecordsNotDeliveries(t *testing.T) {
	p := &Estimator{Concurrency: 4}
	p.ObserveDelivery(256)
	p.ObserveCalls(256, time.Second)
	for following, expected := range map[int]int{maxFollowingRecords / 256: 4, maxFollowingRecords/256 + 3: 1} {
		if got, _ := p.TargetCredit(Load{Allowed: 4, Following: following}); got != expected {
			t.Errorf("with %d follower batches, TargetCredit is %d; expected %d", following, got, expected)
		}
	}
}

func TestIdleTargetCreditIsAtLeastMinGrant(t *testing.T) {
	for _, call := range []time.Duration{1, time.Microsecond, time.Millisecond, time.Minute} {
		for _, ack := range []time.Duration{0, time.Microsecond, time.Second} {
			for _, allowed := range []int{1, 16} {
				p := newEstimator(16, call, ack)
				if expected, _ := p.TargetCredit(Load{Allowed: allowed}); expected < p.MinGrant(allowed) {
					t.Errorf("calls of %v, acks of %v: TargetCredit %d is below MinGrant %d", call, ack, expected, p.MinGrant(allowed))
				}
			}
		}
	}
}
