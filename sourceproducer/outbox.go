package main

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/sourceproducer/internal/outbox"
	"github.com/weirbridge/weir/sourceproducer/internal/producer"
)

// OutboxFlags select a transactional outbox as the input.
type OutboxFlags struct {
	Outbox                string        `group:"Outbox:" placeholder:"URL" help:"Relay the rows of --outbox-table from this postgres:// or mysql:// database."`
	OutboxTable           string        `group:"Outbox:" placeholder:"TABLE" help:"The table, with the columns id, key, value, and optionally headers."`
	OutboxMark            string        `group:"Outbox:" placeholder:"COLUMN" help:"Set this NULL timestamp column of each relayed row. Default: delete the row."`
	OutboxMaxWait         time.Duration `group:"Outbox:" placeholder:"TIME" help:"Wait at most this long for an open transaction with a lower id, whose rows are then relayed out of order. Default: no limit."`
	OutboxTransactionalID string        `name:"outbox-transactional-id" group:"Outbox:" placeholder:"ID" help:"The transactional id, unique to this table. Default: weir-outbox-TOPIC-DATABASE.TABLE."`
	OutboxPasswordFile    string        `group:"Outbox:" placeholder:"FILE" help:"Read the password from this file, for each new connection."`
}

func (c *command) validateOutboxFlags() error {
	switch {
	case c.OutboxFlags == OutboxFlags{}:
		return nil
	case c.Outbox == "" || c.OutboxTable == "":
		return usage.Errorf("an outbox needs both --outbox URL and --outbox-table TABLE")
	case c.OutboxMaxWait < 0:
		return usage.Errorf("--outbox-max-wait must be 0 or more")
	case c.File != "" || c.Size > 0 || c.Keys > 0 || c.Rate != nil || c.Count > 0 || c.Duration > 0 || c.Burst > 0 || c.RampTo > 0:
		return usage.Errorf("--file, --size, --keys, --rate, --count, --duration, --burst and --ramp-to do not apply to --outbox; limit it with --max-lag")
	}
	return nil
}

func (c *command) relayOutbox(ctx context.Context, log *zap.Logger) error {
	relay, err := outbox.New(outbox.Config{
		URL: c.Outbox, PasswordFile: c.OutboxPasswordFile, Table: c.OutboxTable, MarkColumn: c.OutboxMark,
		TransactionalID: c.OutboxTransactionalID, MaxWait: c.OutboxMaxWait,
	})
	if err != nil {
		return err
	}
	config := producer.Config{Topic: c.Topic, CreateTopic: c.CreateTopics, MaxLag: c.MaxLag, Group: c.Group, Log: log}
	if config.Cluster, err = kafka.Open(c.Brokers, c.KafkaConfig, log); err != nil {
		return err
	}
	totals, err := relay.Run(ctx, config)
	if err == nil {
		c.logTotals(log, totals)
	}
	return err
}
