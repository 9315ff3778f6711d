package scheduler

import (
	"math"
	"slices"
	"testing"
	"time"
)

// A rateScenario describes a worker and the service behind it. Zero values add no delay.
type rateScenario struct {
	rate          float64
	keyCount      int
	callDuration  time.Duration
	reportsStarts bool
	// Every 5 s, for startStall no call starts, and for arrivalStall no started call arrives.
	startStall, arrivalStall time.Duration
}

const rateScenarioDuration = 30 * time.Second

// simulateArrivals returns the times at which calls arrive at the service, in order.
func (c rateScenario) simulateArrivals() (arrivals []time.Duration) {
	options := defaultOptions
	options.Slots, options.ReportsStarts = 1000, c.reportsStarts
	f := newFixture(Config{Buffer: 1 << 30, Rate: c.rate}, options)
	f.SetDepth(f.worker, 4)
	f.addRecords(f.assignPartition(0), int(c.rate*rateScenarioDuration.Seconds())+100, c.keyCount, 1)
	delayPastStall := func(at, stall time.Duration) time.Duration {
		return at + max(stall-(at+time.Second)%(5*time.Second), 0)
	}
	starts, ends, endTimes := map[time.Duration][]uint64{}, map[time.Duration][]uint64{}, map[uint64]time.Duration{}
	for now := time.Duration(0); now < rateScenarioDuration; now += time.Millisecond {
		f.SetTime(f.epoch.Add(now))
		for _, id := range starts[now] {
			f.MarkStarted(f.worker, id)
		}
		for _, id := range ends[now] {
			f.Settle(f.worker, Outcome{ID: id, Kind: Done})
		}
		for _, item := range f.dispatchItems() {
			start := delayPastStall(max(now+time.Millisecond, endTimes[item.After]), c.startStall)
			arrival := delayPastStall(start, c.arrivalStall)
			end := arrival + c.callDuration
			starts[start], ends[end], endTimes[item.ID] = append(starts[start], item.ID), append(ends[end], item.ID), end
			arrivals = append(arrivals, arrival)
		}
	}
	slices.Sort(arrivals)
	return arrivals
}

func TestRateHoldsInEveryWindowAtTheService(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]rateScenario{
		"fast calls":             {rate: 50, callDuration: ms, reportsStarts: true},
		"calls of 300 ms":        {rate: 50, callDuration: 300 * ms, reportsStarts: true},
		"calls of 5 s":           {rate: 50, callDuration: 5000 * ms, reportsStarts: true},
		"slow calls, no reports": {rate: 50, callDuration: 5000 * ms},
		"followers":              {rate: 50, callDuration: 500 * ms, reportsStarts: true, keyCount: 40},
		"fractional rate":        {rate: 2.5, callDuration: 300 * ms, reportsStarts: true},
		"rate below 1":           {rate: 0.5, callDuration: 300 * ms, reportsStarts: true},
		"stalled worker":         {rate: 50, callDuration: 2000 * ms, reportsStarts: true, startStall: 1500 * ms},
		"stalled network":        {rate: 50, callDuration: 10 * ms, reportsStarts: true, arrivalStall: 200 * ms},
		"stall, no reports":      {rate: 50, callDuration: 10 * ms, startStall: 200 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			arrivals, maxCount := c.simulateArrivals(), int(math.Ceil(c.rate))
			window := time.Duration(float64(maxCount) / c.rate * float64(time.Second))
			for i := maxCount; i < len(arrivals); i++ {
				if span := arrivals[i] - arrivals[i-maxCount]; span < window {
					t.Fatalf("%d calls arrived within %v, until %v; expected at most %d in %v", maxCount+1, span, arrivals[i], maxCount, window)
				}
			}
			activeDuration := rateScenarioDuration - 6*max(c.startStall, c.arrivalStall)
			if minCount := int(0.9 * c.rate * activeDuration.Seconds()); len(arrivals) < minCount {
				t.Errorf("%d calls arrived; expected at least %d", len(arrivals), minCount)
			}
		})
	}
}

func TestPermitsOutliveALoweredShare(t *testing.T) {
	f := newFixture(Config{Buffer: 1 << 20}, defaultOptions)
	f.SetGroupShare(Share{MaxInFlight: math.MaxInt, Rate: 10})
	f.addRecords(f.assignPartition(0), 1, 0, 1)
	f.SetTime(f.now.Add(time.Second))
	f.Settle(f.worker, Outcome{ID: f.dispatchItems()[0].ID, Kind: Done})
	f.SetGroupShare(Share{MaxInFlight: math.MaxInt})
	for _, expected := range []struct {
		permitCount int
		cooldown    time.Duration
	}{{1, 500 * time.Millisecond}, {0, 0}} {
		f.SetTime(f.now.Add(500 * time.Millisecond))
		if count, cooldown := f.GetDemand().HeldPermits, f.GetRateCooldown(); count != expected.permitCount || cooldown != expected.cooldown {
			t.Errorf("HeldPermits is %d and the cooldown %v; expected %+v", count, cooldown, expected)
		}
	}
}

func TestFollowersMayHoldSparePermits(t *testing.T) {
	options := defaultOptions
	options.ReportsStarts = true
	f := newFixture(Config{Buffer: 1 << 20, Rate: 50}, options)
	f.SetDepth(f.worker, 2)
	f.addRecords(f.assignPartition(0), 100, 10, 1)
	for range 30 {
		f.SetTime(f.now.Add(20 * time.Millisecond))
		for _, item := range f.dispatchItems() {
			if item.After == 0 {
				f.MarkStarted(f.worker, item.ID)
			}
		}
	}
	if f.inFlight != 20 {
		t.Errorf("%d records are in flight; expected a call and a follower for each of 10 keys", f.inFlight)
	}
}
