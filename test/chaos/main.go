// Command chaos runs Weir's processes under seeded faults, or under a long steady load, and checks
// the guarantees. Run it as scripts/chaos; see docs/chaos.md.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
)

type commands struct {
	Run    runCommand    `cmd:"" default:"withargs" help:"Inject faults, and check the guarantees. This is the default."`
	Broken brokenCommand `cmd:"" help:"Verify that each check fails on a build with a deliberate bug."`
	Group  groupCommand  `cmd:"" help:"Check the group limits while stages join, leave, and are killed and suspended."`
	Soak   soakCommand   `cmd:"" help:"Check that memory and goroutine counts do not grow under a steady load."`
	Host   hostCommand   `cmd:"" hidden:""`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	command := kong.Parse(new(commands), kong.Name("scripts/chaos"), kong.Vars{"kinds": formatKindNames()},
		kong.BindTo(ctx, (*context.Context)(nil)), kong.BindTo(os.Stdout, (*io.Writer)(nil)))
	err := command.Run()
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAILED:", err)
		os.Exit(1)
	}
}
