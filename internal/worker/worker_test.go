package worker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/transport"
	"github.com/weirbridge/weir/internal/wire"
	"github.com/weirbridge/weir/internal/wire/weirpb"
)

const (
	kindNone     = weirpb.Outcome_Kind(0)
	kindDone     = weirpb.Outcome_KIND_DONE
	kindFailed   = weirpb.Outcome_KIND_FAILED
	kindReturned = weirpb.Outcome_KIND_RETURNED

	// staleLeaseDelay without a renewal makes a lease stale, but does not expire it.
	staleLeaseDelay = 2 * time.Second
)

// A fixture is a worker, a fakeStage and optionally a broker on a virtual network. Its
// handler ignores its context, and blocks until the test calls finishCall.
type fixture struct {
	t       *testing.T
	stage   *fakeStage
	worker  *worker
	cluster *kafka.Cluster

	mu    sync.Mutex
	calls map[int64]blockedCall // calls is keyed by record offset.
}

type blockedCall struct {
	ctx    context.Context
	result chan error
}

func startFixture(t *testing.T, config Config) *fixture {
	network := new(kfake.VirtualNetwork)
	f := &fixture{t: t, stage: startFakeStage(t, network, stageAddress), calls: map[int64]blockedCall{}}
	config.Stages = []string{stageAddress}
	config.setDefaults()
	f.worker = newWorker(Handler{HandleRecord: f.handleRecord}, config)
	if config.Sink != "" {
		broker := kfake.MustCluster(kfake.NumBrokers(1), kfake.Ports(9092), kfake.ListenFn(network.Listen), kfake.SeedTopics(1, config.Sink))
		t.Cleanup(broker.Close)
		var err error
		if f.cluster, err = kafka.Open(broker.ListenAddrs(), "", nil); err != nil {
			t.Fatal(err)
		}
		f.cluster.SetDialer(network.DialContext)
		f.worker.setWriter(sink.NewWriter(f.cluster, []kafka.Topic{{Name: config.Sink, MaxMessageBytes: 1 << 20}}, "", "", config.Log))
	}
	startWorker(t, f.worker, stageNetwork{connect: func(ctx context.Context, address, _ string) (*transport.Client, error) {
		return transport.DialWith(ctx, network.DialContext, address, nil, "")
	}})
	return f
}

func (f *fixture) handleRecord(ctx context.Context, _ *wire.Source, record *wire.Record, results []wire.Result) ([]wire.Result, error) {
	call := blockedCall{ctx, make(chan error)}
	f.mu.Lock()
	f.calls[record.Offset] = call
	f.mu.Unlock()
	select {
	case err := <-call.result:
		return append(results, wire.Result{Value: []byte("result")}), err
	case <-f.t.Context().Done():
		return nil, f.t.Context().Err()
	}
}

func (f *fixture) getCall(offset int64) blockedCall {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	call, found := f.calls[offset]
	if !found {
		f.t.Fatalf("no call has started for offset %d", offset)
	}
	return call
}

func (f *fixture) finishCall(offset int64, err error) {
	f.getCall(offset).result <- err
	synctest.Wait()
}

func (f *fixture) assertStartedCalls(expected ...int64) {
	f.t.Helper()
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	if actual := slices.Sorted(maps.Keys(f.calls)); !slices.Equal(actual, expected) {
		f.t.Fatalf("calls have started for offsets %v; expected %v", actual, expected)
	}
}

func (f *fixture) assertSinkSources(expected ...string) {
	f.t.Helper()
	var actual []string
	err := f.cluster.ReadTopic(f.t.Context(), f.worker.config.Sink, kafka.HighWatermark, func(record *kgo.Record) {
		actual = append(actual, string(record.Headers[0].Value))
	})
	if err != nil || !slices.Equal(actual, expected) {
		f.t.Fatalf("the sink topic has results for %q, with error %v; expected %q", actual, err, expected)
	}
}

func TestFollowerStartsOnlyAfterPredecessorIsDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, Config{Concurrency: 4})
		f.stage.sendRecord(1, 0)
		f.stage.sendRecord(2, 1)
		f.stage.sendRecord(3, 2)
		f.stage.sendRecord(4, 0)
		time.Sleep(10 * time.Second)
		f.assertStartedCalls(1, 4)
		if stats := f.worker.getStats(); stats.Running != 2 || stats.Queued != 2 {
			t.Errorf("%d records are running and %d queued; expected 2 and 2", stats.Running, stats.Queued)
		}

		f.finishCall(1, nil)
		f.assertStartedCalls(1, 2, 4)
		f.finishCall(2, nil)
		f.finishCall(3, nil)
		f.stage.assertOutcomes(kindDone, kindDone, kindDone, kindNone)
	})
}

func TestFailureReturnsQueuedAndInTransitFollowers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, Config{Concurrency: 4})
		f.stage.sendRecord(1, 0)
		f.stage.sendRecord(2, 1)
		f.stage.setDeferAcks(true)
		f.finishCall(1, errors.New("failure"))
		f.stage.assertOutcomes(kindFailed, kindReturned)

		f.stage.sendRecord(3, 2)
		f.stage.sendRecord(4, 0)
		f.stage.setDeferAcks(false)
		f.stage.assertOutcomes(kindFailed, kindReturned, kindReturned, kindNone)
		f.assertStartedCalls(1, 4)
	})
}

func TestOverdueCallFailsAndKeepsItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, Config{Concurrency: 2, Timeout: time.Minute})
		f.stage.sendRecord(1, 0)
		f.stage.sendRecord(2, 1)
		time.Sleep(time.Minute)
		f.stage.assertOutcomes(kindNone, kindNone)
		time.Sleep(timeoutGracePeriod + timeoutCheckInterval)
		f.stage.assertOutcomes(kindFailed, kindReturned)
		if actual := f.worker.getStats().Running; actual != 1 {
			t.Errorf("%d slots are occupied; expected 1", actual)
		}

		f.finishCall(1, nil)
		f.stage.assertOutcomes(kindFailed, kindReturned)
		f.assertStartedCalls(1)
	})
}

func TestWriteLingersOnlyWhileTheSlotHasWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callTime, linger = 5 * time.Millisecond, 20 * time.Millisecond
		f := startFixture(t, Config{Sink: "out"})
		runCall := func(offset int64) {
			time.Sleep(callTime)
			f.finishCall(offset, nil)
		}
		f.stage.sendRecord(1, 0)
		runCall(1)
		f.stage.assertOutcomes(kindDone)

		f.stage.sendRecord(2, 0)
		f.stage.sendRecord(3, 0)
		runCall(2)
		time.Sleep(linger - time.Nanosecond)
		f.stage.assertOutcomes(kindDone, kindNone)
		time.Sleep(time.Nanosecond)
		f.stage.assertOutcomes(kindDone, kindDone, kindNone)
	})
}

func TestStaleLeaseDelaysCallUntilRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, Config{Timeout: time.Second})
		f.stage.dropKeepalive.Store(true)
		time.Sleep(staleLeaseDelay)
		f.stage.sendRecord(1, 0)
		time.Sleep(3 * time.Second) // The sleep is longer than Timeout, which must not include this wait.
		f.assertStartedCalls()

		f.stage.dropKeepalive.Store(false)
		time.Sleep(500 * time.Millisecond)
		f.finishCall(1, nil)
		f.stage.assertOutcomes(kindDone)
	})
}

func TestStaleLeaseDelaysWriteUntilRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, Config{Sink: "out"})
		f.stage.sendRecord(1, 0)
		f.stage.dropKeepalive.Store(true)
		time.Sleep(staleLeaseDelay)
		f.finishCall(1, nil)
		time.Sleep(time.Second)
		f.assertSinkSources()
		f.stage.assertOutcomes(kindNone)

		f.stage.dropKeepalive.Store(false)
		time.Sleep(time.Second)
		f.assertSinkSources("in:0:1")
		f.stage.assertOutcomes(kindDone)
	})
}

func TestExpiredLeaseCancelsCallsAndDiscardsResults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, Config{Sink: "out", Concurrency: 3})
		f.stage.dropKeepalive.Store(true)
		f.stage.sendRecord(1, 0)
		f.stage.sendRecord(2, 0)
		f.stage.sendRecord(3, 2)
		time.Sleep(staleLeaseDelay)
		f.finishCall(1, nil)
		time.Sleep(transport.LeaseDuration - staleLeaseDelay - time.Millisecond)
		if err := f.getCall(2).ctx.Err(); err != nil {
			t.Fatalf("the call's context ended before the lease expired: %v", err)
		}
		time.Sleep(time.Millisecond)
		if f.getCall(2).ctx.Err() == nil {
			t.Fatal("the call's context did not end when the lease expired")
		}

		// The lease of the next connection must not cover the previous connection's records.
		f.stage.dropKeepalive.Store(false)
		time.Sleep(time.Second)
		f.finishCall(2, nil)
		f.stage.sendRecord(4, 0)
		f.finishCall(4, nil)
		time.Sleep(time.Second)
		f.assertSinkSources("in:0:4")
		f.assertStartedCalls(1, 2, 4)
		f.stage.assertOutcomes(kindNone, kindNone, kindNone, kindDone)
	})
}
