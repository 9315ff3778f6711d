package stage

import (
	"time"

	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/stage/consumer"
	"github.com/weirbridge/weir/internal/stage/scheduler"
)

// maxWriteWait is how long results may wait to be written before dispatch pauses.
const maxWriteWait = time.Second

// A writeQueue holds the results and dead letters that Kafka has not acknowledged.
// Config.Buffer bounds it, since each of its records is still unfinished. It is guarded
// by the dispatcher's lock.
type writeQueue struct {
	config  *Config
	latency *consumer.BrokerLatency
	ready   consumer.Signal // ready is notified when queued is not empty.

	queued, writing writeList
}

type writeList struct {
	writes      []scheduler.Write
	oldestAt    time.Time
	resultBytes int64
	// encodedResults holds the results contiguously, in the order in which they are read.
	encodedResults sink.Slab[byte]
}

func (l *writeList) reset() {
	clear(l.writes)
	l.encodedResults.Reset()
	l.writes, l.resultBytes = l.writes[:0], 0
}

func (q *writeQueue) enqueue(writes []scheduler.Write, now time.Time) {
	if len(q.queued.writes) == 0 {
		q.queued.oldestAt = now
	}
	for _, write := range writes {
		write.Results.Encoded = append(q.queued.encodedResults.Allocate(len(write.Results.Encoded))[:0], write.Results.Encoded...)
		q.queued.writes = append(q.queued.writes, write)
		q.queued.resultBytes += write.Results.Bytes
	}
	q.ready.Notify()
}

func (q *writeQueue) getWriteCount() int { return len(q.queued.writes) + len(q.writing.writes) }

func (q *writeQueue) getResultBytes() int64 { return q.queued.resultBytes + q.writing.resultBytes }

// exceedsSoftLimit reports whether results use over a quarter of Config.Buffer.
func (q *writeQueue) exceedsSoftLimit() bool { return q.getResultBytes() > q.config.Buffer/4 }

// exceedsHardLimit reports whether results use over Config.Buffer.
func (q *writeQueue) exceedsHardLimit() bool { return q.getResultBytes() > q.config.Buffer }

func (q *writeQueue) getOldestAge(now time.Time) time.Duration {
	for _, list := range []*writeList{&q.writing, &q.queued} {
		if len(list.writes) > 0 {
			return now.Sub(list.oldestAt)
		}
	}
	return 0
}

// isFull reports whether dispatch must pause until results have been written.
func (q *writeQueue) isFull(now time.Time) bool {
	return q.config.Sink != "" && (q.exceedsSoftLimit() || q.getOldestAge(now) > maxWriteWait+q.getLatencyAllowance())
}

// getLatencyAllowance returns how long the broker latency alone makes a result wait:
// for the write in progress and then its own, the first of which also connects.
func (q *writeQueue) getLatencyAllowance() time.Duration {
	const produceRoundTrips, transactionRoundTrips = 8, 20
	if q.config.ExactlyOnce {
		return transactionRoundTrips * q.latency.Estimate()
	}
	return produceRoundTrips * q.latency.Estimate()
}
