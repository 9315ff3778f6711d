package kafka_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

func TestReadTopicVisitsOnlyCommittedRecords(t *testing.T) {
	t.Parallel()
	broker := testkafka.Start(t)
	topic := broker.NewTopic(2) // Partition 1 stays empty.
	producer := broker.NewClient(kgo.TransactionalID(broker.NewName()), kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	produceInTransaction := func(value string) {
		if err := errors.Join(producer.BeginTransaction(), producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr()); err != nil {
			t.Fatal(err)
		}
	}
	endTransaction := func(result kgo.TransactionEndTry) {
		if err := producer.EndTransaction(t.Context(), result); err != nil {
			t.Fatal(err)
		}
	}
	expectValues := func(rangeEnd kafka.RangeEnd, onRecord func(), expected ...string) {
		t.Helper()
		var values []string
		err := broker.Cluster.ReadTopic(t.Context(), topic, rangeEnd, func(record *kgo.Record) {
			values = append(values, string(record.Value))
			onRecord()
		})
		if err != nil || !slices.Equal(values, expected) {
			t.Fatalf("the scan read the values %q, with error %v; expected %q", values, err, expected)
		}
	}

	expectValues(kafka.HighWatermark, func() {})
	broker.ProduceTo(topic, 0, kgo.StringRecord("plain"))
	produceInTransaction("aborted")
	endTransaction(kgo.TryAbort)
	produceInTransaction("open")
	expectValues(kafka.LastStableOffset, func() {}, "plain")
	// The transaction commits after the range has been listed. The second commit is a no-op.
	expectValues(kafka.HighWatermark, func() { endTransaction(kgo.TryCommit) }, "plain", "open")
	// The partition now ends with a transaction marker.
	expectValues(kafka.HighWatermark, func() {}, "plain", "open")
}

func TestReadTopicReportsMissingTopic(t *testing.T) {
	t.Parallel()
	broker := testkafka.Start(t)
	err := broker.Cluster.ReadTopic(t.Context(), broker.NewName(), kafka.LastStableOffset, func(*kgo.Record) {})
	if !errors.Is(err, kerr.UnknownTopicOrPartition) {
		t.Errorf("reading a missing topic returned %v; expected %v", err, kerr.UnknownTopicOrPartition)
	}
}
