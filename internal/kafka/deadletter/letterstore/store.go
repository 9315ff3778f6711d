// Package letterstore lists, replays and dismisses dead letters, for `processor1 dlt` and the
// dashboard. The struct tags of its options are the commands' flags.
package letterstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/record"
)

// A Selection holds the flags that select dead letters.
type Selection struct {
	Topic string `required:"" placeholder:"TOPIC" help:"The source topic of the dead letters."`
	DLT   string `name:"dlt" placeholder:"TOPIC" help:"The dead-letter topic. Default: <topic>-dlt."`

	Group  string            `group:"Filters:" placeholder:"GROUP" help:"From this consumer group."`
	Key    *string           `group:"Filters:" placeholder:"KEY" help:"With this key."`
	Cause  []string          `group:"Filters:" placeholder:"CAUSE" sep:"," help:"With one of these causes: rejected, failed, stuck, crashed, skipped, expiring, too-large, filter."`
	Error  string            `group:"Filters:" placeholder:"TEXT" help:"With this text in the error."`
	Record []record.Position `group:"Filters:" placeholder:"TOPIC:PARTITION:OFFSET" sep:"," help:"From these source records."`
	Since  timeFlag          `group:"Filters:" placeholder:"TIME" help:"Written at or after this time: 2h for two hours ago, or 2026-05-04T09:30:00Z."`
	Until  timeFlag          `group:"Filters:" placeholder:"TIME" help:"Written before this time."`
	Limit  uint              `group:"Filters:" placeholder:"N" help:"Stop after this many dead letters."`

	// MaxLetters limits the offsets to read from the dead-letter topic or its replay log, and
	// MaxSourceRecords those of the source topic. 0 means no limit.
	MaxLetters, MaxSourceRecords int64 `kong:"-"`
	// KeyDecoder, if set, lets Key match a decoded key too.
	KeyDecoder KeyDecoder `kong:"-"`
}

// A KeyDecoder returns a record key as a handler receives it.
type KeyDecoder interface {
	DecodeKey(ctx context.Context, topic string, key []byte, headers []kgo.RecordHeader) ([]byte, error)
}

// matchesMetadata applies every filter but --key.
func (s *Selection) matchesMetadata(l deadletter.Letter) bool {
	deadLetteredAt := l.Record.Timestamp
	return (s.Group == "" || l.Origin.Group == s.Group) &&
		(len(s.Cause) == 0 || slices.Contains(s.Cause, l.Cause.Class)) &&
		strings.Contains(l.Cause.Message, s.Error) &&
		(len(s.Record) == 0 || slices.Contains(s.Record, l.Origin.Position)) &&
		(s.Since.value.IsZero() || !deadLetteredAt.Before(s.Since.value)) &&
		(s.Until.value.IsZero() || deadLetteredAt.Before(s.Until.value))
}

// matchesLetter applies the filters. --key matches a key's bytes or its decoded form. A registry
// outage is an error, because the selection would be incomplete.
func (s *store) matchesLetter(ctx context.Context, l deadletter.Letter) (bool, error) {
	if isMatch := s.matchesMetadata(l); !isMatch || s.Key == nil {
		return isMatch, nil
	}
	if isMatch := l.Key != nil && bytes.Equal(l.Key, []byte(*s.Key)); isMatch || l.Key == nil || s.KeyDecoder == nil {
		return isMatch, nil
	}
	key, err := s.KeyDecoder.DecodeKey(ctx, l.Origin.Topic, l.Key, l.Record.Headers)
	if errors.Is(err, record.ErrUnavailable) {
		return false, fmt.Errorf("cannot decode keys for --key: %w", err)
	}
	return err == nil && string(key) == *s.Key, nil
}

// hasRecordFilter reports whether any filter is set other than --limit and --group.
// WEIR_GROUP is often set for the stage, and it selects all of that stage's dead letters.
func (s *Selection) hasRecordFilter() bool {
	return s.Key != nil || len(s.Cause) > 0 || s.Error != "" || len(s.Record) > 0 || !s.Since.value.IsZero() || !s.Until.value.IsZero()
}

// hasReachedLimit reports whether n has reached --limit.
func (s *Selection) hasReachedLimit(n int) bool { return s.Limit > 0 && uint(n) >= s.Limit }

// applyLimit returns the first --limit letters.
func (s *Selection) applyLimit(letters []*letterState) []*letterState {
	if s.hasReachedLimit(len(letters)) {
		return letters[:s.Limit]
	}
	return letters
}

// A timeFlag is a flag value that is either an RFC 3339 time or a duration before now.
type timeFlag struct{ value time.Time }

func (t *timeFlag) UnmarshalText(flag []byte) error {
	if age, err := time.ParseDuration(string(flag)); err == nil && age >= 0 {
		t.value = time.Now().Add(-age)
		return nil
	}
	if t.value.UnmarshalText(flag) != nil {
		return fmt.Errorf("%q is neither an age such as 2h nor a time such as 2026-05-04T09:30:00Z", flag)
	}
	return nil
}

// A store provides access to a dead-letter topic, its source topic and its replay log.
type store struct {
	*Selection
	cluster *kafka.Cluster
	client  *kgo.Client
	log     *zap.Logger
	topic   kafka.Topic
	// source is zero if the source topic is missing, or the client may not describe it.
	source        kafka.Topic
	sourceMissing bool
	// offsets is listed once, by openStore, so that dead letters that are written during a
	// replay are left for the next run.
	offsets kafka.OffsetRange
}

// openStore fails if Kafka is unreachable or the dead-letter topic is missing. Unlike the
// stage, it does not wait.
func (s *Selection) openStore(ctx context.Context, cluster *kafka.Cluster, log *zap.Logger) (*store, error) {
	name := cmp.Or(s.DLT, deadletter.FormatDefaultTopic(s.Topic))
	if err := cmp.Or(kafka.CheckTopicName(s.Topic), kafka.CheckTopicName(name)); err != nil {
		return nil, err
	}
	if name == s.Topic {
		return nil, usage.Errorf("--topic names the source topic, so --dlt must differ from it")
	}
	client, err := cluster.NewClient(kgo.RetryTimeout(5 * time.Second))
	if err != nil {
		return nil, err
	}
	opened := &store{Selection: s, cluster: cluster, client: client, log: log}
	opened.topic, err = opened.describeTopic(ctx, name, "check that --topic names the source topic, or set --dlt")
	if err == nil {
		opened.offsets, err = opened.cluster.ListOffsetRange(ctx, opened.client, name, kafka.LastStableOffset)
	}
	if err == nil {
		err = opened.describeSource(ctx)
	}
	if err != nil {
		client.Close()
		return nil, err
	}
	return opened, nil
}

func (s *store) close() { s.client.Close() }

// ErrMissingTopic means that the dead-letter topic, or the target of a replay, is missing.
var ErrMissingTopic = errors.New("does not exist")

func (s *store) describeTopic(ctx context.Context, name, remedy string) (kafka.Topic, error) {
	topic, err := kafka.DescribeTopic(ctx, s.client, name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return topic, fmt.Errorf("topic %s %w; %s", name, ErrMissingTopic, remedy)
	} else if err != nil {
		return topic, s.cluster.ExplainError(err)
	}
	return topic, nil
}

// describeSource tolerates a source that was deleted or is not authorized, since its
// dead letters can still be listed, and replayed with --to.
func (s *store) describeSource(ctx context.Context) (err error) {
	s.source, err = kafka.DescribeTopic(ctx, s.client, s.Topic)
	s.sourceMissing = errors.Is(err, kerr.UnknownTopicOrPartition)
	if s.sourceMissing || errors.Is(err, kerr.TopicAuthorizationFailed) {
		return nil
	}
	return s.cluster.ExplainError(err)
}

// scanLetters calls visit for each dead letter of the source topic, in each
// partition's order, until it returns kafka.ErrStopScan. skippedCount is the number of
// records that are not dead letters.
func (s *store) scanLetters(ctx context.Context, visit func(deadletter.Letter) error) (skippedCount int, err error) {
	var parser deadletter.Parser
	err = s.scanRange(ctx, s.offsets, kgo.ReadCommitted(), func(r *kgo.Record) error {
		l, err := parser.Parse(r)
		switch {
		case errors.Is(err, deadletter.ErrNotDeadLetter):
			skippedCount++
			return nil
		case err != nil || l.Origin.Topic != s.Topic:
			return err
		}
		return visit(l)
	})
	return skippedCount, err
}

func (s *store) logSkippedRecords(records int) {
	if records > 0 {
		s.log.Warn("skipped records that have no dead-letter headers", zap.String("topic", s.topic.Name), zap.Int("records", records))
	}
}

func formatLetterCount(letters int) string {
	if letters == 1 {
		return "1 dead letter"
	}
	return fmt.Sprintf("%d dead letters", letters)
}

// scanRange is Cluster.ScanRange, but fails without reading if offsets exceeds its limit.
func (s *store) scanRange(ctx context.Context, offsets kafka.OffsetRange, isolation kgo.IsolationLevel, visit func(*kgo.Record) error) error {
	limit := s.MaxLetters
	if offsets.Topic == s.Topic {
		limit = s.MaxSourceRecords
	}
	var count int64
	for partition, end := range offsets.Ends {
		count += max(end-offsets.Starts[partition], 0)
	}
	if limit > 0 && count > limit {
		return fmt.Errorf("the request would read %d offsets of %s, and its limit is %d; use `processor1 dlt`, which has no limit", count, offsets.Topic, limit)
	}
	return s.cluster.ScanRange(ctx, offsets, isolation, visit)
}

// A Result describes a replay or a dismissal.
type Result struct {
	Count   int    `json:"count"` // Count is the number of dead letters replayed or dismissed.
	Summary string `json:"summary"`
}
