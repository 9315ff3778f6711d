package traceexport_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/weirbridge/weir/internal/tracing"
	"github.com/weirbridge/weir/processor2/internal/traceexport"
)

const traceID, parentID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"

// startTracer calls traceexport.Start with the variable name set to value. No span is
// sampled, so nothing is exported.
func startTracer(t *testing.T, name, value string) (*tracing.Tracer, *observer.ObservedLogs) {
	t.Helper()
	t.Setenv("OTEL_TRACES_EXPORTER", "otlp")
	t.Setenv("OTEL_TRACES_SAMPLER", "always_off")
	t.Setenv(name, value)
	core, warnings := observer.New(zap.WarnLevel)
	provider, stop, err := traceexport.Start(t.Context(), "processor2", zap.New(core))
	if _, ok := provider.(*sdktrace.TracerProvider); !ok || err != nil {
		t.Fatalf("%s=%s: got provider %v and error %v", name, value, provider, err)
	}
	t.Cleanup(stop)
	return tracing.New(provider), warnings
}

func TestMalformedResourceAttributesAreReportedAndDiscarded(t *testing.T) {
	for _, value := range []string{"team=billing,", "team", "a=1,,b=2"} {
		_, warnings := startTracer(t, "OTEL_RESOURCE_ATTRIBUTES", value)
		if warnings.Len() != 1 || !strings.Contains(warnings.All()[0].Message, "OTEL_RESOURCE_ATTRIBUTES") {
			t.Errorf("%q: expected one warning that names the variable, got %v", value, warnings.All())
		}
	}
}

func TestPropagatorsVariableSelectsTheHeaderFormat(t *testing.T) {
	b3 := kgo.RecordHeader{Key: "b3", Value: []byte(traceID + "-" + parentID + "-1")}
	w3c := kgo.RecordHeader{Key: "traceparent", Value: []byte("00-" + traceID + "-" + parentID + "-01")}
	for _, testCase := range []struct {
		propagators  string
		header       kgo.RecordHeader
		warningCount int
	}{
		{"b3", b3, 0},
		{" TraceContext, B3 ,", b3, 0},
		{"b3multi", kgo.RecordHeader{Key: "X-B3-TraceId", Value: []byte(traceID)}, 0},
		{"unknown,b3", b3, 1},
		{"unknown", w3c, 1},
		{"", w3c, 0},
	} {
		tracer, warnings := startTracer(t, "OTEL_PROPAGATORS", testCase.propagators)
		headers := []kgo.RecordHeader{testCase.header, {Key: "X-B3-SpanId", Value: []byte(parentID)}}
		ctx, end := tracer.Process(t.Context(), tracing.Message{Topic: "orders", Headers: headers})
		end(nil)
		var values []string
		for _, header := range tracing.Inject(ctx, headers) {
			if strings.EqualFold(header.Key, testCase.header.Key) {
				values = append(values, string(header.Value))
			}
		}
		if len(values) != 1 || !strings.Contains(values[0], traceID) || strings.Contains(values[0], parentID) || warnings.Len() != testCase.warningCount {
			t.Errorf("%q: got %s headers %q and warnings %v", testCase.propagators, testCase.header.Key, values, warnings.All())
		}
	}
}

func TestPropagatorNoneSendsNoTraceContext(t *testing.T) {
	tracer, _ := startTracer(t, "OTEL_PROPAGATORS", "none")
	ctx, end := tracer.Process(t.Context(), tracing.Message{Topic: "orders"})
	end(nil)
	if headers := tracing.Inject(ctx, nil); len(headers) > 0 {
		t.Errorf("got headers %q", headers)
	}
}

func TestRecordContextIsPropagatedWithTracingOff(t *testing.T) {
	t.Setenv("OTEL_SDK_DISABLED", "true")
	t.Setenv("OTEL_PROPAGATORS", "b3")
	if _, _, err := traceexport.Start(t.Context(), "processor2", zap.NewNop()); err != nil {
		t.Fatal(err)
	}
	expected, carrier := traceID+"-"+parentID+"-1", propagation.MapCarrier{}
	tracing.Propagate(t.Context(), []kgo.RecordHeader{{Key: "b3", Value: []byte(expected)}}, carrier)
	if len(carrier) != 1 || carrier["b3"] != expected {
		t.Errorf("got %v, expected b3=%s", carrier, expected)
	}
}
