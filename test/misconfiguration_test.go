package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestFilterThatFailsForEveryRecordStopsTheFlow(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	const invalidCount = 30
	p := e2e.New(t, 1)
	produceGenerated(p, invalidCount, func(i int) (string, string) { return fmt.Sprint(i), "not JSON" })
	stage := p.StartStage("--filter", ".value.keep")
	p.StartWorker(stage, 4)
	stage.WaitForStatus("the limit of dead letters", func(r status.Report) bool { return r.DeadLettered >= 5 })
	waitForDiagnosis(t, stage, "has the cause filter", "processor1 skip")
	stage.WaitForStatus("the other records to wait", func(r status.Report) bool { return r.DeadLettered == 5 && r.Lag == invalidCount-5 })

	// A later record that the filter can read shows that the earlier ones are invalid.
	p.Kafka.Produce(p.Source, &kgo.Record{Value: []byte(`{"keep":false}`)})
	stage.WaitForStatus("the remaining dead letters", func(r status.Report) bool { return r.DeadLettered == invalidCount && r.Filtered == 1 })
}

func TestStandaloneSetsSoftMemoryLimit(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	process := e2e.Start(t, "processor2", "standalone", "--config", writePipelineConfig(t, e2e.New(t, 1), "buffer: 32MiB"))
	metrics, err := proc.Get(t.Context(), process.WaitForLogLine("listening").Field("admin"), "/metrics")
	if expected := fmt.Sprintf("\ngo_gc_gomemlimit_bytes %g\n", float64((48+48+192+4*4)<<20)); !strings.Contains(string(metrics), expected) {
		t.Errorf("/metrics has no %q (error: %v)", expected, err)
	}
}
