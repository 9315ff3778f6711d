package handlerflags

import (
	"context"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/weirbridge/weir/pkg/worker"
)

func TestFramedRecordsWithoutRegistryAreUnchangedAndLogOneHint(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	var flags RegistryFlags
	flags.SetCommon("", zap.New(core))
	var received []byte
	handler, err := flags.wrapRegistry(worker.HandlerFunc(func(_ context.Context, record worker.Record) ([]worker.Result, error) {
		received = record.Value
		return nil, nil
	}))
	if err != nil {
		t.Fatal(err)
	}
	for expectedHintCount, value := range []string{"\x00\x00\x00\x00\x00binary", "\x00\x00\x00\x00\x01framed"} {
		record := worker.Record{Value: []byte(value)}
		allocationCount := testing.AllocsPerRun(10, func() { _, _ = handler.Handle(context.Background(), record) })
		if logs.Len() != expectedHintCount || string(received) != value || allocationCount != 0 {
			t.Errorf("%q arrived as %q with %d hints and %v allocations; expected %d hints and no allocation", value, received, logs.Len(), allocationCount, expectedHintCount)
		}
	}
}
