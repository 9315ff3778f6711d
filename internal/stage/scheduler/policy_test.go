package scheduler

import (
	"fmt"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/wire"
)

func newKeyedRecord(offset int64, key string) Record {
	content := wire.Content{Offset: offset, Key: []byte(key), Value: []byte{}}
	return Record{Offset: offset, Key: offsetmap.HashKey(content.Key), Tenant: MinTenant, Body: content.AppendBody(nil)}
}

func assignWithConfig(config Config, committed offsetmap.Map) (*Scheduler, *Partition) {
	config.Buffer = 1 << 20
	s := New(config, time.Unix(1e9, 0))
	return s, s.Assign(Source{Topic: "t", OrderByKey: true}, committed)
}

func TestRefillCountsInheritedFilteredRecordsOnce(t *testing.T) {
	records := []Record{newKeyedRecord(0, "a"), newKeyedRecord(1, "a"), newKeyedRecord(2, "a")}
	records[1].IsFiltered = true
	s, p := assignWithConfig(Config{}, offsetmap.Map{End: 3, KeyOrdered: true, Cursors: []offsetmap.Cursor{{Key: records[0].Key, Count: 3}}})
	s.Refill(p, records[:2], 0, 2)
	s.Refill(p, records, 0, 3)
	if s.totals.Filtered != 1 || p.Lag(3) != 2 {
		t.Errorf("Filtered is %d and Lag is %d; expected 1 and 2", s.totals.Filtered, p.Lag(3))
	}
}

func TestHeldFilterErrorCanBeRetried(t *testing.T) {
	s, p := assignWithConfig(Config{HoldFailures: true}, offsetmap.At(0))
	w, failed := s.Connect(), newKeyedRecord(0, "a")
	s.Subscribe(w, SubscriptionOptions{Slots: 1, Batch: 1, MaxBytes: 1 << 20, Timeout: time.Minute})
	s.Grant(w, 1)
	failed.FilterError = "invalid JSON"
	s.Add(p, []Record{failed}, 1)
	if actions := s.Advance(); len(actions.Deliveries)+len(actions.Writes) > 0 || s.holds.queues.len() != 1 {
		t.Fatalf("the actions are %+v; expected none, and a held record", actions)
	}
	if _, err := s.Retry(record.Position{Topic: "t"}, RetryOptions{}); err != nil || len(s.Advance().Deliveries) != 1 {
		t.Errorf("Retry returned error %v; expected one delivery", err)
	}
}

func TestKeyWithTheSameHashSupersedesNothing(t *testing.T) {
	s, p := assignWithConfig(Config{LatestOnly: true}, offsetmap.At(0))
	records := []Record{newKeyedRecord(0, "a"), newKeyedRecord(1, "b")}
	records[1].Key = records[0].Key
	if s.Add(p, records, 2); s.totals.Superseded != 0 {
		t.Errorf("Superseded is %d; expected 0", s.totals.Superseded)
	}
}

func newTenantBacklogMap(end int64) offsetmap.Map {
	return offsetmap.Map{End: end, Scheme: testTenantScheme, Cursors: []offsetmap.Cursor{{Key: getTenantSelector(MinTenant), Count: end}}}
}

func TestRefillStopsAtAnUnknownTenant(t *testing.T) {
	s, p := assignWithConfig(Config{TenantScheme: testTenantScheme}, newTenantBacklogMap(3))
	records := []Record{newKeyedRecord(0, "a"), newKeyedRecord(1, "b"), newKeyedRecord(2, "c")}
	records[1].Tenant = UnknownTenant
	if isComplete := s.Refill(p, records, 0, 3); isComplete || p.bufferedCount != 1 {
		t.Fatalf("Refill returned %t and buffered %d records; expected false and 1", isComplete, p.bufferedCount)
	}
	records[1].Tenant = MinTenant
	if isComplete := s.Refill(p, records, 0, 3); !isComplete || p.admittedCount != 3 {
		t.Errorf("the second Refill returned %t, with %d records admitted; expected true and 3", isComplete, p.admittedCount)
	}
}

func TestRecordWithoutATenantWaitsForDeferredRecords(t *testing.T) {
	s, p := assignWithConfig(Config{TenantScheme: testTenantScheme}, newTenantBacklogMap(1))
	tombstone := newKeyedRecord(1, "a")
	tombstone.Tenant = NoTenant
	s.Add(p, []Record{tombstone}, 2)
	if limit := (Inspector{Scheduler: s}).describeCursors(p).Limit; limit != LimitNoTenant || p.admittedCount != 0 {
		t.Fatalf("Limit is %d, with %d records admitted; expected LimitNoTenant and 0", limit, p.admittedCount)
	}
	s.Refill(p, []Record{newKeyedRecord(0, "a")}, 0, 1)
	if queue := p.queues[tombstone.Key]; queue.length() != 2 || queue.head().Offset != 0 {
		t.Errorf("the key's queue has %d records from offset %d; expected 2 from 0", queue.length(), queue.head().Offset)
	}
}

// Both cursors cover offsets 1 and 2, and only the tenant's may refill them.
func TestInheritedKeyCursorEndsAtItsTenantsCursor(t *testing.T) {
	records := []Record{newKeyedRecord(0, "a"), newKeyedRecord(1, "a"), newKeyedRecord(2, "a")}
	s, p := assignWithConfig(Config{TenantScheme: testTenantScheme}, offsetmap.Map{End: 3, Scheme: testTenantScheme, Cursors: []offsetmap.Cursor{
		{Key: getKeySelector(MinTenant, records[0].Key), Count: 1}, {Key: getTenantSelector(MinTenant), Offset: 1, Count: 2},
	}})
	s.Refill(p, records[:1], 0, 1)
	if count := len(p.tenantCursors.list); count != 1 {
		t.Errorf("%d cursors remain after offset 0 is admitted; expected only the tenant's", count)
	}
	s.Refill(p, records[1:], 1, 3)
	if actual := p.OffsetMap(); len(actual.Unfinished) != 3 || len(actual.Cursors) != 0 {
		t.Errorf("the offset map is %v; expected three unfinished offsets and no cursor", actual)
	}
}

// Each record of the busy key is fetched before the previous one is admitted.
func TestLatestOnlyAdmitsABusyKeyBehindAFullOffsetMap(t *testing.T) {
	s, p := assignWithConfig(Config{LatestOnly: true}, offsetmap.At(0))
	s.SetMapCapacity(offsetmap.CapacityOf(offsetmap.MinLength))
	w := s.Connect()
	s.Subscribe(w, SubscriptionOptions{Slots: 1, Batch: 1, MaxBytes: 1 << 20, Timeout: time.Minute})
	busyCallCount := 0
	for round := range int64(40) {
		offset := 3 * round
		s.Add(p, []Record{newKeyedRecord(offset, fmt.Sprint(offset)), newKeyedRecord(offset+1, fmt.Sprint(offset+1)), newKeyedRecord(offset+2, "busy")}, offset+3)
		s.Grant(w, 1)
		item := s.Advance().Deliveries[0].Items[0]
		if string(wire.ParseBody(item.Body).Key) == "busy" {
			busyCallCount++
		}
		s.Settle(w, Outcome{ID: item.ID, Kind: Done})
	}
	if busyCallCount < 2 || s.totals.Superseded < 20 {
		t.Errorf("the busy key had %d calls and %d superseded records; expected at least 2 and 20", busyCallCount, s.totals.Superseded)
	}
}
