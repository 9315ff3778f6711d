package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/admin"
	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/status"
)

// SkipCommand is `processor1 skip`.
type SkipCommand struct {
	Target
	Record   string        `arg:"" optional:"" name:"record" help:"The record to dead-letter, as TOPIC:PARTITION:OFFSET."`
	WholeKey bool          `help:"Also dead-letter the other waiting records of its key."`
	All      bool          `env:"-" help:"Dead-letter every record that this stage holds."`
	Wait     time.Duration `placeholder:"8s" help:"How long to wait for the dead letters to be written."`
}

// Run marks the records for dead-lettering, and reports how many have been written. It fails
// if the record is not waiting, or if a dead letter has not been written and committed.
func (c *SkipCommand) Run(ctx context.Context, streams cli.Streams) error {
	if err := checkSelection(c.Record, c.All); err != nil {
		return err
	}
	if c.All && c.WholeKey {
		return usage.Errorf("--whole-key requires a record, not --all")
	}
	if c.Wait < 0 || c.Wait > admin.MaxWait {
		return errInvalidWait
	}
	client, err := c.newClient()
	if err != nil {
		return err
	}
	client.http.Timeout += c.Wait
	request := admin.SkipRequest{Selection: admin.Selection{Record: c.Record, All: c.All, WaitSeconds: c.Wait.Seconds()}, WholeKey: c.WholeKey}
	var reply admin.SkipResponse
	if err := client.sendRequest(ctx, http.MethodPost, "skip", request, &reply); err != nil {
		return err
	}
	summary := fmt.Sprintf("Skipped %s to the dead-letter topic. `processor1 dlt replay` replays dead letters.", status.FormatCount(reply.Skipped, "record"))
	if reply.Done+reply.Lost+reply.Pending > 0 {
		summary = fmt.Sprintf("Marked %s for dead-lettering: %s.", status.FormatCount(reply.Skipped, "record"), formatResults(reply.Results))
	}
	if reply.Pending > 0 && reply.Error == "" {
		summary += " A pending record is written once its key's earlier records and running call have ended. A restart or rebalance discards its mark."
	}
	if err := printSummary(streams.Out, summary, reply.Skipped, c.All, reply.Results); err != nil {
		return err
	}
	switch {
	case reply.Lost > 0:
		return errPartitionLost
	case reply.Pending > 0 && reply.Error != "":
		return errors.New(reply.Error)
	case reply.Pending > 0:
		return errors.New("not every dead letter is written yet; `processor1 find` shows a record's state, and --wait allows more time")
	}
	return nil
}

var (
	errPartitionLost = errors.New("the stage lost a partition before its commit; if the record is still waiting, repeat the command at the partition's new owner")
	errInvalidWait   = usage.Errorf("--wait must be positive, and at most %v", admin.MaxWait)
)

// RetryCommand is `processor1 retry`.
type RetryCommand struct {
	Target
	Record         string        `arg:"" optional:"" name:"record" help:"The held or failing record to run again, as TOPIC:PARTITION:OFFSET."`
	ValueFile      *string       `env:"-" placeholder:"FILE" help:"Use this file's exact bytes as the record's value; - for stdin."`
	All            bool          `env:"-" help:"Retry every record that this stage holds."`
	IdempotencyKey string        `env:"-" placeholder:"keep|new" help:"The call's idempotency key. Default: keep if an earlier call may have taken effect, and otherwise new."`
	Wait           time.Duration `default:"2m" help:"How long to wait for the result."`
}

// Run succeeds only if every selected record has succeeded and been committed.
func (c *RetryCommand) Run(ctx context.Context, streams cli.Streams) error {
	request, err := c.buildRequest(streams.In)
	if err != nil {
		return err
	}
	client, err := c.newClient()
	if err != nil {
		return err
	}
	client.http.Timeout += c.Wait
	var reply admin.RetryResponse
	if err := client.sendRequest(ctx, http.MethodPost, "retry", request, &reply); err != nil {
		if failure, _ := errors.AsType[*net.OpError](err); errors.Is(err, errNoResponse) && (failure == nil || failure.Op != "dial") {
			return fmt.Errorf("the result of the retry is unknown; if `processor1 status` shows the record held again, repeat the command: %w", err)
		}
		return err
	}
	summary := fmt.Sprintf("Retried %s: %s.", status.FormatCount(reply.Retried, "record"), formatResults(reply.Results))
	if err := printSummary(streams.Out, summary, reply.Retried, c.All, reply.Results); err != nil {
		return err
	}
	return c.describeFailure(reply.Results)
}

// describeFailure returns nil if every record is done.
func (c *RetryCommand) describeFailure(results admin.Results) error {
	switch {
	case results.Held > 0 && c.ValueFile != nil:
		return fmt.Errorf("the corrected value failed, and the record is held with its original value: %s", results.Error)
	case results.Held > 0:
		return fmt.Errorf("a retry failed: %s", results.Error)
	case results.Lost > 0:
		return errPartitionLost
	case results.Pending > 0:
		return fmt.Errorf("no result within --wait (%v); `processor1 status` says why. The retry continues, "+
			"but a restart or rebalance discards it, with any corrected value", c.Wait)
	case results.DeadLettered > 0:
		return errors.New("a record was skipped or expired during its retry")
	}
	return nil
}

func (c *RetryCommand) buildRequest(stdin io.Reader) (request admin.RetryRequest, err error) {
	request.Selection = admin.Selection{Record: c.Record, All: c.All, WaitSeconds: c.Wait.Seconds()}
	request.IdempotencyKey = scheduler.KeyChoice(c.IdempotencyKey)
	switch err := checkSelection(c.Record, c.All); {
	case err != nil:
		return request, err
	case !request.IdempotencyKey.IsValid():
		return request, usage.Errorf("--idempotency-key must be keep or new, not %q", c.IdempotencyKey)
	case c.Wait <= 0 || c.Wait > admin.MaxWait:
		return request, errInvalidWait
	case c.ValueFile == nil:
		return request, nil
	case c.All:
		return request, usage.Errorf("--value-file requires a record, not --all")
	}
	if request.Value, err = readValue(*c.ValueFile, stdin); err != nil {
		return request, fmt.Errorf("--value-file %q: %w", *c.ValueFile, err)
	}
	return request, nil
}

// readValue returns the content of path, or of stdin if path is "-".
func readValue(path string, stdin io.Reader) ([]byte, error) {
	input := stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		input = file
	}
	value, err := io.ReadAll(io.LimitReader(input, admin.MaxValueBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(value) == 0:
		// The usual cause is a failed command earlier in a pipeline.
		return nil, errors.New("the value is empty")
	case len(value) > admin.MaxValueBytes:
		return nil, fmt.Errorf("the value exceeds the limit of %v", cli.Bytes(admin.MaxValueBytes))
	}
	return value, nil
}

func checkSelection(position string, all bool) error {
	if all == (position != "") {
		return usage.Errorf("give either a record, as TOPIC:PARTITION:OFFSET, or --all")
	}
	if _, err := record.ParsePosition(position); err != nil && !all {
		return usage.Errorf("%v", err)
	}
	return nil
}

// formatResults lists the nonzero counts of results.
func formatResults(results admin.Results) string {
	var parts []string
	labels := []string{"succeeded", "dead-lettered", "held again", "lost to a rebalance", "pending"}
	for i, count := range []int{results.Done, results.DeadLettered, results.Held, results.Lost, results.Pending} {
		if count > 0 {
			parts = append(parts, status.FormatNumber(count)+" "+labels[i])
		}
	}
	return strings.Join(parts, ", ")
}

func printSummary(out io.Writer, summary string, recordCount int, all bool, results admin.Results) error {
	if recordCount == 0 {
		summary = "This stage holds no record."
	}
	if all && results.OtherPartitions > 0 {
		summary += fmt.Sprintf(" The group's other stages own %s; run the command for each of them.", status.FormatCount(results.OtherPartitions, "partition"))
	}
	_, err := fmt.Fprintln(out, summary)
	return err
}
