package conformance

import (
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

func TestWorkersInFourLanguagesShareAStageThroughACrash(t *testing.T) {
	t.Parallel()
	commandLines := map[string][]string{}
	for language, command := range workers {
		commandLines[language] = command(t)
	}
	f := newFixture(t)
	stage := f.StartStage()
	running := map[string]*e2e.Process{}
	for _, language := range slices.Sorted(maps.Keys(commandLines)) {
		running[language] = f.startWorkerCommand(commandLines[language], stage)
	}
	// The other workers could drain the topic before a cold JVM makes its first call, so each phase
	// blocks calls until every slot has one.
	release := f.blockCalls()
	// A slow handler keeps the Go worker from prefetching a record of every key.
	slowHandler := audit.Delay(20 * time.Millisecond)
	f.Produce(200, 24)
	f.waitForBlockedCalls(len(running) * slotCount)
	f.Service.SetHandler(slowHandler)
	release()
	f.WaitForZeroLag()

	release = f.blockCalls()
	f.Produce(400, 24)
	f.waitForBlockedCalls(len(running) * slotCount)
	killedWorker := running["java"]
	f.Service.MarkKilled(killedWorker.Name)
	killedWorker.Kill()
	killedAt := time.Now()

	releaseSurvivors := f.blockCalls()
	release()
	f.waitForBlockedCalls((len(running) - 1) * slotCount)
	f.Service.SetHandler(slowHandler)
	releaseSurvivors()

	history := f.drainAndReadHistory()
	requireNoError(t, history.Check())
	if duplicates := history.CountDuplicates(); duplicates.Calls == 0 || duplicates.Results > 0 || len(history.DeadLetters) > 0 {
		t.Errorf("duplicates are %+v, with %d dead letters; expected only the killed worker's calls", duplicates, len(history.DeadLetters))
	}
	for _, call := range history.DuplicateCalls() {
		if call.Worker != killedWorker.Name {
			t.Errorf("%v was repeated, but its worker %s was not killed", call.Position, call.Worker)
		}
	}
	for language, worker := range running {
		if !slices.ContainsFunc(history.Calls, func(c audit.Call) bool {
			return c.Worker == worker.Name && c.Succeeded() && c.Start.After(killedAt) == (worker != killedWorker)
		}) {
			t.Errorf("the %s worker completed no call", language)
		}
	}
}

// Records that wait at a worker can start together, so the stage must hold their rate permits.
func TestLibrariesReportCallStartsUnderARateLimit(t *testing.T) {
	t.Parallel()
	for _, language := range []string{"java", "python"} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			commandLine := workers[language](t)
			f := newFixture(t)
			defer f.blockCalls()()
			stage := f.StartStage("--rate", "1")
			worker := f.startWorkerCommand(commandLine, stage)
			stage.WaitForStatus("the worker's credit", func(report status.Report) bool { return report.Credit >= slotCount })

			worker.Suspend()
			f.Produce(slotCount, slotCount)
			stage.WaitForStatus("the fetched records", func(report status.Report) bool { return report.Buffered == slotCount })
			f.observe(2*time.Second, func() bool { return stage.GetStatus().InFlight > 1 })
			if count := stage.GetStatus().InFlight; count > 1 {
				t.Errorf("%d records were sent to a worker that started none; expected at most 1", count)
			}
			worker.Resume()
			f.waitForBlockedCalls(slotCount)
		})
	}
}

// PriceBook is not thread-safe, so sharing an instance produces wrong results.
func TestSpringBootRetrofit(t *testing.T) {
	t.Parallel()
	commandLine := buildJavaCommand(t, "spring-boot", "-XX:TieredStopAtLevel=1", "io.weirbridge.example.Pricing")
	f := newFixture(t)
	expected := map[string]string{"10": "12.00", "2.50": "3.00", "100": "120.00", "0.05": "0.06", "7": "8.40"}
	for amount := range expected {
		f.Kafka.Produce(f.Source, &kgo.Record{Key: []byte(amount), Value: []byte(amount)})
	}
	expected["tombstone"] = ""
	f.Kafka.Produce(f.Source, &kgo.Record{Value: []byte("invalid")}, &kgo.Record{Key: []byte("tombstone")})
	stage := f.StartStage()
	application := f.startWorkerCommand(commandLine, stage)
	f.WaitForZeroLag()

	got := map[string]string{}
	for _, result := range f.Kafka.ReadAll(f.Sink) {
		got[string(result.Key)] = string(result.Value)
	}
	if deadLetters := strings.Join(testkafka.GetValues(f.Kafka.ReadAll(f.DeadLetterTopic)), " "); !maps.Equal(got, expected) || deadLetters != "invalid" {
		t.Errorf("results are %v and dead letters %q; expected %v and invalid", got, deadLetters, expected)
	}

	// A shutdown under load settles every running call, so the stage loses no worker.
	stage.WaitForStatus("a record in flight", func(report status.Report) bool {
		if report.Lag == 0 {
			f.Kafka.ProduceValues(f.Source, slices.Repeat([]string{"1"}, 3000)...)
		}
		return report.InFlight > 0
	})
	application.Signal(syscall.SIGTERM)
	application.WaitForExit()
	stage.WaitForStatus("the worker to disconnect", func(report status.Report) bool { return len(report.Workers) == 0 })
	assertSingleConnection(t, stage)
}
