package groupstate

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

func TestLargestEntryRoundTripsWithinItsReservedLength(t *testing.T) {
	limit := Limits{MaxInFlight: MaxSlots, Rate: MaxRate}.toAmounts()
	entry := Entry{
		Controls: Controls{{1 << 20, limit[Slots] + 1}, {1 << 20, limit[Rate] + 1}, {1 << 20, 1}},
		StageID:  MaxStageID, Sequence: 1 << 34, Claim: Claim{Limit: limit, Held: limit, Requested: limit, Ticket: 1 << 30},
		Summary: Summary{
			Name: strings.Repeat("n", maxNameBytes), State: strings.Repeat("s", maxStateBytes), AdminURL: strings.Repeat("u", maxURLBytes),
			WorkerCount: 1024, SlotCount: 1 << 27,
		},
	}
	offsets, topicID := offsetmap.Map{Base: 5, End: 9, Unfinished: []int64{5, 7}}, [16]byte{1}
	required, all := entry.Encode()
	metadata, baseLength := offsets.Encode(topicID, all...), len(offsets.Encode(topicID))
	if requiredLength := len(offsets.Encode(topicID, required...)) - baseLength; requiredLength > RequiredLength || len(metadata)-baseLength > MaxLength {
		t.Errorf("the entry adds %d characters, and %d without its summary; expected at most %d and %d", len(metadata)-baseLength, requiredLength, MaxLength, RequiredLength)
	}
	if decoded := DecodeEntry(offsetmap.DecodeSections(metadata)); decoded != entry {
		t.Errorf("the decoded entry is %+v; expected %+v", decoded, entry)
	}
	if decoded, err := offsetmap.Decode(metadata, topicID, 5); err != nil || decoded.CountUnfinished(12) != 5 {
		t.Errorf("the decoded map is %+v with error %v; expected 5 unfinished offsets below 12", decoded, err)
	}
	for _, section := range all {
		for length := range section.Payload {
			if decoded := DecodeEntry([]offsetmap.Section{{Tag: section.Tag, Payload: section.Payload[:length]}}); decoded.Summary.AdminURL != "" {
				t.Errorf("%d bytes of section %d decode to %+v; expected no partial URL", length, section.Tag, decoded)
			}
		}
	}
}

func TestConcurrentChangesMergeBySetting(t *testing.T) {
	first, second := NewMember(Config{StageID: 1, Limits: Limits{MaxInFlight: 4}}), NewMember(Config{StageID: 2})
	pause, lowLimit := first.Propose(Change{Paused: new(true)}), first.Propose(Change{MaxInFlight: new(2)})
	highLimit := second.Propose(Change{MaxInFlight: new(8)})
	if isCommitted, _ := first.IsCommitted(pause); isCommitted {
		t.Error("IsCommitted is true before Observe")
	}
	first.Observe([]Commit{{Entry: first.GetEntry(false)}, {Entry: second.GetEntry(false)}}, 0, time.Unix(1e9, 0), time.Unix(1e9, 0))
	for _, proposal := range []Controls{pause, highLimit} {
		if isCommitted, err := first.IsCommitted(proposal); !isCommitted || err != nil {
			t.Errorf("IsCommitted(%v) returned %t and %v; expected true", proposal, isCommitted, err)
		}
	}
	if _, err := first.IsCommitted(lowLimit); !errors.Is(err, ErrSuperseded) {
		t.Errorf("IsCommitted returned %v for the replaced limit; expected ErrSuperseded", err)
	}
	for _, c := range []struct {
		change   Change
		expected int64
	}{{Change{}, 8}, {Change{MaxInFlight: new(0)}, 0}, {Change{ResetLimits: true}, 4}} {
		if first.Propose(c.change); first.GetLimit()[Slots] != c.expected || !first.GetControls().IsPaused() {
			t.Errorf("after %+v the limit is %v; expected %d, and a pause", c.change, first.GetLimit(), c.expected)
		}
	}
}
