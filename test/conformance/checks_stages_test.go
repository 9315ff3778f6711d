package conformance

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
)

// checkRecord checks that the handler gets the key, headers, position and attempt.
func checkRecord(t testing.TB, worker []string) {
	f := newFixture(t)
	f.Service.SetHandler(audit.SelectHandler(f.isFirstCall, audit.RespondWith(http.StatusInternalServerError), audit.Echo))
	headers := []kgo.RecordHeader{{Key: "a", Value: []byte("\xff =")}, {Key: "a"}, {Key: "é", Value: []byte{}}}
	f.Kafka.ProduceTo(f.Source, 2, &kgo.Record{Key: []byte("k/\x00"), Value: []byte("value"), Headers: headers})
	f.startWorkerCommand(worker, f.StartStage())
	for i, call := range f.drainAndAssertNoDuplicates().Calls {
		for name, expected := range map[string]string{
			"Weir-Key": "k%2F%00", "Weir-Headers": "a=%FF%20%3D,a,%C3%A9=", "Weir-Source": f.Source + ":2:0", "Weir-Attempt": fmt.Sprint(i + 1),
		} {
			if actual := call.Header.Get(name); actual != expected {
				t.Fatalf("call %d has %s: %q; expected %q", i+1, name, actual, expected)
			}
		}
	}
}

// checkStages restarts two stages and then the worker, one at a time under load. One stage has a
// host name. No call may be repeated, and the concurrency limit applies to both stages together.
func checkStages(t testing.TB, worker []string) {
	f := newFixture(t)
	f.Service.SetHandler(audit.Delay(20 * time.Millisecond))
	stages := []*e2e.Stage{f.StartStage(), f.StartStage()}
	addresses := "WEIR_STAGE=" + stages[0].ListenAddress + "," + strings.Replace(stages[1].ListenAddress, "127.0.0.1", "localhost", 1)
	process := f.startWorkerCommand(worker, stages[0], addresses)
	waitForBothStages := func() {
		for _, stage := range stages {
			stage.WaitForStatus("a partition and the worker", func(report status.Report) bool { return len(report.Partitions) > 0 && len(report.Workers) == 1 })
		}
		f.Produce(120, 40)
		for _, stage := range stages {
			stage.WaitForStatus("a record in flight", func(report status.Report) bool {
				if report.Lag == 0 {
					f.Produce(40, 40)
				}
				return report.InFlight > 0
			})
		}
	}
	for i, stage := range stages {
		waitForBothStages()
		stage.Stop()
		stages[i] = f.RestartStage(stage)
	}
	waitForBothStages()
	release := f.blockCalls()
	f.Produce(40, 40)
	f.waitForBlockedCalls(slotCount)
	process.Signal(syscall.SIGTERM)
	f.observe(observationPeriod, process.HasExited)
	release()
	process.WaitForExit()
	f.startWorkerCommand(worker, stages[0], addresses)
	f.drainAndAssertNoDuplicates()
}
