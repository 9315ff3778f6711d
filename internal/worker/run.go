package worker

import (
	"context"
	"crypto/tls"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/admin"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/metrics"
	"github.com/weirbridge/weir/internal/tlsauth"
	"github.com/weirbridge/weir/internal/transport/inprocess"
)

const (
	// cancelGracePeriod is how long calls have to return after their context is cancelled.
	cancelGracePeriod    = 2 * time.Second
	shutdownPollInterval = 5 * time.Millisecond
)

// Run serves handler until ctx ends, and then drains.
func Run(ctx context.Context, handler Handler, config Config) error {
	config.setDefaults()
	if err := config.validate(); err != nil {
		return err
	}
	if _, err := loadClientTLS(config); err != nil {
		return err
	}

	// The admin server outlives ctx, so that it serves during the drain.
	var adminServer sync.WaitGroup
	defer adminServer.Wait()
	adminCtx, stopAdmin := context.WithCancel(context.WithoutCancel(ctx))
	defer stopAdmin()

	w := newWorker(handler, config)
	registry := prometheus.NewRegistry()
	if config.Admin != "" {
		listener, err := tlsauth.Listen("--admin", config.Admin)
		if err != nil {
			return err
		}
		w.log.Info("listening", zap.Stringer("admin", listener.Addr()))
		adminServer.Go(func() {
			if err := admin.ServeWorker(adminCtx, listener, w.getStats, admin.Config{Log: w.log, Registry: registry}); err != nil {
				w.log.Error("the admin server failed", zap.Error(err))
			}
		})
	}
	network := newTCPNetwork(config)
	var kafkaHooks []kgo.Hook
	if link := inprocess.GetLink(ctx); link != nil {
		link.Registry.MustRegister(metrics.NewWorkerCollector(w.getStats))
		network, kafkaHooks, w.config.Stages = newInProcessNetwork(link), []kgo.Hook{link.KafkaHook}, []string{link.Addr().String()}
	} else if config.Admin != "" {
		kafkaHooks = []kgo.Hook{metrics.NewKafkaHook(registry)}
	}
	if config.Sink != "" {
		writer, err := openSink(ctx, config, w.routes.ListTopics(), kafkaHooks)
		if err != nil {
			return ignoreIfStopped(ctx, err)
		}
		w.setWriter(writer)
	}
	return w.run(ctx, network)
}

// run serves the stages until ctx ends or the first stage to answer rejects the worker,
// and then drains.
func (w *worker) run(ctx context.Context, network stageNetwork) error {
	// The background goroutines outlive ctx, because the drain needs them.
	var background sync.WaitGroup
	defer background.Wait()
	backgroundCtx, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	defer stopBackground()
	if queue := w.sinkQueue; queue != nil {
		background.Go(func() { queue.writer.Watch(backgroundCtx) })
		background.Go(func() {
			defer queue.writer.Close()
			queue.writer.Run(backgroundCtx, w.routes, queue)
		})
	}
	background.Go(func() { w.runTimerLoop(backgroundCtx) })

	var slots, dialers sync.WaitGroup
	for _, s := range w.slots {
		slots.Go(func() { w.runSlot(s) })
	}
	dialCtx, stopDialing := context.WithCancelCause(ctx)
	defer stopDialing(nil)
	var everAccepted atomic.Bool
	for _, stage := range w.config.Stages {
		d := &dialer{stage: stage, network: network, log: w.log, serveConnection: w.serveConnection, everAccepted: &everAccepted, cancel: stopDialing}
		dialers.Go(func() { d.run(dialCtx) })
	}

	<-dialCtx.Done()
	w.drainConnections()
	dialers.Wait()
	w.stopSlots(&slots)
	return ignoreIfStopped(ctx, context.Cause(dialCtx))
}

func ignoreIfStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
		return nil
	}
	return err
}

func loadClientTLS(config Config) (*tls.Config, error) {
	if config.TLS {
		return tlsauth.NewClientConfig(tlsauth.Files{Cert: config.TLSCert, Key: config.TLSKey, CA: config.TLSCA})
	}
	if config.TLSKey != "" {
		return nil, usage.Errorf("--tls-key needs --tls-cert")
	}
	for _, stage := range config.Stages {
		if config.Token != "" && !config.BehindMesh && !tlsauth.IsLoopback(stage) {
			return nil, usage.Errorf("the token would be sent to %s unencrypted; add --tls or --tls-ca, or --behind-mesh if a mesh encrypts the connection", stage)
		}
	}
	return nil, nil
}

func openSink(ctx context.Context, config Config, topicNames []string, hooks []kgo.Hook) (*sink.Writer, error) {
	cluster, err := kafka.Open(config.Brokers, config.KafkaConfig, config.Log)
	if err != nil {
		return nil, err
	}
	cluster.AddHooks(hooks...)
	topics := make([]kafka.Topic, len(topicNames))
	for i, name := range topicNames {
		if topics[i], err = cluster.WaitForTopic(ctx, sink.NewTopicSpec(name, config.CreateTopics)); err != nil {
			return nil, err
		}
	}
	return sink.NewWriter(cluster, topics, "", "", config.Log), nil
}

// drainConnections returns the records that have not started, waits up to Config.Drain
// for the others to be settled, and closes every connection.
func (w *worker) drainConnections() {
	w.update(func() {
		w.draining = true
		if w.runningCount > 0 {
			w.log.Info("draining: waiting for the running calls", zap.Int("calls", w.runningCount), zap.Duration("at_most", w.config.Drain))
		}
		w.recallAllJobs()
	})
	deadline := time.Now().Add(w.config.Drain)
	for openCount := 1; openCount > 0; time.Sleep(shutdownPollInterval) {
		w.update(func() {
			openCount = len(w.connections)
			for _, c := range w.connections {
				if !c.closing && (c.isDrained() || w.now.After(deadline)) {
					c.closing = true
					if !c.isDrained() {
						w.log.Warn("--drain expired; the unsettled records will be redelivered", zap.String("stage", c.address))
					}
					c.client.Close()
				}
			}
		})
	}
}

// stopSlots waits at most cancelGracePeriod for calls that ignore their context.
func (w *worker) stopSlots(slots *sync.WaitGroup) {
	w.update(func() {
		w.stopped = true
		w.workAvailable.Broadcast()
	})
	for deadline := time.Now().Add(cancelGracePeriod); time.Now().Before(deadline); time.Sleep(shutdownPollInterval) {
		if w.getStats().Running == 0 {
			slots.Wait()
			return
		}
	}
	w.log.Warn("stopping without waiting for calls that ignore their context", zap.Int("calls", w.getStats().Running))
}
