package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"log"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// runCounter adds the mentions of this view's partitions to the changelog until ctx ends.
func (v *view) runCounter(ctx context.Context) error {
	options := v.kafka.buildConsumerOptions(
		kgo.ConsumerGroup(v.kafka.viewGroup), kgo.ConsumeTopics(v.kafka.mentions),
		kgo.DefaultProduceTopic(v.kafka.changelog), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.TransactionalID(v.kafka.viewGroup+"-"+rand.Text()),
		// These timeouts determine how long a killed view's partitions are not counted.
		kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(500*time.Millisecond), kgo.TransactionTimeout(5*time.Second),
	)
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		// A new session aborts the previous one's transaction, and resumes at the committed offsets.
		session, err := kgo.NewGroupTransactSession(options...)
		if err != nil {
			return err
		}
		for err == nil {
			err = v.countBatch(ctx, session)
		}
		if session.Close(); ctx.Err() != nil {
			break
		}
		log.Print("Cannot update the counts; retrying: ", err)
	}
	return ctx.Err()
}

// countBatch commits the new counts and the offsets of one poll in one transaction.
func (v *view) countBatch(ctx context.Context, session *kgo.GroupTransactSession) error {
	fetches := session.PollRecords(ctx, 10_000)
	if err := fetches.Err(); err != nil {
		return err
	}
	increments, changelogPartitions := countTables{}, map[int32]bool{}
	for record := range fetches.RecordsAll() {
		if m, ok := decodeMention(record); ok {
			increments.addMention(record.Partition, m)
			changelogPartitions[record.Partition%partitionCount] = true
		}
	}

	// The increments apply to the last committed counts, which another view may have written.
	ends, err := kadm.NewClient(v.kafka.Client).ListEndOffsets(ctx, v.kafka.changelog)
	maps.DeleteFunc(ends[v.kafka.changelog], func(partition int32, _ kadm.ListedOffset) bool { return !changelogPartitions[partition] })
	if err = cmp.Or(err, ends.Error()); err != nil {
		return err
	}
	if err := v.waitUntilApplied(ctx, ends); err != nil {
		return err
	}
	v.mu.Lock()
	updates := v.tables.buildUpdates(increments)
	v.mu.Unlock()

	if err := session.Begin(); err != nil {
		return err
	}
	// A transaction left open at shutdown would block its partitions until it timed out.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	produceErr := session.ProduceSync(ctx, updates...).FirstErr()
	// After a rebalance, End aborts and rewinds to the committed offsets.
	_, err = session.End(ctx, produceErr == nil)
	return cmp.Or(produceErr, err)
}

// decodeMention returns record's mention, and whether it is counted. It normalizes the item
// again, because the topic may contain mentions that were extracted under other rules.
func decodeMention(record *kgo.Record) (m mention, ok bool) {
	if record.Attrs.IsControl() {
		return m, false
	}
	if json.Unmarshal(record.Value, &m) != nil || normalizers[m.Kind] == nil {
		log.Printf("Skipping %s:%d:%d, which is not a mention", record.Topic, record.Partition, record.Offset)
		return m, false
	}
	m.Item, ok = normalizers[m.Kind](m.Item)
	return m, ok
}
