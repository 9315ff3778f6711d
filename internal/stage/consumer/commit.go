package consumer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

const (
	minCommitInterval = 100 * time.Millisecond
	// maxCommitInterval bounds the interval while the broker throttles commits.
	maxCommitInterval = 2 * time.Second
	commitTimeout     = 3 * time.Second
	// recommitInterval keeps an idle partition's commit from expiring.
	recommitInterval = time.Hour
)

var errNotOwner = errors.New("the partitions now belong to another member")

// A checkpoint is the content of one partition's commit.
type checkpoint struct {
	assignment *Assignment
	version    uint64
	offsets    offsetmap.Map
	epoch      int32
	entry      groupstate.Entry
}

// A committer commits the offset maps of a session's partitions.
type committer struct {
	config        *Config
	cluster       *kafka.Cluster
	dispatcher    Dispatcher
	clients       *clientSet
	topics        *sourceTopics
	partitions    *partitionTable
	health        *health
	metadataLimit *metadataLimit
	terminator    *terminator
	member        *groupstate.Member

	// semaphore is held from taking a commit's checkpoints until its response, so that
	// commits apply in order. It is a channel so that acquiring it can be cancelled.
	semaphore chan struct{}
	interval  atomic.Int64 // interval holds a time.Duration. Only the holder of semaphore changes it.
}

// run commits periodically until ctx ends.
func (c *committer) run(ctx context.Context) {
	for startedAt := time.Now(); ctx.Err() == nil; {
		kafka.Sleep(ctx, time.Duration(c.interval.Load())-time.Since(startedAt))
		startedAt = time.Now()
		switch err := c.commit(ctx); {
		case ctx.Err() != nil || isRebalanceError(err):
		case err == nil:
			c.health.clearError(commitErrors)
		default:
			c.health.commitErrorCount.Add(1)
			c.health.recordAndLogError(commitErrors, "cannot commit offsets; retrying", err)
		}
	}
}

func (c *committer) acquire(ctx context.Context) error {
	select {
	case c.semaphore <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *committer) release() { <-c.semaphore }

// commit sends one request for every partition whose commit is due.
func (c *committer) commit(ctx context.Context) error {
	if err := c.acquire(ctx); err != nil {
		return err
	}
	defer c.release()
	var checkpoints []checkpoint
	c.dispatcher.View(func() { checkpoints = c.getDueCheckpointsLocked() })
	if len(checkpoints) == 0 {
		return nil
	}

	request, err := c.buildRequest(checkpoints)
	if err != nil {
		return err
	}
	ctx, cancel := c.clients.withTimeout(ctx, commitTimeout)
	defer cancel()
	response, err := request.RequestWith(ctx, c.clients.group)
	if err != nil {
		if c.config.ExactlyOnce {
			// The broker could still apply this commit after a later transaction, whose
			// results would then be written twice. A new member id fences the commit.
			c.terminator.abort(rejoinError{fmt.Errorf("an offset commit received no response: %w", c.cluster.ExplainError(err))})
		}
		return err
	}
	return c.applyResponse(checkpoints, response)
}

// applyResponse records the checkpoints that the broker accepted, and returns an error
// if it refused any.
func (c *committer) applyResponse(checkpoints []checkpoint, response *kmsg.OffsetCommitResponse) error {
	var err, sizeErr error
	refused, throttled := map[partitionID]bool{}, response.ThrottleMillis > 0
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if partitionErr := kerr.ErrorForCode(partition.ErrorCode); partitionErr != nil {
				id := partitionID{c.topics.resolveName(topic.Topic, topic.TopicID), partition.Partition}
				refused[id], err = true, fmt.Errorf("committing %s: %w", id, partitionErr)
				throttled = throttled || isThrottlingError(partitionErr)
				if isMetadataSizeError(partitionErr) {
					sizeErr = err
				}
			}
		}
	}
	c.recordCommit(slices.DeleteFunc(checkpoints, func(due checkpoint) bool { return refused[due.assignment.id] }))
	interval := adjustCommitInterval(time.Duration(c.interval.Load()), throttled)
	c.interval.Store(int64(interval))
	c.health.setCommitInterval(interval)

	if sizeErr != nil && c.config.ExactlyOnce {
		// A shortened map would omit records whose results are in the sink.
		c.terminator.abort(rejoinError{sizeErr})
	} else if sizeErr != nil {
		c.metadataLimit.lowerMaxLength()
	}
	return err
}

func (c *committer) getDueCheckpointsLocked() (checkpoints []checkpoint) {
	now, summaryAssignment := time.Now(), c.partitions.findSummaryAssignmentLocked()
	for _, a := range c.partitions.assignments {
		if entry, isEntryDue := c.getEntryLocked(a, a == summaryAssignment); isEntryDue || a.hasUncommittedOffsets(now) {
			offsets := a.partition.OffsetMap()
			if offsets.Truncation = a.truncation; a.isTruncated {
				offsets = offsets.Truncate(a.truncation.Offset)
			}
			checkpoints = append(checkpoints, checkpoint{a, a.partition.Version(), offsets, a.getLeaderEpoch(offsets.End), entry})
		}
	}
	return checkpoints
}

func (a *Assignment) hasUncommittedOffsets(now time.Time) bool {
	return a.partition.Version() != a.committedVersion || now.Sub(a.committedAt) > recommitInterval
}

// getEntryLocked returns the group state for a's commit, and whether that alone requires a commit.
func (c *committer) getEntryLocked(a *Assignment, hasSummary bool) (entry groupstate.Entry, isDue bool) {
	if a.isReleased {
		entry = groupstate.Entry{Controls: c.member.GetControls()}
		isDue = a.committedEntry.StageID != 0 || a.committedEntry.Controls != entry.Controls
	} else {
		entry, isDue = c.member.GetEntry(hasSummary), c.member.IsCommitDue(a.committedEntry.Sequence, hasSummary)
	}
	// If an estimated start were committed, the next owner would report the offsets below the log
	// start as missed. Only a claim or a control justifies that.
	isPremature := a.isStartEstimated && a.partition.Version() == 0 && !c.member.IsLimited() && entry.Controls == groupstate.Controls{}
	return entry, isDue && !isPremature
}

// buildRequest replaces the client's own commit methods, which block during a
// rebalance for as long as any other member drains.
//
// Kafka validates a commit's generation, but not the ownership of its partitions. So
// the generation is read first and ownership second: the client cannot reach a later
// generation until the partitions lost in this one have been dropped.
func (c *committer) buildRequest(checkpoints []checkpoint) (*kmsg.OffsetCommitRequest, error) {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = c.config.Group
	request.MemberID, request.Generation = c.clients.group.GroupMetadata()
	if c.config.InstanceID != "" {
		request.InstanceID = &c.config.InstanceID
	}

	maxMetadataLength := 0
	partitions := map[string][]kmsg.OffsetCommitRequestTopicPartition{}
	for _, due := range checkpoints {
		a := due.assignment
		// Kafka treats a commit with a negative generation as an administrator's offset reset.
		if a.dropped.Load() || a.memberID != request.MemberID || request.Generation < 0 {
			return nil, errNotOwner
		}
		metadata := c.metadataLimit.encode(due.offsets, c.topics.byName[a.id.topic].ID, due.entry)
		maxMetadataLength = max(maxMetadataLength, len(metadata))
		partition := kmsg.NewOffsetCommitRequestTopicPartition()
		partition.Partition, partition.Offset, partition.LeaderEpoch, partition.Metadata = a.id.index, due.offsets.Base, due.epoch, &metadata
		partitions[a.id.topic] = append(partitions[a.id.topic], partition)
	}
	c.metadataLimit.sentLength.Store(int64(maxMetadataLength))
	for _, name := range slices.Sorted(maps.Keys(partitions)) {
		topic := kmsg.NewOffsetCommitRequestTopic()
		topic.Topic, topic.TopicID, topic.Partitions = name, c.topics.byName[name].ID, partitions[name]
		request.Topics = append(request.Topics, topic)
	}
	return request, nil
}

func (c *committer) recordCommit(checkpoints []checkpoint) {
	c.dispatcher.Update(func() {
		now := time.Now()
		for _, committed := range checkpoints {
			a := committed.assignment
			a.committedOffset, a.committedVersion, a.committedAt = committed.offsets.Base, committed.version, now
			a.committedEntry = committed.entry
			a.partition.MarkCommitted(committed.version)
		}
	})
}

// adjustCommitInterval doubles interval after a throttled commit, and otherwise
// lowers it slowly to minCommitInterval.
func adjustCommitInterval(interval time.Duration, throttled bool) time.Duration {
	if throttled {
		return min(2*interval, maxCommitInterval)
	}
	return max(interval-interval/32, minCommitInterval)
}

// isThrottlingError includes PolicyViolation, since a hosted service's policy may be a quota.
func isThrottlingError(err error) bool {
	return errors.Is(err, kerr.ThrottlingQuotaExceeded) || errors.Is(err, kerr.PolicyViolation)
}

// isRebalanceError reports whether err results from a change of group membership.
func isRebalanceError(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) ||
		errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, errNotOwner)
}

// isRetriable reports whether a commit that failed with err can succeed if repeated.
func isRetriable(err error) bool {
	brokerErr, isBrokerErr := errors.AsType[*kerr.Error](err)
	return !isBrokerErr || brokerErr.Retriable || brokerErr == kerr.RebalanceInProgress || brokerErr == kerr.IllegalGeneration ||
		isThrottlingError(err) || isMetadataSizeError(err)
}
