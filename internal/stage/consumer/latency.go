package consumer

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// slowBrokerLatency is the response time from which status warns that Kafka is slow.
const slowBrokerLatency = 200 * time.Millisecond

// BrokerLatency estimates the brokers' response time, so that timeouts can
// distinguish a slow broker from one that is down. It is safe for concurrent use.
type BrokerLatency struct {
	mu           sync.Mutex
	samples      [4]time.Duration
	sampleCount  int
	lastSampleAt time.Time
	minSample    atomic.Int64
}

// OnBrokerE2E implements kgo.HookBrokerE2E. It samples only requests that a broker
// answers without waiting for records, replicas or other group members.
func (l *BrokerLatency) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, request kgo.BrokerE2E) {
	sampledKeys := []kmsg.Key{kmsg.ApiVersions, kmsg.Metadata, kmsg.Heartbeat, kmsg.ListOffsets}
	if request.Err() != nil || !slices.Contains(sampledKeys, kmsg.Key(key)) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.samples[l.sampleCount%len(l.samples)] = request.ReadWait + request.TimeToRead
	l.sampleCount++
	l.lastSampleAt = time.Now()
	l.minSample.Store(int64(slices.Min(l.samples[:min(l.sampleCount, len(l.samples))])))
}

// Estimate returns the minimum of the latest samples, which excludes queueing on a
// connection and single delays. It returns 0 before the first sample.
func (l *BrokerLatency) Estimate() time.Duration { return time.Duration(l.minSample.Load()) }

// IsHigh reports whether the estimate has reached slowBrokerLatency.
func (l *BrokerLatency) IsHigh() bool { return l.Estimate() >= slowBrokerLatency }

// hasRisenSince reports whether a broker has responded since start, and much more slowly
// than previous, the Estimate at that time.
func (l *BrokerLatency) hasRisenSince(start time.Time, previous time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastSampleAt.After(start) && slices.Max(l.samples[:]) > 2*previous+slowBrokerLatency
}

// extendTimeout adds to timeout the round trips of one request on a new connection:
// API versions, authentication, metadata, finding the coordinator and the request.
func (l *BrokerLatency) extendTimeout(timeout time.Duration) time.Duration {
	const roundTrips = 8
	return timeout + roundTrips*l.Estimate()
}
