package test

import (
	"crypto/rand"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
)

// produceAndWaitForCalls produces more records, and returns while they are being handled.
func produceAndWaitForCalls(p *e2e.Pipeline, keys int) {
	before := p.Service.CountCalls(nil)
	p.Produce(90, keys)
	p.WaitForCalls(before + 30)
}

func TestNoCreditNoRecord(t *testing.T) {
	t.Parallel()
	const concurrency, buffer = 3, 1 << 20
	p := e2e.New(t, 1)
	var fetchCount atomic.Int64
	if fake := p.Kafka.Fake; fake != nil {
		fake.ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			fetchCount.Add(1)
			return nil, nil, false
		})
	}
	backlog := make([]*kgo.Record, 1000)
	for i := range backlog {
		backlog[i] = &kgo.Record{Value: make([]byte, 10<<10)}
		rand.Read(backlog[i].Value)
	}
	p.Kafka.Produce(p.Source, backlog...)

	stage := p.StartStage("--buffer", strconv.Itoa(buffer), "--log-level", "debug")
	initialReport := stage.WaitForStatus("a second with no worker, and the whole lag", func(r status.Report) bool {
		return r.State == status.NoWorker && r.StateSeconds >= 1 && r.Lag == int64(len(backlog))
	})
	if fetchCount.Load() != 0 || initialReport.Buffered != 0 {
		t.Fatalf("with no worker: %d fetches and %d buffered records; expected none", fetchCount.Load(), initialReport.Buffered)
	}

	p.Service.SetHandler(audit.BlockUntil(nil))
	p.StartWorker(stage, concurrency)
	p.WaitForCalls(concurrency)
	stalledReport := stage.WaitForState(status.HandlerSlow)
	if sentCount := len(stage.Logs(`"msg":"sent"`)); sentCount != concurrency || stalledReport.InFlight != concurrency || stalledReport.Credit != 0 {
		t.Errorf("for %d slots: %d payloads sent, %d in flight, credit %d; expected one record per slot and no credit", concurrency, sentCount, stalledReport.InFlight, stalledReport.Credit)
	}
	// A fetch returns whole record batches, here of up to 1 MiB.
	if stalledReport.BufferedBytes > buffer+2<<20 {
		t.Errorf("the stage buffered %d bytes; expected at most 2 MiB above --buffer %d", stalledReport.BufferedBytes, buffer)
	}
	if p.Kafka.Fake != nil && fetchCount.Load() == 0 {
		t.Error("the kfake hook counted no Fetch request")
	}
}

func TestTheCapHolds(t *testing.T) {
	t.Parallel()
	for _, batch := range []string{"1", "5"} {
		t.Run("batch "+batch, func(t *testing.T) {
			t.Parallel()
			const concurrency = 4
			p := e2e.New(t, 4)
			release := blockCalls(p)
			// The worker grants each stage credit for every free slot, so the total is twice its concurrency.
			first, second := p.StartStage(), p.StartStage()
			p.StartWorker(nil, concurrency, "--stage", first.ListenAddress, "--stage", second.ListenAddress, "--batch", batch)
			for _, stage := range []*e2e.Stage{first, second} {
				stage.WaitForStatus("half the partitions, and credit", func(r status.Report) bool {
					return len(r.Partitions) == 2 && r.Credit > 0
				})
			}
			p.Produce(300, 60)
			p.WaitForCalls(concurrency)
			p.Service.SetHandler(audit.Delay(10 * time.Millisecond))
			close(release)

			if peak := p.DrainAndCheck().PeakConcurrency()["worker-1"]; peak != concurrency {
				t.Errorf("peak concurrency is %d; expected exactly %d", peak, concurrency)
			}
		})
	}
}

func TestNothingIsLost(t *testing.T) {
	t.Parallel()
	forEachSinkOwner(t, 3, func(t *testing.T, p *e2e.Pipeline) {
		p.Service.SetHandler(audit.SelectHandler(matchOffsets(7, 40), audit.RespondWith(http.StatusUnprocessableEntity), handleWithTransientErrors))
		// A restarted static member regains its partitions without waiting for the session timeout.
		stage := p.StartStage("--instance-id", "only", "--attempts", "0")
		tcpProxy := e2e.StartProxy(t, stage.ListenAddress)
		worker := p.StartWorker(nil, 6, "--stage", tcpProxy.Address())

		produceAndWaitForCalls(p, 30)
		worker.Kill()
		p.StartWorker(nil, 6, "--stage", tcpProxy.Address())
		produceAndWaitForCalls(p, 30)
		tcpProxy.Disconnect()
		stage.WaitForStatus("the worker to be lost", func(r status.Report) bool { return len(r.Workers) == 0 })
		tcpProxy.Restore()
		produceAndWaitForCalls(p, 30)
		stage.Kill()
		p.RestartStage(stage)

		history := p.DrainAndCheck()
		for _, deadLetter := range history.DeadLetters {
			if origin := audit.GetDeadLetterSource(deadLetter); origin.Offset != 7 && origin.Offset != 40 {
				t.Errorf("%s was dead-lettered, but never rejected", origin)
			}
		}
	})
}

func TestKeysStayInOrder(t *testing.T) {
	t.Parallel()
	forEachSinkOwner(t, 4, func(t *testing.T, p *e2e.Pipeline) {
		const keys = 7 // There are fewer keys than slots, so that every key has a queue.
		p.Service.SetHandler(handleWithTransientErrors)
		first := p.StartStage("--attempts", "0")
		killedWorker := p.StartWorker(first, 3)
		p.StartWorker(first, 3, "--batch", "4")
		produceAndWaitForCalls(p, keys)

		second := p.StartStage("--attempts", "0")
		p.StartWorker(second, 3)
		for len(second.GetStatus().Partitions) == 0 {
			produceAndWaitForCalls(p, keys)
		}
		produceAndWaitForCalls(p, keys)
		killedWorker.Kill()
		produceAndWaitForCalls(p, keys)
		first.Stop()
		produceAndWaitForCalls(p, keys)

		history := p.DrainAndCheck()
		if !slices.ContainsFunc(history.Calls, func(c audit.Call) bool { return c.Reply.Status == http.StatusInternalServerError }) {
			t.Error("no call received HTTP status 500; expected at least one retried record")
		}
	})
}

func TestFinishedWorkStaysFinished(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(*e2e.Pipeline, *e2e.Stage, *e2e.Worker){
		"SIGTERM of the worker": func(p *e2e.Pipeline, stage *e2e.Stage, worker *e2e.Worker) {
			worker.Stop()
			p.StartWorker(stage, 4)
		},
		"SIGTERM of the stage": func(p *e2e.Pipeline, stage *e2e.Stage, _ *e2e.Worker) {
			stage.Stop()
			p.RestartStage(stage)
		},
		"a rebalance": func(p *e2e.Pipeline, _ *e2e.Stage, _ *e2e.Worker) {
			second := p.StartStage()
			p.StartWorker(second, 4)
			for len(second.GetStatus().Partitions) == 0 {
				produceAndWaitForCalls(p, 30)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forEachSinkOwner(t, 2, func(_ *testing.T, p *e2e.Pipeline) {
				// Offset 1 stays unfinished, so only the offset map records which later offsets are finished.
				isUnfinishedRecord := func(c audit.Call) bool { return c.Position.Partition == 0 && c.Position.Offset == 1 }
				p.Service.SetHandler(audit.SelectHandler(isUnfinishedRecord, audit.RespondWith(http.StatusServiceUnavailable), audit.Delay(20*time.Millisecond)))
				stage := p.StartStage()
				worker := p.StartWorker(stage, 4)
				produceAndWaitForCalls(p, 30)
				interrupt(p, stage, worker)
				produceAndWaitForCalls(p, 30)
				p.Service.SetHandler(audit.Echo)
				p.DrainAndCheckStrict()
			})
		})
	}
}

func TestAnOutageIsNotABadRecord(t *testing.T) {
	t.Parallel()
	for name, statusCode := range map[string]int{"500": 500, "503": 503, "refused": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testOutage(t, statusCode, name, 3*time.Second, 150)
		})
	}
}

func TestEveryStallHasANamedCause(t *testing.T) {
	t.Parallel()
	stateTests := map[status.State]func(*testing.T){
		status.Flowing: testFlowingState, status.Idle: testIdleState, status.NoWorker: testNoWorkerState,
		status.HandlerSlow: testHandlerSlowState, status.HandlerDown: testHandlerDownState, status.SinkSlow: testSinkSlowState,
		status.KeyBlocked: testKeyBlockedState, status.Throttled: testThrottledState, status.Paused: testPausedState,
		status.HandlerDegraded: testHandlerDegradedState, status.HandlerRejecting: testHandlerRejectingState,
		status.Rebalancing: testRebalancingState, status.KafkaDown: testKafkaDownState, status.KeyHeld: testKeyHeldState,
		status.RegistryDown: testRegistryDownState,
	}
	for _, state := range status.States {
		t.Run(string(state), func(t *testing.T) {
			t.Parallel()
			if stateTests[state] == nil {
				t.Fatal("stateTests has no entry for the state that this subtest is named after")
			}
			stateTests[state](t)
		})
	}
}
