package test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testbrowser"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestEitherStageShowsTheHungWorkerAndTheBlockedPartition(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 100)
	stages := []*e2e.Stage{p.StartStage("--on-failure", "hold"), p.StartStage("--on-failure", "hold")}
	waitForPartitionCount(stages[0], 50)
	partitions := waitForPartitionCount(stages[1], 50).Partitions
	blocked, busy := partitions[40].Partition, partitions[3].Partition
	client := p.Kafka.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	produceRecord := func(partition int32, key string) {
		if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: p.Source, Partition: partition, Key: []byte(key), Value: []byte(key)}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}

	// The hung worker is connected only to the second stage.
	hungWorker := p.StartWorker(stages[1], 1, "--timeout", "5m")
	p.Service.SetHandler(func(ctx context.Context, call audit.Call) audit.Reply {
		if call.Worker == hungWorker.Name {
			return audit.Delay(5*time.Minute)(ctx, call)
		} else if string(call.Value) == "invalid" {
			return audit.RespondWith(http.StatusUnprocessableEntity)(ctx, call)
		}
		return audit.Echo(ctx, call)
	})
	produceRecord(busy, "hung")
	p.WaitForCalls(1)
	hungName := stages[1].GetStatus().Workers[0].Name
	idleWorker := p.StartWorker(stages[0], 4)
	p.StartWorker(stages[1], 4)
	produceRecord(blocked, "valid")
	produceRecord(blocked, "invalid")
	produceRecord(blocked, "invalid")
	for range 20 {
		produceRecord(busy, "hung")
	}

	alerts := []string{"Worker " + hungName + " is hung", fmt.Sprintf("Partition %s:%d is blocked", p.Source, blocked)}
	page := testbrowser.Open(t, "about:blank")
	page.Resize(390, 660)
	for _, stage := range stages {
		page.MustNavigate("http://" + stage.AdminAddress)
		for _, text := range append(alerts, "2 stages, with a lag of 23") {
			page.WaitForText("#stages", text)
		}
		if !page.EvaluateCondition(`[...document.querySelectorAll("#stages .alert")].map(e => e.getBoundingClientRect()).every(r => r.bottom <= innerHeight && r.right <= 390)`) {
			t.Errorf("on %s, an alert is outside the first screen", stage.AdminAddress)
		}
	}
	page.WaitForText("#partition-table td", fmt.Sprintf("%s:%dblocked", p.Source, blocked))
	saveScreenshots(t, page)
	runProcessor1(t, []string{"status", "--admin", stages[0].AdminAddress}, hungName, "is hung", stages[1].AdminAddress)

	position := fmt.Sprintf("%s:%d:", p.Source, blocked)
	findAt := func(stage *e2e.Stage, args ...string) []string {
		return append([]string{"find", "--admin", stage.AdminAddress}, args...)
	}
	runProcessor1(t, findAt(stages[0], "--key", "valid"), position+"0", "other-stage", stages[1].AdminAddress)
	runProcessor1(t, findAt(stages[1], position+"0"), " done ")
	runProcessor1(t, findAt(stages[1], "--key", "invalid"), position+"1  held", "queued behind "+position+"1")
	runProcessor1(t, findAt(stages[1], "--key", "hung"), "running", "Worker "+hungName, "The list is limited")
	if exitCode := e2e.Start(t, "processor1", findAt(stages[1], p.Source+":100:0")...).WaitForExit(); exitCode != 1 {
		t.Errorf("find in a missing partition exited with %d; expected 1", exitCode)
	}

	idleWorker.Suspend()
	stages[1].WaitForStatus("the other stage's frozen worker", func(r status.Report) bool {
		return slices.ContainsFunc(r.Stages, func(s status.StageReport) bool { return !s.Self && s.WorkerProblem == status.WorkerFrozen })
	})
}
