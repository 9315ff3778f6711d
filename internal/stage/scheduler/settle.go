package scheduler

import (
	"cmp"
	"slices"
	"time"
)

// Kind is the type of an Outcome.
type Kind uint8

// Workers report Done to Returned. The stage generates Dropped and lost.
const (
	Done Kind = iota + 1
	Rejected
	Unavailable
	Failed
	Returned
	// Dropped finishes a record that the stage filtered out. Unlike Done, it does not count
	// as a handler success.
	Dropped
	lost
)

// An Outcome settles one Item.
type Outcome struct {
	ID         uint64
	Kind       Kind
	Error      string
	RetryAfter time.Duration
	// WholeBatch means that the error applies to the call, not to a specific record.
	WholeBatch bool
	// OutcomeUnknown says that the call may have taken effect, although Kind is not Done.
	OutcomeUnknown bool
	// Conflict says that a Failed call may have conflicted with an earlier call for the record.
	Conflict bool
	// ResultRefused says that a Rejected record's call succeeded, that the sink refused its
	// results, and that the worker has continued with its followers.
	ResultRefused bool
	// HandlerCrashed says that the handler exited during an Unavailable or Failed call.
	HandlerCrashed bool
	// RejectionStreak is the worker's count of consecutive rejections, including this
	// one, or 0 if it does not report that.
	RejectionStreak int
	// Cause is the cause of a Rejected record's dead letter, and makes the rejection final.
	// The default is CauseRejected.
	Cause   string
	Results Results
}

// Results are a done record's results, for the stage to write.
type Results struct {
	// Encoded is empty if there are no results. It is copied only if an earlier record of
	// the key is unsettled; otherwise the next Advance returns the same slice.
	Encoded []byte
	// Bytes count against the buffer until they are written.
	Bytes int64
}

// A Write holds a record's results (possibly none) or its dead letter. The record is
// finished when the Write completes.
type Write struct {
	Partition  *Partition
	Body       []byte
	Results    Results
	DeadLetter *DeadLetter
	// BlocksKey says that the record's key waits for this Write. FailWrite and HoldWrite require it.
	BlocksKey bool
	// FollowsPrevious marks a dead letter that must be written after the previous Write, which
	// has the same key. If that one is not written, call CancelWrite.
	FollowsPrevious bool

	entry *entry
}

// LookupRecord returns the record that w holds under id. source is nil if it holds none.
func (w *Worker) LookupRecord(id uint64) (source *Source, body []byte) {
	d, i := w.findDelivery(id)
	if d == nil {
		return nil, nil
	}
	return &d.entries[i].queue.partition.Source, d.entries[i].Body
}

func (w *Worker) findDelivery(id uint64) (*delivery, int) {
	if number := id >> indexBits; w.cachedDelivery == nil || w.cachedDelivery.number != number {
		w.cachedDelivery = w.deliveries[number]
	}
	d, i := w.cachedDelivery, int(id&(1<<indexBits-1))
	if d == nil || i >= len(d.entries) || d.entries[i] == nil {
		return nil, 0
	}
	return d, i
}

// Settle applies an outcome from w. Outcomes may arrive in any order. One with an unknown
// or stale ID is ignored.
func (s *Scheduler) Settle(w *Worker, o Outcome) {
	d, i := w.findDelivery(o.ID)
	if d == nil {
		return
	}
	if d.unsettledCount == len(d.entries) {
		warmEntries(d.entries)
	}
	e := d.entries[i]
	d.entries[i] = nil
	if d.unsettledCount--; d.unsettledCount == 0 {
		delete(w.deliveries, d.number)
		if d.isSuspect {
			w.suspectCount--
		}
	}
	queue := e.queue
	w.inFlight--
	w.inFlightBytes -= e.size()
	if w.isolated {
		w.isolated = false
		s.isIsolatedCallRunning = false
	}
	s.inFlight--
	s.countSettledRecord(e)
	queue.partition.inFlight--
	if queue.partition.dropped {
		return
	}

	if queue.partition.flows != nil {
		queue.partition.correctCharge(e, w.estimateCallTime(s.now.Sub(d.sentAt))/time.Duration(len(d.entries)))
	}
	queue.unsettledCount--
	// For consecutive Done outcomes of one key in a delivery, update the heaps only after
	// the last.
	deferQueueUpdate := o.Kind == Done && !e.lastInDelivery && queue.unsettledCount > 0
	if e.lastInDelivery {
		e.lastInDelivery = false
		queue.deliveryCount--
	}
	if o.Results.Bytes > 0 && e != queue.head() && w.outOfOrderBytes > w.options.MaxBytes {
		o.Kind, o.OutcomeUnknown = Returned, true // Returning the record bounds the memory of out-of-order results.
	}
	callSequence := d.sequence + uint64(i)
	s.countOutcome(w, e, callSequence, &o)
	if isRefused := o.Kind == Rejected && o.ResultRefused && !s.config.HoldFailures; isRefused || o.Kind == Done || o.Kind == Dropped {
		if isRefused {
			e.ensureRetryState().refusal = &DeadLetter{Cause: cmp.Or(o.Cause, CauseRejected), Error: o.Error, OutcomeUnknown: true}
		}
		e.state = reportedDone
		if e.results = o.Results; e != queue.head() {
			e.results.Encoded = slices.Clone(o.Results.Encoded)
		}
		s.addBufferedBytes(queue.partition, e.results.Bytes)
		w.outOfOrderBytes += e.results.Bytes
	} else {
		e.state, queue.needsRewind = waiting, true
		o.Results = Results{}
		e.storeOutcome(o, callSequence, s.now.Sub(d.sentAt))
	}

	for queue.head() != nil && queue.head().state == reportedDone {
		s.completeRecord(queue.partition, queue)
	}
	if queue.unsettledCount == 0 {
		if queue.needsRewind {
			s.rewindQueue(queue)
		}
		s.releaseOwner(queue)
	}
	if !deferQueueUpdate || queue.needsRewind {
		s.updateQueueState(queue)
	}
	s.admitRecords(queue.partition)
}

func (s *Scheduler) countOutcome(w *Worker, e *entry, callSequence uint64, o *Outcome) {
	switch o.Kind {
	case Done:
		s.totals.Done++
		s.sequence++
		s.successes = successSequence{s.sequence, max(s.successes.sentAt, callSequence)}
		w.successes = successSequence{s.sequence, max(w.successes.sentAt, callSequence)}
		s.stuckDeadLetterWritten = false
		s.rejections.observeSuccess(callSequence)
		w.doneCount++
		w.consecutiveFailures, w.firstErrorCount = 0, 0
		if callSequence > w.rejectionSequence {
			w.rejectionStreak = 0
		}
		if e.retry != nil && e.retry.tryCount > 0 {
			s.observeRetrySuccess(e.retry)
		}
		if e.queue.hasCanary {
			s.canaries.confirm(e.queue, s.now)
		}
	case Rejected:
		s.totals.Rejected++
	case Returned:
		s.totals.Returned++
	case Unavailable, Failed:
		if o.Kind == Failed {
			s.totals.Failed++
		} else {
			s.totals.Unavailable++
		}
		w.consecutiveFailures++
		w.lastError = o.Error
	}
}

// completeRecord removes queue's head, which is in state reportedDone. With StageWrites,
// the key's next record can run before the write is acknowledged, because writes are
// produced in order. With HoldFailures, a record with results stays the head until then.
func (s *Scheduler) completeRecord(p *Partition, queue *keyQueue) {
	e := queue.head()
	blocksKey := s.config.HoldFailures && e.results.Bytes > 0
	if !blocksKey {
		queue.pop()
	}
	queue.owner.outOfOrderBytes -= e.results.Bytes
	var letter *DeadLetter
	if e.retry != nil {
		letter = e.retry.refusal
	}
	if !s.config.StageWrites && letter == nil {
		s.finishRecord(p, e)
		return
	}
	e.state, e.fetchedAt = writing, s.elapsed()
	p.writingCount++
	s.writingCount++
	s.actions.Writes = append(s.actions.Writes, Write{Partition: p, Body: e.Body, Results: e.results, DeadLetter: letter, BlocksKey: blocksKey, entry: e})
	e.results.Encoded = nil
}

// rewindQueue handles a queue with needsRewind once all its dispatched records are settled.
// The head is the first record that was not done; the others are reset to run again,
// regardless of their outcomes.
func (s *Scheduler) rewindQueue(queue *keyQueue) {
	for _, e := range queue.entries[1:queue.dispatchedCount] {
		s.addBufferedBytes(queue.partition, -e.results.Bytes)
		queue.owner.outOfOrderBytes -= e.results.Bytes
		if e.state == reportedDone {
			e.ensureRetryState().outcomeUnknown = true
		}
		e.state, e.results = waiting, Results{}
		if e.retry != nil {
			e.retry.pendingOutcome, e.retry.refusal = Outcome{}, nil
		}
	}
	s.applyOutcome(queue)
}

// CompleteWrite finishes the record of a Write that Kafka has acknowledged.
func (s *Scheduler) CompleteWrite(write Write) {
	p, e := write.Partition, write.entry
	if p.dropped {
		return
	}
	p.writingCount--
	s.writingCount--
	if queue := e.queue; queue != nil {
		queue.pop()
		s.updateAfterWrite(queue)
	}
	s.finishRecord(p, e)
	s.admitRecords(p)
}
