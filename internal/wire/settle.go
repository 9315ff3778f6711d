package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/weirbridge/weir/internal/wire/weirpb"
)

// MaxSettleItems bounds the ids, outcomes, results, headers and samples in one Settle.
// Each uses far more memory when decoded than when encoded.
const MaxSettleItems = 500_000

const (
	tagOutcomes = 1<<3 | bytesType

	tagOutcomeID       = 1<<3 | varintType
	tagKind            = 2<<3 | varintType
	tagError           = 3<<3 | bytesType
	tagRetryAfter      = 4<<3 | varintType
	tagWholeBatch      = 5<<3 | varintType
	tagResults         = 6<<3 | bytesType
	tagTooLarge        = 7<<3 | varintType
	tagOutcomeUnknown  = 8<<3 | varintType
	tagConflict        = 9<<3 | varintType
	tagResultRefused   = 10<<3 | varintType
	tagRejectionStreak = 11<<3 | varintType
	tagHandlerCrashed  = 12<<3 | varintType

	tagResultKey     = 1<<3 | bytesType
	tagNullKey       = 2<<3 | varintType
	tagResultValue   = 3<<3 | bytesType
	tagResultHeaders = 4<<3 | bytesType
	tagNoHeaders     = 5<<3 | varintType
)

// A Result is a handler's output for a record. A nil Key or Headers inherits the source
// record's.
type Result struct {
	Value   []byte
	Key     []byte
	NullKey bool
	Headers []kgo.RecordHeader
}

// AppendDone appends a KIND_DONE outcome with results to an encoded Settle. items is the
// number of items that it adds towards MaxSettleItems.
func AppendDone(settle []byte, id uint64, results []Result) (_ []byte, items int) {
	size := 1 + protowire.SizeVarint(id) + 2
	for i := range results {
		size += 1 + protowire.SizeBytes(results[i].size())
		items += 1 + len(results[i].Headers)
	}
	settle = binary.AppendUvarint(append(settle, tagOutcomes), uint64(size))
	settle = protowire.AppendVarint(append(settle, tagOutcomeID), id)
	settle = appendVarintField(settle, tagKind, uint64(weirpb.Outcome_KIND_DONE))
	for i := range results {
		r := &results[i]
		settle = binary.AppendUvarint(append(settle, tagResults), uint64(r.size()))
		settle = appendBytesField(settle, tagResultKey, r.Key)
		settle = appendVarintField(settle, tagNullKey, protowire.EncodeBool(r.NullKey))
		settle = appendBytesField(settle, tagResultValue, r.Value)
		settle = appendHeaders(settle, tagResultHeaders, r.Headers)
		settle = appendVarintField(settle, tagNoHeaders, protowire.EncodeBool(r.hasEmptyHeaders()))
	}
	return settle, 1 + items
}

func (r *Result) hasEmptyHeaders() bool { return r.Headers != nil && len(r.Headers) == 0 }

func (r *Result) size() int {
	flags := int(protowire.EncodeBool(r.NullKey) + protowire.EncodeBool(r.hasEmptyHeaders()))
	return sizeBytesField(r.Key) + sizeBytesField(r.Value) + sizeHeaders(r.Headers) + 2*flags
}

// A Settle is a validated weir.v1.Settle. Outcomes decodes its outcomes lazily.
type Settle struct {
	Done    []uint64
	Started []uint64
	Recall  bool
	Vitals  *weirpb.Vitals

	encoded []byte
}

// An Outcome is a decoded weir.v1.Outcome. Its slices alias the Settle's bytes.
type Outcome struct {
	ID                       uint64
	Kind                     weirpb.Outcome_Kind
	Error                    []byte
	RetryAfterMs             uint32
	RejectionStreak          uint32
	WholeBatch, TooLarge     bool
	OutcomeUnknown, Conflict bool
	ResultRefused            bool
	HandlerCrashed           bool
	// Results is the input for ParseResults, or nil if there are no results. Items is the
	// number of results plus their headers.
	Results []byte
	Items   int
}

var errMalformedSettle = errors.New("the request is not a weir.v1.Settle")

// ParseSettle validates a Settle, including MaxSettleItems. The result aliases data.
func ParseSettle(data []byte) (Settle, error) {
	var otherFields []byte // otherFields holds every field except outcomes.
	items := 0
	f := fieldReader{remaining: data}
	for field := f.remaining; f.next(); field = f.remaining {
		if !f.hasTag(tagOutcomes) {
			otherFields = append(otherFields, field[:len(field)-len(f.remaining)]...)
			items += countRepeatedElements(&f)
			continue
		}
		o, ok := parseOutcome(f.bytes)
		if f.failed = !ok; ok && (o.Kind < weirpb.Outcome_KIND_DONE || o.Kind > weirpb.Outcome_KIND_RETURNED) {
			return Settle{}, fmt.Errorf("the outcome for id %d has unknown kind %d; nothing was settled", o.ID, o.Kind)
		}
		items += 1 + o.Items
	}
	if items > MaxSettleItems {
		return Settle{}, fmt.Errorf("a Settle may hold at most %d ids, outcomes, results and headers; got %d", MaxSettleItems, items)
	}
	var others weirpb.Settle
	if f.failed || (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(otherFields, &others) != nil {
		return Settle{}, errMalformedSettle
	}
	return Settle{Done: others.Done, Started: others.Started, Recall: others.Recall, Vitals: others.Vitals, encoded: data}, nil
}

// countRepeatedElements counts the ids or samples in one of a Settle's other fields.
func countRepeatedElements(f *fieldReader) (count int) {
	const done, started, vitals, callMicros = 2, 5, 4, 4
	countElements := func(f *fieldReader) (count int) {
		if byte(f.tag&7) != bytesType {
			return 1
		}
		for _, b := range f.bytes {
			count += int(^b >> 7) // Only the last byte of a varint has a clear high bit.
		}
		return count
	}
	if f.tag>>3 == done || f.tag>>3 == started {
		return countElements(f)
	}
	for inner := (fieldReader{remaining: f.bytes}); f.hasTag(vitals<<3|bytesType) && inner.next(); {
		if inner.tag>>3 == callMicros {
			count += countElements(&inner)
		}
	}
	return count
}

// Outcomes iterates over the outcomes field, which excludes the IDs in Done.
func (s Settle) Outcomes() iter.Seq[Outcome] {
	return func(yield func(Outcome) bool) {
		for f := (fieldReader{remaining: s.encoded}); f.next(); {
			if f.hasTag(tagOutcomes) {
				if o, _ := parseOutcome(f.bytes); !yield(o) {
					return
				}
			}
		}
	}
}

func parseOutcome(encoded []byte) (o Outcome, ok bool) {
	f := fieldReader{remaining: encoded}
	for f.next() {
		switch f.tag {
		case uint64(tagOutcomeID):
			o.ID = f.varint
		case uint64(tagKind):
			o.Kind = weirpb.Outcome_Kind(f.varint)
		case uint64(tagError):
			o.Error = f.bytes
		case uint64(tagRetryAfter):
			o.RetryAfterMs = uint32(f.varint)
		case uint64(tagWholeBatch):
			o.WholeBatch = f.varint != 0
		case uint64(tagTooLarge):
			o.TooLarge = f.varint != 0
		case uint64(tagOutcomeUnknown):
			o.OutcomeUnknown = f.varint != 0
		case uint64(tagConflict):
			o.Conflict = f.varint != 0
		case uint64(tagResultRefused):
			o.ResultRefused = f.varint != 0
		case uint64(tagRejectionStreak):
			o.RejectionStreak = uint32(f.varint)
		case uint64(tagHandlerCrashed):
			o.HandlerCrashed = f.varint != 0
		case uint64(tagResults):
			headers, ok := validateResult(f.bytes)
			o.Results, o.Items, f.failed = encoded, o.Items+1+headers, !ok
		}
	}
	return o, !f.failed
}

func validateResult(encoded []byte) (headers int, ok bool) {
	f := fieldReader{remaining: encoded}
	for f.next() {
		if f.hasTag(tagResultHeaders) {
			header := fieldReader{remaining: f.bytes}
			for header.next() {
			}
			headers, f.failed = headers+1, header.failed
		}
	}
	return headers, !f.failed
}

// ParseResults yields an Outcome's Results, which point into its bytes.
func ParseResults(encoded []byte) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		for f := (fieldReader{remaining: encoded}); f.next(); {
			if f.hasTag(tagResults) && !yield(parseResult(f.bytes)) {
				return
			}
		}
	}
}

func parseResult(encoded []byte) (r Result) {
	for f := (fieldReader{remaining: encoded}); f.next(); {
		switch f.tag {
		case uint64(tagResultKey):
			r.Key = f.bytes
		case uint64(tagNullKey):
			r.NullKey = f.varint != 0
		case uint64(tagResultValue):
			r.Value = f.bytes
		case uint64(tagResultHeaders):
			header, _ := parseHeader(f.bytes)
			r.Headers = append(r.Headers, header)
		case uint64(tagNoHeaders):
			if f.varint != 0 && r.Headers == nil {
				r.Headers = []kgo.RecordHeader{}
			}
		}
	}
	return r
}
