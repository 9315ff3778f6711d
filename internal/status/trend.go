package status

import (
	"sort"
	"time"
)

// A Trend holds the values derived from recent snapshots.
type Trend struct {
	// ReportedState is the state currently reported. Rules use it for hysteresis.
	ReportedState State

	ArrivalRate, FinishRate float64 // ArrivalRate and FinishRate are in records per second.
	// LagRising and LagFalling indicate a sustained change. A single burst does not set
	// LagRising.
	LagRising, LagFalling bool
	// DrainRate is the decrease in lag, in records per second, while LagFalling.
	DrainRate float64

	// CallP50 and CallP99 are the latency percentiles of recent calls, or 0 if there were
	// none.
	CallP50, CallP99 time.Duration
	// BaselineLatency is the median latency of the last minutes, excluding handler stalls,
	// or 0.
	BaselineLatency time.Duration
	// TailLatency is the 99th percentile latency of the last minutes, including stalls.
	TailLatency time.Duration

	// SinceLastFinish is the time since a record last finished, or since the stage started.
	SinceLastFinish time.Duration
	// StarvationTime is how long fetches have returned nothing, although there is lag and
	// workers have credit.
	StarvationTime time.Duration
	// UnavailableCount counts unavailable outcomes since the last success, and FailedKeys
	// the keys that have become blocked since then.
	UnavailableCount int64
	FailedKeys       int
	// ErrorShare is the fraction of recent records whose first call had an error. It is 0
	// unless such errors are sustained.
	ErrorShare float64

	// RequiredSlots is the number of concurrent calls of one record that the arrival rate needs.
	RequiredSlots float64
	// WorkerHealth has an element for each of Snapshot.Workers.
	WorkerHealth []WorkerHealth
}

const (
	// Interval is how often a Monitor should be given a snapshot.
	Interval = 250 * time.Millisecond

	historyDuration = time.Minute
	minCallCount    = 5 // minCallCount is the minimum sample size for a median.
)

type sample struct {
	at     time.Time
	lag    int64
	totals Totals
	calls  Histogram
}

// sampleHistory retains the data from earlier snapshots that computeTrend needs.
type sampleHistory struct {
	samples                  []*sample // samples is ordered oldest first, and spans historyDuration.
	latest                   *sample
	baselineCalls, allCalls  rollingHistogram
	finishedAt               time.Time
	idleAt                   time.Time
	notStarvedAt             time.Time
	unavailableAtLastSuccess int64
	blockedAtLastSuccess     int
}

func (h *sampleHistory) computeTrend(s *Snapshot, reported State) Trend {
	h.addSample(s, reported)
	t := Trend{
		ReportedState:    reported,
		BaselineLatency:  h.baselineCalls.quantile(0.5, minCallCount),
		TailLatency:      h.allCalls.quantile(0.99, 1),
		SinceLastFinish:  s.At.Sub(h.finishedAt),
		StarvationTime:   s.At.Sub(h.notStarvedAt),
		UnavailableCount: s.Totals.Unavailable - h.unavailableAtLastSuccess,
		FailedKeys:       s.BlockedKeys - h.blockedAtLastSuccess,
	}
	calls := h.getRecentCalls()
	t.CallP50, t.CallP99 = calls.Quantile(0.5), calls.Quantile(0.99)

	// Slow calls complete in bursts, so they need a longer window. The window excludes
	// preceding idle time, which would lower the rates.
	window := min(max(3*time.Second, 5*t.CallP50), max(s.At.Sub(h.idleAt), time.Second))
	t.ArrivalRate, t.FinishRate = computeRates(h.findSample(window), h.latest)
	t.RequiredSlots = h.estimateRequiredSlots(s.At, window)
	t.ErrorShare = h.computeErrorShare(max(2*time.Second, 5*t.CallP50))
	if from := h.findSample(max(time.Second, 3*t.CallP50)); computeLagChange(from, h.latest) < 0 {
		t.LagFalling = true
		t.DrainRate = h.computeDrainRate(from)
	}
	for _, step := range []time.Duration{time.Second, 4 * time.Second, 16 * time.Second} {
		firstLagChange, secondLagChange := computeLagChange(h.findSample(2*step), h.findSample(step)), computeLagChange(h.findSample(step), h.latest)
		// A sustained rise requires both intervals to rise, within a factor of 5 of each
		// other.
		if !t.LagFalling && firstLagChange > secondLagChange/5 && secondLagChange > firstLagChange/5 && firstLagChange > 0 {
			t.LagRising = true
		}
	}
	return t
}

func (h *sampleHistory) addSample(s *Snapshot, reported State) {
	now := &sample{at: s.At, lag: s.Lag, totals: s.Totals, calls: s.Calls}
	before := h.latest
	if before == nil {
		before, h.finishedAt, h.notStarvedAt = now, s.At, s.At
	}
	h.latest = now
	// Store at most one sample per Interval/2, so that frequent status requests do not
	// increase memory use.
	if len(h.samples) == 0 || s.At.Sub(h.samples[len(h.samples)-1].at) > Interval/2 {
		h.samples = append(h.samples, now)
	}
	for s.At.Sub(h.samples[0].at) > historyDuration {
		h.samples = h.samples[1:]
	}

	calls := now.calls.subtract(&before.calls)
	h.allCalls.add(s.At, calls)
	if reported != HandlerSlow && reported != HandlerDown {
		h.baselineCalls.add(s.At, calls)
	}
	if reported == Idle && now.totals.Arrived == before.totals.Arrived {
		h.idleAt = s.At
	}
	if now.totals.Finished != before.totals.Finished {
		h.finishedAt = s.At
	}
	if s.Lag == 0 || s.Buffered > 0 || s.Credit == 0 || s.Paused || s.Rebalancing || now.totals.Fetched != before.totals.Fetched {
		h.notStarvedAt = s.At
	}
	if now.totals.Done != before.totals.Done {
		// Worker.Failing counts the failures since a worker's last success, so it
		// identifies which of this interval's failures came after that success.
		failing := 0
		for i := range s.Workers {
			failing += s.Workers[i].Failing
		}
		h.blockedAtLastSuccess = max(s.BlockedKeys-failing, 0)
		h.unavailableAtLastSuccess = max(now.totals.Unavailable-int64(failing), before.totals.Unavailable)
	}
	h.blockedAtLastSuccess = min(h.blockedAtLastSuccess, s.BlockedKeys)
}

// findSample returns the sample whose age is closest to d, or the oldest one.
func (h *sampleHistory) findSample(d time.Duration) *sample {
	from := h.latest.at.Add(-d - Interval/2)
	i := sort.Search(len(h.samples)-1, func(i int) bool { return h.samples[i].at.After(from) })
	return h.samples[i]
}

// getRecentCalls returns the calls of the shortest window that has minCallCount of them,
// doubling it from 1 s up to historyDuration.
func (h *sampleHistory) getRecentCalls() *Histogram {
	for span := time.Second; ; span *= 2 {
		calls := h.latest.calls.subtract(&h.findSample(span).calls)
		if calls.Count() >= minCallCount || span >= historyDuration {
			return calls
		}
	}
}

// computeDrainRate measures the decrease in lag since its peak in the last 10 s, or since
// from. Starting at the peak gives a more stable rate, and excludes the burst that caused
// the lag.
func (h *sampleHistory) computeDrainRate(from *sample) float64 {
	start := h.findSample(10 * time.Second).at
	for _, s := range h.samples {
		if !s.at.Before(start) && s.at.Before(from.at) && s.lag > from.lag {
			from = s
		}
	}
	return float64(from.lag-h.latest.lag) / h.latest.at.Sub(from.at).Seconds()
}

// computeErrorShare returns Trend.ErrorShare over two consecutive intervals, each of which
// must have both successes and more than degradedRecordCount first errors.
func (h *sampleHistory) computeErrorShare(interval time.Duration) float64 {
	first, middle, last := &h.findSample(2*interval).totals, &h.findSample(interval).totals, &h.latest.totals
	if min(middle.FirstErrors-first.FirstErrors, last.FirstErrors-middle.FirstErrors) <= degradedRecordCount || first.Done == middle.Done || middle.Done == last.Done {
		return 0
	}
	errorCount := last.FirstErrors - first.FirstErrors
	return float64(errorCount) / float64(errorCount+last.Done-first.Done-(last.RetriesDone-first.RetriesDone))
}

// estimateRequiredSlots applies Little's law. A few slow calls dominate a short window, so it
// takes a lower bound of the last minutes' mean latency, and the arrivals of at least ten calls.
func (h *sampleHistory) estimateRequiredSlots(now time.Time, minWindow time.Duration) float64 {
	calls := h.allCalls.previous
	calls.add(&h.allCalls.current)
	arrivalRate, _ := computeRates(h.findSample(max(minWindow, min(10*calls.mean(), now.Sub(h.idleAt)))), h.latest)
	return arrivalRate * (calls.mean() - 2*calls.estimateStandardError()).Seconds()
}

func computeRates(from, to *sample) (in, out float64) {
	seconds := max(to.at.Sub(from.at), Interval).Seconds()
	return float64(to.totals.Arrived-from.totals.Arrived) / seconds,
		float64(to.totals.Finished-from.totals.Finished) / seconds
}

// computeLagChange returns the change in lag, or 0 if it is at most 5% of the records
// finished in the interval.
func computeLagChange(from, to *sample) int64 {
	change := to.lag - from.lag
	if max(change, -change) <= (to.totals.Finished-from.totals.Finished)/20 {
		return 0
	}
	return change
}

// A rollingHistogram holds the calls of the last five to ten minutes. It rotates only when
// current has minCallCount calls.
type rollingHistogram struct {
	previous, current Histogram
	rotatedAt         time.Time
}

func (r *rollingHistogram) add(now time.Time, calls *Histogram) {
	if now.Sub(r.rotatedAt) > 5*time.Minute && r.current.Count() >= minCallCount {
		r.previous, r.current, r.rotatedAt = r.current, Histogram{}, now
	}
	r.current.add(calls)
}

func (r *rollingHistogram) quantile(q float64, minCount uint64) time.Duration {
	merged := r.previous
	merged.add(&r.current)
	if merged.Count() < minCount {
		return 0
	}
	return merged.Quantile(q)
}
