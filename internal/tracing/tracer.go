// Package tracing propagates trace context from a record, through the handler call, to
// its results.
package tracing

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.42.0"
	"go.opentelemetry.io/otel/trace"
)

// A Tracer creates spans for handler calls. It is safe for concurrent use, and a nil
// Tracer is a no-op.
type Tracer struct{ tracer trace.Tracer }

// New returns a Tracer on provider, or nil if provider is nil.
func New(provider trace.TracerProvider) *Tracer {
	if provider == nil {
		return nil
	}
	return &Tracer{provider.Tracer("github.com/weirbridge/weir", trace.WithSchemaURL(semconv.SchemaURL))}
}

// A Message is the record metadata used for a span. Keys and values are never exported.
type Message struct {
	Topic     string
	Partition int32
	Offset    int64
	Headers   []kgo.RecordHeader
	// IdempotencyPrefix starts with the query-escaped consumer group and a colon.
	IdempotencyPrefix string
}

// Process starts the span of one handler call, and returns the function that ends it
// with the call's error. The span links to each message's trace. A single message's span
// context is also the parent; a batch span has no parent from its messages.
func (t *Tracer) Process(ctx context.Context, messages ...Message) (context.Context, func(error)) {
	if t == nil || len(messages) == 0 {
		return ctx, func(error) {}
	}
	first := messages[0]
	name := "process"
	attributes := []attribute.KeyValue{
		semconv.MessagingSystemKafka, semconv.MessagingOperationName(name), semconv.MessagingOperationTypeProcess,
	}
	if !slices.ContainsFunc(messages, func(m Message) bool { return m.Topic != first.Topic }) {
		name += " " + first.Topic
		attributes = append(attributes, semconv.MessagingDestinationName(first.Topic))
	}
	if group := first.parseGroup(); group != "" { // All records of a batch have the same group.
		attributes = append(attributes, semconv.MessagingConsumerGroupName(group))
	}
	if len(messages) == 1 {
		ctx = propagator.Extract(ctx, (*headerCarrier)(&first.Headers))
		attributes = append(attributes, first.getPositionAttributes()...)
	} else {
		attributes = append(attributes, semconv.MessagingBatchMessageCount(len(messages)))
	}

	ctx, span := t.tracer.Start(ctx, name,
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(attributes...), trace.WithLinks(buildLinks(messages)...))
	return ctx, func(err error) {
		if err != nil {
			// The error's text may quote the record, so only its type is exported.
			span.SetAttributes(getErrorTypeAttribute(err))
			span.SetStatus(codes.Error, "")
		}
		span.End()
	}
}

// parseGroup returns the consumer group, or "" if IdempotencyPrefix names none.
func (m Message) parseGroup() string {
	escaped, _, found := strings.Cut(m.IdempotencyPrefix, ":")
	group, err := url.QueryUnescape(escaped)
	if !found || err != nil {
		return ""
	}
	return group
}

func (m Message) getPositionAttributes() []attribute.KeyValue {
	return []attribute.KeyValue{
		semconv.MessagingDestinationPartitionID(strconv.Itoa(int(m.Partition))),
		semconv.MessagingKafkaOffsetKey.Int64(m.Offset),
	}
}

func buildLinks(messages []Message) []trace.Link {
	var links []trace.Link
	for _, m := range messages {
		producerContext := trace.SpanContextFromContext(propagator.Extract(context.Background(), (*headerCarrier)(&m.Headers)))
		if producerContext.IsValid() {
			attributes := append(m.getPositionAttributes(), semconv.MessagingDestinationName(m.Topic))
			links = append(links, trace.Link{SpanContext: producerContext, Attributes: attributes})
		}
	}
	return links
}

func getErrorTypeAttribute(err error) attribute.KeyValue {
	if errors.Is(err, context.DeadlineExceeded) {
		return semconv.ErrorTypeKey.String("timeout")
	}
	return semconv.ErrorType(err)
}
