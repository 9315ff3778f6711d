package traceexport

import (
	"context"
	"errors"
	"os"
	"strings"

	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	semconv "go.opentelemetry.io/otel/semconv/v1.42.0"
	"go.uber.org/zap"
)

// readResource returns the process's OpenTelemetry resource. As the specification
// requires, a malformed OTEL_RESOURCE_ATTRIBUTES is logged and entirely ignored.
func readResource(ctx context.Context, service string, log *zap.Logger) (*resource.Resource, error) {
	// Later options take precedence, so OTEL_SERVICE_NAME overrides service.
	options := []resource.Option{resource.WithAttributes(semconv.ServiceName(service)), resource.WithTelemetrySDK(), resource.WithFromEnv()}
	serviceResource, err := resource.New(ctx, options...)
	if !errors.Is(err, resource.ErrPartialResource) {
		return serviceResource, err
	}
	log.Warn("ignoring OTEL_RESOURCE_ATTRIBUTES: expected KEY=VALUE pairs with one comma between pairs and none after the last", zap.Error(err))
	// The SDK reads the variable again in NewTracerProvider.
	if err := os.Unsetenv("OTEL_RESOURCE_ATTRIBUTES"); err != nil {
		return nil, err
	}
	return resource.New(ctx, options...)
}

// readPropagator returns the propagators listed in OTEL_PROPAGATORS. The default omits
// baggage, which would forward record headers to the handler without an opt-in.
func readPropagator(log *zap.Logger) propagation.TextMapPropagator {
	names := strings.Fields(strings.ReplaceAll(strings.ToLower(os.Getenv("OTEL_PROPAGATORS")), ",", " "))
	if len(names) == 0 {
		return propagation.TraceContext{}
	}
	propagator, err := autoprop.TextMapPropagator(names...)
	if err != nil {
		log.Warn("ignoring unknown names in OTEL_PROPAGATORS", zap.Error(err))
		if propagator == nil || len(propagator.Fields()) == 0 {
			return propagation.TraceContext{}
		}
	}
	return propagator
}
