package test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

func TestStatusNamesThePartitionUnderPartitionOrder(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Service.SetHandler(audit.Delay(600 * time.Millisecond))
	p.Produce(200, 200)
	stage := p.StartStage("--order", "partition")
	p.StartWorker(stage, 4)
	report := stage.WaitForStatus("an ordering bottleneck", func(r status.Report) bool { return r.Bottleneck == status.AtKey })
	if expected := "partition " + p.Source + ":0"; !strings.Contains(report.Advice, expected) {
		t.Errorf("the advice is %q; expected it to name %s", report.Advice, expected)
	}
}

// encoding/json cannot marshal a time.Time outside years 0 to 9999. A producer that writes
// microseconds instead of milliseconds creates such timestamps.
func TestStatusAndDeadLetterListAcceptAnyRecordTimestamp(t *testing.T) {
	t.Parallel()
	pipeline := e2e.New(t, 1, "message.timestamp.after.max.ms=9223372036854775807")
	stage := pipeline.StartStage()
	pipeline.Kafka.Produce(pipeline.Source, &kgo.Record{Value: []byte("v"), Timestamp: time.UnixMilli(time.Now().UnixMicro())})
	e2e.Start(t, "processor2", "--stage", stage.ListenAddress, "--exec", "exit 65", "--discard-results")

	runJSON := func(args ...string) {
		t.Helper()
		process := e2e.Start(t, "processor1", args...)
		if exitCode := process.WaitForExit(); exitCode != 0 || !json.Valid([]byte(process.Stdout())) || !strings.Contains(process.Stdout(), pipeline.Source+":0:0") {
			t.Errorf("%q exited with status %d and printed %s; expected status 0 and valid JSON", args, exitCode, process.Stdout())
		}
	}
	stage.WaitForStatus("a dead letter", func(report status.Report) bool { return report.DeadLettered == 1 })
	runJSON("status", "--json", "--admin", stage.AdminAddress)
	runJSON("dlt", "list", "--json", "--topic", pipeline.Source, "--brokers", pipeline.Kafka.Address())
}

// A statusFixture is an idle pipeline with one worker of 4 slots that has finished 20 records.
type statusFixture struct {
	*e2e.Pipeline
	t      *testing.T
	stage  *e2e.Stage
	worker *e2e.Worker
}

var baselineHandler = audit.Delay(20 * time.Millisecond)

func newStatusFixture(t *testing.T, kafka *testkafka.Broker, stageFlags ...string) *statusFixture {
	s := &statusFixture{Pipeline: e2e.NewWithBroker(t, kafka, 4), t: t}
	s.Service.SetHandler(baselineHandler)
	s.Produce(20, 20)
	s.stage = s.StartStage(stageFlags...)
	s.worker = s.StartWorker(s.stage, 4)
	s.stage.WaitForStatus("the first records", func(r status.Report) bool { return r.Finished == 20 && r.State == status.Idle })
	return s
}

// waitForReason waits until the stage reports state with a reason that contains substrings. The
// tests of internal/status bound the delay, on a fake clock.
func waitForReason(t *testing.T, stage *e2e.Stage, state status.State, substrings ...string) {
	t.Helper()
	report := stage.WaitForStatus(fmt.Sprintf("the state %s, with %q in the reason", state, substrings), func(r status.Report) bool {
		return r.State == state && containsAll(r.Reason, substrings...)
	})
	if !state.Healthy() && report.Advice == "" {
		t.Errorf("state %s has no advice", state)
	}
}

// produceUntilFirstCall produces records, and waits for a call for one of them.
func (s *statusFixture) produceUntilFirstCall(records int) {
	before := s.Service.CountCalls(nil)
	s.Produce(records, 20)
	s.WaitForCalls(before + 1)
}

// produceUntilReason waits for a state that lasts only while records arrive. It produces recordCount
// records whenever the stage has finished all earlier ones.
func (s *statusFixture) produceUntilReason(recordCount int, state status.State, substring string) {
	s.t.Helper()
	var expectedCount int64
	s.stage.WaitForStatus(fmt.Sprintf("the state %s, with %q in the reason", state, substring), func(r status.Report) bool {
		if r.State == state && strings.Contains(r.Reason, substring) && (state.Healthy() || r.Advice != "") {
			return true
		}
		if r.Finished >= expectedCount {
			expectedCount = r.Finished + int64(recordCount)
			s.Produce(recordCount, 20)
		}
		return false
	})
}

// assertStallEnded checks that the stage becomes idle, and that its status and log record a stall of
// state, with no dead letter.
func (s *statusFixture) assertStallEnded(state status.State) {
	s.t.Helper()
	s.waitForStallEnd(state)
	assertDeadLetters(s.t, s.DrainAndCheck(), nil)
}

func (s *statusFixture) waitForStallEnd(state status.State) {
	s.t.Helper()
	s.WaitForZeroLag()
	report := s.stage.WaitForState(status.Idle)
	// A loaded machine causes stalls of its own. The tests of internal/status check that one cause is one stall.
	if report.StallCounts[state] == 0 || report.Stalls[0].Ongoing {
		s.t.Errorf("expected an ended stall of %s: %+v", state, report.Stalls)
	}
	s.stage.WaitForLogLine(`"msg":"stall started","state":"` + string(state))
	s.stage.WaitForLogLine(`"msg":"stall ended","state":"` + string(state))
}

func testFlowingState(t *testing.T) {
	s := newStatusFixture(t, testkafka.Start(t))
	s.produceUntilReason(4, status.Flowing, "Flowing")
	s.stage.WaitForState(status.Idle)
}

func testIdleState(t *testing.T) {
	s := newStatusFixture(t, testkafka.Start(t))
	s.produceUntilReason(4, status.Flowing, "Flowing")
	s.WaitForZeroLag()
	waitForReason(t, s.stage, status.Idle, "4 slots")
	s.produceUntilReason(4, status.Flowing, "Flowing")
}

func testNoWorkerState(t *testing.T) {
	s := newStatusFixture(t, testkafka.Start(t))
	blockCalls(s.Pipeline)
	s.produceUntilFirstCall(40)
	s.worker.Kill()
	s.Service.SetHandler(baselineHandler)
	waitForReason(t, s.stage, status.NoWorker, "none is connected")
	s.StartWorker(s.stage, 16)
	s.assertStallEnded(status.NoWorker)
}

func testHandlerSlowState(t *testing.T) {
	s := newStatusFixture(t, testkafka.Start(t))
	release := blockCalls(s.Pipeline)
	s.produceUntilFirstCall(40)
	waitForReason(t, s.stage, status.HandlerSlow, "all 4 slots", s.Source, "key-")
	close(release)
	s.assertStallEnded(status.HandlerSlow)
}

func testHandlerDownState(t *testing.T) {
	s := newStatusFixture(t, testkafka.Start(t))
	s.Service.SetHandler(audit.RespondWith(503))
	s.produceUntilFirstCall(40)
	waitForReason(t, s.stage, status.HandlerDown, "503")
	s.Service.SetHandler(baselineHandler)
	s.assertStallEnded(status.HandlerDown)
}

func testSinkSlowState(t *testing.T) {
	s := newStatusFixture(t, testkafka.StartFake(t))
	removeFault := injectProduceErrors(s.Pipeline, s.Sink)
	s.produceUntilFirstCall(40)
	waitForReason(t, s.stage, status.SinkSlow, "worker-1")
	removeFault()
	s.assertStallEnded(status.SinkSlow)
}

func testHandlerDegradedState(t *testing.T) {
	s := newStatusFixture(t, testkafka.Start(t), "--attempts", "0")
	s.Service.SetHandler(audit.SelectHandler(isInFailedShard, audit.RespondWith(500), baselineHandler))
	s.produceUntilFirstCall(40)
	waitForReason(t, s.stage, status.HandlerDegraded, "500", "% of recent records")
	s.Service.SetHandler(baselineHandler)
	s.assertStallEnded(status.HandlerDegraded)
}

func testHandlerRejectingState(t *testing.T) {
	s := newStatusFixture(t, testkafka.Start(t))
	s.Service.SetHandler(audit.RespondWith(400))
	s.produceUntilFirstCall(40)
	waitForReason(t, s.stage, status.HandlerRejecting, "400", "100%")
	s.Service.SetHandler(baselineHandler)
	s.waitForStallEnd(status.HandlerRejecting)
	if count := len(s.DrainAndCheck().DeadLetters); count != 5 {
		t.Errorf("%d dead letters; expected 5, for --max-consecutive-rejections", count)
	}
}

func testKeyBlockedState(t *testing.T) {
	s := newStatusFixture(t, testkafka.Start(t), "--attempts", "0")
	isInvalid := matchValues("value-23")
	// Each attempt takes longer than the backoff, so the record is usually in flight.
	failSlowly := func(ctx context.Context, call audit.Call) audit.Reply {
		time.Sleep(400 * time.Millisecond)
		return audit.RespondWith(500)(ctx, call)
	}
	s.Service.SetHandler(audit.SelectHandler(isInvalid, failSlowly, baselineHandler))
	s.produceUntilFirstCall(40)
	waitForReason(t, s.stage, status.KeyBlocked, "key-3", "500")
	s.Service.SetHandler(baselineHandler)
	s.assertStallEnded(status.KeyBlocked)
}

func testThrottledState(t *testing.T) {
	s := newStatusFixture(t, testkafka.Start(t), "--rate", "20")
	s.produceUntilReason(80, status.Throttled, "--rate allows 20")
	s.WaitForZeroLag()
	s.stage.WaitForState(status.Idle)
}

func testPausedState(t *testing.T) {
	s := newStatusFixture(t, testkafka.Start(t))
	runProcessor1(t, []string{"pause", "--admin", s.stage.AdminAddress}, "Paused")
	waitForReason(t, s.stage, status.Paused, "operator")
	s.Produce(40, 20)
	s.stage.WaitForStatus("a lag of 40", func(r status.Report) bool { return r.Lag == 40 })
	runProcessor1(t, []string{"status", "--admin", s.stage.AdminAddress}, "Paused", "40 records")
	if calls := s.Service.CountCalls(nil); calls != 20 {
		t.Errorf("%d calls while paused; expected none", calls-20)
	}
	runProcessor1(t, []string{"resume", "--admin", s.stage.AdminAddress}, "Resumed")
	s.assertStallEnded(status.Paused)
	s.DrainAndCheckStrict()
}

func testRebalancingState(t *testing.T) {
	s := newStatusFixture(t, testkafka.Start(t), "--drain", "30s")
	// With a blocked call on every partition, any revocation waits for the drain.
	release := blockCalls(s.Pipeline)
	for partition := range int32(4) {
		s.Kafka.ProduceTo(s.Source, partition, &kgo.Record{Value: []byte("held")})
	}
	s.WaitForCalls(24)
	second := s.StartStage("--drain", "30s")
	waitForReason(t, s.stage, status.Rebalancing, "Rebalancing")
	close(release)
	s.StartWorker(second, 4)
	second.WaitForStatus("two partitions and the state idle", func(r status.Report) bool { return len(r.Partitions) == 2 && r.State == status.Idle })
	s.stage.WaitForState(status.Idle)
	s.DrainAndCheckStrict()
}

// testKafkaDownState suspends the broker process, resumes it, and then restarts it.
func testKafkaDownState(t *testing.T) {
	flags := []string{"--data-dir", t.TempDir(), "--topic", "orders:2", "--listen"}
	broker := e2e.Start(t, "infra/broker", append(flags, e2e.FindFreeAddress(t))...)
	address := broker.WaitForLogLine(`"msg":"listening"`).Field("address")
	stage := &e2e.Stage{Process: e2e.Start(t, "processor1",
		"--brokers", address, "--topic", "orders", "--group", "g", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0")}
	listeningEntry := stage.WaitForLogLine(`"msg":"listening"`)
	stage.AdminAddress = listeningEntry.Field("admin")
	e2e.Start(t, "processor2", "--stage", listeningEntry.Field("link"), "--simulate", "0", "--discard-results")
	assertRecordsFlow := func() {
		stage.WaitForState(status.Idle)
		finished := stage.GetStatus().Finished
		e2e.Start(t, "sourceproducer", "--brokers", address, "--topic", "orders", "--count", "5", "--rate", "0").WaitForExit()
		stage.WaitForStatus("new records to finish", func(r status.Report) bool { return r.Finished >= finished+5 })
	}
	assertRecordsFlow()

	broker.Suspend()
	waitForReason(t, stage, status.KafkaDown, "Kafka")
	broker.Resume()
	assertRecordsFlow()

	broker.Stop()
	waitForReason(t, stage, status.KafkaDown, address)
	e2e.Start(t, "infra/broker", append(flags, address)...)
	assertRecordsFlow()
}

// The stage must not report zero lag before it has its partitions' committed and end offsets.
func TestStateIsRebalancingUntilLagIsKnown(t *testing.T) {
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.StartFake(t), 1)
	p.Produce(10, 10)
	// A broker returns this error while a crashed stage's transaction is open.
	offsetFetchFault := p.Kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetFetch}, Topic: p.Source, Err: kerr.UnstableOffsetCommit, Count: -1})
	stage := p.StartStage()
	stage.WaitForStatus("a state that has lasted 2 s", func(r status.Report) bool { return r.StateSeconds > 2 })
	offsetFetchFault.Remove()
	if report := stage.WaitForState(status.NoWorker); report.Lag != 10 {
		t.Errorf("the lag is %d; expected 10. Reason: %s", report.Lag, report.Reason)
	}
}

func TestStatusReportsAssignmentAndGroupLag(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 4)
	p.Produce(100, 50)
	for _, stage := range []*e2e.Stage{p.StartStage(), p.StartStage()} {
		report := stage.WaitForStatus("2 of 4 partitions, and a group lag of 100", func(r status.Report) bool {
			return len(r.Partitions) == 2 && r.GroupPartitions == 4 && r.GroupLag == 100
		})
		if !strings.Contains(report.Share, "2 of") || report.Lag >= 100 {
			t.Errorf("the share is %q, with a lag of %d; expected 2 partitions and a lag below 100", report.Share, report.Lag)
		}
	}
}

func testKeyHeldState(t *testing.T) {
	s := newStatusFixture(t, testkafka.Start(t), "--on-failure", "hold")
	s.Service.SetHandler(audit.SelectHandler(matchValues("value-23"), audit.RespondWith(422), baselineHandler))
	s.produceUntilFirstCall(4)
	waitForReason(t, s.stage, status.KeyHeld, "422")
	s.Service.SetHandler(baselineHandler)
	runProcessor1(t, []string{"retry", "--all", "--admin", s.stage.AdminAddress})
	s.assertStallEnded(status.KeyHeld)
}
