package dlt

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/kafka/deadletter/letterstore"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

// newSourceFixture creates a source with two partitions and the given configs.
func newSourceFixture(t *testing.T, broker *testkafka.Broker, configs ...string) *fixture {
	f := &fixture{Broker: broker, t: t, source: broker.NewTopic(2, configs...)}
	f.dlt = deadletter.FormatDefaultTopic(f.source)
	f.CreateTopic(f.dlt, 1)
	return f
}

// produceSource writes values to partition 0. Each key is its value's first byte.
func (f *fixture) produceSource(values ...string) []*kgo.Record {
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, kgo.KeyStringRecord(value[:1], value))
	}
	f.ProduceTo(f.source, 0, records...)
	return records
}

func (f *fixture) produceLetters(originals ...*kgo.Record) {
	for _, original := range originals {
		f.Produce(f.dlt, f.buildLetter(original, "g", rejectedCause))
	}
}

func (f *fixture) expectError(substring string, args ...string) {
	f.t.Helper()
	if out, err := f.runCommand(f.t.Context(), args...); err == nil || !strings.Contains(err.Error(), substring) {
		f.t.Fatalf("dlt %s: got %q, %v; expected an error that contains %q", args, out, err, substring)
	}
}

func (f *fixture) deleteRecords(topic string, beforeOffset int64) {
	f.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, beforeOffset, -1)
	deleted, err := f.Admin.DeleteRecords(f.t.Context(), offsets)
	requireNoError(f.t, err)
	requireNoError(f.t, deleted.Error())
}

func TestReplaySkipsSupersededLettersOfCompactedSource(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t), "cleanup.policy=compact")
	records := f.produceSource("a1", "a2", "a3", "b1", "b2")
	f.produceLetters(records[1], records[3], records[4])

	f.expectOutput(`:0:1 .* superseded .*\n.*:0:3 .* superseded .*\n.*:0:4 .* pending `, "list")
	f.expectOutput(`"superseded":true`, "list", "--json", "--limit=1")
	f.expectOutput(`"superseded":null`, "list", "--json", "--skip-source-scan")
	f.expectOutput(`Would replay 1 dead letter .*2 skipped as superseded`, "replay", "--dry-run")
	f.expectOutput(`Replayed 1 dead letter .*2 skipped as superseded`, "replay")
	f.expectOutput(`Replayed 1 dead letter `, "replay", "--key=a", "--superseded=replay")
	f.expectValues(f.source, "a1", "a2", "a3", "b1", "b2", "b2", "a2")
}

func TestReplayRefusesSupersededLettersOfUncompactedSource(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	records := f.produceSource("b1", "a1", "a2")
	f.produceLetters(records[0], records[1])

	f.expectError("--superseded skip", "replay")
	f.expectError("--superseded skip", "replay", "--dry-run")
	f.expectError("--superseded skip", "replay", "--to", f.NewTopic(1))
	f.expectOutput(`Replayed 1 dead letter .*1 skipped as superseded`, "replay", "--superseded=skip")
	f.expectOutput(`Replayed 1 dead letter `, "replay", "--superseded=replay")
	f.expectValues(f.source, "b1", "a1", "a2", "b1", "a1")
}

func TestConsecutiveLettersOfOneKeyAreReplayedInOrder(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	f.produceLetters(f.produceSource("a1", "a2")...)
	// The copy of a1 has a higher offset than a2, but does not supersede it.
	f.expectOutput(`Replayed 1 dead letter `, "replay", "--limit=1")
	f.expectOutput(`Replayed 1 dead letter `, "replay")

	// Both copies fail again.
	f.produceLetters(f.WaitForRecords(f.source, 4)[2:]...)
	f.expectOutput(`Replayed 2 dead letters`, "replay")
	f.expectValues(f.source, "a1", "a2", "a1", "a2", "a1", "a2")

	// Only the copy of a1 fails, so a2 has been handled.
	f.produceLetters(f.WaitForRecords(f.source, 6)[4])
	f.expectOutput(`^RECORD.*\n.* superseded .*\n$`, "list", "--pending")
}

func TestLetterBehindNewerPendingLetterIsSuperseded(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	records := f.produceSource("a1", "a2")
	f.produceLetters(records[1], records[0])
	f.expectOutput(`:0:1 .* pending .*\n.*:0:0 .* superseded `, "list")
}

func TestNewerRecordInAnotherPartitionSupersedesLetter(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	records := f.produceSource("a1", "b1")
	f.produceLetters(records...)
	f.ProduceTo(f.source, 1,
		&kgo.Record{Key: []byte("a"), Timestamp: records[0].Timestamp.Add(time.Second)},
		&kgo.Record{Key: []byte("b"), Timestamp: records[1].Timestamp.Add(-time.Second)})
	f.expectOutput(` a +superseded .*\n.* b +pending `, "list")
}

func TestRecordOfRecreatedSourceSupersedesLetter(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	f.produceLetters(&kgo.Record{Topic: f.source, Offset: 1000, Timestamp: time.Now().Add(-time.Hour), Key: []byte("a")})
	f.produceSource("a1")
	f.expectOutput(` a +superseded `, "list")
}

func TestKeyThatCompactionRemovedIsNotRestored(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t), "cleanup.policy=compact")
	// The source has no record of keys a and b, as after their tombstones expire.
	timestamp := f.produceSource("x1", "x2", "x3")[0].Timestamp
	f.produceLetters(
		&kgo.Record{Topic: f.source, Offset: 0, Timestamp: timestamp, Key: []byte("a"), Value: []byte("a1")},
		&kgo.Record{Topic: f.source, Offset: 1, Timestamp: timestamp, Key: []byte("b")})
	f.expectOutput(` a +superseded .*\n.* b +pending `, "list")
}

func TestReplayRefusesLetterOlderThanSourceRetention(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	f.produceLetters(f.produceSource("a1", "a2", "b1")[0])
	f.deleteRecords(f.source, 2)
	f.expectError("no longer retains", "replay")
	f.expectOutput(`"superseded":null`, "list", "--json")
	f.expectOutput(`Replayed 1 dead letter `, "replay", "--superseded=skip")
}

func TestRecordProducedDuringReplayAbortsItsTransaction(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.StartFake(t), "cleanup.policy=compact")
	f.produceLetters(f.produceSource("a1", "b1")...)
	client := f.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	injected := false
	f.Fake.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if request.(*kmsg.ProduceRequest).TransactionID != nil && !injected {
			injected = true
			f.Fake.SleepControl(func() {
				client.ProduceSync(t.Context(), &kgo.Record{Topic: f.source, Key: []byte("a"), Value: []byte("a2")})
			})
		}
		return nil, nil, false
	})
	f.expectError("produced during the replay", "replay")
	f.expectOutput(`Replayed 1 dead letter .*1 skipped as superseded`, "replay")
	f.expectValues(f.source, "a1", "b1", "a2", "b1")
}

func TestRecordProducedBetweenTransactionsAbortsTheSecond(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.StartFake(t))
	var letters []*kgo.Record
	for i := range int64(letterstore.MaxTransactionLetters) {
		letters = append(letters, f.buildLetter(&kgo.Record{Topic: f.source, Offset: 1 + i}, "g", rejectedCause))
	}
	f.Produce(f.dlt, append(letters, f.buildLetter(f.produceSource("a1")[0], "g", rejectedCause))...)
	client := f.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	injected := false
	f.Fake.ControlKey(kmsg.EndTxn.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if !injected {
			injected = true
			f.Fake.SleepControl(func() {
				client.ProduceSync(t.Context(), &kgo.Record{Topic: f.source, Key: []byte("a"), Value: []byte("a2")})
			})
		}
		return nil, nil, false
	})
	f.expectError(fmt.Sprintf("superseded %s:0:0; at least %d dead letters replayed", f.source, letterstore.MaxTransactionLetters), "replay")
}

func TestReplayRefusesSourceWithOtherGroups(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	ownGroup, idleGroup, activeGroup := f.NewName(), f.NewName()+"-1", f.NewName()+"-2"
	for _, record := range f.produceSource("a1", "b1", "c1") {
		f.Produce(f.dlt, f.buildLetter(record, ownGroup, rejectedCause))
	}
	f.Commit(ownGroup, f.source, 0, 3, "")
	f.Commit(f.NewName(), f.dlt, 0, 1, "")
	f.expectOutput(`Replayed 1 dead letter `, "replay", "--key=a")

	f.Commit(idleGroup, f.source, 0, 3, "")
	f.expectError("("+idleGroup+")", "replay")
	consumer := f.NewClient(kgo.ConsumerGroup(activeGroup), kgo.ConsumeTopics(f.source), kgo.DisableAutoCommit())
	requireNoError(t, consumer.PollFetches(t.Context()).Err())
	f.expectError(activeGroup, "replay", "--dry-run")

	f.expectOutput(`Replayed 1 dead letter `, "replay", "--key=b", "--to", f.NewTopic(1))
	f.expectOutput(`Replayed 1 dead letter `, "replay", "--allow-other-groups")
	f.expectValues(f.source, "a1", "b1", "c1", "a1", "c1")
}

func TestReplayRefusesWhenACLsHideGroups(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.StartFake(t))
	f.produceLetters(f.produceSource("a1")...)
	f.Fake.ControlKey(kmsg.DescribeCluster.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		response := request.ResponseKind().(*kmsg.DescribeClusterResponse)
		response.ClusterAuthorizedOperations = 0
		return response, nil, true
	})
	f.expectError(kerr.ClusterAuthorizationFailed.Message, "replay")
	f.expectOutput(`Replayed 1 dead letter `, "replay", "--allow-other-groups")
}

func TestReplayInterruptedBetweenDuplicatesSendsOne(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testkafka.StartFake(t))
	var letters []*kgo.Record
	var expected []string
	for offset := range int64(letterstore.MaxTransactionLetters + 1) {
		letters, expected = append(letters, f.buildLetterAtOffset(offset, fmt.Sprint(offset), "g", rejectedCause)), append(expected, fmt.Sprint(offset))
	}
	f.Produce(f.dlt, append(letters, f.buildLetterAtOffset(0, "0", "g", rejectedCause))...)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f.Fake.ControlKey(kmsg.EndTxn.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cancel()
		return nil, nil, false
	})
	if _, err := f.runCommand(ctx, "replay"); err == nil {
		t.Fatal("the replay was not interrupted")
	}
	f.expectOutput(`replayed before`, "replay")
	f.expectValues(f.source, expected...)
}

func TestDuplicateOfDeletedLetterIsNotReplayed(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	original := f.produceSource("a1")[0]
	f.produceLetters(original)
	f.expectOutput(`Replayed 1 dead letter `, "replay")
	f.produceLetters(original)
	f.deleteRecords(f.dlt, 1)
	f.expectOutput(`Replayed 0 dead letters .*1 left out as duplicates`, "replay")
}

// Commit 6f40275 writes markers that have neither origin nor copy.
func TestMarkerWithoutOriginCoversDuplicates(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	original := f.produceSource("a1")[0]
	f.produceLetters(original, original)
	topics, err := f.Admin.ListTopics(t.Context(), f.dlt)
	requireNoError(t, err)
	f.CreateTopic(f.dlt+"-replayed", 1, "cleanup.policy=compact")
	f.Produce(f.dlt+"-replayed", kgo.KeyStringRecord(fmt.Sprintf("%x:0:0", [16]byte(topics[f.dlt].ID)), `{"format":1,"to":"t"}`))
	f.expectOutput(`^No dead letters`, "list", "--pending")
	f.expectOutput(`Replayed 0 dead letters`, "replay")
}

func TestReplayRefusesReplayLogThatExpires(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	f.produceLetters(f.produceSource("a1")...)
	f.CreateTopic(f.dlt+"-replayed", 1, "cleanup.policy=delete", "retention.ms=3600000")
	f.expectError("retention.ms=3600000", "replay")
}

func TestKeylessLetterStaysPendingForCompactedTarget(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	f.produceLetters(&kgo.Record{Topic: f.source, Offset: 7, Value: []byte("keyless")}, f.produceSource("a1")[0])
	target := f.NewTopic(1, "cleanup.policy=compact")
	f.expectError("has no key", "replay", "--to", target)
	f.expectValues(target, "a1")
}

func TestCommandsAcceptTimestampsOutsideRFC3339(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	timestamps := []int64{math.MaxInt64, math.MinInt64, 253402300800000, -62167219200001}
	for i, timestampMs := range timestamps {
		f.produceLetters(&kgo.Record{Topic: f.source, Offset: int64(i), Key: fmt.Append(nil, i), Timestamp: time.UnixMilli(timestampMs)})
	}
	for i, timestampMs := range timestamps {
		f.expectOutput(fmt.Sprintf(`"timestamp":null,"timestamp_ms":%d,`, timestampMs), "list", "--json", fmt.Sprint("--key=", i))
	}
	f.expectOutput(`Would replay 4 dead letters`, "replay", "--dry-run")
	f.expectOutput(`Replayed 4 dead letters`, "replay")
}

func TestListAcceptsLetterTimestampOutsideRFC3339(t *testing.T) {
	t.Parallel()
	// Apache Kafka refuses a timestamp far in the future unless the topic allows it.
	f := newSourceFixture(t, testkafka.StartFake(t))
	record := f.buildLetterAtOffset(1, "a", "g", rejectedCause)
	record.Timestamp = time.UnixMilli(253402300800000)
	f.Produce(f.dlt, record)
	f.expectOutput(`"died":null`, "list", "--json")
	f.expectOutput(` 10000-01-01T00:00:00Z `, "list", "--since=1h")
}

func TestNullKeyIsRestoredFromCompactedTopic(t *testing.T) {
	t.Parallel()
	broker := testkafka.Start(t)
	f := &fixture{Broker: broker, t: t, source: broker.NewTopic(1)}
	f.dlt = deadletter.FormatDefaultTopic(f.source)
	f.CreateTopic(f.dlt, 1, "cleanup.policy=compact")
	keys, substitutes := [][]byte{nil, nil, {}}, make(map[string]bool)
	for offset, key := range keys {
		record, err := new(deadletter.Builder).Build(&kgo.Record{Topic: f.source, Offset: int64(offset), Key: key, Value: []byte("v")}, false, "g", f.dlt, rejectedCause, sourceMaxMessageBytes, true)
		requireNoError(t, err)
		f.Produce(f.dlt, record)
		substitutes[string(record.Key)] = true
	}
	if len(substitutes) != len(keys) {
		t.Errorf("compaction would merge dead letters: keys are %v", substitutes)
	}
	f.expectOutput(`"key":null.*\n.*"key":null.*\n.*"key":""`, "list", "--json")
	f.expectOutput(`Replayed 3 dead letters`, "replay")
	for i, record := range f.WaitForRecords(f.source, len(keys)) {
		if !reflect.DeepEqual(record.Key, keys[i]) || len(record.Headers) > 0 {
			t.Errorf("record %d has key %#v and headers %v", i, record.Key, record.Headers)
		}
	}
}

func TestUnknownOutcomeKeepsIdempotencyKey(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	unknown := deadletter.Cause{Class: "failed", IdempotencyKey: "g:t:0:0"}
	record := f.produceSource("a1")[0]
	f.produceLetters(record) // A duplicate that lacks the key comes first.
	for i, cause := range []deadletter.Cause{unknown, unknown, rejectedCause} {
		f.Produce(f.dlt, f.buildLetter(record, "g", cause))
		if i == 0 {
			f.expectOutput(`failed \(outcome unknown\)`, "list")
			f.expectOutput(`"outcome_unknown":true,"idempotency_key":"g:t:0:0"`, "list", "--json")
		}
		f.expectOutput(`Replayed 1 dead letter `, "replay")
		record = f.WaitForRecords(f.source, i+2)[i+1]
		if expected := []kgo.RecordHeader{{Key: "weir-idempotency-key", Value: []byte("g:t:0:0")}}; !reflect.DeepEqual(record.Headers, expected) {
			t.Fatalf("replay %d wrote headers %q", i, record.Headers)
		}
	}
}

// Markers persist across releases, so a change to the expected value requires a new format
// version.
func TestNewIdempotencyKeyFlagRemovesOnlyOwnGroupKeys(t *testing.T) {
	t.Parallel()
	f := newSourceFixture(t, testkafka.Start(t))
	newHeader := func(value string) kgo.RecordHeader {
		return kgo.RecordHeader{Key: "weir-idempotency-key", Value: []byte(value)}
	}
	retained := []kgo.RecordHeader{newHeader("other:t:0:0"), {Key: "h", Value: []byte("g:t:0:0")}}
	// Earlier replays added the headers of group g.
	headers := append([]kgo.RecordHeader{newHeader("g:t:0:0"), newHeader("g:t:0:1")}, retained...)
	for offset, cause := range []deadletter.Cause{{Class: "failed", IdempotencyKey: "g:t:0:2"}, rejectedCause} {
		f.Produce(f.dlt, f.buildLetter(&kgo.Record{Topic: f.source, Offset: int64(offset), Headers: headers}, "g", cause))
	}
	f.expectOutput(`Replayed 2 dead letters`, "replay", "--new-idempotency-key")
	for i, record := range f.WaitForRecords(f.source, 2) {
		if !reflect.DeepEqual(record.Headers, retained) {
			t.Errorf("record %d has headers %q, expected %q", i, record.Headers, retained)
		}
	}
}
