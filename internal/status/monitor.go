package status

import (
	"slices"
	"time"

	"go.uber.org/zap"
)

const (
	maxStalls = 50
	maxPoints = 15 * 60
	// startupGracePeriod is how long a new stage may wait for Kafka, its group and its
	// first worker before that counts as a stall.
	startupGracePeriod = 15 * time.Second
)

// A Stall is an interval during which one cause delayed records.
type Stall struct {
	State   State     `json:"state"`
	Start   time.Time `json:"start"`
	Seconds float64   `json:"seconds"`
	Ongoing bool      `json:"ongoing"`
	// Reason is Diagnosis.Reason at the start of the stall.
	Reason string `json:"reason"`
}

// A Point is one sample of the dashboard's charts. There is one per second.
type Point struct {
	At       int64   `json:"at"` // At is in Unix milliseconds.
	In       float64 `json:"in"`
	Out      float64 `json:"out"`
	Lag      int64   `json:"lag"`
	Credit   int     `json:"credit"`
	InFlight int     `json:"in_flight"`
	// P50 and P99 are in seconds, and are omitted if no call completed recently.
	P50   float64 `json:"p50,omitempty"`
	P99   float64 `json:"p99,omitempty"`
	Stall State   `json:"stall,omitempty"`
}

// A Monitor debounces the diagnosis of one stage, keeps a bounded history, and logs the
// start and end of each stall. It is not safe for concurrent use.
type Monitor struct {
	log      *zap.Logger
	history  sampleHistory
	snapshot Snapshot
	trend    Trend
	workers  workerTracker

	reported          Diagnosis
	reportedSince     time.Time
	lastConfirmedAt   time.Time // lastConfirmedAt is when Diagnose last returned the reported state.
	pendingStallSince time.Time // pendingStallSince is when Diagnose began to return a different unhealthy state.

	startedAt       time.Time
	startupComplete bool
	timeInState     map[State]time.Duration
	stallCounts     map[State]int
	stalls          []Stall // stalls is ordered newest first.
	points          []Point
}

// NewMonitor returns a Monitor with an empty history.
func NewMonitor(log *zap.Logger) *Monitor {
	return &Monitor{log: log, workers: workerTracker{}, timeInState: map[State]time.Duration{}, stallCounts: map[State]int{}}
}

// Observe processes the next snapshot. Call it at least once per Interval.
func (m *Monitor) Observe(s Snapshot) {
	if m.startedAt.IsZero() {
		m.startedAt = s.At
	} else {
		m.timeInState[m.reported.State] += s.At.Sub(m.snapshot.At)
	}
	m.snapshot = s
	m.trend = m.history.computeTrend(&s, m.reported.State)
	m.trend.WorkerHealth = m.workers.assessWorkers(&s, m.trend)
	m.debounceDiagnosis(Diagnose(&s, m.trend), s.At)
	m.trackStall(&s)
	m.appendPoint(&s)
}

// debounceDiagnosis replaces the reported diagnosis with d once the enter delay of d's
// state and the exit delay of the reported state have elapsed.
func (m *Monitor) debounceDiagnosis(d Diagnosis, now time.Time) {
	if d.State == m.reported.State {
		m.reported, m.lastConfirmedAt, m.pendingStallSince = d, now, time.Time{}
		return
	}
	if d.State.Healthy() {
		m.pendingStallSince = time.Time{}
	} else if m.pendingStallSince.IsZero() {
		m.pendingStallSince = now
	}
	enterDelay, _ := d.State.getDebounceDelays()
	_, exitDelay := m.reported.State.getDebounceDelays()
	if enterDelay == 0 && !d.State.Healthy() {
		exitDelay = 0
	}
	if m.reported.State == "" || now.Sub(m.pendingStallSince) >= enterDelay && now.Sub(m.lastConfirmedAt) >= exitDelay {
		m.reported, m.reportedSince, m.lastConfirmedAt, m.pendingStallSince = d, now, now, time.Time{}
	}
}

func (m *Monitor) getOngoingStall() *Stall {
	if len(m.stalls) == 0 || !m.stalls[0].Ongoing {
		return nil
	}
	return &m.stalls[0]
}

func (m *Monitor) trackStall(s *Snapshot) {
	state := m.reported.State
	if stall := m.getOngoingStall(); stall != nil {
		duration := s.At.Sub(stall.Start)
		stall.Seconds = duration.Seconds()
		if stall.State == state {
			return
		}
		stall.Ongoing = false
		m.log.Info("stall ended", zap.String("state", string(stall.State)), zap.String("lasted", FormatDuration(duration)),
			zap.String("now", string(state)), zap.Int64("lag", s.Lag))
	}

	starting := state == Rebalancing || state == NoWorker || state == KafkaDown
	m.startupComplete = m.startupComplete || !starting || s.At.Sub(m.startedAt) >= startupGracePeriod
	// In KafkaDown the lag is unknown, so assume that records are waiting.
	hasWaitingRecords := s.Lag > 0 || state == KafkaDown
	if state.Healthy() || !m.startupComplete || !hasWaitingRecords || s.Stopping {
		return
	}
	m.stallCounts[state]++
	m.stalls = slices.Insert(m.stalls[:min(len(m.stalls), maxStalls-1)], 0,
		Stall{State: state, Start: s.At, Ongoing: true, Reason: m.reported.Reason})
	level := zap.WarnLevel
	if state.IsIntentional() {
		level = zap.InfoLevel
	}
	logged := Diagnose(s.redactErrors(), m.trend)
	m.log.Log(level, "stall started", zap.String("state", string(state)),
		zap.String("reason", logged.Reason), zap.String("advice", logged.Advice))
}

func (m *Monitor) appendPoint(s *Snapshot) {
	if len(m.points) > 0 && m.points[len(m.points)-1].At/1000 == s.At.Unix() {
		return
	}
	point := Point{
		At: s.At.UnixMilli(), In: m.trend.ArrivalRate, Out: m.trend.FinishRate,
		Lag: s.Lag, Credit: s.Credit, InFlight: s.InFlight,
	}
	if m.trend.SinceLastFinish < max(stallThreshold, 2*m.trend.CallP50) {
		point.P50, point.P99 = m.trend.CallP50.Seconds(), m.trend.CallP99.Seconds()
	}
	if stall := m.getOngoingStall(); stall != nil {
		point.Stall = stall.State
	}
	m.points = append(m.points[max(len(m.points)+1-maxPoints, 0):], point)
}

// Points returns a copy of the chart points later than after, oldest first. At most
// maxPoints (15 minutes) are retained.
func (m *Monitor) Points(after time.Time) []Point {
	i := len(m.points)
	for i > 0 && m.points[i-1].At > after.UnixMilli() {
		i--
	}
	return append([]Point{}, m.points[i:]...)
}
