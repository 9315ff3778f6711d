// Package control implements the commands that inspect and control a running stage through
// its admin address.
package control

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/status"
)

// StatusCommand is `processor1 status`.
type StatusCommand struct {
	Target
	JSON  bool `name:"json" help:"Print JSON; with --watch, one line per update."`
	Watch bool `help:"Print again every second, until interrupted."`
}

// Run prints the stage's status. It succeeds in any state, if the stage responds.
func (c *StatusCommand) Run(ctx context.Context, streams cli.Streams) error {
	client, err := c.newClient()
	if err != nil {
		return err
	}
	output, err := c.fetchStatusText(ctx, client)
	if err != nil {
		return err
	}
	if !c.Watch {
		_, err = io.WriteString(streams.Out, output)
		return err
	}
	for {
		if _, err := io.WriteString(streams.Out, c.formatWatchFrame(streams.Out, output)); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
		// Keep polling after an error, so that --watch continues across a stage restart.
		if output, err = c.fetchStatusText(ctx, client); ctx.Err() != nil {
			return nil
		} else if err != nil && c.JSON {
			_, _ = fmt.Fprintln(streams.Err, "Disconnected:", err)
		} else if err != nil {
			output = fmt.Sprintln("Disconnected:", err)
		}
	}
}

func (c *StatusCommand) fetchStatusText(ctx context.Context, client *client) (string, error) {
	var report status.Report
	if err := client.sendRequest(ctx, http.MethodGet, "status", nil, &report); err != nil {
		return "", err
	}
	if report.State == "" {
		return "", fmt.Errorf("%s is not a stage's admin address", client.base.Host)
	}
	if !c.JSON {
		return renderReport(&report), nil
	}
	data, err := json.MarshalIndent(report, "", "  ")
	if c.Watch {
		data, err = json.Marshal(report)
	}
	return string(data) + "\n", err
}

// formatWatchFrame makes output replace the screen on a terminal, and follow the previous
// output elsewhere.
func (c *StatusCommand) formatWatchFrame(out io.Writer, output string) string {
	if c.JSON {
		return output
	}
	if cli.IsTerminal(out) {
		return "\x1b[H\x1b[2J" + output
	}
	return output + "\n"
}
