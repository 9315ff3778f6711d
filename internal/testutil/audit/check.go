package audit

import (
	"bytes"
	"errors"
	"slices"
	"time"
)

// Check runs every check. Duplicates are not violations; see CountDuplicates.
func (h *History) Check() error {
	return errors.Join(h.CheckConcurrencyLimit(), h.CheckCallOrder(), h.runSinkChecker().Check(), h.CheckResultValues(), h.CheckCommits())
}

// CheckConcurrencyLimit checks that no worker exceeded its entry in Slots.
func (h *History) CheckConcurrencyLimit() error {
	violation := Violation{Check: ConcurrencyLimit}
	for worker, peak := range h.PeakConcurrency() {
		if peak > h.Slots[worker] {
			violation.addf("%s ran %d concurrent calls with --concurrency %d", worker, peak, h.Slots[worker])
		}
	}
	return violation.toError()
}

// PeakConcurrency returns each worker's maximum number of concurrent calls. An abandoned call
// counts at most at its start, because the service cannot observe when the worker freed its slot.
func (h *History) PeakConcurrency() map[string]int {
	peaks, running := map[string]int{}, map[string][]Call{}
	for _, call := range h.Calls {
		if call.AbandonedBeforeStart {
			continue
		}
		others := slices.DeleteFunc(running[call.Worker], func(c Call) bool { return !c.holdsSlotAt(call.Start) })
		running[call.Worker] = append(others, call)
		peaks[call.Worker] = max(peaks[call.Worker], len(others)+1)
	}
	return peaks
}

// holdsSlotAt reports whether c, which started before t, is known to occupy a slot at t.
func (c Call) holdsSlotAt(t time.Time) bool {
	return !c.Abandoned && (c.End.IsZero() || c.End.After(t))
}

// CheckNoLoss checks that each source record has a result or a dead letter, or that
// the handler completed it without a result.
func (h *History) CheckNoLoss() error { return h.runSinkChecker().loss.toError() }

// CheckResultValues checks that each result has its source record's key, and a value that the
// handler returned for that record.
func (h *History) CheckResultValues() error {
	violation := Violation{Check: ResultValues}
	sources, calls := groupByPosition(h.Source, GetPosition), h.groupCallsByPosition()
	for _, result := range h.Sink {
		p := GetResultSource(result)
		matchesReply := func(c Call) bool {
			return c.Succeeded() && c.Reply.hasResult() && bytes.Equal(c.Reply.Body, result.Value)
		}
		switch {
		case sources[p] == nil:
			violation.addf("the weir-source header of result %s matches no source record", GetPosition(result))
		case !bytes.Equal(sources[p][0].Key, result.Key):
			violation.addf("the result of %s has the key %.40q", p, result.Key)
		case h.ExpectedResult != nil && bytes.Equal(h.ExpectedResult(sources[p][0].Value), result.Value):
		case !slices.ContainsFunc(calls[p], matchesReply):
			violation.addf("the result of %s is %.40q, which the handler never returned", p, result.Value)
		}
	}
	return violation.toError()
}

// Duplicates holds the counts of repeated calls and outputs.
type Duplicates struct {
	// Calls counts the calls whose record's previous call succeeded or was abandoned. A retry after a
	// failure is not a duplicate.
	Calls int
	// Results and DeadLetters count all but the first for each record.
	Results, DeadLetters int
}

// CountDuplicates assumes that the handler returns at most one result per record.
func (h *History) CountDuplicates() Duplicates {
	counts := h.runSinkChecker().Counts
	return Duplicates{Calls: len(h.DuplicateCalls()), Results: counts.DuplicateResults, DeadLetters: counts.DuplicateDeadLetters}
}

// DuplicateCalls returns, for each duplicate call, the previous call for the same record.
func (h *History) DuplicateCalls() []Call {
	var duplicated []Call
	last := map[Position]Call{}
	for _, call := range h.Calls {
		if previous := last[call.Position]; previous.Succeeded() || previous.Abandoned {
			duplicated = append(duplicated, previous)
		}
		last[call.Position] = call
	}
	return duplicated
}
