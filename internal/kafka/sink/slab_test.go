package sink

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestSlabRetainsAtMostMaxSlabBytes(t *testing.T) {
	for records, expectRetained := range map[int]bool{5000: true, 200_000: false} {
		var slab Slab[kgo.Record]
		slab.Allocate(records)
		slab.Reset()
		if retained := cap(slab) > 0; retained != expectRetained {
			t.Errorf("after a batch of %d records, the slab's capacity is %d; expected it to be retained: %v", records, cap(slab), expectRetained)
		}
	}
}
