package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// writePipelineConfig returns the path of a --config file for p, which ends with extraLines.
func writePipelineConfig(t *testing.T, p *e2e.Pipeline, extraLines string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "weir.yaml")
	content := fmt.Sprintf("brokers: %s\ntopic: %s\ngroup: %s\nsink: %s\nhttp: %s\nconcurrency: 4\nlog-format: json\nadmin: %s\n%s",
		p.Kafka.Address(), p.Source, p.Group, p.Sink, p.Service.URL("local"), e2e.FindFreeAddress(t), extraLines)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestStandaloneDrainsWithoutDuplicates(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	for _, extraLines := range []string{"", "exactly-once: true"} {
		t.Run(extraLines, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 2)
			p.Service.SetHandler(audit.Delay(30 * time.Millisecond))
			p.Produce(100, 10)
			path := writePipelineConfig(t, p, extraLines)
			first := e2e.Start(t, "processor2", "standalone", "--config", path)
			listening := first.WaitForLogLine("listening")
			if address := listening.Field("link"); address != "" {
				t.Errorf("workers can connect to %s without --listen", address)
			}
			p.WaitForCalls(10)
			metrics, err := proc.Get(t.Context(), listening.Field("admin"), "/metrics")
			for _, name := range []string{"weir_worker_slots 4", "weir_kafka_", "weir_stage_"} {
				if !strings.Contains(string(metrics), name) {
					t.Errorf("/metrics has no %s (error: %v)", name, err)
				}
			}
			first.Stop()
			second := e2e.Start(t, "processor2", "standalone", "--config", path)
			p.WaitForZeroLag()
			second.Stop()
			if calls, results := p.Service.CountCalls(nil), len(p.Kafka.ReadAll(p.Sink)); calls != 100 || results != 100 {
				t.Errorf("got %d calls and %d results, expected 100 of each", calls, results)
			}
		})
	}
}

func TestOneConfigFileServesEveryCommand(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	for _, stageCommand := range [][]string{{"processor1"}, {"processor2", "standalone"}} {
		t.Run(stageCommand[0], func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			config := "--config=" + writePipelineConfig(t, p, "listen: "+e2e.FindFreeAddress(t)+"\nsourceproducer:\n  count: 20\n  rate: 0")
			stage := e2e.Start(t, stageCommand[0], append(stageCommand[1:], config)...)
			e2e.Start(t, "processor2", config, "--name", "remote").WaitForLogLine(`"connected"`)
			e2e.Start(t, "sourceproducer", config)
			p.Kafka.WaitForRecords(p.Sink, 20)
			if status := e2e.Start(t, "processor1", "status", config); status.WaitForExit() != 0 || !strings.Contains(status.Stdout(), p.Group) {
				t.Errorf("status printed %q, expected group %s", status.Stdout(), p.Group)
			}
			stage.Stop()
		})
	}
}
