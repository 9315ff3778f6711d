package scheduler

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/wire"
)

// A holdFixture has one partition, whose records 0 and 1 have the same key.
type holdFixture struct {
	*Scheduler
	t         *testing.T
	worker    *Worker
	partition *Partition
}

var firstPosition = record.Position{Topic: "t"}

func newHoldFixture(t *testing.T, config Config) *holdFixture {
	config.Buffer, config.HoldFailures, config.Backoff, config.BackoffMax = 1<<20, true, time.Second, time.Second
	config.Random = func() float64 { return 0 }
	f := &holdFixture{Scheduler: New(config, time.Unix(1e9, 0)), t: t}
	f.connectWorker()
	f.assignPartition()
	return f
}

func (f *holdFixture) connectWorker() {
	f.worker = f.Connect()
	f.Subscribe(f.worker, SubscriptionOptions{Slots: 4, Batch: 10, MaxBytes: 1 << 20, Timeout: time.Minute})
	f.SetDepth(f.worker, 4)
	f.Grant(f.worker, 1000)
}

func (f *holdFixture) assignPartition() {
	f.partition = f.Assign(Source{Topic: "t", IdempotencyPrefix: "g:t:0:", Retention: 10 * time.Hour}, offsetmap.At(0))
	for offset := range int64(2) {
		content := wire.Content{Offset: offset, Key: []byte("k"), Value: []byte("original"), TimestampMs: f.now.Add(time.Duration(offset) * time.Hour).UnixMilli()}
		f.Add(f.partition, []Record{{Offset: offset, Key: 1, Body: content.AppendBody(nil)}}, offset+1)
	}
}

// runCall settles the only possible delivery with o, and returns its value and idempotency key.
func (f *holdFixture) runCall(offset int64, o Outcome) (value, idempotencyKey string) {
	f.t.Helper()
	deliveries := f.Advance().Deliveries
	if len(deliveries) != 1 || len(deliveries[0].Items) != 1 || wire.ParseBody(deliveries[0].Items[0].Body).Offset != offset {
		f.t.Fatalf("the deliveries are %+v; expected only offset %d", deliveries, offset)
	}
	item := deliveries[0].Items[0]
	content := wire.ParseBody(item.Body)
	o.ID = item.ID
	f.Settle(f.worker, o)
	return string(content.Value), content.ResolveIdempotencyKey(item.Source.IdempotencyPrefix)
}

func (f *holdFixture) assertHeld(cause string) {
	f.t.Helper()
	f.SetTime(f.now.Add(time.Minute))
	actions := f.Advance()
	held := Inspector{f.Scheduler, func([]byte) []byte { return nil }}.GetSnapshot().Held
	if len(actions.Deliveries)+len(actions.Writes) > 0 || held.Count != 1 || held.BacklogCount != 2 || held.Records[0].Cause != cause || f.partition.OffsetMap().Base != 0 {
		f.t.Fatalf("the actions are %+v, and the holds %+v; expected no action, and offset 0 held as %s", actions, held, cause)
	}
}

func (f *holdFixture) startRetry(options RetryOptions) *Operation {
	f.t.Helper()
	operation, err := f.Retry(firstPosition, options)
	if err != nil {
		f.t.Fatal(err)
	}
	return &operation
}

func (f *holdFixture) assertProgress(operation *Operation, expected Progress) {
	f.t.Helper()
	if progress := operation.GetProgress(); progress != expected {
		f.t.Fatalf("the progress is %+v; expected %+v", progress, expected)
	}
}

func TestEveryCauseIsHeld(t *testing.T) {
	for _, c := range []struct {
		cause   string
		config  Config
		outcome Outcome
	}{
		{CauseRejected, Config{}, Outcome{Kind: Rejected}},
		{CauseRejected, Config{}, Outcome{Kind: Rejected, ResultRefused: true}},
		{CauseTooLarge, Config{}, Outcome{Kind: Rejected, Cause: CauseTooLarge}},
		{CauseFailed, Config{Attempts: 1}, Outcome{Kind: Failed}},
		{CauseStuck, Config{Attempts: 7, StuckAfter: time.Second}, Outcome{Kind: Failed}},
		{CauseCrashed, Config{Attempts: 1}, Outcome{Kind: Failed, HandlerCrashed: true}},
	} {
		f := newHoldFixture(t, c.config)
		for f.holds.queues.len() == 0 && f.totals.Sent < 20 {
			f.runCall(0, c.outcome)
			f.SetTime(f.now.Add(time.Second))
		}
		f.assertHeld(c.cause)
		operation := f.startRetry(RetryOptions{})
		f.runCall(0, c.outcome)
		f.assertProgress(operation, Progress{HeldCount: 1})
	}
}

func TestRetryIsDoneOnlyAfterItsCommit(t *testing.T) {
	f := newHoldFixture(t, Config{})
	f.runCall(0, Outcome{Kind: Rejected})
	operation := f.startRetry(RetryOptions{Value: []byte("corrected")})
	// An outage does not discard the corrected value.
	for _, kind := range []Kind{Unavailable, Returned, Done} {
		if value, _ := f.runCall(0, Outcome{Kind: kind}); value != "corrected" {
			t.Fatalf("the call with outcome %d had value %q; expected the corrected value", kind, value)
		}
		f.SetTime(f.now.Add(time.Second))
		f.assertProgress(operation, Progress{PendingCount: 1})
	}
	f.partition.MarkCommitted(f.partition.Version())
	f.assertProgress(operation, Progress{DoneCount: 1})
	if f.runCall(1, Outcome{Kind: Done}); f.bufferedBytes != 0 {
		t.Errorf("bufferedBytes = %d; expected 0", f.bufferedBytes)
	}
}

func TestRetryAfterALostCommitReusesItsIdempotencyKey(t *testing.T) {
	f := newHoldFixture(t, Config{})
	var keys []string
	for range 2 {
		f.runCall(0, Outcome{Kind: Rejected})
		operation := f.startRetry(RetryOptions{Value: []byte("corrected")})
		_, key := f.runCall(0, Outcome{Kind: Done})
		keys = append(keys, key)
		f.Drop(f.partition)
		f.assertProgress(operation, Progress{LostCount: 1})
		f.assignPartition()
	}
	if keys[0] != keys[1] {
		t.Errorf("the idempotency keys are %q; expected one key", keys)
	}
}

func TestRetryAfterARejectionHasANewIdempotencyKey(t *testing.T) {
	f := newHoldFixture(t, Config{MaxConsecutiveRejections: 1})
	_, key := f.runCall(0, Outcome{Kind: Rejected})
	keys := []string{key}
	for _, value := range [][]byte{nil, []byte("corrected"), nil, []byte("corrected")} {
		f.startRetry(RetryOptions{Value: value})
		sent, key := f.runCall(0, Outcome{Kind: Rejected})
		if slices.Contains(keys, key) || (sent == "original") != (value == nil) {
			t.Fatalf("the retry with value %q sent value %q with idempotency key %s; expected the requested value, and a key not in %q", value, sent, key, keys)
		}
		keys = append(keys, key)
		f.assertHeld(CauseRejected)
	}
	f.SkipHeld()
	if write := f.Advance().Writes[0]; string(wire.ParseBody(write.Body).Value) != "original" || write.DeadLetter.OutcomeUnknown {
		t.Errorf("the dead letter is %+v with body %q; expected the original value, and a known outcome", write.DeadLetter, write.Body)
	}
}

func TestRetryAfterAnUnknownOutcomeKeepsTheIdempotencyKey(t *testing.T) {
	f := newHoldFixture(t, Config{Attempts: 1})
	timeout := Outcome{Kind: Failed, OutcomeUnknown: true}
	_, firstKey := f.runCall(0, timeout)
	if _, err := f.Retry(firstPosition, RetryOptions{Value: []byte("corrected")}); err == nil || !strings.Contains(err.Error(), "--idempotency-key") {
		t.Fatalf("a corrected value gave %v; expected an error that names --idempotency-key", err)
	}
	var keys []string
	for _, options := range []RetryOptions{{}, {[]byte("corrected"), KeyKeep}, {[]byte("corrected"), KeyNew}, {}} {
		f.startRetry(options)
		_, key := f.runCall(0, timeout)
		keys = append(keys, key)
	}
	if newKey := keys[2]; newKey == firstKey || !slices.Equal(keys, []string{firstKey, firstKey, newKey, newKey}) {
		t.Errorf("the keys after %s are %q; expected it twice, and then a new one twice", firstKey, keys)
	}
}

func TestKeyWaitsForTheWriteOfAResult(t *testing.T) {
	f := newHoldFixture(t, Config{StageWrites: true})
	initialBytes := f.bufferedBytes
	f.runCall(0, Outcome{Kind: Done, Results: Results{Encoded: []byte("r"), Bytes: 100}})
	actions := f.Advance()
	if len(actions.Deliveries) > 0 {
		t.Fatal("offset 1 was sent before the result of offset 0 was written")
	}
	f.HoldWrite(actions.Writes[0], &DeadLetter{Cause: CauseRejected})
	if f.assertHeld(CauseRejected); f.bufferedBytes != initialBytes {
		t.Errorf("bufferedBytes = %d; expected %d", f.bufferedBytes, initialBytes)
	}
}

func TestOnlyAWaitingHeadThatHasFailedIsRetried(t *testing.T) {
	f := newHoldFixture(t, Config{})
	assertError := func(position record.Position, expected string) {
		t.Helper()
		if _, err := f.Retry(position, RetryOptions{}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Retry(%v) gave %v; expected %q", position, err, expected)
		}
	}
	assertError(firstPosition, "has not failed")
	assertError(record.Position{Topic: "t", Offset: 1}, "waits for an earlier record")
	assertError(record.Position{Topic: "t", Offset: 2}, "not been fetched")
	assertError(record.Position{Topic: "t", Partition: 1}, "does not own")
	f.runCall(0, Outcome{Kind: Failed})
	f.startRetry(RetryOptions{})
	assertError(firstPosition, "already being retried")
	f.Advance()
	assertError(firstPosition, "in a call")
	f.config.HoldFailures = false
	assertError(firstPosition, "--on-failure hold")
}

func TestHeldRecordIsDeadLetteredBeforeItExpires(t *testing.T) {
	f := newHoldFixture(t, Config{})
	f.runCall(0, Outcome{Kind: Rejected})
	f.SetTime(f.epoch.Add(8 * time.Hour))
	f.UpdateCursors()
	f.assertHeld(CauseRejected)
	if summary := (Inspector{f.Scheduler, func([]byte) []byte { return nil }}).summarizeHolds(); !summary.ExpiresAt.Equal(f.epoch.Add(10 * time.Hour)) {
		t.Errorf("ExpiresAt = %v; expected 10h after the record's timestamp", summary.ExpiresAt)
	}
	f.SetTime(f.epoch.Add(9*time.Hour + time.Minute))
	f.UpdateCursors()
	writes := f.Advance().Writes
	if len(writes) != 1 || writes[0].DeadLetter.Cause != CauseExpiring {
		t.Fatalf("the writes are %+v; expected one with CauseExpiring", writes)
	}
	f.CompleteWrite(writes[0])
	f.runCall(1, Outcome{Kind: Done})
}

func TestHoldAgainstAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		m.config.HoldFailures = true
		m.run(map[string]func(){"retry all": m.retryHeldRecords, "retry": func() {
			p := drawElement(m, "partition", m.partitions)
			position := record.Position{Topic: "t", Partition: p.index, Offset: drawElement(m, "record", p.log).offset}
			// Most records cannot be retried, and the model checks that their state is unchanged.
			_, _ = m.scheduler.Retry(position, RetryOptions{Value: make([]byte, 100), IdempotencyKey: KeyNew})
		}})
	})
}

func (m *model) retryHeldRecords() {
	if _, err := m.scheduler.RetryHeld(KeyAuto); err != nil {
		m.Fatal(err)
	}
}

func TestRecordSkippedDuringItsCallIsNotHeld(t *testing.T) {
	f := newHoldFixture(t, Config{})
	id := f.Advance().Deliveries[0].Items[0].ID
	operation, err := f.Skip("t", 0, 0, false)
	if err != nil || !operation.WaitsForCall {
		t.Fatalf("Skip gave %+v, %v; expected WaitsForCall", operation, err)
	}
	f.Settle(f.worker, Outcome{ID: id, Kind: Rejected})
	if writes := f.Advance().Writes; len(writes) != 1 || writes[0].DeadLetter.Cause != CauseSkipped {
		t.Errorf("the writes are %+v; expected one with CauseSkipped", writes)
	}
}
