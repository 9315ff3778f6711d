package tracing_test

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/weirbridge/weir/internal/tracing"
)

const traceA, traceB = "0af7651916cd43dd8448eb211c80319c", "4bf92f3577b34da6a3ce929d0e0e4736"

func newMessage(offset int64, traceID string) tracing.Message {
	return tracing.Message{Topic: "orders", Partition: 3, Offset: offset, IdempotencyPrefix: "eu%3Abilling+v2:orders:3:", Headers: []kgo.RecordHeader{
		{Key: "traceparent", Value: []byte("00-" + traceID + "-b7ad6b7169203331-01")}, {Key: "tenant", Value: []byte("t")},
	}}
}

// recordSpan runs one call that ends with err, and returns its context and span.
func recordSpan(t *testing.T, err error, messages ...tracing.Message) (context.Context, sdktrace.ReadOnlySpan) {
	spans := tracetest.NewSpanRecorder()
	ctx, end := tracing.New(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))).Process(t.Context(), messages...)
	end(err)
	return ctx, spans.Ended()[0]
}

func expectAttributes(t *testing.T, span sdktrace.ReadOnlySpan, expected map[string]any) {
	t.Helper()
	maps.Copy(expected, map[string]any{
		"messaging.system": "kafka", "messaging.operation.name": "process",
		"messaging.operation.type": "process", "messaging.destination.name": "orders",
		"messaging.consumer.group.name": "eu:billing v2",
	})
	got := make(map[string]any)
	for _, attribute := range span.Attributes() {
		got[string(attribute.Key)] = attribute.Value.AsInterface()
	}
	if span.Name() != "process orders" || span.SpanKind() != trace.SpanKindConsumer || !maps.Equal(got, expected) {
		t.Errorf("the span has kind %v, name %q and attributes %v; expected a consumer span \"process orders\" with %v", span.SpanKind(), span.Name(), got, expected)
	}
}

func TestCallSpanContinuesRecordTrace(t *testing.T) {
	message := newMessage(7, traceA)
	ctx, span := recordSpan(t, nil, message)
	expectAttributes(t, span, map[string]any{"messaging.destination.partition.id": "3", "messaging.kafka.offset": int64(7)})
	if parent := span.Parent(); parent.TraceID().String() != traceA || parent.SpanID().String() != "b7ad6b7169203331" {
		t.Errorf("the span's parent is %v; expected the span in the record's traceparent header", parent)
	}
	expected := []kgo.RecordHeader{message.Headers[1], {Key: "traceparent", Value: []byte("00-" + traceA + "-" + span.SpanContext().SpanID().String() + "-01")}}
	if got := tracing.Inject(ctx, message.Headers); !reflect.DeepEqual(got, expected) {
		t.Errorf("the result's headers are %q, expected %q", got, expected)
	}
	if !reflect.DeepEqual(message, newMessage(7, traceA)) {
		t.Error("Inject modified its headers argument")
	}
}

func TestBatchSpanLinksRecordTraces(t *testing.T) {
	_, span := recordSpan(t, nil, newMessage(1, traceA), newMessage(2, "invalid"), newMessage(3, traceB))
	expectAttributes(t, span, map[string]any{"messaging.batch.message_count": int64(3)})
	links := span.Links()
	if span.Parent().IsValid() || len(links) != 2 ||
		links[0].SpanContext.TraceID().String() != traceA || links[1].SpanContext.TraceID().String() != traceB {
		t.Errorf("the batch span has parent %v and links %v; expected no parent, and links to both traces", span.Parent(), links)
	}
}

func TestErrorSpanOmitsErrorText(t *testing.T) {
	_, span := recordSpan(t, errors.Join(context.DeadlineExceeded, errors.New("card 4111")), newMessage(7, traceA))
	expectAttributes(t, span, map[string]any{
		"messaging.destination.partition.id": "3", "messaging.kafka.offset": int64(7), "error.type": "timeout",
	})
	if span.Status() != (sdktrace.Status{Code: codes.Error}) || len(span.Events()) > 0 {
		t.Errorf("the span has status %v and events %v; expected an error status with no description, and no events", span.Status(), span.Events())
	}
}

func TestNilTracerDoesNotAllocate(t *testing.T) {
	tracer, ctx, message := tracing.New(nil), t.Context(), newMessage(1, traceA)
	allocations := testing.AllocsPerRun(10, func() {
		ctx, end := tracer.Process(ctx, message)
		if &tracing.Inject(ctx, message.Headers)[0] != &message.Headers[0] {
			t.Error("Inject copied the headers; expected the same slice")
		}
		end(nil)
	})
	if allocations > 0 {
		t.Errorf("each call makes %v allocations; expected 0", allocations)
	}
}
