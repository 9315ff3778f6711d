package consumer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/kafka"
)

// A clientSet holds the Kafka clients of one session. A broker handles one request of
// a connection at a time, so lease heartbeats and monitoring have their own clients,
// and do not queue behind commits.
type clientSet struct {
	group, heartbeat, monitor *kgo.Client

	latency        *BrokerLatency
	dialErrors     dialErrorHook
	cancelRequests context.CancelFunc
}

// open creates the clients. Their requests are not cancelled when ctx ends, because
// the final drain needs them.
func (c *clientSet) open(ctx context.Context, cluster *kafka.Cluster, groupOptions []kgo.Opt) (err error) {
	ctx, c.cancelRequests = context.WithCancel(context.WithoutCancel(ctx))
	commonOptions := []kgo.Opt{kgo.WithContext(ctx), kgo.WithHooks(c.latency, &c.dialErrors)}
	if c.group, err = cluster.NewClient(append(groupOptions, commonOptions...)...); err == nil {
		c.heartbeat, err = cluster.NewClient(commonOptions...)
	}
	if err == nil {
		c.monitor, err = cluster.NewClient(commonOptions...)
	}
	if err != nil {
		c.cancelRequests()
	}
	return err
}

func (c *clientSet) close() {
	c.cancelRequests() // Without the cancellation, Close blocks while a broker is down.
	c.group.Close()
	c.heartbeat.Close()
	c.monitor.Close()
}

// withTimeout returns a context whose timeout is extended by the broker latency.
func (c *clientSet) withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, c.latency.extendTimeout(timeout))
}

// fetchGroupOffsets returns no commits and no error for a group that does not exist.
func (c *clientSet) fetchGroupOffsets(ctx context.Context, group string) (kadm.OffsetResponses, error) {
	commits, err := kadm.NewClient(c.monitor).FetchOffsets(ctx, group)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	}
	return commits, err
}

// fetchLogStart returns the log start offset of a partition whose fetch offset is out of range.
func (c *clientSet) fetchLogStart(ctx context.Context, id partitionID) (int64, error) {
	ctx, cancel := c.withTimeout(ctx, commitTimeout)
	defer cancel()
	startOffsets, err := kadm.NewClient(c.monitor).ListStartOffsets(ctx, id.topic)
	start, found := startOffsets.Lookup(id.topic, id.index)
	if !found || start.Err != nil {
		return 0, errors.Join(fmt.Errorf("the fetch offset of %s is out of range, and its log start offset is unknown", id), err, start.Err)
	}
	return start.Offset, nil
}

// connectToCoordinator opens, in the background, the connection that each client's
// first group request would otherwise wait for. That request reports any error.
func (c *clientSet) connectToCoordinator(group string) {
	for _, client := range []*kgo.Client{c.group, c.heartbeat, c.monitor} {
		request := kmsg.NewPtrDescribeGroupsRequest()
		request.Groups = []string{group}
		go func() { _, _ = request.RequestWith(client.Context(), client) }() // clientSet.close cancels the request.
	}
}

// connectToLeaders opens, in the background, the fetch connections for partitions if
// the brokers are slow. The first real fetch reports any error.
func (c *clientSet) connectToLeaders(partitions map[string]map[int32]kgo.Offset) {
	if !c.latency.IsHigh() {
		return
	}
	leaders := map[int32]bool{}
	for topic, offsets := range partitions {
		for index := range offsets {
			if leader, _, err := c.group.PartitionLeader(topic, index); err == nil && leader >= 0 && !leaders[leader] {
				leaders[leader] = true
				go func() { _, _ = c.group.Broker(int(leader)).Request(c.group.Context(), kmsg.NewPtrFetchRequest()) }() // clientSet.close cancels the request.
			}
		}
	}
}

// getTimeoutCause returns the probable cause of a request timeout. A client retries
// an unreachable broker, so the request itself reports only its deadline.
func (c *clientSet) getTimeoutCause() error {
	if err := c.dialErrors.latest.Load(); err != nil && *err != nil && !errors.Is(*err, context.DeadlineExceeded) && !errors.Is(*err, context.Canceled) {
		return *err
	}
	seeds, _ := c.group.OptValue(kgo.SeedBrokers).([]string)
	return fmt.Errorf("the cluster at %s does not respond", strings.Join(seeds, ", "))
}

// A dialErrorHook stores the result of the latest attempt to connect to a broker.
type dialErrorHook struct{ latest atomic.Pointer[error] }

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (h *dialErrorHook) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	h.latest.Store(&err)
}
