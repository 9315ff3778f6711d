package test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestRecordsFlowThroughASlowBroker(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	for _, delay := range []time.Duration{300 * time.Millisecond, time.Second} {
		for name, flags := range map[string][]string{"worker": nil, "stage": nil, "exactly-once": {"--exactly-once"}} {
			t.Run(fmt.Sprint(delay, " ", name), func(t *testing.T) {
				t.Parallel()
				broker, clientSettings := testkafka.StartSlowFake(t, func() time.Duration { return delay })
				configFlag := writeKafkaConfig(t, clientSettings)
				p := e2e.NewWithBroker(t, broker, 4)
				p.StageWrites = name != "worker"
				p.Service.SetHandler(audit.Delay(250 * time.Millisecond))
				p.Produce(200, 50)
				stage := p.StartStage(append(flags, configFlag)...)
				p.StartWorker(stage, 4, configFlag)

				waitUntilFinishedDespiteSlowBroker(t, stage, 200)
				stage.Stop()
				calls := p.DrainAndCheckStrict().Calls
				// A slot that waited for each write would make under one call per second with the longer delay.
				// Only the fastest window counts, since a loaded machine slows the others.
				const windowCallCount = 40
				fastestWindow := time.Hour
				for i, call := range calls[windowCallCount:] {
					fastestWindow = min(fastestWindow, call.Start.Sub(calls[i].Start))
				}
				if fastestWindow > 8*time.Second {
					t.Errorf("the fastest %d calls took %v; expected at most 8s, and 2.5s with every slot busy", windowCallCount, fastestWindow)
				}
			})
		}
	}
}

// With a slow broker the stage joins before its topic checks end.
func TestStageLeavesItsGroupWhenASlowTopicCheckFails(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	broker, clientSettings := testkafka.StartSlowFake(t, func() time.Duration { return 300 * time.Millisecond })
	p := e2e.NewWithBroker(t, broker, 2)
	p.Produce(10, 10)
	fault := broker.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.TopicAuthorizationFailed, Count: -1})
	stage := p.StartStage(writeKafkaConfig(t, clientSettings))
	p.StartWorker(stage, 4)
	stage.WaitForLogLine("left the group")
	stage.WaitForState(status.KafkaDown)
	e2e.WaitUntil(t, "an empty group", func() bool {
		group := broker.Fake.GroupInfo(p.Group)
		return group == nil || len(group.Members) == 0
	})
	if callCount := p.Service.CountCalls(nil); callCount != 0 {
		t.Errorf("%d calls without a dead-letter topic; expected none", callCount)
	}
	fault.Remove()
	p.DrainAndCheckStrict()
}

func TestSecondStageStandsByWithASlowBroker(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	broker, clientSettings := testkafka.StartSlowFake(t, func() time.Duration { return 300 * time.Millisecond })
	configFlag := writeKafkaConfig(t, clientSettings)
	p := e2e.NewWithBroker(t, broker, 1)
	p.Produce(10, 10)
	first := p.StartStage(configFlag)
	p.StartWorker(first, 4)
	p.WaitForZeroLag()
	second := p.StartStage(configFlag)
	p.StartWorker(second, 4)
	second.WaitForState(status.Idle)
	first.Stop()
	p.Produce(10, 10)
	p.DrainAndCheckStrict()
}

func TestRecordsKeepFlowingWhenTheBrokerBecomesSlow(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	for name, flags := range map[string][]string{"worker": nil, "static": {"--instance-id", "a"}, "exactly-once": {"--exactly-once"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var delay atomic.Int64
			broker, clientSettings := testkafka.StartSlowFake(t, func() time.Duration { return time.Duration(delay.Load()) })
			configFlag := writeKafkaConfig(t, clientSettings)
			p := e2e.NewWithBroker(t, broker, 4)
			p.StageWrites = name == "exactly-once"
			p.Service.SetHandler(audit.Delay(250 * time.Millisecond))
			p.Produce(200, 50)
			stage := p.StartStage(append(flags, configFlag)...)
			p.StartWorker(stage, 4, configFlag)
			p.WaitForCalls(20)
			delay.Store(int64(time.Second))
			waitUntilFinishedDespiteSlowBroker(t, stage, 200)
			p.DrainAndCheckStrict()
		})
	}
}

// waitUntilFinishedDespiteSlowBroker waits until recordCount records are finished. The status must
// warn of a slow broker, and never have the state kafka-down.
func waitUntilFinishedDespiteSlowBroker(t *testing.T, stage *e2e.Stage, recordCount int64) {
	t.Helper()
	report := stage.WaitForStatus("all records to finish", func(r status.Report) bool {
		if r.State == status.KafkaDown {
			t.Fatalf("the state is %s, with reason %s; expected a state other than kafka-down", r.State, r.Reason)
		}
		return r.Finished >= recordCount
	})
	if warnings := strings.Join(report.Warnings, " "); !strings.Contains(warnings, "Kafka is slow") {
		t.Errorf("warnings are %q; expected one that Kafka is slow", warnings)
	}
}
