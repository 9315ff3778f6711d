package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/scheduler"
)

const (
	readTimeout = 10 * time.Second

	lastFetchVersionWithTopicNames = 12
)

// A logReader reads committed records at any offset, with one Fetch request for each
// read. Unlike a consumer it has no position and prefetches nothing, so a seek discards
// no data. It connects on first use, and is safe for concurrent use.
type logReader struct {
	config  *Config
	cluster *kafka.Cluster
	clients *clientSet
	topics  *sourceTopics

	mu             sync.Mutex // mu is held during a read, which bounds the memory of responses.
	client         *kgo.Client
	cancelRequests context.CancelFunc
	sizer          *fetchSizer
	fetchBytes     int32
	isClosed       bool
}

// read returns all records of a partition from offset up to nextOffset, which is above offset.
func (r *logReader) read(ctx context.Context, id partitionID, offset int64) (records []*kgo.Record, nextOffset int64, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.open(); err != nil {
		return nil, 0, err
	}
	response, err := r.sendFetch(ctx, id, offset)
	if err != nil {
		r.clients.group.ForceMetadataRefresh()
		r.client.ForceMetadataRefresh()
		return nil, 0, err
	}
	options := kgo.ProcessFetchPartitionOpts{
		KeepControlRecords: true, IsolationLevel: kgo.ReadCommitted(), Pools: []kgo.Pool{r.sizer.pool},
		Topic: id.topic, Partition: id.index, Offset: offset,
	}
	partition, nextOffset := kgo.ProcessFetchPartition(options, response, r.sizer, func(batch kgo.FetchBatchMetrics) {
		r.sizer.OnFetchBatchRead(kgo.BrokerMetadata{}, id.topic, id.index, batch)
	})
	if size, isChanged := r.sizer.updateFetchSize(); isChanged {
		r.fetchBytes = size
	}
	// After an error, nextOffset can be past a batch that was not decoded.
	if count := len(partition.Records); partition.Err != nil && count > 0 {
		return partition.Records, partition.Records[count-1].Offset + 1, nil
	}
	// Aborted batches alone can exhaust the decompression budget.
	if partition.Err != nil && (nextOffset <= offset || !errors.Is(partition.Err, errDecompressBudgetExceeded)) {
		return nil, 0, partition.Err
	}
	if nextOffset <= offset {
		return nil, 0, fmt.Errorf("the broker returned no record from offset %d on; the last stable offset is %d", offset, partition.LastStableOffset)
	}
	return partition.Records, nextOffset, nil
}

func (r *logReader) open() (err error) {
	if r.isClosed {
		return kgo.ErrClientClosed
	}
	if r.client != nil {
		return nil
	}
	// With half of the buffer, a read is half the size of one fetch of the group client.
	if r.sizer, err = newFetchSizer(r.config.BufferBytes / 2); err != nil {
		return err
	}
	versions := kversion.Stable()
	for _, topic := range r.topics.byName {
		if topic.ID == [16]byte{} {
			versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), lastFetchVersionWithTopicNames)
		}
	}
	r.fetchBytes = 1
	var ctx context.Context
	ctx, r.cancelRequests = context.WithCancel(r.clients.group.Context())
	r.client, err = r.cluster.NewClient(kgo.WithContext(ctx), kgo.MaxVersions(versions))
	return err
}

func (r *logReader) sendFetch(ctx context.Context, id partitionID, offset int64) (*kmsg.FetchResponseTopicPartition, error) {
	leader, leaderEpoch, err := r.clients.group.PartitionLeader(id.topic, id.index)
	if err != nil || leader < 0 {
		return nil, errors.Join(kerr.LeaderNotAvailable, err)
	}
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.CurrentLeaderEpoch, partition.FetchOffset, partition.PartitionMaxBytes = id.index, leaderEpoch, offset, r.fetchBytes
	topic := kmsg.NewFetchRequestTopic()
	topic.Topic, topic.TopicID, topic.Partitions = id.topic, r.topics.byName[id.topic].ID, []kmsg.FetchRequestTopicPartition{partition}
	request := kmsg.NewPtrFetchRequest()
	request.ReplicaID, request.IsolationLevel, request.Topics = -1, 1, []kmsg.FetchRequestTopic{topic}

	ctx, cancel := r.clients.withTimeout(ctx, readTimeout)
	defer cancel()
	response, err := request.RequestWith(ctx, r.client.Broker(int(leader)))
	if err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return nil, err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return nil, errEmptyResponse
	}
	fetched := &response.Topics[0].Partitions[0]
	return fetched, kerr.ErrorForCode(fetched.ErrorCode)
}

var errEmptyResponse = errors.New("the fetch response is empty, as it is while a quota throttles the stage")

func (r *logReader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isClosed = true; r.client != nil {
		r.cancelRequests() // Without the cancellation, Close blocks while a broker is down.
		r.client.Close()
	}
}

// ReadRecord reads one record of an assigned partition from the broker.
func (c *Consumer) ReadRecord(topic string, partition int32, offset int64) (scheduler.Record, error) {
	id, position := partitionID{topic, partition}, record.Position{Topic: topic, Partition: partition, Offset: offset}
	var a *Assignment
	var reader *logReader
	c.dispatcher.View(func() { a, reader = c.partitions.assignments[id], c.logReader })
	if a == nil {
		return scheduler.Record{}, fmt.Errorf("this stage does not own %s", id)
	}
	fetched, _, err := reader.read(context.Background(), id, offset)
	if err != nil {
		return scheduler.Record{}, fmt.Errorf("cannot read record %s: %w", position, c.cluster.ExplainError(err))
	}
	if len(fetched) == 0 || fetched[0].Offset != offset || fetched[0].Attrs.IsControl() {
		return scheduler.Record{}, fmt.Errorf("the topic has no committed record at %s", position)
	}
	converter := recordConverter{config: c.config, topics: reader.topics}
	records, _, _, err := converter.convertChunk(a, fetched[:1])
	if err != nil {
		return scheduler.Record{}, fmt.Errorf("cannot read record %s: %w", position, err)
	}
	return records[0], nil
}
