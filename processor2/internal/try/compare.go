package try

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/worker"
	"github.com/weirbridge/weir/processor2/internal/handlerflags"
)

const (
	// A candidate is timed on maxTimedRecords records, or on as many as once mode handles
	// in timingBudget if that is fewer.
	maxTimedRecords = 100
	timingBudget    = 5 * time.Second

	// With fewer distinct samples or results, results paired with the wrong
	// records could look correct.
	minDistinctSamples = 3
	minDistinctResults = 2
)

// A candidate is a set of flags to compare with once mode.
type candidate struct {
	flags     handlerflags.Flags
	batchSize int
}

func toOnceFlags(f handlerflags.Flags) handlerflags.Flags {
	f.ExecMode, f.ExecSentinel, f.ExecSentinelReply, f.ExecEchoID, f.ExecTerminal = "", "", "", false, false
	return f
}

// compareModes compares the results and speed of the other modes with once mode.
func (c *Command) compareModes(ctx context.Context, output *printer, sampleReplies []sampleReply) error {
	if c.Framing != "" && (c.Framing != "line" || c.ReplyID != "") {
		return nil // Once mode sends no frames, so the program could not read its input.
	}
	if !c.isOnceMode() {
		return c.checkAgainstOnce(ctx, output, sampleReplies)
	}
	successes := filterSuccesses(sampleReplies)
	if len(successes) == 0 || !checkDistinctSamples(output, successes) {
		return nil
	}
	fastestFlags, onceDuration := "--exec-mode once", computeMeanDuration(successes)
	fastestDuration := onceDuration
	output.printf("\nComparing modes:\n  %s\n      %s per record\n", fastestFlags, roundDuration(onceDuration))

	// Repeat every sample at least twice, to detect state shared between records.
	repeated := make([]sampleReply, max(2*len(successes), min(maxTimedRecords, int(timingBudget/max(onceDuration, 1)))))
	for i := range repeated {
		repeated[i] = successes[i%len(successes)]
	}
	for _, candidate := range c.listCandidates(min(maxTimedRecords, len(repeated))) {
		output.printf("  %s\n", candidate)
		meanDuration, err := c.measureCandidate(ctx, candidate, sampleReplies, repeated)
		if ctx.Err() != nil || usage.Is(err) {
			return err
		}
		if err != nil {
			output.printf("      failed: %s\n", text.Sanitize(err.Error(), 0))
			continue
		}
		output.printf("      %s per record, same results\n", roundDuration(meanDuration))
		if meanDuration < fastestDuration {
			fastestFlags, fastestDuration = candidate.String(), meanDuration
		}
	}
	output.printf("\nFastest with the same results: %s\n", fastestFlags)
	return nil
}

func filterSuccesses(sampleReplies []sampleReply) []sampleReply {
	return slices.DeleteFunc(slices.Clone(sampleReplies), func(reply sampleReply) bool { return reply.Err != nil })
}

// checkDistinctSamples reports whether successes are distinct enough to detect
// mismatched results. If not, it prints the requirement.
func checkDistinctSamples(output *printer, successes []sampleReply) bool {
	values, results := map[string]bool{}, map[string]bool{}
	for _, reply := range successes {
		values[string(reply.record.Value)], results[reply.formatResult()] = true, true
	}
	if len(values) >= minDistinctSamples && len(results) >= minDistinctResults {
		return true
	}
	output.printf("To compare --exec-mode values, give at least %d distinct samples that are done, with at least %d distinct results.\n",
		minDistinctSamples, minDistinctResults)
	return false
}

// checkAgainstOnce compares sampleReplies, from the selected --exec-mode, with once
// mode.
func (c *Command) checkAgainstOnce(ctx context.Context, output *printer, sampleReplies []sampleReply) error {
	flags := toOnceFlags(c.Flags)
	handler, err := flags.Handler(1)
	if err != nil {
		return err
	}
	defer closeHandler(handler)
	i := 0
	for expected := range (runner{handler: handler, timeout: c.Timeout}).runRecords(ctx, extractRecords(sampleReplies)) {
		if err := compareReplies(sampleReplies[i], expected); err != nil {
			return fmt.Errorf("--exec-mode %s differs from once mode: %w", c.ExecMode, err)
		}
		i++
	}
	successes := filterSuccesses(sampleReplies)
	if i < len(sampleReplies) || !checkDistinctSamples(output, successes) {
		return nil
	}
	selectedHandler, err := c.Handler(c.Batch)
	if err != nil {
		return err
	}
	defer closeHandler(selectedHandler)
	if err := (runner{handler: selectedHandler, batchSize: c.Batch, timeout: c.Timeout}).checkReversed(ctx, successes); err != nil {
		return fmt.Errorf("--exec-mode %s differs from once mode: %w", c.ExecMode, err)
	}
	output.printf("--exec-mode once gives the same results.\n")
	return nil
}

// checkReversed runs the samples in reverse order, to detect a program that sorts its
// input even if the samples are already sorted.
func (r runner) checkReversed(ctx context.Context, expected []sampleReply) error {
	reversed := slices.Clone(expected)
	slices.Reverse(reversed)
	_, err := r.verifyReplies(ctx, reversed)
	return err
}

func (c *Command) listCandidates(batchSize int) []candidate {
	batch, stream := c.Flags, c.Flags
	batch.ExecMode, batch.ExecTerminal = string(legacy.Batch), false
	stream.ExecMode, stream.ExecTerminal = string(legacy.Stream), false
	if !stream.ExecEchoID {
		stream.ExecSentinel = cmp.Or(stream.ExecSentinel, "{id}")
	}
	terminal := stream
	terminal.ExecTerminal = true
	if c.Batch > 1 {
		batchSize = c.Batch
	}
	return []candidate{{batch, batchSize}, {stream, 1}, {terminal, 1}}
}

// measureCandidate verifies candidate on reference in both orders, which also warms up a
// persistent process. It then returns the mean duration per record of repeated.
func (c *Command) measureCandidate(ctx context.Context, candidate candidate, reference, repeated []sampleReply) (time.Duration, error) {
	handler, err := candidate.flags.Handler(candidate.batchSize)
	if err != nil {
		return 0, err
	}
	defer closeHandler(handler)
	// A program that buffers its output never replies, so derive a timeout from once
	// mode.
	maxDuration := slices.MaxFunc(reference, func(reply, other sampleReply) int { return cmp.Compare(reply.duration, other.duration) }).duration
	timeout := min(c.Timeout, time.Second+time.Duration(candidate.batchSize+4)*maxDuration)

	r := runner{handler: handler, batchSize: candidate.batchSize, timeout: timeout, splitFailedBatch: true}
	if _, err := r.verifyReplies(ctx, reference); err != nil {
		return 0, err
	}
	r.splitFailedBatch = false
	if err := r.checkReversed(ctx, filterSuccesses(reference)); err != nil {
		return 0, err
	}
	return r.verifyReplies(ctx, repeated)
}

// verifyReplies runs the records of expected, and returns the mean duration per record,
// or an error for the first reply that differs.
func (r runner) verifyReplies(ctx context.Context, expected []sampleReply) (time.Duration, error) {
	var sampleReplies []sampleReply
	for got := range r.runRecords(ctx, extractRecords(expected)) {
		if err := compareReplies(got, expected[len(sampleReplies)]); err != nil {
			return 0, err
		}
		sampleReplies = append(sampleReplies, got)
	}
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	return computeMeanDuration(sampleReplies), nil
}

func compareReplies(got, expected sampleReply) error {
	switch {
	case got.matches(expected):
		return nil
	case got.Err != nil:
		return got.Err
	case expected.Err != nil:
		return fmt.Errorf("sample %d is done, but %s in once mode", expected.record.Offset+1, expected.getOutcome())
	}
	return fmt.Errorf("sample %d returns %s, but %s in once mode", expected.record.Offset+1, got.formatResult(), expected.formatResult())
}

func extractRecords(sampleReplies []sampleReply) []worker.Record {
	records := make([]worker.Record, len(sampleReplies))
	for i, reply := range sampleReplies {
		records[i] = reply.record
	}
	return records
}

func computeMeanDuration(sampleReplies []sampleReply) (mean time.Duration) {
	for _, reply := range sampleReplies {
		mean += reply.duration
	}
	return mean / time.Duration(len(sampleReplies))
}

// String returns the flags, quoted for a shell.
func (c candidate) String() string {
	quote := func(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
	line := "--exec-mode " + c.flags.ExecMode
	if c.batchSize > 1 {
		line += fmt.Sprint(" --batch ", c.batchSize)
	}
	if c.flags.ExecEchoID {
		line += " --exec-echo-id"
	}
	if c.flags.ExecSentinel != "" {
		line += " --exec-sentinel=" + quote(c.flags.ExecSentinel)
	}
	if c.flags.ExecSentinelReply != "" {
		line += " --exec-sentinel-reply=" + quote(c.flags.ExecSentinelReply)
	}
	if c.flags.ExecTerminal {
		line += " --exec-terminal"
	}
	return line
}
