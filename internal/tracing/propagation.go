package tracing

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

var propagator propagation.TextMapPropagator = propagation.TraceContext{}

// SetPropagator replaces W3C trace context as the process's header format. It
// must be called before any worker starts.
func SetPropagator(replacement propagation.TextMapPropagator) { propagator = replacement }

// Propagate writes the trace context for a handler call to destination. It uses ctx's
// span, or recordHeaders if ctx has no span.
func Propagate(ctx context.Context, recordHeaders []kgo.RecordHeader, destination propagation.TextMapCarrier) {
	if len(recordHeaders) > 0 && !trace.SpanContextFromContext(ctx).IsValid() {
		headers := headerCarrier(recordHeaders)
		ctx = propagator.Extract(ctx, &headers)
	}
	propagator.Inject(ctx, destination)
}

// Inject returns a copy of headers whose trace context is that of ctx's span,
// or headers itself if ctx has none.
func Inject(ctx context.Context, headers []kgo.RecordHeader) []kgo.RecordHeader {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return headers
	}
	fields := propagator.Fields()
	injected := headerCarrier(slices.DeleteFunc(slices.Clone(headers), func(header kgo.RecordHeader) bool {
		return slices.ContainsFunc(fields, func(field string) bool { return strings.EqualFold(field, header.Key) })
	}))
	propagator.Inject(ctx, &injected)
	return injected
}

// A headerCarrier adapts a record's headers to propagation.TextMapCarrier. As in Kafka's
// Java client, Get returns the last value of a repeated header. Names are
// case-insensitive, since B3 producers capitalize them differently.
type headerCarrier []kgo.RecordHeader

func (c *headerCarrier) Get(key string) string {
	for _, header := range slices.Backward(*c) {
		if strings.EqualFold(header.Key, key) {
			return string(header.Value)
		}
	}
	return ""
}

func (c *headerCarrier) Set(key, value string) {
	*c = append(*c, kgo.RecordHeader{Key: key, Value: []byte(value)})
}

func (c *headerCarrier) Keys() []string {
	keys := make([]string, len(*c))
	for i, header := range *c {
		keys[i] = header.Key
	}
	return keys
}
