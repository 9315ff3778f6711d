package worker

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/kafka/sink"
)

// A sinkQueue holds done records until Kafka acknowledges their results. It
// implements sink.Queue. Config.maxBytes and the credit bound its size.
type sinkQueue struct {
	worker *worker
	writer *sink.Writer
	// lingerTimer expires when queued is due to be written. The first record starts it.
	lingerTimer *time.Timer
	isLingering bool // isLingering is guarded by worker.mu.

	// queued and current are guarded by worker.mu. Only the goroutine of sink.Writer.Run
	// changes current, so it may also read current without the lock.
	queued, current writeBatch
}

// A writeBatch is done records whose results are written to Kafka together.
type writeBatch struct {
	createdAt time.Time
	records   []doneRecord
	entries   []sink.Entry // entries holds the results of records, concatenated.
	byteCount int
}

type doneRecord struct {
	connection *connection
	id         uint64
	entryCount int
	refusal    error // refusal is the error with which Kafka refuses one of the results.
}

func newSinkQueue(w *worker, writer *sink.Writer) *sinkQueue {
	return &sinkQueue{worker: w, writer: writer, lingerTimer: time.NewTimer(math.MaxInt64)}
}

// addRecord queues a done record and its results. The caller must hold worker.mu.
func (q *sinkQueue) addRecord(c *connection, id uint64, result *callResult) {
	if w := q.worker; len(q.queued.records) == 0 {
		q.queued.createdAt = w.now
		q.isLingering = true
		q.lingerTimer.Reset(w.estimator.LingerTime())
	}
	q.queued.records = append(q.queued.records, doneRecord{connection: c, id: id, entryCount: len(result.entries)})
	q.queued.entries = append(q.queued.entries, result.entries...)
	q.queued.byteCount += result.byteCount
}

// endLinger makes the queued records due now. It requires worker.mu. q may be nil.
func (q *sinkQueue) endLinger() {
	if q != nil && q.isLingering {
		q.isLingering = false
		q.lingerTimer.Reset(0)
	}
}

// getBacklog returns the number of results that Kafka has not acknowledged, and how long
// the oldest has waited. It requires worker.mu. q may be nil.
func (q *sinkQueue) getBacklog(now time.Time) (count int, wait time.Duration) {
	if q == nil {
		return 0, 0
	}
	for _, batch := range []*writeBatch{&q.queued, &q.current} {
		if len(batch.records) > 0 {
			count, wait = count+len(batch.entries), now.Sub(batch.createdAt)
		}
	}
	return count, wait
}

func (q *sinkQueue) TakeBatch(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-q.lingerTimer.C:
	}
	q.worker.mu.Lock()
	defer q.worker.mu.Unlock()
	q.lingerTimer.Stop() // endLinger may have restarted it.
	q.isLingering = false
	q.current, q.queued = q.queued, q.current
	return true
}

func (q *sinkQueue) BuildAttempt(attempt *sink.Attempt) error {
	var connections []*connection
	entries := q.current.entries
	for _, record := range q.current.records {
		for i := range record.entryCount {
			attempt.Records = append(attempt.Records, attempt.Builder.Build(&entries[i]))
		}
		attempt.EndItem()
		entries = entries[record.entryCount:]
		if !slices.Contains(connections, record.connection) {
			connections = append(connections, record.connection)
		}
	}
	attempt.MayWrite = func() bool { return waitForFreshLeases(connections) }
	return nil
}

// waitForFreshLeases blocks until all connections have a fresh lease at the same time,
// and returns false if one of the leases expires first.
func waitForFreshLeases(connections []*connection) bool {
	// While WaitForFreshLease blocks, another connection's lease can become stale.
	for slices.ContainsFunc(connections, func(c *connection) bool { return !c.client.HasFreshLease() }) {
		if slices.ContainsFunc(connections, func(c *connection) bool { return !c.client.WaitForFreshLease() }) {
			return false
		}
	}
	return true
}

func (q *sinkQueue) EndAttempt(ctx context.Context, attempt *sink.Attempt, err error) (retry bool) {
	hasRefusals := false
	for index, refusal := range attempt.RefusedItems() {
		q.current.records[index].refusal, hasRefusals = refusal.Err, true
	}
	if err != nil && ctx.Err() != nil {
		return true
	}
	if err != nil || hasRefusals {
		q.worker.update(func() { q.removeUnwritableRecords(errors.Is(err, sink.ErrLimitLowered)) })
	}
	return err != nil && len(q.current.records) > 0
}

// removeUnwritableRecords removes from q.current the records whose lease has expired.
// It also removes and rejects those with a result that Kafka refused or, if checkSizes
// is set, that exceeds the sink topic's size limit.
func (q *sinkQueue) removeUnwritableRecords(checkSizes bool) {
	batch := &q.current
	records, entries := batch.records, batch.entries
	batch.records, batch.entries = nil, nil
	for _, record := range records {
		recordEntries := entries[:record.entryCount]
		entries = entries[record.entryCount:]
		err := record.refusal
		for i := 0; checkSizes && err == nil && i < len(recordEntries); i++ {
			_, err = q.writer.CheckEntry(q.worker.routes.GetTopic(recordEntries[i].Topic), &recordEntries[i])
		}
		switch {
		case !record.connection.client.HasLease():
		case err != nil:
			record.connection.unsettledCount--
			outcome := (&callResult{err: newResultError(err)}).buildOutcome(record.id)
			outcome.ResultRefused = true
			q.worker.queueOutcome(record.connection, outcome)
		default:
			batch.records, batch.entries = append(batch.records, record), append(batch.entries, recordEntries...)
		}
	}
}

func (q *sinkQueue) FinishBatch() {
	batch := q.current
	q.worker.update(func() {
		for _, record := range batch.records {
			record.connection.appendDoneID(record.id, batch.createdAt)
		}
		q.worker.resultBytes -= batch.byteCount
		q.current = writeBatch{records: batch.records[:0], entries: batch.entries[:0]}
	})
	clear(batch.records)
	clear(batch.entries)
}
