package flowcontrol

import (
	"slices"
	"testing"
	"time"
)

var epoch = time.Unix(0, 0)

// runCall runs one call from start to end, at epoch.
func runCall(l *Limit, signal Signal) { l.End(epoch, l.Start(epoch, 1), signal, 0) }

func TestLimitAfterSequentialCalls(t *testing.T) {
	const a, u, f, r, o = Responded, Unavailable, FirstFailure, RecordError, TimedOut
	repeatSignal := func(signal Signal, count int) []Signal { return slices.Repeat([]Signal{signal}, count) }
	for name, c := range map[string]struct {
		signals  []Signal
		expected int
	}{
		"responses keep the limit":              {[]Signal{a, a}, 16},
		"two unavailable calls keep the limit":  {[]Signal{u, u, a, u, u}, 16},
		"each further one subtracts one":        {repeatSignal(u, 5), 13},
		"eight responses add one":               {append(repeatSignal(u, 5), repeatSignal(a, 15)...), 14},
		"15 failures keep the limit":            {repeatSignal(f, 15), 16},
		"16 failures open the circuit":          {repeatSignal(f, 16), 0},
		"a response ends the streak":            {append(repeatSignal(f, 15), a, f), 16},
		"record errors keep the limit":          {repeatSignal(r, 20), 16},
		"cancelled calls keep the limit":        {[]Signal{o, Unknown, Unknown}, 15},
		"each timeout subtracts one":            {[]Signal{o, o, o}, 13},
		"a successful probe restores the limit": {append(repeatSignal(o, 16), a), 16},
	} {
		l := NewLimit(16, false)
		for _, signal := range c.signals {
			runCall(l, signal)
		}
		if l.Value() != c.expected || l.BackedOff() != (c.expected < 16) {
			t.Errorf("%s: the limit is %d, expected %d; backed off: %v", name, l.Value(), c.expected, l.BackedOff())
		}
	}
}

func TestTimeoutKeepsTheLimitIfALaterCallResponded(t *testing.T) {
	l := NewLimit(16, false)
	hungCall := l.Start(epoch, 1)
	runCall(l, Responded)
	if l.End(epoch, hungCall, TimedOut, 0); l.Value() != 16 {
		t.Errorf("the limit is %d, expected 16", l.Value())
	}
}

func TestRejectionStreakFollowsTheOrderInWhichCallsStart(t *testing.T) {
	l := NewLimit(4, false)
	var streak RejectionStreak
	earlierCall := l.Start(epoch, 1)
	streak.AddRejection(l.Start(epoch, 2))
	streak.AddSuccess(earlierCall)
	if length := streak.AddRejection(l.Start(epoch, 1)); length != 2 {
		t.Errorf("the streak is %d after an earlier call's success; expected 2", length)
	}
	streak.AddSuccess(l.Start(epoch, 1))
	if length := streak.AddRejection(l.Start(epoch, 1)); length != 1 {
		t.Errorf("the streak is %d after a later call's success; expected 1", length)
	}
}

func TestOpenCircuitSendsOneProbeAtATime(t *testing.T) {
	l := NewLimit(2, false)
	runCall(l, TimedOut)
	runCall(l, TimedOut)
	due := epoch.Add(minProbeWait)
	if allowedBeforeProbe, allowedAtProbe, allowedWithBusySlots := l.Allowed(due.Add(-1), 0), l.Allowed(due, 0), l.Allowed(due, 2); allowedBeforeProbe != 0 || allowedAtProbe != 1 || allowedWithBusySlots != 2 {
		t.Fatalf("Allowed is %d before the probe time, %d at the probe time, and %d with 2 calls running; expected 0, 1 and 2", allowedBeforeProbe, allowedAtProbe, allowedWithBusySlots)
	}
	probe := l.Start(due, 1)
	if got := l.Allowed(due.Add(time.Hour), 1); got != 0 {
		t.Errorf("Allowed is %d during a probe; expected 0", got)
	}
	l.End(due, probe, Unknown, 0)
	if got := l.Allowed(due, 0); got != 1 {
		t.Errorf("Allowed is %d after a probe was cancelled; expected 1", got)
	}
}

func TestConsecutiveRetryAftersDelayTheProbeUpToACap(t *testing.T) {
	for retryAfter, expected := range map[time.Duration]time.Duration{0: minProbeWait, time.Minute: time.Minute, 1000 * time.Hour: 5 * time.Minute} {
		l := NewLimit(1, false)
		for i := range pauseRetryAfterStreak {
			if l.Allowed(epoch.Add(minProbeWait), 0) != 1 {
				t.Errorf("retryAfter %v: the worker is paused after %d calls; expected no pause before pauseRetryAfterStreak calls", retryAfter, i)
			}
			l.End(epoch, l.Start(epoch, 1), Unavailable, retryAfter)
		}
		if due := epoch.Add(expected); l.Allowed(due.Add(-1), 0) != 0 || l.Allowed(due, 0) != 1 {
			t.Errorf("retryAfter %v: the probe is not due after %v", retryAfter, expected)
		}
	}
}

func TestOutageLimitsProbeRateAndRecoversWithinMaxProbeWait(t *testing.T) {
	for _, signal := range []Signal{Unavailable, FirstFailure, TimedOut} {
		s := newSimulation(NewLimit(16, false), 1, newUniformTimes(baseCallTime))
		s.run(time.Second)
		s.signal = signal
		if got := s.run(15 * time.Second); got.calls > 100 {
			t.Errorf("signal %d: %d calls started in the first 15 s; expected at most 100", signal, got.calls)
		}
		s.run(time.Minute)
		if got := s.run(time.Minute); got.calls < 11 || got.calls > 12 {
			t.Errorf("signal %d: %d probes in a minute, expected one every 5 s", signal, got.calls)
		}
		s.signal = Responded
		if s.run(maxProbeWait + time.Second); s.limit.Value() != 16 {
			t.Errorf("signal %d: the limit is %d at 6 s after the outage; expected 16", signal, s.limit.Value())
		}
	}
}

func TestOverdueCallOccupiesOnlyItsOwnSlot(t *testing.T) {
	l := NewLimit(4, false)
	runCall(l, TimedOut)
	runCall(l, TimedOut)
	if allowedWhileRunning, allowedAfterReturn := l.Allowed(epoch, 2), l.Allowed(epoch, 0); allowedWhileRunning != 4 || allowedAfterReturn != 2 {
		t.Errorf("Allowed is %d while both timed-out calls run, and %d once they return; expected 4 and 2", allowedWhileRunning, allowedAfterReturn)
	}
	runCall(l, Responded)
	if got := l.Allowed(epoch, 2); got != 4 {
		t.Errorf("Allowed is %d with 4 slots; expected 4", got)
	}
}
