package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/record"
)

// startRegistry serves responses by path, and counts requests. A numeric response is an HTTP status.
func startRegistry(t *testing.T, responses map[string]any) (*Client, *atomic.Int32) {
	var requestCount atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		requestCount.Add(1)
		switch response := responses[request.URL.Path].(type) {
		case string:
			_, _ = fmt.Fprint(w, response)
		case int:
			w.WriteHeader(response)
		default:
			http.Error(w, `{"error_code":40403}`, http.StatusNotFound)
		}
	}))
	t.Cleanup(server.Close)
	client, err := Open(server.URL, "", nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client, &requestCount
}

const longResponse = `{"schema":"\"long\""}`

func TestEachSchemaIsFetchedOnce(t *testing.T) {
	client, requestCount := startRegistry(t, map[string]any{"/schemas/ids/1": longResponse})
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() {
			if decoded, err := client.DecodeValue(t.Context(), []byte{0, 0, 0, 0, 1, 14}, nil); string(decoded) != "7" {
				t.Errorf("decoded %s (error %v); expected 7", decoded, err)
			}
			if _, err := client.DecodeValue(t.Context(), []byte{0, 0, 0, 0, 2, 14}, nil); !errors.Is(err, record.ErrRejected) {
				t.Errorf("an unknown id gave %v; expected a rejection", err)
			}
		})
	}
	callers.Wait()
	if requestCount.Load() != 2 {
		t.Errorf("got %d requests; expected 2", requestCount.Load())
	}
}

func TestFullCacheEvictsErrorsFirst(t *testing.T) {
	client, _ := startRegistry(t, nil)
	var numbers cache[int, int]
	for key := range maxCacheEntries + 100 {
		_, _ = numbers.get(t.Context(), client, key, func(_ *Client, _ context.Context, key int) (int, error) {
			if key >= maxCacheEntries-1 {
				return 0, errUnknownSchema
			}
			return key, nil
		})
	}
	if len(numbers.entries) != maxCacheEntries || numbers.entries[maxCacheEntries+98] != nil {
		t.Errorf("the cache has %d entries; expected %d, with only the last error", len(numbers.entries), maxCacheEntries)
	}
}

func TestRegistryFaultsAreUnavailableAndNotCached(t *testing.T) {
	for _, response := range []any{401, 403, 404, 429, 500, "<html>", "{}", `{"schema":"\"A\"","references":[{"name":"A","subject":"a","version":1}]}`} {
		client, requestCount := startRegistry(t, map[string]any{"/schemas/ids/1": response})
		for range 2 {
			requestCount.Store(0)
			_, err := client.DecodeValue(t.Context(), []byte{0, 0, 0, 0, 1, 14}, nil)
			if !errors.Is(err, record.ErrUnavailable) || errors.Is(err, record.ErrRejected) || requestCount.Load() == 0 {
				t.Errorf("the response %v gave %v after %d requests; expected unavailable", response, err, requestCount.Load())
			}
		}
	}
}

func TestKeysAreDecodedOnlyIfFramed(t *testing.T) {
	client, _ := startRegistry(t, map[string]any{
		"/schemas/ids/1": longResponse, "/schemas/ids/1/versions": `[{"subject":"orders-key"},{"subject":"totals-value"}]`,
		"/schemas/ids/2": `{"schema":"\"string\""}`,
	})
	const ambiguous = "\x00\x00\x00\x00\x01\x80\x80\x02"
	for _, test := range []struct{ topic, source, key, expected string }{
		{"totals", "", "plain", "plain"},
		{"totals", "", "\x00\x00\x00\x07", "\x00\x00\x00\x07"},
		{"totals", "", "\x00\x00\x00\x00\x00\x00\x00\x07", "\x00\x00\x00\x00\x00\x00\x00\x07"},
		{"totals", "", "\x00\x00\x01\x8b\xcf\xe5\x68\x00", "\x00\x00\x01\x8b\xcf\xe5\x68\x00"},
		{"totals", "", "\x00\x00\x00\x00\x09binary", "\x00\x00\x00\x00\x09binary"},
		{"totals", "", ambiguous, ambiguous},
		{"orders", "", ambiguous, "16384"},
		{"east.orders", "", ambiguous, "16384"},
		{"priced", "orders:0:1", ambiguous, "16384"},
		{"totals", "", "\x00\x00\x00\x00\x02\x06a\"b", `a"b`},
	} {
		key, err := client.DecodeKey(t.Context(), test.topic, []byte(test.key), []kgo.RecordHeader{{Key: "weir-source", Value: []byte(test.source)}})
		if string(key) != test.expected {
			t.Errorf("the key %q of %s is %q (error %v); expected %q", test.key, test.topic, key, err, test.expected)
		}
	}
}

func TestHeaderCarriesGUIDAndMessageIndexes(t *testing.T) {
	client, _ := startRegistry(t, map[string]any{
		"/schemas/guids/07070707-0707-0707-0707-070707070707": `{"schemaType":"PROTOBUF","schema":"syntax = 'proto3'; message A {} message B { int32 id = 1; }"}`,
	})
	headers := []kgo.RecordHeader{{Key: ValueSchemaHeader, Value: []byte("\x01" + strings.Repeat("\x07", 16) + "\x02\x02")}}
	for value, expected := range map[string]string{"\x08\x05": `{"id":5}`, "": `{"id":0}`} {
		if decoded, err := client.DecodeValue(t.Context(), append([]byte{}, value...), headers); string(decoded) != expected {
			t.Errorf("decoded %s (error %v); expected %s", decoded, err, expected)
		}
	}
	if decoded, err := client.DecodeValue(t.Context(), nil, headers); decoded != nil || err != nil {
		t.Errorf("a tombstone gave %q and %v; expected nil", decoded, err)
	}
}

func TestJSONSchemaValidatesWithReferences(t *testing.T) {
	compile := func(sources []schemaSource) (schema, error) { return jsonSchema(sources), nil }
	encoder := compileEncoder(t, compile, "", schemaSource{"id.json", `{"type":"integer"}`},
		schemaSource{text: `{"properties":{"id":{"$ref":"id.json"}},"additionalProperties":false}`})
	for source, expected := range map[string]string{
		`{"id":9007199254740993}`: `{"id":9007199254740993}`, `{"id":"a"}`: "'/id'", `{"typo":1}`: "'typo'", `{"id":1e999999}`: "exponent exceeds",
	} {
		expectSubstring(t, source, roundTrip(encoder, source), expected)
	}
	_, err := jsonSchema{{text: `{"$ref":"file:///` + t.TempDir() + `/a.json"}`}}.newEncodeFunc("")
	expectSubstring(t, "a file reference", err, "not among the schema's references")
}

func TestSinkSchemaWithEncryptionRuleIsRefused(t *testing.T) {
	client, _ := startRegistry(t, map[string]any{"/subjects/a/versions/latest": `{"id":1,"schema":"\"long\"","ruleSet":{"domainRules":[{"type":"ENCRYPT"}]}}`})
	_, err := client.GetEncoder(t.Context(), Target{Subject: "a"})
	expectSubstring(t, "an ENCRYPT rule", err, "encryption rule")
}
