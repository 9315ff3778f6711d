package test

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/pkg/stage"
	"github.com/weirbridge/weir/pkg/worker"
)

// runInProcess calls run in this process until stop is called, or the test ends.
func runInProcess(t *testing.T, name string, run func(context.Context, *zap.Logger) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	core, logs := observer.New(zap.InfoLevel)
	var waitGroup sync.WaitGroup
	waitGroup.Go(func() {
		if err := run(ctx, zap.New(core)); err != nil {
			t.Errorf("the in-process %s returned an error: %v", name, err)
		}
	})
	stop = sync.OnceFunc(func() {
		cancel()
		waitGroup.Wait()
		if t.Failed() {
			for _, entry := range logs.All() {
				t.Log(name, entry.Time.Format(time.StampMilli), entry.Message, entry.ContextMap())
			}
		}
	})
	t.Cleanup(stop)
	return stop
}

// startInProcessStage runs a stage for p in this process. step may be nil.
func startInProcessStage(t *testing.T, p *e2e.Pipeline, step stage.Step, config stage.Config) (stageAddress string, stop func()) {
	t.Helper()
	config.Brokers, config.Topics, config.Group = p.Kafka.Addresses, []string{p.Source}, p.Group
	config.Listen, config.Backoff, config.Drain = "127.0.0.1:0", 50*time.Millisecond, 10*time.Second
	if p.StageWrites {
		config.Sink = p.Sink
	}
	if p.LongSession {
		config.KafkaConfig = writeTempFile(t, "session.timeout.ms=60000")
	}
	var address atomic.Value
	config.OnListen = func(stageAddress, _ net.Addr) { address.Store(stageAddress.String()) }
	stop = runInProcess(t, "stage", func(ctx context.Context, log *zap.Logger) error {
		if config.Log = log; step != nil {
			return stage.RunWithStep(ctx, step, config)
		}
		return stage.Run(ctx, config)
	})
	e2e.WaitUntil(t, "the stage to listen", func() bool { return address.Load() != nil })
	return address.Load().(string), stop
}

// startInProcessWorker runs a worker for p in this process.
func startInProcessWorker(t *testing.T, p *e2e.Pipeline, stageAddress string, config worker.Config, handler worker.HandlerFunc) (stop func()) {
	config.Brokers, config.Stages, config.Drain = p.Kafka.Addresses, []string{stageAddress}, 10*time.Second
	if !p.StageWrites {
		config.Sink = p.Sink
	}
	return runInProcess(t, "worker", func(ctx context.Context, log *zap.Logger) error {
		config.Log = log
		return worker.Run(ctx, handler, config)
	})
}

func echoValue(_ context.Context, r worker.Record) ([]worker.Result, error) {
	return []worker.Result{{Value: r.Value}}, nil
}
