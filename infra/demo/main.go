// Command demo runs a broker and Weir's three commands as separate processes, and prints their
// activity. scripts/demo builds and starts it.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/usage"
)

type command struct {
	Tour     bool          `help:"Run a three-minute narrated scenario with load and injected faults."`
	Duration time.Duration `placeholder:"15s" help:"Stop after this long. Default: at Ctrl-C, or at the end of the tour."`
	Speed    float64       `default:"1" help:"Divide the tour's pauses by this factor."`
	Admin    string        `default:"127.0.0.1:7879" help:"The dashboard's listen address. If it is in use, a free port is used."`
}

func main() {
	// The demo has its own broker and log output, so it does not expose the common flags.
	cli.Main("demo", "Run a whole pipeline on this machine, and print its activity.", &command{}, &cli.CommonFlags{})
}

func (c *command) Run(ctx context.Context, streams cli.Streams) error {
	if c.Duration < 0 || !(c.Speed >= 0.1 && c.Speed <= 100) {
		return usage.Errorf("--duration must not be negative, and --speed must be from 0.1 to 100")
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// A closed terminal or pipe stops the demo as Ctrl-C does, leaving no process behind.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)

	out := newConsole(streams.Out)
	defer out.close()
	p := &pipeline{binaryDirectory: filepath.Dir(self), out: out, verbose: !c.Tour, abort: abort}
	defer p.close()

	err = c.runScenario(ctx, p)
	if cause, failed := errors.AsType[crashError](context.Cause(ctx)); failed {
		return cause
	}
	if err != nil && ctx.Err() == nil {
		return err
	}
	return p.stopAndSummarize(context.WithoutCancel(ctx), c.Tour)
}

func (c *command) runScenario(ctx context.Context, p *pipeline) error {
	if err := p.startServices(ctx, c.Admin); err != nil {
		return err
	}
	if c.Duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Duration)
		defer cancel()
	}
	scenario := showBackpressure
	if c.Tour {
		scenario = (&tour{speed: c.Speed}).runSteps
	}
	if err := scenario(ctx, p); ctx.Err() == nil {
		return err
	}
	return nil
}
