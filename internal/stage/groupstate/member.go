package groupstate

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// RenewalInterval is how often a stage whose entry is unchanged commits it again, with one
	// partition.
	RenewalInterval = 2 * time.Second
	// StaleAfter is how long a stage's Sequence may be unchanged before it counts as stale.
	StaleAfter = 5 * time.Second

	// pollInterval applies while other stages own partitions, and limitedPollInterval if the
	// group also has a limit.
	pollInterval        = 500 * time.Millisecond
	limitedPollInterval = 200 * time.Millisecond
	// pollTolerance keeps the jitter of the caller's ticks from delaying a poll by a whole tick.
	pollTolerance = 50 * time.Millisecond
)

// Config configures a Member. Every duration is measured on the stage's own clock.
type Config struct {
	// StageID must be random, from 1 to MaxStageID.
	StageID uint64
	// Limits are those of the stage's flags.
	Limits Limits
	// Lease is how long the stage uses its share after its last confirmed renewal.
	Lease time.Duration
	// Quarantine is how long after its last renewal a stage that has lost its partitions can
	// still have calls running.
	Quarantine time.Duration
	// Expiry is how long a claim counts after its last renewal, if no new owner overwrites it. It
	// must exceed Lease by the duration of the longest call.
	Expiry time.Duration
}

// A Member is one stage's state in its group.
type Member struct {
	config Config

	controls, committedControls, proposed Controls
	summary                               Summary
	claim                                 Claim

	// sequence is the current Entry.Sequence. Every partition must be committed with at least
	// fullSequence.
	sequence, fullSequence uint64
	advancedAt             time.Time // advancedAt is when Advance last incremented sequence.

	peers      map[uint64]*Peer
	observedAt time.Time // observedAt is the latest Observe's requestedAt, or zero.

	shareState
}

// A Peer is another stage, as of the latest Observe.
type Peer struct {
	// Entry is the peer's latest entry, with its latest Summary.
	Entry
	PartitionCount int
	Lag            int64
	// RenewedAt is when this stage first observed Entry.Sequence.
	RenewedAt time.Time

	partitions []Partition
}

// A Partition identifies a partition of a source topic.
type Partition struct {
	Topic string
	Index int32
}

// IsStale reports whether p has stopped committing.
func (p *Peer) IsStale(now time.Time) bool { return now.Sub(p.RenewedAt) > StaleAfter }

// A Commit is one partition's latest commit.
type Commit struct {
	Entry
	Partition Partition
	IsOwned   bool // IsOwned is true if this stage owns the partition.
	Lag       int64
}

// NewMember returns a Member that owns no partition.
func NewMember(config Config) *Member {
	m := &Member{config: config, shareState: shareState{inherited: map[uint64]inheritedClaim{}}}
	m.updateLimit()
	return m
}

// GetEntry returns the entry to commit with a partition that the stage owns.
func (m *Member) GetEntry(withSummary bool) Entry {
	entry := Entry{Controls: m.controls, StageID: m.config.StageID, Sequence: m.sequence, Claim: m.claim}
	if withSummary {
		entry.Summary = m.summary
	}
	return entry
}

// IsCommitDue reports whether a partition whose last commit had committedSequence needs a new
// one. hasSummary must be true for exactly one of the stage's partitions.
func (m *Member) IsCommitDue(committedSequence uint64, hasSummary bool) bool {
	return committedSequence < m.fullSequence || hasSummary && committedSequence < m.sequence
}

func (m *Member) requireFullCommit() {
	m.sequence++
	m.fullSequence = m.sequence
}

// HasObserved reports whether Observe has been called. Until then, the group's controls are
// unknown.
func (m *Member) HasObserved() bool { return !m.observedAt.IsZero() }

// HasObservedAfter reports whether the stage has observed commits that it requested after t.
func (m *Member) HasObservedAfter(t time.Time) bool { return m.observedAt.After(t) }

// IsObservationDue reports whether to fetch the group's commits and call Observe. A stage that
// owns every partition and has no limit needs no observation.
func (m *Member) IsObservationDue(now time.Time, ownsAllPartitions bool) bool {
	age, isAlone := now.Sub(m.observedAt)+pollTolerance, ownsAllPartitions && len(m.peers) == 0
	switch {
	case !m.HasObserved() || m.isIncreasePending():
		return true
	case isAlone && !m.IsLimited():
		return false
	case m.IsLimited() && (!isAlone || !m.hasLease(now)):
		return age >= limitedPollInterval
	}
	return age >= pollInterval
}

// Observe processes the response to one request for all of the group's commits. Each request
// must be sent after the previous response. ownedCount is the number of partitions that the
// stage owns now. Claims expire by requestedAt, because the response may be that old.
func (m *Member) Observe(commits []Commit, ownedCount int, requestedAt, now time.Time) {
	previous := m.peers
	m.peers, m.observedAt = map[uint64]*Peer{}, requestedAt
	var ownEntries []Entry
	for _, commit := range commits {
		m.committedControls = m.committedControls.merge(commit.Controls)
		switch id := commit.StageID; {
		case id == m.config.StageID && commit.IsOwned:
			ownEntries = append(ownEntries, commit.Entry)
		case id != m.config.StageID && id != 0:
			m.observePeer(commit, previous[id])
		}
	}
	for id, peer := range m.peers {
		peer.RenewedAt = now
		if earlier := previous[id]; earlier != nil && peer.Sequence <= earlier.Sequence {
			peer.RenewedAt = earlier.RenewedAt
		}
	}
	m.AdoptControls(m.committedControls)
	m.updateLimit()
	m.confirmClaim(ownEntries, ownedCount)
}

func (m *Member) observePeer(commit Commit, earlier *Peer) {
	peer := m.peers[commit.StageID]
	if peer == nil {
		peer = new(Peer)
		if m.peers[commit.StageID] = peer; earlier != nil {
			peer.Summary = earlier.Summary
		}
	}
	summary := cmp.Or(commit.Summary, peer.Summary)
	if commit.Sequence >= peer.Sequence {
		peer.Entry = commit.Entry
	}
	peer.Summary = summary
	if !commit.IsOwned {
		peer.PartitionCount++
		peer.partitions = append(peer.partitions, commit.Partition)
		peer.Lag += commit.Lag
	}
}

// listUnexpiredPeers returns the peers whose claims count, in no particular order.
func (m *Member) listUnexpiredPeers() []*Peer {
	return slices.DeleteFunc(slices.Collect(maps.Values(m.peers)), func(p *Peer) bool { return m.observedAt.Sub(p.RenewedAt) > m.config.Expiry })
}

// ListPeers returns the other stages that own partitions, in no particular order.
func (m *Member) ListPeers() []*Peer {
	return slices.DeleteFunc(m.listUnexpiredPeers(), func(p *Peer) bool { return p.PartitionCount == 0 })
}

// FindOwner returns the other stage that owns a partition, or nil.
func (m *Member) FindOwner(topic string, index int32) *Peer {
	for _, peer := range m.ListPeers() {
		if slices.Contains(peer.partitions, Partition{topic, index}) {
			return peer
		}
	}
	return nil
}

// Input is the stage's state at one call of Advance.
type Input struct {
	Summary        Summary
	Load           Load
	OwnsPartitions bool
}

// Advance updates the stage's entry and share. Call it about ten times per second.
func (m *Member) Advance(input Input, now time.Time) {
	previousClaim, previousSummary := m.claim, m.summary
	m.summary = input.Summary
	m.updateClaim(input, now)
	needsLease := m.IsLimited() && m.renewal.sequence == 0 && !m.hasLease(now)
	if needsLease || m.claim != previousClaim || m.summary != previousSummary || now.Sub(m.advancedAt) >= RenewalInterval {
		m.sequence, m.advancedAt = m.sequence+1, now
		if m.renewal.sequence == 0 {
			m.renewal = renewal{m.sequence, now}
		}
	}
}
