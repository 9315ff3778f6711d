package consumer

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestLatencyRiseIsDetectedBeforeTheEstimateFollows(t *testing.T) {
	var latency BrokerLatency
	observe := func(duration time.Duration) {
		latency.OnBrokerE2E(kgo.BrokerMetadata{}, kmsg.Metadata.Int16(), kgo.BrokerE2E{ReadWait: duration})
	}
	start := time.Now().Add(-time.Second)
	observe(time.Millisecond)
	if latency.hasRisenSince(start, time.Millisecond) {
		t.Error("a response in 1ms counts as a rise from 1ms")
	}
	observe(time.Second)
	if estimate := latency.Estimate(); estimate != time.Millisecond || !latency.hasRisenSince(start, estimate) {
		t.Errorf("the estimate is %v; expected 1ms, and a response in 1s to count as a rise", estimate)
	}
	if latency.hasRisenSince(time.Now().Add(time.Second), time.Millisecond) {
		t.Error("a response before the start counts as a rise")
	}
}
