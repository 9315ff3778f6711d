package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	// One key in failingKeyInterval fails during fail-keys.
	failingKeyInterval = 5
	// canaryLimit and rejectionLimit bound the valid records that one stage may dead-letter in one
	// incident; see docs/guarantees.md.
	canaryLimit, rejectionLimit = 5, 10
)

// An incidentKind is a way in which the service fails valid records while it stays reachable.
type incidentKind struct {
	status    int
	isFailing func(key, target int) bool
	// deadLetterLimit is for each stage. A fault of a component in resetBy can reset the state
	// that enforces it.
	deadLetterLimit int
	resetBy         []string
}

var (
	shardOutage = &incidentKind{
		status: http.StatusInternalServerError, isFailing: func(key, shard int) bool { return key%failingKeyInterval == shard },
		deadLetterLimit: canaryLimit, resetBy: []string{"stage", "broker"},
	}
	randomFailures = &incidentKind{status: http.StatusBadGateway, isFailing: func(int, int) bool { return rand.IntN(3) > 0 }}
	totalRejection = &incidentKind{
		status: http.StatusBadRequest, isFailing: func(int, int) bool { return true },
		deadLetterLimit: rejectionLimit, resetBy: []string{"stage", "broker", "worker", "connection"},
	}
)

// A faultInterval is a fault, and the time for which it was active.
type faultInterval struct {
	fault
	start, end time.Time
}

// An incident is one fault that has an incidentKind.
type incident struct {
	*incidentKind
	faultInterval
}

// runIncident makes the service fail as f's incidentKind specifies, for f's duration.
func (s *service) runIncident(f fault) {
	current := &incident{f.incidentKind, faultInterval{fault: f, start: time.Now()}}
	s.withLock(func() { s.incident = current })
	s.sleep(f.duration)
	s.withLock(func() { s.incident, current.end = nil, time.Now() })
}

// computeDeadLetterLimit allows the kind's limit for each stage, and again for each overlapping
// fault that can reset it.
func (i *incident) computeDeadLetterLimit(faults []faultInterval) int {
	multiplier := stageCount
	for _, f := range faults {
		if slices.Contains(i.resetBy, f.getComponent()) && f.start.Before(i.end) && f.end.After(i.start) {
			multiplier++
		}
	}
	return multiplier * i.deadLetterLimit
}

// checkDeadLetters checks that each record that Weir treated as finished without a completed call
// has a dead letter, and that no incident caused more dead letters of valid records than its limit.
// It returns the number of those dead letters for each incident.
func (s *service) checkDeadLetters(hasDeadLetter map[int]bool, faults []faultInterval) map[*incident]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, violation := range s.pendingViolations {
		if !hasDeadLetter[id] {
			s.cancel(violation)
		}
	}
	counts := map[*incident]int{}
	for id := range hasDeadLetter {
		if cause := s.incidentsByRecord[id]; cause != nil && !isRejected(id) {
			counts[cause]++
		}
	}
	for cause, count := range counts {
		if limit := cause.computeDeadLetterLimit(faults); count > limit {
			s.reportViolation(checkDeadLetterLimit, "%v, at %s, dead-lettered %d valid records; the limit is %d", cause.fault, cause.start.Format(timeLayout), count, limit)
		}
	}
	return counts
}

// formatIncidentCounts summarizes the result of checkDeadLetters for each kind of incident.
func formatIncidentCounts(faults []fault, counts map[*incident]int) string {
	var parts []string
	for _, kind := range faultKinds {
		if kind.incidentKind == nil {
			continue
		}
		var faultCount, total, peak int
		for _, f := range faults {
			if f.faultKind == kind {
				faultCount++
			}
		}
		for cause, count := range counts {
			if cause.faultKind == kind {
				total, peak = total+count, max(peak, count)
			}
		}
		parts = append(parts, fmt.Sprintf("%d in %d %s faults (at most %d in one)", total, faultCount, kind.name, peak))
	}
	return strings.Join(parts, "; ")
}
