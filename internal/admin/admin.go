// Package admin serves the admin address of a stage (dashboard, status, actions,
// metrics and health) and of a worker (metrics and health).
package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/weirbridge/weir/internal/metrics"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/status"
)

// A Stage is the process that the admin server reports on and controls. Its methods must be
// safe for concurrent use.
type Stage interface {
	Snapshot() status.Snapshot
	// Pause and Resume apply to this stage only.
	Pause()
	Resume()
	// ChangeControls returns nil once change is committed for the group, or an error when ctx ends.
	ChangeControls(ctx context.Context, change groupstate.Change) error
	// Skip dead-letters a record, and with wholeKey its key's other waiting records. Retry runs
	// a record again. For both, a nil position selects every held record. They return once
	// each record has a result or ctx ends, which does not undo them.
	Skip(ctx context.Context, position *record.Position, wholeKey bool) (scheduler.Progress, error)
	Retry(ctx context.Context, position *record.Position, options scheduler.RetryOptions) (scheduler.Progress, error)
}

// Config configures the admin server. All fields are optional.
type Config struct {
	// Token, if set, is required by all endpoints except health and metrics.
	Token string
	Log   *zap.Logger
	// Registry holds further metrics to serve, such as those of metrics.NewKafkaHook.
	Registry *prometheus.Registry
	// OnStart, if set, is called by Serve with a function that samples the stage and
	// returns its report.
	OnStart func(report func() *status.Report)
	// OnSample, if set, is called with the state and the alerts after each sample. It must not block.
	OnSample func(status.State, status.Alerts)
	// Records, if set, enables the endpoints for records and dead letters.
	Records Records
}

func (c Config) getLogger() *zap.Logger {
	if c.Log == nil {
		return zap.NewNop()
	}
	return c.Log
}

// Serve samples stage, logs its stalls and serves the admin address until ctx
// ends. The listener may be nil, or already TLS; Serve closes it.
func Serve(ctx context.Context, listener net.Listener, stage Stage, config Config) error {
	sampler := newSampler(stage, config.getLogger())
	sampler.onSample = config.OnSample
	if config.OnStart != nil {
		config.OnStart(func() *status.Report {
			sampler.takeSample()
			return sampler.getLatestSample().Report
		})
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		sampler.run(ctx)
		return nil
	})
	if listener != nil {
		group.Go(func() error { return serveHTTP(ctx, listener, newStageRoutes(sampler, config), config.getLogger()) })
	}
	return group.Wait()
}

func newStageRoutes(w *sampler, config Config) http.Handler {
	actions := actionHandlers{sampler: w, log: config.getLogger()}
	privateRoutes := http.NewServeMux()
	privateRoutes.Handle("GET /{$}", newDashboardHandler())
	privateRoutes.Handle("GET /assets/", newDashboardHandler())
	privateRoutes.HandleFunc("GET /status", w.serveStatus)
	privateRoutes.HandleFunc("GET /events", w.serveEvents)
	privateRoutes.HandleFunc("GET /frame", w.serveFrame)
	privateRoutes.HandleFunc("POST /pause", actions.servePause)
	privateRoutes.HandleFunc("POST /resume", actions.serveResume)
	privateRoutes.HandleFunc("POST /limit", actions.serveLimit)
	privateRoutes.HandleFunc("POST /skip", actions.serveSkip)
	privateRoutes.HandleFunc("POST /retry", actions.serveRetry)
	if config.Records != nil {
		addRecordRoutes(privateRoutes, w, config)
	}

	routes := newPublicRoutes(metrics.NewStageCollector(w.getLatestSample), w.checkReady, config)
	routes.Handle("/", protectRoutes(config.Token, privateRoutes))
	return routes
}

// ServeWorker serves a worker's metrics and health until ctx ends. It calls
// stats once for each scrape. The listener may be nil; ServeWorker closes it.
func ServeWorker(ctx context.Context, listener net.Listener, stats func() metrics.WorkerStats, config Config) error {
	if listener == nil {
		<-ctx.Done()
		return nil
	}
	checkReady := func() error {
		if stats().Stages == 0 {
			return errors.New("not connected to any stage")
		}
		return nil
	}
	return serveHTTP(ctx, listener, newPublicRoutes(metrics.NewWorkerCollector(stats), checkReady, config), config.getLogger())
}

// newPublicRoutes returns the metrics and health endpoints. They expose no record keys or
// handler errors, and require no token.
func newPublicRoutes(collector prometheus.Collector, checkReady func() error, config Config) *http.ServeMux {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	gatherers := prometheus.Gatherers{registry}
	if config.Registry != nil {
		gatherers = append(gatherers, config.Registry)
	}

	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(gatherers, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeLine(w, "ok") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := checkReady(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		writeLine(w, "ok")
	})
	return routes
}

func writeLine(w http.ResponseWriter, line string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = fmt.Fprintln(w, line)
}

// clientTimeout is how long a client may take to send a request or read a reply.
const clientTimeout = 10 * time.Second

func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler, log *zap.Logger) error {
	// Log server errors at debug level: they are mostly failed TLS handshakes, which a port
	// scan produces in bulk.
	errorLog, err := zap.NewStdLogAt(log, zap.DebugLevel)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:        handler,
		BaseContext:    func(net.Listener) context.Context { return ctx },
		ReadTimeout:    clientTimeout,
		WriteTimeout:   clientTimeout,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       errorLog,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return fmt.Errorf("serve the admin address: %w", err)
	}
	return nil
}
