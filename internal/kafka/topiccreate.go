package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
)

// CreateTopic creates the topic with the first combination of settings that the
// broker accepts. A policy's refusal does not identify the setting in any standard
// form, so each combination is tried.
func (c *Cluster) CreateTopic(ctx context.Context, client *kgo.Client, spec TopicSpec) error {
	var firstRejection, err error
	for _, candidate := range listCreateCandidates(spec) {
		err = sendCreateRequest(ctx, client, candidate)
		if !errors.Is(err, kerr.PolicyViolation) && !errors.Is(err, kerr.InvalidConfig) && !errors.Is(err, kerr.InvalidReplicationFactor) {
			break
		}
		firstRejection = cmp.Or(firstRejection, err)
	}
	if err == nil && firstRejection != nil {
		c.log.Warn("the broker refused the preferred topic settings; created the topic with fallback settings",
			zap.String("topic", spec.Name), zap.Error(firstRejection))
	}
	return err
}

// listCreateCandidates returns the combinations of spec's settings in order of
// preference. MaxMessageBytes is relaxed first, then replication, then Configs.
func listCreateCandidates(spec TopicSpec) []kmsg.CreateTopicsRequestTopic {
	const brokerDefault = -1
	configSets, replicationFactors := spec.Configs, []int{brokerDefault}
	if len(configSets) == 0 {
		configSets = []map[string]string{nil}
	}
	if spec.ReplicationFactor > 0 {
		replicationFactors = []int{spec.ReplicationFactor, brokerDefault}
	}
	var candidates []kmsg.CreateTopicsRequestTopic
	for _, configs := range configSets {
		for _, replicationFactor := range replicationFactors {
			for _, maxMessageBytes := range slices.Concat(spec.MaxMessageBytes, []int{brokerDefault}) {
				topic := kmsg.CreateTopicsRequestTopic{
					Topic: spec.Name, NumPartitions: int32(cmp.Or(spec.Partitions, brokerDefault)), ReplicationFactor: int16(replicationFactor),
				}
				addConfig := func(key, value string) {
					topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
				}
				for key, value := range configs {
					addConfig(key, value)
				}
				if replicationFactor > 0 && spec.MinInSyncReplicas > 0 {
					addConfig(minInSyncReplicasKey, strconv.Itoa(min(spec.MinInSyncReplicas, replicationFactor)))
				}
				if maxMessageBytes > 0 {
					addConfig(maxMessageBytesKey, strconv.Itoa(maxMessageBytes))
				}
				candidates = append(candidates, topic)
			}
		}
	}
	return candidates
}

func sendCreateRequest(ctx context.Context, client *kgo.Client, topic kmsg.CreateTopicsRequestTopic) error {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	for _, created := range response.Topics {
		if err := kerr.ErrorForCode(created.ErrorCode); err != nil && created.ErrorMessage != nil {
			return fmt.Errorf("%w (%q)", err, *created.ErrorMessage)
		} else if err != nil {
			return err
		}
	}
	return nil
}
