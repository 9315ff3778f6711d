package groupstate

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/testutil/testtool"
)

const (
	tickDuration   = 100 * time.Millisecond
	sessionTimeout = 10 * time.Second
	// workerLease is how long the calls of a killed or suspended stage can keep running.
	workerLease     = 8 * time.Second
	maxCallDuration = 3 * time.Second
)

// A model is a group coordinator, and stages whose requests and responses have random delays.
type model struct {
	*testing.T
	random *rand.Rand
	limits Limits
	now    time.Time
	// delayProbability is the probability that a request or response waits for another tick.
	delayProbability float64

	commits     []Entry
	owners      []*modelStage // owners has a nil element for each unassigned partition.
	stages      []*modelStage
	lastStageID uint64
}

type modelStage struct {
	*Member
	demand      int
	callEnds    []time.Time
	callCount   int
	heldPermits int
	committed   map[int]uint64 // committed holds the committed Sequence of each partition that the stage believes it owns.

	pendingCommit map[int]Entry
	pendingView   []Entry
	requestedAt   time.Time

	heartbeatAt, suspendedUntil time.Time
	isKilled, isLeaving         bool
	isFenced                    bool // isFenced is true if the coordinator has removed the stage, and the stage has not noticed.
}

func newModel(t *testing.T, seed uint64, limits Limits, partitionCount int) *model {
	return &model{
		T: t, random: rand.New(rand.NewPCG(seed, 0)), limits: limits, now: time.Unix(1e9, 0),
		commits: make([]Entry, partitionCount), owners: make([]*modelStage, partitionCount),
	}
}

func (m *model) startStage(demand int) *modelStage {
	m.lastStageID++
	config := Config{
		StageID: m.random.Uint64N(1000)<<20 | m.lastStageID, Limits: m.limits,
		Lease: sessionTimeout, Quarantine: RenewalInterval + workerLease, Expiry: sessionTimeout + maxCallDuration,
	}
	s := &modelStage{Member: NewMember(config), demand: demand, committed: map[int]uint64{}, heartbeatAt: m.now}
	m.stages = append(m.stages, s)
	return s
}

func (m *model) isRunning(s *modelStage) bool { return !s.isKilled && !m.now.Before(s.suspendedUntil) }

func (m *model) assignPartition(partition int, s *modelStage) {
	m.owners[partition], s.committed[partition] = s, 0
	s.AddPartition(m.commits[partition], m.now)
}

func (m *model) removeMember(s *modelStage) {
	s.isFenced = true
	for partition, owner := range m.owners {
		if owner == s {
			m.owners[partition] = nil
		}
	}
}

// rebalance moves one partition towards an even assignment. As in Kafka, it waits until every
// member responds or has expired.
func (m *model) rebalance() {
	var members []*modelStage
	for _, s := range m.stages {
		if m.now.Sub(s.heartbeatAt) > sessionTimeout {
			m.removeMember(s)
		}
		if !s.isFenced && !m.isRunning(s) {
			return
		}
		if !s.isFenced && !s.isLeaving {
			members = append(members, s)
		}
	}
	if len(members) == 0 {
		return
	}
	smallest := slices.MinFunc(members, func(a, b *modelStage) int { return len(a.committed) - len(b.committed) })
	if partition := slices.Index(m.owners, nil); partition >= 0 {
		m.assignPartition(partition, smallest)
		return
	}
	for partition, owner := range m.owners {
		// A stage's last partition has all its calls, which must drain first.
		isDrained := len(owner.committed) > 1 || len(owner.callEnds) == 0
		if (owner.isLeaving || len(owner.committed) > len(smallest.committed)+1) && isDrained && owner.pendingCommit == nil && !m.isDelayed() {
			// The remaining partitions get the claim in the same commit, which may fail.
			if delete(owner.committed, partition); !m.isDelayed() || m.isAnyCommitDue(owner) {
				for remaining := range owner.committed {
					m.commits[remaining] = owner.GetEntry(false)
				}
				if m.commits[partition] = owner.GetEntry(false); owner.MayRemoveClaim() {
					m.commits[partition] = Entry{}
				}
			}
			m.owners[partition] = nil
			return
		}
	}
}

func (m *model) isAnyCommitDue(s *modelStage) bool { return len(m.buildCommit(s)) > 0 }

func (m *model) isDelayed() bool { return m.random.Float64() < m.delayProbability }

func (m *model) buildCommit(s *modelStage) (entries map[int]Entry) {
	isLowest := true
	for partition := range m.commits {
		if sequence, isOwned := s.committed[partition]; isOwned {
			if s.IsCommitDue(sequence, isLowest) {
				if entries == nil {
					entries = map[int]Entry{}
				}
				entries[partition] = s.GetEntry(isLowest)
			}
			isLowest = false
		}
	}
	return entries
}

func (m *model) exchangeState(s *modelStage) {
	if s.pendingCommit == nil {
		s.pendingCommit = m.buildCommit(s)
	}
	if !m.isDelayed() {
		for partition, entry := range s.pendingCommit {
			m.commits[partition], s.committed[partition] = entry, entry.Sequence
		}
		s.pendingCommit = nil
	}
	if s.pendingView == nil && s.IsObservationDue(m.now, len(s.committed) == len(m.commits)) {
		s.pendingView, s.requestedAt = slices.Clone(m.commits), m.now
	}
	if s.pendingView != nil && !m.isDelayed() {
		var commits []Commit
		for partition, entry := range s.pendingView {
			_, isOwned := s.committed[partition]
			commits = append(commits, Commit{Entry: entry, IsOwned: isOwned})
		}
		s.Observe(commits, len(s.committed), s.requestedAt, m.now)
		s.pendingView = nil
	}
}

func (m *model) runStage(s *modelStage) {
	if s.isFenced {
		s.committed, s.pendingCommit, s.isFenced = map[int]uint64{}, nil, false
	}
	s.heartbeatAt = m.now
	load := Load{UsedSlots: len(s.callEnds), HeldPermits: s.heldPermits}
	if !s.isLeaving && len(s.committed) > 0 {
		load.WaitingSlots, load.RateBacklog = max(s.demand-len(s.callEnds), 0), 100*s.demand
	}
	s.Advance(Input{Load: load, OwnsPartitions: len(s.committed) > 0}, m.now)
	m.exchangeState(s)
	for i := 0; i < load.WaitingSlots && int64(len(s.callEnds)) < s.GetShare()[Slots] && s.GetShare()[Rate] > 0; i++ {
		duration := tickDuration
		if m.isDelayed() {
			duration += time.Duration(m.random.Int64N(int64(maxCallDuration - tickDuration)))
		}
		s.callEnds = append(s.callEnds, m.now.Add(duration))
		s.callCount++
	}
}

// runFor advances the model, and checks at each step that the group is within its limits.
func (m *model) runFor(duration time.Duration) {
	m.Helper()
	for end := m.now.Add(duration); m.now.Before(end); {
		m.now = m.now.Add(tickDuration)
		m.stages = slices.DeleteFunc(m.stages, func(s *modelStage) bool {
			s.callEnds = slices.DeleteFunc(s.callEnds, func(end time.Time) bool { return !end.After(m.now) })
			return len(s.callEnds) == 0 && (s.isKilled && s.isFenced || s.isLeaving && len(s.committed) == 0)
		})
		m.rebalance()
		for _, i := range m.random.Perm(len(m.stages)) {
			if m.isRunning(m.stages[i]) {
				m.runStage(m.stages[i])
			}
			if used, limit := m.sumUsage(), m.limits.toAmounts(); used[Slots] > limit[Slots] || used[Rate] > limit[Rate] {
				m.Fatalf("at %v the group uses %v; expected at most %v", m.now.Sub(time.Unix(1e9, 0)), used, limit)
			}
		}
	}
}

func (m *model) sumUsage() (used Amounts) {
	for _, s := range m.stages {
		used[Slots] += int64(len(s.callEnds))
		if m.isRunning(s) && !s.isFenced && len(s.committed) > 0 {
			used[Rate] += s.GetShare()[Rate]
		}
	}
	return used
}

// interruptStage lets s's calls run for as long as its workers' leases allow.
func (m *model) interruptStage(s *modelStage) {
	for i := range s.callEnds {
		s.callEnds[i] = m.now.Add(workerLease)
	}
}

func (m *model) injectFault() {
	running := slices.DeleteFunc(slices.Clone(m.stages), func(s *modelStage) bool { return !m.isRunning(s) || s.isLeaving })
	demand := []int{0, 1, 3, 100}[m.random.IntN(4)]
	if len(running) == 0 || len(running) < 5 && m.random.IntN(3) == 0 {
		m.startStage(demand)
		return
	}
	switch s := running[m.random.IntN(len(running))]; m.random.IntN(7) {
	case 0:
		s.isLeaving = len(running) > 1
	case 1:
		s.isKilled = true
		m.interruptStage(s)
	case 2:
		s.suspendedUntil = m.now.Add(time.Duration(m.random.Int64N(int64(2 * sessionTimeout))))
		m.interruptStage(s)
	case 3: // A static member's successor takes its partitions at once.
		successor := m.startStage(100)
		s.isKilled, s.isFenced = true, true
		m.interruptStage(s)
		for partition, owner := range m.owners {
			if owner == s {
				m.assignPartition(partition, successor)
			}
		}
	default:
		s.demand = demand
	}
}

func TestModelHoldsLimitsThroughKillsSuspensionsAndRebalances(t *testing.T) {
	seedCount := uint64(12)
	if testtool.IsLong() {
		seedCount = 100
	}
	for seed := range seedCount {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := newModel(t, seed, Limits{MaxInFlight: []int{1, 2, 3, 10}[seed%4], Rate: 50}, 1+int(seed%7))
			m.delayProbability = 0.4
			for range 40 {
				m.injectFault()
				m.runFor(time.Duration(m.random.Int64N(int64(5 * time.Second))))
			}

			// Once the faults end, the whole limit is in use, and no owner starves.
			m.delayProbability = 0
			m.startStage(100)
			for _, s := range m.stages {
				s.demand = 100
			}
			m.runFor(4 * sessionTimeout)
			for _, s := range m.stages {
				s.callCount = 0
			}
			var peak Amounts
			for range 200 {
				m.runFor(tickDuration)
				used := m.sumUsage()
				peak = Amounts{max(peak[Slots], used[Slots]), max(peak[Rate], used[Rate])}
			}
			if peak != m.limits.toAmounts() || slices.ContainsFunc(m.owners, func(s *modelStage) bool { return s.callCount == 0 }) {
				t.Errorf("the peak usage is %v of %+v, or an owner made no call; expected full usage, and calls by every owner", peak, m.limits)
			}
		})
	}
}

func TestIdleShareIsLentAndReturned(t *testing.T) {
	m := newModel(t, 1, Limits{MaxInFlight: 10, Rate: 50}, 3)
	first, second, third := m.startStage(100), m.startStage(0), m.startStage(0)
	m.runFor(2 * time.Second)
	if share := first.GetShare(); share != m.limits.toAmounts() {
		t.Errorf("the only busy stage has %v; expected all of %+v", share, m.limits)
	}
	second.demand, third.demand = 100, 2
	m.runFor(time.Second)
	if shares := []int64{first.GetShare()[Slots], second.GetShare()[Slots], third.GetShare()[Slots]}; !slices.Equal(shares, []int64{4, 4, 2}) {
		t.Errorf("the stages have %v slots; expected 4, 4 and 2", shares)
	}
}

func TestRateIsDividedIntoWholePermits(t *testing.T) {
	for rate, expected := range map[float64][]int64{50: {16_000, 17_000, 17_000}, 3.6: {900, 900, 1800}} {
		m := newModel(t, 1, Limits{MaxInFlight: 10, Rate: rate}, 3)
		stages := []*modelStage{m.startStage(100), m.startStage(100), m.startStage(100)}
		m.runFor(5 * time.Second)
		var shares []int64
		for _, s := range stages {
			shares = append(shares, s.GetShare()[Rate])
		}
		if slices.Sort(shares); !slices.Equal(shares, expected) {
			t.Errorf("the shares of the rate %g are %v; expected %v", rate, shares, expected)
		}
	}
}

func TestRateIsLentOnlyOnceItsPermitsHaveExpired(t *testing.T) {
	m := newModel(t, 1, Limits{MaxInFlight: 10, Rate: 50}, 2)
	first, second := m.startStage(100), m.startStage(0)
	m.runFor(2 * time.Second)
	first.demand, second.demand = 0, 100
	for _, first.heldPermits = range []int{40, 0} {
		m.runFor(3 * time.Second)
		if rate, expected := second.GetShare().ToLimits().Rate, float64(50-first.heldPermits); rate != expected {
			t.Errorf("with %d permits held by the first stage, the second has a rate of %g; expected %g", first.heldPermits, rate, expected)
		}
	}
}

func TestLowestLimitAppliesWhileFlagsDiffer(t *testing.T) {
	m := newModel(t, 1, Limits{MaxInFlight: 4, Rate: 50}, 2)
	first := m.startStage(100)
	m.limits.MaxInFlight = 20
	second := m.startStage(100)
	m.runFor(2 * time.Second)
	if first.GetShare()[Slots] != 2 || second.GetShare()[Slots] != 2 {
		t.Errorf("the shares are %v and %v; expected 2 slots each", first.GetShare(), second.GetShare())
	}
}

func TestLowestLimitAppliesWhileItsStageIsSuspended(t *testing.T) {
	m := newModel(t, 1, Limits{MaxInFlight: 4, Rate: 50}, 2)
	first, expected := m.startStage(100), m.limits.toAmounts()
	m.limits = Limits{MaxInFlight: 20, Rate: 500}
	second := m.startStage(100)
	m.runFor(2 * time.Second)
	first.suspendedUntil = m.now.Add(time.Minute)
	m.runFor(StaleAfter + RenewalInterval/2)
	if actual := second.GetLimit(); actual != expected {
		t.Errorf("the limit is %v while the first stage owns a partition; expected %v", actual, expected)
	}
	if m.runFor(time.Minute / 2); second.GetLimit() != m.limits.toAmounts() {
		t.Errorf("the limit is %v after the first stage has left; expected %+v", second.GetLimit(), m.limits)
	}
}

func TestOverwrittenClaimSuspendsTheShareUntilItIsCommittedAgain(t *testing.T) {
	m := newModel(t, 1, Limits{MaxInFlight: 4, Rate: 50}, 1)
	s := m.startStage(100)
	m.runFor(time.Second)
	s.Observe([]Commit{{Entry: Entry{StageID: s.config.StageID, Sequence: 1}, IsOwned: true}}, 1, m.now, m.now)
	if share := s.GetShare(); share != (Amounts{}) {
		t.Errorf("the share is %v after a delayed commit; expected none", share)
	}
	if m.runFor(time.Second); s.GetShare() != m.limits.toAmounts() {
		t.Errorf("the share is %v; expected %+v again", s.GetShare(), m.limits)
	}
}
