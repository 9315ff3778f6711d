package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/test/bench/work"
)

// resultTimeout bounds the wait for the results of the calls that succeeded in the window.
const resultTimeout = 20 * time.Second

// measureFailures warms up a contender on a healthy service, produces the scenario's backlog, and
// measures the service's calls for the window. It then checks that their results reach the sink.
func measureFailures(ctx context.Context, r *run, scenario failureScenario) (sample, error) {
	handler := &failureService{scenario: scenario, firstOffset: warmUpCalls + 2*r.slots, recordCount: r.load.recordCount, recovered: make(chan struct{})}
	service, err := startServer(handler)
	if err != nil {
		return nil, err
	}
	defer service.close()
	r.serviceURL, r.load.keyCount = service.url, handler.firstOffset+handler.recordCount
	r.load.getKey = func(offset int) int {
		if handler.isHotKey(offset - handler.firstOffset) {
			return handler.firstOffset
		}
		return offset
	}
	loadedAt, err := r.startAndLoadBacklog(ctx)
	if err != nil {
		return nil, err
	}

	var stats callStatistics
	window := r.scaleDuration(scenario.window)
	if _, err := r.waitUntil(ctx, func(now reading) bool {
		if !scenario.hasDeadline && now.timestamp.Before(loadedAt.Add(window)) {
			return false
		}
		stats = handler.computeStatistics(loadedAt, window)
		return stats.unfinishedCount == 0 || now.timestamp.After(stats.start.Add(window))
	}); err != nil {
		return nil, err
	}
	close(handler.recovered)
	if !scenario.hasDeadline && stats.calledCount == handler.recordCount {
		return nil, errShortBacklog
	}

	s := stats.toSample(scenario, window)
	if err := r.waitForOffsets(ctx, stats.succeededOffsets); err != nil {
		return nil, err
	}
	audit, err := r.stopAndAudit(ctx, s, 0)
	if err != nil {
		return nil, err
	}
	s[deadLetters], s[validDeadLetters] = float64(len(audit.deadLetterOffsets)), 0
	for _, offset := range audit.deadLetterOffsets {
		if handler.isValid(offset - handler.firstOffset) {
			s[validDeadLetters]++
		}
	}
	return s, nil
}

// startAndLoadBacklog returns the time at which the backlog's write was acknowledged.
func (r *run) startAndLoadBacklog(ctx context.Context) (loadedAt time.Time, err error) {
	if r.source, err = r.newTopic(ctx, 1); err != nil {
		return loadedAt, err
	}
	r.deadLetterTopic = r.source + "-dlt" // This is the stage's default dead-letter topic.
	r.topics = append(r.topics, r.deadLetterTopic)
	if err := r.broker.createTopic(ctx, r.deadLetterTopic, 1); err != nil {
		return loadedAt, err
	}
	if err := r.startContender(ctx); err != nil {
		return loadedAt, err
	}
	_, loadedAt, err = r.warmUpAndLoad(ctx, r.load)
	return loadedAt, err
}

// callStatistics describes the calls in a window.
type callStatistics struct {
	start, lastSuccessAt time.Time
	calledCount          int // calledCount is the number of records with at least one call.
	// finishedCount and unfinishedCount count the measured records with and without a success.
	finishedCount, unfinishedCount int
	succeededOffsets               map[int]bool
}

// computeStatistics describes the window that starts at loadedAt, or at the first call if that is
// earlier.
func (s *failureService) computeStatistics(loadedAt time.Time, window time.Duration) callStatistics {
	calls, stats := s.listCalls(), callStatistics{start: loadedAt, succeededOffsets: map[int]bool{}}
	if len(calls) > 0 && calls[0].start.Before(loadedAt) {
		stats.start = calls[0].start
	}
	windowEnd, isCalled := stats.start.Add(window), map[int]bool{}
	for _, c := range calls {
		if !c.start.Before(windowEnd) {
			break
		}
		if c.end.IsZero() || c.end.After(windowEnd) {
			c.end, c.succeeded = windowEnd, false
		}
		isCalled[c.index] = true
		if offset := s.firstOffset + c.index; c.succeeded && !stats.succeededOffsets[offset] {
			stats.succeededOffsets[offset] = true
			if s.isMeasured(c.index) {
				stats.finishedCount++
				if c.end.After(stats.lastSuccessAt) {
					stats.lastSuccessAt = c.end
				}
			}
		}
	}
	stats.calledCount, stats.unfinishedCount = len(isCalled), -stats.finishedCount
	for index := range s.recordCount {
		if s.isMeasured(index) {
			stats.unfinishedCount++
		}
	}
	return stats
}

func (stats callStatistics) toSample(scenario failureScenario, window time.Duration) sample {
	s := sample{finished: float64(stats.finishedCount)}
	if scenario.hasDeadline {
		if s[unfinished] = float64(stats.unfinishedCount); stats.unfinishedCount == 0 {
			window = stats.lastSuccessAt.Sub(stats.start)
		}
		s[completionTime] = window.Seconds()
	}
	s[rate] = s[finished] / window.Seconds()
	return s
}

// waitForOffsets waits until the sink has a result for each source offset, and deletes those that
// it finds from offsets.
func (r *run) waitForOffsets(ctx context.Context, offsets map[int]bool) error {
	ctx, cancel := context.WithTimeout(ctx, resultTimeout)
	defer cancel()
	reader, err := r.broker.newClient(kgo.ConsumeTopics(r.sink))
	if err != nil {
		return err
	}
	defer reader.Close()
	for len(offsets) > 0 {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("%d records that the service completed have no result after %v: %w", len(offsets), resultTimeout, err)
		}
		for result := range fetches.RecordsAll() {
			if stamp, err := work.ParseStamp(result.Value); err == nil { // The sink audit reports a corrupt result.
				delete(offsets, stamp.Offset)
			}
		}
	}
	return nil
}

// readDeadLetters adds the run's dead letters, if it has a topic for them, to a.
func (r *run) readDeadLetters(ctx context.Context, a *sinkAudit) error {
	if r.deadLetterTopic == "" {
		return nil
	}
	return r.broker.cluster.ReadTopic(ctx, r.deadLetterTopic, kafka.LastStableOffset, a.addDeadLetter)
}
