package groupstate

import (
	"maps"
	"math"
	"slices"
	"time"
)

// A Resource indexes Amounts.
type Resource int

// Slots counts records in flight, and Rate thousandths of a record per second.
const (
	Slots Resource = iota
	Rate
	resourceCount
)

// Amounts holds a quantity of each Resource.
type Amounts [resourceCount]int64

// ToLimits converts a to the units of the flags.
func (a Amounts) ToLimits() Limits { return Limits{int(a[Slots]), float64(a[Rate]) / rateScale} }

// A Claim is a stage's part of the group's limits.
//
// A stage raises Held, commits it with all its partitions, and then reads the group's commits.
// It uses only what remains of the limit after the other claims in that response. Of two stages
// that do so concurrently, the later reader sees both claims, so their shares never sum to more
// than the limit. A stage lowers Held only after it has stopped using the difference.
type Claim struct {
	// Limit is the stage's own limit, or 0. Every stage applies the lowest that it sees.
	Limit           Amounts
	Held, Requested Amounts
	// Ticket orders the stages for the units that cannot be divided equally, lowest first.
	Ticket int64
}

const (
	// rotationInterval is how long a stage keeps its Ticket while another stage has no share.
	rotationInterval = time.Second
	// spareIncreaseInterval limits the commits for increases beyond Claim.Requested.
	spareIncreaseInterval = 2 * time.Second
)

// shareState is the part of a Member that divides the limits.
type shareState struct {
	scheduleLimit Amounts
	ownLimit      Amounts // ownLimit combines the flags, the controls and scheduleLimit.
	limit         Amounts // limit also includes the peers' limits.

	// granted may be used. reserved exceeds it until every partition's commit has been observed
	// with at least increaseSequence.
	granted, reserved Amounts
	increaseSequence  uint64
	increasedAt       time.Time
	grantedSince      time.Time // grantedSince is when the current Ticket first had a share, or zero.

	renewal   renewal // renewal is zero, or the oldest increment of sequence that has not been observed.
	renewedAt time.Time

	inherited map[uint64]inheritedClaim // inherited is keyed by stage id.
	demand    demandWindow
}

type renewal struct {
	sequence  uint64
	startedAt time.Time
}

// An inheritedClaim covers the calls that a partition's previous owner may have left running.
type inheritedClaim struct {
	held                   Amounts
	inheritedAt, expiresAt time.Time
}

// IsLimited reports whether the group has any limit.
func (m *Member) IsLimited() bool { return m.limit != Amounts{} }

// GetLimit returns the group's limits in effect. 0 means no limit.
func (m *Member) GetLimit() Amounts { return m.limit }

// GetOwnLimit returns the limits that result from this stage's flags, the controls and this
// stage's schedule.
func (m *Member) GetOwnLimit() Amounts { return m.ownLimit }

// GetShare returns what the stage may use now. It applies only to resources with a limit.
func (m *Member) GetShare() Amounts {
	share := m.granted
	share[Rate] -= share[Rate] % getUnits(m.limit)[Rate]
	return share
}

func (m *Member) isIncreasePending() bool { return m.reserved != m.granted }

func (m *Member) hasLease(now time.Time) bool { return now.Sub(m.renewedAt) <= m.config.Lease }

// SetScheduleLimits sets the limits of the schedule's current windows.
func (m *Member) SetScheduleLimits(limits Limits) {
	m.scheduleLimit = limits.toAmounts()
	m.updateLimit()
}

func (m *Member) updateLimit() {
	flagLimit := m.config.Limits.toAmounts()
	for r := range resourceCount {
		if m.controls.HasOverride(r) {
			flagLimit[r] = m.controls[r].Value - 1
		}
		m.ownLimit[r] = selectLowerLimit(flagLimit[r], m.scheduleLimit[r])
		m.limit[r] = m.ownLimit[r]
		for _, peer := range m.peers {
			// A suspended stage keeps its partitions, and therefore its limit, for Quarantine.
			if !peer.IsStale(m.observedAt) || peer.PartitionCount > 0 && m.observedAt.Sub(peer.RenewedAt) <= m.config.Quarantine {
				m.limit[r] = selectLowerLimit(m.limit[r], peer.Claim.Limit[r])
			}
		}
	}
}

// AddPartition records the assignment of a partition whose commit has previous. The stage has no
// share until its claim has been observed in that partition too, because it may lose the others.
func (m *Member) AddPartition(previous Entry, now time.Time) {
	m.AdoptControls(previous.Controls)
	// A stage that hands a partition over removes its claim from it.
	if id := previous.StageID; id != m.config.StageID && previous.Claim.Held != (Amounts{}) {
		renewedAt, claim := now, m.inherited[id]
		if peer := m.peers[id]; peer != nil && peer.Sequence >= previous.Sequence {
			renewedAt = peer.RenewedAt
		}
		if expiresAt := renewedAt.Add(m.config.Quarantine); expiresAt.After(claim.expiresAt) {
			claim.expiresAt = expiresAt
		}
		for r, held := range previous.Claim.Held {
			m.claim.Held[r] += max(held-claim.held[r], 0)
			claim.held[r] = max(claim.held[r], held)
		}
		claim.inheritedAt = now
		m.inherited[id] = claim
	}
	m.suspendShare()
	m.renewal = renewal{m.sequence, now}
}

// MayRemoveClaim reports whether a drained partition may be handed over without the stage's claim.
// Otherwise its next owner must inherit that claim, because it includes an inherited one.
func (m *Member) MayRemoveClaim() bool { return len(m.inherited) == 0 }

// suspendShare turns the share into a pending increase.
func (m *Member) suspendShare() {
	m.granted = Amounts{}
	m.requireFullCommit()
	m.increaseSequence = m.sequence
}

func (m *Member) sumInherited(r Resource) (sum int64) {
	for _, claim := range m.inherited {
		sum += claim.held[r]
	}
	return sum
}

// getUnclaimed returns how much of r the other stages and the inherited claims leave.
func (m *Member) getUnclaimed(r Resource) int64 {
	unclaimed := m.limit[r] - m.sumInherited(r)
	for _, peer := range m.listUnexpiredPeers() {
		unclaimed -= peer.Claim.Held[r]
	}
	return max(unclaimed, 0)
}

// confirmClaim completes a pending increase. ownEntries are the stage's observed entries in the
// ownedCount partitions that it owns.
func (m *Member) confirmClaim(ownEntries []Entry, ownedCount int) {
	if m.renewal.sequence != 0 && slices.ContainsFunc(ownEntries, func(e Entry) bool { return e.Sequence >= m.renewal.sequence }) {
		m.renewedAt, m.renewal = m.renewal.startedAt, renewal{}
	}
	isMissing := ownedCount == 0 || len(ownEntries) < ownedCount
	if m.granted != (Amounts{}) && (isMissing || slices.ContainsFunc(ownEntries, func(e Entry) bool {
		return e.Claim.Held[Slots] < m.granted[Slots] || e.Claim.Held[Rate] < m.granted[Rate]
	})) {
		m.suspendShare() // A commit that had timed out has overwritten a later one.
	}
	if isMissing || slices.ContainsFunc(ownEntries, func(e Entry) bool { return e.Sequence < m.increaseSequence }) {
		return
	}
	for r := range resourceCount {
		m.granted[r] = max(m.granted[r], min(m.reserved[r], m.getUnclaimed(r)))
	}
	m.reserved = m.granted
}

func (m *Member) updateClaim(input Input, now time.Time) {
	maps.DeleteFunc(m.inherited, func(id uint64, claim inheritedClaim) bool {
		// A stage that is still renewing its claim covers its own calls.
		peer := m.peers[id]
		return !now.Before(claim.expiresAt) || peer != nil && peer.PartitionCount > 0 && peer.RenewedAt.Sub(claim.inheritedAt) > RenewalInterval
	})
	m.claim.Limit, m.claim.Requested = m.ownLimit, m.demand.update(input.Load, m.limit, now)

	var target Amounts
	isAnyStarved := false
	if input.OwnsPartitions && m.hasLease(now) {
		target, isAnyStarved = m.computeTarget()
	}
	m.moveTowardsTarget(target, now)
	m.rotateTicket(isAnyStarved, now)

	used := Amounts{Slots: int64(input.Load.UsedSlots), Rate: int64(input.Load.HeldPermits) * getUnits(m.limit)[Rate]}
	for r := range resourceCount {
		m.claim.Held[r] = m.sumInherited(r)
		if m.limit[r] > 0 {
			m.claim.Held[r] += max(m.reserved[r], used[r])
		}
	}
}

func (m *Member) moveTowardsTarget(target Amounts, now time.Time) {
	for r := range resourceCount {
		m.granted[r], m.reserved[r] = min(m.granted[r], target[r]), min(m.reserved[r], target[r])
	}
	// A further increase would restart the confirmation of the pending one.
	if m.isIncreasePending() {
		return
	}
	for r := range resourceCount {
		if m.granted[r] < m.claim.Requested[r] || now.Sub(m.increasedAt) >= spareIncreaseInterval {
			m.reserved[r] = max(m.granted[r], min(target[r], m.getUnclaimed(r)))
		}
	}
	if m.isIncreasePending() {
		m.requireFullCommit()
		m.increaseSequence, m.increasedAt = m.sequence, now
	}
}

// rotateTicket moves the stage to the end of the order, once it has had a share for
// rotationInterval while another stage has demand and no share.
func (m *Member) rotateTicket(isAnyStarved bool, now time.Time) {
	hasShare := m.IsLimited()
	for r := range resourceCount {
		hasShare = hasShare && (m.limit[r] == 0 || m.granted[r] > 0)
	}
	switch {
	case !hasShare:
	case m.grantedSince.IsZero():
		m.grantedSince = now
	case isAnyStarved && now.Sub(m.grantedSince) >= rotationInterval:
		for _, peer := range m.peers {
			m.claim.Ticket = max(m.claim.Ticket, peer.Claim.Ticket+1)
		}
		m.grantedSince = time.Time{}
	}
}

// computeTarget returns the stage's max-min fair share. Every stage computes the same division
// from the same claims. isAnyStarved is true if it leaves another stage with demand and no share.
func (m *Member) computeTarget() (target Amounts, isAnyStarved bool) {
	entries, available := []Entry{m.GetEntry(false)}, m.limit
	for _, peer := range m.listUnexpiredPeers() {
		if peer.PartitionCount > 0 && !peer.IsStale(m.observedAt) {
			entries = append(entries, peer.Entry)
			continue
		}
		for r, held := range peer.Claim.Held {
			available[r] -= held
		}
	}
	slices.SortFunc(entries, compareTickets)
	for r, unit := range getUnits(m.limit) {
		shares := make([]int64, len(entries))
		spare := divideFairly(shares, (available[r]-m.sumInherited(Resource(r)))/unit, func(i int) int64 {
			return divideRoundingUp(entries[i].Claim.Requested[r], unit)
		})
		// With a part of the spare capacity, an idle stage starts its next record without a commit.
		divideFairly(shares, spare, func(int) int64 { return math.MaxInt64 })
		for i, entry := range entries {
			if entry.StageID == m.config.StageID {
				target[r] = shares[i] * unit
			} else if shares[i] == 0 && entry.Claim.Requested[r] > 0 {
				isAnyStarved = true
			}
		}
	}
	return target, isAnyStarved
}
