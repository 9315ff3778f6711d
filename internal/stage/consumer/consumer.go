// Package consumer is the stage's Kafka consumer. It joins the consumer group, feeds
// the records of its partitions to the scheduler, commits their offsets, and keeps
// the lease that allows the stage to dispatch and write.
//
// A Consumer runs one group Session at a time. The scheduler, the partitionTable, the
// groupState and the fetchDemand are guarded by the scheduler lock (see Dispatcher).
// A method whose name ends in Locked requires the caller to hold it.
package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/scheduler"
)

// Each rejoin repeats calls and rebalances the group, so repeated rejoins back off.
const minRejoinBackoff, maxRejoinBackoff = 50 * time.Millisecond, 5 * time.Second

// Config configures a Consumer. Most fields correspond to the stage's flags.
type Config struct {
	Topics       []string
	CreateTopics bool
	Group        string
	InstanceID   string
	// FromLatest starts each topic for which the group has no commit at its end.
	FromLatest  bool
	ExactlyOnce bool
	BufferBytes int64
	// DrainTimeout bounds the wait for in-flight records before a partition is released.
	DrainTimeout time.Duration
	// OrderByKey and OrderByPartition select scheduler.Record.Key. At most one may be set.
	OrderByKey, OrderByPartition bool
	Priorities                   map[string]int
	Lease                        LeaseConfig
	// Evaluator is nil without --filter and --fair-by.
	Evaluator *Evaluator
	// Member holds the state that is exchanged through the commits. The scheduler lock guards it.
	Member *groupstate.Member
	// Identity is what the other stages show for this one while it has no partition.
	Identity groupstate.Summary

	Log *zap.Logger
	// SampledLog is for messages that can repeat indefinitely.
	SampledLog *zap.Logger
}

// A Dispatcher owns the scheduler lock and the worker connections. The functions
// passed to its methods must not block.
type Dispatcher interface {
	// Update calls mutate with the scheduler lock held, and then executes the
	// scheduler's resulting actions.
	Update(mutate func())
	// View calls read with the scheduler lock held, and does not advance the scheduler.
	View(read func())
	// WaitForClosingWorkers blocks until no worker that the scheduler has closed can
	// write to the sink.
	WaitForClosingWorkers()
}

// An Output writes the dead letters and results of one Session.
type Output interface {
	// WaitForTopics blocks until the topics to write to exist. It is called first.
	WaitForTopics(ctx context.Context, sources []kafka.Topic) error
	// FenceTransactions aborts a predecessor's open transaction. It is called before
	// the Session joins the group, unless the Session joined during the topic checks.
	FenceTransactions(ctx context.Context) error
	// Run writes until ctx ends, which is after the Session's final commit.
	Run(ctx context.Context)
	// Close is called last, even if WaitForTopics was not called or has failed.
	Close()
}

// A Consumer holds the state that outlives a group session.
type Consumer struct {
	config     *Config
	cluster    *kafka.Cluster
	dispatcher Dispatcher

	lease         *Lease
	latency       *BrokerLatency
	health        *health
	metadataLimit *metadataLimit
	startPolicy   *startPolicy
	partitions    *partitionTable
	demand        *fetchDemand
	exchange      *exchangeState
	// group and logReader are the latest session's. logReader is nil before the first.
	group     *groupState
	logReader *logReader
}

// New returns a Consumer that does no I/O until Run is called.
func New(config Config, cluster *kafka.Cluster, recordScheduler *scheduler.Scheduler, dispatcher Dispatcher) *Consumer {
	c := &Consumer{
		config: &config, cluster: cluster, dispatcher: dispatcher,
		// With transactions, the producer epoch fences a replaced static member.
		lease:         newLease(config.Lease, config.InstanceID != "" && !config.ExactlyOnce),
		latency:       new(BrokerLatency),
		health:        &health{cluster: cluster, sampledLog: config.SampledLog},
		metadataLimit: &metadataLimit{dispatcher: dispatcher, scheduler: recordScheduler, sampledLog: config.SampledLog, isExactlyOnce: config.ExactlyOnce},
		startPolicy:   &startPolicy{config: &config},
		partitions:    &partitionTable{dispatcher: dispatcher, scheduler: recordScheduler, log: config.Log, assignments: map[partitionID]*Assignment{}},
		demand:        &fetchDemand{scheduler: recordScheduler, bufferAvailable: NewSignal(), refillDue: NewSignal()},
		group:         newGroupState(),
		exchange:      &exchangeState{member: config.Member},
	}
	c.exchange.announcement.Store(&groupstate.Entry{Summary: config.Identity})
	recordScheduler.SetMapCapacity(c.metadataLimit.getMapCapacity())
	return c
}

// Run runs group sessions until ctx ends or an error is fatal. When ctx ends, it
// drains, and returns nil if the final commit succeeds. newOutput is called once for
// each session.
func (c *Consumer) Run(ctx context.Context, newOutput func(*Session) Output) error {
	for backoff := minRejoinBackoff; ; backoff = min(2*backoff, maxRejoinBackoff) {
		startedAt := time.Now()
		err := c.runSession(ctx, newOutput)
		rejoin, isRejoin := errors.AsType[rejoinError](err)
		if !isRejoin {
			return err
		}
		if isMetadataSizeError(rejoin.error) {
			c.metadataLimit.lowerMaxLength()
		}
		if ctx.Err() != nil {
			return fmt.Errorf("the outcome of the final offset commit for group %q is unknown; uncommitted records will be redelivered: %w", c.config.Group, err)
		}
		c.config.Log.Warn("rejoining the group from its committed offsets", zap.String("cause", err.Error()))
		if time.Since(startedAt) > 2*maxRejoinBackoff {
			backoff = minRejoinBackoff
		}
		kafka.Sleep(ctx, backoff)
	}
}

func (c *Consumer) runSession(ctx context.Context, newOutput func(*Session) Output) error {
	session, err := c.newSession(ctx)
	if err != nil {
		return err
	}
	c.dispatcher.Update(func() { c.group, c.logReader = session.group, session.refiller.reader })
	output := newOutput(session)
	defer output.Close()
	return session.run(ctx, output)
}

// Lease returns the consumer's group membership lease.
func (c *Consumer) Lease() *Lease { return c.lease }

// Latency returns the estimate of the brokers' response time.
func (c *Consumer) Latency() *BrokerLatency { return c.latency }

// ListExpressionWarnings returns the status warnings about --filter and --fair-by.
func (c *Consumer) ListExpressionWarnings(now time.Time) []string {
	return c.config.Evaluator.ListWarnings(now)
}

// IsStoppingLocked reports whether Run's context has ended and the final drain has begun.
func (c *Consumer) IsStoppingLocked() bool { return c.group.stopping }

// AllowsDispatchLocked reports whether records may be sent to workers at now.
func (c *Consumer) AllowsDispatchLocked(now time.Time) bool {
	return !c.group.stopping && c.lease.allowsDispatch(now) && c.exchange.member.HasObserved()
}

// EnableFetchLocked starts fetching. Call it when a worker grants credit.
func (c *Consumer) EnableFetchLocked() { c.demand.creditReceived = true }

// WakeFetcherLocked wakes the fetch and refill loops if they can now buffer more records.
// Call it after each Scheduler.Advance.
func (c *Consumer) WakeFetcherLocked() { c.demand.signalIfAvailableLocked() }
