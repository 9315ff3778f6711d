package sink

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
)

// A delayedConn returns no response until latency after the last request.
type delayedConn struct {
	net.Conn
	latency   *atomic.Int64
	writtenAt atomic.Int64
	ctx       context.Context
	cancel    context.CancelFunc
}

func (c *delayedConn) Write(b []byte) (int, error) {
	c.writtenAt.Store(time.Now().UnixNano())
	return c.Conn.Write(b)
}

func (c *delayedConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if !kafka.Sleep(c.ctx, time.Until(time.Unix(0, c.writtenAt.Load()+c.latency.Load()))) {
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *delayedConn) Close() error {
	c.cancel()
	return c.Conn.Close()
}

// A transactionFixture is a transactional Writer and a broker on a virtual network.
type transactionFixture struct {
	writer  *Writer
	broker  *kfake.Cluster
	latency atomic.Int64

	requestedTimeoutMillis atomic.Int32 // requestedTimeoutMillis is the timeout in the last InitProducerID request.
}

func newTransactionFixture(t *testing.T, latency time.Duration) *transactionFixture {
	f, network := new(transactionFixture), new(kfake.VirtualNetwork)
	f.latency.Store(int64(latency))
	f.broker = kfake.MustCluster(kfake.NumBrokers(1), kfake.Ports(9092), kfake.ListenFn(network.Listen), kfake.SeedTopics(1, "in", "out"))
	t.Cleanup(f.broker.Close)
	cluster, err := kafka.Open(f.broker.ListenAddrs(), "", nil)
	if err != nil {
		t.Fatal(err)
	}
	// Unlike Apache Kafka, kfake enforces the first timeout that a transactional id ever had.
	client, err := cluster.NewClient(append(buildTransactionOptions("id", maxTransactionTimeout), kgo.Dialer(network.DialContext))...)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if _, _, err := client.ProducerID(t.Context()); err != nil {
		t.Fatal(err)
	}
	f.broker.ControlKey(kmsg.InitProducerID.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		f.requestedTimeoutMillis.Store(request.(*kmsg.InitProducerIDRequest).TransactionTimeoutMillis)
		return nil, nil, false
	})
	cluster.SetDialer(func(ctx context.Context, protocol, address string) (net.Conn, error) {
		conn, err := network.DialContext(ctx, protocol, address)
		if err != nil {
			return nil, err
		}
		delayed := &delayedConn{Conn: conn, latency: &f.latency}
		delayed.ctx, delayed.cancel = context.WithCancel(t.Context())
		return delayed, nil
	})
	f.writer = NewWriter(cluster, []kafka.Topic{{Name: "out", MaxMessageBytes: 1 << 20}}, "id", "group", zap.NewNop())
	t.Cleanup(f.writer.Close)
	return f
}

// runTransaction calls beforeCommit between Begin and Commit.
func (f *transactionFixture) runTransaction(ctx context.Context, beforeCommit func()) error {
	if _, err := f.writer.begin(ctx, newRecords("out", "value"), nil, alwaysAllow); err != nil {
		return err
	}
	beforeCommit()
	ctx, cancel := context.WithTimeout(ctx, f.writer.GetTransactionTimeout())
	defer cancel()
	err := f.writer.Commit(ctx, func() (*kmsg.OffsetCommitRequest, error) {
		topic := kmsg.OffsetCommitRequestTopic{Topic: "in", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1}}}
		return &kmsg.OffsetCommitRequest{Group: "group", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{topic}}, nil
	})
	if err != nil {
		f.writer.Close()
	}
	return err
}

func TestTransactionTimeoutGrowsUntilSlowBrokerCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTransactionFixture(t, 2500*time.Millisecond)
		for failureCount := 1; ; failureCount++ {
			err := f.runTransaction(t.Context(), func() {})
			if err == nil && failureCount > 1 {
				break
			}
			if reported := f.writer.LastError(); !strings.Contains(reported, "transaction timeout") {
				t.Errorf("attempt %d returned %v and reported %q; expected the transaction timeout", failureCount, err, reported)
			}
			if failureCount == 5 {
				t.Fatalf("the transaction did not commit in %d attempts", failureCount)
			}
		}
		if actual, expected := time.Duration(f.requestedTimeoutMillis.Load())*time.Millisecond, f.writer.GetTransactionTimeout(); actual != expected {
			t.Errorf("the broker was sent a transaction timeout of %v; expected %v", actual, expected)
		}
		if reported := f.writer.LastError(); reported != "" {
			t.Errorf("LastError is %q after a commit; expected an empty string", reported)
		}
	})
}

func TestGroupIsAddedToTransactionBeforeCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTransactionFixture(t, 0)
		var requestCount atomic.Int32
		f.broker.ControlKey(kmsg.AddOffsetsToTxn.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			requestCount.Add(1)
			return nil, nil, false
		})
		for expected := int32(1); expected <= 2; expected++ {
			err := f.runTransaction(t.Context(), func() {
				time.Sleep(time.Second)
				if actual := requestCount.Load(); actual != expected {
					t.Errorf("the broker received %d AddOffsetsToTxn requests before Commit; expected %d", actual, expected)
				}
			})
			if err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestSlowCommitDoublesTransactionTimeoutUpToLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTransactionFixture(t, time.Millisecond)
		f.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.AddOffsetsToTxn}, Err: kerr.ConcurrentTransactions, Count: -1})
		for _, expected := range []time.Duration{20 * time.Second, 40 * time.Second, 80 * time.Second, 2 * time.Minute, 2 * time.Minute} {
			err := f.runTransaction(t.Context(), func() {})
			if actual := f.writer.GetTransactionTimeout(); err == nil || actual != expected {
				t.Fatalf("the transaction returned %v, and the timeout is %v; expected an error and %v", err, actual, expected)
			}
		}

		// A broker with a lower transaction.max.timeout.ms must not block all writes.
		f.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.InvalidTransactionTimeout, Count: 1})
		err := f.writer.Fence(t.Context())
		if actual := f.writer.GetTransactionTimeout(); actual != 10*time.Second {
			t.Errorf("after error %v, the transaction timeout is %v; expected 10s", err, actual)
		}
	})
}

func TestUnresponsiveBrokerDoesNotRaiseTransactionTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTransactionFixture(t, 0)
		for _, phase := range []string{"Commit", "Begin"} {
			err := f.runTransaction(t.Context(), func() { f.latency.Store(int64(time.Hour)) })
			if actual := f.writer.GetTransactionTimeout(); err == nil || actual != 10*time.Second || f.writer.LastError() == "" {
				t.Errorf("%s returned %v and reported %q, and the timeout is %v; expected a reported error and 10s", phase, err, f.writer.LastError(), actual)
			}
		}
	})
}
