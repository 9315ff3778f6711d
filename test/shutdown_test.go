package test

import (
	"errors"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestSIGTERMStopsStageAndReportsFinalCommitResult(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	const committed, commitFailed = "all finished work is committed", "the final offset commit for group"
	stop := func(t *testing.T, stage *e2e.Stage, expectedExitCode int, expectedLog string) {
		t.Helper()
		stage.Signal(syscall.SIGTERM)
		exitCode := stage.WaitForExit()
		if exitCode != expectedExitCode || len(stage.Logs(expectedLog)) == 0 {
			t.Errorf("the stage exited with %d; expected %d, and a log line with %q", exitCode, expectedExitCode, expectedLog)
		}
	}
	startWithBlockedCalls := func(p *e2e.Pipeline, workerFlags ...string) (*e2e.Stage, chan struct{}) {
		release := blockCalls(p)
		p.Produce(40, 40)
		stage := p.StartStage("--drain", "3s")
		p.StartWorker(stage, 40, workerFlags...)
		p.WaitForCalls(40)
		return stage, release
	}

	t.Run("with a hung handler", func(t *testing.T) {
		t.Parallel()
		p := e2e.New(t, 4)
		stage, _ := startWithBlockedCalls(p)
		stop(t, stage, 0, committed)
		if lag := p.Kafka.FetchLag(p.Group, p.Source); lag != 40 {
			t.Errorf("the lag is %d; expected 40, because no record finished", lag)
		}
	})
	t.Run("during a rebalance", func(t *testing.T) {
		t.Parallel()
		p := e2e.New(t, 4)
		stage, release := startWithBlockedCalls(p)
		second := p.StartStage()
		stage.WaitForStatus("the rebalance", func(r status.Report) bool { return r.State == status.Rebalancing || len(r.Partitions) < 4 })
		stop(t, stage, 0, committed)
		close(release)
		p.StartWorker(second, 4)
		p.DrainAndCheck()
	})
	t.Run("with the broker down", func(t *testing.T) {
		t.Parallel()
		p := e2e.NewWithBroker(t, testkafka.StartFake(t), 4)
		stage, release := startWithBlockedCalls(p, "--discard-results")
		var isBrokerDown atomic.Bool
		isBrokerDown.Store(true)
		defer isBrokerDown.Store(false)
		p.Kafka.Fake.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
			p.Kafka.Fake.KeepControl()
			return nil, errors.New("down"), isBrokerDown.Load()
		})
		close(release)
		stage.WaitForStatus("work to commit", func(r status.Report) bool { return r.Finished > 0 })
		stop(t, stage, 1, commitFailed)
	})
}

func TestStopCommitsNeitherARetryNorAHungCall(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	isFailing, isHung := matchValues("value-1"), matchValues("value-2")
	p.Service.SetHandler(audit.SelectHandler(isFailing, audit.RespondWith(500), audit.SelectHandler(isHung, audit.BlockUntil(nil), audit.Echo)))
	p.Produce(6, 6)
	stage := p.StartStage("--attempts", "2", "--backoff", "1m", "--backoff-max", "1m", "--drain", "1s")
	p.StartWorker(stage, 4)
	stage.WaitForStatus("four finished records and one retry", func(r status.Report) bool { return r.Finished == 4 && len(r.Retrying) == 1 })
	stage.Stop()
	if offset, deadLetters := p.Kafka.FetchCommits(p.Group, p.Source)[0].At, p.Kafka.ReadAll(p.DeadLetterTopic); offset != 1 || len(deadLetters) > 0 {
		t.Fatalf("the commit is %d, with %d dead letters; expected 1, and none", offset, len(deadLetters))
	}

	p.Service.SetHandler(audit.Echo)
	p.RestartStage(stage)
	if history := p.DrainAndCheck(); len(history.Calls) != 8 || len(history.Sink) != 6 {
		t.Errorf("%d handler calls and %d results; expected only the two unfinished records to be handled again", len(history.Calls), len(history.Sink))
	}
}
