package producer

import (
	"context"
	"sort"
	"time"

	"github.com/weirbridge/weir/internal/kafka"
)

// A Schedule defines the produce rate over time. The zero value has no rate limit.
type Schedule struct {
	Rate float64 // Rate is in records per second.

	// The rate changes linearly to FinalRate over RampDuration, and is then constant.
	FinalRate    float64
	RampDuration time.Duration

	// BurstSize extra records are due at the start, and every BurstInterval if that is
	// set.
	BurstSize     int64
	BurstInterval time.Duration
}

// countDueRecords returns the total number of records allowed after elapsed. It is
// non-decreasing in elapsed.
func (s Schedule) countDueRecords(elapsed time.Duration) float64 {
	recordCount := 1 + s.Rate*elapsed.Seconds()
	if s.RampDuration > 0 {
		rampSeconds := min(elapsed, s.RampDuration).Seconds()
		rateChange := s.FinalRate - s.Rate
		recordCount += rateChange * (rampSeconds*rampSeconds/(2*s.RampDuration.Seconds()) + elapsed.Seconds() - rampSeconds)
	}
	burstCount := 1.0
	if s.BurstInterval > 0 {
		burstCount += float64(elapsed / s.BurstInterval)
	}
	return recordCount + burstCount*float64(s.BurstSize)
}

// A rateLimiter enforces a Schedule. It compares cumulative counts, so that timer
// resolution doesn't reduce a high rate.
type rateLimiter struct {
	schedule                  Schedule
	startTime, lastRecordTime time.Time
	recordCount               float64
}

// maxRecordGap is the longest interval between records that is caught up afterwards. A
// longer one shifts startTime by its length, so that no burst follows a stall.
const maxRecordGap = 100 * time.Millisecond

// waitForNextRecord blocks until one more record is due.
func (l *rateLimiter) waitForNextRecord(ctx context.Context) error {
	if l.schedule.Rate == 0 {
		return nil
	}
	now := time.Now()
	if l.startTime.IsZero() {
		l.startTime = now
	} else if gap := now.Sub(l.lastRecordTime); gap > maxRecordGap {
		l.startTime = l.startTime.Add(gap)
	}
	l.recordCount++
	for elapsed := now.Sub(l.startTime); l.schedule.countDueRecords(elapsed) < l.recordCount; elapsed = now.Sub(l.startTime) {
		const maxDelayMillis = 60_000
		delayMillis := sort.Search(maxDelayMillis, func(ms int) bool {
			return l.schedule.countDueRecords(elapsed+time.Duration(ms)*time.Millisecond) >= l.recordCount
		})
		if !kafka.Sleep(ctx, time.Duration(delayMillis)*time.Millisecond) {
			return ctx.Err()
		}
		now = time.Now()
	}
	l.lastRecordTime = now
	return nil
}
