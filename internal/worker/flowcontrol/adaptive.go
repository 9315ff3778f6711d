package flowcontrol

import (
	"math"
	"time"
)

const (
	initialLevel = 4
	// A step multiplies or divides the level by a factor between minStepFactor and
	// maxStepFactor.
	minStepFactor = 1.25
	maxStepFactor = 2
	// After longStepStreak steps in one direction, each step uses maxStepFactor.
	longStepStreak = 3
	// queueingThreshold is the ratio of log call-time growth to log level growth at which the
	// extra calls count as queued. The ratio is 0 below the knee, and 1 above it.
	queueingThreshold = 0.6
	// minUtilization is the fraction of the level that must be in use for a window to be
	// valid.
	minUtilization = 0.75

	minWindowCalls = 12
	minWindowTime  = 200 * time.Millisecond
	// A window stays open until its mean has targetStandardError, or for maxCallsPerSlot
	// calls per slot.
	targetStandardError = 0.03
	maxCallsPerSlot     = 48
	// longWindowFactor lengthens a window that is likely to run at full throughput, relative
	// to one that probes below the knee.
	longWindowFactor = 4
	// A closed window waits stragglerTimeoutFactor mean call times for its last calls.
	stragglerTimeoutFactor = 8
	// latencyResetFactor is a slowdown too large for a step to cause, so the handler's
	// capacity has changed.
	latencyResetFactor = 3
	// recentCallCount is the span of the moving average that detects such a slowdown.
	recentCallCount = 16
)

// An adaptiveLimiter searches for the knee of the latency curve: the concurrency above
// which a handler only queues the extra calls.
//
// It stores no unloaded call time, which would become stale. It samples one concurrency
// level, then a slightly higher or lower one. If the call time grew about in proportion to
// the level, it decreases the level, and otherwise increases it, so the level oscillates
// around the knee. It compares logarithms of call times, which are insensitive to
// outliers.
type adaptiveLimiter struct {
	ceiling      int
	level        int
	runningCount int // runningCount is the concurrency when the last call started.
	stepStreak   int // stepStreak counts consecutive steps: increases if positive, decreases if negative.
	window       sampleWindow
	previous     sampleResult // previous is the zero value if there is no window to compare with.

	// baselineLogTime is the mean log call time of the last window, and recentLogTime that
	// of about the last recentCallCount calls.
	baselineLogTime, recentLogTime float64
}

// A sampleWindow measures the calls that start during an interval at one level. Measuring
// the calls that end in it would be biased towards short calls.
type sampleWindow struct {
	number       uint64
	lengthFactor int // lengthFactor is 1 or longWindowFactor.
	warmUpCount  int // warmUpCount is the number of calls that must start before the level takes effect.
	openedAt     time.Time
	closedAt     time.Time // closedAt is when the window stopped accepting calls, or zero.

	startedCount, endedCount int
	runningCount             int // runningCount is the sum of the concurrency at each call's start.
	times                    logTimes
}

// A sampleResult is the result of a sampleWindow.
type sampleResult struct {
	level int
	times logTimes
}

func newAdaptiveLimiter(ceiling int) *adaptiveLimiter {
	a := &adaptiveLimiter{ceiling: ceiling, stepStreak: longStepStreak}
	a.startWindow(initialLevel, 1)
	return a
}

func (a *adaptiveLimiter) startWindow(level, lengthFactor int) {
	a.level = min(max(level, 1), a.ceiling)
	a.window = sampleWindow{number: a.window.number + 1, lengthFactor: lengthFactor, warmUpCount: a.level}
}

// start records a call, and returns the number of the window that measures it, or 0.
func (a *adaptiveLimiter) start(now time.Time, runningCount int) uint64 {
	window := &a.window
	a.runningCount = runningCount
	if window.warmUpCount > 0 {
		window.warmUpCount--
		window.openedAt = now
		return 0
	}
	if !window.closedAt.IsZero() {
		return 0
	}
	window.startedCount++
	window.runningCount += runningCount
	hasEnoughSamples := window.startedCount >= window.lengthFactor*max(a.level, minWindowCalls) && now.Sub(window.openedAt) >= time.Duration(window.lengthFactor)*minWindowTime
	if hasEnoughSamples && (window.times.standardError() <= targetStandardError || window.startedCount >= maxCallsPerSlot*max(a.level, initialLevel)) {
		window.closedAt = now
	}
	return window.number
}

// end records the end of a call. Only the duration of a response or a timeout is sampled.
func (a *adaptiveLimiter) end(now time.Time, call Permit, signal Signal) {
	window, duration := &a.window, now.Sub(call.startedAt)
	hasDuration := !call.startedAt.IsZero() && (signal == Responded || signal == TimedOut)
	if hasDuration && a.detectLatencyShift(duration) {
		// The earlier samples are invalid. Search downwards from the current concurrency.
		a.previous, a.baselineLogTime, a.stepStreak = sampleResult{}, 0, -1
		a.startWindow(min(a.runningCount, a.level), 1)
		return
	}
	if call.windowNumber == window.number {
		window.endedCount++
		if hasDuration {
			window.times.add(duration)
		}
	}
	if window.closedAt.IsZero() {
		return
	}
	if elapsed := now.Sub(window.closedAt); elapsed > stragglerTimeoutFactor*window.times.geometricMean() {
		for ; window.endedCount < window.startedCount; window.endedCount++ {
			window.times.add(elapsed)
		}
	}
	if window.endedCount == window.startedCount {
		a.finishWindow()
	}
}

func (a *adaptiveLimiter) detectLatencyShift(duration time.Duration) bool {
	a.recentLogTime += (logDuration(duration) - a.recentLogTime) / recentCallCount
	return a.baselineLogTime > 0 && a.recentLogTime-a.baselineLogTime > math.Log(latencyResetFactor)
}

func (a *adaptiveLimiter) finishWindow() {
	current, previous := sampleResult{a.level, a.window.times}, a.previous
	meanRunning := float64(a.window.runningCount) / float64(a.window.startedCount)
	a.baselineLogTime = current.times.mean
	if current.times.count < minWindowCalls/2 || meanRunning < minUtilization*float64(a.level) {
		a.startWindow(a.level, 1) // The window had too few samples or too little load, so repeat the level.
		return
	}
	a.previous = current
	a.selectNextLevel(current, previous)
}

// selectNextLevel starts a window at a level chosen from the last two results.
func (a *adaptiveLimiter) selectNextLevel(current, previous sampleResult) {
	increase, knee := a.stepStreak >= 0, float64(a.level)
	if low, high := previous, current; previous.level > 0 && previous.level != current.level {
		if low.level > high.level {
			low, high = high, low
		}
		growth := math.Log(float64(high.level) / float64(low.level))
		slowdown := high.times.mean - low.times.mean
		increase = slowdown < queueingThreshold*growth
		knee = float64(high.level) / math.Exp(min(max(slowdown, 0), growth))
	}

	reversed := increase != (a.stepStreak > 0)
	if reversed {
		a.stepStreak = 0
	}
	if increase {
		a.stepStreak++
	} else {
		a.stepStreak--
	}

	// The step must be large relative to the standard error, or its effect cannot be measured.
	stepFactor := min(max(math.Exp(6*current.times.standardError()), minStepFactor), maxStepFactor)
	isFarFromKnee := max(a.stepStreak, -a.stepStreak) > longStepStreak
	if isFarFromKnee {
		stepFactor = maxStepFactor
	}
	higher := max(int(math.Round(float64(a.level)*stepFactor)), a.level+1)
	lower := min(int(math.Round(float64(a.level)/stepFactor)), a.level-1)
	if reversed { // The knee lies between the two levels, however far apart they are.
		higher, lower = max(higher, int(knee)), min(lower, int(math.Ceil(knee)))
	}

	switch {
	case increase && a.level == a.ceiling, !increase && a.level == 1:
		a.probeOppositeDirection(increase)
	case !increase:
		a.startWindow(lower, 1)
	case isFarFromKnee:
		a.startWindow(higher, 1)
	default:
		a.startWindow(higher, longWindowFactor)
	}
}

// probeOppositeDirection samples a level one step away from the ceiling or from 1, because
// only a comparison of two levels can detect a change in the handler's capacity.
func (a *adaptiveLimiter) probeOppositeDirection(atCeiling bool) {
	a.stepStreak = 0
	if atCeiling {
		a.startWindow(int(float64(a.level)/minStepFactor), 1)
	} else {
		a.startWindow(a.level+1, 1)
	}
}

// logTimes is the running mean and variance of the logarithms of call times.
type logTimes struct {
	count              float64
	mean, sumOfSquares float64
}

func logDuration(d time.Duration) float64 { return math.Log(float64(max(d, 1))) }

func (l *logTimes) add(duration time.Duration) {
	x := logDuration(duration)
	l.count++
	delta := x - l.mean
	l.mean += delta / l.count
	l.sumOfSquares += delta * (x - l.mean)
}

func (l *logTimes) geometricMean() time.Duration { return time.Duration(math.Exp(l.mean)) }

// standardError is the standard error of the mean.
func (l *logTimes) standardError() float64 {
	if l.count < minWindowCalls/2 {
		return math.Inf(1)
	}
	return math.Sqrt(l.sumOfSquares / (l.count - 1) / l.count)
}
