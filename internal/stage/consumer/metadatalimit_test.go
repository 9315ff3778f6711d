package consumer

import (
	"testing"

	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

func TestCommitMetadataConvergesToAnyBrokerLimit(t *testing.T) {
	offsets := offsetmap.Map{Base: 0, End: 20000}
	for offset := int64(0); offset < offsets.End; offset += 2 {
		offsets.Unfinished = append(offsets.Unfinished, offset)
	}
	entry := groupstate.Entry{StageID: groupstate.MaxStageID, Claim: groupstate.Claim{Held: groupstate.Amounts{10, 50_000}}, Summary: groupstate.Summary{Name: "billing-0"}}
	for _, brokerLimit := range []int{4096, 1024, 256, 64, 0} {
		var limit metadataLimit
		for refusalCount := 0; ; refusalCount++ {
			metadata := limit.encode(offsets, [16]byte{1}, entry)
			length := len(metadata)
			if length <= brokerLimit {
				hasClaim := decodeGroupEntry(metadata).Claim == entry.Claim
				if hasClaim != (brokerLimit >= 256) || hasClaim == limit.omitsGroupState.Load() {
					t.Errorf("at the limit %d, hasClaim is %t and omitsGroupState is %t; expected a claim from 256 up, and otherwise omitsGroupState", brokerLimit, hasClaim, limit.omitsGroupState.Load())
				}
				break
			}
			if refusalCount == 15 {
				t.Fatalf("metadata has %d bytes after %d refusals; the broker's limit is %d", length, refusalCount, brokerLimit)
			}
			limit.refusedLength.Store(int64(length))
		}
	}
}
