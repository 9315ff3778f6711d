package consumer

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

// A stage without partitions must not commit, because it would overwrite another stage's offsets.
// So every stage also appends an announcement to the user data of its JoinGroup request: its
// name, its admin URL and the controls that it has proposed. The sticky assignor ignores trailing
// bytes. An announcement is trailer sections, their 2-byte length, and announcementSuffix.
const announcementSuffix = "weir"

// appendAnnouncement returns metadata, a balancer's member metadata, with entry as its announcement.
func appendAnnouncement(metadata []byte, entry *groupstate.Entry) []byte {
	member := kmsg.NewConsumerMemberMetadata()
	if err := member.ReadFrom(metadata); err != nil {
		return metadata
	}
	_, sections := entry.Encode()
	encoded := offsetmap.AppendSections(nil, sections)
	member.UserData = slices.Concat(member.UserData, encoded, binary.BigEndian.AppendUint16(nil, uint16(len(encoded))), []byte(announcementSuffix))
	return member.AppendTo(nil)
}

// parseAnnouncement returns a zero Entry if userData has no announcement.
func parseAnnouncement(userData []byte) groupstate.Entry {
	userData, found := bytes.CutSuffix(userData, []byte(announcementSuffix))
	end := len(userData) - 2
	if !found || end < 0 {
		return groupstate.Entry{}
	}
	start := max(end-int(binary.BigEndian.Uint16(userData[end:])), 0)
	return groupstate.DecodeEntry(offsetmap.ParseSections(userData[start:end]))
}

// JoinGroupMetadata implements kgo.GroupBalancer.
func (b cursorBalancer) JoinGroupMetadata(topics []string, assignment map[string][]int32, generation int32) []byte {
	return appendAnnouncement(b.GroupBalancer.JoinGroupMetadata(topics, assignment, generation), b.election.announcement.Load())
}

// JoinGroupMetadata implements kgo.GroupBalancer.
func (b fallbackBalancer) JoinGroupMetadata(topics []string, assignment map[string][]int32, generation int32) []byte {
	return appendAnnouncement(b.GroupBalancer.JoinGroupMetadata(topics, assignment, generation), b.election.announcement.Load())
}

// An announcer reads the other stages' announcements after each rebalance, and starts a rebalance
// if this stage has no other way to publish a change of the controls.
type announcer struct {
	*exchangeState
	config     *Config
	dispatcher Dispatcher
	clients    *clientSet
	partitions *partitionTable

	// hasRebalanced is set at the end of each rebalance.
	hasRebalanced *atomic.Bool
}

// run works until ctx ends.
func (a *announcer) run(ctx context.Context) {
	for ; ctx.Err() == nil; kafka.Sleep(ctx, exchangeInterval) {
		a.announceProposal()
		if a.hasRebalanced.Swap(false) && !a.readAnnouncements(ctx) {
			a.hasRebalanced.Store(true)
			kafka.Sleep(ctx, time.Second)
		}
	}
}

func (a *announcer) announceProposal() {
	announcement, needsRebalance := *a.announcement.Load(), false
	a.dispatcher.View(func() {
		if proposed := a.member.GetProposed(); proposed != announcement.Controls && len(a.partitions.assignments) == 0 {
			isCommitted, err := a.member.IsCommitted(proposed)
			announcement.Controls, needsRebalance = proposed, !isCommitted && err == nil
		}
	})
	if needsRebalance {
		a.announcement.Store(&announcement)
		a.clients.group.ForceRebalance()
	}
}

// readAnnouncements reports whether it has read those of a stable group.
func (a *announcer) readAnnouncements(ctx context.Context) bool {
	ctx, cancel := a.clients.withTimeout(ctx, requestTimeout)
	defer cancel()
	groups, err := kadm.NewClient(a.clients.monitor).DescribeGroups(ctx, a.config.Group)
	group := groups[a.config.Group]
	if err != nil || group.Err != nil || group.State != "Stable" {
		return false
	}
	memberID, _ := a.clients.group.GroupMetadata()
	a.dispatcher.Update(func() {
		a.standbys = nil
		for _, member := range group.Members {
			joined, isConsumer := member.Join.AsConsumer()
			if !isConsumer || member.MemberID == memberID {
				continue
			}
			entry := parseAnnouncement(joined.UserData)
			a.member.AdoptControls(entry.Controls)
			if assigned, _ := member.Assigned.AsConsumer(); entry.Summary.Name != "" && (assigned == nil || len(assigned.Topics) == 0) {
				a.standbys = append(a.standbys, entry.Summary)
			}
		}
	})
	return true
}
