package status

import (
	"strings"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/stage/scheduler"
)

func TestFilterHoldAdvisesRetryOnlyWhereItIsAllowed(t *testing.T) {
	s := &Snapshot{At: time.Unix(1e9, 0), Lag: 7, Workers: []Worker{{Slots: 8, Limit: 8}}}
	s.Credit, s.Held = 8, scheduler.HoldSummary{Count: 3, BacklogCount: 7, Records: []PendingRecord{{Topic: "orders", Cause: scheduler.CauseFilter}}}
	for onFailure, expected := range map[string]string{"dead-letter": "Correct --filter", "hold": "processor1 retry"} {
		s.OnFailure = onFailure
		if d := Diagnose(s, Trend{}); d.State != KeyHeld || !strings.Contains(d.Advice, expected) {
			t.Errorf("with --on-failure %s, the diagnosis is %+v; expected advice with %q", onFailure, d, expected)
		}
	}
}
