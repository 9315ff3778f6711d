package test

import (
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestRollingRestartsCauseNoDuplicatesAndKeepConcurrencyLimit(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	forEachWriter(t, 4, func(_ *testing.T, p *e2e.Pipeline, flags ...string) {
		removeHandlerDelay := produceSlowBacklog(p, 800)
		stages := []*e2e.Stage{p.StartStage(flags...), p.StartStage(flags...)}
		var workers []*e2e.Worker
		for range 3 {
			workers = append(workers, p.StartWorker(nil, 2, buildStageFlag(stages...)))
		}
		for i := range stages {
			waitForProgress(p, stages[0])
			waitForProgress(p, stages[1])
			stages[i].Stop()
			stages[i] = p.RestartStage(stages[i])
			workers[i].Stop() // The worker stops during the rebalance.
			p.StartWorker(nil, 2, buildStageFlag(stages...))
		}
		waitForProgress(p, stages[1])
		workers[2].Stop()
		removeHandlerDelay()
		p.DrainAndCheckStrict()
	})
}

func TestRepeatedJoinAndLeaveLosesNoRecord(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 4)
	removeHandlerDelay := produceSlowBacklog(p, 2500)
	first, second := p.StartStage(), p.StartStage()
	p.StartWorker(nil, 4, buildStageFlag(first, second))
	for iteration := range 20 {
		waitForProgress(p, second)
		if iteration == 10 {
			first.Suspend()
			waitForPartitionCount(second, 4)
			first.Resume()
			waitForPartitionCount(second, 2)
		}
		second.Stop()
		second = p.RestartStage(second)
	}
	second.Stop()
	removeHandlerDelay()
	if deadLetters := p.DrainAndCheck().DeadLetters; len(deadLetters) > 0 {
		t.Errorf("%d dead letters; expected none", len(deadLetters))
	}
}

func TestNoBusyStageStarves(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 2)
	release := blockCalls(p)
	first, second := p.StartStage(), p.StartStage()
	p.StartWorker(nil, 1, buildStageFlag(first, second))
	waitForPartitionCount(first, 1)
	waitForPartitionCount(second, 1)
	// One stage has a single hot key, so it always has followers to deliver.
	p.Kafka.ProduceTo(p.Source, 0, generateRecords(600, 1)...)
	p.Kafka.ProduceTo(p.Source, 1, generateRecords(600, 500)...)
	for _, stage := range []*e2e.Stage{first, second} {
		stage.WaitForStatus("a backlog", func(r status.Report) bool { return r.Lag == 600 })
	}
	p.Service.SetHandler(audit.Delay(5 * time.Millisecond))
	close(release)

	// The sample is as large as one stage's backlog, so that a briefly descheduled stage still gets its share.
	const sampleSize = 600
	p.WaitForCalls(sampleSize)
	var calls [2]int
	for _, call := range p.Service.Calls()[:sampleSize] {
		calls[call.Position.Partition]++
	}
	if min(calls[0], calls[1]) < sampleSize/10 {
		t.Errorf("of %d calls, %d were for the stage with a hot key and %d for the other; expected at least a tenth for each", sampleSize, calls[0], calls[1])
	}
}

func TestIdleStageReservesNoSlot(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 2)
	release := blockCalls(p)
	first, second := p.StartStage(), p.StartStage()
	worker := p.StartWorker(nil, 8, buildStageFlag(first, second))
	for _, stage := range []*e2e.Stage{first, second} {
		stage.WaitForStatus("one partition, and credit", func(r status.Report) bool { return len(r.Partitions) == 1 && r.Credit > 0 })
	}
	p.Kafka.ProduceTo(p.Source, 0, generateRecords(20, 20)...)
	p.WaitForCalls(8)
	close(release)
	if peak := p.DrainAndCheckStrict().PeakConcurrency()[worker.Name]; peak != 8 {
		t.Errorf("the worker's peak concurrency is %d; expected 8", peak)
	}
}
