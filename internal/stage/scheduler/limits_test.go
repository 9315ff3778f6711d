package scheduler

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

// expectActions runs commands, which are separated by semicolons, and checks their actions.
func (p *transcriptRunner) expectActions(commands string, expected ...string) {
	p.Helper()
	p.output = nil
	for command := range strings.SplitSeq(commands, ";") {
		fields := strings.Fields(command)
		p.runCommand(fields[0], fields[1:])
	}
	if !slices.Equal(p.output, expected) {
		p.Fatalf("%s: the actions are %q; expected %q", commands, p.output, expected)
	}
}

func TestFollowersDoNotCountTowardsMaxInFlight(t *testing.T) {
	p := newTranscriptRunner(t)
	p.scheduler.config.MaxInFlight = 1
	p.scheduler.initLimiter()
	p.expectActions("fetch a a a a a b; worker w slots 4 depth 2; grant w 20", "w receives a0", "w receives a1 after a0")
	p.expectActions("done a0", "w receives a2 after a1")
	// After contendedOwnershipDuration the key's followers drain, so that its slot is free again.
	p.expectActions("wait 100ms; done a1")
	if used := p.scheduler.countUsedSlots(); used != 1 {
		t.Errorf("countUsedSlots returned %d; expected 1", used)
	}
}

func TestLoweredShareDrainsFollowers(t *testing.T) {
	p := newTranscriptRunner(t)
	p.scheduler.SetGroupShare(Share{MaxInFlight: 1, Rate: math.Inf(1)})
	p.expectActions("fetch a a a; worker w slots 4 depth 2; grant w 20", "w receives a0", "w receives a1 after a0")
	p.scheduler.SetGroupShare(Share{MaxInFlight: 0, Rate: math.Inf(1)})
	p.expectActions("done a0; done a1")
	if demand, expected := p.scheduler.GetDemand(), (Demand{WaitingSlots: 1, SentCount: 2}); demand != expected {
		t.Errorf("the demand is %+v; expected %+v", demand, expected)
	}
}

func TestBatchedRecordsCountTowardsMaxInFlight(t *testing.T) {
	p := newTranscriptRunner(t)
	p.scheduler.SetGroupShare(Share{MaxInFlight: 3, Rate: math.Inf(1)})
	p.expectActions("fetch a a a a a; worker w batch 10 depth 4; grant w 20", "w receives a0, a1 after a0, a2 after a1")
}

func TestRateShareAccruesOneTokenWhileItIsZero(t *testing.T) {
	p := newTranscriptRunner(t)
	p.scheduler.SetGroupShare(Share{MaxInFlight: math.MaxInt})
	p.expectActions("fetch a b c; worker w slots 4; grant w 20; wait 1h")
	if backlog := p.scheduler.GetDemand().RateBacklog; backlog != 3 {
		t.Errorf("RateBacklog is %d; expected 3", backlog)
	}
	p.scheduler.SetGroupShare(Share{MaxInFlight: math.MaxInt, Rate: 10})
	p.expectActions("wait 0s", "w receives a0")
	p.expectActions("wait 99ms")
	// A timer that is 5 ms late does not delay the following record.
	p.expectActions("wait 6ms", "w receives b1")
	if wait := p.scheduler.Advance().WakeAt.Sub(p.scheduler.now); wait.Round(time.Millisecond) != 95*time.Millisecond {
		t.Errorf("the next wakeup is in %v; expected 95ms", wait)
	}
}
