package audit

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A keyCursor tracks one key through a stream of calls or results.
type keyCursor struct {
	next int // The sequence number that is expected next.
	end  int // The maximum of next so far.
}

func (c *keyCursor) moveTo(sequence int) { c.next, c.end = sequence, max(c.end, sequence) }

// findSkipped returns the first record from c.next up to, but excluding, id that is not optional.
func (c *keyCursor) findSkipped(id RecordID, isOptional func(RecordID) bool) (skipped RecordID, found bool) {
	for sequence := c.next; sequence < id.Sequence; sequence++ {
		if candidate := (RecordID{id.Key, sequence}); !isOptional(candidate) {
			return candidate, true
		}
	}
	return RecordID{}, false
}

// A sourceIndex maps between the positions and the RecordIDs of source records.
type sourceIndex struct {
	ids           map[Position]RecordID
	positions     [][]Position // Indexed by RecordID.Key, then RecordID.Sequence.
	unorderedKeys []bool       // Indexed by RecordID.Key.
}

// newSourceIndex groups records by the stage's --order. Each unordered record gets its own Key.
func newSourceIndex(source []*kgo.Record, order string) *sourceIndex {
	type orderingKey struct {
		partition Partition
		key       string
	}
	index, keyIndexes := &sourceIndex{ids: map[Position]RecordID{}}, map[orderingKey]int{}
	for _, record := range source {
		key := orderingKey{partition: Partition{record.Topic, record.Partition}}
		if order != "partition" {
			key.key = string(record.Key)
		}
		isOrdered := order == "partition" || order != "none" && record.Key != nil
		keyIndex, found := keyIndexes[key]
		if !found || !isOrdered {
			keyIndex = len(index.positions)
			index.positions, index.unorderedKeys = append(index.positions, nil), append(index.unorderedKeys, !isOrdered)
		}
		if isOrdered {
			keyIndexes[key] = keyIndex
		}
		index.ids[GetPosition(record)] = RecordID{keyIndex, len(index.positions[keyIndex])}
		index.positions[keyIndex] = append(index.positions[keyIndex], GetPosition(record))
	}
	return index
}

func (x *sourceIndex) getPosition(id RecordID) Position { return x.positions[id.Key][id.Sequence] }

// CheckCallOrder checks that a key's calls never overlap, that none starts before the
// previous record has succeeded or been dead-lettered, and that only a suffix is repeated.
// An abandoned call may overlap its retry, and a killed worker's call may arrive late.
func (h *History) CheckCallOrder() error {
	violation := Violation{Check: CallOrder}
	index, deadLetters := newSourceIndex(h.Source, h.Order), groupByPosition(h.DeadLetters, GetDeadLetterSource)
	isDeadLettered := func(id RecordID) bool { return deadLetters[index.getPosition(id)] != nil }
	cursors, lastCalls := make([]keyCursor, len(index.positions)), map[int]Call{}
	for _, call := range h.Calls {
		id, found := index.ids[call.Position]
		if !found || call.Late || index.unorderedKeys[id.Key] {
			continue
		}
		if previous, found := lastCalls[id.Key]; found && previous.holdsSlotAt(call.Start) {
			violation.addf("%s started on %s while %s ran on %s", call.Position, call.Worker, previous.Position, previous.Worker)
		}
		lastCalls[id.Key] = call
		if skipped, found := cursors[id.Key].findSkipped(id, isDeadLettered); found {
			violation.addf("the call for %s skips %s", call.Position, index.getPosition(skipped))
		}
		if call.Succeeded() {
			id.Sequence++
		}
		cursors[id.Key].moveTo(id.Sequence)
	}
	for key, cursor := range cursors {
		if newer, found := cursor.findSkipped(RecordID{key, cursor.end}, isDeadLettered); found {
			violation.addf("the last successful call of a key is for a record before %s", index.getPosition(newer))
		}
	}
	return violation.toError()
}

// CheckSinkOrder checks that a key's results are in order, that only a suffix is
// repeated, and that the last result belongs to the newest record.
func (h *History) CheckSinkOrder() error { return h.runSinkChecker().checkOrder() }

// runSinkChecker returns a SinkChecker to which the whole history has been added.
func (h *History) runSinkChecker() *SinkChecker {
	order := h.Order
	if order == "partition" && slices.ContainsFunc(h.Sink, func(r *kgo.Record) bool { return r.Partition != h.Sink[0].Partition }) {
		order = "key" // Order across the sink's partitions is not observable.
	}
	index := newSourceIndex(h.Source, order)
	checker := NewSinkChecker(len(index.positions), AllowSuffixReplay)
	checker.FormatRecord = func(id RecordID) string { return index.getPosition(id).String() }
	for _, call := range h.Calls {
		if id, found := index.ids[call.Position]; found && h.hasEmptyReply(call) {
			checker.AddEmptyReply(id)
		}
	}
	for _, deadLetter := range h.DeadLetters {
		if id, found := index.ids[GetDeadLetterSource(deadLetter)]; found {
			checker.AddDeadLetter(id)
		}
	}
	for _, result := range h.Sink {
		// CheckResultValues reports a result with an unknown source.
		if id, found := index.ids[GetResultSource(result)]; found {
			checker.AddResult(id)
		}
	}
	for _, record := range h.Source {
		checker.RequireOutput(index.ids[GetPosition(record)])
	}
	return checker
}
