package scheduler

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/wire"
)

var testTenantScheme = offsetmap.NewTenantScheme("test")

// The model has no priorities or tenants: while each key has one tenant, it expects the same
// order and the same finished records with them as without.
func TestFilterPrioritiesAndTenantsAgainstAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		m.hasFilter = rapid.Bool().Draw(t, "has filter")
		m.config.Priorities = map[string]int{"t1": rapid.IntRange(-1, 1).Draw(t, "priority")}
		m.config.TenantScheme = rapid.SampledFrom([]uint64{testTenantScheme, testTenantScheme, 0}).Draw(t, "tenant scheme")
		m.runWithCursors()
	})
}

func (p *modelPartition) getTopic() string { return "t" + strconv.Itoa(int(p.index)) }

func (r *modelRecord) getTenant() uint32 {
	if r.key == Unordered {
		return MinTenant + uint32(r.offset%2)
	}
	return MinTenant + uint32(r.key/3)
}

// isFinishedIn is Map.IsFinished for a reader that can compute tenants.
func isFinishedIn(m offsetmap.Map, record Record, keyHash uint64) bool {
	if m.Scheme == 0 {
		return m.IsFinished(record.Offset, keyHash)
	}
	return record.Offset < m.End && !slices.Contains(m.Unfinished, record.Offset) && !slices.ContainsFunc(m.Cursors, func(c offsetmap.Cursor) bool {
		return c.Offset <= record.Offset &&
			(c.Key == getTenantSelector(record.Tenant) || record.Key != Unordered && c.Key == getKeySelector(record.Tenant, record.Key))
	})
}

func checkNoPolicyState(t *rapid.T, s *Scheduler) {
	count := 0
	for _, level := range s.levels {
		if level.tenants != nil {
			count += len(level.tenants.byID) + len(level.tenants.ready)
		}
	}
	for _, p := range s.partitions {
		if count += len(p.flows); p.latest != nil {
			count += len(p.latest.entries)
		}
	}
	if count > 0 {
		t.Fatalf("%d tenants, flows and latest entries remain in an empty scheduler; expected none", count)
	}
}

// A historyModel checks the history of calls and commits, where model cannot predict the exact
// state: records are superseded, a key has several tenants, and each restart may change the flags.
type historyModel struct {
	*rapid.T
	scheduler *Scheduler
	partition *Partition
	worker    *Worker
	committed offsetmap.Map
	log       []*historyRecord // log is indexed by offset.
	inFlight  []Item

	isLatestOnly, hasStableTenants bool
}

type historyRecord struct {
	Record
	isTombstone bool
	isDone      bool // isDone is true if a call has succeeded in any assignment.
	// isFinished is true if the record was committed, or done in this assignment.
	isFinished       bool
	isFinishedByCall bool // isFinishedByCall is isFinished, except for filtered and superseded records.
}

func TestLatestOnlyAndTenantsAgainstAHistoryModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &historyModel{T: t, isLatestOnly: rapid.Bool().Draw(t, "latest only"), hasStableTenants: rapid.Bool().Draw(t, "stable tenants")}
		m.restartScheduler()
		actions := map[string]func(*rapid.T){}
		for name, action := range map[string]func(){
			"produce": m.produceRecords, "fetch": m.fetchRecords, "fetch 2": m.fetchRecords, "refill": m.refillRecords, "tick": m.advanceTime,
			"settle": m.settleRandomRecord, "settle 2": m.settleRandomRecord, "settle all": m.settleAllRecords, "commit": m.commitAndMaybeRestart,
		} {
			actions[name] = func(t *rapid.T) {
				m.T = t
				action()
				m.checkDeliveries()
			}
		}
		t.Repeat(actions)

		m.T = t
		for round := 0; m.partition.OffsetMap().Base < int64(len(m.log)); round++ {
			if round > 10+4*len(m.log) {
				t.Fatalf("the offset map stays at %v; expected all %d records to finish", m.partition.OffsetMap(), len(m.log))
			}
			for _, action := range []func(){m.fetchRecords, m.refillRecords, m.advanceTime, m.checkDeliveries, m.settleAllRecords} {
				action()
			}
		}
		m.commitPartition()
		checkNoPolicyState(t, m.scheduler)
		if s := m.scheduler; s.bufferedBytes != 0 || s.admittedCount+s.queueCount+s.cursors.count != 0 {
			t.Fatalf("%d bytes, %d records, %d queues and %d cursors remain; expected none", s.bufferedBytes, s.admittedCount, s.queueCount, s.cursors.count)
		}
	})
}

func (m *historyModel) restartScheduler() {
	config := Config{
		Buffer: rapid.SampledFrom([]int64{1000, 8000}).Draw(m.T, "buffer"), Backoff: time.Second, BackoffMax: time.Second, Random: func() float64 { return 0 },
		LatestOnly:   m.isLatestOnly,
		TenantScheme: rapid.SampledFrom([]uint64{testTenantScheme, testTenantScheme, testTenantScheme, testTenantScheme + 1, 0}).Draw(m.T, "tenant scheme"),
	}
	s := New(config, time.Unix(1e9, 0))
	s.SetCursorsEnabled(true)
	s.SetMapCapacity(offsetmap.CapacityOf(rapid.SampledFrom([]int{offsetmap.MaxLength, offsetmap.MaxLength, 240, 100}).Draw(m.T, "metadata length")))
	if m.committed.Scheme != config.TenantScheme {
		m.committed = m.committed.WithoutTenantCursors()
	}
	m.scheduler, m.partition, m.worker, m.inFlight = s, s.Assign(Source{OrderByKey: true}, m.committed), s.Connect(), nil
	s.Subscribe(m.worker, SubscriptionOptions{Slots: 2, Batch: 1, MaxBytes: 1 << 20, Timeout: time.Hour})
	s.Grant(m.worker, 2)
	for _, r := range m.log {
		r.isFinished = isFinishedIn(m.committed, r.Record, r.Key)
		r.isFinishedByCall = r.isFinishedByCall && r.isFinished
	}
}

func (m *historyModel) produceRecords() {
	for range rapid.IntRange(1, 20).Draw(m.T, "records") {
		key, kind := rapid.SampledFrom([]int{1, 1, 2, 3, 4, 5, 0}).Draw(m.T, "key"), rapid.IntRange(0, 19).Draw(m.T, "kind")
		r := &historyRecord{Record: Record{Offset: int64(len(m.log)), Tenant: MinTenant + uint32(key/4), IsFiltered: kind == 10}, isTombstone: kind >= 17}
		content := wire.Content{Offset: r.Offset}
		if !r.isTombstone {
			content.Value = []byte{}
		}
		if key > 0 {
			content.Key = []byte{byte(key)}
			r.Key = offsetmap.HashKey(content.Key)
		}
		if kind == 19 && key > 0 {
			r.Tenant = NoTenant
		} else if !m.hasStableTenants {
			r.Tenant = MinTenant + uint32(kind%2)
		}
		r.Body = content.AppendBody(nil)
		m.log = append(m.log, r)
	}
	m.partition.SetEndOffset(int64(len(m.log)))
}

func (m *historyModel) readLog(start int64) (records []Record, next int64) {
	next = min(start+rapid.Int64Range(1, 30).Draw(m.T, "max records"), int64(len(m.log)))
	for _, r := range m.log[start:next] {
		records = append(records, r.Record)
	}
	return records, next
}

func (m *historyModel) fetchRecords() {
	records, next := m.readLog(m.partition.GetNextRequiredOffset())
	m.scheduler.Add(m.partition, records, next)
}

func (m *historyModel) refillRecords() {
	if start, isNeeded := m.scheduler.PlanRefill(m.partition); isNeeded {
		records, next := m.readLog(start)
		m.scheduler.Refill(m.partition, records, start, next)
	}
}

func (m *historyModel) advanceTime() {
	m.scheduler.SetTime(m.scheduler.now.Add(time.Second))
	m.scheduler.createCursors(m.partition)
	m.scheduler.UpdateCursors()
}

func (m *historyModel) getRecord(item Item) *historyRecord {
	return m.log[wire.ParseBody(item.Body).Offset]
}

func (m *historyModel) settleRecord(index int, kind Kind) {
	item := m.inFlight[index]
	if r := m.getRecord(item); kind == Done {
		r.isDone, r.isFinished, r.isFinishedByCall = true, true, true
	}
	m.inFlight = slices.Delete(m.inFlight, index, index+1)
	m.scheduler.Settle(m.worker, Outcome{ID: item.ID, Kind: kind})
	m.scheduler.Grant(m.worker, 1)
}

func (m *historyModel) settleRandomRecord() {
	if len(m.inFlight) > 0 {
		m.settleRecord(rapid.IntRange(0, len(m.inFlight)-1).Draw(m.T, "index"), rapid.SampledFrom([]Kind{Done, Done, Failed, Returned}).Draw(m.T, "kind"))
	}
}

func (m *historyModel) settleAllRecords() {
	for len(m.inFlight) > 0 {
		m.settleRecord(0, Done)
	}
}

// needsCall reports whether r must be delivered.
func (m *historyModel) needsCall(r *historyRecord) bool {
	return !r.IsFiltered && (!m.isLatestOnly || r.isTombstone || r.Key == Unordered ||
		!slices.ContainsFunc(m.log[r.Offset+1:], func(later *historyRecord) bool { return later.Key == r.Key && !later.IsFiltered }))
}

// areOrdered reports whether a and b must run in offset order.
func areOrdered(a, b *historyRecord) bool {
	return a.Key == b.Key && a.Key != Unordered && (a.Tenant == b.Tenant || a.Tenant == NoTenant || b.Tenant == NoTenant)
}

func (m *historyModel) checkDeliveries() {
	for _, delivery := range m.scheduler.Advance().Deliveries {
		r := m.getRecord(delivery.Items[0])
		if r.IsFiltered || r.isFinishedByCall {
			m.Fatalf("delivered record %+v, which is filtered or finished", r)
		}
		if slices.ContainsFunc(m.inFlight, func(item Item) bool { return r.Key != Unordered && m.getRecord(item).Key == r.Key }) {
			m.Fatalf("delivered record %+v while its key was in flight", r)
		}
		for _, other := range m.log {
			if areOrdered(other, r) && (other.Offset < r.Offset && !other.isFinished && m.needsCall(other) || other.Offset > r.Offset && other.isFinishedByCall) {
				m.Fatalf("delivered record %+v out of order with %+v", r, other)
			}
		}
		m.inFlight = append(m.inFlight, delivery.Items[0])
	}
}

func (m *historyModel) commitPartition() {
	commit := m.partition.OffsetMap()
	var err error
	if m.committed, err = offsetmap.Decode(commit.Encode([16]byte{}), [16]byte{}, commit.Base); err != nil {
		m.Fatalf("commit %v does not decode: %v", commit, err)
	}
	for _, r := range m.log {
		isCommitted := isFinishedIn(m.committed, r.Record, r.Key)
		if isCommitted && !r.isDone && m.needsCall(r) || !isCommitted && r.isFinishedByCall {
			m.Fatalf("commit %v has the wrong finished state for record %+v", commit, r)
		}
	}
}

func (m *historyModel) commitAndMaybeRestart() {
	if rapid.Bool().Draw(m.T, "commit") {
		m.commitPartition()
	}
	if rapid.IntRange(0, 2).Draw(m.T, "restart") == 0 {
		m.restartScheduler()
	}
}
