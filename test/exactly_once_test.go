package test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestExactlyOnceThroughKillsAndRebalances(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 4)
	p.StageWrites = true
	p.Service.SetHandler(func(ctx context.Context, call audit.Call) audit.Reply {
		if call.Position.Offset%25 == 7 {
			return audit.Reply{Status: http.StatusUnprocessableEntity}
		}
		return audit.Delay(time.Duration(call.Position.Offset%5)*10*time.Millisecond)(ctx, call)
	})
	staticStage, other := p.StartStage("--exactly-once", "--instance-id", "one"), p.StartStage("--exactly-once")
	stageFlag := buildStageFlag(staticStage, other)
	worker := p.StartWorker(nil, 4, stageFlag)
	startTraffic := func(stage *e2e.Stage) {
		waitForPartitionCount(stage, 2)
		p.Produce(200, 30)
		p.WaitForCalls(p.Service.CountCalls(nil) + 30)
	}
	for iteration := range 4 {
		startTraffic(staticStage)
		staticStage.Kill()
		staticStage = p.RestartStage(staticStage)

		startTraffic(staticStage)
		worker.Kill()
		worker = p.StartWorker(nil, 4, stageFlag)

		startTraffic(other)
		if iteration == 0 {
			other.Kill() // The killed stage's open transaction ends by timeout.
		} else {
			other.Stop()
		}
		other = p.RestartStage(other)
	}
	history := p.DrainAndCheck()
	if assertExactlyOnce(t, history); len(history.DeadLetters) == 0 {
		t.Error("0 dead letters; expected at least 1, for a rejected record")
	}
}

// An OffsetCommit request that timed out in the stage can still reach the broker later.
func TestDelayedCommitDoesNotUndoATransaction(t *testing.T) {
	testtool.SkipUnlessLong(t) // The stage waits for the session timeout before it abandons the request.
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.StartFake(t), 1)
	p.StageWrites = true
	var delayedRequest atomic.Pointer[kmsg.OffsetCommitRequest]
	p.Kafka.Fake.ControlKey(kmsg.OffsetCommit.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		return nil, nil, delayedRequest.CompareAndSwap(nil, request.(*kmsg.OffsetCommitRequest)) // The first request gets no response.
	})
	stage := p.StartStage("--exactly-once")
	e2e.WaitUntil(t, "the initial offset commit", func() bool { return delayedRequest.Load() != nil })
	p.Produce(20, 4)
	p.StartWorker(stage, 4)
	p.WaitForZeroLag()
	if _, err := delayedRequest.Load().RequestWith(e2e.NewContext(t), p.Kafka.NewClient()); err != nil {
		t.Fatal(err)
	}

	stage.Stop()
	p.RestartStage(stage)
	p.Produce(1, 0)
	assertExactlyOnce(t, p.DrainAndCheck())
}
