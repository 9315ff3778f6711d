package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/stage/scheduler"
)

const leaveTimeout = 2 * time.Second

// A Session is one consumer-group membership, with its own Kafka clients. After a
// rejoinError the Consumer discards its assignments, and starts a new Session from
// the committed offsets.
type Session struct {
	config     *Config
	cluster    *kafka.Cluster
	dispatcher Dispatcher
	lease      *Lease
	health     *health
	partitions *partitionTable
	group      *groupState
	clients    *clientSet
	terminator *terminator

	joiner      *joiner
	fetcher     *fetcher
	refiller    *refiller
	committer   *committer
	drainer     *drainer
	heartbeater *heartbeater
	monitor     *monitor
	exchanger   *exchanger
	announcer   *announcer
}

// newSession returns a session that has not joined the group. Its run method closes it.
func (c *Consumer) newSession(ctx context.Context) (*Session, error) {
	sizer, err := newFetchSizer(c.config.BufferBytes)
	if err != nil {
		return nil, err
	}
	config, cluster, dispatcher, partitions, health := c.config, c.cluster, c.dispatcher, c.partitions, c.health
	group, clients := newGroupState(), &clientSet{latency: c.latency}
	topics := &sourceTopics{ready: make(chan struct{})}
	terminator := newTerminator(config, partitions, c.lease)
	pollSemaphore, heartbeatNow := make(chan struct{}, 1), NewSignal()

	committer := &committer{
		config: config, cluster: cluster, dispatcher: dispatcher, clients: clients, topics: topics, partitions: partitions,
		health: health, metadataLimit: c.metadataLimit, terminator: terminator, semaphore: make(chan struct{}, 1), member: config.Member,
	}
	committer.interval.Store(int64(minCommitInterval))
	drainer := &drainer{config: config, dispatcher: dispatcher, latency: c.latency, partitions: partitions, committer: committer}
	listener := &rebalanceListener{
		config: config, cluster: cluster, dispatcher: dispatcher, clients: clients, topics: topics, partitions: partitions,
		group: group, health: health, startPolicy: c.startPolicy, drainer: drainer, pollSemaphore: pollSemaphore, heartbeatNow: heartbeatNow,
		member: config.Member, terminator: terminator,
	}
	election := &balancerElection{dispatcher: dispatcher, scheduler: partitions.scheduler, clients: clients, topics: topics, announcement: &c.exchange.announcement}
	// The client does not join until the joiner adds the topics. So no callback runs
	// before clients is complete, and no fetch starts before the pause.
	if err := clients.open(ctx, cluster, append(getGroupOptions(config, c.lease, listener, election), sizer.getClientOptions()...)); err != nil {
		return nil, err
	}
	clients.group.PauseFetchTopics(config.Topics...)

	return &Session{
		config: config, cluster: cluster, dispatcher: dispatcher, lease: c.lease, health: health, partitions: partitions,
		group: group, clients: clients, terminator: terminator, committer: committer, drainer: drainer,
		joiner: &joiner{
			config: config, cluster: cluster, dispatcher: dispatcher, clients: clients, topics: topics,
			group: group, health: health, startPolicy: c.startPolicy,
		},
		fetcher: &fetcher{
			config: config, cluster: cluster, dispatcher: dispatcher, clients: clients, partitions: partitions,
			health: health, demand: c.demand, drainer: drainer, terminator: terminator, sizer: sizer, pollSemaphore: pollSemaphore,
			converter: recordConverter{config: config, topics: topics},
		},
		refiller: &refiller{
			dispatcher: dispatcher, clients: clients, partitions: partitions, health: health, demand: c.demand, terminator: terminator,
			reader:    &logReader{config: config, cluster: cluster, clients: clients, topics: topics},
			converter: recordConverter{config: config, topics: topics},
		},
		heartbeater: &heartbeater{
			config: config, dispatcher: dispatcher, clients: clients, partitions: partitions,
			lease: c.lease, terminator: terminator, heartbeatNow: heartbeatNow,
		},
		monitor: &monitor{
			config: config, dispatcher: dispatcher, clients: clients, topics: topics, partitions: partitions,
			group: group, health: health, terminator: terminator, exchange: c.exchange, missingCounts: map[string]int{},
		},
		exchanger: &exchanger{
			exchangeState: c.exchange, config: config, dispatcher: dispatcher, clients: clients, topics: topics, partitions: partitions, health: health,
		},
		announcer: &announcer{
			exchangeState: c.exchange, config: config, dispatcher: dispatcher, clients: clients, partitions: partitions, hasRebalanced: &listener.hasRebalanced,
		},
	}, nil
}

func getGroupOptions(config *Config, lease *Lease, listener *rebalanceListener, election *balancerElection) []kgo.Opt {
	options := []kgo.Opt{
		kgo.ConsumerGroup(config.Group),
		kgo.Balancers(election.getBalancers()...),
		kgo.SessionTimeout(lease.config.SessionTimeout),
		kgo.HeartbeatInterval(lease.config.HeartbeatInterval),
		kgo.RebalanceTimeout(config.DrainTimeout + finalCommitTimeout + lease.config.SessionTimeout),
		kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(listener.onAssigned),
		kgo.OnOffsetsFetched(listener.onOffsetsFetched),
		kgo.AdjustFetchOffsetsFn(listener.startPartitions),
		kgo.OnPartitionsRevoked(listener.onRevoked),
		kgo.OnPartitionsLost(listener.onLost),

		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// Transaction markers count as finished when fetched. If the client filtered
		// them, a trailing marker would keep the lag above 0.
		kgo.KeepControlRecords(),
		// The default reset would skip records deleted by retention without reporting them.
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		// A resumed partition is not fetched until the in-flight fetch returns.
		kgo.FetchMaxWait(50 * time.Millisecond),
	}
	if config.InstanceID != "" {
		options = append(options, kgo.InstanceID(config.InstanceID))
	}
	return options
}

// run returns nil if ctx has ended and every finished record is committed.
func (s *Session) run(ctx context.Context, output Output) error {
	if err := s.joiner.join(ctx, output); err != nil {
		s.leaveGroup()
		if ctx.Err() != nil {
			return nil
		}
		return err
	}

	// The loops outlive ctx, because the final drain needs them.
	var loops sync.WaitGroup
	loopCtx, stopLoops := context.WithCancel(context.WithoutCancel(ctx))
	for _, loop := range []func(context.Context){
		s.fetcher.run, s.refiller.run, s.committer.run, s.heartbeater.run, s.monitor.run, s.exchanger.run, s.announcer.run, output.Run,
	} {
		loops.Go(func() { loop(loopCtx) })
	}

	select {
	case <-ctx.Done():
	case <-s.terminator.ctx.Done():
	}
	commitErr := s.releaseAllPartitions(ctx.Err() != nil)
	stopLoops()
	loops.Wait()
	s.leaveGroup()

	if cause := context.Cause(s.terminator.ctx); cause != nil {
		return cause
	}
	if commitErr != nil {
		return fmt.Errorf("the final offset commit for group %q failed; uncommitted records will be redelivered: %w", s.config.Group, s.cluster.ExplainError(commitErr))
	}
	s.config.Log.Info("stopped; all finished work is committed")
	return nil
}

// releaseAllPartitions deactivates the session, drains, and returns the final commit's error.
func (s *Session) releaseAllPartitions(isStopping bool) error {
	var assignments []*Assignment
	s.dispatcher.Update(func() {
		s.group.active, s.group.stopping, s.group.rebalancing = false, isStopping, !isStopping
		assignments = s.partitions.listLocked()
	})
	return s.drainer.drainAndCommit(assignments)
}

func (s *Session) leaveGroup() {
	ctx, cancel := s.clients.withTimeout(context.Background(), leaveTimeout)
	defer cancel()
	if err := s.clients.group.LeaveGroupContext(ctx); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		s.config.Log.Debug("cannot leave the group; the coordinator will remove this member after the session timeout", zap.Error(err))
	}
	s.clients.close()
}

// GetAssignments returns the current assignments, indexed by scheduler partition.
func (s *Session) GetAssignments() map[*scheduler.Partition]*Assignment {
	assignments := map[*scheduler.Partition]*Assignment{}
	s.dispatcher.View(func() {
		for _, a := range s.partitions.assignments {
			assignments[a.partition] = a
		}
	})
	return assignments
}

// MayWrite reports whether the stage may send Kafka a write for the records of
// assignments. It does not take the scheduler lock. It can block, but only for a
// static member without Config.ExactlyOnce.
func (s *Session) MayWrite(assignments []*Assignment) bool {
	if s.lease.NeedsTakeoverFence() {
		s.lease.waitUntilFresh()
	}
	return s.lease.IsValid() && !slices.ContainsFunc(assignments, func(a *Assignment) bool { return a.dropped.Load() })
}

// ReportBrokerError records err for the status report.
func (s *Session) ReportBrokerError(err error) { s.health.recordError(brokerErrors, err) }

// Abort drops every partition without a commit, and makes Consumer.Run return err.
func (s *Session) Abort(err error) { s.terminator.abort(err) }

// A rejoinError ends a session, after which the Consumer starts another.
type rejoinError struct{ error }

// A terminator lets any part of a session end it. The first cause is kept.
type terminator struct {
	lease      *Lease
	config     *Config
	partitions *partitionTable
	ctx        context.Context
	cancel     context.CancelCauseFunc
}

func newTerminator(config *Config, partitions *partitionTable, lease *Lease) *terminator {
	t := &terminator{config: config, partitions: partitions, lease: lease}
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	return t
}

// requestRejoin ends the session. The partitions that have not been dropped are
// drained and committed.
func (t *terminator) requestRejoin(cause error) { t.cancel(rejoinError{cause}) }

// abort drops every partition without a commit, and ends the session.
func (t *terminator) abort(err error) {
	t.partitions.dropAll()
	t.cancel(err)
}

// abortIfFenced stops a static member that has been replaced. If it rejoined, the two
// members would fence each other indefinitely.
func (t *terminator) abortIfFenced(err error) {
	switch {
	case !errors.Is(err, kerr.FencedInstanceID):
	case !t.lease.wasRenewed.Load():
		// A predecessor's delayed JoinGroup can fence a stage that has not become a member yet.
		t.abort(rejoinError{err})
	default:
		t.abort(fmt.Errorf("another stage has joined group %s with --instance-id %s; give each stage its own --instance-id", t.config.Group, t.config.InstanceID))
	}
}
