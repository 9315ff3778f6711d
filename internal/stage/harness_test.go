package stage

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/protobuf/proto"

	"github.com/weirbridge/weir/internal/devbroker"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/stage/consumer"
	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/transport"
	"github.com/weirbridge/weir/internal/wire/weirpb"
)

const (
	sourceTopic, sinkTopic, testGroup = "orders", "invoices", "billing"
	deadLetterTopic                   = sourceTopic + "-dlt"

	brokerAddress  = "localhost:9092"
	sessionTimeout = 10 * time.Second
	drainTimeout   = 3 * time.Second
	waitTimeout    = 2 * time.Minute
)

// A testCluster is a kfake broker on a virtual network, inside a synctest bubble. All
// durations in its tests are virtual.
type testCluster struct {
	t          *testing.T
	network    *kfake.VirtualNetwork
	broker     *kfake.Cluster
	stageCount int
}

// runWithCluster runs test in virtual time. sourceTopic is missing if partitionCount is 0.
func runWithCluster(t *testing.T, partitionCount int32, test func(*testing.T, *testCluster)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := &testCluster{t: t, network: new(kfake.VirtualNetwork)}
		options := append(devbroker.NewDefaultOptions(), kfake.ListenFn(c.network.Listen), kfake.Ports(9092), kfake.SeedTopics(1, sinkTopic))
		if partitionCount > 0 {
			options = append(options, kfake.SeedTopics(partitionCount, sourceTopic))
		}
		var err error
		c.broker, err = kfake.NewCluster(options...)
		requireNoError(t, err)
		t.Cleanup(func() {
			c.broker.Close()
			time.Sleep(waitTimeout) // The sleep lets the broker's pending timers end their goroutines.
		})
		test(t, c)
	})
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// waitUntil returns how long it took for condition to become true.
func waitUntil(t *testing.T, description string, condition func() bool) time.Duration {
	t.Helper()
	startedAt := time.Now()
	for ; !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Since(startedAt) > waitTimeout {
			t.Fatalf("timed out waiting for %s", description)
		}
	}
	return time.Since(startedAt)
}

func (c *testCluster) newClient(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(brokerAddress), kgo.Dialer(c.network.DialContext))...)
	requireNoError(c.t, err)
	return client
}

// produce appends records with distinct keys to one partition of sourceTopic.
func (c *testCluster) produce(partition int32, recordCount, valueBytes int) {
	client := c.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	var records []*kgo.Record
	for i := range recordCount {
		records = append(records, &kgo.Record{Topic: sourceTopic, Partition: partition, Key: []byte(strconv.Itoa(i)), Value: make([]byte, valueBytes)})
	}
	requireNoError(c.t, client.ProduceSync(c.t.Context(), records...).FirstErr())
}

// getCommittedOffset returns the group's commit for partition 0, or -1.
func (c *testCluster) getCommittedOffset() int64 {
	if group := c.broker.GroupInfo(testGroup); group != nil {
		if commit, found := group.Commits[sourceTopic][0]; found {
			return commit.Offset
		}
	}
	return -1
}

func (c *testCluster) waitForCommit(offset int64) time.Duration {
	c.t.Helper()
	return waitUntil(c.t, "a commit at offset "+strconv.FormatInt(offset, 10), func() bool { return c.getCommittedOffset() == offset })
}

// readCommitted returns the committed records of topic.
func (c *testCluster) readCommitted(topic string) (records []*kgo.Record) {
	client := c.newClient(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
	defer cancel()
	for ctx.Err() == nil {
		records = append(records, client.PollFetches(ctx).Records()...)
	}
	return records
}

// readSinkKeys returns the sorted keys of sinkTopic's committed records.
func (c *testCluster) readSinkKeys() (keys []string) {
	for _, result := range c.readCommitted(sinkTopic) {
		keys = append(keys, string(result.Key))
	}
	slices.Sort(keys)
	return keys
}

// A testStage is a running stage without an admin server.
type testStage struct {
	*stage
	cluster *testCluster
	address string
	logs    *observer.ObservedLogs
	// isUnreachable makes new connections to the broker fail, and open ones discard writes.
	isUnreachable atomic.Bool

	cancel context.CancelFunc
	done   chan struct{}
	err    error // err is the result of consume, once done is closed.
}

// A brokerConn is a connection that discards writes while isUnreachable is true.
type brokerConn struct {
	net.Conn
	isUnreachable *atomic.Bool
}

var errUnreachable = &net.OpError{Op: "dial", Err: errors.New("network is unreachable")}

func (c brokerConn) Write(data []byte) (int, error) {
	if c.isUnreachable.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func (c *testCluster) startStage(config Config) *testStage {
	return c.startStageWithLease(config, consumer.LeaseConfig{SessionTimeout: sessionTimeout})
}

func (c *testCluster) startStageWithLease(config Config, lease consumer.LeaseConfig) *testStage {
	c.stageCount++
	core, logs := observer.New(zap.InfoLevel)
	config.Topics, config.Group, config.Log = []string{sourceTopic}, testGroup, zap.New(core)
	config.Drain = drainTimeout
	config.setDefaults()
	s := &testStage{cluster: c, address: "localhost:" + strconv.Itoa(7000+c.stageCount), logs: logs, done: make(chan struct{})}

	cluster, err := kafka.Open([]string{brokerAddress}, "", config.Log)
	requireNoError(c.t, err)
	cluster.SetDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		if s.isUnreachable.Load() {
			return nil, errUnreachable
		}
		conn, err := c.network.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return brokerConn{conn, &s.isUnreachable}, nil
	})
	listener, err := c.network.Listen("tcp", s.address)
	requireNoError(c.t, err)
	s.stage = newStage(&config, nil, nil, cluster, lease, groupstate.Summary{Name: s.address, AdminURL: "http://" + s.address})

	var background sync.WaitGroup
	backgroundCtx, stopBackground := context.WithCancel(context.Background())
	background.Go(func() { s.workers.serve(backgroundCtx, listener, nil, "") })
	background.Go(func() { s.dispatcher.runTimerLoop(backgroundCtx) })
	var ctx context.Context
	ctx, s.cancel = context.WithCancel(context.Background())
	go func() {
		defer close(s.done)
		s.err = s.consume(ctx)
	}()
	c.t.Cleanup(func() {
		_ = s.stop()
		stopBackground()
		background.Wait()
		if c.t.Failed() {
			for _, entry := range logs.All() {
				c.t.Log(s.address, entry.Time.Format("04:05.000"), entry.Message, entry.ContextMap())
			}
		}
	})
	return s
}

// stop has the effect of SIGTERM, and returns the stage's result.
func (s *testStage) stop() error {
	s.cancel()
	<-s.done
	return s.err
}

func (s *testStage) hasExited() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

func (s *testStage) hasLogged(text string) bool { return s.logs.FilterMessageSnippet(text).Len() > 0 }

func (s *testStage) waitForPartitions(count int) time.Duration {
	s.cluster.t.Helper()
	return waitUntil(s.cluster.t, strconv.Itoa(count)+" assigned partitions", func() bool { return len(s.Snapshot().Partitions) == count })
}

// A testWorker receives records, and settles them only when the test calls settle.
type testWorker struct {
	t      *testing.T
	client *transport.Client
	// settleSemaphore allows one unacknowledged Settle, as transport.Client requires.
	settleSemaphore chan struct{}

	mu      sync.Mutex
	records []*weirpb.Record
}

// connectWorker subscribes with the given credit. Unless the stage has the sink, the
// worker declares sinkTopic as its own.
func (s *testStage) connectWorker(credit int) *testWorker {
	t := s.cluster.t
	client, err := transport.DialWith(t.Context(), s.cluster.network.DialContext, s.address, nil, "")
	requireNoError(t, err)
	w := &testWorker{t: t, client: client, settleSemaphore: make(chan struct{}, 1)}
	var running sync.WaitGroup
	running.Go(func() { _ = client.Run(w) })
	t.Cleanup(func() {
		client.Close()
		running.Wait()
	})

	subscription := &weirpb.Subscribe{Slots: uint32(credit), TimeoutMs: uint32(waitTimeout.Milliseconds())}
	if s.config.Sink == "" {
		subscription.Sink = sinkTopic
	}
	request, err := proto.Marshal(subscription)
	requireNoError(t, err)
	client.Subscribe(request, credit)
	return w
}

func (w *testWorker) Payload(data []byte) error {
	var delivery weirpb.Delivery
	err := proto.Unmarshal(data, &delivery)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.records = append(w.records, delivery.Records...)
	return err
}

func (w *testWorker) Completed() {}

func (w *testWorker) Settled() { <-w.settleSemaphore }

func (w *testWorker) isConnected() bool { return w.client.Context().Err() == nil }

// getRecords returns the received records, sorted by offset.
func (w *testWorker) getRecords() []*weirpb.Record {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.SortedFunc(slices.Values(w.records), func(a, b *weirpb.Record) int { return cmp.Compare(a.Offset, b.Offset) })
}

func (w *testWorker) getOffsets() (offsets []int64) {
	for _, record := range w.getRecords() {
		offsets = append(offsets, record.Offset)
	}
	return offsets
}

func (w *testWorker) waitForRecords(count int) []*weirpb.Record {
	w.t.Helper()
	waitUntil(w.t, strconv.Itoa(count)+" delivered records", func() bool { return len(w.getRecords()) >= count })
	return w.getRecords()
}

// settle reports records as done, each with one result that inherits its key.
func (w *testWorker) settle(records ...*weirpb.Record) {
	var settle weirpb.Settle
	for _, record := range records {
		settle.Outcomes = append(settle.Outcomes, &weirpb.Outcome{Id: record.Id, Kind: weirpb.Outcome_KIND_DONE, Results: []*weirpb.Result{{Value: []byte("result")}}})
	}
	w.sendSettle(&settle)
}

func (w *testWorker) sendSettle(settle *weirpb.Settle) {
	request, err := proto.Marshal(settle)
	requireNoError(w.t, err)
	w.settleSemaphore <- struct{}{}
	w.client.Settle(func(buffer []byte) []byte { return append(buffer, request...) })
	synctest.Wait()
}
