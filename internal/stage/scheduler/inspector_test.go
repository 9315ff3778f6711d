package scheduler

import (
	"testing"
	"time"
)

func TestWritingTimeStartsWhenTheWriteIsQueued(t *testing.T) {
	for _, kind := range []Kind{Done, Rejected} {
		b := newFixture(Config{Buffer: 1 << 20, StageWrites: true}, defaultOptions)
		p := b.assignPartition(0)
		b.addRecords(p, 1, 1, 1)
		id := b.dispatchItems()[0].ID
		b.SetTime(b.now.Add(48 * time.Second))
		b.Settle(b.worker, Outcome{ID: id, Kind: kind})

		inspector := Inspector{Scheduler: b.Scheduler, KeyOf: func([]byte) []byte { return nil }}
		if oldest := inspector.Partition(p, 1).Oldest; oldest.State != "writing" || !oldest.Since.Equal(b.now) {
			t.Errorf("outcome %d: %s for %v; expected writing for 0s", kind, oldest.State, b.now.Sub(oldest.Since))
		}
	}
}
