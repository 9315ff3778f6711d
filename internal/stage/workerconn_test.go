package stage

import (
	"testing"

	"github.com/weirbridge/weir/internal/wire/weirpb"
)

func TestRefusedResultIsDeadLetteredWithoutRepeatingItsFollower(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produce(0, 1, 1)
		c.produce(0, 1, 1) // The records share one key.
		s := c.startStage(Config{})
		worker := s.connectWorker(2)
		worker.sendSettle(&weirpb.Settle{Vitals: &weirpb.Vitals{Depth: 2}})
		records := worker.waitForRecords(2)
		worker.sendSettle(&weirpb.Settle{Outcomes: []*weirpb.Outcome{
			{Id: records[0].Id, Kind: weirpb.Outcome_KIND_REJECTED, ResultRefused: true},
			{Id: records[1].Id, Kind: weirpb.Outcome_KIND_DONE},
		}})
		c.waitForCommit(2)
		if totals := s.Snapshot().Totals; totals.DeadLettered != 1 || totals.Sent != 2 {
			t.Errorf("%d records were dead-lettered and %d sent; expected 1 and 2", totals.DeadLettered, totals.Sent)
		}
	})
}
