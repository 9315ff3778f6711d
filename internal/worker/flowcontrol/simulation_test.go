package flowcontrol

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// A simulation runs a Limit against a service with a fixed number of servers and one
// queue.
type simulation struct {
	limit  *Limit
	random *rand.Rand
	now    time.Time

	capacity  int
	maxDemand int // maxDemand is the maximum number of concurrent calls for which records are available.
	callTime  func(*rand.Rand) time.Duration
	signal    Signal

	freeAt  [256]time.Time
	running []simulatedCall // running is sorted by ascending end time.
}

type simulatedCall struct {
	permit     Permit
	start, end time.Time
	service    time.Duration
}

// runStats summarizes one call of simulation.run.
type runStats struct {
	calls           int
	utilization     float64 // utilization is the fraction of the service's capacity in use.
	slowdown        float64 // slowdown is the median of a call's time over its unloaded time.
	lowest, highest int     // lowest and highest are the minimum and maximum of the concurrency limit.
}

func newSimulation(limit *Limit, seed uint64, callTime func(*rand.Rand) time.Duration) *simulation {
	return &simulation{
		limit: limit, random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(0, 0),
		capacity: 256, maxDemand: math.MaxInt, callTime: callTime, signal: Responded,
	}
}

func (s *simulation) run(length time.Duration) runStats {
	result := runStats{lowest: math.MaxInt}
	var slowdowns []float64
	for end := s.now.Add(length); s.now.Before(end); {
		for len(s.running) < min(s.limit.Allowed(s.now, len(s.running)), s.maxDemand) {
			s.start()
		}
		// Like the worker, check every 50 ms whether a probe is due.
		if s.now = s.now.Add(50 * time.Millisecond); len(s.running) == 0 || s.running[0].end.After(s.now) {
			continue
		}
		call := s.running[0]
		s.now, s.running = call.end, s.running[1:]
		s.limit.End(s.now, call.permit, s.signal, 0)

		result.calls++
		result.utilization += call.service.Seconds() / length.Seconds() / float64(s.capacity)
		result.lowest, result.highest = min(result.lowest, s.limit.Value()), max(result.highest, s.limit.Value())
		slowdowns = append(slowdowns, float64(call.end.Sub(call.start))/float64(call.service))
	}
	if slices.Sort(slowdowns); len(slowdowns) > 0 {
		result.slowdown = slowdowns[len(slowdowns)/2]
	}
	return result
}

func (s *simulation) start() {
	servers := s.freeAt[:s.capacity]
	server := slices.IndexFunc(servers, func(free time.Time) bool { return !free.After(s.now) })
	begin := s.now
	if server < 0 {
		begin = slices.MinFunc(servers, time.Time.Compare)
		server = slices.Index(servers, begin)
	}
	call := simulatedCall{permit: s.limit.Start(s.now, len(s.running)+1), start: s.now, service: s.callTime(s.random)}
	call.end = begin.Add(call.service)
	servers[server] = call.end
	index, _ := slices.BinarySearchFunc(s.running, call.end, func(c simulatedCall, end time.Time) int { return c.end.Compare(end) })
	s.running = slices.Insert(s.running, index, call)
}

// newUniformTimes returns a generator of times within 10% of mean.
func newUniformTimes(mean time.Duration) func(*rand.Rand) time.Duration {
	return func(r *rand.Rand) time.Duration { return time.Duration(float64(mean) * (0.9 + r.Float64()/5)) }
}
