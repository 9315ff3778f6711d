package test

import (
	"slices"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestEachSourceTopicHasItsSink(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	for name, template := range map[string]string{"worker": "", "stage": "processor1:\n  sink: ROUTES", "exactly once": "exactly-once: true"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			// Only refunded has a limit that the large value exceeds.
			refunds, refunded := p.Kafka.NewTopic(1), p.Kafka.NewTopic(1, "max.message.bytes=2000")
			largeValue := strings.Repeat("x", 5000)
			p.Kafka.ProduceValues(p.Source, largeValue)
			p.Kafka.ProduceValues(refunds, "refund", largeValue)
			routes := refunds + "=" + refunded + "," + p.Sink
			process := e2e.Start(t, "processor2", "standalone", "--config", writePipelineConfig(t, p, strings.Replace(template, "ROUTES", routes, 1)),
				"--topic", p.Source+","+refunds, "--sink", routes, "--http=", "--simulate", "0")
			p.WaitForZeroLag()
			e2e.WaitUntil(t, "the lag of refunds to reach 0", func() bool { return p.Kafka.FetchLag(p.Group, refunds) == 0 })
			process.Stop()
			for topic, expected := range map[string]string{p.Sink: largeValue, refunded: "refund", refunds + "-dlt": largeValue} {
				if actual := testkafka.GetValues(p.Kafka.ReadAll(topic)); !slices.Equal(actual, []string{expected}) {
					t.Errorf("%s has %.20q, expected %.20q", topic, actual, expected)
				}
			}
		})
	}
}

func TestWorkerWithoutSinkForTopicIsRefused(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 1)
	worker := p.StartWorker(p.StartStage(), 1, "--sink", "other="+p.Sink)
	if status := worker.WaitForExit(); status != 2 || len(worker.Logs("--topic "+p.Source+" have no destination")) != 1 {
		t.Errorf("exit status = %d, expected 2 and an error that names %s", status, p.Source)
	}
}
