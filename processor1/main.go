// Command processor1 is Weir's stage: it consumes Kafka topics, and serves their
// records to workers as they ask for them.
package main

import (
	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/stageflags"
	_ "github.com/weirbridge/weir/pkg/mskiam" // Registers the AWS_MSK_IAM mechanism.
	"github.com/weirbridge/weir/processor1/internal/control"
	"github.com/weirbridge/weir/processor1/internal/dlt"
)

const description = `Consume Kafka topics, and serve their records to workers as they ask for them.

	processor1 --topic orders --group billing
	processor1 --topic orders --group billing --sink invoices --exactly-once
	processor1 status --watch
	processor1 dlt list --topic orders`

type commands struct {
	Serve  serveCommand          `cmd:"" default:"withargs" help:"Run the stage. This is the default."`
	Status control.StatusCommand `cmd:"" help:"Show a running stage's state, and why records are waiting."`
	Pause  control.PauseCommand  `cmd:"" help:"Stop the whole group from sending records to workers, even after a restart."`
	Resume control.ResumeCommand `cmd:"" help:"Undo pause."`
	Limit  control.LimitCommand  `cmd:"" help:"Show or change the group's limits. A change survives restarts."`
	Find   control.FindCommand   `cmd:"" help:"Show whether a record, or those of a key, are done, waiting, running, held or dead-lettered, and why."`
	Retry  control.RetryCommand  `cmd:"" help:"Run a held record again, optionally with a corrected value."`
	Skip   control.SkipCommand   `cmd:"" help:"Dead-letter a waiting record, all those of its key, or all held records."`
	Dlt    dlt.Command           `cmd:"" help:"List or replay dead letters."`

	cli.CommonFlags
}

func main() {
	var grammar commands
	cli.Main("processor1", description, &grammar, &grammar.CommonFlags, stageflags.Defaults)
}
