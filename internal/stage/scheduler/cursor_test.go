package scheduler

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/wire"
)

const (
	cursorTestSlots = 16
	cursorTestTick  = 100 * time.Millisecond
)

// A cursorFixture drives one partition as the consumer does, from a generated log.
type cursorFixture struct {
	*Scheduler
	t         *testing.T
	worker    *Worker
	partition *Partition

	logEnd       int64
	getKey       func(offset int64) int
	getTimestamp func(offset int64) time.Time
	isFailing    func(key int) bool
	// callsPerTick is how many consecutive calls each slot completes in one tick.
	callsPerTick int
	grantsCredit bool // grantsCredit makes the worker grant a credit for each settled record.

	inFlight        []Item
	lastOffsets     map[int]int64 // lastOffsets holds the latest finished offset of each key.
	doneCount       int
	deadLetters     map[string][]int64 // deadLetters maps each cause to the dead-lettered offsets.
	refillReadCount int64
	peakBytes       int64
}

func newCursorFixture(t *testing.T, source Source, logEnd int64, getKey func(offset int64) int) *cursorFixture {
	t.Parallel()
	s := New(Config{Buffer: 8 << 20, Backoff: time.Second, BackoffMax: time.Second, Random: func() float64 { return 0 }}, time.Unix(1e9, 0))
	s.SetCursorsEnabled(true)
	source.OrderByKey = true
	f := &cursorFixture{
		Scheduler: s, t: t, worker: s.Connect(), partition: s.Assign(source, offsetmap.At(0)),
		logEnd: logEnd, getKey: getKey, isFailing: func(int) bool { return false }, callsPerTick: 10, grantsCredit: true,
		getTimestamp: func(int64) time.Time { return s.epoch },
		lastOffsets:  map[int]int64{}, deadLetters: map[string][]int64{},
	}
	s.Subscribe(f.worker, SubscriptionOptions{Slots: cursorTestSlots, Batch: 1, MaxBytes: 1 << 20, Timeout: time.Hour})
	s.Grant(f.worker, cursorTestSlots)
	return f
}

func (f *cursorFixture) readLog(start int64) (records []Record, next int64) {
	for next = start; next < min(start+2000, f.logEnd); next++ {
		content := wire.Content{Offset: next, Key: strconv.AppendInt(nil, int64(f.getKey(next)), 10), TimestampMs: f.getTimestamp(next).UnixMilli()}
		records = append(records, Record{Offset: next, Key: offsetmap.HashKey(content.Key), Body: content.AppendBody(nil)})
	}
	return records, next
}

func (f *cursorFixture) runTick() {
	p := f.partition
	for range f.callsPerTick {
		f.settleInFlight()
		for p.NextOffset() < f.logEnd && f.ShouldFetch(p, false) {
			records, next := f.readLog(p.NextOffset())
			f.Add(p, records, next)
		}
		for isDue := f.TakeRefillSignal(); isDue; {
			var start int64
			if start, isDue = f.PlanRefill(p); isDue {
				records, next := f.readLog(start)
				f.refillReadCount += next - start
				f.Refill(p, records, start, next)
			}
		}
		f.peakBytes = max(f.peakBytes, f.bufferedBytes)
		f.applyActions()
	}
	f.SetTime(f.now.Add(cursorTestTick))
	f.UpdateCursors()
	f.applyActions()
}

func (f *cursorFixture) settleInFlight() {
	for _, item := range f.inFlight {
		offset, kind := wire.ParseBody(item.Body).Offset, Failed
		if !f.isFailing(f.getKey(offset)) {
			kind = Done
			f.doneCount++
			f.checkOrder(offset)
		}
		f.Settle(f.worker, Outcome{ID: item.ID, Kind: kind})
		if f.grantsCredit {
			f.Grant(f.worker, 1)
		}
	}
	f.inFlight = f.inFlight[:0]
}

func (f *cursorFixture) applyActions() {
	for {
		actions := f.Advance()
		for _, d := range actions.Deliveries {
			f.inFlight = append(f.inFlight, d.Items...)
		}
		if len(actions.Writes) == 0 {
			return
		}
		for _, write := range slices.Clone(actions.Writes) {
			offset := wire.ParseBody(write.Body).Offset
			f.checkOrder(offset)
			f.deadLetters[write.DeadLetter.Cause] = append(f.deadLetters[write.DeadLetter.Cause], offset)
			f.CompleteWrite(write)
		}
	}
}

func (f *cursorFixture) checkOrder(offset int64) {
	key := f.getKey(offset)
	if last, found := f.lastOffsets[key]; found && last >= offset {
		f.t.Fatalf("offset %d of key %d finished after offset %d", offset, key, last)
	}
	f.lastOffsets[key] = offset
}

func (f *cursorFixture) runUntil(description string, timeout time.Duration, condition func() bool) {
	f.t.Helper()
	for deadline := f.now.Add(timeout); !condition(); f.runTick() {
		if f.now.After(deadline) {
			f.t.Fatalf("expected %s within %v; %d records are done, and the partition is %+v", description, timeout, f.doneCount, f.getSnapshot())
		}
	}
}

func (f *cursorFixture) runFor(duration time.Duration) {
	for range duration / cursorTestTick {
		f.runTick()
	}
}

func (f *cursorFixture) getSnapshot() PartitionSnapshot {
	return Inspector{f.Scheduler, func([]byte) []byte { return nil }}.Partition(f.partition, f.logEnd)
}

func (f *cursorFixture) drain() {
	f.t.Helper()
	f.isFailing, f.callsPerTick = func(int) bool { return false }, 1000
	f.runUntil("a commit at the end of the log", time.Minute, func() bool { return f.partition.OffsetMap().Base == f.logEnd })
}

// withBacklog returns a log whose first backlogCount records cycle through keyCount keys,
// from 0. Each later record has its own key.
func withBacklog(backlogCount int64, keyCount int) func(int64) int {
	return func(offset int64) int {
		if offset < backlogCount {
			return int(offset) % keyCount
		}
		return int(offset)
	}
}

func TestHotKeyDelaysNoOtherKey(t *testing.T) {
	f := newCursorFixture(t, Source{}, 101_500, withBacklog(100_000, 1))
	f.runUntil("the other keys to finish", 2*time.Second, func() bool { return len(f.lastOffsets) == 1501 })
	if snapshot := f.getSnapshot(); snapshot.Lag != f.logEnd-int64(f.doneCount) || int64(snapshot.Oldest.Queue) != snapshot.Lag || snapshot.Cursors.DeferredCount < 80_000 {
		t.Errorf("with %d records done, the partition is %+v and its oldest record %+v; expected both to count the deferred records", f.doneCount, snapshot, snapshot.Oldest)
	}
	f.drain()
}

func TestBlockedKeysUpToTheLimitDrainInOrderWithinTheBuffer(t *testing.T) {
	const backlogCount = 150_000
	f := newCursorFixture(t, Source{}, backlogCount+100, withBacklog(backlogCount, offsetmap.MaxCursors))
	f.isFailing = func(key int) bool { return key < offsetmap.MaxCursors }
	f.runUntil("the other keys to finish", 2*time.Second, func() bool { return f.doneCount == 100 })
	if length := len(f.partition.OffsetMap().Encode([16]byte{})); length > offsetmap.MaxLength {
		t.Errorf("the metadata has %d bytes; expected at most %d", length, offsetmap.MaxLength)
	}
	f.drain()
	if f.doneCount != backlogCount+100 || f.peakBytes > f.config.Buffer*9/8 || f.refillReadCount > 3*backlogCount {
		t.Errorf("%d records are done, with a peak of %d buffered bytes and %d records read again; expected all, about %d and at most %d",
			f.doneCount, f.peakBytes, f.refillReadCount, f.config.Buffer, 3*backlogCount)
	}
}

// An open circuit breaker grants one credit every few seconds, so most keys stay ready.
func TestProbesReachOtherKeysWhileEveryCallFails(t *testing.T) {
	f := newCursorFixture(t, Source{}, 30_001, withBacklog(30_000, 50))
	f.isFailing, f.grantsCredit = func(key int) bool { return key < 50 }, false
	f.runFor(time.Second)
	f.Grant(f.worker, 1)
	f.runUntil("the probe to succeed", time.Second, func() bool { return f.doneCount == 1 })
}

func TestRecordsOfKeysWithACursorDoNotSlowFetching(t *testing.T) {
	f := newCursorFixture(t, Source{}, 100_000, withBacklog(100_000, 50))
	f.config.Buffer, f.isFailing, f.grantsCredit = 64<<20, func(int) bool { return true }, false
	if f.runFor(time.Second); f.bufferedCount < 50_000 || f.HasFullPrefetch() {
		t.Errorf("%d records are buffered, and HasFullPrefetch is %t; expected at least 50000, and false", f.bufferedCount, f.HasFullPrefetch())
	}
}

func TestStalledPartitionReportsItsLimit(t *testing.T) {
	for name, c := range map[string]struct {
		keyCount  int
		configure func(*Scheduler)
		expected  Limit
	}{
		"too many keys":    {150, func(*Scheduler) {}, LimitCursorCount},
		"lowered capacity": {20, func(s *Scheduler) { s.SetMapCapacity(offsetmap.CapacityOf(400)) }, LimitCursorCount},
		"not elected":      {1, func(s *Scheduler) { s.SetCursorsEnabled(false) }, LimitDisabled},
		"unique keys":      {30_000, func(s *Scheduler) { s.SetMapCapacity(offsetmap.CapacityOf(100)) }, LimitOffsetMap},
	} {
		t.Run(name, func(t *testing.T) {
			f := newCursorFixture(t, Source{}, 30_001, withBacklog(30_000, c.keyCount))
			f.isFailing = func(key int) bool { return key < 30_000 }
			c.configure(f.Scheduler)
			f.runUntil("a limit", 5*time.Second, func() bool { return f.getSnapshot().Cursors.Limit != NoLimit })
			if snapshot := f.getSnapshot(); snapshot.Cursors.Limit != c.expected || f.doneCount > 0 {
				t.Errorf("the partition is %+v with %d records done; expected limit %d and none", snapshot, f.doneCount, c.expected)
			}
			f.drain()
		})
	}
}

func TestOrdinaryBacklogGetsNoCursor(t *testing.T) {
	for name, c := range map[string]struct{ keyCount, callsPerTick int }{"more keys than slots": {40, 10}, "fast handler": {4, 1000}} {
		t.Run(name, func(t *testing.T) {
			f := newCursorFixture(t, Source{}, 200_000, withBacklog(200_000, c.keyCount))
			f.callsPerTick = c.callsPerTick
			if f.runFor(2 * time.Second); !f.getSnapshot().Full || f.cursors.count > 0 {
				t.Errorf("the partition is %+v; expected it to be full, with no cursor", f.getSnapshot())
			}
		})
	}
}

func TestKeyThatIsNeverIdleReleasesItsCursor(t *testing.T) {
	f := newCursorFixture(t, Source{}, 30_000, func(int64) int { return 0 })
	f.runUntil("a cursor", time.Second, func() bool { return f.cursors.count == 1 })
	f.callsPerTick = 100
	f.runUntil("no cursor", time.Minute, func() bool {
		f.logEnd = max(f.logEnd, int64(f.doneCount)+150)
		return f.cursors.count == 0
	})
	f.drain()
}

func TestHotKeyPriorityCountsDeferredRecords(t *testing.T) {
	const backlogCount = 50_000
	f := newCursorFixture(t, Source{}, backlogCount, withBacklog(backlogCount, 1))
	f.config.Buffer = 4000
	f.runUntil("the backlog to be deferred", time.Second, func() bool { return f.partition.NextOffset() == backlogCount })
	f.logEnd += 2000
	records, next := f.readLog(backlogCount)
	f.Add(f.partition, records, next)
	if queue := f.partition.queues[f.partition.cursors.list[0].key]; queue.length() > 10 || !f.isHot(queue) {
		t.Errorf("a key with %d queued and %d waiting records has no priority among 2000 others", queue.length(), queue.countBacklog())
	}
}

func TestSkipAppliesToRecordsThatAreDeferredLater(t *testing.T) {
	f := newCursorFixture(t, Source{}, 30_000, withBacklog(30_000, 2))
	f.isFailing = func(int) bool { return true }
	f.runTick()
	// Key 1's records are buffered, and those from offset 23,500 on are not yet admitted.
	for _, offset := range []int64{29_001, 29_003, 29_007} {
		if _, err := f.Skip("", 0, offset, false); err != nil {
			t.Fatal(err)
		}
	}
	f.runUntil("deferred records", time.Second, func() bool { return f.getSnapshot().Cursors.DeferredCount > 10_000 })
	if operation, err := f.Skip("", 0, 0, true); operation.Count != 15_000 || err != nil {
		t.Fatalf("skipped %d records of key 0 with error %v; expected 15000", operation.Count, err)
	}
	f.isFailing = func(key int) bool { return key == 0 }
	f.runTick()
	f.drain()
	skipped := f.deadLetters[CauseSkipped]
	oddOffsets := slices.DeleteFunc(slices.Clone(skipped), func(offset int64) bool { return offset%2 == 0 })
	if len(skipped) != 15_003 || !slices.Equal(oddOffsets, []int64{29_001, 29_003, 29_007}) {
		t.Errorf("%d dead letters, of which key 1 has %v; expected 15003, and the three that were skipped", len(skipped), oddOffsets)
	}
}

func TestBlockedKeyIsDeadLetteredInOrderBeforeItExpires(t *testing.T) {
	const retention, oldCount = 10 * time.Minute, 30_000
	f := newCursorFixture(t, Source{Retention: retention}, oldCount+20_000, func(int64) int { return 0 })
	f.isFailing, f.callsPerTick = func(int) bool { return true }, 1
	f.getTimestamp = func(offset int64) time.Time { return f.epoch.Add(time.Duration(offset/oldCount-1) * 8 * time.Minute) }

	// The old records expire after 2 minutes, and the margin is 1 minute.
	f.runFor(59 * time.Second)
	if cursors := f.getSnapshot().Cursors; len(f.deadLetters) > 0 || !cursors.ExpiresAt.Equal(f.epoch.Add(2*time.Minute)) {
		t.Fatalf("after 59s there are dead letters, or the cursors are %+v; expected none, and an expiry after 2m", cursors)
	}
	f.runFor(10 * time.Second)
	if expiring := f.deadLetters[CauseExpiring]; len(expiring) != oldCount || expiring[oldCount-1] != oldCount-1 {
		t.Fatalf("%d records were dead-lettered; expected the first %d", len(expiring), oldCount)
	}
	if f.drain(); f.doneCount != 20_000 {
		t.Errorf("%d records are done; expected 20000", f.doneCount)
	}
}

// A broker deletes a segment by its largest timestamp, so it can keep a backfilled record
// long after that record's own timestamp has expired.
func TestOutageDeadLettersNoBackfilledRecord(t *testing.T) {
	f := newCursorFixture(t, Source{Retention: 7 * 24 * time.Hour}, 50_000, func(int64) int { return 0 })
	f.isFailing, f.callsPerTick = func(int) bool { return true }, 1
	f.getTimestamp = func(int64) time.Time { return f.epoch.AddDate(-1, 0, 0) }
	f.runFor(6 * time.Minute)
	if f.drain(); len(f.deadLetters) > 0 {
		t.Errorf("%d records were dead-lettered; expected none", len(f.deadLetters[CauseExpiring]))
	}
}
