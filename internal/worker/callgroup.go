package worker

import (
	"math"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/internal/wire"
	"github.com/weirbridge/weir/internal/wire/weirpb"
	"github.com/weirbridge/weir/internal/worker/flowcontrol"
)

const (
	// maxCallGroupDuration is how long a slot may keep starting calls before it reports
	// their results. For a fast handler, many calls then share one lock acquisition
	// and one context.
	maxCallGroupDuration = time.Millisecond
	// timeoutGracePeriod lets a handler that honours its context return its own error.
	timeoutGracePeriod = 200 * time.Millisecond
)

// A callGroup is consecutive records of one job that a slot handles without worker.mu.
type callGroup struct {
	job        *job
	connection *connection
	delivery   wire.Delivery
	permit     flowcontrol.Permit
	startedAt  time.Time
}

// runSlot runs call groups in s until the worker is stopped.
func (w *worker) runSlot(s *slot) {
	defer s.callContext.release()
	w.mu.Lock()
	for w.now = time.Now(); !w.stopped; {
		if !w.mayStartJob() {
			w.flushPendingActions()
			if w.jobs.FollowerCount() == 0 || w.sinkFull {
				w.sinkQueue.endLinger() // The next delivery may be waiting for these records to be settled.
			}
			w.idleSlotCount++
			w.workAvailable.Wait()
			w.idleSlotCount--
			w.now = time.Now()
			continue
		}
		group := w.startCallGroup(s)
		w.flushPendingActions()

		w.mu.Unlock()
		s.runCalls(group)
		w.mu.Lock()

		w.now = time.Now()
		w.runningCount--
		if s.group.job != nil {
			w.completeCallGroup(s, s.callResults)
		}
		s.resetBuffers()
	}
	w.mu.Unlock()
}

func (w *worker) startCallGroup(s *slot) callGroup {
	j := w.jobs.StartJob(w.now)
	w.estimator.ObserveQueueTime(j.QueueTime)
	records := j.Records()
	if recordTime := w.estimator.MeanRecordTime(); !w.takesBatches && (recordTime == 0 || recordTime > maxCallGroupDuration/10) {
		records = records[:1]
	}
	// Without a fresh lease, runCalls makes no call.
	if c := j.Connection.Owner; c.reportsStarts && c.client.HasFreshLease() {
		if w.takesBatches {
			c.appendStartedIDs(records)
		} else {
			c.appendStartedIDs(records[:1]) // completeCallGroup reports the others.
		}
	}
	s.waitingForLease.Store(false)
	w.runningCount++
	s.group = callGroup{
		job: j, connection: j.Connection.Owner, delivery: wire.Delivery{Sources: j.Sources, Records: records, Overtaken: j.Overtaken},
		permit: w.limit.Start(w.now, w.runningCount), startedAt: w.now,
	}
	return s.group
}

// failOverdueCall fails a call that ignores its deadline, so that its records can
// be retried elsewhere. s stays occupied until the call returns.
func (w *worker) failOverdueCall(s *slot) {
	if s.group.job == nil || w.now.Sub(s.group.startedAt) < w.config.Timeout+timeoutGracePeriod || s.waitingForLease.Load() {
		return
	}
	results := make([]callResult, len(s.group.delivery.Records))
	for i := range results {
		results[i] = callResult{err: newTimeoutError(w.config.Timeout, nil), wholeBatch: len(results) > 1}
	}
	s.group.job.DetachBuffer()
	w.completeCallGroup(s, results)
}

// completeCallGroup ends the call group in s. results correspond by index to a prefix
// of its records.
func (w *worker) completeCallGroup(s *slot, results []callResult) {
	group, j, c := s.group, s.group.job, s.group.connection
	s.group = callGroup{}
	if len(results) == 0 || c.client.Context().Err() != nil {
		// No call was made, or the connection's end cancelled it, so the handler's health is unknown.
		w.limit.End(w.now, group.permit, flowcontrol.Unknown, 0)
		if !c.client.HasLease() {
			j.MarkRecalled()
		}
		w.jobs.StopJob(j)
		return
	}

	if c.reportsStarts && !w.takesBatches {
		c.appendStartedIDs(group.delivery.Records[1:len(results)])
	}
	w.observeCallTime(group, len(results))
	w.adjustLimit(group, results)
	for i := range results {
		result := &results[i]
		switch id, shouldReport := j.CompleteRecord(result.err == nil); {
		case !shouldReport:
		case result.err != nil:
			w.queueError(group, result.buildOutcome(id))
		default:
			w.rejectionStreak.AddSuccess(group.permit)
			w.queueDoneRecord(c, id, result)
		}
	}
	w.jobs.StopJob(j)
	if w.limit.Value() == 0 {
		w.recallAllJobs()
	}
}

// queueError queues the outcome of a record whose call did not succeed.
func (w *worker) queueError(group callGroup, outcome *weirpb.Outcome) {
	if outcome.Kind == weirpb.Outcome_KIND_REJECTED && !outcome.WholeBatch && !outcome.TooLarge && !outcome.OutcomeUnknown {
		outcome.RejectionStreak = uint32(min(w.rejectionStreak.AddRejection(group.permit), math.MaxInt32))
	}
	w.queueOutcome(group.connection, outcome)
}

// queueDoneRecord queues a record whose call succeeded. With a sink topic, even a record
// with no results goes through sinkQueue, so that a key's records are settled in order.
func (w *worker) queueDoneRecord(c *connection, id uint64, result *callResult) {
	w.totals.Done++
	w.resultBytes += result.byteCount
	c.unsettledCount++
	switch {
	case w.sinkQueue != nil:
		w.sinkQueue.addRecord(c, id, result)
	case result.encodedOutcome != nil:
		c.appendEncodedOutcome(result, w.now)
	default:
		c.appendDoneID(id, w.now)
	}
}

func (w *worker) observeCallTime(group callGroup, recordCount int) {
	duration := w.now.Sub(group.startedAt)
	w.estimator.ObserveCalls(recordCount, duration)
	callCount := recordCount
	if w.takesBatches {
		callCount = 1
	}
	duration /= time.Duration(callCount)
	w.totals.Calls.ObserveN(duration, callCount)
	if c := group.connection; len(c.callMicros) < maxCallSamples {
		c.callMicros = append(c.callMicros, uint32(min(duration, time.Hour).Microseconds()))
	}
}

// adjustLimit reports the group's last call to w.limit. A batch call counts as
// flowcontrol.Responded if any of its records does.
func (w *worker) adjustLimit(group callGroup, results []callResult) {
	last := len(results) - 1
	if results[last].getSignal() != flowcontrol.Responded {
		responded := slices.IndexFunc(results, func(r callResult) bool { return r.getSignal() == flowcontrol.Responded })
		if responded >= 0 && w.takesBatches {
			last = responded
		} else if responded >= 0 {
			w.limit.End(w.now, flowcontrol.Permit{}, flowcontrol.Responded, 0)
		}
	}

	result, oldLimit := &results[last], w.limit.Value()
	signal := result.getSignal()
	if signal != flowcontrol.Responded {
		signal = flowcontrol.ClassifyError(signal, group.delivery.Records[last].Retries > 0, group.delivery.Overtaken)
	}
	w.limit.End(w.now, group.permit, signal, record.GetRetryAfter(result.err))
	if signal != flowcontrol.Responded {
		w.handlerError = truncateError(result.err)
	} else if !w.limit.BackedOff() {
		w.handlerError = ""
	}
	switch newLimit := w.limit.Value(); {
	case oldLimit > 0 && newLimit == 0:
		w.log.Warn("circuit breaker opened; sending one probe at a time until the handler responds",
			zap.String("error", text.RedactError(w.handlerError)))
	case oldLimit == 0 && newLimit > 0:
		w.log.Info("circuit breaker closed; the handler responded")
	}
}
