package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirbridge/weir/internal/status"
)

// A metric is computed from a value of type F at each scrape, so it has no per-record cost.
// docs/monitoring.md is generated from these definitions.
type metric[F any] struct {
	name, help string
	kind       metricType
	labels     []string
	read       func(F, seriesWriter)
}

type metricType string

const (
	gauge     metricType = "gauge"
	counter   metricType = "counter"
	histogram metricType = "histogram"
)

// newUnlabeledMetric defines a metric with a single series.
func newUnlabeledMetric[F any, N int | int64 | float64](kind metricType, name, help string, read func(F) N) metric[F] {
	return metric[F]{name: name, help: help, kind: kind, read: func(input F, s seriesWriter) { s.add(float64(read(input))) }}
}

// A seriesWriter emits the series of one metric.
type seriesWriter struct {
	desc *prometheus.Desc
	kind metricType
	out  chan<- prometheus.Metric
}

func (s seriesWriter) add(value float64, labels ...string) {
	valueType := prometheus.GaugeValue
	if s.kind == counter {
		valueType = prometheus.CounterValue
	}
	s.out <- prometheus.MustNewConstMetric(s.desc, valueType, value, labels...)
}

// addHistogram emits h with bucket bounds that double from 128 µs to 134 s, at which h's
// counts are exact.
func (s seriesWriter) addHistogram(h *status.Histogram) {
	buckets := map[float64]uint64{}
	for bound := 128 * time.Microsecond; bound < 3*time.Minute; bound *= 2 {
		buckets[float64(bound)/float64(time.Second)] = h.CountUpTo(bound)
	}
	s.out <- prometheus.MustNewConstHistogram(s.desc, h.Count(), h.Sum.Seconds(), buckets)
}

func newCollector[F any](metrics []metric[F], input func() F) prometheus.Collector {
	descs := make([]*prometheus.Desc, len(metrics))
	for i, m := range metrics {
		descs[i] = prometheus.NewDesc(m.name, m.help, m.labels, nil)
	}
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		current := input()
		for i, m := range metrics {
			m.read(current, seriesWriter{desc: descs[i], kind: m.kind, out: out})
		}
	})
}

type outcomeCounts struct{ done, rejected, unavailable, failed, returned int64 }

func newOutcomeMetric[F any](name, help string, read func(F) outcomeCounts) metric[F] {
	help += ": done, rejected, unavailable, failed or returned."
	return metric[F]{name: name, help: help, kind: counter, labels: []string{"outcome"}, read: func(input F, s seriesWriter) {
		o := read(input)
		s.add(float64(o.done), "done")
		s.add(float64(o.rejected), "rejected")
		s.add(float64(o.unavailable), "unavailable")
		s.add(float64(o.failed), "failed")
		s.add(float64(o.returned), "returned")
	}}
}
