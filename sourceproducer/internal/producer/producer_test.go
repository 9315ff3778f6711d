package producer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/weirbridge/weir/internal/cli/input"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/sourceproducer/internal/generator"
)

func newLineSource(content string, flags input.Flags) Source {
	return flags.NewScanner(strings.NewReader(content), false)
}

func newConfig(broker *testkafka.Broker, topic string) Config {
	return Config{Cluster: broker.Cluster, Topic: topic, Log: zap.NewNop()}
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until", description)
		}
	}
}

func TestKeylessFileKeepsOrder(t *testing.T) {
	t.Parallel()
	broker := testkafka.Start(t)
	topic := broker.NewTopic(4, "max.message.bytes=20000")
	var expected []string
	for i := range 5000 {
		expected = append(expected, fmt.Sprintf("%0100d", i))
	}
	totals, err := Run(t.Context(), newLineSource(strings.Join(expected, "\n"), input.Flags{}), newConfig(broker, topic))
	if err != nil || totals.RecordCount != 5000 || totals.ByteCount != 500_000 {
		t.Fatalf("Run returned %+v, %v; expected 5000 records of 500000 bytes in total", totals, err)
	}
	got := broker.ReadAll(topic)
	if !slices.Equal(testkafka.GetValues(got), expected) || got[len(got)-1].Partition != 0 {
		t.Error("the lines are not all in partition 0, in order")
	}
}

func TestKeyPartitioningMatchesJavaClient(t *testing.T) {
	t.Parallel()
	broker := testkafka.Start(t)
	topic := broker.NewTopic(7)
	// Utils.murmur2 of each key, from Apache Kafka's Java client.
	hashes := map[string]int32{"21": -973932308, "foobar": -790332482, "abc": 479470107}
	if _, err := Run(t.Context(), newLineSource("21,\nfoobar,\nabc,", input.Flags{KeySeparator: ","}), newConfig(broker, topic)); err != nil {
		t.Fatal(err)
	}
	for _, r := range broker.WaitForRecords(topic, len(hashes)) {
		if expected := (hashes[string(r.Key)] & 0x7fffffff) % 7; r.Partition != expected {
			t.Errorf("%s is in partition %d, expected %d", r.Key, r.Partition, expected)
		}
	}
}

func TestOversizedLineStopsProducerWithLineNumber(t *testing.T) {
	t.Parallel()
	broker := testkafka.Start(t)
	for _, size := range []int{990, 200_000} {
		topic := broker.NewTopic(1, "max.message.bytes=1000")
		_, err := Run(t.Context(), newLineSource("a\nb\n"+strings.Repeat("x", size)+"\nd\n", input.Flags{}), newConfig(broker, topic))
		if !errors.Is(err, input.ErrTooLarge) || !strings.HasPrefix(err.Error(), "line 3 ") {
			t.Errorf("got %v; expected ErrTooLarge for line 3", err)
		}
		if got := testkafka.GetValues(broker.ReadAll(topic)); !slices.Equal(got, []string{"a", "b"}) {
			t.Errorf("the topic contains %.20q", got)
		}
	}
}

func TestMaxLagPausesUntilGroupCommits(t *testing.T) {
	t.Parallel()
	broker := testkafka.Start(t)
	core, logs := observer.New(zap.InfoLevel)
	config := newConfig(broker, broker.NewTopic(2))
	config.MaxLag, config.Group, config.Log = 10, broker.NewName(), zap.New(core)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan Totals, 1)
	go func() {
		totals, _ := Run(ctx, generator.New(generator.Config{}), config)
		done <- totals
	}()

	waitUntil(t, "the producer pauses", func() bool { return logs.FilterMessageSnippet("no committed offset").Len() > 0 })
	if n := len(broker.ReadAll(config.Topic)); n != 10 {
		t.Errorf("%d records before any commit, expected 10", n)
	}
	broker.Commit(config.Group, config.Topic, 1, 4, "")
	broker.WaitForRecords(config.Topic, 14)
	cancel()
	if totals := <-done; totals.RecordCount != 14 {
		t.Errorf("%d records after 4 were committed, expected 14", totals.RecordCount)
	}
}

func TestRejectedWriteReturnsError(t *testing.T) {
	t.Parallel()
	broker := testkafka.StartFake(t)
	broker.Fake.ControlKey(kmsg.Produce.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		broker.Fake.KeepControl()
		request := r.(*kmsg.ProduceRequest)
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{
			Topic: request.Topics[0].Topic, TopicID: request.Topics[0].TopicID,
			Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.TopicAuthorizationFailed.Code}},
		}}
		return response, nil, true
	})
	totals, err := Run(t.Context(), generator.New(generator.Config{}), newConfig(broker, broker.NewTopic(1)))
	if !errors.Is(err, kerr.TopicAuthorizationFailed) || totals.RecordCount != 0 {
		t.Errorf("Run returned %+v, %v; expected no record, and TOPIC_AUTHORIZATION_FAILED", totals, err)
	}
}

func TestShutdownReportsUnacknowledgedRecords(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		network := new(kfake.VirtualNetwork)
		broker := kfake.MustCluster(kfake.NumBrokers(1), kfake.Ports(9092), kfake.ListenFn(network.Listen), kfake.SeedTopics(1, "orders"))
		defer broker.Close()
		cluster, err := kafka.Open(broker.ListenAddrs(), "", nil)
		if err != nil {
			t.Fatal(err)
		}
		cluster.SetDialer(network.DialContext)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		broker.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			broker.KeepControl()
			cancel()
			return nil, nil, true
		})
		_, err = Run(ctx, generator.New(generator.Config{Size: 1000}), Config{Cluster: cluster, Topic: "orders", Log: zap.NewNop()})
		if err == nil || errors.Is(err, ErrInterrupted) || !strings.Contains(err.Error(), "unacknowledged") {
			t.Errorf("got %v; expected an error about unacknowledged records, other than ErrInterrupted", err)
		}
	})
}
