package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// refillRetryDelay is how long a partition's refills pause after an error.
const refillRetryDelay = 250 * time.Millisecond

// A refiller reads deferred records again, when the scheduler has buffer space for them.
type refiller struct {
	dispatcher Dispatcher
	clients    *clientSet
	partitions *partitionTable
	health     *health
	demand     *fetchDemand
	terminator *terminator
	reader     *logReader
	converter  recordConverter
}

// run refills until ctx ends. The scheduler repeats its signal while it has cursors, which
// also retries a failed read.
func (r *refiller) run(ctx context.Context) {
	defer r.reader.close()
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.demand.refillDue:
		}
		for r.refillPartitions(ctx) {
		}
	}
}

// refillPartitions does one read for each partition that needs it, and reports whether any did.
func (r *refiller) refillPartitions(ctx context.Context) bool {
	offsets := map[*Assignment]int64{}
	r.dispatcher.View(func() {
		now := time.Now()
		for _, a := range r.partitions.assignments {
			if now.Before(a.refillRetryAt) {
				continue
			}
			if offset, isNeeded := r.partitions.scheduler.PlanRefill(a.partition); isNeeded {
				offsets[a] = offset
			}
		}
	})
	for a, offset := range offsets {
		err := r.refillPartition(ctx, a, offset)
		if ctx.Err() != nil {
			return false
		}
		if err == nil {
			continue
		}
		r.dispatcher.View(func() { a.refillRetryAt = time.Now().Add(refillRetryDelay) })
		if !errors.Is(err, errEmptyResponse) {
			r.health.recordAndLogError(refillErrors, "cannot read deferred records; retrying", fmt.Errorf("fetching %s: %w", a.id, err))
		}
	}
	return len(offsets) > 0
}

func (r *refiller) refillPartition(ctx context.Context, a *Assignment, offset int64) error {
	fetched, endOffset, err := r.reader.read(ctx, a.id, offset)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		return r.skipToLogStart(ctx, a, offset)
	}
	if err != nil {
		return err
	}
	for offset < endOffset {
		if offset, fetched, err = r.refillChunk(a, fetched, offset, endOffset); errors.Is(err, errLogTruncated) {
			r.rejoinToLocateTruncation(a)
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

var (
	errLogTruncated  = errors.New("the log was truncated")
	errTenantUnknown = registryError{errors.New("a deferred record can no longer be decoded, so its tenant is unknown; restore its schema, or restart without --fair-by")}
)

// refillChunk passes a prefix of fetched, which holds the records in [offset, endOffset),
// to the scheduler. nextOffset is endOffset if no cursor needs the remainder.
func (r *refiller) refillChunk(a *Assignment, fetched []*kgo.Record, offset, endOffset int64) (nextOffset int64, remainder []*kgo.Record, err error) {
	if len(fetched) == 0 {
		r.dispatcher.Update(func() { r.partitions.scheduler.Refill(a.partition, nil, offset, endOffset) })
		return endOffset, nil, nil
	}
	firstOffset, epoch := fetched[0].Offset, fetched[0].LeaderEpoch
	records, nextOffset, remainder, err := r.converter.convertChunk(a, fetched)
	defer clear(records)
	r.dispatcher.Update(func() {
		switch recordScheduler := r.partitions.scheduler; {
		case a.isEpochUnexpected(epoch, firstOffset):
			err = errLogTruncated
		case !recordScheduler.Refill(a.partition, records, offset, nextOffset):
			err = errTenantUnknown
		case !recordScheduler.NeedsRefillFrom(a.partition, nextOffset, endOffset):
			nextOffset = endOffset
		}
	})
	return nextOffset, remainder, err
}

// skipToLogStart handles a deferred offset that is no longer in the log.
func (r *refiller) skipToLogStart(ctx context.Context, a *Assignment, offset int64) error {
	logStart, err := r.clients.fetchLogStart(ctx, a.id)
	if err != nil {
		return err
	}
	if logStart <= offset {
		r.rejoinToLocateTruncation(a)
		return nil
	}
	r.dispatcher.Update(func() {
		lagBefore := a.partition.Lag(0)
		r.partitions.scheduler.SkipDeletedDeferred(a.partition, logStart)
		r.partitions.reportMissedLocked(a, lagBefore-a.partition.Lag(0), offset, logStart)
	})
	return nil
}
