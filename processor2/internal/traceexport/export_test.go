package traceexport_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/protobuf/proto"

	"github.com/weirbridge/weir/internal/tracing"
	"github.com/weirbridge/weir/processor2/internal/traceexport"
)

// setOTELVariables replaces all OTEL_* variables with settings such as "SDK_DISABLED=true".
func setOTELVariables(t *testing.T, settings ...string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv("OTEL_"+name, value)
	}
}

func TestExportIsDisabledUnlessConfigured(t *testing.T) {
	collector := httptest.NewServer(http.NotFoundHandler())
	defer collector.Close()
	endpoint := "EXPORTER_OTLP_ENDPOINT=" + collector.URL
	for _, testCase := range []struct {
		settings []string
		warnings int
	}{
		{nil, 0},
		{[]string{"SERVICE_NAME=billing"}, 0},
		{[]string{endpoint, "SDK_DISABLED=TRUE"}, 0},
		{[]string{endpoint, "TRACES_EXPORTER=none"}, 0},
		{[]string{endpoint, "TRACES_EXPORTER=zipkin"}, 1},
		{[]string{endpoint, "EXPORTER_OTLP_PROTOCOL=grpc"}, 1},
	} {
		setOTELVariables(t, testCase.settings...)
		core, logs := observer.New(zap.WarnLevel)
		provider, stop, err := traceexport.Start(t.Context(), "processor2", zap.New(core))
		if provider != nil || err != nil || logs.Len() != testCase.warnings {
			t.Fatalf("%v: got %v, %v and %v", testCase.settings, provider, err, logs.All())
		}
		stop()
	}
}

func TestStopFlushesSpansToCollector(t *testing.T) {
	received := make(chan *otlp.TracesData, 1) // TracesData has the same encoding as an export request.
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		data := new(otlp.TracesData)
		if err := proto.Unmarshal(body, data); err != nil || r.URL.Path != "/v1/traces" || r.Header.Get("Tenant") != "t" {
			t.Errorf("got %s with %v: %v", r.URL, r.Header, err)
		}
		received <- data
	}))
	defer collector.Close()
	setOTELVariables(t, "EXPORTER_OTLP_ENDPOINT="+collector.URL, "EXPORTER_OTLP_HEADERS=tenant=t", "SERVICE_NAME=billing")

	ctx, cancel := context.WithCancel(t.Context())
	provider, stop, err := traceexport.Start(ctx, "processor2", zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	_, end := tracing.New(provider).Process(ctx, tracing.Message{Topic: "orders"})
	end(nil)
	cancel()
	stop()

	select {
	case data := <-received:
		spans := data.GetResourceSpans()[0]
		if name := spans.GetScopeSpans()[0].GetSpans()[0].GetName(); name != "process orders" || !strings.Contains(spans.GetResource().String(), `"billing"`) {
			t.Errorf("exported %v; expected the span \"process orders\" with the resource \"billing\"", spans)
		}
	default:
		t.Error("nothing was exported")
	}
}
