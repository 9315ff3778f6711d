package scheduler

import (
	"math"
	"time"
)

// This file tells invalid records from valid ones that a partly working handler fails. It
// has one test for each kind of fault:
//
//   - Calls fail at random: getRequiredAttempts.
//   - Some keys fail: canaries.
//   - More records fail than usual: failureRate.

const (
	// toleratedFailureCount is how many failures count as invalid records regardless of their
	// ratio. It is also the limit on unconfirmed canaries.
	toleratedFailureCount = 5
	// toleratedFailureRatio is the failures per success, in addition to the baseline, that
	// count as invalid records.
	toleratedFailureRatio = 0.02
	// maxExcessFailures bounds the successes that a handler needs to count as healthy again.
	maxExcessFailures = 20

	// The first baseline is measured over initialSampleSize successes. A ratio above
	// maxInitialBaseline is a fault that was present at the start.
	initialSampleSize  = 1000
	maxInitialBaseline = 0.1
	// baselineMargin allows for the sampling error of the baseline.
	baselineMargin = 1.5

	// Config.Attempts suffices while calls fail at random with at most negligibleFailureChance.
	negligibleFailureChance = 1.0 / 8
	maxFailureChance        = 0.75

	canaryInterval = 10 * time.Minute
	// confirmationLifetime is the time constant of the decay of canaries.confirmedCount.
	confirmationLifetime = 5 * time.Minute
)

// successCounts count all Done records, and those that had failed before.
type successCounts struct{ done, recovered int64 }

func (s *Scheduler) getSuccessCounts() successCounts {
	return successCounts{s.totals.Done, s.recoveredCount}
}

// getRequiredAttempts returns Config.Attempts, or more if other records have been failing
// and then succeeding, so that a valid record is as unlikely to use them all by chance.
func (s *Scheduler) getRequiredAttempts(t *retryState) int {
	before := t.successesAtFirstError
	chance := float64(s.recoveredCount-before.recovered) / float64(max(s.totals.Done-before.done, 1))
	chance = min(max(chance, negligibleFailureChance), maxFailureChance)
	return int(math.Round(float64(s.config.Attempts) * math.Log(negligibleFailureChance) / math.Log(chance)))
}

// admitDeadLetter reports whether queue's head, which has used its attempts, may be
// dead-lettered. If so, and the key has a later record, the head becomes a canary.
func (s *Scheduler) admitDeadLetter(queue *keyQueue) bool {
	isSuspended := s.areCanariesExhausted()
	if queue.countBacklog() == 1 {
		return !isSuspended && !s.failureRate.isExcessive(s.totals.Done)
	}
	if isSuspended && s.now.Sub(s.canaries.lastAt) < canaryInterval {
		return false
	}
	s.canaries.add(queue, s.now)
	return true
}

// hasOutlastedDegradedTimeout reports whether queue's head, or its key, has been failing for
// Config.DegradedTimeout since it was overtaken. The failures are then accepted as normal.
func (s *Scheduler) hasOutlastedDegradedTimeout(queue *keyQueue) bool {
	since := queue.head().retry.overtakenErrorAt
	if queue.hasCanary {
		since = s.canaries.keys[queue].failingSince
	}
	if s.config.DegradedTimeout == 0 || s.now.Sub(since) < s.config.DegradedTimeout {
		return false
	}
	s.canaries.release(queue)
	s.failureRate.acceptExcess(s.now, s.totals.Done)
	return true
}

// canaries counts the dead letters that are not yet known to be invalid records. A success
// of the same key confirms that the record was at fault, and not its key or its shard.
type canaries struct {
	keys             map[*keyQueue]canaryKey
	unconfirmedCount int
	lastAt           time.Time

	confirmedCount float64 // confirmedCount counts the recent confirmations, as of confirmedAt.
	confirmedAt    time.Time
}

type canaryKey struct {
	unconfirmedCount int
	failingSince     time.Time
}

func (c *canaries) add(queue *keyQueue, now time.Time) {
	key := c.keys[queue]
	if !queue.hasCanary {
		queue.hasCanary, key.failingSince = true, queue.head().retry.overtakenErrorAt
	}
	key.unconfirmedCount++
	c.keys[queue] = key
	c.unconfirmedCount++
	c.lastAt = now
}

// release stops counting the canaries of queue as unconfirmed. It keeps the key's
// failingSince.
func (c *canaries) release(queue *keyQueue) {
	if queue.hasCanary {
		key := c.keys[queue]
		c.unconfirmedCount -= key.unconfirmedCount
		c.keys[queue] = canaryKey{failingSince: key.failingSince}
	}
}

func (c *canaries) remove(queue *keyQueue) {
	c.release(queue)
	queue.hasCanary = false
	delete(c.keys, queue)
}

func (c *canaries) confirm(queue *keyQueue, now time.Time) {
	c.remove(queue)
	c.confirmedCount, c.confirmedAt = c.countRecentConfirmations(now)+1, now
}

func (c *canaries) countRecentConfirmations(now time.Time) float64 {
	return c.confirmedCount * math.Exp(-now.Sub(c.confirmedAt).Seconds()/confirmationLifetime.Seconds())
}

// areCanariesExhausted reports whether more canaries are unconfirmed than chance explains.
// Some invalid records are followed by another in their key, and they are at most the
// blocked keys.
func (s *Scheduler) areCanariesExhausted() bool {
	invalidCount := min(s.canaries.countRecentConfirmations(s.now), float64(s.backoffQueues.len()+s.dueRetries.len()+len(s.retryingQueues)))
	return s.canaries.unconfirmedCount >= toleratedFailureCount+int(2*s.failureRate.getToleratedRatio()*invalidCount)
}

// failureRate detects that more records fail than usual. It is a leaky bucket: each
// failing record adds 1, and each success removes the tolerated ratio. Its methods take
// the total count of successes, so that a success requires no update.
type failureRate struct {
	excess    float64 // excess is the bucket's level as of doneCount.
	doneCount int64
	baseline  float64 // baseline is the usual number of failures per success.

	samplePeriod time.Duration // samplePeriod is Config.DegradedTimeout.
	// sample restarts every samplePeriod, and incident whenever excess becomes excessive.
	sample, incident   failureSample
	hasInitialBaseline bool
}

// A failureSample counts the records that have failed since startedAt, and not recovered.
type failureSample struct {
	startedAt        time.Time
	initialDoneCount int64
	failureCount     int64
}

func (f failureSample) getRatio(doneCount int64) float64 {
	return float64(max(f.failureCount, 0)) / float64(max(doneCount-f.initialDoneCount, 1))
}

func (r *failureRate) getExcess(doneCount int64) float64 {
	return max(r.excess-float64(doneCount-r.doneCount)*r.getToleratedRatio(), 0)
}

func (r *failureRate) getToleratedRatio() float64 {
	return toleratedFailureRatio + baselineMargin*r.baseline
}

func (r *failureRate) isExcessive(doneCount int64) bool {
	return r.getExcess(doneCount) > toleratedFailureCount
}

func (r *failureRate) addFailure(now time.Time, doneCount int64) {
	if !r.isExcessive(doneCount) {
		r.incident = failureSample{startedAt: now, initialDoneCount: doneCount}
	}
	r.updateBaseline(now, doneCount)
	r.changeFailureCount(1, doneCount)
}

func (r *failureRate) removeFailure(doneCount int64) { r.changeFailureCount(-1, doneCount) }

func (r *failureRate) changeFailureCount(change, doneCount int64) {
	r.excess, r.doneCount = min(max(r.getExcess(doneCount)+float64(change), 0), maxExcessFailures), doneCount
	r.sample.failureCount += change
	r.incident.failureCount += change
}

// updateBaseline measures the first baseline. Later samples can only lower it.
func (r *failureRate) updateBaseline(now time.Time, doneCount int64) {
	ratio := r.sample.getRatio(doneCount)
	switch {
	case !r.hasInitialBaseline:
		r.hasInitialBaseline = doneCount >= initialSampleSize
		if r.baseline = ratio; ratio > maxInitialBaseline {
			r.baseline = 0
		}
	case now.Sub(r.sample.startedAt) >= r.samplePeriod && doneCount-r.sample.initialDoneCount >= initialSampleSize:
		r.baseline = min(r.baseline, ratio)
		r.sample = failureSample{startedAt: now, initialDoneCount: doneCount}
	}
}

// acceptExcess sets baseline to the failure ratio of an incident that has lasted
// samplePeriod.
func (r *failureRate) acceptExcess(now time.Time, doneCount int64) {
	if r.isExcessive(doneCount) && now.Sub(r.incident.startedAt) >= r.samplePeriod {
		r.baseline, r.hasInitialBaseline = min(r.incident.getRatio(doneCount), 1), true
		r.excess, r.sample = 0, failureSample{startedAt: now, initialDoneCount: doneCount}
	}
}
