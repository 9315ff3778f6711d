package test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// startWorkerWithBlockedCalls starts a worker, initializes its producer with one write, and blocks one
// call for each of four keys until release is called. Each key has newer records, which any other
// worker completes immediately.
func startWorkerWithBlockedCalls(p *e2e.Pipeline, stage *e2e.Stage, workerFlags ...string) (worker *e2e.Worker, release func()) {
	worker = p.StartWorker(stage, 4, workerFlags...)
	p.Produce(4, 4)
	p.WaitForZeroLag()
	unblocked := blockCalls(p)
	p.Produce(12, 4)
	p.WaitForCalls(8)
	// If the worker also completed the follower records, their results would mask a stale result.
	p.Service.SetHandler(audit.SelectHandler(func(c audit.Call) bool { return c.Worker == worker.Name }, audit.RespondWith(http.StatusServiceUnavailable), audit.Echo))
	return worker, func() { close(unblocked) }
}

// assertLatestResultIsLast checks for loss, sink order and commits. It does not check call order,
// because a disconnected worker's call may overlap its retry.
func assertLatestResultIsLast(t *testing.T, p *e2e.Pipeline) {
	t.Helper()
	history := p.ReadHistory()
	for _, err := range []error{history.CheckNoLoss(), history.CheckSinkOrder(), history.CheckCommits()} {
		if err != nil {
			t.Error(err)
		}
	}
}

func TestSuspendedWorkerWritesNoStaleResult(t *testing.T) {
	testtool.SkipUnlessLong(t) // The test waits for the stage's 10 s idle timeout.
	t.Parallel()
	p := e2e.New(t, 1)
	stage := p.StartStage()
	suspended, release := startWorkerWithBlockedCalls(p, stage)
	suspended.Suspend()
	release() // The HTTP responses stay in the worker's socket buffers.
	p.StartWorker(stage, 4)
	p.WaitForZeroLag()
	suspended.Resume()
	suspended.WaitForLogLine("lost the stage")
	suspended.Stop()
	assertLatestResultIsLast(t, p)
}

// A static member restarts before the worker's lease expires.
func TestUnreachableWorkerWritesNoStaleResultAfterStaticRestart(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	stage := p.StartStage("--instance-id", "one")
	tcpProxy := e2e.StartProxy(t, stage.ListenAddress)
	unreachable, release := startWorkerWithBlockedCalls(p, nil, "--stage", tcpProxy.Address())
	tcpProxy.BlackHole()
	stage.Kill()
	p.StartWorker(p.RestartStage(stage), 4)
	p.WaitForZeroLag()
	release()
	unreachable.WaitForLogLine("lost the stage")
	assertLatestResultIsLast(t, p)
}

func TestHalfClosedConnectionWritesNoStaleResult(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 1)
	stage := p.StartStage()
	tcpProxy := e2e.StartProxy(t, stage.ListenAddress)
	disconnected, release := startWorkerWithBlockedCalls(p, nil, "--stage", tcpProxy.Address())
	p.StartWorker(stage, 4)
	stage.WaitForStatus("the second worker", func(r status.Report) bool { return len(r.Workers) == 2 })
	tcpProxy.CloseTargetSide()
	p.WaitForZeroLag()
	release()
	disconnected.WaitForLogLine("lost the stage")
	assertLatestResultIsLast(t, p)
}

// The replaced stage stays connected to its worker, and gets no heartbeat response that would fence
// it.
func TestStaticStageWithoutHeartbeatsFencesItsWorkers(t *testing.T) {
	testtool.SkipUnlessLong(t) // The test waits for a lease to expire.
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.StartFake(t), 1)
	oldWorker, release := startWorkerWithBlockedCalls(p, p.StartStage("--instance-id", "one"))
	groups, err := p.Kafka.Admin.DescribeGroups(e2e.NewContext(t), p.Group)
	if err != nil {
		t.Fatal(err)
	}
	oldMemberID := groups[p.Group].Members[0].MemberID
	p.Kafka.Fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		p.Kafka.Fake.KeepControl()
		heartbeat, isHeartbeat := request.(*kmsg.HeartbeatRequest)
		return nil, nil, isHeartbeat && heartbeat.MemberID == oldMemberID // The old member's heartbeat gets no response.
	})
	p.StartWorker(p.StartStage("--instance-id", "one"), 4)
	p.WaitForZeroLag()
	release()
	oldWorker.WaitForLogLine("lost the stage")
	assertLatestResultIsLast(t, p)
}

func TestSuspendedStageWritesNoStaleResult(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	for name, flags := range map[string][]string{
		"at least once": nil, "exactly once": {"--exactly-once"},
		"replaced": {"--instance-id", "one"}, "replaced, exactly once": {"--instance-id", "one", "--exactly-once"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			isStatic := slices.Contains(flags, "--instance-id")
			if !isStatic {
				testtool.SkipUnlessLong(t) // The test waits for the 10 s session timeout.
			}
			p := e2e.New(t, 1)
			p.StageWrites = true
			suspended := p.StartStage(flags...)
			_, release := startWorkerWithBlockedCalls(p, suspended)
			suspended.Suspend()
			release() // The results stay in the stage's socket buffer.
			newStage := p.StartStage(flags...)
			p.StartWorker(newStage, 4)
			p.WaitForZeroLag()
			suspended.Resume()
			if isStatic {
				suspended.WaitForExit()
			} else {
				suspended.WaitForStatus("the resumed stage to rejoin with lag 0", func(r status.Report) bool { return r.Lag == 0 && r.State == status.Idle })
			}
			p.Produce(1, 0)
			p.WaitForZeroLag()
			newStage.Stop()
			assertLatestResultIsLast(t, p)
			if duplicateCount := p.ReadHistory().CountDuplicates().Results; duplicateCount > 0 {
				t.Errorf("the resumed stage wrote %d duplicate results; expected none", duplicateCount)
			}
		})
	}
}
