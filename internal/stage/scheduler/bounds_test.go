package scheduler

import (
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"
	"weak"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

// A fixture is a scheduler with one worker that has effectively unlimited credit.
type fixture struct {
	*Scheduler
	worker *Worker
}

func newFixture(config Config, options SubscriptionOptions) fixture {
	config.Random = func() float64 { return 0 }
	s := New(config, time.Unix(1e9, 0))
	w := s.Connect()
	s.Subscribe(w, options)
	s.Grant(w, 1<<30)
	return fixture{s, w}
}

var defaultOptions = SubscriptionOptions{Slots: 4, Batch: 1, MaxBytes: 1 << 40, Timeout: time.Minute}

func (b fixture) assignPartition(index int32) *Partition {
	return b.Assign(Source{Index: index}, offsetmap.At(0))
}

// addRecords adds count records of size bytes. They cycle through keyCount keys, or are
// unordered if keyCount is 0.
func (b fixture) addRecords(p *Partition, count, keyCount, size int) {
	records, body := make([]Record, count), make([]byte, size)
	for i := range records {
		records[i] = Record{Offset: p.NextOffset() + int64(i), Body: body}
		if keyCount > 0 {
			records[i].Key = uint64(records[i].Offset)%uint64(keyCount) + 1
		}
	}
	b.Add(p, records, p.NextOffset()+int64(count))
}

func (b fixture) dispatchItems() (items []Item) {
	for _, d := range b.Advance().Deliveries {
		items = append(items, d.Items...)
	}
	return items
}

func TestDispatchStopsAtOffsetMapCapacity(t *testing.T) {
	const count = 100_000
	b := newFixture(Config{Buffer: 1 << 30}, defaultOptions)
	p := b.assignPartition(0)
	b.addRecords(p, count, 0, 1)

	// Every second record stays unsettled, which maximizes the size of the offset map.
	var unsettledItems []Item
	startedCount := 0
	for items := b.dispatchItems(); len(items) > 0; items = b.dispatchItems() {
		for _, item := range items {
			if startedCount++; startedCount%2 == 1 {
				unsettledItems = append(unsettledItems, item)
			} else {
				b.Settle(b.worker, Outcome{ID: item.ID, Kind: Done})
			}
		}
	}
	commit := p.OffsetMap()
	if size := len(commit.Encode([16]byte{})); size > offsetmap.MaxLength || size < offsetmap.MaxLength*9/10 {
		t.Fatalf("dispatch stopped after %d records, with an offset map of %d bytes; expected 90%% to 100%% of MaxLength", startedCount, size)
	}

	for items := unsettledItems; len(items) > 0; items = b.dispatchItems() {
		for _, item := range items {
			b.Settle(b.worker, Outcome{ID: item.ID, Kind: Done})
		}
	}
	if commit := p.OffsetMap(); commit.Base != count {
		t.Fatalf("committed offset is %d after all records were settled; expected %d", commit.Base, count)
	}
}

func TestBlockedPartitionsDoNotExhaustTheBuffer(t *testing.T) {
	const buffer, size = 64 << 20, 640 << 10
	b := newFixture(Config{Buffer: buffer}, defaultOptions)
	var partitions []*Partition
	for i := range int32(8) {
		partitions = append(partitions, b.assignPartition(i))
	}
	for _, p := range partitions {
		for b.ShouldFetch(p, false) {
			b.addRecords(p, 1, 1, size)
		}
		if p.bufferedCount == 0 {
			t.Errorf("partition %d has no buffered records", p.Index)
		}
	}
	for i := range int32(500) {
		if p := b.assignPartition(8 + i); b.ShouldFetch(p, false) {
			b.addRecords(p, 1, 1, size)
		}
	}
	if limit := int64(buffer*3/2 + 2*size); b.bufferedBytes > limit {
		t.Errorf("buffered %d bytes; expected at most %d", b.bufferedBytes, limit)
	}
}

// Seven attempts take 35 s, and the records queued behind two failing ones fill the offset
// map much earlier. An outage that starts after that must not dead-letter any other record.
func TestFailingRecordsInAFullPartitionAreDeadLettered(t *testing.T) {
	const count = 60_000
	for name, outageFrom := range map[string]time.Duration{"healthy": time.Hour, "then an outage": 20 * time.Second} {
		b := newFixture(Config{Buffer: 1 << 30, Attempts: 7, Backoff: time.Second, BackoffMax: 10 * time.Second, StuckAfter: time.Hour}, defaultOptions)
		p := b.assignPartition(0)
		records := make([]Record, count)
		for i := range records {
			records[i] = Record{Offset: int64(i), Key: uint64(i%10 + 1), Body: strconv.AppendInt(nil, int64(i), 10)}
		}
		b.Add(p, records, count)

		var deadLetters []string
		for b.elapsed() < 2*time.Minute {
			actions := b.Advance()
			deliveries, writes := slices.Clone(actions.Deliveries), slices.Clone(actions.Writes)
			for _, d := range deliveries {
				kind, offset := Done, string(d.Items[0].Body)
				if offset == "10" || offset == "25" || b.elapsed() > outageFrom {
					kind = Failed
				}
				b.Settle(b.worker, Outcome{ID: d.Items[0].ID, Kind: kind})
			}
			for _, write := range writes {
				deadLetters = append(deadLetters, string(write.Body))
				b.CompleteWrite(write)
			}
			b.SetTime(b.now.Add(time.Millisecond))
		}
		healthy := outageFrom == time.Hour
		if healthy && (len(deadLetters) != 2 || p.OffsetMap().Base != count) || slices.ContainsFunc(deadLetters, func(offset string) bool { return offset != "10" && offset != "25" }) {
			t.Errorf("%s: the dead letters are %v and the commit offset is %d; expected dead letters for offsets 10 and 25 only", name, deadLetters, p.OffsetMap().Base)
		}
	}
}

func TestDropReleasesRecordMemory(t *testing.T) {
	s := New(Config{Buffer: 1 << 20}, time.Now())
	p := s.Assign(Source{}, offsetmap.At(0))
	s.Add(p, []Record{{Body: make([]byte, 1024)}}, 1)
	bodyReference := weak.Make(&p.oldest.Body[0])
	s.Drop(p)
	runtime.GC()
	if bodyReference.Value() != nil {
		t.Error("the record's body was not garbage-collected")
	}
	runtime.KeepAlive(s)
}

func TestPartitionsAreDispatchedRoundRobin(t *testing.T) {
	b := newFixture(Config{Buffer: 1 << 20}, defaultOptions)
	b.addRecords(b.assignPartition(0), 4, 0, 1)
	b.addRecords(b.assignPartition(1), 2, 0, 1)
	order := ""
	for _, item := range b.dispatchItems() {
		order += string('0' + item.Source.Index)
	}
	if order != "010100" {
		t.Errorf("partition order is %s; expected 010100", order)
	}
}

func TestMaxBytesLimitsDeliveriesButAllowsOneOversizedRecord(t *testing.T) {
	b := newFixture(Config{Buffer: 1 << 20}, SubscriptionOptions{Slots: 4, Batch: 10, MaxBytes: 2500, Timeout: time.Minute})
	p := b.assignPartition(0)
	b.addRecords(p, 2, 0, 1000)
	b.addRecords(p, 2, 0, 9000)
	for _, expected := range []int{2, 1, 1, 0} {
		items := b.dispatchItems()
		if len(items) != expected {
			t.Fatalf("sent %d records; expected %d", len(items), expected)
		}
		for _, item := range items {
			b.Settle(b.worker, Outcome{ID: item.ID, Kind: Done})
		}
	}
}

func TestWakeAtSustainsTheConfiguredRate(t *testing.T) {
	b := newFixture(Config{Buffer: 1 << 20, Rate: 50}, defaultOptions)
	b.addRecords(b.assignPartition(0), 1000, 0, 1)
	sent := 0
	for end := b.now.Add(10 * time.Second); b.now.Before(end); {
		actions := b.Advance()
		sent += len(actions.Deliveries)
		if !actions.WakeAt.After(b.now) {
			t.Fatalf("WakeAt is %v; expected a time after %v", actions.WakeAt, b.now)
		}
		b.SetTime(actions.WakeAt)
	}
	if expected := int(500 / (1 + startMargin.Seconds())); sent < expected || sent > 500 {
		t.Errorf("sent %d records in 10 s; expected from %d to 500", sent, expected)
	}
}

func BenchmarkRecord(b *testing.B) {
	for name, batch := range map[string]int{"batch=1": 1, "batch=256": 256} {
		b.Run(name, func(b *testing.B) {
			s := newFixture(Config{Buffer: 1 << 30}, SubscriptionOptions{Slots: 16, Batch: batch, MaxBytes: 1 << 20, Timeout: time.Minute})
			p := s.assignPartition(0)
			for done := 0; done < b.N; {
				if p.bufferedCount < 30_000 {
					s.addRecords(p, 4096, 250, 200)
				}
				for _, item := range s.dispatchItems() {
					s.Settle(s.worker, Outcome{ID: item.ID, Kind: Done})
					done++
				}
			}
		})
	}
}
