package simulation

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

var seed = flag.Uint64("seed", 1, "the seed of every simulation")

const fastCall, slowCall = 10 * time.Millisecond, time.Second

var (
	done        = reply{kind: scheduler.Done}
	failed      = reply{kind: scheduler.Failed}
	rejected    = reply{kind: scheduler.Rejected}
	unavailable = reply{kind: scheduler.Unavailable}
	hang        = reply{kind: scheduler.Failed, hangs: true}
	crash       = reply{kind: scheduler.Unavailable, crashes: true}
)

// Most tests share these scenarios. Each scenario has its own records and workers.
var (
	fastBacklog    = scenario{slotCount: 16, callTime: fastCall}
	slowBacklog    = scenario{slotCount: 16, callTime: slowCall}
	fastSingleSlot = scenario{slotCount: 1, callTime: fastCall}
	slowSingleSlot = scenario{slotCount: 1, callTime: slowCall}
	fastTrickle    = scenario{slotCount: 16, callTime: fastCall, arrivalRate: 20}
	slowTrickle    = scenario{slotCount: 16, callTime: slowCall, arrivalRate: 2}
	slowBatches    = scenario{slotCount: 2, callTime: slowCall, batchSize: 10}
	threeWorkers   = scenario{slotCount: 5, callTime: slowCall, workerCount: 3}

	// commonScenarios omits fastBacklog, which takes the longest to simulate.
	commonScenarios = withBothKeyPatterns(slowBacklog, fastSingleSlot, slowSingleSlot, fastTrickle, slowTrickle, slowBatches, threeWorkers)
)

func (c scenario) withKeys(keyCount int) scenario {
	c.keyCount = keyCount
	return c
}

func (c scenario) withRecords(recordCount int) scenario {
	c.recordCount = recordCount
	return c
}

func withBothKeyPatterns(scenarios ...scenario) (both []scenario) {
	for _, c := range scenarios {
		both = append(both, c, c.withKeys(100))
	}
	return both
}

// getHealthyRate returns the records per second that finish with a healthy service.
func (c scenario) getHealthyRate() float64 {
	if c.arrivalRate > 0 {
		return c.arrivalRate
	}
	return c.getCapacity()
}

// getTimeFor returns the duration in which a healthy service handles recordCount records.
func (c scenario) getTimeFor(recordCount int) time.Duration {
	return time.Duration(float64(recordCount) / c.getHealthyRate() * float64(time.Second))
}

// runScenarios runs test for each scenario, as a parallel subtest. test sets respond.
func runScenarios(t *testing.T, scenarios []scenario, test func(*testing.T, *simulation)) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	for _, c := range scenarios {
		name := fmt.Sprintf("slots=%dx%d,call=%v,batch=%d,keys=%d,rate=%g", max(c.workerCount, 1), c.slotCount, c.callTime, max(c.batchSize, 1), c.keyCount, c.arrivalRate)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newSimulation(c, *seed))
		})
	}
}

// respondWhen returns a service that returns errorReply if condition holds, and otherwise succeeds.
func respondWhen(errorReply reply, condition func(call) bool) func(call) reply {
	return func(c call) reply {
		if condition(c) {
			return errorReply
		}
		return done
	}
}

// isSelected reports whether n is in a fixed pseudorandom subset of that percentage.
func isSelected(n int, percentage uint64) bool {
	hash := (uint64(n) + *seed<<32) * 0x9e3779b97f4a7c15
	hash = (hash ^ hash>>31) * 0xbf58476d1ce4e5b9
	return (hash^hash>>29)%100 < percentage
}

func (c call) isDuring(start, duration time.Duration) bool {
	return c.at >= start && c.at < start+duration
}

func assertAtLeast[T int | float64](t *testing.T, name string, value, minimum T) {
	t.Helper()
	if t.Logf("%s: %.4g", name, float64(value)); value < minimum {
		t.Errorf("%s is %v; expected at least %v", name, value, minimum)
	}
}

func assertAtMost[T int | float64](t *testing.T, name string, value, maximum T) {
	t.Helper()
	if t.Logf("%s: %.4g", name, float64(value)); value > maximum {
		t.Errorf("%s is %v; expected at most %v", name, value, maximum)
	}
}

// countDeadLetters counts the dead letters whose offsets match condition.
func (s *simulation) countDeadLetters(condition func(offset int) bool) (count int) {
	for _, letter := range s.deadLetters {
		if condition(letter.offset) {
			count++
		}
	}
	return count
}

// assertRecovery checks that every record that has been fetched finishes.
func assertRecovery(t *testing.T, s *simulation) {
	t.Helper()
	s.recordCount = int(s.partition.NextOffset())
	if s.arrivalRate == 0 {
		// Half of the prefetched backlog is sufficient, and simulating all of it is slow.
		s.recordCount = min(s.recordCount, len(s.doneTimes)+500)
	}
	expectedOffset := int64(s.recordCount)
	for deadline := s.now + time.Minute + s.getTimeFor(20_000); s.partition.OffsetMap().Base < expectedOffset; s.runUntil(s.now + 2*time.Second) {
		if s.now > deadline {
			t.Fatalf("the commit offset is %d at %v; expected %d", s.partition.OffsetMap().Base, s.now, expectedOffset)
		}
	}
}

// The limit is 16 slots / (0.99 × 10 ms + 0.01 × 2 s) = 535 results per second. Parallel
// Consumer achieves 468.
func TestHangingRecordsDelayOnlyThemselves(t *testing.T) {
	scenarios := []scenario{fastBacklog, fastSingleSlot, slowBacklog, threeWorkers}
	for i := range scenarios {
		scenarios[i].timeout = 2 * time.Second
	}
	runScenarios(t, scenarios, func(t *testing.T, s *simulation) {
		s.respond = respondWhen(hang, func(c call) bool { return c.offset%100 == 50 })
		duration := max(time.Minute, 3*s.getTimeFor(5000))
		s.runUntil(duration)
		limit := 0.99 * s.getCapacity() * s.callTime.Seconds() / (0.99*s.callTime.Seconds() + 0.01*s.timeout.Seconds())
		assertAtLeast(t, "share of the limit", float64(len(s.doneTimes))/duration.Seconds()/limit, 0.85)
	})
}

func TestRunOfFailingRecordsDoesNotDelayValidRecords(t *testing.T) {
	const failingCount, validCount = 200, 2000
	runScenarios(t, []scenario{fastBacklog, fastSingleSlot, slowBacklog, threeWorkers, slowBatches}, func(t *testing.T, s *simulation) {
		s.recordCount = failingCount + validCount
		s.respond = respondWhen(failed, func(c call) bool { return c.offset < failingCount })
		// The time limit is 2.75 s for fastBacklog. Each failing record of a batch needs a separate call.
		s.runUntil(2*s.getTimeFor(s.recordCount) + s.getTimeFor(failingCount*(s.batchSize-1)))
		assertAtLeast(t, "valid records done", len(s.doneTimes), validCount)

		// Further successes show that the handler is healthy.
		s.recordCount += 1000
		s.runUntil(s.now + 2*time.Minute + s.getTimeFor(1000+7*failingCount*s.batchSize))
		assertAtLeast(t, "dead letters", len(s.deadLetters), failingCount)
	})
}

func TestShardOutageDeadLettersOnlyCanaries(t *testing.T) {
	issueScenario := scenario{slotCount: 16, callTime: fastCall, keyCount: 1000, arrivalRate: 200}
	for _, start := range []time.Duration{0, time.Minute} {
		t.Run(fmt.Sprint("start=", start), func(t *testing.T) {
			runScenarios(t, append(slices.Clone(commonScenarios), issueScenario), func(t *testing.T, s *simulation) {
				const duration = 75 * time.Second
				s.respond = respondWhen(failed, func(c call) bool { return c.key%5 == 0 && c.isDuring(start, duration) })
				s.runUntil(start + duration)
				if s.arrivalRate > 0 {
					assertAtLeast(t, "share of the healthy keys' rate", float64(s.countDone(start, s.now))/(0.8*s.arrivalRate*duration.Seconds()), 0.9)
				}
				assertRecovery(t, s)
				assertAtMost(t, "dead letters", len(s.deadLetters), 5)
			})
		})
	}
}

func TestLongShardOutageDeadLettersOneCanaryEveryTenMinutes(t *testing.T) {
	runScenarios(t, []scenario{slowTrickle.withKeys(20), slowTrickle}, func(t *testing.T, s *simulation) {
		s.respond = respondWhen(failed, func(c call) bool { return c.key%5 == 0 && c.at > time.Minute })
		s.runUntil(55 * time.Minute)
		assertAtMost(t, "dead letters", len(s.deadLetters), 5+5)

		// After --degraded-timeout, the failures count as invalid records.
		s.runUntil(90 * time.Minute)
		assertAtLeast(t, "dead letters after --degraded-timeout", len(s.deadLetters), 100)
	})
}

func TestInvalidRecordsDoNotHideAShardOutage(t *testing.T) {
	runScenarios(t, withBothKeyPatterns(scenario{slotCount: 16, callTime: fastCall, arrivalRate: 200}), func(t *testing.T, s *simulation) {
		isInvalid := func(offset int) bool { return isSelected(offset, 1) }
		s.respond = respondWhen(failed, func(c call) bool {
			return isInvalid(c.offset) || c.key%20 == 0 && c.isDuring(time.Minute, 150*time.Second)
		})
		s.runUntil(4 * time.Minute)
		assertAtMost(t, "valid records dead-lettered", s.countDeadLetters(func(offset int) bool { return !isInvalid(offset) }), 10)
	})
}

func TestIntermittentFailuresCauseNoDeadLetter(t *testing.T) {
	for _, start := range []time.Duration{0, 20 * time.Second} {
		t.Run(fmt.Sprint("start=", start), func(t *testing.T) {
			runScenarios(t, append(slices.Clone(commonScenarios), scenario{slotCount: 16, callTime: fastCall, keyCount: 1000, arrivalRate: 200}), func(t *testing.T, s *simulation) {
				s.respond = respondWhen(failed, func(c call) bool { return c.isDuring(start, 2*time.Minute) && c.random.IntN(3) > 0 })
				s.runUntil(start + 2*time.Minute)
				assertRecovery(t, s)
				assertAtMost(t, "dead letters", len(s.deadLetters), 0)
			})
		})
	}
}

func TestRejectingEveryRecordCausesFewDeadLetters(t *testing.T) {
	runScenarios(t, append(slices.Clone(commonScenarios), fastBacklog.withRecords(8000), fastBacklog.withKeys(100).withRecords(8000)), func(t *testing.T, s *simulation) {
		s.respond = respondWhen(rejected, func(c call) bool { return c.isDuring(3*time.Second, time.Minute) })
		s.runUntil(63 * time.Second)
		assertRecovery(t, s)
		assertAtMost(t, "dead letters", len(s.deadLetters), 10)
	})
}

func TestBriefRecoveryFromRejectingDoesNotDeadLetterHeldRecords(t *testing.T) {
	runScenarios(t, []scenario{fastBacklog.withRecords(8000), fastSingleSlot.withRecords(1000), threeWorkers.withRecords(8000)}, func(t *testing.T, s *simulation) {
		s.respond = respondWhen(rejected, func(c call) bool {
			return c.isDuring(time.Second, 500*time.Millisecond) || c.isDuring(1540*time.Millisecond, 10*time.Second)
		})
		s.runUntil(12 * time.Second)
		assertRecovery(t, s)
		assertAtMost(t, "dead letters in two incidents", len(s.deadLetters), 20)
	})
}

func TestInvalidRecordAfterAnOutageKeepsItsBackoff(t *testing.T) {
	runScenarios(t, []scenario{fastTrickle}, func(t *testing.T, s *simulation) {
		invalidOffset, callCount := int(20*s.arrivalRate), 0
		s.respond = func(c call) reply {
			if c.offset == invalidOffset {
				callCount++
			}
			return respondWhen(failed, func(c call) bool { return c.offset == invalidOffset || c.isDuring(time.Second, 2*time.Second) })(c)
		}
		s.runUntil(25 * time.Second)
		assertAtLeast(t, "calls for the invalid record in 5 s", callCount, 2)
		assertAtMost(t, "calls for the invalid record in 5 s", callCount, 7)
	})
}

func TestRunOfInvalidRecordsDoesNotStallTheOnlyKey(t *testing.T) {
	runScenarios(t, []scenario{fastBacklog.withKeys(1).withRecords(100)}, func(t *testing.T, s *simulation) {
		s.respond = respondWhen(rejected, func(c call) bool { return c.offset >= 20 && c.offset < 28 || c.offset >= 50 && c.offset < 62 })
		s.runUntil(90 * time.Second)
		assertAtLeast(t, "records done after a run of 8 invalid records", len(s.doneTimes), 42)
		s.runUntil(25 * time.Minute)
		assertAtLeast(t, "records done after a run of 12 invalid records", len(s.doneTimes), 80)
	})
}

func TestWorkerRestartsDoNotResetTheRejectionLimit(t *testing.T) {
	runScenarios(t, []scenario{fastBacklog.withRecords(200)}, func(t *testing.T, s *simulation) {
		s.respond = respondWhen(rejected, func(call) bool { return true })
		for i := range 6 {
			s.runUntil(time.Duration(i+1) * 30 * time.Second)
			s.restartWorker(0)
		}
		assertAtMost(t, "dead letters", len(s.deadLetters), 10)
	})
}

func TestWorkerRestartKeepsTheEvidenceAgainstARecord(t *testing.T) {
	runScenarios(t, []scenario{fastSingleSlot.withRecords(10)}, func(t *testing.T, s *simulation) {
		s.respond = respondWhen(failed, func(c call) bool { return c.offset == 4 })
		s.runUntil(5 * time.Second)
		s.restartWorker(0)
		s.runUntil(62 * time.Minute)
		assertAtLeast(t, "dead letters", len(s.deadLetters), 1)
	})
}

func TestOneWorkerThatRejectsEveryRecordCausesFewDeadLetters(t *testing.T) {
	runScenarios(t, withBothKeyPatterns(threeWorkers.withRecords(1000)), func(t *testing.T, s *simulation) {
		s.respond = respondWhen(rejected, func(c call) bool { return c.workerIndex == 0 })
		s.runUntil(3 * time.Minute)
		assertAtLeast(t, "records done", len(s.doneTimes), 990)
	})
}

func TestUnavailableRecordsDelayOnlyThemselves(t *testing.T) {
	for name, c := range map[string]struct {
		reply      reply
		percentage uint64
	}{
		"503":         {unavailable, 5},
		"Retry-After": {reply{kind: scheduler.Unavailable, retryAfter: time.Minute}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			runScenarios(t, []scenario{fastBacklog, fastSingleSlot, slowBacklog, slowSingleSlot, fastTrickle, threeWorkers}, func(t *testing.T, s *simulation) {
				s.respond = respondWhen(c.reply, func(call call) bool { return isSelected(call.offset, c.percentage) })
				duration := max(20*time.Second, s.getTimeFor(8000))
				s.runUntil(duration)
				validRate := s.getHealthyRate() * float64(100-c.percentage) / 100
				assertAtLeast(t, "share of the other keys' rate", float64(len(s.doneTimes))/duration.Seconds()/validRate, 0.9)
				assertAtMost(t, "dead letters", len(s.deadLetters), 0)
			})
		})
	}
}

func TestIntermittentUnavailabilityKeepsSlotsInUse(t *testing.T) {
	runScenarios(t, withBothKeyPatterns(fastBacklog, fastSingleSlot, slowBacklog, threeWorkers), func(t *testing.T, s *simulation) {
		s.respond = respondWhen(unavailable, func(c call) bool { return c.random.IntN(5) == 0 })
		duration := max(10*time.Second, s.getTimeFor(4000))
		s.runUntil(duration)
		assertAtLeast(t, "share of slots in use", s.busyTime.Seconds()/duration.Seconds()/float64(s.slotCount*s.workerCount), 0.93)
	})
}

func TestOnlyTheRecordThatCrashesTheServiceIsDeadLettered(t *testing.T) {
	const crashingOffset = 150
	runScenarios(t, append(slices.Clone(commonScenarios), fastBacklog.withRecords(3000), fastBacklog.withKeys(100).withRecords(3000)), func(t *testing.T, s *simulation) {
		s.respond = respondWhen(crash, func(c call) bool { return c.offset == crashingOffset })
		s.runUntil(s.getTimeFor(crashingOffset) + 3*time.Minute)
		assertAtMost(t, "crashes", s.crashCount, 10)
		if len(s.deadLetters) != 1 || s.deadLetters[0].offset != crashingOffset || s.deadLetters[0].cause != scheduler.CauseCrashed {
			t.Errorf("the dead letters are %+v; expected only offset %d, as crashed", s.deadLetters, crashingOffset)
		}
	})
}

func TestRecordOnAQuietTopicWaitsThroughAnOutage(t *testing.T) {
	runScenarios(t, []scenario{{slotCount: 16, callTime: fastCall, arrivalRate: 0.1, recordCount: 2}}, func(t *testing.T, s *simulation) {
		s.respond = respondWhen(failed, func(c call) bool { return c.isDuring(time.Second, 2*time.Hour) })
		s.runUntil(2*time.Hour + 15*time.Second)
		assertAtMost(t, "dead letters", len(s.deadLetters), 0)
		assertAtLeast(t, "records done", len(s.doneTimes), 2)
	})
}

// The time of an outage does not count towards --degraded-timeout.
func TestErrorsAfterALongOutageCauseNoDeadLetter(t *testing.T) {
	runScenarios(t, []scenario{slowBacklog.withKeys(100).withRecords(1000)}, func(t *testing.T, s *simulation) {
		s.respond = respondWhen(failed, func(c call) bool {
			return c.isDuring(3*time.Second, 70*time.Minute) || c.isDuring(70*time.Minute, time.Minute) && c.random.IntN(2) == 0
		})
		s.runUntil(75 * time.Minute)
		assertAtLeast(t, "records done", len(s.doneTimes), s.recordCount)
	})
}

func TestKilledWorkerReturnsToFullSpeed(t *testing.T) {
	base := scenario{slotCount: 64, callTime: slowCall}
	runScenarios(t, []scenario{base, base.withKeys(64), base.withKeys(1000)}, func(t *testing.T, s *simulation) {
		s.respond = func(call) reply { return done }
		for range 2 {
			s.runUntil(s.now + s.callTime/2)
			s.restartWorker(0)
		}
		s.runUntil(s.now + 2*s.callTime)
		start := s.now
		s.runUntil(start + 10*s.callTime)
		assertAtLeast(t, "share of the full rate", float64(s.countDone(start, s.now))/(10*64), 0.9)
	})
}

func TestRareInvalidRecordsAreDeadLetteredInAboutAMinute(t *testing.T) {
	runScenarios(t, append(slices.Clone(commonScenarios), fastBacklog.withRecords(5000), fastBacklog.withKeys(10).withRecords(5000)), func(t *testing.T, s *simulation) {
		firstCallTimes := map[int]time.Duration{}
		s.respond = respondWhen(failed, func(c call) bool {
			isInvalid := c.offset == 20 || c.offset == 2021
			if _, found := firstCallTimes[c.offset]; isInvalid && !found {
				firstCallTimes[c.offset] = c.at
			}
			return isInvalid
		})
		s.runUntil(s.getTimeFor(2021) + 2*time.Minute)
		assertAtLeast(t, "dead letters", len(s.deadLetters), 2)
		longestDelay := time.Duration(0)
		for _, letter := range s.deadLetters {
			longestDelay = max(longestDelay, letter.at-firstCallTimes[letter.offset])
		}
		assertAtMost(t, "seconds until a dead letter", longestDelay.Seconds(), 75)
	})
}

func TestSteadyShareOfInvalidRecordsKeepsFlowing(t *testing.T) {
	for name, c := range map[string]struct {
		reply      reply
		percentage uint64
	}{"5% fail": {failed, 5}, "30% are rejected": {rejected, 30}} {
		t.Run(name, func(t *testing.T) {
			runScenarios(t, commonScenarios, func(t *testing.T, s *simulation) {
				const recordCount = 3000
				isInvalid := func(offset int) bool { return isSelected(offset, c.percentage) }
				s.recordCount = recordCount
				s.respond = respondWhen(c.reply, func(call call) bool { return isInvalid(call.offset) })
				// Each of a key's invalid records blocks it for the whole backoff schedule.
				s.runUntil(5*time.Minute + s.getTimeFor(2*recordCount*min(s.batchSize, 4)))
				// No success follows the last records, so the stage cannot classify them as invalid.
				assertAtLeast(t, "records finished", len(s.doneTimes)+len(s.deadLetters), recordCount*99/100)
				assertAtMost(t, "valid records dead-lettered", s.countDeadLetters(func(offset int) bool { return !isInvalid(offset) }), 0)
			})
		})
	}
}

func TestOutageCostsFewCallsAndNoDeadLetter(t *testing.T) {
	for name, errorReply := range map[string]reply{"500": failed, "503": unavailable} {
		t.Run(name, func(t *testing.T) {
			runScenarios(t, append(slices.Clone(commonScenarios), fastBacklog, fastBacklog.withKeys(15), fastBacklog.withKeys(3)), func(t *testing.T, s *simulation) {
				const start = 3 * time.Second
				s.respond = respondWhen(errorReply, func(c call) bool { return c.isDuring(start, 2*time.Minute) })
				s.runUntil(start)
				before := s.callCount
				s.runUntil(start + 15*time.Second)
				assertAtMost(t, "calls in 15 s", s.callCount-before, 150)
				s.runUntil(start + 2*time.Minute)
				assertRecovery(t, s)
				assertAtMost(t, "dead letters", len(s.deadLetters), 0)
			})
		})
	}
}

func TestHungServiceGetsFewCalls(t *testing.T) {
	base := scenario{slotCount: 16, callTime: fastCall, timeout: time.Second}
	runScenarios(t, []scenario{base, base.withKeys(100), base.withKeys(8)}, func(t *testing.T, s *simulation) {
		s.respond = respondWhen(hang, func(c call) bool { return c.at >= time.Second })
		s.runUntil(time.Second)
		before := s.callCount
		s.runUntil(13 * time.Second)
		assertAtMost(t, "calls in 12 s", s.callCount-before, 26)
	})
}
