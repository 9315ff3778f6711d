package consumer

import (
	"cmp"
	"errors"
	"time"

	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/scheduler"
)

// A Snapshot is the consumer's part of the status report.
type Snapshot struct {
	Stopping bool
	// Rebalancing is also true while the lease does not allow dispatch.
	Rebalancing bool
	// KafkaError says why Kafka cannot be used, and GroupError why assigned partitions
	// cannot start. Remedy applies to KafkaError, or if that is empty to GroupError.
	KafkaError, GroupError, Remedy string
	// RegistryError says why a partition waits for the schema registry.
	RegistryError string

	Partitions          []PartitionSnapshot
	GroupPartitionCount int
	// UnassignedLag is the lag of the group's partitions that this stage does not own.
	UnassignedLag int64
	// Standbys are the other stages that have no partition.
	Standbys []groupstate.Summary

	ArrivedCount, MissedCount, CommitErrorCount int64

	// ThrottledCommitInterval is 0 unless the broker's throttling has raised the interval.
	ThrottledCommitInterval time.Duration
	// MaxMetadataLength applies only if IsMetadataLimitLowered is true.
	MaxMetadataLength      int
	IsMetadataLimitLowered bool
	// OmitsGroupState is true if that limit leaves no space for the claim and the controls.
	OmitsGroupState bool
}

// A PartitionSnapshot describes one assignment.
type PartitionSnapshot struct {
	Partition                  *scheduler.Partition
	EndOffset, CommittedOffset int64
	HasSizeRetention           bool
}

// GetSnapshotLocked returns the consumer's state at now.
func (c *Consumer) GetSnapshotLocked(now time.Time) Snapshot {
	health := c.health.getState()
	snapshot := Snapshot{
		Stopping: c.group.stopping, Rebalancing: c.group.rebalancing || !c.lease.allowsDispatch(now) || !c.exchange.member.HasObserved(),
		Standbys: c.exchange.standbys, OmitsGroupState: c.metadataLimit.omitsGroupState.Load(),
		GroupPartitionCount: health.groupPartitionCount,
		ArrivedCount:        c.partitions.arrivedCount, MissedCount: c.partitions.missedCount, CommitErrorCount: c.health.commitErrorCount.Load(),
	}
	snapshot.GroupError, snapshot.Remedy = health.errors[offsetFetchErrors].describeError(now)
	for _, category := range []errorCategory{brokerErrors, fetchErrors, refillErrors, commitErrors} {
		text, remedy := health.errors[category].describeError(now)
		if _, ok := errors.AsType[registryError](health.errors[category].err); ok {
			snapshot.RegistryError = cmp.Or(snapshot.RegistryError, text)
		} else if text != "" {
			snapshot.KafkaError, snapshot.Remedy = text, remedy
			break
		}
	}
	for _, a := range c.partitions.assignments {
		snapshot.Partitions = append(snapshot.Partitions, PartitionSnapshot{a.partition, a.endOffset, a.committedOffset, a.hasSizeRetention})
	}
	if len(snapshot.Partitions) < health.groupPartitionCount {
		snapshot.UnassignedLag = health.unassignedLag
	}
	if c.group.active && health.commitInterval > minCommitInterval {
		snapshot.ThrottledCommitInterval = health.commitInterval
	}
	snapshot.MaxMetadataLength, snapshot.IsMetadataLimitLowered = c.metadataLimit.getMaxLength()
	return snapshot
}
