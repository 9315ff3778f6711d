package admin

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/metrics"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

const (
	alertsFile  = "../../infra/prometheus/alerts.yml"
	grafanaFile = "../../infra/grafana/weir.json"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// scrapeMetrics returns the metrics of a stage and of a worker. The stage's Kafka hook has
// been used by two closed producers and one consumer.
func scrapeMetrics(t *testing.T) (stage, worker string) {
	t.Helper()
	registry := prometheus.NewRegistry()
	hook := metrics.NewKafkaHook(registry)
	broker := testkafka.StartFake(t)
	topic := broker.NewTopic(1)
	for range 2 {
		producer := broker.NewClient(kgo.WithHooks(hook))
		if err := producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte("v")}).FirstErr(); err != nil {
			t.Fatal(err)
		}
		producer.Close()
	}
	broker.NewClient(kgo.WithHooks(hook), kgo.ConsumeTopics(topic)).PollFetches(t.Context())

	var calls status.Histogram
	calls.Observe(100 * time.Millisecond)
	calls.Observe(time.Second)
	source := &fakeStage{snapshot: status.Snapshot{Lag: 7, Calls: calls, Partitions: []status.Partition{{Topic: "orders", Partition: 3, Lag: 7}}}}
	stageURL, _ := startServer(t, loopbackAddress, source.newServeFunc(Config{Registry: registry}))
	workerURL, _ := startServer(t, loopbackAddress, func(ctx context.Context, l net.Listener) error {
		return ServeWorker(ctx, l, func() metrics.WorkerStats { return metrics.WorkerStats{Limit: 4, Failed: 2} }, Config{})
	})
	_, stage = sendRequest(t, stageURL, "GET /metrics", "")
	_, worker = sendRequest(t, workerURL, "GET /metrics", "")
	return stage, worker
}

func TestMetricsMatchTheSnapshot(t *testing.T) {
	t.Parallel()
	stage, worker := scrapeMetrics(t)
	for _, expected := range []string{
		`weir_stage_lag_records 7`, `weir_stage_partition_lag_records{partition="3",topic="orders"} 7`,
		`weir_stage_state{state="no-worker"} 1`, `weir_stage_state{state="flowing"} 0`,
		`weir_stage_call_duration_seconds_bucket{le="0.065536"} 0`, `weir_stage_call_duration_seconds_bucket{le="0.131072"} 1`,
		`weir_stage_call_duration_seconds_sum 1.1`, `weir_worker_limit 4`, `weir_worker_outcomes_total{outcome="failed"} 2`,
	} {
		if !strings.Contains(stage+worker, expected+"\n") {
			t.Errorf("the metrics do not contain the line %s", expected)
		}
	}
	if !regexp.MustCompile(`weir_kafka_produce_records_total{.*} 2\n`).MatchString(stage) || strings.Contains(stage, "weir_kafka_buffered") {
		t.Errorf("expected the sum over both closed producers, and no per-client buffer gauge:\n%s", stage)
	}
}

func TestQueriesUseExportedMetrics(t *testing.T) {
	t.Parallel()
	stage, worker := scrapeMetrics(t)
	for _, file := range []string{alertsFile, grafanaFile} {
		names := regexp.MustCompile(`weir_\w+`).FindAllString(readFile(t, file), -1)
		if len(names) == 0 {
			t.Errorf("%s has no queries", file)
		}
		for _, name := range names {
			if !regexp.MustCompile(`\n` + name + `[{ ]`).MatchString(stage + worker) {
				t.Errorf("%s uses %s, which is not exported", file, name)
			}
		}
	}
	for _, match := range regexp.MustCompile(`state=~?"(.*?)"`).FindAllStringSubmatch(readFile(t, alertsFile), -1) {
		for state := range strings.SplitSeq(match[1], "|") {
			if !strings.Contains(stage, `weir_stage_state{state="`+state+`"}`) {
				t.Errorf("an alert matches the unknown state %s", state)
			}
		}
	}
}

func runPromtool(t *testing.T, args ...string) {
	t.Helper()
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("promtool is not installed")
	}
	if out, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput(); err != nil {
		t.Fatalf("promtool failed: %v\n%s", err, out)
	}
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	runPromtool(t, "test", "rules", "../../infra/prometheus/alerts_test.yml")
}

func TestGrafanaQueriesParse(t *testing.T) {
	t.Parallel()
	var rules strings.Builder
	rules.WriteString("groups:\n- name: grafana\n  rules:\n")
	for i, match := range regexp.MustCompile(`"expr": (".*")`).FindAllStringSubmatch(readFile(t, grafanaFile), -1) {
		fmt.Fprintf(&rules, "  - {record: query%d, expr: %s}\n", i, strings.ReplaceAll(match[1], "$__rate_interval", "1m"))
	}
	path := filepath.Join(t.TempDir(), "rules.yml")
	if err := os.WriteFile(path, []byte(rules.String()), 0o600); err != nil || !strings.Contains(rules.String(), "query0") {
		t.Fatalf("the rules file was not written, or has no query0 rule; WriteFile returned %v", err)
	}
	runPromtool(t, "check", "rules", path)
}

func TestEveryStateHasARunbookSectionAndAColour(t *testing.T) {
	for _, state := range status.States {
		if !strings.Contains(readFile(t, "../../docs/runbook.md"), "\n## "+string(state)+"\n") ||
			!strings.Contains(readFile(t, "web/assets/style.css"), `[data-state="`+string(state)+`"]`) {
			t.Errorf("state %s has no runbook section or no CSS rule", state)
		}
	}
}
