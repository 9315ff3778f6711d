package groupstate

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// These constants are the range of the group's limits. Each may also be 0, for no limit.
const (
	MaxSlots = 1_000_000
	MinRate  = 1 / rateScale
	MaxRate  = 1e9

	// rateScale is the number of units of the Rate resource in one record per second.
	rateScale = 1000.0
)

// Limits are the group's limits in the units of the flags. 0 means no limit.
type Limits struct {
	MaxInFlight int
	Rate        float64
}

// Validate returns an error that uses the given names for the two fields.
func (l Limits) Validate(maxInFlightName, rateName string) error {
	if l.MaxInFlight < 0 || l.MaxInFlight > MaxSlots {
		return fmt.Errorf("%s must be from 1 to %d, or 0 for no limit, not %d", maxInFlightName, MaxSlots, l.MaxInFlight)
	}
	if l.Rate != 0 && (math.IsNaN(l.Rate) || l.Rate < MinRate || l.Rate > MaxRate) {
		return fmt.Errorf("%s must be from %g to %.0f, or 0 for no limit, not %g", rateName, MinRate, MaxRate, l.Rate)
	}
	return nil
}

// Restrict returns the lower of l and other in each field.
func (l Limits) Restrict(other Limits) Limits {
	return Limits{selectLowerLimit(l.MaxInFlight, other.MaxInFlight), selectLowerLimit(l.Rate, other.Rate)}
}

func selectLowerLimit[N int | int64 | float64](a, b N) N { return min(cmp.Or(a, b), cmp.Or(b, a)) }

func (l Limits) toAmounts() Amounts {
	return Amounts{Slots: int64(l.MaxInFlight), Rate: int64(math.Round(l.Rate * rateScale))}
}

// A Setting is a last-writer-wins register. A Value of 0 means that it is unset.
type Setting struct{ Version, Value int64 }

// Controls are the operator's settings: for each resource its limit plus 1, and then 1 for a
// pause. Each has its own version, so that concurrent changes to different settings all apply.
type Controls [resourceCount + 1]Setting

const pauseIndex = resourceCount

// IsPaused reports whether an operator has paused the group.
func (c Controls) IsPaused() bool { return c[pauseIndex].Value != 0 }

// HasOverride reports whether an operator has replaced the flag's limit for r.
func (c Controls) HasOverride(r Resource) bool { return c[r].Value != 0 }

// merge returns the later of each setting. Equal versions are ordered by value, so that every
// stage chooses the same.
func (c Controls) merge(other Controls) Controls {
	for i, setting := range other {
		if cmp.Or(cmp.Compare(setting.Version, c[i].Version), cmp.Compare(setting.Value, c[i].Value)) > 0 {
			c[i] = setting
		}
	}
	return c
}

// A Change sets the controls whose fields are not nil.
type Change struct {
	Paused *bool
	// MaxInFlight and Rate replace the limits of every stage's flags. 0 means no limit.
	MaxInFlight *int
	Rate        *float64
	// ResetLimits restores the flags' limits, except those that the Change sets.
	ResetLimits bool
}

func (c Change) getLimits() (limits Limits) {
	if c.MaxInFlight != nil {
		limits.MaxInFlight = *c.MaxInFlight
	}
	if c.Rate != nil {
		limits.Rate = *c.Rate
	}
	return limits
}

// Validate returns an error that uses the given names for MaxInFlight and Rate.
func (c Change) Validate(maxInFlightName, rateName string) error {
	return c.getLimits().Validate(maxInFlightName, rateName)
}

// Propose applies a valid change to this stage, and adds it to the stage's entries. It
// supersedes only the settings that have been observed, so call Observe first. The result holds
// the changed settings.
func (m *Member) Propose(change Change) (proposal Controls) {
	setValue := func(index Resource, value int64) { proposal[index] = Setting{m.controls[index].Version + 1, value} }
	amounts := change.getLimits().toAmounts()
	for r, isSet := range [...]bool{Slots: change.MaxInFlight != nil, Rate: change.Rate != nil} {
		if isSet {
			setValue(Resource(r), amounts[r]+1)
		} else if change.ResetLimits {
			setValue(Resource(r), 0)
		}
	}
	if change.Paused != nil && *change.Paused {
		setValue(pauseIndex, 1)
	} else if change.Paused != nil {
		setValue(pauseIndex, 0)
	}
	m.proposed = m.proposed.merge(proposal)
	m.AdoptControls(proposal)
	return proposal
}

// ErrSuperseded means that a concurrent change to the same setting was applied instead.
var ErrSuperseded = errors.New("another change to the same setting was committed at the same time, and replaced this one")

// IsCommitted reports whether Observe has seen a result of Propose in a commit.
func (m *Member) IsCommitted(proposal Controls) (bool, error) {
	if m.committedControls.merge(proposal) != m.committedControls {
		return false, nil
	}
	for i, setting := range proposal {
		if setting.Version > 0 && setting.Value != m.committedControls[i].Value {
			return false, ErrSuperseded
		}
	}
	return true, nil
}

// AdoptControls merges controls into the stage's own, which it copies to all its partitions.
func (m *Member) AdoptControls(controls Controls) {
	if merged := m.controls.merge(controls); merged != m.controls {
		m.controls = merged
		m.requireFullCommit()
		m.updateLimit()
	}
}

// GetControls returns the latest settings that the stage knows of.
func (m *Member) GetControls() Controls { return m.controls }

// GetProposed returns the merged results of Propose.
func (m *Member) GetProposed() Controls { return m.proposed }
