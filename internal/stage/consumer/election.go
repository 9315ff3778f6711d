package consumer

import (
	"bytes"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/scheduler"
)

// cursorProtocol is the cooperative-sticky assignor under a name that only stages that
// understand cursors offer. Kafka elects a protocol only if every member offers it.
const cursorProtocol = "weir-cursors"

// A balancerElection enables cursors while the group has elected cursorProtocol. The client
// calls its balancers from one goroutine.
type balancerElection struct {
	dispatcher   Dispatcher
	scheduler    *scheduler.Scheduler
	clients      *clientSet
	topics       *sourceTopics
	announcement *atomic.Pointer[groupstate.Entry]

	// unbalanced holds the members of the latest join, if this member leads the group and
	// the client has not balanced them.
	unbalanced *kgo.ConsumerBalancer
}

// getBalancers returns the balancers to offer, in order of preference.
func (e *balancerElection) getBalancers() []kgo.GroupBalancer {
	sticky := kgo.CooperativeStickyBalancer()
	return []kgo.GroupBalancer{cursorBalancer{sticky, e}, fallbackBalancer{sticky, e}}
}

func (e *balancerElection) setCursorsEnabled(enabled bool) {
	e.dispatcher.Update(func() { e.scheduler.SetCursorsEnabled(enabled) })
}

// A fallbackBalancer is elected while any member predates cursors.
type fallbackBalancer struct {
	kgo.GroupBalancer
	election *balancerElection
}

// ParseSyncAssignment is called only on the elected balancer.
func (b fallbackBalancer) ParseSyncAssignment(assignment []byte) (map[string][]int32, error) {
	b.election.setCursorsEnabled(false)
	return b.GroupBalancer.ParseSyncAssignment(assignment)
}

type cursorBalancer struct {
	kgo.GroupBalancer
	election *balancerElection
}

// ProtocolName implements kgo.GroupBalancer.
func (cursorBalancer) ProtocolName() string { return cursorProtocol }

// MemberBalancer is called only on the group's leader.
func (b cursorBalancer) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	balancer, err := kgo.NewConsumerBalancer(b, members)
	if err != nil {
		return nil, nil, err
	}
	b.election.unbalanced = balancer
	return balancer, balancer.MemberTopics(), nil
}

// Balance implements kgo.ConsumerBalancerBalance.
func (b cursorBalancer) Balance(members *kgo.ConsumerBalancer, partitionCounts map[string]int32) kgo.IntoSyncAssignment {
	b.election.unbalanced = nil
	return b.GroupBalancer.(kgo.ConsumerBalancerBalance).Balance(members, partitionCounts)
}

// ParseSyncAssignment is called only on the elected balancer.
func (b cursorBalancer) ParseSyncAssignment(assignment []byte) (map[string][]int32, error) {
	b.election.setCursorsEnabled(true)
	if members := b.election.unbalanced; members != nil {
		b.rebalanceIfOutdated(members, assignment)
	}
	return b.GroupBalancer.ParseSyncAssignment(assignment)
}

// rebalanceIfOutdated is for a static leader that has restarted. The broker gives it its
// previous assignment, even if its topics have changed. The client detects that only for
// the standard protocol names.
func (b cursorBalancer) rebalanceIfOutdated(members *kgo.ConsumerBalancer, assignment []byte) {
	b.election.unbalanced = nil
	select {
	case <-b.election.topics.ready:
	default:
		return // Only a dynamic member joins before its topic checks end.
	}
	partitionCounts := map[string]int32{}
	for name, topic := range b.election.topics.byName {
		partitionCounts[name] = int32(topic.Partitions)
	}
	client := b.election.clients.group
	memberID, _ := client.GroupMetadata()
	if !slices.ContainsFunc(b.Balance(members, partitionCounts).IntoSyncAssignment(), func(planned kmsg.SyncGroupRequestGroupAssignment) bool {
		return planned.MemberID == memberID && bytes.Equal(planned.MemberAssignment, assignment)
	}) {
		client.ForceRebalance()
	}
}
