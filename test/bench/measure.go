package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/test/bench/work"
)

const (
	rateWindow    = 2 * time.Second
	latencyWindow = 2 * time.Second
	warmUpCalls   = 1000

	// The rate is measured between these fractions of the backlog. Near its end, a contender has
	// stopped fetching and some partitions are exhausted.
	maxStartFraction, maxEndFraction = 0.2, 0.9
)

var errShortBacklog = errors.New("the backlog was exhausted before the measurement ended; raise --scale")

// measureEfficiency warms up a contender, produces the whole backlog in one write, and compares
// the makespan with computeMinDuration.
func measureEfficiency(ctx context.Context, r *run) (sample, error) {
	if err := r.startWithEmptySource(ctx); err != nil {
		return nil, err
	}
	l := r.load
	from, loadedAt, err := r.warmUpAndLoad(ctx, l)
	if err != nil {
		return nil, err
	}
	totalCount := from.resultCount + l.recordCount
	to, err := r.waitForResults(ctx, totalCount)
	if err != nil {
		return nil, err
	}

	s := computeRates(from, to)
	audit, err := r.stopAndAudit(ctx, s, totalCount)
	if err != nil {
		return nil, err
	}
	calls := slices.DeleteFunc(audit.calls, func(c call) bool { return c.start < time.Duration(from.timestamp.UnixNano()) })
	if len(calls) != l.recordCount {
		return nil, fmt.Errorf("%d results have a handler timestamp, expected %d", len(calls), l.recordCount)
	}
	duration := computeMakespan(calls, time.Duration(loadedAt.UnixNano())).Seconds()
	s[efficiency], s[rate] = 100*computeMinDuration(calls, r.slots).Seconds()/duration, float64(len(calls))/duration
	return s, nil
}

// warmUpAndLoad warms up the contender, and then produces backlog in one write. It returns the
// reading before that write, and the time at which the write was acknowledged.
func (r *run) warmUpAndLoad(ctx context.Context, backlog load) (before reading, loadedAt time.Time, err error) {
	loader, err := r.broker.newLoader(r.source, kgo.ProducerLinger(time.Minute)) // The long linger makes each write one request.
	if err != nil {
		return before, loadedAt, err
	}
	defer loader.Close()

	// Calls with no delay warm up the code on all keys. Calls with the load's delay then open the
	// connections.
	g := newGenerator(r.load)
	g.delay = delay{}
	for _, n := range []int{warmUpCalls, 2 * r.slots} {
		if err := loader.write(ctx, g, n); err != nil {
			return before, loadedAt, err
		}
		if before, err = r.waitForResults(ctx, g.generatedCount); err != nil {
			return before, loadedAt, err
		}
		g.load = backlog
	}
	err = loader.write(ctx, g, backlog.recordCount)
	return before, time.Now(), err
}

// waitForWarmUp returns once the contender has joined its group and warmed up.
func (r *run) waitForWarmUp(ctx context.Context) (reading, error) {
	first, err := r.waitForResults(ctx, 1)
	if err != nil {
		return first, err
	}
	return r.waitUntil(ctx, func(now reading) bool {
		return now.timestamp.Sub(first.timestamp) >= r.scaleDuration(r.warmUp) || r.hasReachedFraction(now, maxStartFraction)
	})
}

func (r *run) hasReachedFraction(now reading, fraction float64) bool {
	return float64(now.resultCount) >= fraction*float64(r.load.recordCount)
}

// measureRate measures an interval in the middle of a preloaded backlog.
func measureRate(ctx context.Context, r *run) (sample, error) {
	if err := r.startWithBacklog(ctx); err != nil {
		return nil, err
	}
	s, err := r.measureRateWindow(ctx)
	if err != nil {
		return nil, err
	}
	_, err = r.stopAndAudit(ctx, s, 0)
	return s, err
}

// measureRateWindow measures an interval that starts and ends just after the sink has grown, so
// that large batches are counted in full.
func (r *run) measureRateWindow(ctx context.Context) (sample, error) {
	afterWarmUp, err := r.waitForWarmUp(ctx)
	if err != nil {
		return nil, err
	}
	from, err := r.waitForResults(ctx, min(afterWarmUp.resultCount+1, r.load.recordCount))
	if err != nil {
		return nil, err
	}
	to := from
	if _, err = r.waitUntil(ctx, func(now reading) bool {
		if r.hasReachedFraction(now, maxEndFraction) {
			return true
		}
		if now.resultCount > to.resultCount {
			to = now
		}
		return to.timestamp.Sub(from.timestamp) >= r.scaleDuration(rateWindow)
	}); err != nil {
		return nil, err
	}
	if to.timestamp.Sub(from.timestamp) < pollInterval {
		return nil, errShortBacklog
	}
	return computeRates(from, to), nil
}

// measureLatency measures the time from each record's scheduled send time until a sink
// consumer receives it.
func measureLatency(ctx context.Context, r *run) (sample, error) {
	if err := r.startWithEmptySource(ctx); err != nil {
		return nil, err
	}
	// Without idempotence the client has one request in flight, so no request queues at the broker.
	loader, err := r.broker.newLoader(r.source, kgo.ProducerLinger(0), kgo.DisableIdempotentWrite())
	if err != nil {
		return nil, err
	}
	defer loader.Close()
	reader, err := r.broker.newClient(kgo.ConsumeTopics(r.sink))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	g := newGenerator(r.load)
	if err := loader.write(ctx, g, r.load.keyCount); err != nil {
		return nil, err
	}
	if _, err := r.waitForResults(ctx, g.generatedCount); err != nil {
		return nil, err
	}

	// Keys are assigned round-robin, so a record's key and sequence number determine its index, and
	// the index its send time.
	skipped := g.generatedCount + int(latencyRate*r.scaleDuration(r.warmUp).Seconds())
	total := skipped + max(int(latencyRate*r.scaleDuration(latencyWindow).Seconds()), 1)
	started := time.Now()
	getSendTime := func(index int) time.Time {
		return started.Add(time.Duration(float64(index-r.load.keyCount) / latencyRate * float64(time.Second)))
	}
	produceDone := make(chan error, 1)
	go func() { produceDone <- produceOnSchedule(ctx, loader, g, total, getSendTime) }()
	latencies, err := readLatencies(ctx, reader, r.load, skipped, total, getSendTime)
	if err = errors.Join(err, <-produceDone); err != nil {
		return nil, err
	}
	s := sample{p50: computeQuantile(latencies, 0.5), p99: computeQuantile(latencies, 0.99), rate: latencyRate}
	_, err = r.stopAndAudit(ctx, s, total)
	return s, err
}

func produceOnSchedule(ctx context.Context, loader *loader, g *generator, total int, getSendTime func(int) time.Time) error {
	const tick = 500 * time.Microsecond
	for g.generatedCount < total && ctx.Err() == nil {
		if err := work.Sleep(max(time.Until(getSendTime(g.generatedCount)), tick)); err != nil {
			return err
		}
		for now := time.Now(); g.generatedCount < total && !getSendTime(g.generatedCount).After(now); {
			loader.send(ctx, g.nextRecord())
		}
	}
	return loader.write(ctx, g, 0)
}

// readLatencies reads total results, and returns the latencies in milliseconds of the records
// whose index is at least skipped.
func readLatencies(ctx context.Context, reader *kgo.Client, l load, skipped, total int, getSendTime func(int) time.Time) ([]float64, error) {
	latencies := make([]float64, 0, total-skipped)
	for receivedCount := 0; receivedCount < total; {
		fetches := reader.PollFetches(ctx)
		now := time.Now()
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for record := range fetches.RecordsAll() {
			key, stamp, err := l.parseRecord(record)
			if err != nil {
				return nil, err
			}
			if index := stamp.Sequence*l.keyCount + key; index >= skipped {
				latencies = append(latencies, now.Sub(getSendTime(index)).Seconds()*1e3)
			}
			receivedCount++
		}
	}
	return latencies, nil
}
