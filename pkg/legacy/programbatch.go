package legacy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/pkg/worker"
)

// A batchProgram starts one process for each batch.
type batchProgram struct {
	*program
	bannerChecked atomic.Bool
}

func (p *batchProgram) Handle(ctx context.Context, record worker.Record) ([]worker.Result, error) {
	return unwrapSingleReply(p.HandleBatch(ctx, []worker.Record{record}))
}

func (p *batchProgram) HandleBatch(ctx context.Context, records []worker.Record) ([]worker.Reply, error) {
	batch := p.config.newLineBatch(records)
	if len(batch.requests) == 0 {
		return batch.replies, nil
	}
	exchange := middleware.GetExchange(ctx)
	exchange.SetRedactor(p.redactor)
	if err := exchange.TraceRequest(batch.input); err != nil {
		return nil, err
	}
	if err := p.checkForBanner(ctx); err != nil {
		return nil, err
	}
	keys := make([]string, len(batch.requests))
	for i, request := range batch.requests {
		keys[i] = request.record.IdempotencyKey()
	}
	output, exit, err := p.runProcess(ctx, batch.input, []string{"WEIR_IDEMPOTENCY_KEYS=" + strings.Join(keys, "\n")})
	if err != nil {
		return nil, err
	}
	exchange.SetReply(output)
	if err := batch.splitOutput(output); err != nil {
		return nil, worker.OutcomeUnknown(p.appendStderr(err, exit))
	}
	return batch.replies, nil
}

// checkForBanner runs the program with empty input, until one run has printed nothing.
// The line count would not detect a banner in a batch that also lacks one reply.
func (p *batchProgram) checkForBanner(ctx context.Context) error {
	if p.bannerChecked.Load() || p.config.EchoID || p.config.Sentinel != "" {
		return nil
	}
	output, exit, err := p.runProcess(ctx, nil, nil)
	switch {
	case ctx.Err() != nil, errors.Is(err, worker.ErrUnavailable):
		return err
	case len(bytes.TrimSpace(output)) > 0:
		return worker.Unavailable(p.appendStderr(errors.New("the program prints a banner or trailer even with no input, so its lines can't be matched to records; filter that out in --exec, or use --exec-mode once"), exit))
	}
	p.bannerChecked.Store(true) // a nonzero exit status for empty input is acceptable
	return nil
}

// splitOutput sets the results of each request, or returns an error if any reply is invalid.
func (b *lineBatch) splitOutput(output []byte) (err error) {
	inputLineCount := bytes.Count(b.input, newline)
	lines := slices.AppendSeq(make([][]byte, 0, inputLineCount), bytes.Lines(output))
	if len(lines) != inputLineCount {
		cause := "a banner or an extra line"
		if len(lines) < inputLineCount {
			cause = "a missing line"
		}
		return fmt.Errorf("the program printed %d lines for %d input lines: %s; --exec-mode batch needs one output line per input line", len(lines), inputLineCount, cause)
	}
	readLine := func() (line []byte, _ error) {
		line, lines = lines[0], lines[1:]
		return line, nil
	}
	for i := 0; err == nil && i < len(b.requests); i++ {
		b.replies[b.requests[i].index].Results, err = b.requests[i].readReply(readLine)
	}
	return err
}
