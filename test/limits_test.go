package test

import (
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// runWithTwoWorkers processes records with two workers and one stage that has flags. It also returns
// the time just before the records were produced.
func runWithTwoWorkers(t *testing.T, records int, flags ...string) (history *audit.History, produced time.Time) {
	p := e2e.New(t, 4)
	release := blockCalls(p)
	stage := p.StartStage(flags...)
	p.StartWorker(stage, 4)
	p.StartWorker(stage, 4)
	stage.WaitForStatus("both workers", func(r status.Report) bool { return r.Credit == 8 })
	produced = time.Now()
	p.Produce(records, 30)
	p.WaitForCalls(5) // The fifth concurrent call needs the second worker.
	p.Service.SetHandler(audit.Delay(40 * time.Millisecond))
	close(release)
	history = p.DrainAndCheckStrict()
	if peaks := history.PeakConcurrency(); len(peaks) != 2 {
		t.Errorf("peak concurrency by worker is %v; expected calls by both workers", peaks)
	}
	return history, produced
}

func TestRateLimitAppliesAcrossWorkers(t *testing.T) {
	t.Parallel()
	const rate, burst = 20, 3
	history, produced := runWithTwoWorkers(t, 80, "--rate", "20")
	for i, call := range history.Calls {
		if elapsed := call.Start.Sub(produced); float64(i) > burst+rate*elapsed.Seconds() {
			t.Fatalf("call %d started after %v, which exceeds --rate 20", i+1, elapsed)
		}
	}
}

func TestMaxInFlightAppliesAcrossWorkers(t *testing.T) {
	t.Parallel()
	history, _ := runWithTwoWorkers(t, 200, "--max-in-flight", "5")
	for i := range history.Calls {
		history.Calls[i].Worker = "both"
	}
	if peak := history.PeakConcurrency()["both"]; peak != 5 {
		t.Errorf("peak concurrency is %d, expected 5", peak)
	}
}

func TestAdaptiveLimitIsNotReportedAsHandlerDown(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 4)
	service := newQueueingService(2, 40*time.Millisecond)
	isFirstCall := func(c audit.Call) bool { return string(c.Value) == "value-0" && c.Header.Get("Weir-Attempt") == "1" }
	p.Service.SetHandler(audit.SelectHandler(isFirstCall, audit.RespondWith(500), service.handle))
	p.Produce(300, 100)
	stage := p.StartStage()
	p.StartWorker(stage, 64, "--adaptive")
	stage.WaitForStatus("the records to finish", func(r status.Report) bool {
		if r.State == status.HandlerDown || r.Finished > 100 && r.Workers[0].Error != "" {
			t.Fatalf("unexpected state %s or worker error: %s %+v", r.State, r.Reason, r.Workers)
		}
		return r.Finished == 300
	})
	if peak := p.DrainAndCheckStrict().PeakConcurrency()["worker-1"]; peak > 32 {
		t.Errorf("peak concurrency is %d for a service of capacity 2; expected at most 32", peak)
	}
}
