package weirtest_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/weirtest"
	"github.com/weirbridge/weir/pkg/worker"
)

func ExampleRun() {
	handler := worker.Func(func(_ context.Context, name string) (string, error) {
		if name == "" {
			return "", worker.Reject(errors.New("no name"))
		}
		return "Hello, " + name, nil
	})

	output, err := weirtest.Run(context.Background(), handler, weirtest.Records("Ada", "", "Grace"), weirtest.Config{})
	if err != nil {
		panic(err)
	}
	fmt.Printf("%q\n", output.Values())
	for _, letter := range output.DeadLetters {
		fmt.Println("record", letter.Source, "was dead-lettered:", letter.Error)
	}
	// Output:
	// ["Hello, Ada" "Hello, Grace"]
	// record 1 was dead-lettered: no name
}

func TestFailuresAreRetriedAndOnlyBadRecordIsDeadLettered(t *testing.T) {
	t.Parallel()
	var values []string
	for i := range 50 {
		values = append(values, strconv.Itoa(i))
	}
	handler := worker.Func(func(_ context.Context, r worker.Record) ([]byte, error) {
		if r.Offset == 7 {
			panic("seven")
		}
		if r.Offset%20 == 0 && r.Attempt == 1 {
			return nil, errors.New("flaky")
		}
		return r.Value, nil
	})
	output, err := weirtest.Run(t.Context(), handler, weirtest.Records(values...), weirtest.Config{Concurrency: 4})
	if err != nil || !slices.Equal(output.Values(), slices.Delete(values, 7, 8)) {
		t.Errorf("Run returned the values %q and error %v; expected all but the rejected one", output.Values(), err)
	}
	if letters := output.DeadLetters; len(letters) != 1 || letters[0].Source != 7 || !strings.Contains(letters[0].Error, "seven") {
		t.Errorf("dead letters: %+v", letters)
	}
}

func TestNullEmptyAndBinaryFieldsArePreserved(t *testing.T) {
	t.Parallel()
	records := []worker.Record{{Key: []byte("\xff")}, {Key: []byte{}, Value: []byte{}}, {Value: []byte("\x00"), Headers: []worker.Header{{Key: "h"}, {Key: "h", Value: []byte{}}}}}
	echo := worker.Batch(func(_ context.Context, values [][]byte) ([][]byte, error) { return values, nil })
	output, err := weirtest.Run(t.Context(), echo, records, weirtest.Config{Batch: 10})
	var expected []weirtest.Message
	for i, r := range records {
		headers := append(r.Headers, worker.Header{Key: "weir-source", Value: fmt.Append(nil, "source:0:", i)})
		expected = append(expected, weirtest.Message{Source: i, Key: r.Key, Value: r.Value, Headers: headers})
	}
	if err != nil || !reflect.DeepEqual(output.Results, expected) {
		t.Errorf("got %#v, %v; expected %#v", output.Results, err, expected)
	}
}

func TestStalledRunReturnsStallReason(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	core, logs := observer.New(zap.WarnLevel)
	diagnosed := func(entry observer.LoggedEntry) bool { return entry.ContextMap()["state"] == "handler-down" }
	// The run ends at the first probe after the stage has logged the state handler-down.
	unavailableHandler := worker.Consume(func(context.Context, []byte) error {
		if slices.ContainsFunc(logs.All(), diagnosed) {
			cancel()
		}
		return worker.Unavailable(errors.New("the database is unavailable"))
	})
	output, err := weirtest.Run(ctx, unavailableHandler, weirtest.Records("a"), weirtest.Config{Deadline: time.Minute, Log: zap.New(core)})
	if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "the database is unavailable") || len(output.DeadLetters) > 0 {
		t.Errorf("Run returned %+v, %v; expected no dead letter, and context.Canceled with the handler's error", output, err)
	}
}

func TestNoRecordsAndBadSettings(t *testing.T) {
	t.Parallel()
	handler := worker.Consume(func(context.Context, []byte) error { return nil })
	if output, err := weirtest.Run(t.Context(), handler, nil, weirtest.Config{}); err != nil || len(output.Results) > 0 {
		t.Errorf("no records: got %+v, %v", output, err)
	}
	if _, err := weirtest.Run(t.Context(), handler, weirtest.Records("a"), weirtest.Config{Timeout: -time.Second}); !usage.Is(err) {
		t.Errorf("a bad setting: got %v", err)
	}
}
