package try

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/input"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/pkg/worker"
)

// minScanOffsets widens a partition's range, since transaction markers and aborted records have offsets too.
const minScanOffsets = 100

// sampleTopics returns the newest --count committed records of --topic, oldest first. It
// uses no consumer group.
func (c *Command) sampleTopics(ctx context.Context, common *cli.CommonFlags, log *zap.Logger) ([]worker.Record, error) {
	switch {
	case len(c.Topic) == 0:
		return nil, usage.Errorf("--sample needs --topic")
	case len(c.Values) > 0 || c.File != "" || c.Input != input.Flags{}:
		return nil, usage.Errorf("--sample reads --topic; omit the values, --file and the input flags")
	}
	cluster, err := kafka.Open(common.Brokers, common.KafkaConfig, log)
	if err != nil {
		return nil, err
	}
	client, err := cluster.NewClient()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	newest := newestRecords{maxCount: c.Count}
	for _, topic := range c.Topic {
		offsets, err := cluster.ListOffsetRange(ctx, client, topic, kafka.LastStableOffset)
		if err != nil {
			return nil, err
		}
		for partition, end := range offsets.Ends {
			offsets.Starts[partition] = max(offsets.Starts[partition], end-max(2*int64(c.Count), minScanOffsets))
		}
		if err := cluster.ScanRange(ctx, offsets, kgo.ReadCommitted(), newest.add); err != nil {
			return nil, err
		}
	}
	if len(newest.records) == 0 {
		return nil, fmt.Errorf("--topic %s has no recent committed record to sample", c.Topic[0])
	}
	return newest.records, nil
}

// newestRecords holds at most maxCount records and maxSampleBytes, in timestamp order.
type newestRecords struct {
	maxCount, byteCount int
	records             []worker.Record
}

func (n *newestRecords) add(r *kgo.Record) error {
	// Copies, because a fetched record would retain its whole batch.
	record := worker.Record{
		Key: slices.Clone(r.Key), Value: slices.Clone(r.Value), Timestamp: r.Timestamp, Topic: r.Topic, Partition: r.Partition, Offset: r.Offset,
	}
	for _, header := range r.Headers {
		record.Headers = append(record.Headers, worker.Header{Key: header.Key, Value: slices.Clone(header.Value)})
	}
	index := len(n.records)
	for ; index > 0; index-- {
		// A partition's records stay in offset order, whatever their timestamps.
		if previous := &n.records[index-1]; !previous.Timestamp.After(r.Timestamp) || previous.Topic == r.Topic && previous.Partition == r.Partition {
			break
		}
	}
	n.records, n.byteCount = slices.Insert(n.records, index, record), n.byteCount+len(r.Key)+len(r.Value)
	for len(n.records) > n.maxCount || n.byteCount > maxSampleBytes && len(n.records) > 1 {
		n.byteCount -= len(n.records[0].Key) + len(n.records[0].Value)
		n.records[0] = worker.Record{}
		n.records = n.records[1:]
	}
	return nil
}
