package test

import (
	"slices"
	"testing"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestPauseAndLimitSentToStageWithoutPartitionSurviveKill(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 1)
	owner := p.StartStage("--instance-id", "owner", "--group-rate", "500")
	owner.WaitForStatus("the partition", func(r status.Report) bool { return len(r.Partitions) == 1 })
	standby := p.StartStage()
	for _, stage := range []*e2e.Stage{owner, standby} {
		stage.WaitForStatus("both stages", func(r status.Report) bool { return len(r.Stages) == 2 })
	}
	runProcessor1(t, []string{"status", "--admin", owner.AdminAddress}, "standing by", "http://"+standby.AdminAddress)
	runProcessor1(t, []string{"pause", "--admin", standby.AdminAddress}, "Paused the group")
	runProcessor1(t, []string{"limit", "--max-in-flight", "2", "--admin", standby.AdminAddress}, "2 in flight", "500 per second")
	runProcessor1(t, []string{"limit", "--rate", "0", "--admin", owner.AdminAddress}, "2 in flight", "no rate limit")
	standby.Stop()
	owner.Kill()

	p.Produce(40, 20)
	stage := p.RestartStage(owner)
	p.StartWorker(stage, 8)
	report := stage.WaitForStatus("the fetched records", func(r status.Report) bool { return r.Buffered+int(r.Finished) == 40 })
	if report.State != status.Paused || report.Controls.MaxInFlight.Value != 2 || p.Service.CountCalls(nil) > 0 {
		t.Fatalf("the restarted stage is %s with %+v; expected a pause, a limit of 2 and no call", report.State, report.Controls)
	}
	runProcessor1(t, []string{"limit", "--max-in-flight", "0", "--admin", stage.AdminAddress}, "no in-flight limit")
	runProcessor1(t, []string{"resume", "--admin", stage.AdminAddress}, "Resumed")
	p.DrainAndCheckStrict()
}

// The released stage leads the group, so it also parses the other stage's announcement.
func TestReleasedStageReadsCommitsWithGroupState(t *testing.T) {
	prepareUpgradeTest(t)
	p := e2e.New(t, 2)
	p.Released = true
	released := p.StartStage()
	released.WaitForStatus("both partitions", func(r status.Report) bool { return len(r.Partitions) == 2 })
	p.Released = false
	stage := p.StartStage("--group-max-in-flight", "2")
	stage.WaitForStatus("a partition", func(r status.Report) bool { return len(r.Partitions) == 1 })
	limit := e2e.Start(t, "processor1", "limit", "--rate", "1000", "--admin", stage.AdminAddress)
	if exitCode := limit.WaitForExit(); exitCode != 1 || !containsAll(limit.Stdout(), "1000 per second") {
		t.Errorf("limit exited with %d and printed %q; expected 1, because the released stage ignores it, and the new rate", exitCode, limit.Stdout())
	}
	p.StartWorker(stage, 4)
	p.Produce(40, 20)
	stage.WaitForStatus("no lag", func(r status.Report) bool { return r.Finished > 0 && r.Lag == 0 })
	stage.Stop()

	p.StartWorker(released, 4)
	p.Produce(40, 20)
	p.DrainAndCheckStrict()
	if entries := slices.Concat(released.Logs("ignoring"), released.Logs("metadata")); len(entries) > 0 {
		t.Errorf("the released stage logged %q; expected it to read every commit", entries[0].Line)
	}
	runProcessor1(t, []string{"pause", "--admin", released.AdminAddress}, "Paused only this stage")
}
