package middleware

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/weirbridge/weir/pkg/worker"
)

// bracketStep rejects the value "bad", and appends each record's original value to its result.
var bracketStep = Step[string]{
	Before: func(_ context.Context, record worker.Record) (worker.Record, string, error) {
		original := string(record.Value)
		if original == "bad" {
			return record, "", worker.Reject(errors.New("invalid"))
		}
		record.Value = []byte("[" + original + "]")
		return record, original, nil
	},
	After: func(_ context.Context, _ worker.Record, original string, reply worker.Reply) worker.Reply {
		return worker.Reply{Results: []worker.Result{{Value: append(reply.Results[0].Value, original...)}}}
	},
}

func TestBatchRepliesStayPairedAroundRejectedRecords(t *testing.T) {
	inner := worker.Batch(func(_ context.Context, values []string) ([]string, error) {
		return strings.Fields(strings.ToUpper(strings.Join(values, " "))), nil
	})
	records := []worker.Record{{Value: []byte("bad")}, {Value: []byte("a")}, {Value: []byte("bad")}, {Value: []byte("b")}}
	replies, err := Wrap(inner, bracketStep).(worker.BatchHandler).HandleBatch(t.Context(), records)
	actual := fmt.Sprint(err)
	for _, reply := range replies {
		if reply.Err != nil {
			actual += " " + reply.Err.Error()
		} else {
			actual += " " + string(reply.Results[0].Value)
		}
	}
	if expected := "<nil> invalid [A]a invalid [B]b"; actual != expected {
		t.Errorf("the replies are %q; expected %q", actual, expected)
	}
}

func TestDryRunSkipsAfter(t *testing.T) {
	inner := worker.HandlerFunc(func(ctx context.Context, record worker.Record) ([]worker.Result, error) {
		return nil, GetExchange(ctx).TraceRequest(record.Value)
	})
	wrapped, trace := Wrap(inner, bracketStep), &Trace{DryRun: true}
	if _, isBatchHandler := wrapped.(worker.BatchHandler); isBatchHandler {
		t.Error("Wrap returned a BatchHandler for a handler that is not one")
	}
	_, err := wrapped.Handle(WithExchange(t.Context(), &Exchange{Trace: trace}), worker.Record{Value: []byte("a")})
	if !errors.Is(err, ErrDryRun) || string(trace.RequestBody) != "[a]" {
		t.Errorf("the error is %v and the request %q; expected ErrDryRun and [a]", err, trace.RequestBody)
	}
}
