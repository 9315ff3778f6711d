// Package schedule parses --schedule, and computes which of its weekly windows apply at a
// given time. It has no clock.
package schedule

import (
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/stage/groupstate"
)

const day = 24 * time.Hour

// A Schedule is a set of weekly windows. Where they overlap, the lowest limit applies.
type Schedule []window

type window struct {
	// days are the weekdays on which the window starts.
	days [7]bool
	// start and end are wall-clock times since the midnight of such a day. end may exceed 24 h.
	start, end time.Duration
	location   *time.Location

	isPause bool
	limits  groupstate.Limits
}

// An Effect is what a Schedule requires at one instant.
type Effect struct {
	Limits   groupstate.Limits
	IsPaused bool
	// PauseStart is in the future while calls drain before the window. PauseEnd is when dispatch
	// resumes, or zero if the windows cover the whole week. Both are in their window's time zone.
	PauseStart, PauseEnd time.Time
}

// Evaluate returns the effect at now. Pauses and in-flight limits apply from drainDuration before
// their windows, so that calls that take less than that have ended when the windows start.
func (s Schedule) Evaluate(now time.Time, drainDuration time.Duration) (effect Effect) {
	for _, w := range s {
		start, _, found := w.findOccurrence(now, drainDuration)
		if !found {
			continue
		}
		if w.isPause && (!effect.IsPaused || start.Before(effect.PauseStart)) {
			effect.IsPaused, effect.PauseStart = true, start
		}
		if w.limits.Rate == 0 || !start.After(now) {
			effect.Limits = effect.Limits.Restrict(w.limits)
		}
	}
	if effect.IsPaused {
		effect.PauseEnd = s.findPauseEnd(now, drainDuration)
	}
	return effect
}

// findPauseEnd follows overlapping and adjacent pause windows. It returns zero if they continue
// for more than a week.
func (s Schedule) findPauseEnd(now time.Time, drainDuration time.Duration) time.Time {
	for end := now; end.Sub(now) <= 8*day; {
		if !slices.ContainsFunc(s, func(w window) bool {
			_, windowEnd, found := w.findOccurrence(end, drainDuration)
			if found && w.isPause {
				end = windowEnd
			}
			return found && w.isPause
		}) {
			return end
		}
	}
	return time.Time{}
}

// findOccurrence returns the first occurrence of w that ends after now, if it starts within lead.
func (w window) findOccurrence(now time.Time, lead time.Duration) (start, end time.Time, found bool) {
	year, month, dayOfMonth := now.In(w.location).Date()
	for offset := -1; offset <= 1+int(lead/day); offset++ {
		date := time.Date(year, month, dayOfMonth+offset, 0, 0, 0, 0, time.UTC)
		if !w.days[date.Weekday()] {
			continue
		}
		if _, end = resolveWallTime(date.Add(w.end), w.location); end.After(now) {
			start, _ = resolveWallTime(date.Add(w.start), w.location)
			return start, end, !start.After(now.Add(lead))
		}
	}
	return start, end, false
}

// resolveWallTime returns the first and last instants at which location's clocks show wall, whose
// own location is UTC. For a time that a clock change skips, first is the instant of the change,
// and last is the time as if the clocks had not changed.
func resolveWallTime(wall time.Time, location *time.Location) (first, last time.Time) {
	resolveWithOffsetAt := func(reference time.Time) (instant time.Time, isValid bool) {
		_, offset := reference.In(location).Zone()
		instant = wall.Add(-time.Duration(offset) * time.Second).In(location)
		_, actualOffset := instant.Zone()
		return instant, actualOffset == offset
	}
	before, isBeforeValid := resolveWithOffsetAt(wall.Add(-day))
	after, isAfterValid := resolveWithOffsetAt(wall.Add(day))
	switch {
	case isBeforeValid && isAfterValid:
		return before, after
	case isBeforeValid:
		return before, before
	case isAfterValid:
		return after, after
	}
	change, _ := before.ZoneBounds()
	return change, before
}
