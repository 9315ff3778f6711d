package mapping_test

import (
	"context"
	"strings"
	"testing"

	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/mapping"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestReplies(t *testing.T) {
	const unmappable = "rejected, outcome unknown: the call succeeded, but its result could not be mapped: "
	conditions := mapping.Config{UnavailableWhen: `.reply.body.code == "BUSY"`, RejectWhen: `.reply.body.code != "OK"`}
	merge := mapping.Config{Result: `.value + {risk: .reply.body.score}`}
	for _, test := range []struct {
		name           string
		config         mapping.Config
		isTombstone    bool
		status         int
		body, expected string
	}{
		{"no condition matches", conditions, false, 200, `{"code":"OK"}`, `{"code":"OK"}`},
		{"rejection in a 200", conditions, false, 200, "{\"code\":\"BAD\"}\n", `rejected: --reject-when matched: {"code":"BAD"}`},
		{"outage in a 200", conditions, false, 200, `{"code":"BUSY"}`, `unavailable: --unavailable-when matched: {"code":"BUSY"}`},
		{"unreadable 200", conditions, false, 200, `maintenance`, `failed, outcome unknown: --unavailable-when: expected an object...`},
		{"rejection in a 500", conditions, false, 500, `{"code":"BAD"}`, `rejected: --reject-when matched: HTTP 500 Internal Server Error: {"code":"BAD"}`},
		{"unreadable 500", conditions, false, 500, `oops`, `failed: HTTP 500...`},
		{"empty 500", conditions, false, 500, ``, `failed: HTTP 500...`},
		{"503 stays unavailable", conditions, false, 503, `{}`, `unavailable: HTTP 503...`},
		{"504 stays a failure", conditions, false, 504, `{}`, `failed, outcome unknown: HTTP 504...`},
		{"400 stays a rejection", conditions, false, 400, `{"code":"BUSY"}`, `rejected: HTTP 400...`},
		{"explicit status", mapping.Config{UnavailableWhen: `.reply.status == 400`}, false, 400, ``, `unavailable: --unavailable-when matched: HTTP 400...`},
		{"404 that counts as done", mapping.Config{RejectWhen: `.reply.body.code == "BAD"`}, false, 404, `{"code":"BAD"}`, `rejected: --reject-when matched...`},

		{"merge", merge, false, 200, `{"score":0.10}`, `{"amount":30.50,"risk":0.10}`},
		{"merge without content", merge, false, 204, ``, `{"amount":30.50,"risk":null}`},
		{"merge ignores an error body", merge, false, 404, `{"score":1}`, `{"amount":30.50,"risk":null}`},
		{"tombstone", merge, true, 200, `{"score":1}`, `tombstone`},
		{"no output", mapping.Config{Result: `empty`}, false, 200, `1`, `no results`},
		{"several outputs", mapping.Config{Result: `.reply.body[]`, ResultKey: `.result.id`}, false, 200, `[{"id":1},{"id":"b"}]`, `1={"id":1} | b={"id":"b"}`},
		{"null", mapping.Config{Result: `.reply.body.missing`}, false, 200, `{}`, unmappable + `--result: the output is null...`},
		{"null as a tombstone", mapping.Config{Result: `null`, MapTombstones: true}, false, 200, `{}`, `tombstone`},
		{"error", merge, false, 200, `[]`, unmappable + `--result: expected an object...`},
		{"oversized", mapping.Config{Result: `range(1000)`, ResultKey: `"x" * 1e6`}, false, 200, `1`, unmappable + `--result: the values, keys and headers total...`},
		{"null key", mapping.Config{ResultKey: `.value.id`}, false, 200, `1`, unmappable + `--result-key: the output is null...`},
		{"headers", mapping.Config{ResultHeaders: []string{`id: \(.reply.headers["x-request-id"])`}}, false, 200, `1`, `1 tenant:t id:r1`},
		{"tombstone without headers", mapping.Config{Result: `.`, ResultHeaders: []string{`content-type: a/b`}}, true, 204, ``, `tombstone`},
		{"key without a result", mapping.Config{ResultKey: `.key`}, false, 204, ``, `no results`},
	} {
		handler, requests := startService(t, legacy.HTTPConfig{Statuses: map[int]legacy.Outcome{404: legacy.Done}}, test.config, test.status, test.body)
		record := worker.Record{Headers: []worker.Header{{Key: "content-type", Value: []byte("old")}, {Key: "id"}, {Key: "tenant", Value: []byte("t")}}}
		if !test.isTombstone {
			record.Value = []byte(`{"amount":30.50}`)
		}
		checkOutcome(t, test.name, formatOutcome(handler.Handle(t.Context(), record)), test.expected)
		if len(requests) != 1 {
			t.Errorf("%s: the service received %d requests; expected 1", test.name, len(requests))
		}
	}
}

func TestEachRecordOfABatchHasItsOwnOutcome(t *testing.T) {
	inner := worker.Batch(func(_ context.Context, values []string) ([]string, error) { return values, nil })
	config := mapping.Config{Request: `.value * 2`, RejectWhen: `.reply.body == 4`, Result: `[.value, .reply.body]`}
	records := []worker.Record{{Value: []byte("1")}, {Value: []byte("{}")}, {Value: []byte("2")}, {Value: []byte("3")}}
	replies, err := wrapHandler(t, inner, config).(worker.BatchHandler).HandleBatch(t.Context(), records)
	if err != nil {
		t.Fatal(err)
	}
	for i, expected := range []string{`[1,2]`, `rejected: --request: cannot multiply...`, `rejected: --reject-when matched: 4`, `[3,6]`} {
		checkOutcome(t, string(records[i].Value), formatOutcome(replies[i].Results, replies[i].Err), expected)
	}
}

func TestEachResultOfAHandlerIsMapped(t *testing.T) {
	inner := worker.HandlerFunc(func(context.Context, worker.Record) ([]worker.Result, error) {
		headers := []worker.Header{{Key: "content-type", Value: []byte("text/plain")}, {Key: "a", Value: []byte("b")}}
		return []worker.Result{{Key: []byte("k"), Value: []byte("x"), Headers: headers}, {}, {Value: []byte("y")}}, nil
	})
	handler := wrapHandler(t, inner, mapping.Config{Result: `[.reply.body]`})
	checkOutcome(t, "results", formatOutcome(handler.Handle(t.Context(), worker.Record{Value: []byte("1")})), `k=["x"] a:b | tombstone | ["y"]`)
}

func BenchmarkTypicalMapping(b *testing.B) {
	value := `{"id":"order-1","customer":{"id":42,"name":"Ada"},"items":[` + strings.Repeat(`{"sku":"ABC-12345","description":"A product with a description","price":19.99,"quantity":3},`, 10) + `{"price":0,"quantity":0}]}`
	inner := worker.HandlerFunc(func(context.Context, worker.Record) ([]worker.Result, error) {
		return []worker.Result{{Value: []byte(`{"status":"OK","score":0.25}`)}}, nil
	})
	handler := wrapHandler(b, inner, mapping.Config{
		URL:        `http://127.0.0.1/customers/\(.value.customer.id)/orders/\(.key)`,
		Request:    `.value | {id, total: (.items | map(.price * .quantity) | add)}`,
		RejectWhen: `.reply.body.status != "OK"`,
		Result:     `.value + {risk: .reply.body.score}`,
	})
	record := worker.Record{Key: []byte("order-1"), Value: []byte(value)}
	b.ReportAllocs()
	b.SetBytes(int64(len(value)))
	for b.Loop() {
		if _, err := handler.Handle(b.Context(), record); err != nil {
			b.Fatal(err)
		}
	}
}

func TestWrongResultExpressionSuspendsCalls(t *testing.T) {
	callCount := 0
	handler := wrapHandler(t, worker.HandlerFunc(func(ctx context.Context, record worker.Record) ([]worker.Result, error) {
		callCount++
		return echoHandler(ctx, record)
	}), mapping.Config{Result: `.reply.body.misspelt`})
	var outcome string
	for range 20 {
		// A tombstone skips --result, so its success is no evidence for the expression.
		_, _ = handler.Handle(t.Context(), worker.Record{})
		outcome = formatOutcome(handler.Handle(t.Context(), worker.Record{Value: []byte(`{}`)}))
	}
	checkOutcome(t, "last record", outcome, "unavailable: calls are suspended, because the results of 5 calls in a row were unusable...")
	if callCount != 10 || !strings.Contains(outcome, "--result: the output is null") {
		t.Errorf("got %d calls and %q; expected 5 records, 5 tombstones and the cause", callCount, outcome)
	}
}
