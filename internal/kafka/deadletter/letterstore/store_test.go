package letterstore

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
)

func TestScanOverItsLimitIsRefusedWithoutReading(t *testing.T) {
	s := store{Selection: &Selection{Topic: "orders", MaxLetters: 10, MaxSourceRecords: 20}}
	for topic, expected := range map[string]string{"orders": "its limit is 20", "orders-dlt": "its limit is 10"} {
		offsets := kafka.OffsetRange{Topic: topic, Starts: map[int32]int64{0: 5}, Ends: map[int32]int64{0: 15, 1: 11}}
		if err := s.scanRange(t.Context(), offsets, kgo.ReadCommitted(), nil); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("a scan of 21 offsets of %s returned %v; expected %q", topic, err, expected)
		}
	}
}
