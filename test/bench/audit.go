package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/test/bench/work"
)

// A call is one handler invocation, with the times that the handler recorded in the result.
type call struct {
	key             int
	start, duration time.Duration
}

// A sinkAudit decodes a sink for an audit.SinkChecker, and collects the calls. No process
// fails in a benchmark, so each record must appear once, in key order.
type sinkAudit struct {
	load      load
	checker   *audit.SinkChecker
	commits   map[int]int // commits holds the group's offset for each source partition.
	committed map[int]int // committed counts the outputs for records below the committed offset.
	calls     []call
	err       error

	deadLetterOffsets []int // deadLetterOffsets holds the source offset of each dead letter.
}

func newSinkAudit(l load, commits map[int]int) *sinkAudit {
	return &sinkAudit{load: l, checker: audit.NewSinkChecker(l.keyCount, audit.ForbidDuplicates), commits: commits, committed: map[int]int{}}
}

// parseRecord returns the key and the stamp of a result, or an error if it is corrupt.
func (l load) parseRecord(record *kgo.Record) (key int, stamp work.Stamp, err error) {
	switch key, err = strconv.Atoi(string(record.Key)); {
	case err != nil || key < 0 || key >= l.keyCount:
		err = fmt.Errorf("expected a key from 0 to %d", l.keyCount-1)
	case l.format != nil:
		stamp, err = l.format.parseResult(record.Value)
	case len(record.Value) != l.valueSize:
		err = fmt.Errorf("expected %d bytes", l.valueSize)
	default:
		stamp, err = work.ParseStamp(record.Value)
	}
	return key, stamp, err
}

// parseOutput checks a result or a dead letter, and counts it if it is committed.
func (a *sinkAudit) parseOutput(output *kgo.Record) (id audit.RecordID, stamp work.Stamp, isValid bool) {
	key, stamp, err := a.load.parseRecord(output)
	if err != nil {
		if a.err == nil {
			a.err = fmt.Errorf("the sink has a corrupt record with key %.20q and %d bytes: %w", output.Key, len(output.Value), err)
		}
		return id, stamp, false
	}
	if partition := a.load.getPartition(key); stamp.Offset < a.commits[partition] {
		a.committed[partition]++
	}
	return audit.RecordID{Key: key, Sequence: stamp.Sequence}, stamp, true
}

// addDeadLetter must not be called after addResult.
func (a *sinkAudit) addDeadLetter(deadLetter *kgo.Record) {
	if id, stamp, isValid := a.parseOutput(deadLetter); isValid {
		a.checker.AddDeadLetter(id)
		a.deadLetterOffsets = append(a.deadLetterOffsets, stamp.Offset)
	}
}

func (a *sinkAudit) addResult(result *kgo.Record) {
	id, stamp, isValid := a.parseOutput(result)
	if !isValid {
		return
	}
	a.checker.AddResult(id)
	if stamp.Start > 0 {
		a.calls = append(a.calls, call{id.Key, stamp.Start, stamp.Duration})
	}
}

// checkResults requires, in addition to the SinkChecker's checks, at least minResultCount
// results, an output for every committed record, and at most slots concurrent calls.
func (a *sinkAudit) checkResults(minResultCount, slots int) error {
	if err := cmp.Or(a.err, a.checker.Check()); err != nil {
		return err
	}
	if lostCount := minResultCount - a.checker.Counts.Results; lostCount > 0 {
		return fmt.Errorf("%d of %d records are lost", lostCount, minResultCount)
	}
	for partition, commit := range a.commits {
		if lost := commit - a.committed[partition]; lost > 0 {
			return fmt.Errorf("%d committed records of partition %d are lost", lost, partition)
		}
	}
	if peak := computePeakConcurrency(a.calls); peak > slots {
		return fmt.Errorf("%d concurrent calls exceed the limit of %d", peak, slots)
	}
	return nil
}

func computePeakConcurrency(calls []call) int {
	type edge struct {
		at   time.Duration
		step int
	}
	edges := make([]edge, 0, 2*len(calls))
	for _, c := range calls {
		edges = append(edges, edge{c.start, 1}, edge{c.start + c.duration, -1})
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Or(cmp.Compare(a.at, b.at), a.step-b.step) })
	running, peak := 0, 0
	for _, e := range edges {
		running += e.step
		peak = max(peak, running)
	}
	return peak
}

// computeMinDuration returns a lower bound on the duration of any schedule that preserves key
// order.
func computeMinDuration(calls []call, slots int) time.Duration {
	var total, maxKeyDuration time.Duration
	byKey := map[int]time.Duration{}
	for _, c := range calls {
		total += c.duration
		byKey[c.key] += c.duration
		maxKeyDuration = max(maxKeyDuration, byKey[c.key])
	}
	return max(total/time.Duration(slots), maxKeyDuration)
}

// computeMakespan returns the time from loadedAt, or the start of the first call if that is
// earlier, to the end of the last call.
func computeMakespan(calls []call, loadedAt time.Duration) time.Duration {
	first, last := loadedAt, loadedAt
	for _, c := range calls {
		first, last = min(first, c.start), max(last, c.start+c.duration)
	}
	return last - first
}
