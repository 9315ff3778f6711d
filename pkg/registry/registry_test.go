package registry

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/pkg/worker"
)

const countSchema = `{"type":"record","name":"A","fields":[{"name":"count","type":"int"}]}`

func startRegistry(t testing.TB) *srfake.Registry {
	server := srfake.New()
	t.Cleanup(server.Close)
	server.SeedSchema("orders-key", 1, 1, sr.Schema{Schema: `"string"`})
	server.SeedSchema("orders-value", 1, 2, sr.Schema{Schema: countSchema})
	return server
}

func wrapFunc(t *testing.T, config Config, handle func(worker.Record) worker.Result) worker.Handler {
	t.Helper()
	handler, err := Wrap(worker.HandlerFunc(func(_ context.Context, record worker.Record) ([]worker.Result, error) {
		return []worker.Result{handle(record)}, nil
	}), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = handler.(middleware.Handler).Close() })
	return handler
}

func TestResultsHaveOnlyTheSchemaHeadersThatApply(t *testing.T) {
	server := startRegistry(t)
	keyHeader, otherHeader := worker.Header{Key: "__key_schema_id", Value: []byte{0, 0, 0, 0, 1}}, worker.Header{Key: "tenant"}
	record := worker.Record{Topic: "orders", Key: []byte("\x021"), Value: []byte{14}, Headers: []worker.Header{
		keyHeader, {Key: "__value_schema_id", Value: []byte{0, 0, 0, 0, 2}}, otherHeader,
	}}
	for _, test := range []struct {
		config   Config
		expected worker.Result
	}{
		{Config{}, worker.Result{Value: []byte(`{"count":7}`), Headers: []worker.Header{otherHeader, keyHeader}}},
		{
			Config{SinkSchema: "{topic}-value", SinkKeySchema: "orders-key"},
			worker.Result{Key: []byte("\x00\x00\x00\x00\x01\x021"), Value: []byte{0, 0, 0, 0, 2, 14}, Headers: []worker.Header{otherHeader}},
		},
	} {
		test.config.URL = server.URL()
		results, err := wrapFunc(t, test.config, func(record worker.Record) worker.Result {
			return worker.Result{Key: record.Key, Value: record.Value, Headers: record.Headers}
		}).Handle(t.Context(), record)
		if err != nil || !reflect.DeepEqual(results[0], test.expected) {
			t.Errorf("got %v (error %v); expected %v", results, err, test.expected)
		}
	}
}

func TestHandlerIsNotCalledUntilSinkSchemaResolves(t *testing.T) {
	server, callCount := startRegistry(t), 0
	handler := wrapFunc(t, Config{URL: server.URL(), SinkSchema: "priced-value"}, func(record worker.Record) worker.Result {
		callCount++
		return worker.Result{Value: record.Value}
	})
	if _, err := handler.Handle(t.Context(), worker.Record{}); !errors.Is(err, worker.ErrUnavailable) || callCount != 0 {
		t.Errorf("got %v after %d calls; expected unavailable and no call", err, callCount)
	}
	server.SeedSchema("priced-value", 1, 2, sr.Schema{Schema: countSchema})
	if results, err := handler.Handle(t.Context(), worker.Record{}); err != nil || results[0].Value != nil {
		t.Errorf("got %v and %v; expected a tombstone", results, err)
	}
	server.Close()
	_, err := handler.Handle(t.Context(), worker.Record{Value: []byte(`{"count":1,"typo":2}`)})
	if !errors.Is(err, worker.ErrRejected) || !errors.Is(err, worker.ErrOutcomeUnknown) || !strings.Contains(err.Error(), "field typo") {
		t.Errorf("got %v; expected a rejection with an unknown outcome that names typo", err)
	}
}

func TestSchemaFileIsRegisteredExceptInTrial(t *testing.T) {
	server, path := startRegistry(t), filepath.Join(t.TempDir(), "priced.avsc")
	if err := os.WriteFile(path, []byte("\ufeff\"long\"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	handler := wrapFunc(t, Config{URL: server.URL(), SinkSchema: "priced-value", RegisterSinkSchema: path}, func(worker.Record) worker.Result {
		return worker.Result{Value: []byte("7.0")}
	})
	results, err := handler.Handle(middleware.WithExchange(t.Context(), &middleware.Exchange{Trace: &middleware.Trace{}}), worker.Record{})
	if err != nil || string(results[0].Value) != "7" || server.SubjectExists("priced-value") {
		t.Errorf("a trial gave %v and %v; expected the JSON 7 and no registration", results, err)
	}
	results, err = handler.Handle(t.Context(), worker.Record{})
	if err != nil || string(results[0].Value) != "\x00\x00\x00\x00\x03\x0e" || !server.SubjectExists("priced-value") {
		t.Errorf("got %v and %v; expected a registration and the schema id 3", results, err)
	}
}

func TestWrongSinkSchemaSuspendsCalls(t *testing.T) {
	callCount := 0
	handler := wrapFunc(t, Config{URL: startRegistry(t).URL(), SinkSchema: "orders-value"}, func(worker.Record) worker.Result {
		callCount++
		return worker.Result{Value: []byte(`{"total":1}`)}
	})
	var err error
	for range 20 {
		_, err = handler.Handle(t.Context(), worker.Record{Value: []byte("a")})
	}
	if callCount != 5 || !errors.Is(err, worker.ErrUnavailable) || errors.Is(err, worker.ErrRejected) || !strings.Contains(err.Error(), "total") {
		t.Errorf("got %v after %d calls; expected unavailable, naming the field, after 5", err, callCount)
	}
}
