package conformance

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
)

// isFirstCall reports whether call is the service's first with its value.
func (f *fixture) isFirstCall(call audit.Call) bool {
	return f.Service.CountCalls(func(c audit.Call) bool { return string(c.Value) == string(call.Value) }) == 1
}

// checkTimeout checks that a call that hangs fails at the timeout.
func checkTimeout(t testing.TB, worker []string) {
	f := newFixture(t)
	f.Service.SetHandler(audit.SelectHandler(f.isFirstCall, audit.BlockUntil(t.Context().Done()), audit.Echo))
	f.Produce(1, 1)
	stage := f.StartStage()
	f.startWorkerCommand(worker, stage, "WEIR_TIMEOUT=5s") // A cold JVM needs seconds for its first call.
	f.WaitForZeroLag()
	assertSingleConnection(t, stage)
	if calls := f.Service.Calls(); len(calls) < 2 || calls[1].Header.Get("Weir-Attempt") == "1" {
		t.Fatalf("there were %d calls; expected a second attempt after the timeout", len(calls))
	}
}

func checkRetryAfter(t testing.TB, worker []string) {
	f := newFixture(t)
	f.Service.SetHandler(audit.SelectHandler(f.isFirstCall, func(context.Context, audit.Call) audit.Reply {
		return audit.Reply{Status: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {"3"}}}
	}, audit.Echo))
	f.Produce(1, 1)
	f.startWorkerCommand(worker, f.StartStage())
	calls := f.drainAndAssertNoDuplicates().Calls
	if delay := calls[1].Start.Sub(calls[0].End); delay < 3*time.Second {
		t.Fatalf("the retry came %v after Retry-After: 3; expected at least 3s", delay)
	}
}

// checkPartialOutage checks that one record that is always unavailable does not stop the others' calls.
func checkPartialOutage(t testing.TB, worker []string) {
	f := newFixture(t)
	isAffected := func(call audit.Call) bool { return string(call.Value) == "value-0" }
	f.Service.SetHandler(audit.SelectHandler(isAffected, audit.RespondWith(http.StatusServiceUnavailable), audit.Echo))
	stage := f.StartStage()
	f.startWorkerCommand(worker, stage)
	f.Produce(1, 0)
	f.WaitForCalls(1)
	f.Produce(30, 0)
	// Each outcome arrives with the worker's vitals, so these are newer than any earlier outage.
	stage.WaitForStatus("the other records to finish", func(report status.Report) bool { return report.Finished == 30 })

	var workers []status.WorkerReport
	isStopped := func() bool {
		workers = stage.GetStatus().Workers
		return len(workers) != 1 || workers[0].Limit == 0
	}
	callCount, hasStopped := f.Service.CountCalls(nil), false
	f.observe(0, isStopped)
	e2e.WaitUntil(t, "10 more calls", func() bool {
		hasStopped = isStopped()
		return hasStopped || f.Service.CountCalls(nil) >= callCount+10
	})
	if hasStopped {
		t.Fatalf("the workers are %+v; expected one whose limit stays above 0 while an overtaken record fails", workers)
	}
}
