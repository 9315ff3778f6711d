package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
)

const (
	constraintRefreshInterval = 5 * time.Second
	// minLimit and maxLimit keep a size limit within the range that franz-go accepts for a
	// batch.
	minLimit, maxLimit = 512, 96 << 20
)

// A constraint is what a topic's configuration requires of a record.
type constraint struct {
	maxMessageBytes int
	compacted       bool
}

// constraints maps a topic name to its constraint. The map is replaced, never modified.
type constraints map[string]constraint

func newConstraint(topic kafka.Topic) constraint {
	return constraint{min(max(topic.MaxMessageBytes, minLimit), maxLimit), topic.Compacted}
}

// MaxMessageBytes is topic's max.message.bytes.
func (w *Writer) MaxMessageBytes(topic string) int {
	return (*w.constraints.Load())[topic].maxMessageBytes
}

// IsCompacted reports whether topic is known to have cleanup.policy=compact.
func (w *Writer) IsCompacted(topic string) bool { return (*w.constraints.Load())[topic].compacted }

// Check returns an error if r violates its topic's configuration.
func (w *Writer) Check(r *kgo.Record) error {
	if size, limit := kafka.ComputeBatchBytes(r), w.MaxMessageBytes(r.Topic); size > limit {
		return fmt.Errorf("a result of %d bytes is %w for topic %s, whose max.message.bytes is %d", size, ErrTooLarge, r.Topic, limit)
	}
	if r.Key == nil && w.IsCompacted(r.Topic) {
		return fmt.Errorf("a result has a null key, and topic %s has cleanup.policy=compact, which requires a key", r.Topic)
	}
	return nil
}

func (w *Writer) setConstraint(topic kafka.Topic) {
	value := newConstraint(topic)
	for previous := w.constraints.Load(); (*previous)[topic.Name] != value; previous = w.constraints.Load() {
		next := maps.Clone(*previous)
		next[topic.Name] = value
		w.constraints.CompareAndSwap(previous, &next)
	}
}

// Watch polls the topics' configurations for changes until ctx ends. If one of
// recreatableTopics is deleted, Watch creates it again.
func (w *Writer) Watch(ctx context.Context, recreatableTopics ...kafka.TopicSpec) {
	client, err := w.cluster.NewClient()
	if err != nil {
		return // The next write gets the same error, and reports it.
	}
	defer client.Close()
	lastDescribed := maps.Clone(*w.constraints.Load())
	for ticks := time.Tick(constraintRefreshInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		for name, previous := range lastDescribed {
			topic, err := kafka.DescribeTopic(ctx, client, name)
			if err == nil && newConstraint(topic) != previous {
				lastDescribed[name] = newConstraint(topic)
				w.setConstraint(topic)
			}
			index := slices.IndexFunc(recreatableTopics, func(spec kafka.TopicSpec) bool { return spec.Name == name })
			if index >= 0 && errors.Is(err, kerr.UnknownTopicOrPartition) {
				w.recreateTopic(ctx, client, recreatableTopics[index])
			}
		}
	}
}

func (w *Writer) recreateTopic(ctx context.Context, client *kgo.Client, spec kafka.TopicSpec) {
	switch err := w.cluster.CreateTopic(ctx, client, spec); {
	case err == nil:
		w.log.Error("a topic was deleted with its records; recreated it", zap.String("topic", spec.Name))
	case ctx.Err() == nil && !errors.Is(err, kerr.TopicAlreadyExists):
		w.log.Error("a topic was deleted, and cannot be recreated; "+spec.Remedy, zap.String("topic", spec.Name), zap.Error(w.cluster.ExplainError(err)))
	}
}

// lowerLimit updates the limit after Kafka refused a batch for its size. If the
// topic's configuration doesn't explain that, it lowers the limit by a quarter.
func (w *Writer) lowerLimit(ctx context.Context, refused []*kgo.Record, usedConstraints constraints) error {
	for _, r := range refused {
		if kafka.ComputeBatchBytes(r) > w.MaxMessageBytes(r.Topic) {
			return ErrLimitLowered
		}
	}
	client, err := w.cluster.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	topic, err := kafka.DescribeTopic(ctx, client, refused[0].Topic)
	if err != nil {
		return err
	}
	if usedLimit := usedConstraints[topic.Name].maxMessageBytes; topic.MaxMessageBytes >= usedLimit {
		topic.MaxMessageBytes = usedLimit * 3 / 4
	}
	w.setConstraint(topic)
	return ErrLimitLowered
}

// NewTopicSpec describes a sink topic to wait for. As for any producer, a broker with
// auto.create.topics.enable may create it.
func NewTopicSpec(topic string, create bool) kafka.TopicSpec {
	return kafka.TopicSpec{Name: topic, Create: create, AutoCreate: true, Remedy: "create it, or add --create-topics"}
}
