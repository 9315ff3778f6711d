package status

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/weirbridge/weir/internal/stage/scheduler"
)

func TestStallLogRedactsHandlerErrors(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	monitor, start := NewMonitor(zap.New(core)), time.Unix(1e9, 0)
	for elapsed := time.Duration(0); elapsed < 10*time.Second; elapsed += Interval {
		monitor.Observe(Snapshot{
			At: start.Add(elapsed), Lag: 5, Snapshot: scheduler.Snapshot{Buffered: 5, ReadyKeys: 5},
			Workers: []Worker{{Slots: 1, Failing: 9, Error: "exit status 1; stderr: bad card 4111"}},
		})
	}
	logged := fmt.Sprint(logs.FilterMessage("stall started").All())
	if !strings.Contains(logged, "exit status 1") || strings.Contains(logged, "4111") || !strings.Contains(monitor.Report().Reason, "4111") {
		t.Errorf("the log has %s and the report has %q; expected the record data in the report only", logged, monitor.Report().Reason)
	}
}
