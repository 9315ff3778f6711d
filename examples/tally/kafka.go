package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/pkg/kafkaconfig"
)

const partitionCount = 4

// A kafkaClient is a producer, with the names of the topics that hold all of tally's
// state.
type kafkaClient struct {
	*kgo.Client
	options                             []kgo.Opt
	posts, mentions, regions, changelog string
	viewGroup                           string
}

// connectKafka creates the topics that are missing, and waits until all can be used.
func connectKafka(ctx context.Context, c config) (*kafkaClient, error) {
	options, err := kafkaconfig.LoadOptions(c.brokers, c.kafkaConfig)
	if err != nil {
		return nil, err
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return nil, err
	}
	t := &kafkaClient{client, options, c.name + "-posts", c.name + "-mentions", c.name + "-regions", c.name + "-counts", c.name + "-views"}
	if err := t.createTopics(ctx); err != nil {
		client.Close()
		return nil, fmt.Errorf("cannot create the topics %s-*: %w; check --brokers and --kafka-config", c.name, err)
	}
	return t, nil
}

func (t *kafkaClient) buildConsumerOptions(extra ...kgo.Opt) []kgo.Opt {
	return slices.Concat(t.options, extra, []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), // Otherwise records of aborted transactions would be counted.
		kgo.KeepControlRecords(),                     // A partition's last offset is often a transaction's marker.
		kgo.FetchMaxWait(500 * time.Millisecond),
	})
}

func (t *kafkaClient) createTopics(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	admin := kadm.NewClient(t.Client)
	// Kafka never compacts the active segment, which by default spans a week.
	compacted := map[string]*string{"cleanup.policy": new("compact"), "segment.ms": new("600000")}
	for topic, settings := range map[string]map[string]*string{
		t.posts:     nil,
		t.mentions:  {"retention.ms": new("-1")}, // A mention must not expire before it is counted.
		t.regions:   compacted,
		t.changelog: compacted,
	} {
		if _, err := admin.CreateTopic(ctx, partitionCount, -1, settings, topic); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return err
		}
	}
	// CreateTopic returns before the new partitions have leaders.
	for ; ; time.Sleep(100 * time.Millisecond) {
		endOffsets, err := admin.ListEndOffsets(ctx, t.posts, t.mentions, t.regions, t.changelog)
		if err = cmp.Or(err, endOffsets.Error()); err == nil || ctx.Err() != nil {
			return err
		}
	}
}

func (t *kafkaClient) newPostRecord(p post) *kgo.Record {
	value, _ := json.Marshal(p) // Strings and the current time always encode.
	return &kgo.Record{Topic: t.posts, Key: []byte(p.User), Value: value}
}

func (t *kafkaClient) newRegionRecord(user, region string) *kgo.Record {
	return &kgo.Record{Topic: t.regions, Key: []byte(user), Value: []byte(region)}
}
