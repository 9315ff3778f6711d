package producer

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestRateLimiterFollowsSchedule(t *testing.T) {
	for name, testCase := range map[string]struct {
		schedule      Schedule
		stallDuration time.Duration // Applied after the first record.
		expected      int           // Records in the first 10 s, inclusive.
	}{
		"one per second":         {schedule: Schedule{Rate: 1}, expected: 11},
		"slow":                   {schedule: Schedule{Rate: 0.25}, expected: 3},
		"faster than timers":     {schedule: Schedule{Rate: 5000}, expected: 50_001},
		"ramp up, then constant": {schedule: Schedule{Rate: 10, FinalRate: 30, RampDuration: 5 * time.Second}, expected: 1 + 100 + 150},
		"ramp down":              {schedule: Schedule{Rate: 30, FinalRate: 10, RampDuration: 10 * time.Second}, expected: 1 + 200},
		"one burst":              {schedule: Schedule{Rate: 1, BurstSize: 100}, expected: 111},
		"bursts":                 {schedule: Schedule{Rate: 1, BurstSize: 100, BurstInterval: 4 * time.Second}, expected: 311},
		"no burst after a stall": {schedule: Schedule{Rate: 10}, stallDuration: 8 * time.Second, expected: 21},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second+time.Microsecond)
			defer cancel()
			p, got := rateLimiter{schedule: testCase.schedule}, 0
			for ; p.waitForNextRecord(ctx) == nil; got++ {
				if got == 0 {
					time.Sleep(testCase.stallDuration)
				}
			}
			if got != testCase.expected {
				t.Errorf("%s: %d records, expected %d", name, got, testCase.expected)
			}
		})
	}
}
