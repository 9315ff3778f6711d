package simulation

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/internal/wire"
)

const (
	schedulingCallTime = 10 * time.Millisecond
	// readInterval is the time for one read of fetchSize records, which makes 200,000 a second.
	readInterval = 10 * time.Millisecond
	// secondTopicStart is the first offset of a second topic, so that offsets identify records.
	secondTopicStart = 1 << 30
)

// A topic is a generated log of one partition.
type topic struct {
	name        string
	startOffset int
	// getCount returns the number of records in the log at a time.
	getCount func(now time.Duration) int
	// getKey defaults to unique keys, and getTenant to one tenant.
	getKey, getTenant func(offset int) int

	partition *scheduler.Partition
	fetchedAt map[int]time.Duration // fetchedAt is filled if it is not nil.
}

func newBacklog(count int) func(time.Duration) int { return func(time.Duration) int { return count } }

// scaleCount returns count, or a fifth of it unless long tests are enabled.
func scaleCount(count int) int {
	if testtool.IsLong() {
		return count
	}
	return count / 5
}

func newSchedulingSimulation(t *testing.T, slotCount int, configure func(*scheduler.Config), respond func(call) reply, topics ...*topic) *simulation {
	t.Parallel()
	s := newSimulation(scenario{slotCount: slotCount, callTime: schedulingCallTime, configure: configure, respond: respond}, 1)
	s.scheduler.SetCursorsEnabled(true)
	for _, log := range topics {
		log.partition = s.scheduler.Assign(scheduler.Source{Topic: log.name, OrderByKey: true}, offsetmap.At(int64(log.startOffset)))
		s.readPeriodically(log)
	}
	s.updateCursorsPeriodically()
	return s
}

func (s *simulation) updateCursorsPeriodically() {
	s.updateStage(s.scheduler.UpdateCursors)
	s.schedule(100*time.Millisecond, s.updateCursorsPeriodically)
}

// readPeriodically does one fetch and one refill in each readInterval, as the scheduler allows.
func (s *simulation) readPeriodically(log *topic) {
	p, end := log.partition, int64(log.startOffset+log.getCount(s.now))
	s.updateStage(func() {
		if s.scheduler.ShouldFetch(p, false) && !s.scheduler.HasFullPrefetch() {
			records, next := log.readRecords(p.NextOffset(), end)
			p.SetEndOffset(end)
			s.scheduler.Add(p, records, next)
			for i := 0; log.fetchedAt != nil && i < len(records); i++ {
				log.fetchedAt[int(records[i].Offset)] = s.now
			}
		}
		if start, isNeeded := s.scheduler.PlanRefill(p); isNeeded {
			records, next := log.readRecords(start, end)
			s.scheduler.Refill(p, records, start, next)
		}
	})
	s.schedule(readInterval, func() { s.readPeriodically(log) })
}

func (log *topic) readRecords(start, end int64) (records []scheduler.Record, next int64) {
	records = make([]scheduler.Record, 0, min(fetchSize, end-start))
	for next = start; next < min(start+fetchSize, end); next++ {
		key, tenant := int(next), 0
		if log.getKey != nil {
			key = log.getKey(int(next))
		}
		if log.getTenant != nil {
			tenant = log.getTenant(int(next))
		}
		content := wire.Content{Offset: next, Key: strconv.AppendInt(nil, int64(key), 10), Value: []byte{}}
		records = append(records, scheduler.Record{
			Offset: next, Key: offsetmap.HashKey(content.Key), Tenant: scheduler.MinTenant + uint32(tenant), Body: content.AppendBody(make([]byte, 0, 32)),
		})
	}
	return records, next
}

func respondDone(call) reply { return reply{kind: scheduler.Done} }

// countDoneOffsets counts the records in [start, end) that have succeeded.
func (s *simulation) countDoneOffsets(start, end int) (count int) {
	for offset := range s.doneTimes {
		if offset >= start && offset < end {
			count++
		}
	}
	return count
}

// assertSlotsAreBusy checks that calls have used 95% of the slot time.
func (s *simulation) assertSlotsAreBusy(t *testing.T) {
	t.Helper()
	if usage := s.busyTime.Seconds() / s.now.Seconds() / float64(s.slotCount); usage < 0.95 {
		t.Errorf("calls used %.2f of the slot time; expected at least 0.95", usage)
	}
}

func (s *simulation) getSnapshot() scheduler.Snapshot {
	return scheduler.Inspector{Scheduler: s.scheduler, KeyOf: func([]byte) []byte { return nil }}.GetSnapshot()
}

func configurePriorities(config *scheduler.Config) {
	config.Buffer, config.Priorities = int64(scaleCount(int(config.Buffer))), map[string]int{"urgent": 2, "normal": 1}
}

func TestUrgentRecordStartsWithinTwoCallTimes(t *testing.T) {
	for name, test := range map[string]struct{ slotCount, keyCount int }{
		"unique keys": {16, math.MaxInt}, "long key queues": {16, 32}, "one slot": {1, 3},
	} {
		t.Run(name, func(t *testing.T) {
			backfill := &topic{name: "backfill", getCount: newBacklog(1_000_000), getKey: func(offset int) int { return offset % test.keyCount }}
			urgent := &topic{
				name: "urgent", startOffset: secondTopicStart, fetchedAt: map[int]time.Duration{},
				getCount: func(now time.Duration) int { return int(now / (70 * time.Millisecond)) },
			}
			var maxWait time.Duration
			s := newSchedulingSimulation(t, test.slotCount, configurePriorities, func(c call) reply {
				if c.offset >= secondTopicStart {
					maxWait = max(maxWait, c.at-urgent.fetchedAt[c.offset])
				}
				return respondDone(c)
			}, backfill, urgent)
			s.runUntil(2 * time.Second)

			// The longest call takes a tenth more than schedulingCallTime.
			if count, limit := s.countDoneOffsets(secondTopicStart, math.MaxInt), 2*schedulingCallTime*11/10; count != 28 || maxWait > limit {
				t.Errorf("%d urgent records finished, after a wait of up to %v; expected 28, and at most %v", count, maxWait, limit)
			}
			s.assertSlotsAreBusy(t)
		})
	}
}

func TestLowerPrioritiesDoNotStarve(t *testing.T) {
	var topics []*topic
	for i, name := range []string{"urgent", "normal", "backfill"} {
		topics = append(topics, &topic{name: name, startOffset: i * secondTopicStart, getCount: newBacklog(4000)})
	}
	s := newSchedulingSimulation(t, 16, configurePriorities, respondDone, topics...)
	s.runUntil(2 * time.Second)
	for i, expected := range []float64{0.9, 0.05, 0.05} {
		if share := float64(s.countDoneOffsets(i*secondTopicStart, (i+1)*secondTopicStart)) / float64(len(s.doneTimes)); math.Abs(share-expected) > 0.01 {
			t.Errorf("topic %s has %.3f of the calls; expected %.2f", topics[i].name, share, expected)
		}
	}
}

func configureLatestOnly(config *scheduler.Config) { config.LatestOnly = true }

func TestLatestOnlyDrainsABacklogOfUpdates(t *testing.T) {
	for name, test := range map[string]struct {
		keyCount, recordCount int
		deadline              time.Duration
	}{
		"1,000 keys": {1000, scaleCount(200_000), 6 * time.Second},
		// A key's updates are further apart than the offset map reaches.
		"30,000 keys": {30_000, 120_000, 21 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			if test.keyCount > 1000 && !testtool.IsLong() {
				t.Skip("it is a long test")
			}
			log := &topic{getCount: newBacklog(test.recordCount), getKey: func(offset int) int { return offset % test.keyCount }}
			s := newSchedulingSimulation(t, 16, configureLatestOnly, respondDone, log)
			s.runUntil(test.deadline)
			if count := s.countDoneOffsets(test.recordCount-test.keyCount, test.recordCount); count != test.keyCount || log.partition.OffsetMap().Base != int64(test.recordCount) {
				t.Errorf("after %v, %d keys have their newest record and the commit is at %d; expected %d and %d", s.now, count, log.partition.OffsetMap().Base, test.keyCount, test.recordCount)
			}
			if totals := s.getSnapshot().Totals; totals.Superseded+int64(s.callCount) != int64(test.recordCount) || totals.Finished != int64(test.recordCount) {
				t.Errorf("the totals are %+v after %d calls; expected each of %d records to be superseded or called", totals, s.callCount, test.recordCount)
			}
		})
	}
}

// The busy key has every tenth record, and the others alone exceed the handler's capacity.
func TestLatestOnlyKeepsCallingABusyKey(t *testing.T) {
	isBusyKey := func(offset int) bool { return offset%10 == 0 }
	log := &topic{getCount: func(now time.Duration) int { return int(now.Seconds() * 4000) }, getKey: func(offset int) int {
		if isBusyKey(offset) {
			return -1
		}
		return offset % 800
	}}
	var lastCallAt, maxInterval time.Duration
	s := newSchedulingSimulation(t, 16, configureLatestOnly, func(c call) reply {
		if isBusyKey(c.offset) {
			lastCallAt, maxInterval = c.at, max(maxInterval, c.at-lastCallAt)
		}
		return respondDone(c)
	}, log)
	s.runUntil(4 * time.Second)
	// One call for each of the 721 keys takes 450 ms.
	if maxInterval = max(maxInterval, s.now-lastCallAt); maxInterval > 500*time.Millisecond {
		t.Errorf("the busy key had no call for %v; expected at most 500ms", maxInterval)
	}
}

func configureTenants(buffer int64) func(*scheduler.Config) {
	return func(config *scheduler.Config) {
		config.Buffer, config.TenantScheme = buffer, offsetmap.NewTenantScheme("test")
	}
}

func TestSmallTenantOvertakesABacklog(t *testing.T) {
	backlogCount := scaleCount(200_000)
	for name, test := range map[string]struct {
		buffer   int64
		keyCount int
	}{
		"default buffer": {64 << 20, math.MaxInt}, "small buffer": {256 << 10, math.MaxInt}, "small buffer and 100 keys": {256 << 10, 100},
	} {
		t.Run(name, func(t *testing.T) {
			log := &topic{getCount: newBacklog(backlogCount + 400), getTenant: func(offset int) int { return offset / backlogCount }, getKey: func(offset int) int {
				return offset%test.keyCount + offset/backlogCount*backlogCount
			}}
			s := newSchedulingSimulation(t, 16, configureTenants(test.buffer), respondDone, log)
			s.runUntil(2 * time.Second)
			if count := s.countDoneOffsets(backlogCount, math.MaxInt); count != 400 || s.getSnapshot().BufferedBytes > test.buffer {
				t.Errorf("%d of the small tenant's records finished in %v, with %d bytes buffered; expected 400, within %d bytes", count, s.now, s.getSnapshot().BufferedBytes, test.buffer)
			}
			s.assertSlotsAreBusy(t)
		})
	}
}

func TestTenantsShareHandlerTime(t *testing.T) {
	callTimes := []time.Duration{5 * time.Millisecond, 20 * time.Millisecond, 200 * time.Millisecond}
	usedTimes := make([]time.Duration, len(callTimes))
	log := &topic{getCount: newBacklog(30_000), getTenant: func(offset int) int { return offset % len(callTimes) }}
	s := newSchedulingSimulation(t, 16, configureTenants(64<<20), func(c call) reply {
		tenant := log.getTenant(c.offset)
		usedTimes[tenant] += callTimes[tenant]
		return reply{kind: scheduler.Done, callTime: callTimes[tenant]}
	}, log)
	s.runUntil(5 * time.Second)
	for tenant, usedTime := range usedTimes {
		if share := usedTime.Seconds() / s.busyTime.Seconds(); share < 0.25 || share > 0.42 {
			t.Errorf("the tenant with calls of %v has %.2f of the handler time; expected about a third", callTimes[tenant], share)
		}
	}
}

// Every second record has a new tenant, and those alone exceed the handler's capacity.
func TestNewTenantsDoNotStarveAnOldOne(t *testing.T) {
	log := &topic{getCount: func(now time.Duration) int { return int(now.Seconds() * 3400) }, getTenant: func(offset int) int { return offset % 2 * offset }}
	lastCallAt := time.Duration(0)
	s := newSchedulingSimulation(t, 16, configureTenants(64<<20), func(c call) reply {
		if log.getTenant(c.offset) == 0 {
			lastCallAt = c.at
		}
		return respondDone(c)
	}, log)
	s.runUntil(3 * time.Second)
	if s.now-lastCallAt > 500*time.Millisecond {
		t.Errorf("the old tenant's last call was at %v; expected one in the last 500ms of %v", lastCallAt, s.now)
	}
}

func TestFailingKeyOrTenantDelaysOnlyItself(t *testing.T) {
	const failingCount, otherCount = 30_000, 1000
	for name, log := range map[string]*topic{
		"key":    {getKey: func(offset int) int { return max(offset, failingCount-1) }},
		"tenant": {getTenant: func(offset int) int { return offset / failingCount }},
	} {
		t.Run(name, func(t *testing.T) {
			log.getCount = newBacklog(failingCount + otherCount)
			s := newSchedulingSimulation(t, 16, configureTenants(1<<20), func(c call) reply {
				if c.offset < failingCount {
					return reply{kind: scheduler.Failed}
				}
				return respondDone(c)
			}, log)
			s.runUntil(3 * time.Second)
			if count := len(s.doneTimes); count != otherCount {
				t.Errorf("%d other records finished in %v; expected %d", count, s.now, otherCount)
			}
		})
	}
}
