package sink

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/wire"
)

func alwaysAllow() bool { return true }

func newWriter(t *testing.T, broker *testkafka.Broker, limit int) (*Writer, string) {
	topic := broker.NewTopic(1)
	w := NewWriter(broker.Cluster, []kafka.Topic{{Name: topic, MaxMessageBytes: limit}}, "", "", zap.NewNop())
	t.Cleanup(w.Close)
	return w, topic
}

func newRecords(topic string, values ...string) (all []*kgo.Record) {
	for _, value := range values {
		all = append(all, &kgo.Record{Topic: topic, Key: []byte("k"), Value: []byte(value)})
	}
	return all
}

func TestFailedWriteIsRetriedInOrder(t *testing.T) {
	t.Parallel()
	broker := testkafka.StartFake(t)
	w, topic := newWriter(t, broker, 1024)
	var values []string
	for _, letter := range "abcdef" {
		values = append(values, strings.Repeat(string(letter), 600)) // At 600 bytes, each value needs its own record batch.
	}
	broker.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TopicAuthorizationFailed, Count: 2})

	if _, err := w.write(t.Context(), newRecords(topic, values...), nil, alwaysAllow); err != nil {
		t.Fatal(err)
	}
	if got := testkafka.GetValues(broker.ReadAll(topic)); !slices.Equal(got, values) || w.LastError() != "" {
		t.Errorf("the topic has the values %.1q, and LastError is %q; expected %.1q and no error", got, w.LastError(), values)
	}
}

// The lease expires just after Write has checked it, as when the process is suspended.
// Only the fence in fencedConn.Write can then stop the record.
func TestNothingIsSentAfterLeaseExpiry(t *testing.T) {
	t.Parallel()
	broker := testkafka.Start(t)
	w, topic := newWriter(t, broker, 1<<20)
	var checks atomic.Int32
	_, first := w.write(t.Context(), newRecords(topic, "first"), nil, alwaysAllow)
	_, stale := w.write(t.Context(), newRecords(topic, "stale"), nil, func() bool { return checks.Add(1) == 1 })
	_, fresh := w.write(t.Context(), newRecords(topic, "fresh"), nil, alwaysAllow)
	if first != nil || !errors.Is(stale, ErrFenced) || fresh != nil {
		t.Errorf("the writes before, during and after the lease expiry returned %v, %v and %v; expected nil, ErrFenced and nil", first, stale, fresh)
	}
	if got := testkafka.GetValues(broker.ReadAll(topic)); !slices.Equal(got, []string{"first", "fresh"}) {
		t.Errorf("the topic has the values %q; expected \"first\" and \"fresh\"", got)
	}
}

func TestLoweredSizeLimitIsDetected(t *testing.T) {
	t.Parallel()
	broker := testkafka.Start(t)
	w, topic := newWriter(t, broker, 1<<20)
	limit := "2000"
	if _, err := broker.Admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: &limit}}, topic); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for described := (kafka.Topic{}); described.MaxMessageBytes != 2000 && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		described, _ = kafka.DescribeTopic(ctx, broker.NewClient(), topic)
	}

	var incompressible strings.Builder
	for incompressible.Len() < 5000 {
		incompressible.WriteString(rand.Text())
	}
	large := newRecords(topic, incompressible.String())
	if _, err := w.write(ctx, large, nil, alwaysAllow); !errors.Is(err, ErrLimitLowered) {
		t.Fatalf("Write returned %v; expected ErrLimitLowered", err)
	}
	if err := w.Check(large[0]); err == nil || !strings.Contains(err.Error(), "max.message.bytes is 2000") {
		t.Errorf("Check returned %v; expected an error that names the max.message.bytes of 2000", err)
	}
}

func TestResultInheritsUnsetKeyAndHeaders(t *testing.T) {
	resultHeader, other := kgo.RecordHeader{Key: "own"}, kgo.RecordHeader{Key: "other", Value: []byte{}}
	source := kgo.RecordHeader{Key: SourceHeader, Value: []byte("in:2:7")}
	from := &wire.Content{Offset: 7, Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: SourceHeader, Value: []byte("earlier:0:0")}, resultHeader}}
	builder := Builder{Routes: Routes{Default: "out"}}
	for name, c := range map[string]struct {
		result  wire.Result
		key     []byte
		headers []kgo.RecordHeader
	}{
		"nothing set": {wire.Result{}, []byte("k"), []kgo.RecordHeader{resultHeader, source}},
		"replaced":    {wire.Result{Key: []byte("j"), Headers: []kgo.RecordHeader{other}}, []byte("j"), []kgo.RecordHeader{other, source}},
		"emptied":     {wire.Result{Key: []byte{}, Headers: []kgo.RecordHeader{}}, []byte{}, []kgo.RecordHeader{source}},
		"null key":    {wire.Result{NullKey: true}, nil, []kgo.RecordHeader{resultHeader, source}},
	} {
		entry := NewEntry("in", 2, from, &c.result)
		if got := builder.Build(&entry); !reflect.DeepEqual(got.Key, c.key) || !reflect.DeepEqual(got.Headers, c.headers) {
			t.Errorf("%s: the record has key %q and headers %q; expected %q and %q", name, got.Key, got.Headers, c.key, c.headers)
		}
	}
}

func TestCheckEntryAgreesWithCheck(t *testing.T) {
	w := NewWriter(nil, []kafka.Topic{{Name: "out", MaxMessageBytes: 100_000}}, "", "", zap.NewNop())
	value := make([]byte, 100_000)
	for size := 99_700; size < len(value); size++ {
		e := Entry{Value: value[:size], Headers: []kgo.RecordHeader{{}, {}}, Topic: "in", Partition: math.MaxInt32, Offset: math.MaxInt64}
		if _, err := w.CheckEntry("out", &e); (err == nil) != (w.Check((&Builder{Routes: Routes{Default: "out"}}).Build(&e)) == nil) {
			t.Fatalf("for a value of %d bytes, CheckEntry returned %v; expected it to agree with Check", size, err)
		}
	}
}
