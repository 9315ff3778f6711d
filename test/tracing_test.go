package test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

func TestTraceparentReachesTheHandlerAndTheResult(t *testing.T) {
	t.Parallel()
	const trace, parent = "00-0af7651916cd43dd8448eb211c80319c-", "b7ad6b7169203331-01"
	forEachWriter(t, 1, func(t *testing.T, p *e2e.Pipeline, flags ...string) {
		stage := p.StartStage(flags...)
		processRecord := func(n int) string {
			p.Kafka.Produce(p.Source, &kgo.Record{Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "traceparent", Value: []byte(trace + parent)}}})
			result := string(audit.GetHeader(p.Kafka.WaitForRecords(p.Sink, n+1)[n], "traceparent"))
			if call := p.Service.Calls()[n].Header.Get("Traceparent"); call != result {
				t.Errorf("the handler received traceparent %q, and the result has %q; expected equal values", call, result)
			}
			return result
		}

		untracedWorker := p.StartWorker(stage, 1)
		if got := processRecord(0); got != trace+parent {
			t.Errorf("with tracing off, the result has traceparent %q; expected the source record's", got)
		}
		untracedWorker.Stop()
		startTracedWorker(t, p, stage)
		if got := processRecord(1); !strings.HasPrefix(got, trace) || got == trace+parent {
			t.Errorf("with tracing on, the result has %q; expected a new span of the same trace", got)
		}
	})
}

func startTracedWorker(t *testing.T, p *e2e.Pipeline, stage *e2e.Stage) {
	collector := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(collector.Close)
	args := []string{"--stage", stage.ListenAddress, "--brokers", p.Kafka.Address(), "--http", p.Service.URL("traced")}
	if !p.StageWrites {
		args = append(args, "--sink", p.Sink)
	}
	e2e.StartSpec(t, proc.Spec{
		Name: "traced", Path: e2e.BuildCommand(t, "processor2"), Args: args,
		Env: []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL, "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"},
	})
}
