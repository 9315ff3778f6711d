package worker

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/tracing"
	"github.com/weirbridge/weir/internal/wire"
	"github.com/weirbridge/weir/internal/wire/weirpb"
	"github.com/weirbridge/weir/internal/worker/flowcontrol"
)

// maxRetainedBufferBytes is the largest outcome buffer that a resultEncoder reuses.
const maxRetainedBufferBytes = 256 << 10

// A callResult is the handler's error or encoded results for one record.
type callResult struct {
	err        error
	wholeBatch bool // wholeBatch is true if err applies to a whole batch of several records.

	entries        []sink.Entry // entries holds the results, if this worker writes to the sink topic.
	encodedOutcome []byte       // encodedOutcome is the outcome with its results, if the stage writes to the sink topic.
	itemCount      int          // itemCount is the number of items in encodedOutcome that count towards wire.MaxSettleItems.
	byteCount      int
}

// A resultEncoder makes one slot's callResults, which point into its buffers until reset.
type resultEncoder struct {
	discardResults bool
	routes         *sink.Routes
	writer         *sink.Writer    // writer is nil unless this worker writes to the sink topic.
	tracer         *tracing.Tracer // tracer is nil if tracing is off.

	entries  []sink.Entry
	outcomes []byte
}

// encodeResults encodes results for the process that writes them, or rejects the record
// if the sink topic would refuse one. That check must precede the key's next call.
func (e *resultEncoder) encodeResults(ctx context.Context, source *wire.Source, record *wire.Record, results []wire.Result) callResult {
	if e.discardResults || len(results) == 0 {
		return callResult{}
	}
	for i := 0; e.tracer != nil && i < len(results); i++ {
		if results[i].Headers == nil {
			results[i].Headers = sink.InheritHeaders(&record.Content, &results[i])
		}
		results[i].Headers = tracing.Inject(ctx, results[i].Headers)
	}
	if e.writer == nil {
		return e.encodeOutcome(record.ID, results)
	}

	sinkTopic := e.routes.GetTopic(source.Topic)
	if sinkTopic == "" { // Only a stage that does not parse Subscribe.sink sends such a record.
		return callResult{err: newMissingSinkError(source.Topic)}
	}
	firstIndex, byteCount := len(e.entries), 0
	for i := range results {
		entry := sink.NewEntry(source.Topic, source.Partition, &record.Content, &results[i])
		size, err := e.writer.CheckEntry(sinkTopic, &entry)
		if err != nil {
			return callResult{err: newResultError(err)}
		}
		e.entries = append(e.entries, entry)
		byteCount += size
	}
	return callResult{entries: e.entries[firstIndex:], byteCount: byteCount}
}

func (e *resultEncoder) encodeOutcome(id uint64, results []wire.Result) callResult {
	outcomes, itemCount := wire.AppendDone(e.outcomes, id, results)
	encoded := outcomes[len(e.outcomes):]
	if len(encoded) > wire.MaxRecordBytes || itemCount > maxSettleItems {
		return callResult{err: tooLargeError{fmt.Errorf("%d results totalling %d bytes exceed the transport limit of %d bytes and %d results and headers per record",
			len(results), len(encoded), wire.MaxRecordBytes, maxSettleItems)}}
	}
	e.outcomes = outcomes
	return callResult{encodedOutcome: encoded, itemCount: itemCount, byteCount: len(encoded)}
}

func (e *resultEncoder) reset() {
	clear(e.entries)
	e.entries = e.entries[:0]
	if e.outcomes = e.outcomes[:0]; cap(e.outcomes) > maxRetainedBufferBytes {
		e.outcomes = nil
	}
}

// newResultError rejects a record whose call succeeded, because the sink topic
// does not accept its results.
func newResultError(err error) error {
	if errors.Is(err, sink.ErrTooLarge) {
		return tooLargeError{err}
	}
	return refusedResultError{err}
}

// A tooLargeError rejects a record for the size of its results.
type tooLargeError struct{ error }

func (tooLargeError) Is(target error) bool { return target == record.ErrRejected }

type refusedResultError struct{ error }

func (refusedResultError) Is(target error) bool {
	return target == record.ErrRejected || target == record.ErrOutcomeUnknown
}

func (r *callResult) getKind() weirpb.Outcome_Kind {
	switch {
	case r.err == nil:
		return weirpb.Outcome_KIND_DONE
	case errors.Is(r.err, record.ErrUnavailable):
		return weirpb.Outcome_KIND_UNAVAILABLE
	case errors.Is(r.err, record.ErrRejected):
		return weirpb.Outcome_KIND_REJECTED
	}
	return weirpb.Outcome_KIND_FAILED
}

func (r *callResult) formatKind() string {
	return strings.ToLower(strings.TrimPrefix(r.getKind().String(), "KIND_"))
}

// getSignal returns the result's class, as input for flowcontrol.ClassifyError.
func (r *callResult) getSignal() flowcontrol.Signal {
	switch kind := r.getKind(); {
	case kind == weirpb.Outcome_KIND_UNAVAILABLE:
		return flowcontrol.Unavailable
	case kind != weirpb.Outcome_KIND_FAILED:
		return flowcontrol.Responded
	case errors.Is(r.err, errTimedOut):
		return flowcontrol.TimedOut
	}
	return flowcontrol.FirstFailure
}

// buildOutcome returns the outcome of record id. r.err must not be nil.
func (r *callResult) buildOutcome(id uint64) *weirpb.Outcome {
	return &weirpb.Outcome{
		Id: id, Kind: r.getKind(), Error: truncateError(r.err), WholeBatch: r.wholeBatch, TooLarge: errors.As(r.err, new(tooLargeError)),
		RetryAfterMs:   uint32(record.GetRetryAfter(r.err).Milliseconds()),
		OutcomeUnknown: errors.Is(r.err, errTimedOut) || errors.Is(r.err, record.ErrOutcomeUnknown), Conflict: errors.Is(r.err, record.ErrConflict),
		HandlerCrashed: errors.Is(r.err, record.ErrHandlerCrashed),
	}
}

func truncateError(err error) string { return wire.Truncate(err.Error(), wire.MaxErrorBytes) }

// newMissingSinkError is of the class unavailable, so that the record is not dead-lettered.
func newMissingSinkError(source string) error {
	return fmt.Errorf("%w: the worker has no --sink for the source topic %s", record.ErrUnavailable, source)
}
