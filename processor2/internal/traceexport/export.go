// Package traceexport exports spans by OTLP over HTTP. It is separate from package
// tracing because the exporter is a large dependency that only processor2 needs.
package traceexport

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/weirbridge/weir/internal/tracing"
)

const flushTimeout = 3 * time.Second

// Start configures span export from the standard OTEL_* variables. It returns a nil
// provider unless they set an OTLP endpoint or OTEL_TRACES_EXPORTER=otlp. The returned
// function, which is non-nil if the error is nil, flushes for at most flushTimeout and
// stops the exporter.
//
// If the collector is slow or unreachable, spans are dropped and records are unaffected.
// Start sets OpenTelemetry's global error handler and the process's propagator, so only
// commands may call it.
func Start(ctx context.Context, service string, log *zap.Logger) (trace.TracerProvider, func(), error) {
	tracing.SetPropagator(readPropagator(log))
	if !isExportEnabled(log) {
		return nil, func() {}, nil
	}
	logLimiter := rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		logLimiter.Do(func() { log.Warn("spans are not being exported; check the collector and OTEL_*", zap.Error(err)) })
	}))

	serviceResource, err := readResource(ctx, service, log)
	if err != nil {
		return nil, nil, fmt.Errorf("read the OpenTelemetry resource: %w", err)
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("set up tracing from OTEL_*: %w", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(serviceResource))
	return provider, func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			otel.Handle(err)
		}
	}, nil
}

// isExportEnabled reads the variables that the Go SDK does not interpret. An unsupported
// exporter or protocol is only a warning, since platforms set these variables for every
// process.
func isExportEnabled(log *zap.Logger) bool {
	readVariable := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }
	exporters := readVariable("OTEL_TRACES_EXPORTER")
	endpoint := cmp.Or(readVariable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), readVariable("OTEL_EXPORTER_OTLP_ENDPOINT"))
	protocol := cmp.Or(readVariable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), readVariable("OTEL_EXPORTER_OTLP_PROTOCOL"))
	switch {
	case readVariable("OTEL_SDK_DISABLED") == "true", exporters == "none", exporters == "" && endpoint == "":
		return false
	case exporters != "" && !strings.Contains(exporters, "otlp"):
		log.Warn("tracing is off: set OTEL_TRACES_EXPORTER=otlp, the only exporter built in", zap.String("exporter", exporters))
		return false
	case protocol == "grpc":
		log.Warn("tracing is off: set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf and the collector's HTTP port, usually 4318")
		return false
	}
	return true
}
