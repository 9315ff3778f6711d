// Package audit records a pipeline's externally observable behaviour, and checks that history
// against Weir's guarantees.
package audit

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/record"
)

// A Position identifies a source record.
type Position = record.Position

// parsePosition returns the zero Position for invalid text.
func parsePosition(text string) Position {
	position, _ := record.ParsePosition(text)
	return position
}

// GetPosition returns a record's own position.
func GetPosition(r *kgo.Record) Position {
	return Position{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}
}

// GetResultSource returns the position of a result's source record, or the zero Position.
func GetResultSource(result *kgo.Record) Position {
	return parsePosition(string(GetHeader(result, "weir-source")))
}

// GetDeadLetterSource returns the position of a dead letter's source record, or the zero Position.
func GetDeadLetterSource(deadLetter *kgo.Record) Position {
	partition, offset := GetHeader(deadLetter, "kafka_dlt-original-partition"), GetHeader(deadLetter, "kafka_dlt-original-offset")
	if len(partition) != 4 || len(offset) != 8 {
		return Position{}
	}
	return Position{Topic: string(GetHeader(deadLetter, "kafka_dlt-original-topic")),
		Partition: int32(binary.BigEndian.Uint32(partition)), Offset: int64(binary.BigEndian.Uint64(offset))}
}

// GetHeader returns the value of a record's last header of that name, or nil.
func GetHeader(r *kgo.Record, name string) []byte {
	for _, header := range slices.Backward(r.Headers) {
		if header.Key == name {
			return header.Value
		}
	}
	return nil
}

// A History holds the records, calls and commits of a drained or stopped pipeline.
type History struct {
	// Source, Sink and DeadLetters hold the topics' records, in offset order within each partition.
	Source, Sink, DeadLetters []*kgo.Record
	// Calls are the calls to the Service, in order of start time.
	Calls []Call
	// Commits come from a CommitWatcher.
	Commits []Commit
	// Slots is each worker's --concurrency, by name.
	Slots map[string]int
	// Order is the stage's --order. Default: key.
	Order string
	// ExpectedResult, if set, maps a source value to its result. It is for handlers other than the
	// Service.
	ExpectedResult func(value []byte) []byte
	// DiscardResults is true if the workers run with --discard-results.
	DiscardResults bool
}

// groupByPosition groups items, keeping their order.
func groupByPosition[T any](items []T, position func(T) Position) map[Position][]T {
	groups := make(map[Position][]T, len(items))
	for _, item := range items {
		p := position(item)
		groups[p] = append(groups[p], item)
	}
	return groups
}

func (h *History) groupCallsByPosition() map[Position][]Call {
	return groupByPosition(h.Calls, func(c Call) Position { return c.Position })
}

// hasEmptyReply reports whether c completed its record without a result for the sink.
func (h *History) hasEmptyReply(c Call) bool {
	return c.Succeeded() && (h.DiscardResults || !c.Reply.hasResult())
}
