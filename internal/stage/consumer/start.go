package consumer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/stage/scheduler"
)

// A startPolicy chooses the offset at which a newly assigned partition starts.
// startAtEnd and initialTopics are set once, before the first assignment.
type startPolicy struct {
	config *Config
	// startAtEnd holds the topics to which Config.FromLatest applies.
	startAtEnd map[string]bool
	// initialTopics describes the source topics as of the first session.
	initialTopics map[string]kafka.Topic
	// missingTopics holds the names of the source topics that the stage has found missing.
	missingTopics sync.Map
}

// A partitionStart is the broker's state for a newly assigned partition.
type partitionStart struct {
	id    partitionID
	topic kafka.Topic
	// commit.Offset is negative if the group has no commit for the partition.
	commit   kgo.EpochOffset
	metadata string
	bounds   logBounds
}

// findTopicsWithoutCommits sets startAtEnd, once. It must precede the first join.
// After that, the commits of stages that started at the same time are
// indistinguishable from those of an earlier run.
func (p *startPolicy) findTopicsWithoutCommits(ctx context.Context, clients *clientSet, health *health) error {
	for p.config.FromLatest && p.startAtEnd == nil && ctx.Err() == nil {
		commits, err := clients.fetchGroupOffsets(ctx, p.config.Group)
		if err != nil {
			health.recordAndLogError(fetchErrors, "cannot read the group's offsets", err)
			kafka.Sleep(ctx, monitorInterval)
			continue
		}
		p.startAtEnd = map[string]bool{}
		for _, topic := range p.config.Topics {
			p.startAtEnd[topic] = true
		}
		commits.Each(func(commit kadm.OffsetResponse) {
			if commit.At >= 0 {
				delete(p.startAtEnd, commit.Topic)
			}
		})
	}
	return ctx.Err()
}

// setInitialTopics stores initialTopics. It has no effect after its first call.
func (p *startPolicy) setInitialTopics(topics map[string]kafka.Topic) {
	if p.initialTopics == nil {
		p.initialTopics = topics
	}
}

func (p *startPolicy) markMissing(topic string) { p.missingTopics.Store(topic, true) }

// existedAtStartup is false for a partition that was added, or a topic that was created
// or recreated, while this stage was running.
func (p *startPolicy) existedAtStartup(topic kafka.Topic, index int32) bool {
	initial := p.initialTopics[topic.Name]
	_, wasMissing := p.missingTopics.Load(topic.Name)
	return !wasMissing && initial.ID == topic.ID && int(index) < initial.Partitions
}

// hasOtherTenantScheme reports whether stored has tenant cursors that this stage cannot evaluate.
func (p *startPolicy) hasOtherTenantScheme(stored offsetmap.Map) bool {
	return stored.Scheme != 0 && stored.Scheme != p.config.Evaluator.GetTenantScheme()
}

// checkTenantScheme returns an error if starting from commit would write results again despite
// Config.ExactlyOnce.
func (p *startPolicy) checkTenantScheme(id partitionID, topic kafka.Topic, commit kgo.EpochOffset, metadata string) error {
	if !p.config.ExactlyOnce {
		return nil
	}
	if stored, err := offsetmap.Decode(metadata, topic.ID, commit.Offset); err == nil && p.hasOtherTenantScheme(stored) {
		return fmt.Errorf("%s has a tenant backlog under another --fair-by or --order, so this stage would write duplicate results; "+
			"run the previous flags until weir_stage_key_cursors is 0, or accept duplicates by running without --exactly-once", id)
	}
	return nil
}

// newAssignment adds a partition to recordScheduler. The scheduler lock must be held.
func (p *startPolicy) newAssignment(start partitionStart, recordScheduler *scheduler.Scheduler) *Assignment {
	commit, bounds := start.commit, start.bounds
	offsets, truncated := p.getInitialOffsets(start)
	source := scheduler.Source{
		Topic: start.id.topic, Index: start.id.index,
		IdempotencyPrefix: formatIdempotencyPrefix(p.config.Group, start.topic, start.id.index, offsets.Truncation.Count),
		OrderByKey:        p.config.OrderByKey,
	}
	if retentionMs := start.topic.RetentionMs; retentionMs > 0 && retentionMs <= time.Duration(math.MaxInt64).Milliseconds() {
		source.Retention = time.Duration(retentionMs) * time.Millisecond
	}
	if commit.Offset >= 0 {
		source.RedeliveryEnd = bounds.lastStable
	}
	resumesAtCommit := offsets.Base == commit.Offset
	a := &Assignment{
		id: start.id, partition: recordScheduler.Assign(source, offsets), isStartEstimated: bounds.isEstimated && !resumesAtCommit,
		endOffset: bounds.lastStable, committedOffset: offsets.Base, truncation: offsets.Truncation, inheritedTruncation: offsets.Truncation,
		epoch: bounds.leaderEpoch, epochEnd: offsets.End, validatedEpoch: bounds.leaderEpoch,
		hasSizeRetention: start.topic.ConfigsKnown && start.topic.RetentionBytes >= 0,
	}
	// The commit's epoch is exact if the log still has every offset of the commit's map.
	if resumesAtCommit && commit.Epoch >= 0 && (bounds.isEstimated || bounds.commitEpochEnd >= offsets.End && !truncated) {
		a.epoch = commit.Epoch
	}
	// A zero committedAt forces a commit. A new group needs one, or a restart would
	// choose its start offset again. A commit without an epoch is replaced too, so
	// that a truncation can be detected.
	if resumesAtCommit && a.epoch == commit.Epoch && !truncated || bounds.isEstimated {
		a.committedAt = time.Now()
	}
	return a
}

// getInitialOffsets returns the offset map to start from, and whether the log was
// truncated after the commit.
func (p *startPolicy) getInitialOffsets(start partitionStart) (offsets offsetmap.Map, truncated bool) {
	committed, bounds, log := start.commit.Offset, start.bounds, p.config.Log
	if committed < 0 {
		if p.startAtEnd[start.id.topic] && p.existedAtStartup(start.topic, start.id.index) {
			return offsetmap.At(bounds.lastStable), false
		}
		return offsetmap.At(bounds.start), false
	}

	partitionField := zap.Stringer("partition", start.id)
	stored, err := offsetmap.Decode(start.metadata, start.topic.ID, committed)
	switch {
	case errors.Is(err, offsetmap.ErrTopicMismatch):
		log.Warn("the topic has been recreated; starting from its first record", partitionField)
		return offsetmap.At(bounds.start), false
	case bounds.commitEpochEnd >= 0 && bounds.commitEpochEnd < stored.End:
		logTruncation(log, start.id, bounds.commitEpochEnd)
		stored.Truncation = stored.Truncation.Next(bounds.commitEpochEnd)
		return stored.Truncate(bounds.commitEpochEnd), true
	case stored.End > bounds.end && committed <= bounds.end:
		log.Warn("the log is shorter than the commit's offset map; starting from the committed offset", partitionField)
		stored.Truncation = stored.Truncation.Next(committed)
		return stored.Truncate(committed), true
	case committed > bounds.end:
		log.Warn("the committed offset is past the end of the log; starting from its first record",
			partitionField, zap.Int64("committed", committed), zap.Int64("end", bounds.end))
		stored.Truncation = stored.Truncation.Next(bounds.start)
		return stored.Truncate(bounds.start), true
	case p.hasOtherTenantScheme(stored):
		log.Warn("the commit was made with another --fair-by or --order; finished records past its oldest tenant backlog will be repeated", partitionField)
	case err != nil && start.metadata != "":
		p.config.SampledLog.Warn("ignoring a commit's metadata; starting from the committed offset", partitionField, zap.String("cause", err.Error()))
	}
	return stored, false
}
