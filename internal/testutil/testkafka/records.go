package testkafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
)

// Produce writes records to topic in order, and waits for the acknowledgements. It partitions by
// key as the Java client does, and sets each record's Topic, Partition and Offset.
func (b *Broker) Produce(topic string, records ...*kgo.Record) {
	b.t.Helper()
	b.produce(topic, kgo.StickyKeyPartitioner(nil), records)
}

// ProduceTo is Produce to one partition.
func (b *Broker) ProduceTo(topic string, partition int32, records ...*kgo.Record) {
	b.t.Helper()
	for _, record := range records {
		record.Partition = partition
	}
	b.produce(topic, kgo.ManualPartitioner(), records)
}

// ProduceValues is Produce for records with no key.
func (b *Broker) ProduceValues(topic string, values ...string) {
	b.t.Helper()
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = kgo.StringRecord(value)
	}
	b.Produce(topic, records...)
}

func (b *Broker) produce(topic string, partitioner kgo.Partitioner, records []*kgo.Record) {
	b.t.Helper()
	ctx, cancel := b.newContext()
	defer cancel()
	described, err := b.Cluster.WaitForTopic(ctx, kafka.TopicSpec{Name: topic})
	b.requireNoError("find topic "+topic, err)
	client, err := b.Cluster.NewClient(kgo.RecordPartitioner(partitioner),
		kgo.ProducerBatchMaxBytes(int32(max(described.MaxMessageBytes, 512))))
	b.requireNoError("create a producer", err)
	defer client.Close()
	for _, record := range records {
		record.Topic = topic
	}
	b.requireNoError("produce to "+topic, client.ProduceSync(ctx, records...).FirstErr())
}

// ReadAll returns what a read-committed consumer can see in a topic now,
// ordered by partition and offset. A missing topic has no records.
func (b *Broker) ReadAll(topic string) []*kgo.Record {
	b.t.Helper()
	var records []*kgo.Record
	b.retryUntilSuccess("read topic "+topic, func(ctx context.Context) error {
		records = nil
		err := b.Cluster.ReadTopic(ctx, topic, kafka.LastStableOffset, func(record *kgo.Record) { records = append(records, record) })
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil
		}
		return err
	})
	slices.SortStableFunc(records, func(x, y *kgo.Record) int { return cmp.Compare(x.Partition, y.Partition) })
	return records
}

// WaitForRecords waits until ReadAll returns at least minCount records, and returns them all.
func (b *Broker) WaitForRecords(topic string, minCount int) []*kgo.Record {
	b.t.Helper()
	var records []*kgo.Record
	b.retryUntilSuccess("wait for records in "+topic, func(context.Context) error {
		if records = b.ReadAll(topic); len(records) < minCount {
			return fmt.Errorf("the topic has %d of %d records", len(records), minCount)
		}
		return nil
	})
	return records
}

// GetValues returns the records' values as strings.
func GetValues(records []*kgo.Record) []string {
	values := make([]string, len(records))
	for i, record := range records {
		values[i] = string(record.Value)
	}
	return values
}
