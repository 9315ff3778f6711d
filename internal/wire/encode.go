package wire

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protowire"
)

// These constants are the tags of weir.proto. Each is one byte: the field's number, then
// its type.
const (
	varintType, bytesType = byte(protowire.VarintType), byte(protowire.BytesType)

	tagSources      = 1<<3 | bytesType
	tagRecords      = 2<<3 | bytesType
	tagAlone        = 3<<3 | varintType
	tagOvertaken    = 4<<3 | varintType
	tagReportStarts = 5<<3 | varintType

	tagTopic     = 1<<3 | bytesType
	tagPartition = 2<<3 | varintType
	tagPrefix    = 3<<3 | bytesType

	tagID             = 1<<3 | varintType
	tagAfter          = 2<<3 | varintType
	tagSource         = 3<<3 | varintType
	tagRetries        = 4<<3 | varintType
	tagOffset         = 5<<3 | varintType
	tagTimestamp      = 6<<3 | varintType
	tagKey            = 7<<3 | bytesType
	tagValue          = 8<<3 | bytesType
	tagHeaders        = 9<<3 | bytesType
	tagLogAppendTime  = 10<<3 | varintType
	tagIdempotencyKey = 11<<3 | bytesType

	tagHeaderName  = 1<<3 | bytesType
	tagHeaderValue = 2<<3 | bytesType
)

// A Source is a partition that records come from.
type Source struct {
	Topic             string
	Partition         int32
	IdempotencyPrefix string
}

// Content is the part of a record that is the same in every delivery.
type Content struct {
	Offset        int64
	TimestampMs   int64
	LogAppendTime bool
	Key, Value    []byte
	Headers       []kgo.RecordHeader
	// IdempotencyKey, if not empty, replaces the key that is derived from Offset.
	IdempotencyKey string
}

// AppendBody encodes c as the fields of a Record, for AppendRecord and ParseBody.
func (c *Content) AppendBody(b []byte) []byte {
	b = appendVarintField(b, tagOffset, uint64(c.Offset))
	b = appendVarintField(b, tagTimestamp, uint64(c.TimestampMs))
	b = appendBytesField(b, tagKey, c.Key)
	b = appendBytesField(b, tagValue, c.Value)
	b = appendHeaders(b, tagHeaders, c.Headers)
	if c.IdempotencyKey != "" {
		b = protowire.AppendString(append(b, tagIdempotencyKey), c.IdempotencyKey)
	}
	return appendVarintField(b, tagLogAppendTime, protowire.EncodeBool(c.LogAppendTime))
}

// AppendSource appends s to the sources field of an encoded Delivery.
func AppendSource(delivery []byte, s Source) []byte {
	var partition [1 + binary.MaxVarintLen64]byte
	number := appendVarintField(partition[:0], tagPartition, uint64(s.Partition))
	size := 2 + protowire.SizeBytes(len(s.Topic)) + protowire.SizeBytes(len(s.IdempotencyPrefix)) + len(number)
	delivery = binary.AppendUvarint(append(delivery, tagSources), uint64(size))
	delivery = protowire.AppendString(append(delivery, tagTopic), s.Topic)
	delivery = append(delivery, number...)
	return protowire.AppendString(append(delivery, tagPrefix), s.IdempotencyPrefix)
}

// AppendAlone sets the alone field of an encoded Delivery.
func AppendAlone(delivery []byte) []byte { return appendVarintField(delivery, tagAlone, 1) }

// AppendOvertaken sets the overtaken field of an encoded Delivery.
func AppendOvertaken(delivery []byte) []byte { return appendVarintField(delivery, tagOvertaken, 1) }

// AppendReportStarts sets the report_starts field of an encoded Delivery.
func AppendReportStarts(delivery []byte) []byte {
	return appendVarintField(delivery, tagReportStarts, 1)
}

// An Envelope is the part of a record that belongs to one delivery.
type Envelope struct {
	ID, After       uint64
	Source, Retries uint32
}

// AppendRecord appends a record to the records field of an encoded Delivery.
func AppendRecord(delivery []byte, e Envelope, body []byte) []byte {
	var scratch [4 * (1 + binary.MaxVarintLen64)]byte
	envelope := appendVarintField(scratch[:0], tagID, e.ID)
	envelope = appendVarintField(envelope, tagAfter, e.After)
	envelope = appendVarintField(envelope, tagSource, uint64(e.Source))
	envelope = appendVarintField(envelope, tagRetries, uint64(e.Retries))
	delivery = binary.AppendUvarint(append(delivery, tagRecords), uint64(len(envelope)+len(body)))
	return append(append(delivery, envelope...), body...)
}

func appendVarintField(b []byte, tag byte, n uint64) []byte {
	if n == 0 {
		return b
	}
	return protowire.AppendVarint(append(b, tag), n)
}

func appendBytesField(b []byte, tag byte, value []byte) []byte {
	if value == nil {
		return b
	}
	return protowire.AppendBytes(append(b, tag), value)
}

func appendHeaders(b []byte, tag byte, headers []kgo.RecordHeader) []byte {
	for _, h := range headers {
		b = binary.AppendUvarint(append(b, tag), uint64(sizeHeader(h)))
		b = protowire.AppendString(append(b, tagHeaderName), h.Key)
		b = appendBytesField(b, tagHeaderValue, h.Value)
	}
	return b
}

func sizeHeaders(headers []kgo.RecordHeader) (size int) {
	for _, h := range headers {
		size += 1 + protowire.SizeBytes(sizeHeader(h))
	}
	return size
}

func sizeBytesField(value []byte) int {
	if value == nil {
		return 0
	}
	return 1 + protowire.SizeBytes(len(value))
}

func sizeHeader(h kgo.RecordHeader) int {
	return 1 + protowire.SizeBytes(len(h.Key)) + sizeBytesField(h.Value)
}
