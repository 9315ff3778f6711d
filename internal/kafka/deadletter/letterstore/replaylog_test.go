package letterstore

import (
	"fmt"
	"testing"

	"github.com/weirbridge/weir/internal/kafka"
)

func TestMarkerStoredFormat(t *testing.T) {
	s := store{topic: kafka.Topic{Name: "orders-dlt", ID: [16]byte{0: 0xab, 15: 1}}}
	marker := s.buildMarkerRecord(letterLocation{partition: 1, offset: 7}, replayMarker{To: "orders"})
	const expected = `orders-dlt-replayed ab000000000000000000000000000001:1:7 {"format":1,"to":"orders"}`
	if got := fmt.Sprintf("%s %s %s", s.formatReplayLogTopic(), marker.Key, marker.Value); got != expected {
		t.Errorf("got %s, expected %s", got, expected)
	}
}
