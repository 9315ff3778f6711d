package consumer

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

// exchangeInterval is the shortest time between two reads of the group's commits.
const exchangeInterval = 100 * time.Millisecond

// exchangeState is the part of the exchange that outlives a session. The scheduler lock guards
// it, except waiterCount and announcement.
type exchangeState struct {
	member *groupstate.Member
	// waiterCount counts the calls of ChangeControls in progress.
	waiterCount atomic.Int32

	// unassignedEnds holds the end offsets of the partitions that this stage does not own.
	unassignedEnds map[partitionID]int64
	standbys       []groupstate.Summary
	announcement   atomic.Pointer[groupstate.Entry]
}

// An exchanger reads the state that the group's other stages have committed. The committer
// writes this stage's.
type exchanger struct {
	*exchangeState
	config     *Config
	dispatcher Dispatcher
	clients    *clientSet
	topics     *sourceTopics
	partitions *partitionTable
	health     *health
}

// run polls the group's commits until ctx ends.
func (e *exchanger) run(ctx context.Context) {
	for ticks := time.Tick(exchangeInterval); ; {
		var isDue bool
		e.dispatcher.View(func() {
			ownsAll := len(e.partitions.assignments) >= e.health.getState().groupPartitionCount
			isDue = e.waiterCount.Load() > 0 || e.member.IsObservationDue(time.Now(), ownsAll)
		})
		if isDue {
			// The monitor and the group client report the causes of this error in the status.
			if err := e.observeCommits(ctx); err != nil && ctx.Err() == nil {
				e.config.Log.Debug("cannot read the group's commits", zap.Error(err))
				kafka.Sleep(ctx, monitorInterval)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (e *exchanger) observeCommits(ctx context.Context) error {
	ctx, cancel := e.clients.withTimeout(ctx, requestTimeout)
	defer cancel()
	requestedAt := time.Now()
	responses, err := e.clients.fetchGroupOffsets(ctx, e.config.Group)
	if err = errors.Join(err, responses.Error()); err != nil {
		return err
	}

	var endOffsets map[partitionID]int64 // The monitor replaces this map, and never modifies it.
	e.dispatcher.View(func() { endOffsets = e.unassignedEnds })
	var ids []partitionID
	var commits []groupstate.Commit
	responses.Each(func(response kadm.OffsetResponse) {
		id := partitionID{response.Topic, response.Partition}
		commit := groupstate.Commit{Entry: decodeGroupEntry(response.Metadata), Partition: groupstate.Partition{Topic: id.topic, Index: id.index}}
		if endOffset, found := endOffsets[id]; found && response.At >= 0 {
			offsets, _ := offsetmap.Decode(response.Metadata, e.topics.byName[id.topic].ID, response.At) // On an error, the map starts at response.At.
			commit.Lag = offsets.CountUnfinished(endOffset)
		}
		ids, commits = append(ids, id), append(commits, commit)
	})

	e.dispatcher.Update(func() {
		var unassignedLag int64
		for i, id := range ids {
			if a := e.partitions.assignments[id]; a == nil {
				unassignedLag += commits[i].Lag
			} else {
				commits[i].IsOwned = !a.isReleased
			}
		}
		e.health.update(func(s *healthState) { s.unassignedLag = unassignedLag })
		e.member.Observe(commits, e.partitions.countOwnedLocked(), requestedAt, time.Now())
	})
	return nil
}

func decodeGroupEntry(metadata string) groupstate.Entry {
	return groupstate.DecodeEntry(offsetmap.DecodeSections(metadata))
}

// countOwnedLocked counts the assignments whose commits carry this stage's claim.
func (t *partitionTable) countOwnedLocked() (count int) {
	for _, a := range t.assignments {
		if !a.isReleased {
			count++
		}
	}
	return count
}

// findSummaryAssignmentLocked returns the assignment whose commits carry the stage's summary, or nil.
func (t *partitionTable) findSummaryAssignmentLocked() (lowest *Assignment) {
	for id, a := range t.assignments {
		if !a.isReleased && (lowest == nil || id.topic < lowest.id.topic || id.topic == lowest.id.topic && id.index < lowest.id.index) {
			lowest = a
		}
	}
	return lowest
}

// OwnsPartitionsLocked reports whether the stage has a partition with which to commit its claim.
func (c *Consumer) OwnsPartitionsLocked() bool { return c.partitions.countOwnedLocked() > 0 }

// ChangeControls returns these errors if its context ends.
var (
	ErrControlsUnchanged = errors.New("the stage cannot read the group's commits from Kafka, so the group's controls are unchanged")
	ErrNotCommitted      = errors.New("the change is not committed yet, so it may apply only to this stage, and not survive a restart; " +
		"the stage keeps retrying, and its status shows any problem with Kafka")
)

// ChangeControls applies a valid change to the group, and returns nil once it has read the change
// from a commit.
func (c *Consumer) ChangeControls(ctx context.Context, change groupstate.Change) error {
	state := c.exchange
	state.waiterCount.Add(1)
	defer state.waiterCount.Add(-1)
	waitUntil := func(condition func() bool) (isMet bool) {
		for ; !isMet && ctx.Err() == nil; kafka.Sleep(ctx, exchangeInterval/5) {
			c.dispatcher.View(func() { isMet = condition() })
		}
		return isMet
	}

	if startedAt := time.Now(); !waitUntil(func() bool { return state.member.HasObservedAfter(startedAt) }) {
		return ErrControlsUnchanged
	}
	var proposal groupstate.Controls
	c.dispatcher.Update(func() { proposal = state.member.Propose(change) })
	var err error
	if !waitUntil(func() (isCommitted bool) {
		isCommitted, err = state.member.IsCommitted(proposal)
		return isCommitted || err != nil
	}) {
		return ErrNotCommitted
	}
	return err
}
