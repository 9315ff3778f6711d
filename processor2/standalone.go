package main

import (
	"cmp"
	"context"
	"errors"
	"net"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/configfile"
	"github.com/weirbridge/weir/internal/cli/stageflags"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/transport/inprocess"
	"github.com/weirbridge/weir/pkg/stage"
	"github.com/weirbridge/weir/pkg/worker"
)

// standaloneCommand runs a stage and a worker. A flag that processor1 and processor2 both
// have is the stage's; --sink, --create-topics and --drain also configure the worker.
type standaloneCommand struct {
	Stage  stageflags.Flags `embed:""`
	Worker callFlags        `embed:""`
}

// estimateMemory returns the worker's share of the soft memory limit, in bytes. Each slot may hold
// a 1 MiB record, its result and their converted copies. A limit below the live heap would make
// the garbage collector run continuously.
func (c *callFlags) estimateMemory() int64 {
	const baseBytes, bytesPerSlot = 192 << 20, 4 << 20
	return baseBytes + int64(max(c.Concurrency, 0))*bytesPerSlot
}

func (c *standaloneCommand) Run(ctx context.Context, common *cli.CommonFlags, file *configfile.File, log *zap.Logger) error {
	stageConfig, err := c.Stage.BuildConfig()
	if err != nil {
		return err
	}
	switch {
	case (stageConfig.Sink == "") != c.Worker.DiscardResults:
		return usage.Errorf("give either --sink TOPIC or --discard-results")
	case stageConfig.ExactlyOnce && c.Worker.DiscardResults:
		return usage.Errorf("--exactly-once needs --sink")
	}
	if routes, err := sink.ParseRoutes(stageConfig.Sink); stageConfig.Sink != "" {
		if err := cmp.Or(err, routes.CheckSources(stageConfig.Topics), routes.CheckSinks(stageConfig.Topics)); err != nil {
			return err
		}
	}
	stageConfig.Brokers, stageConfig.KafkaConfig, stageConfig.Log = common.Brokers, common.KafkaConfig, log
	stageConfig.SchemaRegistry = c.Worker.SchemaRegistry
	cli.SetMemoryLimit(cli.ComputeStageMemoryLimit(stageConfig.Buffer) + c.Worker.estimateMemory())
	workerConfig := worker.Config{CreateTopics: stageConfig.CreateTopics, Drain: stageConfig.Drain}
	// Remote workers that read the same file must agree on which process writes the results.
	if !stageConfig.ExactlyOnce && !file.HasSetting("processor1", "sink") {
		workerConfig.Sink, stageConfig.Sink = stageConfig.Sink, ""
	}

	// The stage and the worker drain concurrently, after a signal or when the other fails.
	ctx, stop := context.WithCancel(inprocess.WithLink(ctx))
	defer stop()
	stageResult := make(chan error, 1)
	err = c.Worker.runWorker(ctx, workerConfig, common, log, func() {
		// The worker may create the sink topic, so it waits until the stage's settings are validated.
		listening := make(chan struct{})
		stageConfig.OnListen = func(_, _ net.Addr) { close(listening) }
		go func() {
			defer stop()
			stageResult <- stage.Run(ctx, stageConfig)
		}()
		select {
		case <-listening:
		case <-ctx.Done():
		}
	})
	stop()
	if stageConfig.OnListen == nil {
		return err
	}
	return errors.Join(<-stageResult, err)
}
