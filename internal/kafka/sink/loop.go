package sink

import (
	"context"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
)

// rebuildDelay is the wait before a batch is rebuilt after an attempt that failed.
const rebuildDelay = 100 * time.Millisecond

// A Queue supplies Writer.Run with write batches. A batch is a list of items, and
// an item is the output of one source record: zero or more Kafka records. All
// methods are called from Run's goroutine.
type Queue interface {
	// TakeBatch blocks until items are queued, and makes them the current batch. It
	// returns false if ctx ends first.
	TakeBatch(ctx context.Context) bool
	// BuildAttempt adds the current batch's unwritten items to attempt, which is empty,
	// and sets attempt.MayWrite. If it returns an error, Run reports the error and
	// builds the batch again, without a write or a call to EndAttempt.
	BuildAttempt(attempt *Attempt) error
	// EndAttempt receives the result of the write, and returns whether to build the
	// batch again. If err is nil, Kafka has acknowledged every item that is not in
	// attempt.RefusedItems; otherwise any of them may be unwritten. If
	// attempt.Transactional is set, EndAttempt must commit or abort the transaction.
	EndAttempt(ctx context.Context, attempt *Attempt, err error) (retry bool)
	// FinishBatch is called once the current batch needs no further attempt.
	FinishBatch()
}

// An Attempt holds the Kafka records for one attempt to write a batch. They are
// valid until Queue.EndAttempt returns.
type Attempt struct {
	Builder Builder
	// Records is appended to by Queue.BuildAttempt, which calls EndItem after each item.
	Records []*kgo.Record
	// MayWrite is the fence: it reports whether this process still owns every item.
	// The Kafka client's goroutines may call it, also after the attempt has ended.
	MayWrite func() bool
	// Transactional is set by Run if it wrote Records in a transaction.
	Transactional bool

	itemEnds []int // itemEnds holds, for each item, the index in Records after its last record.
	refusals Refusals
	// successors maps a record to the one that ChainLastRecord has chained to it.
	successors map[*kgo.Record]*kgo.Record
}

// ChainLastRecord makes Run omit the last of Records if Kafka refuses the one before it, or if
// that one is omitted. Both must have the same topic and key.
func (a *Attempt) ChainLastRecord() {
	if a.successors == nil {
		a.successors = map[*kgo.Record]*kgo.Record{}
	}
	if last := len(a.Records) - 1; last > 0 {
		a.successors[a.Records[last-1]] = a.Records[last]
	}
}

// EndItem assigns the records appended since the previous call to the next item.
func (a *Attempt) EndItem() { a.itemEnds = append(a.itemEnds, len(a.Records)) }

// A Refusal is a record that Kafka refuses permanently, and the reason.
type Refusal struct {
	Record *kgo.Record
	Err    error
}

// RefusedItems yields, in ascending order, the index of each item that has a refused
// record, with its first Refusal. It is valid even if the write returned an error.
func (a *Attempt) RefusedItems() iter.Seq2[int, Refusal] {
	return func(yield func(int, Refusal) bool) {
		if len(a.refusals) == 0 {
			return
		}
		start := 0
		for index, end := range a.itemEnds {
			for _, record := range a.Records[start:end] {
				if err := a.refusals[record]; err != nil {
					if !yield(index, Refusal{record, err}) {
						return
					}
					break
				}
			}
			start = end
		}
	}
}

func (a *Attempt) reset() {
	a.Builder.Reset()
	clear(a.Records)
	*a = Attempt{Builder: a.Builder, Records: a.Records[:0], itemEnds: a.itemEnds[:0]}
}

// Run writes queue's batches, one at a time, until ctx ends. routes are those
// of each Attempt's Builder. Run does not close w, and does not call
// FinishBatch for a batch that the end of ctx interrupts.
func (w *Writer) Run(ctx context.Context, routes Routes, queue Queue) {
	attempt := &Attempt{Builder: Builder{Routes: routes}}
	for ctx.Err() == nil && queue.TakeBatch(ctx) {
		for {
			retry, err := w.runAttempt(ctx, queue, attempt)
			if !retry {
				break
			}
			if err != nil {
				kafka.Sleep(ctx, rebuildDelay)
			}
			if ctx.Err() != nil {
				return
			}
		}
		queue.FinishBatch()
	}
}

func (w *Writer) runAttempt(ctx context.Context, queue Queue, attempt *Attempt) (retry bool, err error) {
	defer attempt.reset()
	if err := queue.BuildAttempt(attempt); err != nil {
		w.ReportError(err)
		return true, err
	}
	write := w.write
	if w.transactionalID != "" && len(attempt.Records) > 0 {
		write, attempt.Transactional = w.begin, true
	}
	attempt.refusals, err = write(ctx, attempt.Records, attempt.successors, attempt.MayWrite)
	return queue.EndAttempt(ctx, attempt, err), err
}
