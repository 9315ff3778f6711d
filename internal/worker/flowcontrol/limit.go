// Package flowcontrol computes a worker's concurrency limit and its credit. Like the
// scheduler, it has no goroutine, clock or socket.
package flowcontrol

import (
	"time"

	"github.com/weirbridge/weir/internal/wire"
)

const (
	// outageFailureStreak is the number of consecutive first-attempt failures that opens the
	// circuit breaker.
	outageFailureStreak = 16
	// toleratedUnavailableStreak is the number of consecutive Unavailable calls that leave the
	// limit unchanged. Each further one lowers it by 1.
	toleratedUnavailableStreak = 2
	// pauseRetryAfterStreak is the number of consecutive calls with a retryAfter at which it
	// applies to the worker, and not only to their records.
	pauseRetryAfterStreak = 5
	// responsesPerIncrease is the number of responses that raise the limit by 1.
	responsesPerIncrease = 8

	// The time between probes is the duration of the outage divided by probeWaitDivisor.
	probeWaitDivisor = 5
	minProbeWait     = 20 * time.Millisecond
	maxProbeWait     = 5 * time.Second
)

// A Signal classifies the end of a call as evidence of the handler's health.
type Signal uint8

// These constants are the values of Signal.
const (
	// Unknown is a call that was cancelled or never made. It does not change the limit.
	Unknown Signal = iota
	// Responded is a done or rejected record. Both show that the handler is available.
	Responded
	Unavailable
	FirstFailure
	// RecordError is an error that its record may have caused. It does not lower the limit.
	RecordError
	TimedOut
)

// ClassifyError returns the Signal for a call that ended with class, which is Unavailable,
// FirstFailure or TimedOut. isOvertaken is the delivery's wire.Delivery.Overtaken.
func ClassifyError(class Signal, isRetry, isOvertaken bool) Signal {
	if isOvertaken || isRetry && class == FirstFailure {
		return RecordError
	}
	return class
}

// A Limit is the number of calls that may run, from 0 to a worker's concurrency. At 0 the
// circuit breaker is open, and allows one probe at a time, at an interval that grows with
// the duration of the outage.
type Limit struct {
	concurrency   int
	adaptive      *adaptiveLimiter // adaptive is nil unless the limit is adaptive.
	value         int              // value is the limit while the circuit breaker is closed.
	activePermits int              // activePermits counts the calls that have started and not ended.

	streaks                              errorStreaks
	responseCount                        int    // responseCount counts the responses since value last changed.
	lastStartNumber, lastRespondedNumber uint64 // Both fields are values of Permit.number.

	isOpen   bool
	openedAt time.Time
	probeAt  time.Time
	probing  bool
}

// errorStreaks count the errors since the last response.
type errorStreaks struct{ failure, unavailable, retryAfter int }

// A Permit is a running call.
type Permit struct {
	number       uint64 // number increases with each call.
	probe        bool
	windowNumber uint64
	startedAt    time.Time
}

// NewLimit returns a Limit that starts at concurrency. With isAdaptive it starts at
// initialLevel, and tracks the concurrency at which the handler's latency starts to rise.
func NewLimit(concurrency int, isAdaptive bool) *Limit {
	l := &Limit{concurrency: concurrency}
	if isAdaptive {
		l.adaptive = newAdaptiveLimiter(concurrency)
	}
	l.value = l.ceiling()
	return l
}

// ceiling is the limit for a handler that returns no errors.
func (l *Limit) ceiling() int {
	if l.adaptive != nil {
		return l.adaptive.level
	}
	return l.concurrency
}

// BackedOff reports whether handler errors have lowered the limit.
func (l *Limit) BackedOff() bool { return l.Value() < l.ceiling() }

// Value is the limit, which is 0 while the circuit is open.
func (l *Limit) Value() int {
	if l.isOpen {
		return 0
	}
	return l.value
}

// Allowed is how many calls may run now, those that are running included.
func (l *Limit) Allowed(now time.Time, running int) int {
	switch {
	case !l.isOpen:
		// A call that outlasts its timeout has already lowered the limit by 1. Counting it again
		// could prevent the successful call that raises the limit.
		return min(l.value+max(running-l.activePermits, 0), l.concurrency)
	case !l.probing && !now.Before(l.probeAt):
		return min(running+1, l.concurrency)
	}
	return 0
}

// Start records a call that Allowed permitted. running includes that call.
func (l *Limit) Start(now time.Time, running int) Permit {
	l.activePermits++
	l.probing = l.probing || l.isOpen
	l.lastStartNumber++
	permit := Permit{number: l.lastStartNumber, probe: l.isOpen, startedAt: now}
	if l.adaptive != nil {
		permit.windowNumber = l.adaptive.start(now, running)
	}
	return permit
}

// End records how a call ended. retryAfter applies only to Unavailable. With the zero
// Permit, it records a response within a call group that has not ended.
func (l *Limit) End(now time.Time, permit Permit, signal Signal, retryAfter time.Duration) {
	if permit.probe {
		l.probing = false
	}
	if permit != (Permit{}) {
		l.activePermits--
	}
	l.applyAdaptiveLevel(now, permit, signal)
	switch {
	case signal == Unknown:
	case signal == Responded:
		l.applyResponse(permit)
	case signal == RecordError || permit.number < l.lastRespondedNumber && signal == TimedOut:
		// The handler has responded to a later call, so the record may be the cause.
		l.scheduleProbe(now, permit)
	default:
		l.applyError(now, permit, signal, retryAfter)
	}
}

func (l *Limit) applyResponse(permit Permit) {
	l.responseCount++
	switch {
	case permit.probe || l.value == 0:
		l.value = l.ceiling()
	case l.responseCount >= responsesPerIncrease:
		l.value, l.responseCount = min(l.value+1, l.ceiling()), 0
	}
	l.isOpen, l.streaks, l.lastRespondedNumber = false, errorStreaks{}, max(l.lastRespondedNumber, permit.number)
}

func (l *Limit) applyError(now time.Time, permit Permit, signal Signal, retryAfter time.Duration) {
	switch signal {
	case Unavailable:
		l.streaks.unavailable++
		if retryAfter > 0 {
			l.streaks.retryAfter++
		}
	case FirstFailure:
		l.streaks.failure++
	}
	// A call that timed out may still be running inside the legacy system.
	if signal == TimedOut || signal == Unavailable && l.streaks.unavailable > toleratedUnavailableStreak {
		l.value, l.responseCount = max(l.value-1, 0), 0
	}

	isPaused := l.streaks.retryAfter >= pauseRetryAfterStreak
	if !l.isOpen && (l.value == 0 || l.streaks.failure >= outageFailureStreak || isPaused) {
		l.isOpen, l.openedAt, l.probeAt = true, now, now.Add(minProbeWait)
	}
	l.scheduleProbe(now, permit)
	if until := now.Add(min(retryAfter, wire.MaxRetryAfter)); isPaused && until.After(l.probeAt) {
		l.probeAt = until
	}
}

// scheduleProbe sets the time of the next probe, if permit was a probe.
func (l *Limit) scheduleProbe(now time.Time, permit Permit) {
	if next := now.Add(min(max(now.Sub(l.openedAt)/probeWaitDivisor, minProbeWait), maxProbeWait)); permit.probe && next.After(l.probeAt) {
		l.probeAt = next
	}
}

// applyAdaptiveLevel sets the limit to the adaptive level, unless errors have lowered it
// further.
func (l *Limit) applyAdaptiveLevel(now time.Time, permit Permit, signal Signal) {
	if l.adaptive == nil {
		return
	}
	backedOff := l.value < l.ceiling()
	l.adaptive.end(now, permit, signal)
	if !backedOff || l.value > l.ceiling() {
		l.value = l.ceiling()
	}
}
