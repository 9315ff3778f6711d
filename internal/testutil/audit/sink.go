package audit

import (
	"errors"
	"fmt"
)

// A RecordID identifies a source record for the order checks.
type RecordID struct {
	// Key is the index, from 0, of a group of records that must stay in order.
	Key int
	// Sequence is the record's index, from 0, within that group.
	Sequence int
}

func (id RecordID) String() string { return fmt.Sprintf("record %d of key %d", id.Sequence, id.Key) }

// A DuplicatePolicy specifies which duplicates a SinkChecker accepts.
type DuplicatePolicy int

const (
	// ForbidDuplicates accepts one result or dead letter per record.
	ForbidDuplicates DuplicatePolicy = iota
	// AllowSuffixReplay lets a key restart from an earlier record, but not skip a record afterwards.
	AllowSuffixReplay
	// AllowAnyDuplicates checks the order of only each record's first result.
	AllowAnyDuplicates
)

type outputFlags uint8

const (
	hasResult outputFlags = 1 << iota
	hasDeadLetter
	hasEmptyReply
)

// SinkCounts counts the first outputs of records, and their duplicates.
type SinkCounts struct {
	Results, DeadLetters                   int
	DuplicateResults, DuplicateDeadLetters int
}

// A SinkChecker checks a stream of results for loss, key order and duplicates. Add all
// dead letters and empty replies first, then the results in sink order. Its memory is
// proportional to the number of keys plus the records with no result or a misordered one.
type SinkChecker struct {
	// FormatRecord describes a record in errors. Default: RecordID.String.
	FormatRecord func(RecordID) string
	Counts       SinkCounts

	policy DuplicatePolicy
	keys   []sinkKey
	// flags has an entry for each record with an output, except for those whose only
	// output is a result that arrived in order.
	flags                   map[RecordID]outputFlags
	loss, order, duplicates Violation
}

type sinkKey struct {
	cursor keyCursor
	// completeCount is the number of leading records that are known to have an output.
	completeCount int
}

// NewSinkChecker returns a SinkChecker for RecordIDs whose Key is below keyCount.
func NewSinkChecker(keyCount int, policy DuplicatePolicy) *SinkChecker {
	return &SinkChecker{
		FormatRecord: RecordID.String, policy: policy, keys: make([]sinkKey, keyCount), flags: map[RecordID]outputFlags{},
		loss: Violation{Check: NoLoss}, order: Violation{Check: SinkOrder}, duplicates: Violation{Check: ExactlyOnce},
	}
}

// AddEmptyReply marks a record that the handler completed without a result.
func (c *SinkChecker) AddEmptyReply(id RecordID) { c.flags[id] |= hasEmptyReply }

// AddDeadLetter adds a dead letter for a record.
func (c *SinkChecker) AddDeadLetter(id RecordID) {
	if c.flags[id]&hasDeadLetter == 0 {
		c.Counts.DeadLetters++
	} else if c.Counts.DuplicateDeadLetters++; c.policy == ForbidDuplicates {
		c.duplicates.addf("%s has a duplicate dead letter", c.FormatRecord(id))
	}
	c.flags[id] |= hasDeadLetter
}

// AddResult adds the next result in the sink.
func (c *SinkChecker) AddResult(id RecordID) {
	key, flags := &c.keys[id.Key], c.flags[id]
	for c.flags[RecordID{id.Key, key.completeCount}] != 0 {
		key.completeCount++
	}
	isDuplicate := flags&hasResult != 0 || flags == 0 && id.Sequence < key.completeCount
	if c.policy == ForbidDuplicates && (isDuplicate || flags&hasDeadLetter != 0) {
		c.duplicates.addf("%s has a duplicate output in the sink", c.FormatRecord(id))
	}

	skipped, hasSkipped := RecordID{id.Key, key.completeCount}, !isDuplicate && key.completeCount < id.Sequence
	if c.policy == AllowSuffixReplay {
		skipped, hasSkipped = key.cursor.findSkipped(id, c.isResultOptional)
	}
	if hasSkipped {
		c.order.addf("the result of %s skips %s", c.FormatRecord(id), c.FormatRecord(skipped))
	}
	key.cursor.moveTo(id.Sequence + 1)

	if isDuplicate {
		c.Counts.DuplicateResults++
		return
	}
	c.Counts.Results++
	if id.Sequence == key.completeCount {
		key.completeCount++
	} else {
		c.flags[id] |= hasResult
	}
}

func (c *SinkChecker) isResultOptional(id RecordID) bool {
	return c.flags[id]&(hasDeadLetter|hasEmptyReply) != 0
}

// RequireOutput reports a loss unless a result, dead letter or empty reply was added for id.
func (c *SinkChecker) RequireOutput(id RecordID) {
	if id.Sequence >= c.keys[id.Key].completeCount && c.flags[id] == 0 {
		c.loss.addf("%s has no result and no dead letter", c.FormatRecord(id))
	}
}

// Check returns a *Violation for each failed check, joined in this order: NoLoss,
// ExactlyOnce, SinkOrder, LatestResult.
func (c *SinkChecker) Check() error {
	return errors.Join(c.loss.toError(), c.duplicates.toError(), c.checkOrder())
}

func (c *SinkChecker) checkOrder() error {
	stale := Violation{Check: LatestResult}
	for index, key := range c.keys {
		if newer, found := key.cursor.findSkipped(RecordID{index, key.cursor.end}, c.isResultOptional); found {
			stale.addf("the last result of a key is older than that of %s", c.FormatRecord(newer))
		}
	}
	return errors.Join(c.order.toError(), stale.toError())
}
