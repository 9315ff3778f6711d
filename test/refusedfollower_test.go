package test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

// The worker has already handled a record's followers when Kafka rejects the record's result.
func TestRefusedResultDoesNotRepeatItsFollowers(t *testing.T) {
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.RequireApache(t), 1)
	p.StartWorker(p.StartStage("--order", "partition"), 4, "--batch", "50")
	p.Produce(1, 1)
	p.WaitForZeroLag()
	p.Kafka.EnableCompaction(p.Sink)
	records := make([]*kgo.Record, 100)
	for i := range records {
		records[i] = &kgo.Record{Value: fmt.Append(nil, i)}
		if i%20 != 7 {
			records[i].Key = records[i].Value
		}
	}
	p.Kafka.Produce(p.Source, records...)

	history := p.DrainAndCheck()
	if len(history.Calls) != 101 || len(history.Sink) != 96 || len(history.DeadLetters) != 5 {
		t.Errorf("got %d calls, %d results and %d dead letters; expected 101, 96 and 5", len(history.Calls), len(history.Sink), len(history.DeadLetters))
	}
}
