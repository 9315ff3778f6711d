package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli/usage"
)

const (
	maxMessageBytesKey   = "max.message.bytes"
	minInSyncReplicasKey = "min.insync.replicas"
	cleanupPolicyKey     = "cleanup.policy"
	retentionMsKey       = "retention.ms"
	retentionBytesKey    = "retention.bytes"

	defaultMaxMessageBytes = 1048588
	// Metadata for a new topic propagates to the brokers asynchronously, so WaitForTopic does
	// not report a topic that it creates as missing during this period.
	creationGracePeriod = 3 * time.Second
)

var topicNamePattern = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// Topic describes a topic that exists.
type Topic struct {
	Name       string
	ID         [16]byte
	Partitions int
	// MaxMessageBytes is Kafka's default if ConfigsKnown is false.
	MaxMessageBytes   int
	ReplicationFactor int

	// ConfigsKnown is false if the client lacks DescribeConfigs on the topic. The
	// fields below are then zero.
	ConfigsKnown bool
	// Compacted reports that cleanup.policy includes compact, so that the broker
	// refuses records with a null key.
	Compacted bool
	// RetentionMs and RetentionBytes are the limits beyond which the broker deletes
	// records. Each is -1 if it is unlimited, or if cleanup.policy lacks delete.
	RetentionMs, RetentionBytes int64
	MinInSyncReplicas           int
}

// A TopicSpec specifies a topic for WaitForTopic or CreateTopic.
type TopicSpec struct {
	Name string
	// Create creates the topic if it is missing, with the broker's defaults for the fields
	// below that are unset.
	Create bool
	// AutoCreate allows the broker to create the topic if auto.create.topics.enable is set.
	AutoCreate bool
	// MaxMessageBytes are candidate values of max.message.bytes for Create. The topic gets the
	// first that the broker accepts, or else the broker's default.
	MaxMessageBytes []int
	// Configs are alternative sets of topic configs for Create, in order of
	// preference. Creation fails if the broker refuses all of them; end the list
	// with nil to accept the broker's defaults.
	Configs []map[string]string
	// ReplicationFactor and MinInSyncReplicas, if positive, are requested together
	// by Create. If the broker refuses them, the topic gets its defaults for both.
	ReplicationFactor, MinInSyncReplicas int
	// Partitions, if positive, is the partition count for Create.
	Partitions int
	// Remedy tells the user what to do about a missing topic.
	Remedy string
	// OnWait, if set, is called with the error of each failed attempt, except while the
	// topic's creation is pending. It runs on the goroutine that called WaitForTopic.
	OnWait func(error)
	// OnMissing, if set, is called after each response that reports the topic as missing,
	// including one that precedes its creation. It runs on the same goroutine as OnWait.
	OnMissing func()
}

// CheckTopicName returns a usage error for a name that Kafka would refuse.
func CheckTopicName(name string) error {
	if !topicNamePattern.MatchString(name) || name == "." || name == ".." {
		return usage.Errorf("%q is not a topic name; use 1 to 249 letters, digits, '.', '_' and '-'", name)
	}
	return nil
}

// WaitForTopic blocks until the topic exists or ctx is done, and logs each distinct cause
// of failure once. It fails immediately on an invalid name or rejected credentials.
func (c *Cluster) WaitForTopic(ctx context.Context, spec TopicSpec) (Topic, error) {
	if err := CheckTopicName(spec.Name); err != nil {
		return Topic{}, err
	}
	// Limit retries to one for each seed broker, so that the error is reported promptly.
	client, err := c.NewClient(kgo.RequestRetries(len(c.seeds)))
	if err != nil {
		return Topic{}, err
	}
	defer client.Close()

	loggedCauses := make(map[string]bool)
	var missingSince time.Time
	for failureCount := 1; ; failureCount++ {
		topic, err := c.describeOrCreateTopic(ctx, client, spec)
		if err == nil {
			if len(loggedCauses) > 0 {
				c.log.Info("topic is ready", zap.String("topic", spec.Name))
			}
			return topic, nil
		}
		if ctx.Err() != nil {
			return Topic{}, ctx.Err()
		}
		creationPending := false
		if isTopicMissing(err) {
			missingSince = cmp.Or(missingSince, time.Now())
			creationPending = (spec.Create || spec.AutoCreate) && time.Since(missingSince) < creationGracePeriod
			err = &explainedError{summary: "topic " + spec.Name + " does not exist", remedy: cmp.Or(spec.Remedy, "create it"), cause: err}
		}
		err = c.ExplainError(err)
		if e, ok := errors.AsType[*explainedError](err); ok && e.permanent || errors.Is(err, kerr.InvalidTopicException) {
			return Topic{}, err
		}
		if cause := classifyError(err); !creationPending && !loggedCauses[cause] {
			loggedCauses[cause] = true
			c.log.Warn("waiting: "+err.Error(), zap.String("topic", spec.Name))
		}
		if spec.OnWait != nil && !creationPending {
			spec.OnWait(err)
		}
		if !Sleep(ctx, computeBackoff(failureCount)) {
			return Topic{}, ctx.Err()
		}
	}
}

func isTopicMissing(err error) bool {
	return errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.LeaderNotAvailable)
}

// classifyError returns a key for err's kind. It omits ports and addresses, which differ
// between attempts.
func classifyError(err error) string {
	if e, ok := errors.AsType[*explainedError](err); ok {
		return e.remedy
	}
	if e, ok := errors.AsType[*kerr.Error](err); ok {
		return e.Message
	}
	return fmt.Sprintf("%T", err)
}

// describeOrCreateTopic makes one attempt to describe the topic, and creates it if it is
// missing and spec.Create is set.
func (c *Cluster) describeOrCreateTopic(ctx context.Context, client *kgo.Client, spec TopicSpec) (Topic, error) {
	// The timeout exceeds the sum of the dial timeouts, so that the result is the more
	// specific dial error.
	ctx, cancel := context.WithTimeout(ctx, time.Duration(len(c.seeds)+2)*dialTimeout)
	defer cancel()
	topic, err := describeTopicWithOptions(ctx, client, spec.Name, spec.AutoCreate && !spec.Create)
	if spec.OnMissing != nil && isTopicMissing(err) {
		spec.OnMissing()
	}
	if !spec.Create || !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return topic, err
	}
	err = c.CreateTopic(ctx, client, spec)
	if err == nil || errors.Is(err, kerr.TopicAlreadyExists) {
		return DescribeTopic(ctx, client, spec.Name)
	}
	return Topic{}, fmt.Errorf("cannot create topic %s: %w", spec.Name, err)
}

// DescribeTopic requests a topic's metadata and configs, bypassing the client's metadata
// cache. The error for a missing topic wraps kerr.UnknownTopicOrPartition.
func DescribeTopic(ctx context.Context, client *kgo.Client, name string) (Topic, error) {
	return describeTopicWithOptions(ctx, client, name, false)
}

func describeTopicWithOptions(ctx context.Context, client *kgo.Client, name string, autoCreate bool) (Topic, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = autoCreate
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return Topic{}, err
	}
	if len(response.Topics) == 0 {
		return Topic{}, fmt.Errorf("topic %s: %w", name, kerr.UnknownTopicOrPartition)
	}
	found := response.Topics[0]
	if err := kerr.ErrorForCode(found.ErrorCode); err != nil {
		return Topic{}, fmt.Errorf("topic %s: %w", name, err)
	}
	topic := Topic{Name: name, ID: found.TopicID, Partitions: len(found.Partitions), MaxMessageBytes: defaultMaxMessageBytes}
	for i, partition := range found.Partitions {
		// A reassignment lists both old and new replicas, so take the minimum.
		if i == 0 || len(partition.Replicas) < topic.ReplicationFactor {
			topic.ReplicationFactor = len(partition.Replicas)
		}
	}
	configs, err := describeConfigs(ctx, client, name)
	if err != nil {
		return Topic{}, err
	}
	topic.applyConfigs(configs)
	return topic, nil
}

// applyConfigs sets the fields that derive from topic configs. Brokers other than
// Apache Kafka omit some configs.
func (t *Topic) applyConfigs(configs map[string]string) {
	if len(configs) == 0 {
		return
	}
	parseInt := func(key string, fallback int64) int64 {
		if value, err := strconv.ParseInt(configs[key], 10, 64); err == nil {
			return value
		}
		return fallback
	}
	t.ConfigsKnown = true
	t.MaxMessageBytes = int(parseInt(maxMessageBytesKey, defaultMaxMessageBytes))
	t.MinInSyncReplicas = int(parseInt(minInSyncReplicasKey, 0))
	t.Compacted = strings.Contains(configs[cleanupPolicyKey], "compact")
	t.RetentionMs, t.RetentionBytes = -1, -1
	if strings.Contains(configs[cleanupPolicyKey], "delete") {
		t.RetentionMs, t.RetentionBytes = parseInt(retentionMsKey, -1), parseInt(retentionBytesKey, -1)
	}
}

// describeConfigs returns no configs, and no error, if the client may not read them.
func describeConfigs(ctx context.Context, client *kgo.Client, name string) (map[string]string, error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name,
		ConfigNames: []string{maxMessageBytesKey, minInSyncReplicasKey, cleanupPolicyKey, retentionMsKey, retentionBytesKey},
	}}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	configs := make(map[string]string)
	for _, resource := range response.Resources {
		if err := kerr.ErrorForCode(resource.ErrorCode); kerr.IsRetriable(err) {
			return nil, fmt.Errorf("topic %s: %w", name, err)
		}
		for _, config := range resource.Configs {
			if config.Value != nil {
				configs[config.Name] = *config.Value
			}
		}
	}
	return configs, nil
}
