package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	monitorInterval = 500 * time.Millisecond
	// requestTimeout is for requests that a broker answers without waiting.
	requestTimeout = 2 * time.Second
	// maxMissingTopicResponses is how many consecutive metadata responses may lack a
	// topic that still exists. A broker that has just started may not know every topic.
	maxMissingTopicResponses = 4
)

// A monitor keeps the lag current while nothing is fetched, and detects added
// partitions and deleted or recreated topics.
type monitor struct {
	config     *Config
	dispatcher Dispatcher
	clients    *clientSet
	topics     *sourceTopics
	partitions *partitionTable
	group      *groupState
	health     *health
	terminator *terminator
	exchange   *exchangeState

	missingCounts map[string]int // missingCounts counts the consecutive metadata responses without each topic.
}

// run polls the brokers until ctx ends.
func (m *monitor) run(ctx context.Context) {
	for ticks := time.Tick(monitorInterval); ; {
		if err := m.runChecks(ctx); err == nil || ctx.Err() != nil {
			m.health.clearError(brokerErrors)
		} else {
			m.health.recordError(brokerErrors, m.health.cluster.ExplainGroupError(err))
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (m *monitor) runChecks(ctx context.Context) error {
	start, latency := time.Now(), m.clients.latency.Estimate()
	ctx, cancel := m.clients.withTimeout(ctx, requestTimeout)
	defer cancel()
	err := m.checkTopics(ctx)
	if err == nil {
		err = m.measureLag(ctx)
	}
	if err == nil {
		m.checkUnstableOffsets(ctx)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		if m.clients.latency.hasRisenSince(start, latency) {
			return nil // The brokers respond, and the timeout has not adapted to their latency yet.
		}
		return m.clients.getTimeoutCause()
	}
	return err
}

func (m *monitor) checkTopics(ctx context.Context) error {
	request := kmsg.NewPtrMetadataRequest()
	for name := range m.topics.byName {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	response, err := request.RequestWith(ctx, m.clients.monitor)
	if err != nil {
		return err
	}

	partitionCount := 0
	for _, topic := range response.Topics {
		if topic.Topic == nil {
			continue
		}
		name, topicErr := *topic.Topic, kerr.ErrorForCode(topic.ErrorCode)
		if m.missingCounts[name]++; !errors.Is(topicErr, kerr.UnknownTopicOrPartition) {
			m.missingCounts[name] = 0
		}
		if m.missingCounts[name] > maxMissingTopicResponses || topicErr == nil && topic.TopicID != m.topics.byName[name].ID {
			m.partitions.dropIf(func(a *Assignment) bool { return a.id.topic == name })
			m.terminator.requestRejoin(fmt.Errorf("topic %s was deleted", name))
		}
		if topicErr != nil {
			return fmt.Errorf("topic %s: %w", name, topicErr)
		}
		partitionCount += len(topic.Partitions)
	}
	if partitionCount != m.health.getState().groupPartitionCount {
		m.health.update(func(s *healthState) { s.groupPartitionCount = partitionCount })
		m.clients.group.ForceMetadataRefresh() // The refresh makes the group leader assign the new partitions.
	}
	return nil
}

func (m *monitor) measureLag(ctx context.Context) error {
	endOffsets, err := kadm.NewClient(m.clients.monitor).ListCommittedOffsets(ctx, m.config.Topics...)
	unassignedEnds := map[partitionID]int64{}
	m.dispatcher.Update(func() {
		endOffsets.Each(func(end kadm.ListedOffset) {
			if end.Err != nil {
				return
			}
			id := partitionID{end.Topic, end.Partition}
			if a := m.partitions.assignments[id]; a != nil {
				m.partitions.observeEndOffsetLocked(a, end.Offset)
			} else {
				unassignedEnds[id] = end.Offset
			}
		})
		if err == nil {
			m.exchange.unassignedEnds = unassignedEnds
		}
	})
	if err != nil {
		return err
	}
	return endOffsets.Error()
}

// checkUnstableOffsets reports an open transaction that keeps the client from reading
// the commits of its new partitions. The client retries that without returning an error.
func (m *monitor) checkUnstableOffsets(ctx context.Context) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.RequireStable = m.config.Group, true
	m.dispatcher.View(func() {
		for topic, indexes := range m.group.pendingPartitions {
			if time.Since(m.group.pendingSince) >= errorReportDelay {
				request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: indexes})
			}
		}
	})
	if len(request.Topics) == 0 {
		return
	}
	response, err := request.RequestWith(ctx, m.clients.monitor)
	if err != nil {
		return // The group client's own request fails too, and reports the error.
	}
	unstable := slices.ContainsFunc(response.Topics, func(topic kmsg.OffsetFetchResponseTopic) bool {
		return slices.ContainsFunc(topic.Partitions, func(partition kmsg.OffsetFetchResponseTopicPartition) bool {
			return partition.ErrorCode == kerr.UnstableOffsetCommit.Code
		})
	})
	m.dispatcher.View(func() {
		if unstable && m.group.pendingPartitions != nil {
			m.health.recordAndLogError(offsetFetchErrors, "cannot read the group's offsets", kerr.UnstableOffsetCommit)
		} else {
			m.health.clearError(offsetFetchErrors)
		}
	})
}
