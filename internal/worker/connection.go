package worker

import (
	"slices"
	"time"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/weirbridge/weir/internal/transport"
	"github.com/weirbridge/weir/internal/wire"
	"github.com/weirbridge/weir/internal/wire/weirpb"
	"github.com/weirbridge/weir/internal/worker/jobqueue"
)

const (
	maxCallSamples = 32
	// A Settle takes no more outcomes once it reaches one of these limits, so the last
	// outcome cannot exceed the protocol's limits. maxSettleBytes also keeps it in one
	// frame, and in the stage's CPU cache.
	maxSettleBytes  = 512 << 10
	maxSettleItems  = wire.MaxSettleItems / 4
	maxSettleErrors = 2048
)

// A connection is the worker's protocol state for one stage. worker.mu guards every
// field that changes.
type connection struct {
	address string
	client  *transport.Client
	jobs    *jobqueue.Connection[*connection]

	subscribed bool
	credit     int
	recalling  bool // recalling is true until the stage completes the stream. Deliveries that arrive meanwhile are returned.
	recallSent bool
	closing    bool
	closed     bool

	reportsStarts bool     // reportsStarts is the latest delivery's ReportStarts.
	startedIDs    []uint64 // startedIDs is the next Settle's Started.

	doneIDs        []uint64          // doneIDs identifies the done records that have no results for the stage.
	outcomes       []*weirpb.Outcome // outcomes holds the outcomes of records that are not done.
	outcomeBatches []outcomeBatch
	spareBuffer    []byte    // spareBuffer is the memory of the last acknowledged outcomeBatch.
	oldestDoneAt   time.Time // oldestDoneAt is when the oldest record in doneIDs or outcomeBatches was done.
	callMicros     []uint32
	unsettledCount int // unsettledCount counts the done records that the stage has not acknowledged.
	unackedBytes   int // unackedBytes is the size of the results in outcomeBatches and openSettle.
	openSettle     *openSettle
	lastSettleAt   time.Time
}

// An outcomeBatch is encoded done outcomes with their results, up to the limits of one Settle.
type outcomeBatch struct {
	encoded              []byte
	doneCount, itemCount int
}

// An openSettle is a Settle that the stage has not acknowledged.
type openSettle struct {
	doneCount    int
	results      []byte
	oldestDoneAt time.Time
}

func (c *connection) appendDoneID(id uint64, doneAt time.Time) {
	c.observeDoneTime(doneAt)
	c.doneIDs = append(c.doneIDs, id)
}

func (c *connection) appendEncodedOutcome(result *callResult, doneAt time.Time) {
	c.observeDoneTime(doneAt)
	if n := len(c.outcomeBatches); n == 0 || len(c.outcomeBatches[n-1].encoded) >= maxSettleBytes || c.outcomeBatches[n-1].itemCount >= maxSettleItems {
		c.outcomeBatches, c.spareBuffer = append(c.outcomeBatches, outcomeBatch{encoded: c.spareBuffer}), nil
	}
	last := &c.outcomeBatches[len(c.outcomeBatches)-1]
	last.encoded = append(last.encoded, result.encodedOutcome...)
	last.doneCount++
	last.itemCount += result.itemCount
	c.unackedBytes += result.byteCount
}

func (c *connection) appendStartedIDs(records []wire.Record) {
	for i := range records {
		c.startedIDs = append(c.startedIDs, records[i].ID)
	}
}

func (c *connection) observeDoneTime(doneAt time.Time) {
	if c.oldestDoneAt.IsZero() {
		c.oldestDoneAt = doneAt
	}
}

// isDrained reports whether c has no stream, and the stage has acknowledged every outcome.
func (c *connection) isDrained() bool {
	return !c.subscribed && c.jobs.JobCount() == 0 && c.unsettledCount == 0 && len(c.outcomes) == 0 && c.openSettle == nil
}

// grantCredit requests count more deliveries, and opens the stream if there is none.
func (c *connection) grantCredit(count int, config *Config) {
	c.credit += count
	if c.subscribed {
		c.client.Request(count)
		return
	}
	c.subscribed = true
	request, _ := proto.Marshal(&weirpb.Subscribe{ // proto.Marshal fails only for a string that is not UTF-8.
		Worker: wire.Truncate(config.Name, 256), Slots: uint32(config.Concurrency), Batch: uint32(config.Batch),
		MaxBytes: uint32(config.maxBytes()), TimeoutMs: uint32(config.Timeout.Milliseconds()),
		Sink: config.Sink, DiscardResults: config.DiscardResults, ReportsStarts: true,
	})
	c.client.Subscribe(request, count)
}

func (c *connection) hasUnsentRecall() bool { return c.recalling && !c.recallSent }

// isSettleDue reports whether to call sendSettle. One Settle is open at a time, so
// outcomes are sent immediately at a low rate, and in batches at a high rate.
func (c *connection) isSettleDue(now time.Time) bool {
	return c.openSettle == nil && !c.closing &&
		(len(c.startedIDs)+len(c.doneIDs)+len(c.outcomes)+len(c.outcomeBatches) > 0 || c.hasUnsentRecall() || now.Sub(c.lastSettleAt) >= vitalsInterval)
}

// sendSettle sends vitals, with c's call samples, and as many outcomes as fit in one Settle.
func (c *connection) sendSettle(vitals *weirpb.Vitals, now time.Time, log *zap.Logger) {
	vitals.CallMicros, c.callMicros = c.callMicros, nil
	message := &weirpb.Settle{Recall: c.hasUnsentRecall(), Vitals: vitals}
	count := min(len(c.startedIDs), maxSettleItems)
	message.Started, c.startedIDs = c.startedIDs[:count:count], c.startedIDs[count:]
	count = min(len(c.doneIDs), maxSettleItems-count)
	message.Done, c.doneIDs = c.doneIDs[:count:count], c.doneIDs[count:]
	settle := &openSettle{doneCount: count, oldestDoneAt: c.oldestDoneAt}
	if len(c.outcomeBatches) > 0 {
		settle.doneCount, settle.results = count+c.outcomeBatches[0].doneCount, c.outcomeBatches[0].encoded
		c.outcomeBatches = slices.Delete(c.outcomeBatches, 0, 1)
	}
	count = min(len(c.outcomes), maxSettleErrors)
	message.Outcomes, c.outcomes = c.outcomes[:count:count], c.outcomes[count:]
	if len(c.outcomes) == 0 {
		c.outcomes = nil
		c.jobs.MarkOutcomesSent()
	}
	if len(c.doneIDs)+len(c.outcomeBatches) == 0 {
		c.doneIDs, c.oldestDoneAt = make([]uint64, 0, len(message.Done)), time.Time{}
	}

	c.openSettle, c.lastSettleAt, c.recallSent = settle, now, c.recalling
	c.client.Settle(func(buffer []byte) []byte {
		encoded, err := proto.MarshalOptions{}.MarshalAppend(buffer, message)
		if err != nil {
			log.Error("cannot encode outcomes", zap.Error(err))
			c.client.Close()
			return buffer
		}
		return append(encoded, settle.results...)
	})
}

// acknowledgeSettle releases the open Settle, and returns it.
func (c *connection) acknowledgeSettle() *openSettle {
	settle := c.openSettle
	c.openSettle = nil
	c.unsettledCount -= settle.doneCount
	c.unackedBytes -= len(settle.results)
	if settle.results != nil && cap(settle.results) <= 2*maxSettleBytes {
		c.spareBuffer = settle.results[:0]
	}
	c.jobs.MarkSettleAcknowledged()
	return settle
}
