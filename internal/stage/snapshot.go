package stage

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/consumer"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/status"
)

// maxStatusKeyBytes bounds each record key in a status report.
const maxStatusKeyBytes = 256

// Snapshot returns the stage's state. It does not advance the scheduler.
func (s *stage) Snapshot() (snapshot status.Snapshot) {
	s.dispatcher.View(func() { snapshot = s.getSnapshotLocked(time.Now()) })
	return snapshot
}

func (s *stage) getSnapshotLocked(now time.Time) status.Snapshot {
	d, consumerState := s.dispatcher, s.consumer.GetSnapshotLocked(now)
	d.scheduler.SetTime(now)
	inspector := s.newInspector()

	snapshot := status.Snapshot{
		Snapshot: inspector.GetSnapshot(),
		At:       now, Group: s.config.Group, Topics: s.config.Topics, DeadLetter: s.config.getDeadLetterTopics(),
		Sink: s.config.Sink, StageWrites: s.config.Sink != "", ExactlyOnce: s.config.ExactlyOnce, OnFailure: string(s.config.OnFailure),
		Paused: d.paused || d.group.isPausedLocked(), Controls: d.group.describeControlsLocked(d.paused),
		Stopping: consumerState.Stopping, Rebalancing: consumerState.Rebalancing,
		KafkaError: consumerState.KafkaError, GroupError: consumerState.GroupError, KafkaRemedy: consumerState.Remedy, RegistryError: consumerState.RegistryError,
		Warnings:        slices.Concat(s.output.retentionWarnings, formatKafkaWarnings(consumerState, s.consumer.Latency()), s.consumer.ListExpressionWarnings(now)),
		GroupPartitions: consumerState.GroupPartitionCount,
		Calls:           s.workers.callDurations, DeadLetters: slices.Clone(d.deadLetters.recent),
		Writes: status.Writes{Unwritten: d.writes.getWriteCount(), Wait: d.writes.getOldestAge(now), Full: d.writes.isFull(now)},
	}
	if s.output.writer != nil && snapshot.Writes.Unwritten > 0 {
		snapshot.Writes.Error = s.output.writer.LastError()
	}
	if s.consumer.Latency().IsHigh() {
		snapshot.LatencyAllowance = d.writes.getLatencyAllowance()
	}
	if s.config.Order == OrderPartition && snapshot.Longest != nil {
		snapshot.Longest.Key = nil // The queue holds all keys of the partition.
	}
	totals := &snapshot.Totals
	totals.Arrived, totals.Missed = consumerState.ArrivedCount, consumerState.MissedCount
	totals.DeadLettered, totals.CommitErrors = d.deadLetters.totalCount, consumerState.CommitErrorCount

	var cursorWarnings cursorWarnings
	for _, assigned := range consumerState.Partitions {
		partition := inspector.Partition(assigned.Partition, assigned.EndOffset)
		partition.Committed = assigned.CommittedOffset
		snapshot.Lag += partition.Lag
		snapshot.Partitions = append(snapshot.Partitions, partition)
		cursorWarnings.add(assigned, &partition, now)
	}
	snapshot.Warnings = append(snapshot.Warnings, cursorWarnings.format()...)
	if w := snapshot.Held.Expiring; w != nil {
		snapshot.Warnings = append(snapshot.Warnings, fmt.Sprintf("Retention can delete the held record %s in %s, and it is dead-lettered shortly before that. "+
			"Retry it, or raise the topic's retention.ms and restart the stage.",
			record.Position{Topic: w.Topic, Partition: w.Partition, Offset: w.Offset}, status.FormatDuration(max(snapshot.Held.ExpiresAt.Sub(now), 0))))
	}
	snapshot.GroupLag = snapshot.Lag + consumerState.UnassignedLag
	snapshot.Stages = d.group.listStagesLocked(d, &snapshot, consumerState.Standbys)
	slices.SortFunc(snapshot.Partitions, comparePartitions)

	var subscribed []*workerConn
	for _, conn := range d.connections {
		if conn.subscription != nil {
			subscribed = append(subscribed, conn)
		}
	}
	slices.SortFunc(subscribed, func(a, b *workerConn) int { return a.connectedAt.Compare(b.connectedAt) })
	for _, conn := range subscribed {
		snapshot.Sink = cmp.Or(snapshot.Sink, conn.subscription.Sink)
		snapshot.Workers, snapshot.WorkerCalls = append(snapshot.Workers, conn.getStatusLocked(inspector)), append(snapshot.WorkerCalls, conn.callDurations)
	}
	return snapshot
}

func comparePartitions(a, b status.Partition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

func formatKafkaWarnings(state consumer.Snapshot, latency *consumer.BrokerLatency) (warnings []string) {
	if latency.IsHigh() {
		warnings = append(warnings, fmt.Sprintf("Kafka is slow: each response takes %s or more. Check the brokers' load and the network.", status.FormatDuration(latency.Estimate())))
	}
	if state.ThrottledCommitInterval > 0 {
		warnings = append(warnings, fmt.Sprintf("Kafka throttles offset commits, so the stage commits every %s.", status.FormatDuration(state.ThrottledCommitInterval)))
	}
	if state.IsMetadataLimitLowered {
		warnings = append(warnings, fmt.Sprintf("Commit metadata is limited to %d bytes, so fewer records can overtake an unfinished one. Raise the broker's offset.metadata.max.bytes to 4096, and restart the stage.", state.MaxMetadataLength))
	}
	if state.OmitsGroupState {
		warnings = append(warnings, "Commit metadata has no space for the group's state. Only `processor1 pause --stage-only` works, and under a group limit no record is sent.")
	}
	return warnings
}

func (c *workerConn) getStatusLocked(inspector scheduler.Inspector) status.Worker {
	worker := inspector.Worker(c.worker)
	worker.Address, worker.Since, worker.KeepaliveAge = c.peer.Address().String(), c.connectedAt, c.peer.GetKeepaliveAge()
	if vitals := c.vitals; vitals != nil {
		worker.Limit, worker.Running = min(int(vitals.Limit), worker.Slots), min(int(vitals.Running), worker.Slots)
		worker.Error = cmp.Or(vitals.HandlerError, worker.Error)
		worker.Writes = status.Writes{
			Unwritten: int(vitals.Unwritten), Wait: time.Duration(vitals.SinkWaitMs) * time.Millisecond, Error: vitals.SinkError, Full: vitals.SinkFull,
		}
	}
	return worker
}

func copyKeyPrefix(key []byte) []byte { return slices.Clone(key[:min(len(key), maxStatusKeyBytes)]) }
