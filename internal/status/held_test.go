package status

import (
	"strings"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/text"
)

func TestHeldRecordsAreNotAnOutage(t *testing.T) {
	const handlerError = "HTTP 500: card 4111111111111111"
	s := &Snapshot{At: time.Unix(1e9, 0), Lag: 7, Workers: []Worker{{Slots: 8, Limit: 8, Failing: 3, Error: handlerError}}}
	s.Credit, s.Held = 8, scheduler.HoldSummary{Count: 3, BacklogCount: 7, Records: []PendingRecord{{Topic: "orders", Cause: "failed", Error: handlerError}}}
	trend := Trend{FailedKeys: 3}
	if d := Diagnose(s, trend); d.State != KeyHeld || !strings.Contains(d.Reason, "3 records are held") || !strings.Contains(d.Reason, "4 records wait behind them") {
		t.Errorf("with only held keys, the diagnosis is %+v; expected %s", d, KeyHeld)
	}
	if reason := Diagnose(s.redactErrors(), trend).Reason; strings.Contains(reason, "4111") || !strings.Contains(reason, text.RedactError(handlerError)) {
		t.Errorf("the logged reason is %q; expected a redacted error", reason)
	}
	s.Lag = 100
	if d := Diagnose(s, trend); d.State != HandlerDown {
		t.Errorf("with other records waiting, the state is %s; expected %s", d.State, HandlerDown)
	}
}

func TestHeldBacklogHasNoCatchUpTime(t *testing.T) {
	s := &Snapshot{Lag: 130}
	s.Held = scheduler.HoldSummary{Count: 9, BacklogCount: 130}
	if remaining := estimateCatchUpTime(s, Trend{DrainRate: 1}); remaining != 0 {
		t.Errorf("the catch-up time is %v; expected none, because the whole lag is held", remaining)
	}
}

func TestRejectingDiagnosisQuotesARejection(t *testing.T) {
	s := &Snapshot{At: time.Unix(1e9, 0), Lag: 7, Workers: []Worker{{Slots: 8, Limit: 8}}}
	s.Failures = scheduler.FailureSummary{HeldCount: 1, CommonestError: "HTTP 500"}
	s.Held = scheduler.HoldSummary{Count: 2, Records: []PendingRecord{{Cause: "failed", Error: "HTTP 500"}, {Error: "HTTP 422"}}}
	if d := Diagnose(s, Trend{}); d.State != HandlerRejecting || !strings.Contains(d.Reason, "HTTP 422") {
		t.Errorf("the diagnosis is %+v; expected %s with HTTP 422", d, HandlerRejecting)
	}
}
