package control

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/weirbridge/weir/internal/admin"
	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/status"
)

// PauseCommand is `processor1 pause`.
type PauseCommand struct {
	Target
	StageOnly bool `env:"-" help:"Pause only this stage, until it is resumed or restarts. This works without Kafka."`
}

// Run returns once the pause is committed. Calls in flight continue. It fails if a stage may ignore
// the pause.
func (c *PauseCommand) Run(ctx context.Context, streams cli.Streams) error {
	var report status.Report
	if err := c.sendRequest(ctx, http.MethodPost, "pause", admin.PauseRequest{StageOnly: c.StageOnly}, &report); err != nil {
		return err
	}
	// A stage of the previous release pauses only itself, so the reply determines the scope.
	scope, scopeErr := "the group. This stage has", checkPartitionsControlled(&report)
	if c.StageOnly || !report.Controls.GroupPaused {
		scope, scopeErr = "only this stage. It has", nil
	}
	_, err := fmt.Fprintf(streams.Out, "Paused %s %s still in flight.\n", scope, status.FormatCount(report.InFlight, "record"))
	return cmp.Or(err, scopeErr)
}

// checkPartitionsControlled returns an error if some partitions belong to none of report.Stages.
func checkPartitionsControlled(report *status.Report) error {
	count := status.CountUnlistedPartitions(report.GroupPartitions, report.Stages)
	if count == 0 {
		return nil
	}
	return fmt.Errorf("the change may not apply to %d of the group's %d partitions: unless they are being reassigned, a stage of the previous release owns them. "+
		"It ignores the group's controls, but can be paused at its own --admin", count, report.GroupPartitions)
}

// ResumeCommand is `processor1 resume`.
type ResumeCommand struct {
	Target
	StageOnly bool `env:"-" help:"Undo only pause --stage-only."`
}

// Run ends the group's pause and this stage's own. It also succeeds if neither was paused.
func (c *ResumeCommand) Run(ctx context.Context, streams cli.Streams) error {
	var report status.Report
	if err := c.sendRequest(ctx, http.MethodPost, "resume", admin.PauseRequest{StageOnly: c.StageOnly}, &report); err != nil {
		return err
	}
	line := fmt.Sprintf("Resumed, with a lag of %s.", status.FormatCount(report.GroupLag, "record"))
	if report.Controls.GroupPaused {
		line += " The group is still paused."
	}
	if pause := report.Controls.ScheduledPause; pause != nil {
		line += " --schedule still pauses it " + pause.FormatEnd(report.At) + "."
	}
	lines := []string{line}
	for _, stage := range report.Stages {
		if stage.IsPausedPeer() && !report.Controls.GroupPaused && report.Controls.ScheduledPause == nil {
			lines = append(lines, fmt.Sprintf("Stage %s is still paused. To undo its `pause --stage-only`, run `processor1 resume --admin %s`.", stage.Name, cmp.Or(stage.AdminURL, "ADDR")))
		}
	}
	_, err := fmt.Fprintln(streams.Out, strings.Join(lines, "\n"))
	return err
}

// LimitCommand is `processor1 limit`.
type LimitCommand struct {
	Target
	MaxInFlight *int     `env:"-" placeholder:"N" help:"Replace --group-max-in-flight; 0 for no limit."`
	Rate        *float64 `env:"-" placeholder:"N" help:"Replace --group-rate; 0 for no limit."`
	Reset       bool     `env:"-" help:"Return to the limits of the stages' flags."`
}

// Run returns once the change is committed, and prints the limits in effect. Without a flag, it
// changes nothing.
func (c *LimitCommand) Run(ctx context.Context, streams cli.Streams) error {
	if err := (groupstate.Change{MaxInFlight: c.MaxInFlight, Rate: c.Rate}).Validate("--max-in-flight", "--rate"); err != nil {
		return usage.Errorf("%v", err)
	}
	var report status.Report
	var err, scopeErr error
	if request := (admin.LimitRequest{MaxInFlight: c.MaxInFlight, Rate: c.Rate, Reset: c.Reset}); request == (admin.LimitRequest{}) {
		err = c.sendRequest(ctx, http.MethodGet, "status", nil, &report)
		if err == nil && (report.State == status.KafkaDown || report.State == status.Rebalancing) {
			err = fmt.Errorf("the stage is in the state %s, so it may not have read the group's limits; try again, or set --admin to another stage", report.State)
		}
	} else {
		err = c.sendRequest(ctx, http.MethodPost, "limit", request, &report)
		scopeErr = checkPartitionsControlled(&report)
	}
	if err == nil {
		_, err = fmt.Fprintf(streams.Out, "The group's limits: %s.\n", report.Controls.FormatLimits())
	}
	return cmp.Or(err, scopeErr)
}
