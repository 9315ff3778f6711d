package test

import (
	"slices"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// The session timeout exceeds e2e.DefaultTimeout, so a stage that waited for it would fail the test.
func TestRestartedStaticMemberResumesBeforeSessionTimeout(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	forEachWriter(t, 4, func(t *testing.T, p *e2e.Pipeline, flags ...string) {
		removeHandlerDelay := produceSlowBacklog(p, 200)
		stage := p.StartStage(append(flags, "--instance-id", "one", writeKafkaConfig(t, "session.timeout.ms=240000"))...)
		p.StartWorker(stage, 4)
		waitForProgress(p, stage)
		stage.Kill()
		waitForProgress(p, p.RestartStage(stage))
		removeHandlerDelay()
		p.DrainAndCheck()
	})
}

func TestDuplicateInstanceIDStopsTheOlderStage(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	forEachWriter(t, 4, func(t *testing.T, p *e2e.Pipeline, flags ...string) {
		removeHandlerDelay := produceSlowBacklog(p, 200)
		flags = append(flags, "--instance-id", "duplicate")
		olderStage := p.StartStage(flags...)
		p.StartWorker(olderStage, 4)
		waitForProgress(p, olderStage)
		newerStage := p.StartStage(flags...)
		if exitCode := olderStage.WaitForExit(); exitCode != 1 || len(olderStage.Logs("--instance-id duplicate")) == 0 {
			t.Errorf("the older stage exited with status %d; expected 1, and an error that names --instance-id", exitCode)
		}
		p.StartWorker(newerStage, 4)
		removeHandlerDelay()
		if history := p.DrainAndCheck(); slices.Contains(flags, "--exactly-once") {
			assertExactlyOnce(t, history)
		}
		newerStage.Stop()
	})
}

// While the member's new JoinGroup is pending, Kafka responds to its old member id with
// FENCED_INSTANCE_ID, as it does for a duplicate instance id.
func TestStaticMemberRejoinsAfterSessionExpiry(t *testing.T) {
	testtool.SkipUnlessLong(t) // The test waits for the 10 s session timeout.
	t.Parallel()
	p := e2e.New(t, 2)
	staticStage, other := p.StartStage("--instance-id", "one"), p.StartStage()
	waitForPartitionCount(staticStage, 1)
	waitForPartitionCount(other, 1)
	staticStage.Suspend()
	waitForPartitionCount(other, 2)
	other.Suspend() // The rebalance cannot complete until this member resumes.
	staticStage.Resume()
	staticStage.WaitForLogLine("lost partitions")
	time.Sleep(4 * time.Second)
	other.Resume()
	waitForPartitionCount(staticStage, 1)
	staticStage.Stop()
}
