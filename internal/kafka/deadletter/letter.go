// Package deadletter defines the stored format of a dead letter, and the settings
// of a dead-letter topic.
//
// A dead letter is the original key, value and headers, followed by the headers
// that spring-kafka's DeadLetterPublishingRecoverer writes and a format version.
package deadletter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/wire"
)

// HeadroomBytes is the number of bytes by which a dead-letter topic's max.message.bytes should
// exceed its source's, so that any record fits with its dead-letter headers.
const HeadroomBytes = 64 << 10

const (
	maxErrorMessageBytes = 4 << 10
	truncationSuffix     = "…"
	// minHeaderCount is the number of headers that every dead letter adds, and fixedValueBytes
	// bounds the total size of the values that have a fixed size.
	minHeaderCount, fixedValueBytes = 9, 40

	springPrefix        = "kafka_dlt-"
	headerTopic         = springPrefix + "original-topic"
	headerPartition     = springPrefix + "original-partition"
	headerOffset        = springPrefix + "original-offset"
	headerTimestamp     = springPrefix + "original-timestamp"
	headerTimestampType = springPrefix + "original-timestamp-type"
	headerGroup         = springPrefix + "original-consumer-group"
	headerClass         = springPrefix + "exception-fqcn"
	headerMessage       = springPrefix + "exception-message"

	weirPrefix    = "weir-dlt-"
	headerFormat  = weirPrefix + "format"
	formatVersion = "1"
	// headerNullKey marks a dead letter whose key is a substitute for a null key.
	headerNullKey = weirPrefix + "null-key"
	// headerIdempotencyKey holds Cause.IdempotencyKey.
	headerIdempotencyKey = weirPrefix + "idempotency-key"
)

// ErrTooLarge means that a dead letter exceeds its topic's max.message.bytes even with an
// empty error message.
var ErrTooLarge = errors.New("too large for the dead-letter topic")

// A Cause is the reason why a record was dead-lettered.
type Cause struct {
	Class   string // Class has the same values as status.DeadLetter.Cause.
	Message string
	// IdempotencyKey is the key of the record's calls. It is set only if the outcome
	// of one of them is unknown, so that the handler may have applied the record.
	IdempotencyKey string
}

// FormatDefaultTopic returns the default name of source's dead-letter topic.
func FormatDefaultTopic(source string) string { return source + "-dlt" }

// Build returns the dead letter for original, whose Topic, Partition, Offset, Timestamp,
// Key, Value and Headers must be set. topic is the dead-letter topic, and limit is its
// max.message.bytes. The result shares original's byte slices, and has no timestamp, so
// that retention counts from when it is produced.
//
// Existing dead-letter headers of original are replaced. cause.Message is truncated to 4
// KiB, and further if the record would exceed limit. If the record exceeds limit with an
// empty message, the error wraps ErrTooLarge.
func Build(original *kgo.Record, logAppendTime bool, group, topic string, cause Cause, limit int) (*kgo.Record, error) {
	return new(Builder).Build(original, logAppendTime, group, topic, cause, limit, false)
}

// A Builder makes the dead letters of a write batch, and reuses their memory for the next batch.
type Builder struct {
	records sink.Slab[kgo.Record]
	headers sink.Slab[kgo.RecordHeader]
	values  sink.Slab[byte]
}

// Reset invalidates all built records, so that their memory can be reused.
func (b *Builder) Reset() {
	clear(b.records)
	clear(b.headers)
	b.records.Reset()
	b.headers.Reset()
	b.values.Reset()
}

// Build is the package's Build function, but its result is valid only until Reset.
//
// requireKey is for a compacted topic, which refuses null keys. It replaces a null key with
// one that is unique to the original record and group, so that compaction retains the dead
// letter. List and replay restore the null key.
func (b *Builder) Build(original *kgo.Record, logAppendTime bool, group, topic string, cause Cause, limit int, requireKey bool) (*kgo.Record, error) {
	timestampType := "CreateTime"
	if logAppendTime {
		timestampType = "LogAppendTime"
	}
	letter := &b.records.Allocate(1)[0]
	letter.Topic, letter.Key, letter.Value = topic, original.Key, original.Value
	letter.Headers = appendOriginalHeaders(b.headers.Allocate(len(original.Headers) + minHeaderCount)[:0], original)
	validMessage := truncateMessage(strings.ToValidUTF8(cause.Message, "\uFFFD"), maxErrorMessageBytes)
	values := b.values.Allocate(fixedValueBytes + len(original.Topic) + len(group) + len(cause.Class) + len(cause.IdempotencyKey) + len(validMessage))[:0]
	addHeader := func(key string, extendedValues []byte) {
		letter.Headers = append(letter.Headers, kgo.RecordHeader{Key: key, Value: slices.Clip(extendedValues[len(values):])})
		values = extendedValues
	}
	addHeader(headerFormat, append(values, formatVersion...))
	addHeader(headerTopic, append(values, original.Topic...))
	addHeader(headerPartition, binary.BigEndian.AppendUint32(values, uint32(original.Partition)))
	addHeader(headerOffset, binary.BigEndian.AppendUint64(values, uint64(original.Offset)))
	addHeader(headerTimestamp, binary.BigEndian.AppendUint64(values, uint64(original.Timestamp.UnixMilli())))
	addHeader(headerTimestampType, append(values, timestampType...))
	addHeader(headerGroup, append(values, group...))
	addHeader(headerClass, append(values, cause.Class...))
	if requireKey && original.Key == nil {
		letter.Key = []byte(Origin{getPosition(original), group, original.Timestamp.UnixMilli()}.FormatID())
		addHeader(headerNullKey, append(values, "true"...))
	}
	if cause.IdempotencyKey != "" {
		addHeader(headerIdempotencyKey, append(values, cause.IdempotencyKey...))
	}
	letter.Headers = append(letter.Headers, kgo.RecordHeader{Key: headerMessage})

	message := &letter.Headers[len(letter.Headers)-1].Value
	for availableBytes := maxErrorMessageBytes; ; {
		*message = append(values[len(values):], truncateMessage(validMessage, availableBytes)...)
		size := kafka.ComputeBatchBytes(letter)
		if size <= limit {
			return letter, nil
		}
		if len(*message) == 0 {
			return nil, fmt.Errorf("%w: record %v needs %d bytes and the limit of topic %s is %d; raise its max.message.bytes",
				ErrTooLarge, getPosition(original), size, topic, limit)
		}
		availableBytes = len(*message) - (size - limit)
	}
}

// truncateMessage truncates valid UTF-8 to at most limit bytes, including
// truncationSuffix.
func truncateMessage(message string, limit int) string {
	switch {
	case len(message) <= limit:
		return message
	case limit < len(truncationSuffix):
		return ""
	}
	return strings.ToValidUTF8(message[:limit-len(truncationSuffix)], "") + truncationSuffix
}

// appendOriginalHeaders appends r's headers to headers, without the dead-letter headers.
func appendOriginalHeaders(headers []kgo.RecordHeader, r *kgo.Record) []kgo.RecordHeader {
	for _, header := range r.Headers {
		if !strings.HasPrefix(header.Key, springPrefix) && !strings.HasPrefix(header.Key, weirPrefix) {
			headers = append(headers, header)
		}
	}
	return headers
}

func getPosition(r *kgo.Record) record.Position {
	return record.Position{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}
}

// An Origin identifies the source record of a dead letter, and the consumer group
// that dead-lettered it.
type Origin struct {
	record.Position
	Group       string
	TimestampMs int64 // TimestampMs distinguishes the records of a recreated topic.
}

// FormatID returns a string that is unique to o. It is part of the stored formats.
func (o Origin) FormatID() string {
	id := o.AppendTo(make([]byte, 0, 128))
	id = strconv.AppendInt(append(id, ':'), o.TimestampMs, 10)
	return string(append(append(id, ':'), o.Group...))
}

// A Letter is a decoded record of a dead-letter topic.
type Letter struct {
	Record *kgo.Record
	Origin Origin
	Cause  Cause
	Key    []byte // Key is the original key; Record.Key may be a substitute for it.
}

// BuildReplayRecord returns the original record, addressed to topic. Its only added
// header is the idempotency key of a call whose outcome is unknown.
func (l Letter) BuildReplayRecord(topic string) *kgo.Record {
	headers := appendOriginalHeaders(nil, l.Record)
	if l.Cause.IdempotencyKey != "" {
		// The stage uses the last key of its group. Other groups' keys are retained.
		headers = slices.DeleteFunc(headers, func(header kgo.RecordHeader) bool {
			return header.Key == wire.IdempotencyKeyHeader && string(header.Value) == l.Cause.IdempotencyKey
		})
		headers = append(headers, kgo.RecordHeader{Key: wire.IdempotencyKeyHeader, Value: []byte(l.Cause.IdempotencyKey)})
	}
	return &kgo.Record{Topic: topic, Key: l.Key, Value: l.Record.Value, Headers: headers}
}

// ErrNotDeadLetter means that a record lacks the headers of a dead letter.
var ErrNotDeadLetter = errors.New("the record lacks the dead-letter headers")

// Parse decodes Weir's dead letters and spring-kafka's, which have no format
// header. Where spring-kafka has repeated a header, the last value is used.
func Parse(r *kgo.Record) (Letter, error) { return new(Parser).Parse(r) }

// A Parser decodes a sequence of dead letters. It allocates only the strings that differ
// from those of the previous dead letter.
type Parser struct {
	topic, group, class, message string
}

// Parse is the package's Parse function.
func (p *Parser) Parse(r *kgo.Record) (Letter, error) {
	var topic, partition, offset, timestamp, group, class, message, idempotencyKey []byte
	key, version := r.Key, []byte(formatVersion)
	for _, header := range r.Headers {
		switch header.Key {
		case headerFormat:
			version = header.Value
		case headerTopic:
			topic = header.Value
		case headerPartition:
			partition = header.Value
		case headerOffset:
			offset = header.Value
		case headerTimestamp:
			timestamp = header.Value
		case headerGroup:
			group = header.Value
		case headerClass:
			class = header.Value
		case headerMessage:
			message = header.Value
		case headerIdempotencyKey:
			idempotencyKey = header.Value
		case headerNullKey:
			key = nil
		}
	}
	if string(version) != formatVersion {
		return Letter{}, fmt.Errorf("the dead letter at %v has format %.20q, and this version reads %s; upgrade Weir",
			getPosition(r), string(version), formatVersion)
	}
	if len(topic) == 0 || len(partition) != 4 || len(offset) != 8 || len(timestamp) != 8 {
		return Letter{}, ErrNotDeadLetter
	}
	return Letter{
		Record: r,
		Key:    key,
		Origin: Origin{
			Group:       reuseString(&p.group, group),
			Position:    record.Position{Topic: reuseString(&p.topic, topic), Partition: int32(binary.BigEndian.Uint32(partition)), Offset: int64(binary.BigEndian.Uint64(offset))},
			TimestampMs: int64(binary.BigEndian.Uint64(timestamp)),
		},
		Cause: Cause{Class: reuseString(&p.class, class), Message: reuseString(&p.message, message), IdempotencyKey: string(idempotencyKey)},
	}, nil
}

// reuseString returns value as a string, and stores it in previous unless that equals it.
func reuseString(previous *string, value []byte) string {
	if *previous != string(value) {
		*previous = string(value)
	}
	return *previous
}
