// Package worker runs a handler for one or more stages: it grants credit, fills
// slots, writes results and reports outcomes.
//
// Each delivery becomes a job in a jobqueue.Queue. A slot takes a call group from a
// job, and calls the handler. Results wait in a sinkQueue until Kafka acknowledges
// them, and outcomes wait on their connection for the next Settle. One mutex,
// worker.mu, guards all of that state; handlers and I/O run without it.
package worker

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/metrics"
	"github.com/weirbridge/weir/internal/tracing"
	"github.com/weirbridge/weir/internal/worker/flowcontrol"
	"github.com/weirbridge/weir/internal/worker/jobqueue"
)

const (
	timeoutCheckInterval = 50 * time.Millisecond
	vitalsInterval       = 250 * time.Millisecond
	// maxQueueTime is how long a new job may wait before it counts as excess prefetch.
	maxQueueTime = time.Second
)

type job = jobqueue.Job[*connection]

type worker struct {
	config       Config
	log          *zap.Logger
	takesBatches bool // takesBatches is true if the handler has HandleBatch.
	routes       sink.Routes
	slots        []*slot
	sinkQueue    *sinkQueue // sinkQueue is nil unless this worker writes to the sink topic.

	mu            sync.Mutex
	now           time.Time // now is when mu was last acquired for an update.
	workAvailable *sync.Cond
	idleSlotCount int
	runningCount  int // runningCount counts the slots that are running a call group, even one that has timed out.
	connections   []*connection
	jobs          jobqueue.Queue[*connection]
	draining      bool
	stopped       bool

	limit           *flowcontrol.Limit
	estimator       flowcontrol.Estimator
	handlerError    string
	rejectionStreak flowcontrol.RejectionStreak
	sinkFull        bool
	resultBytes     int // resultBytes is the size of the results that neither Kafka nor the stage has acknowledged.

	totals metrics.WorkerStats
}

func newWorker(handler Handler, config Config) *worker {
	w := &worker{
		config: config, log: config.Log, takesBatches: handler.HandleBatch != nil,
		limit: flowcontrol.NewLimit(config.Concurrency, config.Adaptive), estimator: flowcontrol.Estimator{Concurrency: config.Concurrency},
	}
	w.workAvailable = sync.NewCond(&w.mu)
	w.routes, _ = sink.ParseRoutes(config.Sink) // Config.validate has checked config.Sink.
	tracer := tracing.New(config.TracerProvider)
	for range config.Concurrency {
		w.slots = append(w.slots, &slot{
			handler: handler, timeout: config.Timeout, log: config.Log, tracer: tracer,
			encoder: resultEncoder{discardResults: config.DiscardResults, routes: &w.routes, tracer: tracer},
		})
	}
	return w
}

// setWriter makes the worker write its results to Config.Sink. Call it before run.
func (w *worker) setWriter(writer *sink.Writer) {
	w.mu.Lock() // The admin server may already be calling getStats.
	defer w.mu.Unlock()
	w.sinkQueue = newSinkQueue(w, writer)
	for _, s := range w.slots {
		s.encoder.writer = writer
	}
}

// update calls change with mu held, and then flushes the pending actions.
func (w *worker) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.now = time.Now()
	change()
	w.flushPendingActions()
}

// flushPendingActions wakes a slot, grants credit and sends outcomes, where each is due.
func (w *worker) flushPendingActions() {
	if w.idleSlotCount > 0 && w.mayStartJob() {
		w.workAvailable.Signal() // The woken slot also calls flushPendingActions, which wakes the next slot.
	}

	load := flowcontrol.Load{
		Allowed: w.getAllowedCalls(), Running: w.runningCount, Ready: w.jobs.ReadyCount(), Following: w.jobs.FollowerCount(),
	}
	for _, c := range w.connections {
		load.Unsettled += c.unsettledCount
	}
	targetCredit, sinkFull := w.estimator.TargetCredit(load)
	w.sinkFull = sinkFull || w.resultBytes >= w.config.maxBytes()
	minGrant, isolated := w.estimator.MinGrant(load.Allowed), w.jobs.IsolatedConnection()
	for _, c := range w.connections {
		if targetCredit-c.credit >= minGrant && !w.draining && !c.recalling && (isolated == nil || isolated == c.jobs) {
			c.grantCredit(targetCredit-c.credit, &w.config)
		}
		if c.isSettleDue(w.now) {
			c.sendSettle(w.buildVitals(), w.now, w.log)
		}
	}
}

func (w *worker) getAllowedCalls() int {
	if w.resultBytes >= w.config.maxBytes() {
		return 0
	}
	return w.limit.Allowed(w.now, w.runningCount)
}

func (w *worker) mayStartJob() bool {
	isolated := w.jobs.IsolatedConnection()
	if isolated != nil && slices.ContainsFunc(w.connections, func(c *connection) bool { return c.jobs != isolated && !c.isDrained() }) {
		return false
	}
	return w.jobs.ReadyCount() > 0 && w.runningCount < w.getAllowedCalls()
}

// runTimerLoop does the work that no event triggers: it fails overdue calls and recalls
// excess prefetch. Each update also starts any probe, and sends any vitals, that are due.
func (w *worker) runTimerLoop(ctx context.Context) {
	for ticks := time.Tick(timeoutCheckInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		w.update(func() {
			for _, s := range w.slots {
				w.failOverdueCall(s)
			}
			_, wait := w.sinkQueue.getBacklog(w.now)
			w.estimator.ObservePendingAck(wait)
			if w.hasExcessPrefetch() {
				w.estimator.ObserveCalls(1, maxQueueTime) // A call that hangs yields no duration sample.
				w.recallAllJobs()
			}
		})
	}
}

// hasExcessPrefetch reports whether jobs were requested for a call rate that the
// handler no longer achieves. Another worker may be able to run them.
func (w *worker) hasExcessPrefetch() bool {
	count, wait := w.jobs.GetNewJobBacklog(w.now)
	return wait > maxQueueTime && !w.sinkFull && count > w.limit.Value()*max(len(w.connections)-1, 0)
}

// getStats holds mu without running the pending actions.
func (w *worker) getStats() metrics.WorkerStats {
	w.mu.Lock()
	defer w.mu.Unlock()
	stats := w.totals
	stats.Slots, stats.Limit, stats.Running = w.config.Concurrency, w.limit.Value(), w.runningCount
	stats.Stages = len(w.connections)
	stats.Unwritten, _ = w.sinkQueue.getBacklog(w.now)
	for _, c := range w.connections {
		stats.Credit += c.credit
		stats.Queued += c.jobs.RecordCount()
	}
	for _, s := range w.slots {
		// RecordCount includes the records that are running.
		if s.group.job != nil && !s.group.connection.closed {
			stats.Queued -= len(s.group.delivery.Records)
		}
	}
	return stats
}
