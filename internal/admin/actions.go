package admin

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/status"
)

const (
	// propagationTimeout covers another stage's poll, its commit, and this stage's poll.
	propagationTimeout      = 4 * time.Second
	propagationPollInterval = 100 * time.Millisecond
)

// A PauseRequest is the optional body of POST /pause and POST /resume.
type PauseRequest struct {
	// StageOnly selects this stage's own pause, which needs no commit and ends when it restarts.
	StageOnly bool `json:"stage_only"`
}

// A LimitRequest is the body of POST /limit. See groupstate.Change.
type LimitRequest struct {
	MaxInFlight *int     `json:"max_in_flight,omitempty"`
	Rate        *float64 `json:"rate,omitempty"`
	Reset       bool     `json:"reset,omitempty"`
}

// actionHandlers serve the POST endpoints, and log each action with the client's address.
type actionHandlers struct {
	sampler *sampler
	log     *zap.Logger
}

func (a actionHandlers) servePause(w http.ResponseWriter, r *http.Request) {
	a.setPaused(w, r, "pause", true)
}

// serveResume always ends this stage's own pause too.
func (a actionHandlers) serveResume(w http.ResponseWriter, r *http.Request) {
	a.setPaused(w, r, "resume", false)
}

func (a actionHandlers) setPaused(w http.ResponseWriter, r *http.Request, name string, isPaused bool) {
	var request PauseRequest
	if err := decodeRequest(w, r, maxBodyBytes, &request); err != nil && !errors.Is(err, io.EOF) {
		http.Error(w, `send no body, or JSON such as {"stage_only": true}`, http.StatusBadRequest)
		return
	}
	a.log.Info(name+" requested", zap.Bool("stage_only", request.StageOnly), zap.String("by", r.RemoteAddr))
	if !isPaused {
		a.sampler.stage.Resume()
	} else if request.StageOnly {
		a.sampler.stage.Pause()
	}
	if request.StageOnly {
		a.sampler.serveStatus(w, r)
	} else {
		a.changeControls(w, r, groupstate.Change{Paused: &isPaused})
	}
}

func (a actionHandlers) serveLimit(w http.ResponseWriter, r *http.Request) {
	var request LimitRequest
	if err := decodeRequest(w, r, maxBodyBytes, &request); err != nil || request == (LimitRequest{}) {
		http.Error(w, `send JSON such as {"max_in_flight": 10, "rate": 50} or {"reset": true}`, http.StatusBadRequest)
		return
	}
	change := groupstate.Change{MaxInFlight: request.MaxInFlight, Rate: request.Rate, ResetLimits: request.Reset}
	if err := change.Validate("max_in_flight", "rate"); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	a.log.Info("limit requested", zap.Intp("max_in_flight", request.MaxInFlight), zap.Float64p("rate", request.Rate),
		zap.Bool("reset", request.Reset), zap.String("by", r.RemoteAddr))
	a.changeControls(w, r, change)
}

// changeControls responds with the status once change is committed, and otherwise with 409.
func (a actionHandlers) changeControls(w http.ResponseWriter, r *http.Request, change groupstate.Change) {
	ctx, cancel := context.WithTimeout(r.Context(), defaultWait)
	defer cancel()
	if err := a.sampler.stage.ChangeControls(ctx, change); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	for deadline := time.Now().Add(propagationTimeout); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(propagationPollInterval) {
		if snapshot := a.sampler.stage.Snapshot(); !mayPredateChange(&snapshot, change) {
			break
		}
	}
	a.sampler.serveStatus(w, r)
}

// mayPredateChange reports whether s may describe another stage as it was before change.
func mayPredateChange(s *status.Snapshot, change groupstate.Change) bool {
	isResume := change.Paused != nil && !*change.Paused && s.Controls.ScheduledPause == nil
	return status.CountUnlistedPartitions(s.GroupPartitions, s.Stages) > 0 ||
		isResume && slices.ContainsFunc(s.Stages, status.StageReport.IsPausedPeer) ||
		(change.ResetLimits || change.MaxInFlight != nil) && s.Controls.MaxInFlight.Source == status.FromOtherStage ||
		(change.ResetLimits || change.Rate != nil) && s.Controls.Rate.Source == status.FromOtherStage
}
