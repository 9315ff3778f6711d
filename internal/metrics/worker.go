package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirbridge/weir/internal/status"
)

// WorkerStats is a snapshot of a worker's gauges and counters. workerMetrics documents the
// fields.
type WorkerStats struct {
	Slots, Limit, Running, Queued, Credit, Stages, Unwritten int
	Done, Rejected, Unavailable, Failed, Returned            int64
	Calls                                                    status.Histogram
}

// NewWorkerCollector returns the weir_worker_* collector. It calls getStats once per scrape.
func NewWorkerCollector(getStats func() WorkerStats) prometheus.Collector {
	return newCollector(workerMetrics, func() *WorkerStats { return new(getStats()) })
}

var workerMetrics = []metric[*WorkerStats]{
	newUnlabeledMetric(gauge, "weir_worker_slots", "The value of --concurrency.", func(w *WorkerStats) int { return w.Slots }),
	newUnlabeledMetric(gauge, "weir_worker_limit", "Current concurrency limit. 0 while the circuit breaker is open.", func(w *WorkerStats) int { return w.Limit }),
	newUnlabeledMetric(gauge, "weir_worker_running_calls", "Handler calls in progress.", func(w *WorkerStats) int { return w.Running }),
	newUnlabeledMetric(gauge, "weir_worker_queued_records", "Records received and not yet started.", func(w *WorkerStats) int { return w.Queued }),
	newUnlabeledMetric(gauge, "weir_worker_credit", "Deliveries requested and not yet received.", func(w *WorkerStats) int { return w.Credit }),
	newUnlabeledMetric(gauge, "weir_worker_stages", "Connected stages.", func(w *WorkerStats) int { return w.Stages }),
	newUnlabeledMetric(gauge, "weir_worker_unwritten_records", "Results that Kafka has not acknowledged.", func(w *WorkerStats) int { return w.Unwritten }),
	newOutcomeMetric("weir_worker_outcomes_total", "Outcomes of records, counted before results are written", func(w *WorkerStats) outcomeCounts {
		return outcomeCounts{w.Done, w.Rejected, w.Unavailable, w.Failed, w.Returned}
	}),
	{
		name: "weir_worker_call_duration_seconds", kind: histogram, help: "Duration of every handler call that returned or timed out on a live connection. A batch is one call; calls under 100 microseconds are timed in groups.",
		read: func(w *WorkerStats, s seriesWriter) { s.addHistogram(&w.Calls) },
	},
}
