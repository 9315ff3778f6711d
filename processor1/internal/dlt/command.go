// Package dlt implements the `processor1 dlt` commands.
package dlt

import (
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/adapter/registry"
	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter/letterstore"
)

// Command is the grammar of `processor1 dlt`.
type Command struct {
	List    listCommand    `cmd:"" help:"List dead letters and their causes."`
	Replay  replayCommand  `cmd:"" help:"Send each dead letter to its source topic, once."`
	Dismiss dismissCommand `cmd:"" help:"Exclude dead letters from all later replays."`
}

type registryFlag struct {
	SchemaRegistry string `placeholder:"URL" help:"Decode records with this schema registry, for --key and for the list."`
}

// openRegistry sets selection's KeyDecoder. client is nil without --schema-registry.
func (f registryFlag) openRegistry(selection *letterstore.Selection, common *cli.CommonFlags, log *zap.Logger) (client *registry.Client, closeClient func(), err error) {
	if f.SchemaRegistry == "" {
		return nil, func() {}, nil
	}
	client, err = registry.Open(f.SchemaRegistry, common.KafkaConfig, log)
	selection.KeyDecoder = client
	return client, func() { client.Close() }, err
}

type replayCommand struct {
	letterstore.ReplayOptions
	registryFlag
}

func (c *replayCommand) Run(ctx context.Context, streams cli.Streams, common *cli.CommonFlags, log *zap.Logger) error {
	return c.runOperation(ctx, streams, common, log, &c.Selection, c.Replay)
}

type dismissCommand struct {
	letterstore.DismissOptions
	registryFlag
}

func (c *dismissCommand) Run(ctx context.Context, streams cli.Streams, common *cli.CommonFlags, log *zap.Logger) error {
	return c.runOperation(ctx, streams, common, log, &c.Selection, c.Dismiss)
}

// runOperation prints the dead letters of a dry run, and then the operation's summary.
func (f registryFlag) runOperation(ctx context.Context, streams cli.Streams, common *cli.CommonFlags, log *zap.Logger, selection *letterstore.Selection,
	operation func(context.Context, *kafka.Cluster, *zap.Logger, func(letterstore.Entry) error) (letterstore.Result, error),
) error {
	_, closeRegistry, err := f.openRegistry(selection, common, log)
	if err != nil {
		return err
	}
	defer closeRegistry()
	cluster, err := kafka.Open(common.Brokers, common.KafkaConfig, log)
	if err != nil {
		return err
	}
	rows := newTable(streams.Out)
	result, err := operation(ctx, cluster, log, func(entry letterstore.Entry) error { return rows.addRow(listEntry{Entry: entry}) })
	outputErr := rows.flush()
	if outputErr == nil && result.Summary != "" {
		_, outputErr = fmt.Fprintln(streams.Out, result.Summary)
	}
	return errors.Join(err, outputErr)
}
