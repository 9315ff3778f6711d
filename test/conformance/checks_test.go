package conformance

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/transport"
)

// checks maps each subtest's name to its function, which takes a worker's command line.
var checks = map[string]func(t testing.TB, worker []string){
	"credit":          checkCredit,
	"key-order":       checkKeyOrder,
	"outcomes":        checkOutcomes,
	"unknown-outcome": checkUnknownOutcome,
	"outage":          checkOutage,
	"stalled-sink":    checkStalledSink,
	"recall":          checkRecall,
	"drain":           checkDrain,
	"keepalive":       checkKeepalive,
	"fragments":       checkFragments,
	"token":           checkToken,
	"tls":             checkTLS,
	"killed-stage":    checkKilledStage,
	"record":          checkRecord,
	"stages":          checkStages,
	"mutual-tls":      checkMutualTLS,
	"timeout":         checkTimeout,
	"retry-after":     checkRetryAfter,
	"partial-outage":  checkPartialOutage,
}

// checkCredit checks that a worker uses all slots, and requests no more records while they are busy.
func checkCredit(t testing.TB, worker []string) {
	f := newFixture(t)
	release := f.blockCalls()
	f.Produce(60, 60)
	stage := f.StartStage()
	f.startWorkerCommand(worker, stage)

	f.waitForBlockedCalls(slotCount)
	f.observe(observationPeriod, func() bool { return f.Service.CountCalls(nil) > slotCount })
	if calls, report := f.Service.CountCalls(nil), stage.GetStatus(); calls != slotCount || report.InFlight+report.Credit > slotCount {
		t.Fatalf("with %d slots busy: %d calls, %d records held and %d credits", slotCount, calls, report.InFlight, report.Credit)
	}
	release()
	f.drainAndAssertNoDuplicates()
}

func checkKeyOrder(t testing.TB, worker []string) {
	f := newFixture(t)
	f.Service.SetHandler(func(ctx context.Context, call audit.Call) audit.Reply {
		return audit.Delay(time.Duration(crc32.ChecksumIEEE(call.Value)%8)*time.Millisecond)(ctx, call)
	})
	f.Produce(120, 5)
	f.startWorkerCommand(worker, f.StartStage())
	f.drainAndAssertNoDuplicates()
}

func checkOutcomes(t testing.TB, worker []string) {
	f := newFixture(t)
	// Each value lists the HTTP status codes for its first calls. Later calls succeed.
	values := []string{"200", "202", "204", "bad-gzip", "422", "500", "302", "503", "500 503 500", "", "\xff\x00\r\n"}
	f.Service.SetHandler(func(ctx context.Context, call audit.Call) audit.Reply {
		attemptCount := f.Service.CountCalls(func(c audit.Call) bool { return string(c.Value) == string(call.Value) })
		if string(call.Value) == "bad-gzip" && attemptCount == 1 {
			return audit.Reply{Header: http.Header{"Content-Encoding": {"gzip"}}, Body: []byte("this is not a gzip stream")}
		}
		if statusCodes := strings.Split(string(call.Value), " "); attemptCount <= len(statusCodes) {
			if statusCode, err := strconv.Atoi(statusCodes[attemptCount-1]); err == nil {
				return audit.Reply{Status: statusCode, Header: http.Header{"Location": {"/elsewhere"}}} // Status 200 produces an empty result.
			}
		}
		return audit.Echo(ctx, call)
	})
	for _, value := range values {
		f.Kafka.ProduceTo(f.Source, 0, &kgo.Record{Key: []byte("key " + value), Value: []byte(value)})
	}
	f.startWorkerCommand(worker, f.StartStage())

	history := f.drainAndReadHistory()
	requireNoError(t, history.Check())
	results := testkafka.GetValues(history.Sink)
	slices.Sort(results)
	if expected := []string{"", "re:", "re:302", "re:500", "re:500 503 500", "re:503", "re:bad-gzip", "re:\xff\x00\r\n"}; !slices.Equal(results, expected) {
		t.Fatalf("the sink has %q; expected %q", results, expected)
	}
	if slices.ContainsFunc(history.Sink, func(f *kgo.Record) bool { return f.Value == nil }) {
		t.Fatal("the sink has a tombstone; expected an empty, non-null value for an empty result")
	}
	if deadLetters := testkafka.GetValues(history.DeadLetters); !slices.Equal(deadLetters, []string{"422"}) {
		t.Fatalf("the dead letters are %q; expected only 422", deadLetters)
	}

	prefixes := map[string]bool{}
	for _, call := range history.Calls {
		key := call.Header.Get("Idempotency-Key")
		prefix, found := strings.CutSuffix(key, fmt.Sprint(call.Position.Offset))
		if prefixes[prefix] = true; !found || prefix == "" || len(prefixes) > 1 {
			t.Fatalf("the idempotency key of %v is %q; expected its partition's prefix, then its offset", call.Position, key)
		}
	}
}

// checkOutage checks that a worker limits its calls to an unavailable handler, that those calls do not
// count as attempts, and that the worker returns to full concurrency when the handler recovers.
func checkOutage(t testing.TB, worker []string) {
	f := newFixture(t)
	f.Service.SetHandler(audit.RespondWith(http.StatusServiceUnavailable))
	f.Produce(100, 100)
	stage := f.StartStage("--attempts", "1")
	f.startWorkerCommand(worker, stage)

	f.WaitForCalls(1)
	firstCallAt, isRateExceeded := f.Service.Calls()[0].Start, false
	f.observe(3*observationPeriod, func() bool {
		callCount := f.Service.CountCalls(nil)
		isRateExceeded = callCount > 3*slotCount+int(5*max(time.Since(firstCallAt), 3*observationPeriod).Seconds())
		return isRateExceeded
	})
	if isRateExceeded {
		t.Fatalf("the worker called a handler that is down %d times in %v", f.Service.CountCalls(nil), time.Since(firstCallAt).Round(time.Millisecond))
	}

	f.Service.SetHandler(audit.Delay(30 * time.Millisecond))
	e2e.WaitUntil(t, "20 successes", func() bool { return f.Service.CountCalls(audit.Call.Succeeded) >= 20 })
	release := f.blockCalls()
	f.Produce(slotCount, 0) // The earlier records may all have finished.
	f.waitForBlockedCalls(slotCount)
	release()
	f.drainAndAssertNoDuplicates()
	assertSingleConnection(t, stage)
}

// checkStalledSink checks that a worker waits while the stage withholds Settled because the sink is
// blocked, and then continues.
func checkStalledSink(t testing.TB, worker []string) {
	f := newFixtureWithBroker(t, testkafka.StartFake(t))
	f.Service.SetHandler(func(context.Context, audit.Call) audit.Reply { return audit.Reply{Body: make([]byte, 64<<10)} })
	const records = 100
	f.Produce(records, 0)
	stallCtx, resume := context.WithCancel(t.Context())
	defer resume()
	f.Kafka.Fake.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		f.Kafka.Fake.SleepControl(func() { <-stallCtx.Done() })
		return nil, nil, false
	})
	stage := f.StartStage("--buffer", "1MiB")
	f.startWorkerCommand(worker, stage)

	f.WaitForCalls(1)
	stage.WaitForState(status.SinkSlow)
	if calls := f.Service.CountCalls(nil); calls > records/2 {
		t.Fatalf("the worker made %d calls with 64 KiB results, with --buffer 1MiB and a blocked sink; expected at most %d", calls, records/2)
	}
	resume()
	f.drainAndAssertNoDuplicates()
	assertSingleConnection(t, stage)
}

// checkRecall checks that, after a pause completes the stream, the worker settles its running calls
// and opens a new stream on the same connection.
func checkRecall(t testing.TB, worker []string) {
	f := newFixture(t)
	release := f.blockCalls()
	f.Produce(slotCount-1, 0) // One credit is left unused.
	stage := f.StartStage()
	f.startWorkerCommand(worker, stage)
	runControlCommand := func(subcommand string) {
		if exitCode := e2e.Start(t, "processor1", subcommand, "--admin", stage.AdminAddress).WaitForExit(); exitCode != 0 {
			t.Fatalf("processor1 %s exited with status %d; expected 0", subcommand, exitCode)
		}
	}

	f.waitForBlockedCalls(slotCount - 1)
	runControlCommand("pause")
	release()
	f.WaitForZeroLag()
	f.Produce(30, 30)
	release = f.blockCalls()
	runControlCommand("resume")
	f.waitForBlockedCalls(slotCount) // This wait times out if the worker still counts the completed stream's credit.
	release()
	f.drainAndAssertNoDuplicates()
	assertSingleConnection(t, stage)
}

func checkDrain(t testing.TB, worker []string) {
	f := newFixture(t)
	release := f.blockCalls()
	const records = 300
	f.Produce(records, 30)
	stage := f.StartStage()
	drainingWorker := f.startWorkerCommand(worker, stage)

	f.waitForBlockedCalls(slotCount)
	drainingWorker.Signal(syscall.SIGTERM)
	f.observe(observationPeriod, drainingWorker.HasExited)
	if drainingWorker.HasExited() {
		t.Fatal("the worker exited with calls running")
	}
	f.Service.SetHandler(audit.Delay(50 * time.Millisecond))
	release()
	if exitCode := drainingWorker.WaitForExit(); exitCode != 0 && exitCode != 128+int(syscall.SIGTERM) { // A JVM exits with 128 plus the signal number.
		t.Fatalf("the worker exited with status %d; expected 0, or 128 + SIGTERM", exitCode)
	}
	if f.Service.CountCalls(nil) >= records {
		t.Fatal("the worker continued to request records after SIGTERM")
	}
	stage.WaitForStatus("the worker to disconnect", func(report status.Report) bool { return len(report.Workers) == 0 })
	assertSingleConnection(t, stage)

	f.Service.SetHandler(audit.Echo)
	f.startWorkerCommand(getGoCommand(t), stage)
	f.drainAndAssertNoDuplicates()
}

func checkKeepalive(t testing.TB, worker []string) {
	f := newFixture(t)
	f.Service.SetHandler(audit.Delay(transport.IdleTimeout + 2*time.Second))
	f.Produce(slotCount, 0)
	stage := f.StartStage()
	f.startWorkerCommand(worker, stage)

	e2e.WaitUntil(t, "a long call to end", func() bool { return f.Service.CountCalls(audit.Call.Succeeded) > 0 })
	f.observe(0, func() bool { return len(stage.Logs("lost a worker")) > 0 })
	assertSingleConnection(t, stage)
	f.drainAndAssertNoDuplicates()
}

// checkFragments uses a record and a result that each exceed the maximum frame size.
func checkFragments(t testing.TB, worker []string) {
	f := newFixture(t, "max.message.bytes=20000000")
	largeValue := make([]byte, 17<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(largeValue)
	f.Produce(10, 2)
	f.Kafka.Produce(f.Source, &kgo.Record{Key: []byte("key-0"), Value: largeValue})
	f.Produce(10, 2)
	stage := f.StartStage()
	f.startWorkerCommand(worker, stage, "WEIR_MAX_REPLY=20MiB")
	f.drainAndAssertNoDuplicates()
	assertSingleConnection(t, stage)
}

// checkKilledStage checks that a worker reconnects to a restarted stage, and that calls from the
// previous connection count against its concurrency limit.
func checkKilledStage(t testing.TB, worker []string) {
	f := newFixture(t)
	f.Produce(30, 10)
	stage := f.StartStage("--instance-id", "only") // A static member restarts without waiting for the session timeout.
	f.startWorkerCommand(worker, stage)
	f.WaitForZeroLag()

	release := f.blockCalls()
	f.Produce(60, 10)
	f.waitForBlockedCalls(slotCount)
	stage.Kill()
	killedAt := time.Now()
	f.RestartStage(stage)
	time.Sleep(3 * observationPeriod)
	release()

	history := f.drainAndReadHistory()
	requireNoError(t, history.CheckConcurrencyLimit())
	for i, call := range history.Calls {
		if call.Start.Before(killedAt) && call.End.After(killedAt) {
			history.Calls[i].Abandoned = true // The call may overlap its retry.
		}
	}
	requireNoError(t, history.Check())
	if duplicates := history.CountDuplicates(); duplicates.Calls > slotCount || duplicates.Results > 0 || len(history.DeadLetters) > 0 {
		t.Fatalf("duplicates are %+v, with %d dead letters; expected only the %d calls in flight", duplicates, len(history.DeadLetters), slotCount)
	}
}
