package stage

import (
	"testing"
	"time"
)

func TestStoppingStageKeepsItsRateClaimUntilItsCallsLeaveTheWindow(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		s := c.startStage(Config{GroupRate: 20})
		c.produce(0, 1, 1)
		worker := s.connectWorker(1)
		records := worker.waitForRecords(1)
		settledAt := time.Now()
		worker.settle(records...)
		requireNoError(t, s.stop())
		if elapsed := time.Since(settledAt); elapsed < time.Second || elapsed > 2*time.Second {
			t.Errorf("the stage stopped %v after its last call; expected 1s to 2s", elapsed)
		}
	})
}
