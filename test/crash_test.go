package test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestKilledWorkerCausesBoundedDuplicates(t *testing.T) {
	t.Parallel()
	forEachSinkOwner(t, 4, func(t *testing.T, p *e2e.Pipeline) {
		const concurrency = 8
		p.Service.SetHandler(audit.Delay(100 * time.Millisecond))
		p.Produce(200, 20)
		stage := p.StartStage()
		killedWorker := p.StartWorker(stage, concurrency)
		finishedCount := stage.WaitForStatus("100 finished records", func(r status.Report) bool { return r.Finished >= 100 }).Finished
		killedWorker.Kill()
		p.StartWorker(stage, concurrency)

		// The number of unsettled records depends on the broker's latency. The flowcontrol tests bound it.
		history := p.DrainAndCheck()
		unsettledCount := p.Service.CountCalls(func(c audit.Call) bool { return c.Worker == killedWorker.Name }) - int(finishedCount)
		if duplicates := history.CountDuplicates(); duplicates.Calls > unsettledCount || len(history.DeadLetters) > 0 {
			t.Errorf("%d calls were repeated and %d records dead-lettered; expected at most the %d unsettled calls, and none",
				duplicates.Calls, len(history.DeadLetters), unsettledCount)
		}
	})
}

func TestKilledStageResumesWithBoundedDuplicates(t *testing.T) {
	testtool.SkipUnlessLong(t) // The test waits for the 10 s session timeout.
	t.Parallel()
	const concurrency, callTime = 8, 40 * time.Millisecond
	p := e2e.New(t, 1)
	p.Service.SetHandler(audit.SelectHandler(matchOffsets(2), audit.BlockUntil(nil), audit.Delay(callTime)))
	p.Produce(500, 100)
	stage := p.StartStage()
	p.StartWorker(stage, concurrency)
	var committed offsetmap.Map
	waitForCommitWith(t, p, "the first 300 offsets", func(m offsetmap.Map) bool {
		committed = m
		return m.End >= 300
	})

	stage.Kill()
	if offset := p.Kafka.FetchCommits(p.Group, p.Source)[0].At; offset != 2 {
		t.Errorf("the commit is %d; expected 2, the offset of the blocked record", offset)
	}
	p.Service.SetHandler(audit.Delay(callTime))
	p.RestartStage(stage)

	for _, call := range p.DrainAndCheck().DuplicateCalls() {
		if offset := call.Position.Offset; offset < committed.End && !slices.Contains(committed.Unfinished, offset) {
			t.Errorf("offset %d was repeated, although the commit marked it as finished", offset)
		}
	}
}

// The session timeout is the time for which a killed stage's partitions are not consumed.
func TestStageJoinsWithASessionTimeoutOf10Seconds(t *testing.T) {
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.StartFake(t), 1)
	p.LongSession = false
	var timeoutMillis atomic.Int32
	p.Kafka.Fake.ControlKey(kmsg.JoinGroup.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		timeoutMillis.Store(request.(*kmsg.JoinGroupRequest).SessionTimeoutMillis)
		return nil, nil, false
	})
	p.StartStage().WaitForLogLine("took over partitions")
	if actual := timeoutMillis.Load(); actual != 10_000 {
		t.Errorf("the session timeout is %d ms; expected 10000", actual)
	}
}

func TestKilledWorkersLeakNoStageGoroutines(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 1)
	p.StageWrites = true
	p.Produce(1, 0)
	stage := p.StartStage("--attempts", "0")
	stopWorker := func(worker *e2e.Worker) {
		worker.Stop()
		stage.WaitForStatus("no workers", func(r status.Report) bool { return len(r.Workers) == 0 })
	}
	warmUpWorker := p.StartWorker(stage, 4)
	p.WaitForZeroLag()
	stopWorker(warmUpWorker)
	baselineCount := getMetric(t, stage.AdminAddress, "go_goroutines")

	p.NoRaceDetector = true // Only the stage, which is already running, needs the race detector.
	removeHandlerDelay := produceSlowBacklog(p, 500)
	for range 100 {
		killedWorker := p.StartWorker(stage, 4)
		e2e.WaitUntil(t, "a call", func() bool {
			return p.Service.CountCalls(func(c audit.Call) bool { return c.Worker == killedWorker.Name }) > 0
		})
		killedWorker.Kill()
	}
	removeHandlerDelay()
	last := p.StartWorker(stage, 4)
	p.DrainAndCheck()
	stopWorker(last)
	// The Kafka clients open a few connections only when they first need them.
	e2e.WaitUntil(t, fmt.Sprint("about ", baselineCount, " goroutines"), func() bool { return getMetric(t, stage.AdminAddress, "go_goroutines") <= baselineCount+10 })
}
