package try

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/worker"
)

// A sampleReply is a handler's reply to one sample record.
type sampleReply struct {
	worker.Reply
	record   worker.Record
	duration time.Duration // duration is the call's duration divided by its record count.
	// exchange is the call's trace. In a batch, only the first record has it.
	exchange *middleware.Exchange
}

func (reply sampleReply) isDryRun() bool { return errors.Is(reply.Err, middleware.ErrDryRun) }

func (reply sampleReply) getOutcome() legacy.Outcome {
	switch {
	case reply.Err == nil:
		return legacy.Done
	case errors.Is(reply.Err, worker.ErrRejected):
		return legacy.Rejected
	case errors.Is(reply.Err, worker.ErrUnavailable):
		return legacy.Unavailable
	}
	return legacy.Failed
}

// formatResult formats the first result.
func (reply sampleReply) formatResult() string {
	if len(reply.Results) == 0 {
		return "(none)"
	}
	return formatValue(reply.Results[0].Value)
}

func (reply sampleReply) matches(other sampleReply) bool {
	return reply.getOutcome() == other.getOutcome() && slices.EqualFunc(reply.Results, other.Results, func(x, y worker.Result) bool {
		return bytes.Equal(x.Value, y.Value)
	})
}

// A runner calls a handler as a worker with one slot would, but never retries.
type runner struct {
	handler   worker.Handler
	batchSize int
	timeout   time.Duration
	// splitFailedBatch retries each record of a failed batch individually, as the stage
	// does.
	splitFailedBatch bool
	isDryRun         bool
}

// runRecords yields each record's reply in order, until ctx is canceled.
func (r runner) runRecords(ctx context.Context, records []worker.Record) iter.Seq[sampleReply] {
	batchSize := 1
	if _, ok := r.handler.(worker.BatchHandler); ok {
		batchSize = r.batchSize
	}
	return func(yield func(sampleReply) bool) {
		for batch := range slices.Chunk(records, batchSize) {
			sampleReplies, err := r.callHandler(ctx, batch)
			for i, reply := range sampleReplies {
				if (err != nil || errors.Is(reply.Err, record.ErrBatchFailed)) && r.splitFailedBatch && !reply.isDryRun() && len(batch) > 1 {
					singleReplies, _ := r.callHandler(ctx, batch[i:i+1])
					reply = singleReplies[0]
				}
				if ctx.Err() != nil || !yield(reply) {
					return
				}
			}
		}
	}
}

// callHandler returns a reply for every record, and an error if the entire call failed.
func (r runner) callHandler(ctx context.Context, records []worker.Record) (sampleReplies []sampleReply, err error) {
	exchange := &middleware.Exchange{Trace: &middleware.Trace{DryRun: r.isDryRun}}
	ctx, cancel := context.WithTimeout(middleware.WithExchange(ctx, exchange), r.timeout)
	defer cancel()
	replies := make([]worker.Reply, 1)
	start := time.Now()
	if batchHandler, ok := r.handler.(worker.BatchHandler); ok {
		replies, err = batchHandler.HandleBatch(ctx, records)
	} else {
		replies[0].Results, err = r.handler.Handle(ctx, records[0])
	}
	duration := time.Since(start) / time.Duration(len(records))
	for i, record := range records {
		reply := sampleReply{Reply: worker.Reply{Err: err}, record: record, duration: duration}
		if err == nil {
			reply.Reply = replies[i]
		}
		sampleReplies = append(sampleReplies, reply)
	}
	sampleReplies[0].exchange = exchange
	return sampleReplies, err
}
