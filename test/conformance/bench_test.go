package conformance

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
)

func BenchmarkJavaWorker(b *testing.B) {
	benchmarkUtilization(b, buildJavaCommand(b, "java", "testdata/Timed.java"))
}

func BenchmarkPythonWorker(b *testing.B) {
	benchmarkUtilization(b, []string{getPythonCommand(b)[0], "testdata/timed.py"})
}

// benchmarkUtilization reports a worker's utilization of a 10 ms handler, with evenly
// distributed keys and a cold start. Utilization is the sum of the call durations divided by the
// concurrency, over the time from the first call's start to the last call's end.
func benchmarkUtilization(b *testing.B, commandLine []string) {
	for _, concurrency := range []int{1, 8, 32} {
		b.Run(fmt.Sprint("concurrency=", concurrency), func(b *testing.B) {
			var idealTime, elapsed float64
			for b.Loop() {
				f := newFixture(b)
				f.Produce(1500*concurrency, 1000)
				stage := f.StartStage()
				worker := f.startWorkerCommand(commandLine, stage, fmt.Sprint("WEIR_CONCURRENCY=", concurrency))
				f.WaitForZeroLag()
				worker.Kill()
				stage.Kill()

				type call struct{ start, end int64 }
				var calls []call
				for _, result := range f.Kafka.ReadAll(f.Sink) {
					var c call
					_, err := fmt.Sscan(string(result.Value), &c.start, &c.end)
					requireNoError(b, err)
					calls = append(calls, c)
					idealTime += float64(c.end-c.start) / float64(concurrency)
				}
				first := slices.MinFunc(calls, func(a, b call) int { return cmp.Compare(a.start, b.start) })
				last := slices.MaxFunc(calls, func(a, b call) int { return cmp.Compare(a.end, b.end) })
				elapsed += float64(last.end - first.start)
			}
			b.ReportMetric(100*idealTime/elapsed, "%-of-limit")
			b.ReportMetric(0, "ns/op")
		})
	}
}
