package status

import (
	"strings"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/stage/scheduler"
)

func TestDegradedHandlerIsDiagnosed(t *testing.T) {
	sim := newSimulation(t)
	sim.advanceTime(5 * time.Second)
	failures := scheduler.FailureSummary{OvertakenCount: 200, BlockedShare: 0.2, CommonestError: "HTTP 500: account 4711", DegradedTimeout: time.Hour}
	sim.fault = func(s *Snapshot) { s.Failures, s.BlockedKeys = failures, failures.OvertakenCount }
	sim.expectState(sim.advanceTime(time.Second), HandlerDegraded, "20% of recent records", "200 keys", "HTTP 500: account 4711", "all of --attempts", "processor1 skip")

	failures.DeadLettersSuspended = true
	sim.expectState(sim.advanceTime(time.Second), HandlerDegraded, "defers their dead letters for up to --degraded-timeout (60 min)", "Other keys continue")
	if reason := sim.logs.FilterMessage("stall started").All()[0].ContextMap()["reason"].(string); strings.Contains(reason, "4711") {
		t.Errorf("the log has the response body: %s", reason)
	}

	sim.fault = func(s *Snapshot) { s.Failures, s.BlockedKeys, s.Workers[0].Limit = failures, 216, 0 }
	sim.expectState(sim.advanceTime(2*time.Second), HandlerDown)
}

func TestIntermittentErrorsAreDiagnosed(t *testing.T) {
	sim := newSimulation(t)
	sim.fault = func(s *Snapshot) {
		s.Totals.FirstErrors, s.Totals.RetriesDone = s.Totals.Done/5, s.Totals.Done/5
	}
	sim.expectState(sim.advanceTime(10*time.Second), HandlerDegraded, "20% of recent records")
}

func TestRejectingHandlerIsDiagnosed(t *testing.T) {
	sim := newSimulation(t)
	sim.advanceTime(5 * time.Second)
	failures := scheduler.FailureSummary{HeldCount: 1200, HeldSince: sim.now, BlockedShare: 1, CommonestError: "HTTP 400"}
	sim.fault = func(s *Snapshot) { s.Failures = failures }
	sim.expectState(sim.advanceTime(750*time.Millisecond), Flowing)
	sim.expectState(sim.advanceTime(time.Second), HandlerRejecting, "1,200 records are held", "100%", "HTTP 400", "--max-consecutive-rejections 0")
}
