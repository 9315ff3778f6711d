package worker_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/weirbridge/weir/pkg/worker"
)

type order struct {
	Cents int `json:"cents"`
}

func identity[T any](_ context.Context, in T) (T, error) { return in, nil }

func newConstantHandler[T any](out T) worker.Handler {
	return worker.Func(func(context.Context, []byte) (T, error) { return out, nil })
}

func describeReply(results []worker.Result, err error) string {
	switch {
	case errors.Is(err, worker.ErrRejected):
		return "rejected"
	case err != nil:
		return "failed"
	}
	values := make([]string, len(results))
	for i, result := range results {
		if values[i] = "=" + string(result.Value); result.Value == nil {
			values[i] = "tombstone"
		}
	}
	return fmt.Sprint(values)
}

func TestFunctionsReadAndWriteValues(t *testing.T) {
	var tombstone []byte
	many := worker.Many(func(_ context.Context, in []*order) ([]*order, error) { return in, nil })
	consume := worker.Consume(func(_ context.Context, in order) error {
		return map[int]error{1: errors.New("broken"), 2: worker.Reject(nil)}[in.Cents]
	})
	for name, test := range map[string]struct {
		handler  worker.Handler
		value    []byte
		expected string
	}{
		"bytes":               {worker.Func(identity[[]byte]), []byte("\xff"), "[=\xff]"},
		"empty bytes":         {worker.Func(identity[[]byte]), []byte{}, "[=]"},
		"tombstone bytes":     {worker.Func(identity[[]byte]), tombstone, "[tombstone]"},
		"string":              {worker.Func(identity[string]), []byte("\xff"), "[=\xff]"},
		"empty string":        {worker.Func(identity[string]), []byte{}, "[=]"},
		"tombstone string":    {worker.Func(identity[string]), tombstone, "rejected"},
		"JSON":                {worker.Func(identity[order]), []byte(`{"cents": 5, "new": 1}`), `[={"cents":5}]`},
		"not JSON":            {worker.Func(identity[order]), []byte(`{"cents": 5} x`), "rejected"},
		"wrong JSON":          {worker.Func(identity[order]), []byte(`{"cents": "5"}`), "rejected"},
		"empty JSON":          {worker.Func(identity[*order]), []byte{}, "rejected"},
		"null struct":         {worker.Func(identity[order]), []byte(" null\n"), "rejected"},
		"tombstone struct":    {worker.Func(identity[order]), tombstone, "rejected"},
		"tombstone pointer":   {worker.Func(identity[*order]), tombstone, "[tombstone]"},
		"tombstone map":       {worker.Func(identity[map[string]int]), tombstone, "[tombstone]"},
		"nil bytes result":    {newConstantHandler[[]byte](nil), []byte("a"), "[]"},
		"nil pointer result":  {newConstantHandler[*order](nil), []byte("a"), "[]"},
		"nil slice result":    {newConstantHandler[[]int](nil), []byte("a"), "[=null]"},
		"deliberate deletion": {newConstantHandler(worker.Result{}), []byte("a"), "[tombstone]"},
		"unwritable result":   {newConstantHandler(math.NaN()), []byte("a"), "failed"},
		"many":                {many, []byte(`[{"cents":1},null,{"cents":2}]`), `[={"cents":1} ={"cents":2}]`},
		"consumed":            {consume, []byte(`{}`), "[]"},
		"consumer fails":      {consume, []byte(`{"cents":1}`), "failed"},
		"consumer rejects":    {consume, []byte(`{"cents":2}`), "rejected"},
		"not consumed":        {consume, []byte(`?`), "rejected"},
	} {
		if got := describeReply(test.handler.Handle(t.Context(), worker.Record{Value: test.value})); got != test.expected {
			t.Errorf("%s: got %q, expected %q", name, got, test.expected)
		}
	}
}

func TestBatchFunctionMatchesOutputsToRecords(t *testing.T) {
	records := []worker.Record{{Value: []byte("1")}, {Value: []byte("?")}, {}, {Value: []byte("4")}}
	replies, err := worker.Batch(identity[[]*int]).HandleBatch(t.Context(), records)
	if err != nil {
		t.Fatal(err)
	}
	for i, expected := range []string{"[=1]", "rejected", "[tombstone]", "[=4]"} {
		if got := describeReply(replies[i].Results, replies[i].Err); got != expected {
			t.Errorf("record %d: got %q, expected %q", i, got, expected)
		}
	}
	short := worker.Batch(func(_ context.Context, in []*int) ([]*int, error) { return in[1:], nil })
	if replies, err := short.HandleBatch(t.Context(), records); err == nil {
		t.Errorf("too few outputs returned %v; expected an error", replies)
	}
}

func TestBytesFunctionAllocatesOnlyItsResult(t *testing.T) {
	handler, record := worker.Func(identity[[]byte]), worker.Record{Value: []byte("a")}
	if n := testing.AllocsPerRun(100, func() { _, _ = handler.Handle(t.Context(), record) }); n > 1 {
		t.Errorf("%v allocations for each record", n)
	}
}
