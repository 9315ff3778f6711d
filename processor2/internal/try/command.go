// Package try runs sample records through a handler, with no stage.
package try

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/input"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/worker"
	"github.com/weirbridge/weir/processor2/internal/handlerflags"
)

// Command is `processor2 try`.
type Command struct {
	Values  []string      `arg:"" optional:"" sep:"none" name:"value" help:"Sample values. Default: the records of --file, or of stdin."`
	File    string        `placeholder:"PATH" help:"Read samples from this file, or from stdin for -."`
	Sample  bool          `help:"Use the newest records of --topic, committing nothing. It implies --dry-run."`
	Topic   []string      `sep:"," placeholder:"TOPIC" help:"The samples' topic; may be repeated with --sample."`
	DryRun  *bool         `negatable:"" help:"Show each request, and don't call the handler."`
	Filter  string        `placeholder:"JQ" help:"Omit the samples that the stage's --filter would."`
	Count   int           `default:"100" help:"Try at most this many samples."`
	Timeout time.Duration `default:"${handler_timeout}" help:"The timeout of one call."`
	Batch   int           `default:"1" help:"Records per call, for a batch handler."`
	Compare bool          `default:"true" negatable:"" help:"Run a program repeatedly, to find its fastest correct mode."`

	Input              input.Flags `embed:""`
	handlerflags.Flags `embed:""`
}

// Run prints each sample's outcome. It returns an error unless every outcome is Done,
// or in a dry run every request can be rendered.
func (c *Command) Run(ctx context.Context, streams cli.Streams, common *cli.CommonFlags, log *zap.Logger) error {
	if c.Count < 1 || c.Batch < 1 || c.Timeout <= 0 {
		return usage.Errorf("--count, --batch and --timeout must be above 0")
	}
	c.SetCommon(common.KafkaConfig, log)
	// A topic's records are real, so calling the handler with them must be explicit.
	flags, isDryRun := c.Flags, *cmp.Or(c.DryRun, &c.Sample)
	canCompare := c.Compare && c.Exec != "" && !c.Binary && c.Copybook == "" && c.ReplyCopybook == ""
	shouldCompare := canCompare && !isDryRun
	if canCompare && c.isOnceMode() {
		flags = toOnceFlags(flags) // batch and stream options apply only to the comparison
	}
	handler, err := flags.Handler(c.Batch)
	if err != nil {
		return err
	}
	defer closeHandler(handler)
	samples, err := c.loadSamples(ctx, streams, common, log)
	if err != nil {
		return err
	}
	decoded, err := c.decodeSamples(ctx, samples, common.KafkaConfig, log)
	if err != nil {
		return err
	}
	indexes, err := c.filterSamples(decoded)
	if err != nil {
		return err
	}
	records := make([]worker.Record, len(indexes))
	for i, index := range indexes {
		records[i] = samples[index]
	}

	output := &printer{w: streams.Out, configRedactor: c.NewSecretRedactor()}
	var sampleReplies []sampleReply
	failureCount := 0
	for reply := range (runner{handler: handler, batchSize: c.Batch, timeout: c.Timeout, splitFailedBatch: true, isDryRun: isDryRun}).runRecords(ctx, records) {
		index := indexes[len(sampleReplies)]
		sampleReplies = append(sampleReplies, reply)
		output.printReply(index+1, decoded[index], reply, c.Sample)
		if reply.getOutcome() != legacy.Done && !reply.isDryRun() {
			failureCount++
		}
	}
	output.printf("\n")
	if len(records) < len(samples) {
		output.printf("--filter omits %d of %d samples.\n", len(samples)-len(records), len(samples))
	}
	summary := "done"
	if isDryRun {
		summary = "rendered. To call the handler, pass --no-dry-run"
	}
	output.printf("%d of %d %s.\n", len(sampleReplies)-failureCount, len(records), summary)
	if shouldCompare && len(records) > 0 && ctx.Err() == nil {
		err = c.compareModes(ctx, output, sampleReplies)
	}
	switch {
	case ctx.Err() != nil:
		return errors.New("interrupted")
	case err != nil:
		return err
	case failureCount > 0:
		return fmt.Errorf("%d of %d samples did not succeed", failureCount, len(records))
	}
	return output.err
}

func (c *Command) isOnceMode() bool {
	return cmp.Or(legacy.Mode(c.ExecMode), legacy.DefaultMode) == legacy.Once
}

func closeHandler(handler worker.Handler) {
	if closer, ok := handler.(io.Closer); ok {
		_ = closer.Close()
	}
}
