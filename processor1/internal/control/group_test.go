package control

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/status"
)

func serveReport(t *testing.T, report status.Report) Target {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(report)
	}))
	t.Cleanup(server.Close)
	return Target{Admin: server.URL}
}

func TestControlsNameThePartitionsThatIgnoreThem(t *testing.T) {
	t.Parallel()
	report := status.Report{GroupPartitions: 4, Stages: []status.StageReport{{Self: true, Partitions: 1}, {Partitions: 1}}, Controls: status.Controls{GroupPaused: true}}
	target := serveReport(t, report)
	expectOutput(t, &PauseCommand{Target: target}, "error: the change may not apply to 2 of the group's 4 partitions")
	expectOutput(t, &LimitCommand{Target: target, Rate: new(5.0)}, "error: the change may not apply to 2 of the group's 4 partitions")
	if output := expectOutput(t, &PauseCommand{Target: target, StageOnly: true}) + expectOutput(t, &LimitCommand{Target: target}); strings.Contains(output, "error") {
		t.Errorf("pause --stage-only and limit without a change printed %q; expected no error", output)
	}
	report.GroupPartitions = 2
	if output := expectOutput(t, &PauseCommand{Target: serveReport(t, report)}); strings.Contains(output, "may not apply") {
		t.Errorf("with every partition's stage known, pause printed %q", output)
	}
}

func TestLimitIsNotReportedByAStageThatCannotReadIt(t *testing.T) {
	t.Parallel()
	for state, expected := range map[status.State]string{
		status.KafkaDown:   "error: the stage is in the state kafka-down",
		status.Rebalancing: "error: the stage is in the state rebalancing",
		status.Idle:        "The group's limits: no in-flight limit",
	} {
		expectOutput(t, &LimitCommand{Target: serveReport(t, status.Report{Diagnosis: status.Diagnosis{State: state}})}, expected)
	}
}

func TestResumeNamesTheStagesThatStayPaused(t *testing.T) {
	t.Parallel()
	report := status.Report{Stages: []status.StageReport{{Self: true}, {Name: "second", State: status.Paused, AdminURL: "http://second:7879"}}}
	expectOutput(t, &ResumeCommand{Target: serveReport(t, report)}, "Stage second is still paused", "--admin http://second:7879")
}
