// Package metrics defines the Prometheus metrics of the stage, the worker and their Kafka clients.
package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/plugin/kprom"
)

// NewKafkaHook returns a hook that adds franz-go's metrics to registry, as weir_kafka_*.
// Any number of clients may share the hook; their metrics are summed.
func NewKafkaHook(registry *prometheus.Registry) kgo.Hook {
	metrics := kprom.NewMetrics("weir", kprom.Subsystem("kafka"), kprom.Registerer(withoutGauges{registry}),
		kprom.FetchAndProduceDetail(kprom.ByTopic, kprom.Records, kprom.UncompressedBytes),
		kprom.Histograms(kprom.RequestThrottled))
	return &sharedMetrics{Metrics: metrics}
}

// sharedMetrics stops kprom from registering its metrics for every new client,
// which panics, and from removing them when any one closes.
type sharedMetrics struct {
	*kprom.Metrics
	register sync.Once
}

func (m *sharedMetrics) OnNewClient(client *kgo.Client) {
	m.register.Do(func() { m.Metrics.OnNewClient(client) })
}

func (*sharedMetrics) OnClientClosed(*kgo.Client) {}

// withoutGauges leaves out kprom's buffer gauges, which would describe only the
// first client. They are its only collectors that are a single metric.
type withoutGauges struct{ prometheus.Registerer }

func (r withoutGauges) MustRegister(collectors ...prometheus.Collector) {
	for _, c := range collectors {
		if _, isSingleMetric := c.(prometheus.Metric); !isSingleMetric {
			r.Registerer.MustRegister(c)
		}
	}
}
