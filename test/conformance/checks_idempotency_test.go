package conformance

import (
	"context"
	"net/http"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
)

// checkUnknownOutcome checks that a worker reports unknown outcomes and conflicts,
// and passes a replayed dead letter's original idempotency key to its handler.
func checkUnknownOutcome(t testing.TB, worker []string) {
	const conflictCount = 3
	isFirstRecord := func(call audit.Call) bool { return string(call.Value) == "value-0" }
	f := newFixture(t)
	released := make(chan struct{})
	f.Service.SetHandler(func(ctx context.Context, call audit.Call) audit.Reply {
		switch callCount := f.Service.CountCalls(isFirstRecord); {
		case !isFirstRecord(call):
		case callCount == 1:
			return audit.Reply{Status: http.StatusGatewayTimeout}
		case callCount <= 1+conflictCount:
			select {
			case <-released:
			case <-ctx.Done():
			}
			return audit.Reply{Status: http.StatusConflict}
		case callCount == 2+conflictCount:
			return audit.Reply{Status: http.StatusUnprocessableEntity}
		}
		return audit.Echo(ctx, call)
	})
	f.Produce(1, 1)
	stage := f.StartStage("--attempts", "2")
	f.startWorkerCommand(worker, stage)
	// A failure counts as an attempt only if another record has succeeded since the previous failure.
	f.WaitForCalls(2)
	f.Produce(1, 0)
	f.Kafka.WaitForRecords(f.Sink, 1)
	close(released)
	f.Kafka.WaitForRecords(f.DeadLetterTopic, 1)
	if actual := f.Service.CountCalls(isFirstRecord); actual != 2+conflictCount {
		t.Fatalf("the record was dead-lettered after %d calls; expected %d, since a 409 after a 504 costs no attempt", actual, 2+conflictCount)
	}

	replay := e2e.Start(t, "processor1", "dlt", "replay", "--topic", f.Source, "--brokers", f.Kafka.Address())
	if exitCode := replay.WaitForExit(); exitCode != 0 {
		t.Fatalf("dlt replay exited with status %d; expected 0", exitCode)
	}
	f.Kafka.WaitForRecords(f.Sink, 2)
	calls := f.Service.Calls()
	expected, actual := calls[0].Header.Get("Idempotency-Key"), calls[len(calls)-1].Header.Get("Idempotency-Key")
	if actual != expected {
		t.Fatalf("the replayed record has idempotency key %q; expected the original %q", actual, expected)
	}
}
