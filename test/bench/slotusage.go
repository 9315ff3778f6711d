package main

import (
	"context"
	"sync"
	"time"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

// A callMeter integrates the number of running calls over time, so that a window includes
// exactly its part of a long call.
type callMeter struct {
	mu                      sync.Mutex
	runningCount, doneCount int
	busyTime                time.Duration
	updatedAt               time.Time
}

// update adds the numbers of started and completed calls, and returns the totals at now().
func (m *callMeter) update(now func() time.Time, startedCount, doneCount int) (timestamp time.Time, totalDoneCount int, busyTime time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	timestamp = now()
	m.busyTime += time.Duration(m.runningCount) * timestamp.Sub(m.updatedAt)
	m.updatedAt = timestamp
	m.runningCount += startedCount - doneCount
	m.doneCount += doneCount
	return timestamp, m.doneCount, m.busyTime
}

// takeServiceReading returns a reading whose resultCount is the number of completed calls.
func (r *run) takeServiceReading() (now reading, err error) {
	now.timestamp, now.resultCount, now.busyTime = r.service.meter.update(time.Now, 0, 0)
	now.cpu, err = r.sumCPUTime()
	return now, err
}

// measureServiceWindow measures the service's calls for window, from warmUp after the first one
// completes. It sends no request to the broker.
func (r *run) measureServiceWindow(ctx context.Context, warmUp, window time.Duration) (sample, error) {
	initial, err := r.takeServiceReading()
	for now := initial; err == nil && now.resultCount == initial.resultCount; {
		if err = proc.Sleep(ctx, pollInterval); err == nil {
			now, err = r.takeServiceReading()
		}
	}
	if err != nil {
		return nil, err
	}
	var readings [2]reading
	for i, duration := range []time.Duration{warmUp, window} {
		if err := proc.Sleep(ctx, r.scaleDuration(duration)); err != nil {
			return nil, err
		}
		if readings[i], err = r.takeServiceReading(); err != nil {
			return nil, err
		}
	}
	from, to := readings[0], readings[1]
	if r.source != "" && float64(to.resultCount-initial.resultCount) >= maxEndFraction*float64(r.load.recordCount) {
		return nil, errShortBacklog
	}
	s := computeRates(from, to)
	s[slotUsage] = 100 * (to.busyTime - from.busyTime).Seconds() / to.timestamp.Sub(from.timestamp).Seconds() / float64(min(r.slots, r.load.keyCount))
	return s, nil
}

// newSlotUsageTrial returns a trial that measures a steady-state window of a preloaded backlog.
func newSlotUsageTrial(c contender, l load, warmUp, window time.Duration) *trial {
	return &trial{contender: c, load: l, measure: func(ctx context.Context, r *run) (sample, error) {
		if err := r.startWithBacklog(ctx); err != nil {
			return nil, err
		}
		s, err := r.measureServiceWindow(ctx, warmUp, window)
		if err != nil {
			return nil, err
		}
		if _, err := r.waitForResults(ctx, 1); err != nil {
			return nil, err
		}
		_, err = r.stopAndAudit(ctx, s, 1)
		return s, err
	}}
}

// newDirectCallTrial returns a trial in which a process with one goroutine per slot calls the service.
func newDirectCallTrial(slots int, l load, warmUp time.Duration) *trial {
	return &trial{contender: contender{kind: kindBaseline, name: directCallsName, slots: slots}, load: l, measure: func(ctx context.Context, r *run) (sample, error) {
		env := r.buildPeerEnv("SERVICE="+r.serviceURL, "VALUE="+string(newGenerator(l).nextRecord().Value))
		if _, err := r.startProcess(proc.Spec{Name: "direct", Package: directPackage}, env); err != nil {
			return nil, err
		}
		return r.measureServiceWindow(ctx, warmUp, rateWindow)
	}}
}
