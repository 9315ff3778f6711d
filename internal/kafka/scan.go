package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// scanIdleTimeout is how long ScanRange waits for the next record. It exceeds the
// transaction timeout of `dlt replay`, so that a scan outlasts a transaction that a
// killed replay left open.
const scanIdleTimeout = 40 * time.Second

// ErrStopScan ends a scan without an error when the visit function returns it.
var ErrStopScan = errors.New("the visit function stopped the scan")

// A RangeEnd selects the offset at which ListOffsetRange ends each partition's range.
type RangeEnd int

const (
	// LastStableOffset ends the range before the first open transaction.
	LastStableOffset RangeEnd = iota
	// HighWatermark includes open transactions. A read-committed scan of the range
	// blocks until they commit or abort.
	HighWatermark
)

// An OffsetRange is a range of offsets in each partition of a topic. Ends are exclusive.
type OffsetRange struct {
	Topic        string
	Starts, Ends map[int32]int64
}

// IsEmpty reports whether no partition's range contains an offset.
func (r OffsetRange) IsEmpty() bool { return len(r.listNonEmptyPartitions()) == 0 }

// listNonEmptyPartitions returns the start offset of each partition whose range is not empty.
func (r OffsetRange) listNonEmptyPartitions() map[int32]kgo.Offset {
	starts := make(map[int32]kgo.Offset)
	for partition, end := range r.Ends {
		if end > r.Starts[partition] {
			starts[partition] = kgo.NewOffset().At(r.Starts[partition])
		}
	}
	return starts
}

// ListOffsetRange returns the offsets that topic currently retains. The error for a
// missing topic wraps kerr.UnknownTopicOrPartition.
func (c *Cluster) ListOffsetRange(ctx context.Context, client *kgo.Client, topic string, rangeEnd RangeEnd) (OffsetRange, error) {
	admin := kadm.NewClient(client)
	listEnds := admin.ListCommittedOffsets
	if rangeEnd == HighWatermark {
		listEnds = admin.ListEndOffsets
	}
	starts, startsErr := admin.ListStartOffsets(ctx, topic)
	ends, endsErr := listEnds(ctx, topic)
	if err := cmp.Or(startsErr, starts.Error(), endsErr, ends.Error()); err != nil {
		return OffsetRange{}, fmt.Errorf("read %s: %w", topic, c.ExplainError(err))
	}
	offsets := OffsetRange{Topic: topic, Starts: make(map[int32]int64), Ends: make(map[int32]int64)}
	for partition, end := range ends[topic] {
		offsets.Starts[partition], offsets.Ends[partition] = starts[topic][partition].Offset, end.Offset
	}
	return offsets, nil
}

// ReadTopic calls visit for each committed data record of topic, from its start to
// its current rangeEnd, in offset order within each partition. The error for a
// missing topic wraps kerr.UnknownTopicOrPartition.
func (c *Cluster) ReadTopic(ctx context.Context, topic string, rangeEnd RangeEnd, visit func(*kgo.Record)) error {
	client, err := c.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	offsets, err := c.ListOffsetRange(ctx, client, topic, rangeEnd)
	if err != nil {
		return err
	}
	return c.ScanRange(ctx, offsets, kgo.ReadCommitted(), func(record *kgo.Record) error {
		visit(record)
		return nil
	})
}

// ScanRange calls visit for each data record in offsets, in offset order within each
// partition, until visit returns an error. It fails if no record arrives for 40 s.
func (c *Cluster) ScanRange(ctx context.Context, offsets OffsetRange, isolation kgo.IsolationLevel, visit func(*kgo.Record) error) error {
	unread := offsets.listNonEmptyPartitions()
	if len(unread) == 0 {
		return nil
	}
	client, err := c.NewClient(
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{offsets.Topic: offsets.listNonEmptyPartitions()}),
		kgo.FetchIsolationLevel(isolation),
		kgo.KeepControlRecords(), // A partition's last offset may be a transaction marker.
		kgo.FetchMaxBytes(4<<20),
		kgo.FetchMaxWait(250*time.Millisecond),
	)
	if err != nil {
		return err
	}
	defer client.Close()

	for len(unread) > 0 {
		pollCtx, cancel := context.WithTimeout(ctx, scanIdleTimeout)
		fetches := client.PollFetches(pollCtx)
		cancel()
		switch err := fetches.Err(); {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, context.DeadlineExceeded):
			return fmt.Errorf("read %s: no record was fetched for %v; check the brokers, and try again", offsets.Topic, scanIdleTimeout)
		case err != nil:
			return fmt.Errorf("read %s: %w", offsets.Topic, c.ExplainError(err))
		}
		for record := range fetches.RecordsAll() {
			end := offsets.Ends[record.Partition]
			if _, isUnread := unread[record.Partition]; isUnread && record.Offset >= end-1 {
				delete(unread, record.Partition)
				// Removing the partition would discard the other partitions' prefetched records.
				client.PauseFetchPartitions(map[string][]int32{offsets.Topic: {record.Partition}})
			}
			if record.Offset >= end || record.Attrs.IsControl() {
				continue
			}
			if err := visit(record); errors.Is(err, ErrStopScan) {
				return nil
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}
