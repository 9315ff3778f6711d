package scheduler

import (
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/wire"
)

// retryUntilDeadLetter settles the first call for the record at offset 0 with first
// and the rest with retry, one a second. Between them another record succeeds.
func retryUntilDeadLetter(t *testing.T, source Source, content wire.Content, first, retry Outcome) (letter *DeadLetter, callCount int) {
	b := newFixture(Config{Buffer: 1 << 20, Attempts: 3, Backoff: time.Second, BackoffMax: time.Second}, defaultOptions)
	p := b.Assign(source, offsetmap.At(0))
	b.Add(p, []Record{{Key: 1, Body: content.AppendBody(nil)}}, 1)
	for outcome := first; callCount < 1000; outcome = retry {
		outcome.ID = b.dispatchItems()[0].ID
		b.Settle(b.worker, outcome)
		callCount++
		if writes := b.Advance().Writes; len(writes) > 0 {
			return writes[0].DeadLetter, callCount
		}
		b.addRecords(p, 1, 0, 0)
		b.Settle(b.worker, Outcome{ID: b.dispatchItems()[0].ID, Kind: Done})
		b.SetTime(b.now.Add(time.Second))
	}
	t.Fatalf("the record was not dead-lettered after %d calls", callCount)
	return nil, 0
}

func TestConflictExemptionAndUnknownOutcome(t *testing.T) {
	failure, conflict := Outcome{Kind: Failed}, Outcome{Kind: Failed, Conflict: true}
	timeout := Outcome{Kind: Failed, OutcomeUnknown: true}
	for name, c := range map[string]struct {
		source            Source
		content           wire.Content
		first, retry      Outcome
		expectedCallCount int
		expectedUnknown   bool
	}{
		"conflicts only":            {first: conflict, retry: conflict, expectedCallCount: 3},
		"failures after a timeout":  {first: timeout, retry: failure, expectedCallCount: 3, expectedUnknown: true},
		"rejection after a timeout": {first: timeout, retry: Outcome{Kind: Rejected}, expectedCallCount: 2, expectedUnknown: true},
		"conflicts after a timeout": {first: timeout, retry: conflict, expectedCallCount: 300 + 3, expectedUnknown: true},
		"conflicts of a replayed record": {
			content: wire.Content{IdempotencyKey: "g:t:0:0"}, first: conflict, retry: conflict, expectedCallCount: 300 + 3, expectedUnknown: true,
		},
		"conflicts of a redelivered record": {
			source: Source{RedeliveryEnd: 1}, first: conflict, retry: conflict, expectedCallCount: 60 + 3, expectedUnknown: true,
		},
		"failures only": {first: failure, retry: failure, expectedCallCount: 3},
		"failures of a redelivered record": {
			source: Source{RedeliveryEnd: 1}, first: failure, retry: failure, expectedCallCount: 3, expectedUnknown: true,
		},
		"rejection of a redelivered record": {source: Source{RedeliveryEnd: 1}, first: failure, retry: Outcome{Kind: Rejected}, expectedCallCount: 2},
		"conflict and rejection of a redelivered record": {
			source: Source{RedeliveryEnd: 1}, first: conflict, retry: Outcome{Kind: Rejected}, expectedCallCount: 2, expectedUnknown: true,
		},
	} {
		letter, callCount := retryUntilDeadLetter(t, c.source, c.content, c.first, c.retry)
		if callCount != c.expectedCallCount || letter.OutcomeUnknown != c.expectedUnknown {
			t.Errorf("%s: %d calls and OutcomeUnknown %v; expected %d and %v", name, callCount, letter.OutcomeUnknown, c.expectedCallCount, c.expectedUnknown)
		}
	}
}

func TestStuckOrSkippedRecordKeepsItsIdempotencyKeyIfRedelivered(t *testing.T) {
	for _, cause := range []string{CauseStuck, CauseSkipped} {
		for redeliveryEnd, expectedUnknown := range map[int64]bool{0: false, 1: true} {
			b := newFixture(Config{Buffer: 1 << 20, Attempts: 3, StuckAfter: time.Second}, defaultOptions)
			b.Add(b.Assign(Source{RedeliveryEnd: redeliveryEnd}, offsetmap.At(0)), []Record{{Body: new(wire.Content).AppendBody(nil)}}, 1)
			if cause == CauseStuck {
				b.Settle(b.worker, Outcome{ID: b.dispatchItems()[0].ID, Kind: Failed})
				b.SetTime(b.now.Add(time.Second))
				b.Settle(b.worker, Outcome{ID: b.dispatchItems()[0].ID, Kind: Failed})
			} else if _, err := b.Skip("", 0, 0, false); err != nil {
				t.Fatal(err)
			}
			if letter := b.Advance().Writes[0].DeadLetter; letter.Cause != cause || letter.OutcomeUnknown != expectedUnknown {
				t.Errorf("RedeliveryEnd %d: got %+v; expected cause %s and OutcomeUnknown %v", redeliveryEnd, letter, cause, expectedUnknown)
			}
		}
	}
}
