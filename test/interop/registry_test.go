package interop

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// TestRecipeAvroToJSONAndBack also runs the recipe with Protobuf and JSON Schema, to start the
// registry only once.
func TestRecipeAvroToJSONAndBack(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	registryURL, waitUntilReady := startApicurio(t)
	python := getPython(t)

	var mu sync.Mutex
	var requests []string
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		mu.Lock()
		defer mu.Unlock()
		requests = append(requests, request.Header.Get("Content-Type")+" "+request.Header.Get("Weir-Key")+" "+string(body))
		body = bytes.Replace(body, []byte(`,"status":""`), nil, 1)
		_, _ = w.Write(append([]byte(`{"status":"priced",`), body[1:]...))
	}))
	defer service.Close()

	r := loadRecipe(t, "Avro to JSON and back", "http://127.0.0.1:8081", registryURL, "http://127.0.0.1:8080", service.URL)
	protobufSource, protobufSink, jsonSource, jsonSink := r.Kafka.NewTopic(1), r.Kafka.NewTopic(1), r.Kafka.NewTopic(1), r.Kafka.NewTopic(1)
	topicArgs := []string{"avro=" + r.Source + ":" + r.Sink, "protobuf=" + protobufSource + ":" + protobufSink, "json=" + jsonSource + ":" + jsonSink}
	runClient := func(action string) {
		testtool.Run(t, python, append([]string{"testdata/registry_client.py", action, r.Kafka.Address(), registryURL}, topicArgs...)...)
	}
	runRecipe := func(flags ...string) {
		process := r.start(flags...)
		r.waitForZeroLag(process)
		process.Stop()
	}
	waitUntilReady()
	runClient("produce")

	// Neither the integer key nor the value names a schema.
	unknownID := []byte{0, 0, 0, 1, 0, 2}
	r.Kafka.Produce(r.Source, &kgo.Record{Value: unknownID}, &kgo.Record{Key: []byte{0, 0, 0, 1, 0, 0, 0, 0}, Value: []byte(`{"typo":1}`)})
	runRecipe()
	letters := r.Kafka.ReadAll(r.Source + "-dlt")
	if len(letters) != 2 || !slices.ContainsFunc(letters, func(letter *kgo.Record) bool { return bytes.Equal(letter.Value, unknownID) }) {
		t.Errorf("got %d dead letters; expected 2, with the original bytes", len(letters))
	}
	for source, sink := range map[string]string{protobufSource: protobufSink, jsonSource: jsonSink} {
		r.Source, r.Sink, r.Group = source, sink, r.Kafka.NewName()
		if source == protobufSource {
			runRecipe("--sink-schema", "{topic}-value", "--sink-message", "Order")
		} else {
			runRecipe("--sink-schema", "{topic}-value")
		}
	}
	mu.Lock()
	defer mu.Unlock()
	for _, expected := range []string{
		`application/json k1 {"id":9223372036854775807,"amount":-1234567890123456789.10,"day":"2024-02-29","cutoff":"23:59:01.005",` +
			`"created":"1969-12-31T23:59:59.999999Z","token":"00000000-0000-0000-0000-000000000007","blob":"AP8=","measure":2.0,"address":{"city":"Zürich"}}`,
		`application/json k1 {"id":18446744073709551615,"line_counts":[-1,0,3],"created":"2023-11-14T22:13:20.000000001Z","status":""}`,
	} {
		if !slices.Contains(requests, expected) {
			t.Errorf("the service received %q; expected %s", requests, expected)
		}
	}
	if len(requests) != 5 {
		t.Errorf("the service received %d requests; expected 5", len(requests))
	}
	runClient("check")
}
