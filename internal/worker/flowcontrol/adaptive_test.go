package flowcontrol

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/testutil/testtool"
)

const (
	seedCount    = 5
	baseCallTime = 50 * time.Millisecond
)

var noisyDistributions = map[string]func(*rand.Rand) time.Duration{
	"exponential": func(r *rand.Rand) time.Duration { return time.Duration(r.ExpFloat64()*float64(baseCallTime)) + 1 },
	"log-normal": func(r *rand.Rand) time.Duration {
		return time.Duration(math.Exp(r.NormFloat64()) * float64(baseCallTime))
	},
	"pareto": func(r *rand.Rand) time.Duration {
		return time.Duration(min(math.Pow(1-r.Float64(), -1/1.2), 200) * float64(baseCallTime))
	},
	"one in five takes five times as long": func(r *rand.Rand) time.Duration {
		if r.IntN(5) == 0 {
			return 5 * baseCallTime
		}
		return baseCallTime
	},
}

func TestAdaptiveFollowsCapacityWithin15Seconds(t *testing.T) {
	for _, call := range []time.Duration{10 * time.Millisecond, baseCallTime, 100 * time.Millisecond} {
		for seed := range uint64(seedCount) {
			s := newSimulation(NewLimit(128, true), seed, newUniformTimes(call))
			for _, s.capacity = range []int{8, 32, 4} {
				s.run(15 * time.Second)
				if got := s.run(15 * time.Second); got.utilization < 0.9 || got.slowdown >= 2 {
					t.Errorf("call time %v, seed %d, capacity %d: got %+v; expected utilization of at least 0.9 and slowdown below 2", call, seed, s.capacity, got)
				}
			}
		}
	}
}

func TestAdaptiveLimitStaysNearKnee(t *testing.T) {
	for _, capacity := range []int{1, 2, 3, 5, 11, 24, 50, 100} {
		s := newSimulation(NewLimit(128, true), 1, newUniformTimes(time.Second))
		s.capacity = capacity
		s.run(3 * time.Minute)
		if got := s.run(30 * time.Minute); got.utilization < 0.9 || got.slowdown > 1.5 || got.highest > 2*capacity {
			t.Errorf("capacity %d: got %+v; expected utilization of at least 0.9, slowdown of at most 1.5 and a limit of at most twice the capacity", capacity, got)
		}
	}
}

func TestAdaptiveKeepsUtilizationWithNoisyCallTimes(t *testing.T) {
	testtool.SkipUnlessLong(t)
	for name, times := range noisyDistributions {
		for seed := range uint64(seedCount) {
			s := newSimulation(NewLimit(32, true), seed, times)
			s.capacity = 32
			s.run(time.Minute)
			if got := s.run(3 * time.Minute); got.utilization < 0.8 {
				t.Errorf("%s, seed %d: got %+v; expected utilization of at least 0.8", name, seed, got)
			}
		}
	}
}

func TestAdaptiveFindsKneeWithNoisyCallTimes(t *testing.T) {
	testtool.SkipUnlessLong(t)
	for name, times := range noisyDistributions {
		for seed := range uint64(seedCount) {
			s := newSimulation(NewLimit(128, true), seed, times)
			s.capacity = 16
			s.run(time.Minute)
			if got := s.run(5 * time.Minute); got.utilization < 0.8 || got.slowdown >= 2 {
				t.Errorf("%s, seed %d: got %+v; expected utilization of at least 0.8 and slowdown below 2", name, seed, got)
			}
		}
	}
}

func TestAdaptiveKeepsItsLevelWhenEveryCallSlowsDown(t *testing.T) {
	s := newSimulation(NewLimit(128, true), 1, newUniformTimes(baseCallTime))
	s.capacity = 32
	s.run(30 * time.Second)
	s.callTime = newUniformTimes(10 * baseCallTime)
	if got := s.run(2 * time.Minute); got.utilization < 0.9 || got.lowest < 16 {
		t.Errorf("got %+v; expected utilization of at least 0.9 and a lowest limit of at least 16", got)
	}
}

func TestAdaptiveLimitIsConstantAtLowDemand(t *testing.T) {
	s := newSimulation(NewLimit(128, true), 1, newUniformTimes(baseCallTime))
	s.maxDemand = 2
	if got := s.run(10 * time.Minute); got.lowest != initialLevel || got.highest != initialLevel {
		t.Errorf("with low demand from the start, got %+v; expected a constant limit of initialLevel", got)
	}

	s.capacity, s.maxDemand = 32, math.MaxInt
	s.run(30 * time.Second)
	s.maxDemand = 2
	s.run(5 * time.Second)
	if got := s.run(10 * time.Minute); got.lowest != got.highest || got.lowest < 16 {
		t.Errorf("after high demand, got %+v; expected a constant limit of at least 16", got)
	}
}

func TestAdaptiveLimitDecreasesWhenDemandIsBelowIt(t *testing.T) {
	s := newSimulation(NewLimit(128, true), 1, newUniformTimes(baseCallTime))
	s.capacity = 64
	s.run(30 * time.Second)
	s.maxDemand = 20
	s.run(10 * time.Second)
	s.capacity = 4
	s.run(20 * time.Second)
	if got := s.run(15 * time.Second); got.utilization < 0.9 || got.slowdown >= 2 {
		t.Errorf("got %+v; expected utilization of at least 0.9 and slowdown below 2", got)
	}
}

func TestAdaptiveLimitStaysInRangeWithoutReportingBackedOff(t *testing.T) {
	for _, ceiling := range []int{1, 2, 3, 16} {
		for _, capacity := range []int{1, 256} {
			s := newSimulation(NewLimit(ceiling, true), 1, newUniformTimes(baseCallTime))
			s.capacity = capacity
			for range 60 {
				if got := s.run(time.Second); got.lowest < 1 || got.highest > ceiling || s.limit.BackedOff() {
					t.Fatalf("ceiling %d, capacity %d: got %+v and BackedOff %v; expected limits from 1 to the ceiling, and false", ceiling, capacity, got, s.limit.BackedOff())
				}
			}
		}
	}
}

func TestAdaptiveRecoversFromAnOutageWithFastErrors(t *testing.T) {
	s := newSimulation(NewLimit(128, true), 1, newUniformTimes(baseCallTime))
	s.capacity = 32
	s.run(30 * time.Second)
	s.signal, s.callTime = Unavailable, newUniformTimes(time.Millisecond)
	if s.run(15 * time.Second); s.limit.Value() != 0 {
		t.Fatalf("the limit is %d during an outage; expected 0", s.limit.Value())
	}
	s.signal, s.callTime = Responded, newUniformTimes(baseCallTime)
	s.run(10 * time.Second)
	if got := s.run(10 * time.Second); got.utilization < 0.9 || got.slowdown >= 2 {
		t.Errorf("got %+v; expected utilization of at least 0.9 and slowdown below 2", got)
	}
}
