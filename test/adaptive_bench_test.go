package test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/testutil/e2e"
)

// BenchmarkAdaptive changes a service's capacity from 8 to 32 to 4, for 25 s each. For each capacity
// it reports the end of the first 2 s window with 90% utilization and a median latency under twice
// callTime, and the utilization and latency from 15 s on.
func BenchmarkAdaptive(b *testing.B) {
	const callTime, phase, warmUp, window = 50 * time.Millisecond, 25 * time.Second, 15 * time.Second, 2 * time.Second
	for b.Loop() {
		p := e2e.New(b, 4)
		service := newQueueingService(8, callTime)
		p.Service.SetHandler(service.handle)
		p.Produce(30_000, 1000)
		worker := p.StartWorker(p.StartStage(), 128, "--adaptive")
		p.WaitForCalls(1)

		for _, capacity := range []int{8, 32, 4} {
			service.setCapacity(capacity)
			start := time.Now()
			time.Sleep(phase)
			calls := p.Service.Calls()
			measureWindow := func(from, to time.Duration) (utilization, latency float64) {
				var durations []time.Duration
				for _, call := range calls {
					if elapsed := call.End.Sub(start); elapsed >= from && elapsed < to {
						durations = append(durations, call.End.Sub(call.Start))
					}
				}
				if slices.Sort(durations); len(durations) == 0 {
					return 0, 0
				}
				return float64(len(durations)) * callTime.Seconds() / (to - from).Seconds() / float64(capacity),
					float64(durations[len(durations)/2]) / float64(callTime)
			}

			convergenceTime := window
			for ; convergenceTime < phase; convergenceTime += 250 * time.Millisecond {
				if utilization, latency := measureWindow(convergenceTime-window, convergenceTime); utilization >= 0.9 && latency < 2 {
					break
				}
			}
			utilization, latency := measureWindow(warmUp, phase)
			b.ReportMetric(convergenceTime.Seconds(), fmt.Sprint("s-to-90-percent@", capacity))
			b.ReportMetric(100*utilization, fmt.Sprint("percent-of-capacity@", capacity))
			b.ReportMetric(latency, fmt.Sprint("median/unloaded@", capacity))
		}
		worker.Stop()
	}
	b.ReportMetric(0, "ns/op")
}
