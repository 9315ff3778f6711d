package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/stage/scheduler"
)

const (
	// pollTimeout bounds the interval between checks of whether to resume a partition.
	pollTimeout = 20 * time.Millisecond
	// maxPollInterval bounds the time between polls while the scheduler's prefetch is full.
	maxPollInterval = 100 * time.Millisecond
	// minSeekDistance is the fewest finished offsets for which a seek is faster than a read.
	minSeekDistance = 50_000
)

// fetchDemand tells the fetcher when to fetch. It is guarded by the scheduler lock.
type fetchDemand struct {
	scheduler      *scheduler.Scheduler
	creditReceived bool // creditReceived is true once any worker has granted credit.
	// bufferAvailable is notified once the scheduler buffers less than wakeBelowBytes.
	bufferAvailable Signal
	wakeBelowBytes  int64
	refillDue       Signal
}

func (d *fetchDemand) signalIfAvailableLocked() {
	if d.wakeBelowBytes > d.scheduler.BufferedBytes() && !d.scheduler.HasFullPrefetch() {
		d.wakeBelowBytes = 0
		d.bufferAvailable.Notify()
	}
	if d.creditReceived && d.scheduler.TakeRefillSignal() {
		d.refillDue.Notify()
	}
}

// A fetcher moves records from the group client to the scheduler, as buffer space allows.
type fetcher struct {
	config     *Config
	cluster    *kafka.Cluster
	dispatcher Dispatcher
	clients    *clientSet
	partitions *partitionTable
	health     *health
	demand     *fetchDemand
	drainer    *drainer
	terminator *terminator
	sizer      *fetchSizer
	// pollSemaphore is held from a poll until the scheduler has its records. It is a
	// channel because a waiter must acquire it before the next poll does.
	pollSemaphore chan struct{}

	// Only the goroutine of run accesses the remaining fields.
	topicsResumed bool
	paused        map[partitionID]bool      // The client's pauses outlive an assignment.
	retryAt       map[partitionID]time.Time // retryAt holds the partitions that wait for the schema registry.
	polledAt      time.Time
	converter     recordConverter
}

// run fetches until ctx ends.
func (f *fetcher) run(ctx context.Context) {
	f.paused, f.retryAt = map[partitionID]bool{}, map[partitionID]time.Time{}
	for ctx.Err() == nil {
		if !f.updatePausedPartitions() {
			select {
			case <-ctx.Done():
			case <-f.demand.bufferAvailable:
			case <-time.After(pollTimeout):
			}
			continue
		}
		f.pollSemaphore <- struct{}{}
		f.poll(ctx)
		<-f.pollSemaphore
	}
}

// A fetchPlan is the result of one check of the scheduler's buffer.
type fetchPlan struct {
	shouldPoll, creditReceived bool
	pause, resume              map[string][]int32
}

// planFetchLocked decides which partitions to pause and resume, and whether to poll.
//
// Pausing a partition discards what the client has fetched for it. So if every
// partition is full, the fetcher does not poll, which also stops the client's fetches.
func (f *fetcher) planFetchLocked() fetchPlan {
	plan := fetchPlan{creditReceived: f.demand.creditReceived, pause: map[string][]int32{}, resume: map[string][]int32{}}
	recordScheduler, allFull := f.partitions.scheduler, len(f.partitions.assignments) > 0
	maps.DeleteFunc(f.retryAt, func(_ partitionID, at time.Time) bool { return time.Now().After(at) })
	hasFullPrefetch := recordScheduler.HasFullPrefetch()
	for id, a := range f.partitions.assignments {
		hasEnoughRecords := hasFullPrefetch && recordScheduler.HasPrefetchShare(a.partition)
		switch paused := f.paused[id]; {
		case !hasEnoughRecords && f.retryAt[id].IsZero() && recordScheduler.ShouldFetch(a.partition, paused):
			allFull = false
			if paused {
				plan.resume[id.topic] = append(plan.resume[id.topic], id.index)
			}
		case !paused:
			plan.pause[id.topic] = append(plan.pause[id.topic], id.index)
		}
	}
	switch {
	case hasFullPrefetch && (allFull || time.Since(f.polledAt) < maxPollInterval):
		f.demand.wakeBelowBytes = math.MaxInt64
	case allFull:
		f.demand.wakeBelowBytes = recordScheduler.BufferedBytes() - f.config.BufferBytes/64
	default:
		plan.shouldPoll = true // Poll even without partitions, because polls return the group's errors.
	}
	return plan
}

// updatePausedPartitions pauses the partitions that are full, resumes those that have
// buffer space, and reports whether to poll.
func (f *fetcher) updatePausedPartitions() bool {
	var plan fetchPlan
	f.dispatcher.View(func() { plan = f.planFetchLocked() })
	if !plan.shouldPoll {
		return false
	}
	if plan.creditReceived && !f.topicsResumed {
		f.topicsResumed = true
		f.clients.group.ResumeFetchTopics(f.config.Topics...)
	}
	if len(plan.pause) > 0 {
		f.clients.group.PauseFetchPartitions(plan.pause)
		f.setPaused(plan.pause, true)
	}
	if len(plan.resume) > 0 {
		f.clients.group.ResumeFetchPartitions(plan.resume)
		f.setPaused(plan.resume, false)
	}
	return true
}

func (f *fetcher) setPaused(partitions map[string][]int32, paused bool) {
	for topic, indexes := range partitions {
		for _, index := range indexes {
			f.paused[partitionID{topic, index}] = paused
		}
	}
}

func (f *fetcher) poll(ctx context.Context) {
	pollCtx, cancel := context.WithTimeout(ctx, pollTimeout)
	fetches := f.clients.group.PollFetches(pollCtx)
	cancel()
	f.polledAt = time.Now()
	if size, isChanged := f.sizer.updateFetchSize(); isChanged {
		f.clients.group.UpdateFetchMaxBytes(size, max(size/2, 1))
	}
	var partitions []kgo.FetchTopicPartition
	fetches.EachPartition(func(partition kgo.FetchTopicPartition) { partitions = append(partitions, partition) })
	if priorities := f.config.Priorities; len(priorities) > 0 {
		slices.SortStableFunc(partitions, func(a, b kgo.FetchTopicPartition) int { return cmp.Compare(priorities[b.Topic], priorities[a.Topic]) })
	}
	for _, partition := range partitions {
		id := partitionID{partition.Topic, partition.Partition}
		// Once a partition waits, its later records are discarded, and fetched again.
		for records := partition.Records; len(records) > 0 && f.retryAt[id].IsZero(); {
			records = f.addChunk(id, records, partition.LastStableOffset)
		}
		if partition.Err != nil {
			f.handleFetchError(ctx, id, partition.Err)
		} else if len(partition.Records) > 0 {
			f.seekPastFinished(id)
		}
	}
}

// addChunk adds a prefix of fetched, all of one leader epoch, to the scheduler, and
// returns the remainder.
func (f *fetcher) addChunk(id partitionID, fetched []*kgo.Record, endOffset int64) []*kgo.Record {
	a := f.partitions.getAssignment(id)
	if a == nil {
		return nil
	}
	firstOffset, epoch := fetched[0].Offset, fetched[0].LeaderEpoch
	records, nextOffset, remainder, err := f.converter.convertChunk(a, fetched)
	defer clear(records)
	var isTruncated bool
	f.dispatcher.Update(func() {
		if isTruncated = a.observeEpoch(epoch, firstOffset, nextOffset); !isTruncated {
			f.partitions.observeEndOffsetLocked(a, endOffset)
			a.partition.SetEndOffset(a.endOffset)
			f.partitions.scheduler.Add(a.partition, records, nextOffset)
		}
	})
	if isTruncated {
		f.rejoinAfterTruncation(a, firstOffset)
	} else if err != nil {
		f.waitForRegistry(id, kgo.EpochOffset{Epoch: epoch, Offset: nextOffset}, err)
	}
	return remainder
}

// waitForRegistry pauses a partition for registryRetryDelay, and then fetches it from position.
func (f *fetcher) waitForRegistry(id partitionID, position kgo.EpochOffset, err error) {
	f.retryAt[id] = time.Now().Add(registryRetryDelay)
	f.clients.group.SetOffsets(map[string]map[int32]kgo.EpochOffset{id.topic: {id.index: position}})
	if err = fmt.Errorf("fetching %s: %w", id, err); f.health.recordError(fetchErrors, err) {
		f.config.SampledLog.Warn("a partition waits for the schema registry; retrying", zap.Error(err))
	}
}

// seekPastFinished skips a long run of offsets that the previous owner has finished or
// deferred. Otherwise a record that has long been blocked would delay new records until
// all the offsets in between had been read.
func (f *fetcher) seekPastFinished(id partitionID) {
	_, leaderEpoch, _ := f.clients.group.PartitionLeader(id.topic, id.index)
	target := kgo.EpochOffset{Offset: -1}
	var a *Assignment
	f.dispatcher.View(func() {
		// After a leader change, only reading every offset would reveal a truncation.
		if a = f.partitions.assignments[id]; a != nil && a.validatedEpoch == leaderEpoch {
			if offset := a.partition.GetNextRequiredOffset(); offset-a.partition.NextOffset() >= minSeekDistance {
				target = kgo.EpochOffset{Epoch: a.getLeaderEpoch(offset), Offset: offset}
			}
		}
	})
	if target.Offset >= 0 {
		f.dispatcher.Update(func() { f.partitions.scheduler.Add(a.partition, nil, target.Offset) })
		f.clients.group.SetOffsets(map[string]map[int32]kgo.EpochOffset{id.topic: {id.index: target}})
	}
}

// handleFetchError handles an error from a poll. id is zero for a group error.
func (f *fetcher) handleFetchError(ctx context.Context, id partitionID, err error) {
	var dataLoss *kgo.ErrDataLoss
	switch {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled), errors.Is(err, errDecompressBudgetExceeded):
	case errors.Is(err, kerr.FencedInstanceID):
		f.terminator.abortIfFenced(err)
	case isRebalanceError(err):
	case errors.Is(err, kerr.OffsetOutOfRange):
		if err := f.seekToLogStart(ctx, id); err != nil {
			f.partitions.dropIf(func(a *Assignment) bool { return a.id == id })
			f.terminator.requestRejoin(err)
		}
	case errors.As(err, &dataLoss):
		if a := f.partitions.getAssignment(id); a != nil {
			f.rejoinAfterTruncation(a, dataLoss.ResetTo)
		} else {
			f.terminator.requestRejoin(err)
		}
	default:
		// The client reports an oversized batch once, and stops fetching the partition.
		_, isPermanent := errors.AsType[*kgo.ErrDecompressTooLarge](err)
		if err = f.cluster.ExplainGroupError(err); id.topic != "" {
			err = fmt.Errorf("fetching %s: %w", id, err)
		}
		if f.health.recordError(fetchErrors, err) {
			f.config.SampledLog.Warn("cannot fetch records or join the consumer group", zap.Error(err))
		}
		if isPermanent {
			f.health.markPermanent(fetchErrors)
		}
	}
}

// seekToLogStart moves a partition whose fetch offset retention has deleted to its log
// start offset. It returns an error if the fetch offset is past the log's end instead.
func (f *fetcher) seekToLogStart(ctx context.Context, id partitionID) error {
	logStart, err := f.clients.fetchLogStart(ctx, id)
	if err != nil {
		return err
	}
	f.dispatcher.Update(func() {
		if a := f.partitions.assignments[id]; a != nil && a.partition.NextOffset() >= logStart {
			err = fmt.Errorf("the log of %s now ends before fetch offset %d", id, a.partition.NextOffset())
		} else if a != nil {
			f.partitions.skipDeletedLocked(a, logStart)
		}
	})
	if err == nil {
		f.clients.group.SetOffsets(map[string]map[int32]kgo.EpochOffset{id.topic: {id.index: {Epoch: -1, Offset: logStart}}})
	}
	return err
}
