package testkafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirbridge/weir/internal/kafka"
)

// NewTopic creates a topic with a new name, and returns the name. configs are
// written as "cleanup.policy=compact".
func (b *Broker) NewTopic(partitions int, configs ...string) string {
	b.t.Helper()
	name := b.NewName()
	b.CreateTopic(name, partitions, configs...)
	return name
}

// CreateTopic creates a topic, and waits until each partition has a leader.
// The name should start with one from NewName or NewTopic, so that it is deleted.
func (b *Broker) CreateTopic(name string, partitions int, configs ...string) {
	b.t.Helper()
	settings := make(map[string]*string)
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		settings[key] = &value
	}
	ctx, cancel := b.newContext()
	defer cancel()
	_, err := b.Admin.CreateTopic(ctx, int32(partitions), -1, settings, name)
	b.requireNoError("create topic "+name, err)
	b.retryUntilSuccess("wait for topic "+name, func(ctx context.Context) error {
		ends, err := b.Admin.ListEndOffsets(ctx, name)
		if err = errors.Join(err, ends.Error()); err == nil && len(ends[name]) != partitions {
			err = fmt.Errorf("the topic has %d of %d partitions", len(ends[name]), partitions)
		}
		return err
	})
}

// DeleteTopic deletes a topic, and waits until it is gone.
func (b *Broker) DeleteTopic(name string) {
	b.t.Helper()
	ctx, cancel := b.newContext()
	defer cancel()
	_, err := b.Admin.DeleteTopic(ctx, name)
	b.requireNoError("delete topic "+name, err)
	b.retryUntilSuccess("delete topic "+name, func(ctx context.Context) error {
		topics, err := b.Admin.ListTopics(ctx)
		if topics.Has(name) {
			return errors.New("the topic still exists")
		}
		return err
	})
}

// FetchCommits returns a group's commits on a topic, by partition: the offset is
// At, and the commit's metadata is Metadata. Partitions with none are left out.
func (b *Broker) FetchCommits(group, topic string) map[int32]kadm.Offset {
	b.t.Helper()
	commits := make(map[int32]kadm.Offset)
	b.retryUntilSuccess("read the offsets of group "+group, func(ctx context.Context) error {
		fetched, err := b.Admin.FetchOffsets(ctx, group)
		if errors.Is(err, kerr.GroupIDNotFound) {
			return nil
		}
		for partition, commit := range fetched[topic] {
			if commit.At >= 0 {
				commits[partition] = commit.Offset
			}
		}
		return errors.Join(err, fetched.Error())
	})
	return commits
}

// Commit sets the offset and metadata of a group that has no members.
func (b *Broker) Commit(group, topic string, partition int32, offset int64, metadata string) {
	b.t.Helper()
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: topic, Partition: partition, At: offset, LeaderEpoch: -1, Metadata: metadata})
	b.retryUntilSuccess("commit for group "+group, func(ctx context.Context) error {
		return b.Admin.CommitAllOffsets(ctx, group, offsets)
	})
}

// FetchLag returns the number of offsets in a topic that a group has not committed.
func (b *Broker) FetchLag(group, topic string) int64 {
	b.t.Helper()
	commits := b.FetchCommits(group, topic)
	var offsets kafka.OffsetRange
	b.retryUntilSuccess("list the offsets of "+topic, func(ctx context.Context) (err error) {
		if offsets, err = b.Cluster.ListOffsetRange(ctx, b.adminClient, topic, kafka.HighWatermark); errors.Is(err, kerr.UnknownTopicOrPartition) {
			return nil
		}
		return err
	})
	var lag int64
	for partition, end := range offsets.Ends {
		lag += end - max(offsets.Starts[partition], commits[partition].At)
	}
	return lag
}
