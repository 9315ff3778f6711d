package sink

import (
	"bytes"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/wire"
)

// SourceHeader names the record that a result came from, as topic:partition:offset.
const SourceHeader = "weir-source"

// valueHeaders and keyHeaders are the headers in which Spring, CloudEvents, Confluent
// and Apicurio serializers, and HTTP gateways, specify how to decode a value or a key.
var (
	valueHeaders = []string{
		"content-type", "contentType", "content-encoding", "content-length", "ce_dataschema", "ce_datacontenttype",
		"__TypeId__", "__ContentTypeId__", "__KeyTypeId__", "__value_schema_id",
		"apicurio.value.globalId", "apicurio.value.contentId", "apicurio.value.encoding", "apicurio.value.msgType",
	}
	keyHeaders = []string{
		"__Key_TypeId__", "__Key_ContentTypeId__", "__Key_KeyTypeId__", "__key_schema_id",
		"apicurio.key.globalId", "apicurio.key.contentId", "apicurio.key.encoding", "apicurio.key.msgType",
	}
)

// An Entry is a result, with the fields that it inherits from its source record.
type Entry struct {
	Key, Value []byte
	Headers    []kgo.RecordHeader

	Topic     string // Topic, Partition and Offset identify the source record.
	Partition int32
	Offset    int64
}

// NewEntry returns the Entry for one of from's results.
func NewEntry(topic string, partition int32, from *wire.Content, result *wire.Result) Entry {
	e := Entry{Key: result.Key, Value: result.Value, Headers: result.Headers, Topic: topic, Partition: partition, Offset: from.Offset}
	if result.NullKey {
		e.Key = nil
	} else if e.Key == nil {
		e.Key = from.Key
	}
	if e.Headers == nil {
		e.Headers = InheritHeaders(from, result)
	}
	return e
}

// InheritHeaders returns the headers of from that still apply to result: those
// that describe a key or value are dropped if result has a different one.
func InheritHeaders(from *wire.Content, result *wire.Result) []kgo.RecordHeader {
	isOutdated := func(h kgo.RecordHeader) bool {
		matches := func(name string) bool { return len(h.Key) == len(name) && strings.EqualFold(h.Key, name) }
		return slices.ContainsFunc(valueHeaders, matches) && !bytes.Equal(result.Value, from.Value) ||
			slices.ContainsFunc(keyHeaders, matches) && (result.NullKey || result.Key != nil && !bytes.Equal(result.Key, from.Key))
	}
	if !slices.ContainsFunc(from.Headers, isOutdated) {
		return from.Headers
	}
	return slices.DeleteFunc(slices.Clone(from.Headers), isOutdated)
}

// CheckEntry returns the approximate size of e's record, and an error if the topic named
// sink would refuse it.
func (w *Writer) CheckEntry(sink string, e *Entry) (int, error) {
	// recordOverhead and headerOverhead are upper bounds on the bytes of the batch header,
	// the length fields and SourceHeader.
	const recordOverhead, headerOverhead = 160, 10
	size := recordOverhead + len(e.Key) + len(e.Value) + len(e.Topic)
	for _, h := range e.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	if size <= w.MaxMessageBytes(sink) && (e.Key != nil || !w.IsCompacted(sink)) {
		return size, nil
	}
	return size, w.Check((&Builder{Routes: Routes{Default: sink}}).Build(e))
}

// A Builder makes the Kafka records of a write batch, and reuses their memory for the next
// batch.
type Builder struct {
	Routes Routes

	records Slab[kgo.Record]
	headers Slab[kgo.RecordHeader]
	text    Slab[byte]
}

// Build returns e's record, which is valid until Reset.
func (b *Builder) Build(e *Entry) *kgo.Record {
	const maxNumberBytes = 32
	position := record.Position{Topic: e.Topic, Partition: e.Partition, Offset: e.Offset}
	source := position.AppendTo(b.text.Allocate(len(e.Topic) + maxNumberBytes)[:0])

	headers := b.headers.Allocate(len(e.Headers) + 1)[:0]
	for _, h := range e.Headers {
		if h.Key != SourceHeader && h.Key != wire.IdempotencyKeyHeader { // These headers refer to the source record.
			headers = append(headers, h)
		}
	}

	kafkaRecord := &b.records.Allocate(1)[0]
	kafkaRecord.Topic, kafkaRecord.Key, kafkaRecord.Value = b.Routes.GetTopic(e.Topic), e.Key, e.Value
	kafkaRecord.Headers = append(headers, kgo.RecordHeader{Key: SourceHeader, Value: source})
	return kafkaRecord
}

// Reset invalidates all built records, so that their memory can be reused.
func (b *Builder) Reset() {
	clear(b.records)
	clear(b.headers)
	b.records.Reset()
	b.headers.Reset()
	b.text.Reset()
}
