package worker

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
)

// Func makes a Handler of a function that returns one result for each record.
//
// The types In and Out say how values are read and written:
//
//	[]byte, string   the value as it is
//	Record, Result   the whole record, and the whole result
//	any other type   JSON; a value that doesn't decode is rejected
//
// A tombstone arrives as nil. If In can't be nil, it is rejected.
//
// A nil []byte, pointer or interface returned for a tombstone writes a
// tombstone. For any other record it means no result, so that an accidental nil
// never deletes a key. To do that on purpose, return a Result with no Value.
func Func[In, Out any](f func(context.Context, In) (Out, error)) Handler {
	encode := newEncoder[Out]()
	return newDecodingHandler(f, func(out Out, tombstone bool) ([]Result, error) {
		return encode(nil, out, tombstone)
	})
}

// Many is Func for a function that returns any number of results for a record.
func Many[In, Out any](f func(context.Context, In) ([]Out, error)) Handler {
	encode := newEncoder[Out]()
	return newDecodingHandler(f, func(outputs []Out, tombstone bool) (results []Result, err error) {
		results = make([]Result, 0, len(outputs))
		for _, out := range outputs {
			if results, err = encode(results, out, tombstone); err != nil {
				return nil, err
			}
		}
		return results, nil
	})
}

// Consume is Func for a function that returns no result.
func Consume[In any](f func(context.Context, In) error) Handler {
	decode := newDecoder[In]()
	return HandlerFunc(func(ctx context.Context, record Record) ([]Result, error) {
		in, err := decode(record)
		if err != nil {
			return nil, err
		}
		return nil, f(ctx, in)
	})
}

// Batch is Func for a function that takes up to Config.Batch records at once,
// and returns one output for each, in the same order. A record that doesn't
// decode is rejected individually, and f gets the others.
func Batch[In, Out any](f func(context.Context, []In) ([]Out, error)) BatchHandler {
	return &batchFunc[In, Out]{f: f, decode: newDecoder[In](), encode: newEncoder[Out]()}
}

// WithIdempotencyPrefix returns r with an IdempotencyKey of prefix and then its
// offset. It is for code that calls a Handler itself; Run sets its own.
func (r Record) WithIdempotencyPrefix(prefix string) Record {
	r.idempotencyPrefix, r.replayedKey = prefix, ""
	return r
}

func newDecodingHandler[In, Output any](f func(context.Context, In) (Output, error), encodeOutput func(Output, bool) ([]Result, error)) HandlerFunc {
	decode := newDecoder[In]()
	return func(ctx context.Context, record Record) ([]Result, error) {
		in, err := decode(record)
		if err != nil {
			return nil, err
		}
		output, err := f(ctx, in)
		if err != nil {
			return nil, err
		}
		return encodeOutput(output, record.Value == nil)
	}
}

type batchFunc[In, Out any] struct {
	f      func(context.Context, []In) ([]Out, error)
	decode func(Record) (In, error)
	encode encoder[Out]
}

func (b *batchFunc[In, Out]) Handle(ctx context.Context, record Record) ([]Result, error) {
	replies, err := b.HandleBatch(ctx, []Record{record})
	if err != nil {
		return nil, err
	}
	return replies[0].Results, replies[0].Err
}

func (b *batchFunc[In, Out]) HandleBatch(ctx context.Context, records []Record) ([]Reply, error) {
	replies := make([]Reply, len(records))
	inputs := make([]In, 0, len(records))
	for i, record := range records {
		in, err := b.decode(record)
		if replies[i].Err = err; err == nil {
			inputs = append(inputs, in)
		}
	}
	if len(inputs) == 0 {
		return replies, nil
	}
	outputs, err := b.f(ctx, inputs)
	if err != nil {
		return nil, err
	}
	if len(outputs) != len(inputs) {
		return nil, fmt.Errorf("the batch function returned %d outputs for %d records; expected one for each record", len(outputs), len(inputs))
	}
	resultBuffer := make([]Result, len(records)) // resultBuffer is one allocation for the whole batch.
	for i := range replies {
		if reply := &replies[i]; reply.Err == nil {
			reply.Results, reply.Err = b.encode(resultBuffer[i:i:i+1], outputs[0], records[i].Value == nil)
			outputs = outputs[1:]
		}
	}
	return replies, nil
}

// newDecoder selects the codec once, to avoid a type switch for each record.
func newDecoder[In any]() func(Record) (In, error) {
	target := reflect.TypeFor[In]()
	nullable := isKind(target, reflect.Pointer, reflect.Interface, reflect.Map, reflect.Slice)
	errNull := Reject(fmt.Errorf("the value is null, which %s can't hold; take a pointer, []byte or worker.Record to handle tombstones", target))

	var decode any
	switch any((*In)(nil)).(type) {
	case *Record:
		decode = func(r Record) (Record, error) { return r, nil }
	case *[]byte:
		decode = func(r Record) ([]byte, error) { return r.Value, nil }
	case *string:
		decode = func(r Record) (string, error) {
			if r.Value == nil {
				return "", errNull
			}
			return string(r.Value), nil
		}
	default:
		decode = func(r Record) (in In, err error) {
			// Unmarshal would turn null into a zero value that looks like data.
			if r.Value == nil || string(bytes.TrimSpace(r.Value)) == "null" {
				if !nullable {
					err = errNull
				}
				return in, err
			}
			if err := json.Unmarshal(r.Value, &in); err != nil {
				return in, Reject(fmt.Errorf("the value is not JSON for %s: %w", target, err))
			}
			return in, nil
		}
	}
	return decode.(func(Record) (In, error))
}

// An encoder appends the result for out, if there is one. tombstone is whether
// the source record is a tombstone.
type encoder[Out any] = func(results []Result, out Out, tombstone bool) ([]Result, error)

func newEncoder[Out any]() encoder[Out] {
	var encode any
	switch any((*Out)(nil)).(type) {
	case *Result:
		encode = func(results []Result, out Result, _ bool) ([]Result, error) { return append(results, out), nil }
	case *[]byte:
		encode = appendValue
	case *string:
		encode = func(results []Result, out string, _ bool) ([]Result, error) {
			return append(results, Result{Value: []byte(out)}), nil
		}
	default:
		optional := isKind(reflect.TypeFor[Out](), reflect.Pointer, reflect.Interface)
		encode = func(results []Result, out Out, tombstone bool) ([]Result, error) {
			value, err := json.Marshal(&out)
			if err != nil {
				return nil, fmt.Errorf("cannot encode the result as JSON: %w", err)
			}
			if (optional || tombstone) && string(value) == "null" {
				value = nil
			}
			return appendValue(results, value, tombstone)
		}
	}
	return encode.(encoder[Out])
}

func appendValue(results []Result, value []byte, tombstone bool) ([]Result, error) {
	if value == nil && !tombstone {
		return results, nil
	}
	return append(results, Result{Value: value}), nil
}

func isKind(t reflect.Type, kinds ...reflect.Kind) bool { return slices.Contains(kinds, t.Kind()) }
