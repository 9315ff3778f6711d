package wire

import (
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protowire"
)

var errMalformedDelivery = errors.New("the message is not a valid weir.v1.Delivery")

// A Delivery is one decoded payload. Its records point into the payload's bytes.
type Delivery struct {
	Sources      []Source
	Records      []Record
	Alone        bool
	Overtaken    bool
	ReportStarts bool
}

// A Record is one record of a Delivery.
type Record struct {
	Envelope
	Content
}

// A Decoder decodes one connection's deliveries. The zero value is ready.
type Decoder struct {
	// sourceCache avoids allocating the same strings for every delivery.
	sourceCache map[string]Source
}

const maxCachedSources = 4096

// Decode parses a Delivery. It must have 1 to MaxBatch records, each with a valid source
// index.
func (d *Decoder) Decode(payload []byte) (Delivery, error) {
	count := 0
	for f := (fieldReader{remaining: payload}); f.next(); {
		if f.hasTag(tagRecords) {
			count++
		}
	}
	if count == 0 || count > MaxBatch {
		return Delivery{}, errMalformedDelivery
	}

	delivery := Delivery{Records: newRecords(count)}
	f := fieldReader{remaining: payload}
	for f.next() {
		switch {
		case f.hasTag(tagAlone):
			delivery.Alone = f.varint != 0
		case f.hasTag(tagOvertaken):
			delivery.Overtaken = f.varint != 0
		case f.hasTag(tagReportStarts):
			delivery.ReportStarts = f.varint != 0
		case f.hasTag(tagSources):
			source, ok := d.decodeSource(f.bytes)
			f.failed = !ok
			delivery.Sources = append(delivery.Sources, source)
		case f.hasTag(tagRecords):
			delivery.Records = delivery.Records[:len(delivery.Records)+1]
			f.failed = !delivery.Records[len(delivery.Records)-1].parse(f.bytes)
		}
	}
	for i := range delivery.Records {
		f.failed = f.failed || int(delivery.Records[i].Source) >= len(delivery.Sources)
	}
	if f.failed {
		return Delivery{}, errMalformedDelivery
	}
	return delivery, nil
}

// recordSlicePool reuses the Records slices of large deliveries, whose many pointers make
// them costly to garbage-collect.
var recordSlicePool sync.Pool

const minPooledRecords = 16

func newRecords(count int) []Record {
	if count >= minPooledRecords {
		if pooled, ok := recordSlicePool.Get().(*[]Record); ok && cap(*pooled) >= count && cap(*pooled) <= 4*count {
			return *pooled
		}
	}
	return make([]Record, 0, count)
}

// RecycleRecords returns a Delivery's Records slice to the pool. The keys, values and headers
// that it references are not modified.
func RecycleRecords(records []Record) {
	if cap(records) >= minPooledRecords {
		clear(records)
		pooled := records[:0]
		recordSlicePool.Put(&pooled)
	}
}

func (d *Decoder) decodeSource(encoded []byte) (Source, bool) {
	s, cached := d.sourceCache[string(encoded)]
	if cached {
		return s, true
	}
	f := fieldReader{remaining: encoded}
	for f.next() {
		switch f.tag {
		case uint64(tagTopic):
			s.Topic = string(f.bytes)
		case uint64(tagPartition):
			s.Partition = int32(f.varint)
		case uint64(tagPrefix):
			s.IdempotencyPrefix = string(f.bytes)
		}
	}
	if f.failed {
		return s, false
	}
	if d.sourceCache == nil || len(d.sourceCache) >= maxCachedSources {
		d.sourceCache = map[string]Source{}
	}
	d.sourceCache[string(encoded)] = s
	return s, true
}

// ParseBody decodes the output of Content.AppendBody, without copying.
func ParseBody(body []byte) Content {
	var r Record
	r.parse(body)
	return r.Content
}

func (r *Record) parse(encoded []byte) bool {
	f := fieldReader{remaining: encoded}
	for f.next() {
		switch f.tag {
		case uint64(tagID):
			r.ID = f.varint
		case uint64(tagAfter):
			r.After = f.varint
		case uint64(tagSource):
			r.Source = uint32(f.varint)
		case uint64(tagRetries):
			r.Retries = uint32(f.varint)
		case uint64(tagOffset):
			r.Offset = int64(f.varint)
		case uint64(tagTimestamp):
			r.TimestampMs = int64(f.varint)
		case uint64(tagKey):
			r.Key = f.bytes
		case uint64(tagValue):
			r.Value = f.bytes
		case uint64(tagHeaders):
			header, ok := parseHeader(f.bytes)
			f.failed = !ok
			r.Headers = append(r.Headers, header)
		case uint64(tagLogAppendTime):
			r.LogAppendTime = f.varint != 0
		case uint64(tagIdempotencyKey):
			r.IdempotencyKey = string(f.bytes)
		}
	}
	// Clip the capacity, so that a handler's append allocates a new array.
	r.Headers = slices.Clip(r.Headers)
	return !f.failed
}

func parseHeader(encoded []byte) (h kgo.RecordHeader, ok bool) {
	f := fieldReader{remaining: encoded}
	for f.next() {
		switch f.tag {
		case uint64(tagHeaderName):
			h.Key = string(f.bytes)
		case uint64(tagHeaderValue):
			h.Value = f.bytes
		}
	}
	return h, !f.failed
}

// fieldReader iterates over the fields of a protobuf message.
type fieldReader struct {
	remaining []byte
	failed    bool

	tag    uint64
	varint uint64
	bytes  []byte
}

func (f *fieldReader) hasTag(tag byte) bool { return f.tag == uint64(tag) }

func (f *fieldReader) next() bool {
	if f.failed || len(f.remaining) == 0 {
		return false
	}
	n := 1
	if f.tag = uint64(f.remaining[0]); f.tag >= 0x80 {
		f.tag, n = protowire.ConsumeVarint(f.remaining)
	}
	if n > 0 {
		f.remaining = f.remaining[n:]
		switch number, kind := protowire.DecodeTag(f.tag); kind {
		case protowire.VarintType:
			f.varint, n = protowire.ConsumeVarint(f.remaining)
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(f.remaining)
			f.bytes = slices.Clip(f.bytes)
		default:
			n = protowire.ConsumeFieldValue(number, kind, f.remaining)
		}
	}
	if f.failed = n < 0; f.failed {
		return false
	}
	f.remaining = f.remaining[n:]
	return true
}
