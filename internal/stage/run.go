package stage

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/admin"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/metrics"
	"github.com/weirbridge/weir/internal/stage/consumer"
	"github.com/weirbridge/weir/internal/tlsauth"
	"github.com/weirbridge/weir/internal/transport/inprocess"
)

// Run serves until ctx ends, and then drains. step may be nil.
func Run(ctx context.Context, config Config, step Step) error {
	link := inprocess.GetLink(ctx)
	opensPort := link == nil || config.Listen != ""
	config.setDefaults()
	if err := config.validate(); err != nil {
		return err
	}
	evaluator, err := config.newEvaluator()
	if err != nil {
		return err
	}
	defer evaluator.Close()
	cluster, err := kafka.Open(config.Brokers, config.KafkaConfig, config.Log)
	if err != nil {
		return err
	}
	workerTLS, err := tlsauth.NewServerConfig(tlsauth.Files{Cert: config.TLSCert, Key: config.TLSKey, CA: config.TLSCA})
	if err != nil {
		return err
	}
	workerListener, adminListener, err := openListeners(config, opensPort)
	if err != nil {
		return err
	}
	lease := consumer.LeaseConfig{SessionTimeout: cluster.ConsumerSettings().SessionTimeout}
	s := newStage(&config, step, evaluator, cluster, lease, newIdentity(&config, cmp.Or[net.Listener](workerListener, link), adminListener))
	config.Control.attach(s)
	defer config.Control.attach(nil)

	// The background goroutines outlive ctx, because the final drain needs them.
	var background sync.WaitGroup
	defer background.Wait()
	backgroundCtx, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	defer stopBackground()

	registry := prometheus.NewRegistry()
	if link == nil {
		cluster.AddHooks(metrics.NewKafkaHook(registry))
	} else {
		registry = link.Registry
		cluster.AddHooks(link.KafkaHook)
		background.Go(func() { s.workers.serve(backgroundCtx, link, nil, "") })
	}
	if opensPort {
		background.Go(func() { s.workers.serve(backgroundCtx, workerListener, workerTLS, config.Token) })
	}
	background.Go(func() { s.dispatcher.runTimerLoop(backgroundCtx) })
	background.Go(func() {
		adminConfig := admin.Config{
			Token: config.AdminToken, Log: config.Log, Registry: registry, OnStart: config.Control.setReportSource, OnSample: s.dispatcher.group.setDiagnosis,
			Records: recordSource{s},
		}
		if err := admin.Serve(backgroundCtx, adminListener, s, adminConfig); err != nil {
			config.Log.Error("the admin server failed", zap.Error(err))
		}
	})
	return s.consume(ctx)
}

// openListeners returns a nil workerListener unless opensPort is set.
func openListeners(config Config, opensPort bool) (workerListener, adminListener net.Listener, err error) {
	var fields []zap.Field
	var workerAddress, adminAddress net.Addr
	if opensPort {
		if workerListener, err = tlsauth.Listen("--listen", config.Listen); err != nil {
			return nil, nil, err
		}
		workerAddress = workerListener.Addr()
		fields = append(fields, zap.Stringer("link", workerAddress))
	}
	if config.Admin != "" {
		if adminListener, err = openAdminListener(config); err != nil {
			if opensPort {
				err = errors.Join(err, workerListener.Close())
			}
			return nil, nil, err
		}
		adminAddress = adminListener.Addr()
		fields = append(fields, zap.Stringer("admin", adminAddress))
	}
	config.Log.Info("listening", fields...)
	if config.OnListen != nil {
		config.OnListen(workerAddress, adminAddress)
	}
	return workerListener, adminListener, nil
}

// openAdminListener uses the stage's certificate when the token would cross a network.
// It requires no client certificate, because browsers and probes have none.
func openAdminListener(config Config) (net.Listener, error) {
	var tlsConfig *tls.Config
	if !tlsauth.IsLoopback(config.Admin) {
		var err error
		if tlsConfig, err = tlsauth.NewServerConfig(tlsauth.Files{Cert: config.TLSCert, Key: config.TLSKey}); err != nil {
			return nil, err
		}
	}
	listener, err := tlsauth.Listen("--admin", config.Admin)
	if err != nil || tlsConfig == nil {
		return listener, err
	}
	return tls.NewListener(listener, tlsConfig), nil
}
