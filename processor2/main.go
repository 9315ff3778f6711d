// Command processor2 is Weir's worker: it wraps a legacy handler, asks a stage for
// as many records as the handler can take, and writes the results to a topic.
package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/stageflags"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/tlsauth"
	engine "github.com/weirbridge/weir/internal/worker"
	_ "github.com/weirbridge/weir/pkg/mskiam" // Registers the AWS_MSK_IAM mechanism.
	"github.com/weirbridge/weir/pkg/worker"
	"github.com/weirbridge/weir/processor2/internal/handlerflags"
	"github.com/weirbridge/weir/processor2/internal/traceexport"
	"github.com/weirbridge/weir/processor2/internal/try"
)

const description = `Wrap a handler, give it records as it has room for them, and write its results to a topic.

	processor2 --http http://127.0.0.1:8080/price --concurrency 8 --sink priced
	processor2 --exec ./payroll --sink payslips
	processor2 --simulate 1s:80,5s:20 --sink results
	processor2 standalone --config weir.yaml
	processor2 try --exec ./payroll --file samples.txt`

type commands struct {
	Work       workCommand       `cmd:"" default:"withargs" help:"Run the worker. This is the default."`
	Standalone standaloneCommand `cmd:"" set:"listen=" help:"Run a stage and a worker in one process. Other workers can connect only with --listen."`
	Try        try.Command       `cmd:"" help:"Run sample records through a handler, with no stage, and show each request and reply."`

	cli.CommonFlags
}

type workCommand struct {
	Stage        []string `sep:"," default:"${worker_stage}" placeholder:"HOST:PORT" help:"Serve every stage that this name resolves to; may be repeated."`
	Sink         []string `sep:"," placeholder:"[SOURCE=]TOPIC" help:"Write results here, unless the stage has --sink. SOURCE= selects one source topic."`
	CreateTopics bool     `help:"Create --sink if it is missing."`

	Worker callFlags `embed:""`

	Drain time.Duration `group:"Flow:" default:"${worker_drain}" help:"How long a stop waits for running calls."`

	Admin      string `group:"Network:" placeholder:"HOST:PORT" help:"Serve metrics and health here."`
	TokenFile  string `group:"Network:" placeholder:"FILE" help:"Present this file's token to the stage."`
	TLS        bool   `group:"Network:" name:"tls" help:"Use TLS, trusting the system's authorities."`
	TLSCA      string `group:"Network:" name:"tls-ca" placeholder:"FILE" help:"Use TLS, trusting this PEM authority."`
	TLSCert    string `group:"Network:" name:"tls-cert" placeholder:"FILE" help:"Present this PEM certificate to the stage."`
	TLSKey     string `group:"Network:" name:"tls-key" placeholder:"FILE" help:"The certificate's PEM key."`
	BehindMesh bool   `group:"Network:" help:"Send the token without TLS, because a service mesh encrypts it."`
}

// callFlags are the worker's flags that the stage has no counterpart of.
type callFlags struct {
	DiscardResults bool   `help:"Write no results."`
	Name           string `placeholder:"NAME" help:"The worker's name in status. Default: host name and process id."`

	handlerflags.Flags

	Concurrency int           `group:"Flow:" default:"${worker_concurrency}" help:"The most calls to run at once."`
	Adaptive    bool          `group:"Flow:" help:"Find the concurrency, up to --concurrency, at which latency starts to rise."`
	Batch       int           `group:"Flow:" default:"${worker_batch}" help:"The most records in one delivery, and in one call of a batch handler."`
	Timeout     time.Duration `group:"Flow:" default:"${worker_timeout}" help:"Fail a call that takes longer than this."`
}

var flagDefaults = kong.Vars{
	"worker_stage":       engine.DefaultStage,
	"worker_concurrency": strconv.Itoa(engine.DefaultConcurrency),
	"worker_batch":       strconv.Itoa(engine.DefaultBatch),
	"worker_timeout":     fmt.Sprint(engine.DefaultTimeout.Seconds(), "s"),
	"worker_drain":       fmt.Sprint(engine.DefaultDrain.Seconds(), "s"),
}

func main() {
	var c commands
	cli.Main("processor2", description, &c, &c.CommonFlags, flagDefaults, handlerflags.Defaults, stageflags.Defaults)
}

func (c *workCommand) Run(ctx context.Context, parsed *kong.Context, common *cli.CommonFlags, log *zap.Logger) error {
	token, err := tlsauth.ReadToken(c.TokenFile)
	if err != nil {
		return err
	}
	return c.Worker.runWorker(ctx, worker.Config{
		Stages: c.Stage, Sink: strings.Join(c.Sink, ","), CreateTopics: c.CreateTopics, Drain: c.Drain,
		Token: token, TLS: c.TLS, TLSCA: c.TLSCA, TLSCert: c.TLSCert, TLSKey: c.TLSKey, BehindMesh: c.BehindMesh,
		Admin: resolveAdminAddress(c.Admin, parsed, log),
	}, common, log, func() {})
}

// runWorker completes config from the flags, and runs the worker until ctx ends. It calls
// beforeRun once the handler has been built.
func (c *callFlags) runWorker(ctx context.Context, config worker.Config, common *cli.CommonFlags, log *zap.Logger, beforeRun func()) error {
	// worker.Config would replace 0 with the default.
	if c.Concurrency <= 0 || c.Batch <= 0 || c.Timeout <= 0 || config.Drain <= 0 {
		return usage.Errorf("--concurrency, --batch, --timeout and --drain must be above 0")
	}
	c.SetCommon(common.KafkaConfig, log)
	handler, err := c.Handler(c.Batch)
	if err != nil {
		return err
	}
	provider, stopTracing, err := traceexport.Start(ctx, "processor2", log)
	if err != nil {
		return err
	}
	defer stopTracing()

	config.Brokers, config.KafkaConfig, config.Log, config.TracerProvider = common.Brokers, common.KafkaConfig, log, provider
	config.Name, config.DiscardResults = c.Name, c.DiscardResults
	config.Concurrency, config.Adaptive, config.Batch, config.Timeout = c.Concurrency, c.Adaptive, c.Batch, c.Timeout
	beforeRun()
	return worker.Run(ctx, handler, config)
}
