package main

import (
	"context"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/stageflags"
	"github.com/weirbridge/weir/pkg/stage"
)

type serveCommand struct {
	stageflags.Flags
	// processor2 standalone has this flag among the worker's, so it is not in stageflags.
	SchemaRegistry string `group:"Scheduling:" placeholder:"URL" help:"Decode records with this registry for --filter and --fair-by. The value kafka-config selects that file's schema.registry.url."`
}

func (c *serveCommand) Run(ctx context.Context, common *cli.CommonFlags, log *zap.Logger) error {
	config, err := c.BuildConfig()
	if err != nil {
		return err
	}
	config.Brokers, config.KafkaConfig, config.Log = common.Brokers, common.KafkaConfig, log
	config.SchemaRegistry = c.SchemaRegistry
	cli.SetMemoryLimit(cli.ComputeStageMemoryLimit(config.Buffer))
	return stage.Run(ctx, config)
}
