package letterstore

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/record"
)

// The replay log is a compacted topic with a marker for each dead letter that has
// been replayed or dismissed.
// A consumer group's offsets cannot replace it: filters leave gaps
// in them, and they expire a week after the last replay.

const markerFormat = 1

// A replayMarker is the value of a replay log record. Only Format and To are required.
type replayMarker struct {
	Format int    `json:"format"`
	To     string `json:"to"`
	// Origin is origin.FormatID. It identifies duplicates of the dead letter after
	// the dead letter itself has been deleted.
	Origin string      `json:"origin,omitempty"`
	Copy   *sourceCopy `json:"copy,omitempty"`
	// Dismissed means that no record was written. To is then empty.
	Dismissed bool `json:"dismissed,omitempty"`
}

// A sourceCopy locates a record that a replay wrote to the source topic, and names
// the record that it is a copy of.
type sourceCopy struct {
	TopicID   string  `json:"topic_id"`
	Partition int32   `json:"partition"`
	Offset    int64   `json:"offset"`
	Of        version `json:"of"`
}

func formatTopicID(topic kafka.Topic) string { return hex.EncodeToString(topic.ID[:]) }

func (s *store) formatReplayLogTopic() string { return s.topic.Name + "-replayed" }

func (s *store) formatTransactionalID() string { return "weir-replay-" + s.topic.Name }

// formatMarkerKey includes the topic's id, so that markers do not apply to a
// recreated dead-letter topic.
func (s *store) formatMarkerKey(location letterLocation) []byte {
	key := hex.AppendEncode(make([]byte, 0, 48), s.topic.ID[:])
	key = strconv.AppendInt(append(key, ':'), int64(location.partition), 10)
	return strconv.AppendInt(append(key, ':'), location.offset, 10)
}

// buildMarkerRecord leaves the topic to the producer, whose default is the replay log.
func (s *store) buildMarkerRecord(location letterLocation, marker replayMarker) *kgo.Record {
	marker.Format = markerFormat
	value, _ := json.Marshal(&marker) // Cannot fail for this type.
	return &kgo.Record{Key: s.formatMarkerKey(location), Value: value}
}

// readMarkers returns the dead-letter topic's markers by key. A missing replay log has none.
func (s *store) readMarkers(ctx context.Context) (map[string]replayMarker, error) {
	if _, err := kafka.DescribeTopic(ctx, s.client, s.formatReplayLogTopic()); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, nil
	} else if err != nil {
		return nil, s.cluster.ExplainError(err)
	}
	offsets, err := s.cluster.ListOffsetRange(ctx, s.client, s.formatReplayLogTopic(), kafka.HighWatermark)
	if err != nil {
		return nil, err
	}
	markers, keyPrefix := make(map[string]replayMarker), formatTopicID(s.topic)+":"
	err = s.scanRange(ctx, offsets, kgo.ReadCommitted(), func(r *kgo.Record) error {
		var marker replayMarker
		switch key := string(r.Key); {
		case r.Value == nil:
			delete(markers, key)
		case json.Unmarshal(r.Value, &marker) != nil || marker.Format != markerFormat:
			return fmt.Errorf("%v is not a replay marker of format %d; upgrade Weir if a newer version wrote it",
				record.Position{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}, markerFormat)
		case strings.HasPrefix(key, keyPrefix):
			markers[key] = marker
		}
		return nil
	})
	return markers, err
}

// openProducer creates the replay log if it is missing, and fences any other replay or
// dismissal. Call it before readMarkers, so that no marker is committed after that read.
// target is zero for a dismissal.
func (s *store) openProducer(ctx context.Context, target kafka.Topic) (*replayProducer, error) {
	replayLog, err := s.ensureReplayLog(ctx)
	if err != nil {
		return nil, err
	}
	return newReplayProducer(ctx, s.cluster, s.formatTransactionalID(), target, replayLog)
}

// ensureReplayLog creates the replay log if it is missing, with the replication of
// the source or, if higher, of the dead-letter topic.
func (s *store) ensureReplayLog(ctx context.Context) (kafka.Topic, error) {
	spec := kafka.TopicSpec{
		Name: s.formatReplayLogTopic(), Create: true, Partitions: 1,
		Configs:           []map[string]string{{"cleanup.policy": "compact"}},
		ReplicationFactor: max(s.source.ReplicationFactor, s.topic.ReplicationFactor),
		MinInSyncReplicas: max(s.source.MinInSyncReplicas, s.topic.MinInSyncReplicas),
	}
	// Describing first means that Create is not required if the topic exists.
	topic, err := kafka.DescribeTopic(ctx, s.client, spec.Name)
	if err != nil {
		if err := s.cluster.CreateTopic(ctx, s.client, spec); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return topic, fmt.Errorf("cannot create topic %s, which records what has been replayed; have it created with "+
				"cleanup.policy=compact: %w", spec.Name, s.cluster.ExplainError(err))
		}
		if topic, err = s.cluster.WaitForTopic(ctx, spec); err != nil {
			return topic, err
		}
	}
	if limits := deadletter.ListRetentionLimits(topic); len(limits) > 0 {
		return topic, fmt.Errorf("topic %s expires replay markers (%s), so dead letters would be replayed twice; set cleanup.policy=compact on it",
			spec.Name, strings.Join(limits, ", "))
	}
	return topic, nil
}
