package stage

import (
	"context"
	"errors"
	"sync"

	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/status"
)

// A Control reads the status of, and controls, the stage whose Config names it. The zero value is
// ready, and safe for concurrent use before, during and after Run.
type Control struct {
	mu        sync.Mutex
	stage     *stage
	getReport func() *status.Report
	paused    bool // paused is applied to the next stage that attaches.
}

// Status holds the main fields of the /status report.
type Status struct {
	// State is one of the states in docs/runbook.md, and Reason explains it. Both
	// are empty while the stage is not running.
	State, Reason string
	// Lag counts this stage's unfinished records, fetched or not.
	Lag int64
	// GroupLag counts those of every stage.
	GroupLag int64
	// Paused is true for a pause of this stage, of the group, or by the schedule.
	Paused bool
}

// Status returns the stage's current status.
func (c *Control) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.getReport == nil {
		return Status{Paused: c.paused}
	}
	report := c.getReport()
	return Status{State: string(report.State), Reason: report.Reason, Lag: report.Lag, GroupLag: report.GroupLag, Paused: report.Paused}
}

// Pause stops this stage from sending records. Calls that have started run to completion.
func (c *Control) Pause() { c.setPaused(true) }

// Resume undoes Pause.
func (c *Control) Resume() { c.setPaused(false) }

func (c *Control) setPaused(paused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch c.paused = paused; {
	case c.stage == nil:
	case paused:
		c.stage.Pause()
	default:
		c.stage.Resume()
	}
}

// A GroupChange is the argument of Control.ChangeGroup.
type GroupChange = groupstate.Change

// ChangeGroup applies change to every stage of the group, and returns nil once it is committed.
// It retries until ctx ends, so give ctx a deadline. It fails if the stage is not running.
func (c *Control) ChangeGroup(ctx context.Context, change GroupChange) error {
	if err := change.Validate("MaxInFlight", "Rate"); err != nil {
		return err
	}
	c.mu.Lock()
	s := c.stage
	c.mu.Unlock()
	if s == nil {
		return errors.New("the stage is not running")
	}
	return s.ChangeControls(ctx, change)
}

// attach makes s, which may be nil, the stage that c controls.
func (c *Control) attach(s *stage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stage, c.getReport = s, nil; s != nil && c.paused {
		s.Pause()
	}
}

func (c *Control) setReportSource(getReport func() *status.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.getReport = getReport
}
