package admin

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/status"
)

func TestInvalidControlRequestChangesNothing(t *testing.T) {
	stage := new(fakeStage)
	routes := newStageRoutes(newSampler(stage, zap.NewNop()), Config{})
	for _, c := range []struct{ path, body, expected string }{
		{"/pause", `{"stageonly": true}`, "stage_only"},
		{"/limit", ``, "max_in_flight"},
		{"/limit", `{}`, "reset"},
		{"/limit", `{"max_in_flight": 1.5}`, "max_in_flight"},
		{"/limit", `{"max_in_flight": -1}`, "max_in_flight must be from 1 to 1000000"},
		{"/limit", `{"rate": 0.0001}`, "rate must be from 0.001"},
	} {
		response := httptest.NewRecorder()
		routes.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "http://localhost"+c.path, strings.NewReader(c.body)))
		if response.Code != http.StatusBadRequest || !strings.Contains(response.Body.String(), c.expected) || stage.Snapshot().Paused {
			t.Errorf("POST %s %s returned %d %q; expected 400 with %q, and no pause", c.path, c.body, response.Code, response.Body, c.expected)
		}
	}
}

func TestControlReplyWaitsForTheOtherStages(t *testing.T) {
	for _, c := range []struct {
		path, body, outdatedText string
		makeOutdated             func(*status.Snapshot)
	}{
		{"/limit", `{"reset": true}`, `"other-stage"`, func(s *status.Snapshot) { s.Controls.Rate.Source = status.FromOtherStage }},
		{"/resume", ``, `"state":"paused"`, func(s *status.Snapshot) { s.Stages[1].State = status.Paused }},
		{"/pause", ``, `"group_partitions":3`, func(s *status.Snapshot) { s.GroupPartitions = 3 }},
	} {
		synctest.Test(t, func(t *testing.T) {
			resetSnapshot := func(s *status.Snapshot) {
				*s = status.Snapshot{GroupPartitions: 2, Stages: []status.StageReport{{Self: true, Partitions: 1}, {Partitions: 1}}}
			}
			stage := new(fakeStage)
			stage.updateSnapshot(resetSnapshot)
			stage.updateSnapshot(c.makeOutdated)
			time.AfterFunc(2*time.Second, func() { stage.updateSnapshot(resetSnapshot) })
			response := httptest.NewRecorder()
			newStageRoutes(newSampler(stage, zap.NewNop()), Config{}).ServeHTTP(response, httptest.NewRequest(http.MethodPost, "http://localhost"+c.path, strings.NewReader(c.body)))
			if response.Code != http.StatusOK || strings.Contains(response.Body.String(), c.outdatedText) {
				t.Errorf("POST %s returned %d; expected 200 and a reply without %s", c.path, response.Code, c.outdatedText)
			}
		})
	}
}
