package dlt

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/kafka/deadletter/letterstore"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

const sourceMaxMessageBytes = 100_000

// A fixture is a source topic and its dead-letter topic, which has fewer partitions.
type fixture struct {
	*testkafka.Broker
	t           *testing.T
	source, dlt string
}

func newFixture(t *testing.T, broker *testkafka.Broker) *fixture {
	f := &fixture{Broker: broker, t: t, source: broker.NewTopic(3, fmt.Sprint("max.message.bytes=", sourceMaxMessageBytes))}
	f.dlt = deadletter.FormatDefaultTopic(f.source)
	f.CreateTopic(f.dlt, 1, fmt.Sprint("max.message.bytes=", sourceMaxMessageBytes+deadletter.HeadroomBytes))
	return f
}

func (f *fixture) buildLetter(original *kgo.Record, group string, cause deadletter.Cause) *kgo.Record {
	f.t.Helper()
	record, err := deadletter.Build(original, false, group, f.dlt, cause, sourceMaxMessageBytes+deadletter.HeadroomBytes)
	if err != nil {
		f.t.Fatal(err)
	}
	return record
}

// buildLetterAtOffset returns the dead letter of a record in partition 2 whose value is
// its offset.
func (f *fixture) buildLetterAtOffset(offset int64, key, group string, cause deadletter.Cause) *kgo.Record {
	return f.buildLetter(&kgo.Record{
		Topic: f.source, Partition: 2, Offset: offset, Timestamp: time.UnixMilli(0), Key: []byte(key), Value: fmt.Append(nil, offset),
	}, group, cause)
}

func (f *fixture) runCommand(ctx context.Context, args ...string) (string, error) {
	command, err := kong.Must(new(Command)).Parse(append(args, "--topic", f.source))
	if err != nil {
		return "", err
	}
	var out bytes.Buffer
	command.BindTo(ctx, (*context.Context)(nil))
	err = command.Run(cli.Streams{Out: &out}, &cli.CommonFlags{Brokers: f.Addresses}, zap.NewNop())
	return out.String(), err
}

func (f *fixture) expectOutput(pattern string, args ...string) {
	f.t.Helper()
	if out, err := f.runCommand(f.t.Context(), args...); err != nil || !regexp.MustCompile(pattern).MatchString(out) {
		f.t.Fatalf("dlt %s: got %q, %v; expected a match for %s", args, out, err, pattern)
	}
}

func (f *fixture) expectValues(topic string, expected ...string) {
	f.t.Helper()
	if got := testkafka.GetValues(f.WaitForRecords(topic, len(expected))); !slices.Equal(got, expected) {
		f.t.Fatalf("%s contains %.10q, expected %.10q", topic, got, expected)
	}
}

var rejectedCause = deadletter.Cause{Class: "rejected", Message: "bad amount"}

func TestListPrintsFilteredLettersWithCauses(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testkafka.Start(t))
	f.expectOutput("^No dead letters", "list")
	f.Produce(f.dlt, f.buildLetterAtOffset(1, "a", "g", rejectedCause), &kgo.Record{Value: []byte("foreign")},
		f.buildLetterAtOffset(2, "\xff\t", "g", deadletter.Cause{Class: "failed", Message: "line\nbreak \u009b"}))

	f.expectOutput(`^RECORD.*\n\S+:2:1 +\S+ +g +a +pending +rejected +bad amount\n\S+:2:2 .* \\xff\\t .* line\\nbreak \\u009b\n$`, "list")
	f.expectOutput(`^\{"record":"\S+:2:2".*"error":"line\\nbreak \\u009b","key":\{"base64":"/wk="\},"value":"2"\}\n$`, "list", "--json", "--cause=failed")
	for _, filter := range []string{"--key=a", "--error=amount", "--record=" + f.source + ":2:1", "--limit=1"} {
		f.expectOutput(`^RECORD.*\n\S+:2:1 .*\n$`, "list", "--since=1h", filter)
	}
	for _, filter := range []string{"--until=1h", "--since=2999-01-01T00:00:00Z", "--group=other", "--key="} {
		f.expectOutput("^No dead letters", "list", filter)
	}
}

func TestReplaySendsEachLetterOnceAcrossRunsAndFilters(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testkafka.Start(t))
	f.Produce(f.dlt, f.buildLetterAtOffset(1, "a", "g", rejectedCause), f.buildLetterAtOffset(2, "b", "g", rejectedCause), f.buildLetterAtOffset(3, "a", "g", rejectedCause),
		f.buildLetterAtOffset(1, "a", "g", rejectedCause), f.buildLetterAtOffset(4, "a", "other", rejectedCause))

	if _, err := f.runCommand(t.Context(), "replay"); !usage.Is(err) || !strings.Contains(err.Error(), "(g, other)") {
		t.Errorf("with two groups and no --group: %v", err)
	}
	f.expectOutput(`Would replay 3 dead letters`, "replay", "--group=g", "--dry-run")
	f.expectOutput(`Replayed 1 dead letter `, "replay", "--group=g", "--key=b")
	f.expectOutput(`Replayed 1 dead letter .*1 left out as duplicates`, "replay", "--group=g", "--limit=1")
	f.expectOutput(`^RECORD.*\n\S+:2:3 .*\n$`, "list", "--group=g", "--pending")
	f.expectOutput(`Replayed 1 dead letter .*3 replayed before`, "replay", "--group=g")
	f.expectOutput(`Replayed 0 dead letters`, "replay", "--group=g")
	f.expectValues(f.source, "2", "1", "3")

	otherTopic := f.NewTopic(1)
	f.expectOutput(`Replayed 1 dead letter `, "replay", "--group=other", "--to", otherTopic)
	f.expectValues(otherTopic, "4")
}

func TestRecordNearSizeLimitIsUnchangedAfterTenReplays(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testkafka.Start(t))
	first := &kgo.Record{Key: []byte{}, Value: make([]byte, sourceMaxMessageBytes/2), Headers: []kgo.RecordHeader{{Key: "h"}, {Key: "h", Value: []byte{}}}}
	first.Value = make([]byte, len(first.Value)+sourceMaxMessageBytes-100-kafka.ComputeBatchBytes(first))
	rand.Read(first.Value)
	f.ProduceTo(f.source, 1, first)

	last := first
	for cycle := range 10 {
		f.Produce(f.dlt, f.buildLetter(last, "g", deadletter.Cause{Class: "rejected", Message: strings.Repeat("e", 1<<20)}))
		f.expectOutput(`Replayed 1 dead letter `, "replay", "--group=g")
		last = f.WaitForRecords(f.source, cycle+2)[cycle+1]
	}
	if last.Partition != 1 || !reflect.DeepEqual([]any{last.Key, last.Value, last.Headers}, []any{first.Key, first.Value, first.Headers}) {
		t.Errorf("the replayed record differs from the original: partition %d, key %#v, headers %#v", last.Partition, last.Key, last.Headers)
	}
}

func TestOversizedLetterStaysPending(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testkafka.Start(t))
	oversizedLetter := f.buildLetterAtOffset(1, "a", "g", rejectedCause)
	oversizedLetter.Value = make([]byte, sourceMaxMessageBytes)
	f.Produce(f.dlt, oversizedLetter, f.buildLetterAtOffset(2, "b", "g", rejectedCause))
	if _, err := f.runCommand(t.Context(), "replay"); err == nil || !strings.Contains(err.Error(), f.source+":2:1") {
		t.Errorf("replay returned %v; expected an error that names partition 2, offset 1", err)
	}
	f.expectValues(f.source, "2")
	f.expectOutput(`^RECORD.*\n\S+:2:1 .*\n$`, "list", "--pending")
}

func TestAbortedDeadLettersAreNotRead(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testkafka.Start(t))
	f.Produce(f.dlt, f.buildLetterAtOffset(1, "a", "g", rejectedCause))
	client := f.NewClient(kgo.TransactionalID(f.NewName()))
	requireNoError(t, client.BeginTransaction())
	requireNoError(t, client.ProduceSync(t.Context(), f.buildLetterAtOffset(2, "a", "g", rejectedCause)).FirstErr())
	f.expectOutput(`^RECORD.*\n\S+:2:1 .*\n$`, "list")
	requireNoError(t, client.EndTransaction(t.Context(), kgo.TryAbort))
	f.expectOutput(`Replayed 1 dead letter `, "replay")
}

func TestTransactionOfKilledReplayIsAborted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testkafka.Start(t))
	f.Produce(f.dlt, f.buildLetterAtOffset(1, "a", "g", rejectedCause))
	f.CreateTopic(f.dlt+"-replayed", 1, "cleanup.policy=compact")
	killedProducer := f.NewClient(kgo.TransactionalID("weir-replay-" + f.dlt))
	topic, err := kafka.DescribeTopic(t.Context(), killedProducer, f.dlt)
	requireNoError(t, err)
	marker := &kgo.Record{Topic: f.dlt + "-replayed", Key: fmt.Appendf(nil, "%x:0:0", topic.ID), Value: fmt.Appendf(nil, `{"format":1,"to":%q}`, f.source)}
	requireNoError(t, killedProducer.BeginTransaction())
	requireNoError(t, killedProducer.ProduceSync(t.Context(),
		&kgo.Record{Topic: f.source, Value: []byte("uncommitted")}, marker).FirstErr())

	f.expectOutput(`Replayed 1 dead letter `, "replay")
	f.expectValues(f.source, "1")
}

func TestInterruptedReplayResumesWithoutDuplicates(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testkafka.StartFake(t))
	var letters []*kgo.Record
	var expected []string
	for offset := range int64(2*letterstore.MaxTransactionLetters + 1) {
		letters, expected = append(letters, f.buildLetterAtOffset(offset, "a", "g", rejectedCause)), append(expected, fmt.Sprint(offset))
	}
	f.Produce(f.dlt, letters...)

	// The second transaction commits, but the command is canceled before it receives the
	// response.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	commits := 0
	f.Fake.ControlKey(kmsg.EndTxn.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if commits++; commits == 2 {
			cancel()
		}
		return nil, nil, false
	})
	if _, err := f.runCommand(ctx, "replay"); err == nil || !strings.Contains(err.Error(), "interrupted") {
		t.Fatalf("replay returned %v; expected an error that contains \"interrupted\"", err)
	}
	f.expectOutput(`replayed before`, "replay")
	f.expectValues(f.source, expected...)
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
