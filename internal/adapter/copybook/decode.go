package copybook

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// maxQuotedBytes is how much of an invalid field an error shows.
const maxQuotedBytes = 32

// errInvalidView is the error for a view that will be null. It costs no allocation.
var errInvalidView = errors.New("invalid view")

// A decoder holds the state of one call to Decode. It writes a comma after every JSON value.
type decoder struct {
	*Layout
	record, output []byte
	offset         int
	counts         []int
	// isProbing is set while a view is tested. Text with control characters is then invalid.
	isProbing bool
}

type decodeBuffers struct {
	output []byte
	counts []int
}

var decodeBufferPool = sync.Pool{New: func() any { return new(decodeBuffers) }}

// Decode returns the JSON object for record. It ignores trailing spaces and low-values, and one line ending.
func (l *Layout) Decode(record []byte) ([]byte, error) {
	buffers := decodeBufferPool.Get().(*decodeBuffers)
	defer decodeBufferPool.Put(buffers)
	buffers.counts = slices.Grow(buffers.counts[:0], l.counterCount+1)[:l.counterCount+1]
	clear(buffers.counts)
	d := decoder{Layout: l, record: record, output: buffers.output[:0], counts: buffers.counts}
	if !l.IsVariable() && len(record) < l.root.size {
		return nil, d.newSizeError(l.root.size)
	}
	if err := d.decodeOccurrence(l.root); err != nil {
		return nil, err
	}
	excess := TrimLineEnd(record[d.offset:])
	// A record of the maximum size has arbitrary bytes in its unused occurrences.
	hasUnusedOccurrences := l.endsWithOnlyVariableArray && (len(record) == l.root.size || d.offset+len(excess) == l.root.size)
	if !hasUnusedOccurrences && len(l.charset.trimPadding(excess)) > 0 {
		return nil, d.newSizeError(d.offset)
	}
	buffers.output = d.output
	return bytes.Clone(d.output[:len(d.output)-1]), nil
}

// TrimLineEnd removes one LF or CRLF from the end of data.
func TrimLineEnd(data []byte) []byte {
	if line, found := bytes.CutSuffix(data, []byte("\n")); found {
		return bytes.TrimSuffix(line, []byte("\r"))
	}
	return data
}

func (d *decoder) newSizeError(expected int) error {
	return fmt.Errorf("the record has %d bytes, and the copybook describes %d", len(d.record), expected)
}

// closeBracket replaces the last value's comma, if there is one, with bracket.
func (d *decoder) closeBracket(bracket byte) {
	if last := len(d.output) - 1; d.output[last] == ',' {
		d.output = d.output[:last]
	}
	d.output = append(d.output, bracket, ',')
}

// decodeFields decodes fields as members of object.
func (d *decoder) decodeFields(fields []*field, object *field) (err error) {
	for _, f := range fields {
		d.offset += f.slackSize
		switch {
		case f.views != nil:
			err = d.decodeViews(f, object)
		case !d.tryDecodeScalar(f):
			err = d.decodeField(f, object)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// tryDecodeScalar is the fast path of decodeField, for a named elementary field with valid bytes.
// If it reports false, it has not changed d.
func (d *decoder) tryDecodeScalar(f *field) bool {
	end := d.offset + f.size
	if f.kind == groupKind || f.isArray || f.key == "" || f.counterIndex > 0 || end > len(d.record) {
		return false
	}
	var isValid bool
	output := d.output
	output = append(output, f.key...)
	if data := d.record[d.offset:end]; f.kind == textKind {
		output, isValid = d.appendTextJSON(output, f, data, !d.isProbing)
	} else {
		output, isValid = d.appendNumberJSON(output, f, data)
	}
	if isValid {
		output = append(output, ',')
		d.output, d.offset = output, end
	}
	return isValid
}

func (d *decoder) decodeField(f, object *field) (err error) {
	start := len(d.output)
	d.output = append(d.output, f.key...)
	switch {
	case f.key == "" && f.kind == groupKind && !f.isArray:
		return d.decodeFields(f.fields, object)
	case f.isArray:
		err = d.decodeArray(f)
	default:
		err = d.decodeOccurrence(f)
	}
	if err != nil && !d.isProbing {
		return prefixPath(f.name, err)
	}
	if f.key == "" {
		d.output = d.output[:start]
	}
	return err
}

func (d *decoder) decodeArray(f *field) error {
	count := f.maxOccurs
	if f.counter != nil {
		if count = d.counts[f.counter.counterIndex]; count < f.minOccurs || count > f.maxOccurs {
			return f.newCountError(count)
		}
	}
	d.output = append(d.output, '[')
	for i := range count {
		if err := d.decodeOccurrence(f); err != nil {
			return prefixPath(fmt.Sprintf("[%d]", i), err)
		}
	}
	d.closeBracket(']')
	return nil
}

func (d *decoder) decodeOccurrence(f *field) error {
	if f.kind == groupKind {
		d.output = append(d.output, '{')
		err := d.decodeFields(f.fields, f)
		d.closeBracket('}')
		return err
	}
	if d.offset += f.size; d.offset > len(d.record) {
		return fmt.Errorf("the record has %d bytes, and the field ends at %d", len(d.record), d.offset)
	}
	data := d.record[d.offset-f.size : d.offset]
	var output []byte
	var isValid bool
	switch {
	case f.key == "":
		return nil
	case f.kind == textKind:
		output, isValid = d.appendTextJSON(d.output, f, data, !d.isProbing)
	default:
		output, isValid = d.appendNumberJSON(d.output, f, data)
	}
	switch {
	case isValid:
		d.output = append(output, ',')
	case d.isProbing:
		return errInvalidView
	case d.options.NullInvalid:
		d.output = append(d.output, "null,"...)
	default:
		return fmt.Errorf("the bytes at offset %d, X'%X', are invalid for the field at line %d in --charset %s", d.offset-f.size, data[:min(f.size, maxQuotedBytes)], f.line, d.charset.name)
	}
	if f.counterIndex > 0 {
		d.counts[f.counterIndex] = d.readCount(f, data)
	}
	return nil
}

// decodeViews decodes base and each redefinition of it. An invalid view is null, but if all are
// invalid, base is decoded like any other field.
func (d *decoder) decodeViews(base, object *field) error {
	offset, start, wasProbing := d.offset, len(d.output), d.isProbing
	if offset+base.areaSize > len(d.record) {
		return d.newSizeError(offset + base.areaSize)
	}
	hasValidView := false
	for _, view := range base.views {
		if !view.hasMembers() {
			continue
		}
		viewStart := len(d.output)
		d.offset, d.isProbing = offset, true
		if d.decodeField(view, object) == nil {
			hasValidView = true
		} else {
			d.output = appendNulls(d.output[:viewStart], object, view.firstMember, view.endMember)
		}
	}
	// An unnamed base is a view that any bytes satisfy.
	if d.isProbing = wasProbing; !hasValidView && base.hasMembers() {
		if wasProbing {
			return errInvalidView
		}
		d.offset, d.output = offset, d.output[:start]
		if err := d.decodeField(base, object); err != nil {
			return err
		}
		d.output = appendNulls(d.output, object, base.endMember, base.views[len(base.views)-1].endMember)
	}
	d.offset = offset + base.areaSize
	return nil
}

func appendNulls(output []byte, object *field, firstMember, endMember int) []byte {
	for _, member := range object.members[firstMember:endMember] {
		output = append(append(output, member.key...), "null,"...)
	}
	return output
}
