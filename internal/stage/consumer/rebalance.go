package consumer

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/stage/groupstate"
)

const listOffsetsRetryDelay = 200 * time.Millisecond

// groupState is a session's state in the consumer group. It is guarded by the
// scheduler lock.
type groupState struct {
	// active is true from the end of the topic checks until the session's final drain.
	active      bool
	rebalancing bool
	stopping    bool
	// standby is true if the latest join added no partition for startPartitions.
	standby bool
	// pendingPartitions are those whose commits the client has been fetching since pendingSince.
	pendingPartitions map[string][]int32
	pendingSince      time.Time
}

func newGroupState() *groupState { return &groupState{rebalancing: true} }

// A rebalanceListener implements the group client's rebalance callbacks.
type rebalanceListener struct {
	config        *Config
	cluster       *kafka.Cluster
	dispatcher    Dispatcher
	clients       *clientSet
	topics        *sourceTopics
	partitions    *partitionTable
	group         *groupState
	health        *health
	startPolicy   *startPolicy
	drainer       *drainer
	terminator    *terminator
	pollSemaphore chan struct{} // pollSemaphore is the same channel as fetcher.pollSemaphore.
	heartbeatNow  Signal
	member        *groupstate.Member
	hasRebalanced atomic.Bool // hasRebalanced is shared with the announcer.

	// fetchedCommits is passed from onOffsetsFetched to startPartitions.
	fetchedCommits *kmsg.OffsetFetchResponse
}

func (l *rebalanceListener) onAssigned(_ context.Context, _ *kgo.Client, added map[string][]int32) {
	l.dispatcher.Update(func() {
		// For a stage's first partitions, startPartitions ends the rebalance, once their lag is known.
		l.group.rebalancing = !l.group.active || len(added) > 0 && len(l.partitions.assignments) == 0
		if len(added) > 0 {
			l.group.pendingPartitions, l.group.pendingSince = added, time.Now()
		}
		l.group.standby = len(added) == 0 && l.group.pendingPartitions == nil
	})
	l.hasRebalanced.Store(true)
	l.heartbeatNow.Notify()
}

// onOffsetsFetched stores response for startPartitions, which the client calls next.
// An error makes the client rejoin. Without one, it would never consume a partition
// whose offset fetch failed.
func (l *rebalanceListener) onOffsetsFetched(_ context.Context, _ *kgo.Client, response *kmsg.OffsetFetchResponse) error {
	l.dispatcher.Update(func() {
		l.group.pendingPartitions = nil
		l.health.clearError(offsetFetchErrors)
	})
	l.fetchedCommits = response
	for _, group := range response.Groups {
		for _, topic := range group.Topics {
			for _, partition := range topic.Partitions {
				if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
					return fmt.Errorf("fetching the group's offsets: %w", err)
				}
			}
		}
	}
	return nil
}

// getCommitMetadata returns the metadata of each commit in fetchedCommits.
func (l *rebalanceListener) getCommitMetadata() map[partitionID]string {
	metadata := map[partitionID]string{}
	for _, group := range l.fetchedCommits.Groups {
		for _, topic := range group.Topics {
			for _, partition := range topic.Partitions {
				if partition.Metadata != nil {
					metadata[partitionID{l.topics.resolveName(topic.Topic, topic.TopicID), partition.Partition}] = *partition.Metadata
				}
			}
		}
	}
	return metadata
}

// startPartitions creates the new assignments, and replaces each committed offset in
// offsets with the offset to fetch from. That is always an absolute offset, so that
// the lag is known before the first fetch.
func (l *rebalanceListener) startPartitions(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	l.clients.connectToLeaders(offsets)
	allBounds, err := l.waitForLogBounds(ctx, offsets)
	if err != nil {
		return nil, err
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-l.topics.ready:
	}
	metadata := l.getCommitMetadata()
	for id := range allBounds {
		if err := l.startPolicy.checkTenantScheme(id, l.topics.byName[id.topic], offsets[id.topic][id.index].EpochOffset(), metadata[id]); err != nil {
			l.terminator.cancel(err)
			return nil, err
		}
	}

	// Records polled under an earlier assignment must not be added to the new one.
	l.pollSemaphore <- struct{}{}
	defer func() { <-l.pollSemaphore }()

	memberID, _ := l.clients.group.GroupMetadata()
	var added []*Assignment
	l.dispatcher.Update(func() {
		l.group.rebalancing = l.group.rebalancing && (!l.group.active || ctx.Err() != nil)
		for id, bounds := range allBounds {
			a := l.partitions.assignments[id]
			if a == nil && l.group.active {
				start := partitionStart{id, l.topics.byName[id.topic], offsets[id.topic][id.index].EpochOffset(), metadata[id], bounds}
				a = l.addAssignmentLocked(start, memberID)
				added = append(added, a)
			}
			if a != nil {
				// With an epoch, the client also detects a truncation before its first fetch.
				nextOffset, epoch := a.partition.NextOffset(), int32(-1)
				if nextOffset > bounds.start {
					epoch = a.getLeaderEpoch(nextOffset)
				}
				offsets[id.topic][id.index] = kgo.NewOffset().At(nextOffset).WithEpoch(epoch)
			}
		}
	})
	if len(added) > 0 {
		l.config.Log.Info("took over partitions", newPartitionsField(added))
	}
	return offsets, nil
}

// waitForLogBounds retries listLogBounds. After errorReportDelay it estimates the
// bounds that are still missing, if that is possible.
func (l *rebalanceListener) waitForLogBounds(ctx context.Context, commits map[string]map[int32]kgo.Offset) (map[partitionID]logBounds, error) {
	bounds, err := listLogBounds(ctx, l.clients, commits)
	for firstFailureAt := time.Now(); err != nil; bounds, err = listLogBounds(ctx, l.clients, commits) {
		if time.Since(firstFailureAt) > errorReportDelay && estimateMissingBounds(bounds, commits, l.startPolicy.startAtEnd) {
			break
		}
		l.health.recordError(brokerErrors, l.cluster.ExplainGroupError(err))
		if kafka.Sleep(ctx, listOffsetsRetryDelay); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	return bounds, nil
}

func (l *rebalanceListener) addAssignmentLocked(start partitionStart, memberID string) *Assignment {
	a := l.startPolicy.newAssignment(start, l.partitions.scheduler)
	a.memberID = memberID
	l.member.AddPartition(decodeGroupEntry(start.metadata), time.Now())
	l.partitions.assignments[a.id] = a
	l.partitions.skipDeletedLocked(a, start.bounds.start)
	return a
}

func (l *rebalanceListener) onRevoked(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	revoked := l.partitions.find(partitions)
	if len(revoked) == 0 {
		return // The client calls onRevoked at the end of every generation.
	}
	l.dispatcher.Update(func() { l.group.rebalancing = true })
	if err := l.drainer.drainAndCommit(revoked); err != nil {
		l.config.Log.Warn("the offset commit before a rebalance failed; uncommitted records will be redelivered", zap.Error(l.cluster.ExplainError(err)))
	}
	l.config.Log.Info("handed over partitions", newPartitionsField(revoked))
}

func (l *rebalanceListener) onLost(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	lost := l.partitions.find(partitions)
	l.dispatcher.Update(func() { l.group.rebalancing, l.group.standby, l.group.pendingPartitions = true, false, nil })
	if len(lost) > 0 {
		l.partitions.drop(lost)
		l.config.Log.Warn("lost partitions; their uncommitted records will be redelivered", newPartitionsField(lost))
		l.dispatcher.WaitForClosingWorkers()
	}
}
