package flowcontrol

import (
	"testing"
	"time"
)

func TestSlowAcknowledgementsLeaveNoSlotIdle(t *testing.T) {
	const slotCount, callTime = 4, 250 * time.Millisecond
	for _, latency := range []time.Duration{time.Second, 2 * time.Second, 3 * time.Second} {
		p := &Estimator{Concurrency: slotCount}
		p.ObserveDelivery(1)
		p.ObserveCalls(1, callTime)
		assertSlotsBusy := func(phase string, wait time.Duration) {
			callsPerSlot := int(wait / callTime)
			credit, _ := p.TargetCredit(Load{Allowed: slotCount, Unsettled: slotCount * (callsPerSlot + 1)})
			// With as many keys as slots, depth limits the calls per slot too.
			minDepth := int(min(wait, 2*latency) / callTime)
			if credit != slotCount || p.FollowerDepth() <= minDepth {
				t.Errorf("latency %v, %s, after %v: credit %d and depth %d; expected %d and more than %d",
					latency, phase, wait, credit, p.FollowerDepth(), slotCount, minDepth)
			}
		}
		// The first write also connects and gets a producer id.
		for wait := callTime; wait <= 3*latency; wait += callTime {
			p.ObservePendingAck(wait)
			assertSlotsBusy("before the first acknowledgement", wait)
		}
		// A result waits for the write in progress, and then for its own write.
		p.ObserveAck(2 * latency)
		assertSlotsBusy("in steady state", 2*latency)
	}
}

func TestFastAcknowledgementRestoresUnsettledLimit(t *testing.T) {
	p := newEstimator(4, time.Second, maxAckTime)
	p.ObserveAck(time.Millisecond)
	if credit, isSinkFull := p.TargetCredit(Load{Allowed: 4, Unsettled: 16}); credit != 0 || !isSinkFull {
		t.Errorf("credit %d and sinkFull %v with 16 unsettled records; expected 0 and true", credit, isSinkFull)
	}
}
