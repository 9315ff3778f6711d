// Command sourceproducer writes generated records, or those of a file or an outbox
// table, to a Kafka topic.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/input"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka"
	_ "github.com/weirbridge/weir/pkg/mskiam" // Registers the AWS_MSK_IAM mechanism.
	"github.com/weirbridge/weir/sourceproducer/internal/generator"
	"github.com/weirbridge/weir/sourceproducer/internal/producer"
)

const description = `Write generated records, or those of a file or an outbox table, to a Kafka topic.

	sourceproducer --topic orders
	sourceproducer --topic orders --rate 500 --keys 1000 --skew 0.8
	sourceproducer --topic orders --file orders.txt --key-separator ,
	sourceproducer --topic orders --file orders.csv --input-format csv --key-column customer
	sourceproducer --topic orders --rate 0 --max-lag 1000 --group billing
	sourceproducer --topic orders --outbox postgres://weir@db/shop --outbox-table outbox`

type command struct {
	Topic        string `required:"" placeholder:"TOPIC" help:"The topic to write to."`
	CreateTopics bool   `help:"Create the topic if it is missing."`

	Size cli.Bytes `group:"Generated records:" placeholder:"BYTES" help:"Pad each value to this size, such as 200 or 10KiB."`
	Keys int       `group:"Generated records:" placeholder:"N" help:"Use the keys key-1 to key-N. Default: no keys."`
	Skew float64   `group:"Generated records:" placeholder:"S" help:"Sample keys from a Zipf distribution with this exponent, such as 0.8. Default: round-robin."`
	Seed uint64    `group:"Generated records:" placeholder:"N" default:"1" help:"Seed for skewed keys."`

	File  string      `group:"Input:" placeholder:"PATH" help:"Read records from this file, or from stdin for -."`
	Input input.Flags `embed:""`

	OutboxFlags

	Rate       *float64      `group:"Rate:" placeholder:"N" help:"Records per second; 0 for no limit. Default: 1, or no limit with --file."`
	Count      int64         `group:"Rate:" placeholder:"N" help:"Stop after this many records."`
	Duration   time.Duration `group:"Rate:" placeholder:"TIME" help:"Stop after this duration, such as 90s."`
	Burst      int64         `group:"Rate:" placeholder:"N" help:"Produce this many extra records at the start."`
	BurstEvery time.Duration `group:"Rate:" placeholder:"TIME" help:"Repeat the burst at this interval."`
	RampTo     float64       `group:"Rate:" placeholder:"N" help:"Change linearly from --rate to this rate."`
	RampOver   time.Duration `group:"Rate:" placeholder:"TIME" help:"The duration of the ramp."`
	MaxLag     int64         `group:"Rate:" placeholder:"N" help:"Pause while --group is this many records behind."`
	Group      string        `group:"Rate:" placeholder:"GROUP" help:"The consumer group whose lag --max-lag limits."`

	cli.CommonFlags
}

func main() {
	var c command
	cli.Main("sourceproducer", description, &c, &c.CommonFlags)
}

func (c *command) Run(ctx context.Context, streams cli.Streams, log *zap.Logger) error {
	if err := c.validateFlags(); err != nil {
		return err
	}
	if c.Outbox != "" {
		return c.relayOutbox(ctx, log)
	}
	in, err := c.openInput(streams.In)
	if err != nil {
		return err
	}
	defer in.Close()

	config := producer.Config{
		Topic: c.Topic, CreateTopic: c.CreateTopics,
		Schedule: producer.Schedule{Rate: c.getRate(), FinalRate: c.RampTo, RampDuration: c.RampOver, BurstSize: c.Burst, BurstInterval: c.BurstEvery},
		Count:    c.Count, Duration: c.Duration, MaxLag: c.MaxLag, Group: c.Group,
	}
	// A progress bar would overwrite interactive input.
	if isInteractive := c.File == "-" && cli.IsTerminal(streams.In); cli.IsTerminal(streams.Err) && !isInteractive {
		bar := newProgressBar(streams.Err, c.Count, in.size)
		config.OnProgress, log = bar.showProgress, bar.newLogger(c.CommonFlags)
		defer bar.clearLine()
	}
	config.Log = log
	if config.Cluster, err = kafka.Open(c.Brokers, c.KafkaConfig, log); err != nil {
		return err
	}

	totals, err := producer.Run(ctx, c.newSource(in), config)
	if errors.Is(err, producer.ErrInterrupted) {
		if c.File != "" || c.Count > 0 {
			return fmt.Errorf("%w before the end (records written: %d)", err, totals.RecordCount)
		}
		err = nil // A signal is the normal way to stop an unbounded run.
	}
	if err == nil {
		c.logTotals(log, totals)
	}
	return err
}

func (c *command) logTotals(log *zap.Logger, totals producer.Totals) {
	log.Info("finished", zap.String("topic", c.Topic), zap.Int64("records", totals.RecordCount),
		zap.Int64("bytes", totals.ByteCount), zap.Duration("took", totals.Elapsed.Round(time.Millisecond)))
}

func (c *command) newSource(in *inputFile) producer.Source {
	if c.File == "" {
		return generator.New(generator.Config{Size: int(c.Size), Keys: c.Keys, Skew: c.Skew, Seed: c.Seed})
	}
	return c.Input.NewScanner(in.reader, in.isStream)
}

func (c *command) getRate() float64 {
	switch {
	case c.Rate != nil:
		return *c.Rate
	case c.File != "":
		return 0
	}
	return 1
}

func (c *command) validateFlags() error {
	for _, number := range []struct {
		flag  string
		value float64
	}{
		{"rate", c.getRate()}, {"count", float64(c.Count)}, {"duration", c.Duration.Seconds()},
		{"keys", float64(c.Keys)}, {"skew", c.Skew}, {"max-lag", float64(c.MaxLag)},
		{"burst", float64(c.Burst)}, {"burst-every", c.BurstEvery.Seconds()},
		{"ramp-to", c.RampTo}, {"ramp-over", c.RampOver.Seconds()},
	} {
		if number.value < 0 || math.IsNaN(number.value) || math.IsInf(number.value, 0) {
			return usage.Errorf("--%s must be 0 or more, and finite", number.flag)
		}
	}
	switch {
	case c.File != "" && (c.Size > 0 || c.Keys > 0 || c.Skew > 0):
		return usage.Errorf("--size, --keys and --skew apply only to generated records; omit them with --file")
	case c.File == "" && c.Input != input.Flags{}:
		return usage.Errorf("--input-format, --key-separator and the other input flags apply to a file; add --file PATH, or --file - for stdin")
	case c.Skew > 0 && (c.Keys == 0 || c.Keys > generator.MaxSkewedKeys):
		return usage.Errorf("--skew needs --keys between 1 and %d", generator.MaxSkewedKeys)
	case (c.RampTo > 0) != (c.RampOver > 0):
		return usage.Errorf("a ramp needs both --ramp-to and --ramp-over above 0, as in --ramp-to 500 --ramp-over 1m")
	case c.BurstEvery > 0 && c.Burst == 0:
		return usage.Errorf("--burst-every needs --burst, the number of records per burst")
	case c.getRate() == 0 && (c.Burst > 0 || c.RampTo > 0):
		return usage.Errorf("bursts and ramps need a --rate above 0, since 0 means no limit")
	case c.MaxLag > 0 && c.Group == "":
		return usage.Errorf("--max-lag needs --group, the consumer group whose lag is limited")
	}
	return cmp.Or(c.validateOutboxFlags(), c.Input.Check())
}
