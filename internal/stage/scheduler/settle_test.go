package scheduler

import (
	"testing"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

func TestRefusedResultDoesNotRepeatFollowers(t *testing.T) {
	options := defaultOptions
	options.Batch = 3
	for _, order := range [][]int{{0, 1, 2}, {2, 1, 0}} {
		f := newFixture(Config{Buffer: 1 << 20}, options)
		p := f.Assign(Source{}, offsetmap.At(0))
		f.Add(p, []Record{{Offset: 0, Key: 1}, {Offset: 1, Key: 1}, {Offset: 2, Key: 1}}, 3)
		items := f.dispatchItems()
		outcomes := []Outcome{{Kind: Done}, {Kind: Rejected, ResultRefused: true, Error: "null key"}, {Kind: Done}}
		for _, i := range order {
			outcomes[i].ID = items[i].ID
			f.Settle(f.worker, outcomes[i])
		}

		writes := f.Advance().Writes
		if expected := (DeadLetter{CauseRejected, "null key", true}); len(writes) != 1 || *writes[0].DeadLetter != expected {
			t.Fatalf("got the writes %+v; expected one with %+v", writes, expected)
		}
		if base := p.OffsetMap().Base; base != 1 {
			t.Errorf("the commit offset is %d before the dead letter is written; expected 1", base)
		}
		f.CompleteWrite(writes[0])
		if base := p.OffsetMap().Base; base != 3 {
			t.Errorf("the commit offset is %d after the dead letter is written; expected 3", base)
		}
	}
}
