package status

import (
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/weirbridge/weir/internal/stage/scheduler"
)

// A simulation feeds a Monitor from a simulated pipeline with a fake clock. Records arrive
// at rate per second, and each occupies a slot for callDuration.
type simulation struct {
	t       *testing.T
	monitor *Monitor
	logs    *observer.ObservedLogs

	rate         float64
	slots        int
	callDuration func() time.Duration
	singleKey    bool
	fault        func(*Snapshot) // fault modifies each snapshot.

	now             time.Time
	pendingArrivals float64
	totals          Totals
	calls           Histogram
	running         [][2]time.Time // running holds the start and end time of each call.
	stateChanges    []State
}

func constantDuration(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

// newSimulation returns a pipeline with 16 slots, a capacity of 160 records per second, and
// an arrival rate of 50.
func newSimulation(t *testing.T) *simulation {
	core, logs := observer.New(zap.InfoLevel)
	return &simulation{
		t: t, monitor: NewMonitor(zap.New(core)), logs: logs,
		rate: 50, slots: 16, callDuration: constantDuration(100 * time.Millisecond), now: time.Unix(1e9, 0),
	}
}

func (sim *simulation) advanceTime(d time.Duration) *Report {
	const step = 10 * time.Millisecond
	for range d / step {
		sim.now = sim.now.Add(step)
		for sim.pendingArrivals += sim.rate * step.Seconds(); sim.pendingArrivals >= 1; sim.pendingArrivals-- {
			sim.totals.Arrived++
		}
		sim.running = slices.DeleteFunc(sim.running, func(call [2]time.Time) bool {
			if call[1].After(sim.now) {
				return false
			}
			sim.calls.Observe(sim.now.Sub(call[0]))
			sim.totals.Done++
			sim.totals.Finished++
			return true
		})
		for sim.totals.Sent < sim.totals.Arrived && len(sim.running) < sim.slots && (!sim.singleKey || len(sim.running) == 0) {
			sim.running = append(sim.running, [2]time.Time{sim.now, sim.now.Add(sim.callDuration())})
			sim.totals.Sent++
		}
		if sim.now.UnixNano()%int64(Interval) == 0 {
			sim.monitor.Observe(sim.takeSnapshot())
			sim.stateChanges = slices.Compact(append(sim.stateChanges, sim.monitor.reported.State))
		}
	}
	return sim.monitor.Report()
}

func (sim *simulation) takeSnapshot() Snapshot {
	lag, busy := sim.totals.Arrived-sim.totals.Finished, len(sim.running)
	s := Snapshot{
		At: sim.now, Group: "billing", Sink: "invoices", Calls: sim.calls, Lag: lag,
		Snapshot: scheduler.Snapshot{
			Totals: sim.totals, Buffered: int(lag), InFlight: busy, Credit: sim.slots - busy, BusyKeys: busy, ReadyKeys: int(lag) - busy,
		},
		Workers: []Worker{{Name: "w1", Slots: sim.slots, Limit: sim.slots, Running: busy, Batch: 1}},
	}
	if busy > 0 {
		s.Workers[0].Oldest = newPendingRecord(sim.running[0][0])
	}
	if sim.singleKey {
		s.ReadyKeys, s.Longest = 0, newPendingRecord(sim.now)
		s.Longest.Queue = int(lag)
	}
	if sim.fault != nil {
		sim.fault(&s)
	}
	return s
}

func newPendingRecord(since time.Time) *PendingRecord {
	return &PendingRecord{Topic: "orders", Partition: 3, Offset: 1042, Key: []byte("acct-77"), Since: since, State: "retrying", Queue: 1}
}

func (sim *simulation) expectState(report *Report, state State, phrases ...string) {
	sim.t.Helper()
	message := report.Reason + " " + report.Advice
	if report.State != state {
		sim.t.Fatalf("state is %s, expected %s: %s", report.State, state, message)
	}
	for _, phrase := range phrases {
		if !strings.Contains(message, phrase) {
			sim.t.Errorf("the diagnosis %q does not contain %q", message, phrase)
		}
	}
}

func (sim *simulation) expectChanges(expected ...State) {
	sim.t.Helper()
	if !slices.Equal(sim.stateChanges, expected) {
		sim.t.Errorf("state changes are %v, expected %v", sim.stateChanges, expected)
	}
}

func injectFault(edit func(s *Snapshot, since time.Time)) func(*simulation) {
	return func(sim *simulation) {
		since := sim.now
		sim.fault = func(s *Snapshot) { edit(s, since) }
	}
}

func TestEveryStallHasANamedCause(t *testing.T) {
	for name, c := range map[string]struct {
		cause   func(*simulation)
		state   State
		phrases []string
	}{
		"no worker": {injectFault(func(s *Snapshot, _ time.Time) { s.Workers = nil }), NoWorker, []string{"none is connected"}},
		"pause":     {injectFault(func(s *Snapshot, _ time.Time) { s.Paused = true }), Paused, []string{"processor1 resume"}},
		"rebalance": {injectFault(func(s *Snapshot, _ time.Time) { s.Rebalancing = true }), Rebalancing, []string{"orders:3:1042"}},
		"rate":      {injectFault(func(s *Snapshot, _ time.Time) { s.Throttle, s.Rate = "--rate", 0.5 }), Throttled, []string{"--rate allows 0.5 per second"}},
		"kafka":     {injectFault(func(s *Snapshot, _ time.Time) { s.KafkaError = "no route\x1b[2J" }), KafkaDown, []string{`no route\x1b[2J.`}},
		"sink": {injectFault(func(s *Snapshot, since time.Time) {
			s.Workers[0].Writes = Writes{Unwritten: 1200, Wait: s.At.Sub(since)}
		}), SinkSlow, []string{"worker w1 has 1,200 results", "the oldest for 3 s", "invoices"}},
		"open circuit": {injectFault(func(s *Snapshot, _ time.Time) {
			s.Workers[0].Limit, s.Workers[0].Failing, s.Workers[0].Error = 0, 25, "HTTP 401"
		}), HandlerDown, []string{"the last 25 calls failed", "HTTP 401"}},
		"bad record": {injectFault(func(s *Snapshot, since time.Time) {
			w := newPendingRecord(since)
			w.Tries, w.Queue, w.Error = 2, 5, "HTTP 500"
			s.BlockedKeys, s.Retrying = 1, []PendingRecord{*w}
		}), KeyBlocked, []string{"orders:3:1042 (key acct-77) has failed twice, and 4 records wait behind it", "skip orders:3:1042"}},
		"hang":     {func(sim *simulation) { sim.callDuration = constantDuration(8 * time.Second) }, HandlerSlow, []string{"all 16 slots", "no call has finished", "usually take 100 ms", "acct-77"}},
		"slowdown": {func(sim *simulation) { sim.callDuration = constantDuration(time.Second) }, HandlerSlow, []string{"calls take 1 s, up from 100 ms"}},
		"overload": {func(sim *simulation) { sim.rate = 300 }, HandlerSlow, []string{"arrive at 300 per second", "More workers or a higher --concurrency would help"}},
		"hot key":  {func(sim *simulation) { sim.singleKey = true }, HandlerSlow, []string{"1 of 16 slots", "won't help: key acct-77"}},
	} {
		t.Run(name, func(t *testing.T) {
			sim := newSimulation(t)
			sim.advanceTime(10 * time.Second)
			c.cause(sim)
			sim.expectState(sim.advanceTime(3*time.Second), c.state, c.phrases...)
			sim.advanceTime(20 * time.Second)
			sim.rate, sim.callDuration, sim.singleKey, sim.fault = 50, constantDuration(100*time.Millisecond), false, nil
			report := sim.advanceTime(time.Minute)

			sim.expectChanges(Flowing, c.state, Flowing)
			if lines := sim.logs.All(); len(lines) != 2 || lines[0].Message != "stall started" || lines[1].Message != "stall ended" {
				t.Errorf("logged %v, expected the stall's start and end", lines)
			}
			if len(report.Stalls) != 1 || report.Stalls[0].Ongoing || report.Stalls[0].Seconds < 20 || report.Stalls[0].Seconds != report.SecondsInState[c.state] {
				t.Errorf("the stalls are %+v, with %v s in the state; expected one finished stall of that duration, at least 20 s", report.Stalls, report.SecondsInState[c.state])
			}
		})
	}
}

func TestHangWithRisingLagReportsTheOldestCall(t *testing.T) {
	sim := newSimulation(t)
	sim.rate = 300
	sim.advanceTime(10 * time.Second)
	sim.callDuration = constantDuration(time.Minute)
	sim.expectState(sim.advanceTime(time.Second), HandlerSlow, "arrive at 300 per second", "The oldest is orders:3:1042")
}

func TestQuicklyDrainingBacklogIsNotAStall(t *testing.T) {
	sim := newSimulation(t)
	sim.advanceTime(10 * time.Second)
	sim.fault = func(s *Snapshot) { s.Lag += 5 } // A small increase before a burst is not a sustained rise.
	sim.advanceTime(time.Second)
	sim.totals.Arrived += 11_000
	report := sim.advanceTime(10 * time.Second)
	sim.expectState(report, Flowing, "Catching up")
	if remaining := report.CatchUpSeconds; remaining == nil || *remaining < 85 || *remaining > 95 || !report.MoreWorkersWouldHelp {
		t.Errorf("expected 90 s to catch up and MoreWorkersWouldHelp, got %q %q", report.Reason, report.Advice)
	}
	sim.advanceTime(2 * time.Minute)
	sim.rate, sim.fault = 0, nil
	sim.expectState(sim.advanceTime(3*time.Second), Idle)
	sim.expectChanges(Flowing, Idle)
}

func TestLongBacklogWithSlowCallsIsAStall(t *testing.T) {
	sim := newSimulation(t)
	sim.rate, sim.slots, sim.callDuration, sim.totals.Arrived = 0, 1, constantDuration(time.Second), 600
	sim.expectState(sim.advanceTime(3*time.Second), HandlerSlow, "the only slot is busy")
	sim.expectState(sim.advanceTime(time.Minute), HandlerSlow, "which will take about 9 min")
}

func TestVariableLatencyDoesNotFlapTheState(t *testing.T) {
	for slots, expected := range map[int]State{1: HandlerSlow, 8: Flowing} {
		sim, n := newSimulation(t), 0
		sim.rate, sim.slots, sim.callDuration = 1, slots, func() time.Duration {
			if n++; n%5 == 0 {
				return 5 * time.Second
			}
			return time.Second
		}
		sim.advanceTime(40 * time.Second)
		sim.stateChanges = nil
		sim.advanceTime(20 * time.Minute)
		sim.expectChanges(expected)
		if points := len(sim.monitor.Points(time.Time{})); points != maxPoints {
			t.Errorf("retained %d points; expected %d", points, maxPoints)
		}
	}
}

func TestSlowdownIsNotReportedAsOverload(t *testing.T) {
	for _, rate := range []float64{30, 60, 140} {
		for phase := time.Duration(0); phase < Interval; phase += 40 * time.Millisecond {
			sim := newSimulation(t)
			sim.rate = rate
			sim.advanceTime(5*time.Second + phase)
			sim.callDuration = constantDuration(5 * time.Second)
			report := sim.advanceTime(3 * time.Second)
			sim.expectState(report, HandlerSlow)
			if first := report.Stalls[0].Reason; !strings.Contains(first, "usually take 100 ms") {
				t.Errorf("at %v records per second, %v after a sample, the stall's reason is %q; expected it to state the baseline of 100 ms", rate, phase, first)
			}
		}
	}
}

func TestStallPersistsUntilLagFalls(t *testing.T) {
	sim := newSimulation(t)
	sim.rate = 0
	sim.advanceTime(5 * time.Second)
	sim.rate = 320
	sim.expectState(sim.advanceTime(2*time.Second), HandlerSlow, "arrive at 320 per second")
	sim.rate = 160
	sim.advanceTime(time.Minute)
	sim.expectChanges(Idle, Flowing, HandlerSlow)
}

func TestIntermittentFaultIsDebounced(t *testing.T) {
	sim := newSimulation(t)
	failWrites := func(s *Snapshot) { s.Writes = Writes{Unwritten: 1, Error: "not enough replicas"} }
	alternateFault := func(on, off time.Duration) {
		for range 10 {
			sim.fault = nil
			sim.advanceTime(off)
			sim.fault = failWrites
			sim.advanceTime(on)
		}
	}
	alternateFault(Interval, time.Second)
	sim.expectChanges(Flowing)
	alternateFault(time.Second, time.Second)
	sim.expectChanges(Flowing, SinkSlow)
}

func TestOutageIsDistinguishedFromOneFailingRecord(t *testing.T) {
	for _, c := range []struct {
		keys             int
		unavailableCount int64
		expected         State
	}{{1, 0, KeyBlocked}, {1, 1, HandlerDown}, {outageKeyCount, 0, HandlerDown}} {
		sim := newSimulation(t)
		sim.advanceTime(5 * time.Second)
		sim.rate = 0
		sim.advanceTime(time.Second)
		injectFault(func(s *Snapshot, since time.Time) {
			s.Lag, s.Buffered, s.BlockedKeys, s.Retrying = int64(c.keys), c.keys, c.keys, []PendingRecord{*newPendingRecord(since)}
			s.Workers[0].Failing, s.Totals.Unavailable = 20, c.unavailableCount
		})(sim)
		sim.expectState(sim.advanceTime(3*time.Second), c.expected)
	}
}

func TestMissingCreditAndFetchStarvationAreReported(t *testing.T) {
	for credit, expected := range map[int]State{0: HandlerSlow, 16: KafkaDown} {
		sim := newSimulation(t)
		sim.rate, sim.fault = 0, func(s *Snapshot) { s.Lag, s.Credit = 12, credit }
		sim.expectState(sim.advanceTime(10*time.Second), expected, "12 records wait, but")
	}
}

func TestPendingDeadLetterIsNotReportedAsKeyBlocked(t *testing.T) {
	sim := newSimulation(t)
	sim.fault = func(s *Snapshot) {
		s.BlockedKeys, s.Retrying = 1, []PendingRecord{{State: "writing", Since: s.At.Add(-time.Hour)}}
	}
	sim.expectState(sim.advanceTime(5*time.Second), Flowing)
}

func TestSlotsFilledSinceTheLastVitalsAreBusy(t *testing.T) {
	sim := newSimulation(t)
	sim.callDuration, sim.fault = constantDuration(time.Hour), func(s *Snapshot) { s.Workers[0].Running, s.Workers[0].InFlight = 0, s.InFlight }
	report := sim.advanceTime(3 * time.Second)
	sim.expectState(report, HandlerSlow, "all 16 slots")
	if running := report.Workers[0].Running; running != 16 {
		t.Errorf("WorkerReport.Running is %d; expected 16", running)
	}
}

func TestStartupIsNotAStall(t *testing.T) {
	sim := newSimulation(t)
	sim.fault = func(s *Snapshot) { s.Rebalancing = true }
	sim.expectState(sim.advanceTime(4*time.Second), Rebalancing)
	sim.fault = func(s *Snapshot) { s.Workers = nil }
	sim.expectState(sim.advanceTime(4*time.Second), NoWorker)
	if sim.logs.Len() > 0 {
		t.Errorf("logged %v; expected nothing during startup", sim.logs.All())
	}
	if report := sim.advanceTime(startupGracePeriod); len(report.Stalls) != 1 {
		t.Errorf("stalls are %v; expected one after startupGracePeriod with no worker", report.Stalls)
	}
}

func TestFormatDuration(t *testing.T) {
	for d, expected := range map[time.Duration]string{
		0: "0 s", 35 * time.Microsecond: "35 µs", 999 * time.Millisecond: "1 s", 4840 * time.Millisecond: "4.8 s",
		31 * time.Second: "31 s", 150 * time.Second: "2.5 min", 3 * time.Hour: "3 h", 72 * time.Hour: "3 days",
	} {
		if got := FormatDuration(d); got != expected {
			t.Errorf("FormatDuration(%v) = %q, expected %q", d, got, expected)
		}
	}
}
