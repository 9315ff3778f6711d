package try

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/input"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/worker"
)

const maxSampleBytes = 64 << 20 // The limit for the total size of the samples.

// loadSamples returns at least one record.
func (c *Command) loadSamples(ctx context.Context, streams cli.Streams, common *cli.CommonFlags, log *zap.Logger) (samples []worker.Record, err error) {
	if c.Sample {
		samples, err = c.sampleTopics(ctx, common, log)
	} else {
		samples, err = c.readInput(ctx, streams, log)
	}
	// A unique prefix prevents a service from returning responses cached in an earlier
	// run.
	runID := rand.Text()
	for i, sample := range samples {
		sample.Attempt = 1
		samples[i] = sample.WithIdempotencyPrefix(fmt.Sprintf("try-%s-%d-", runID, i))
	}
	return samples, err
}

// readInput returns at least one record, from the arguments, --file or stdin.
func (c *Command) readInput(ctx context.Context, streams cli.Streams, log *zap.Logger) (samples []worker.Record, err error) {
	if err := c.Input.Check(); err != nil {
		return nil, err
	}
	switch {
	case len(c.Values) > 0 && c.File != "":
		return nil, usage.Errorf("give samples as arguments or with --file, not both")
	case len(c.Values) > 0 && c.Input.InputFormat != "":
		return nil, usage.Errorf("--input-format applies to --file or stdin, not to samples given as arguments")
	case len(c.Values) > 0:
		for i, argument := range c.Values {
			key, value, err := c.Input.CutKey([]byte(argument))
			if err != nil {
				return nil, usage.Errorf("sample %d: %w", i+1, err)
			}
			samples = append(samples, worker.Record{Key: key, Value: value})
		}
	case c.File != "" && c.File != "-":
		file, err := os.Open(c.File)
		if err != nil {
			return nil, usage.Errorf("--file: %v", err)
		}
		defer func() { _ = file.Close() }()
		if samples, err = c.readSamples(ctx, file, log); err != nil {
			return nil, err
		}
	case c.File == "-" || !cli.IsTerminal(streams.In):
		if samples, err = c.readSamples(ctx, streams.In, log); err != nil {
			return nil, err
		}
	}
	if len(samples) == 0 {
		return nil, usage.Errorf("no samples: give values as arguments, or lines with --file or on stdin")
	}
	topic := "try"
	if len(c.Topic) > 0 {
		topic = c.Topic[0]
	}
	for i := range samples {
		samples[i].Topic, samples[i].Offset, samples[i].Timestamp = topic, int64(i), time.Now()
	}
	return samples, nil
}

func (c *Command) readSamples(ctx context.Context, reader io.Reader, log *zap.Logger) (samples []worker.Record, _ error) {
	flags := c.Input
	flags.SkipBlank = cmp.Or(flags.SkipBlank, new(true))
	scanner := flags.NewScanner(reader, false)
	for remainingBytes := maxSampleBytes; ; {
		hasRecord, err := scanner.Scan(ctx, max(remainingBytes, 1))
		if errors.Is(err, input.ErrTooLarge) {
			return nil, usage.Errorf("the samples exceed %s at %s; use fewer or smaller ones", cli.Bytes(maxSampleBytes), scanner.DescribePosition())
		}
		if err != nil || !hasRecord {
			return samples, err
		}
		if len(samples) == c.Count {
			log.Warn("trying only the first samples; raise --count for more", zap.Int("count", c.Count))
			return samples, nil
		}
		record := scanner.Record()
		if c.Input == (input.Flags{}) && slices.ContainsFunc(record.Value, isBinaryByte) {
			return nil, usage.Errorf("%s has a control character, so the input may be binary; pass --input-format whole "+
				"if it is one sample, or --input-format lines to split it at each LF", scanner.DescribePosition())
		}
		samples = append(samples, worker.Record{Key: record.Key, Value: record.Value})
		remainingBytes -= len(record.Key) + len(record.Value)
	}
}

func isBinaryByte(b byte) bool { return b < ' ' && b != '\t' }
