package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
)

// initialBacklog is the lag at which the worker is started.
const initialBacklog = 4

// showBackpressure shows backpressure one record at a time, until ctx ends.
func showBackpressure(ctx context.Context, p *pipeline) error {
	var calls atomic.Int64
	isSlowCall := func(audit.Call) bool { return calls.Add(1)%5 == 3 }
	p.service.SetHandler(audit.SelectHandler(isSlowCall, audit.Delay(5*time.Second), audit.Delay(time.Second)))

	p.out.printHeading("One record a second, and no worker yet. Nobody asks for records, so the stage reads none.")
	if _, err := p.startProducer(nil); err != nil {
		return err
	}
	var lag int64
	err := p.pollStatus(ctx, func(r status.Report) bool {
		if r.Lag != lag {
			lag = r.Lag
			p.out.addLine(time.Now(), "processor1", fmt.Sprintf("has no worker: %s in Kafka, %d read", status.FormatCount(r.Lag, "record"), r.Buffered))
		}
		return r.Lag >= initialBacklog
	})
	if err != nil {
		return err
	}

	p.out.printHeading("A worker starts. Its handler takes one call at a time: 1 s a record, and 5 s for one in five.")
	p.out.printMessage("The stage sends a record only when the worker asks for one. Ctrl-C stops everything.")
	if _, err := p.startWorker("processor2", 1); err != nil {
		return err
	}
	var lastPrintedAt time.Time
	return p.pollStatus(ctx, func(r status.Report) bool {
		for _, w := range r.Workers {
			if call := w.Oldest; call != nil && call.Seconds > 1.8 && r.Credit == 0 && time.Since(lastPrintedAt) > 1800*time.Millisecond {
				lastPrintedAt = time.Now()
				p.out.addLine(lastPrintedAt, "processor1", fmt.Sprintf("sends nothing: the worker has had %s for %.0f s, and has not asked for more; %s behind it",
					formatRecord(call.Record), call.Seconds, status.FormatCount(r.Lag-int64(r.InFlight), "record")))
			}
		}
		return false
	})
}
