package copybook

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
)

var errMissing = errors.New("the field is missing or null, and has no VALUE; --copybook-fill-missing sends spaces or zero")

// An encoder holds the state of one call to Encode. Its methods take nil for a missing value.
type encoder struct {
	*Layout
	output   []byte
	counters []counterState
	// values is a stack of the member values of the open objects.
	values [][]byte
}

type counterState struct {
	offset, count int
	isSet         bool
}

// Encode returns the record for a JSON object. It never truncates or rounds a value.
func (l *Layout) Encode(document []byte) ([]byte, error) {
	if !json.Valid(document) {
		return nil, fmt.Errorf("invalid JSON: %w", json.Unmarshal(document, new(json.RawMessage)))
	}
	if document = skipSeparators(document); document[0] != '{' {
		return nil, errors.New("expected a JSON object")
	}
	e := encoder{Layout: l, output: make([]byte, 0, min(l.root.size, 4096+len(document))), values: make([][]byte, 0, len(l.root.members)+8)}
	if l.counterCount > 0 {
		e.counters = make([]counterState, l.counterCount+1)
	}
	if err := e.encodeObject(l.root, document); err != nil {
		return nil, err
	}
	return e.output, nil
}

// Pad appends spaces to record, up to size bytes.
func (l *Layout) Pad(record []byte, size int) []byte {
	return appendRepeated(slices.Clip(record), l.charset.space, max(0, size-len(record)))
}

func (e *encoder) encodeObject(group *field, object []byte) error {
	start := len(e.values)
	e.values = append(e.values, make([][]byte, len(group.members))...)
	values := e.values[start:]
	if !isAbsent(object) {
		if err := splitObject(group, object, values); err != nil {
			return err
		}
	}
	err := e.encodeFields(group.fields, values)
	e.values = e.values[:start]
	return err
}

// splitObject stores the value of each of group's members in values.
func splitObject(group *field, object []byte, values [][]byte) error {
	if object[0] != '{' {
		return errors.New("expected an object")
	}
	index := 0
	for key, rest := cutValue(object[1:]); key != nil; key, rest = cutValue(rest) {
		name := unquoteString(key)
		if index == len(values) || group.members[index].name != string(name) {
			var exists bool
			if index, exists = group.memberIndexes[string(name)]; !exists {
				return fmt.Errorf("the copybook has no field %.64q at this level", name)
			}
		}
		if values[index] != nil {
			return prefixPath(string(name), errors.New("the key is repeated"))
		}
		values[index], rest = cutValue(rest)
		index++
	}
	return nil
}

// encodeFields encodes fields from values, which are those of the enclosing object.
func (e *encoder) encodeFields(fields []*field, values [][]byte) (err error) {
	for _, f := range fields {
		if f.slackSize > 0 {
			e.output = appendRepeated(e.output, 0, f.slackSize)
		}
		if f.views != nil {
			err = e.encodeViews(f, values)
		} else {
			err = e.encodeField(f, values)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *encoder) encodeField(f *field, values [][]byte) (err error) {
	var value []byte
	if f.key != "" {
		value = values[f.firstMember]
	}
	switch {
	case f.isArray:
		err = e.encodeArray(f, value)
	case f.key == "" && f.kind == groupKind:
		err = e.encodeFields(f.fields, values)
	case f.counterIndex > 0:
		err = e.encodeCounter(f, value)
	default:
		err = e.encodeOccurrence(f, value)
	}
	if err != nil {
		return prefixPath(f.name, err)
	}
	return nil
}

func (e *encoder) encodeOccurrence(f *field, value []byte) (err error) {
	switch {
	case f.kind == groupKind:
		return e.encodeObject(f, value)
	case isAbsent(value):
		if f.key != "" && !f.hasValue && !e.options.FillMissing {
			return errMissing
		}
		e.output = append(e.output, f.initialValue...)
	case f.kind == textKind && value[0] != '"':
		return fmt.Errorf("expected a string for PIC %s", f.picture)
	case f.kind == textKind:
		e.output, err = e.appendText(e.output, f, unquoteString(value))
	case value[0] == '"':
		e.output, err = e.appendNumber(e.output, f, unquoteString(value))
	default:
		e.output, err = e.appendNumber(e.output, f, value)
	}
	return err
}

// encodeCounter encodes a field that DEPENDING ON names. If it is missing, encodeArray sets it.
func (e *encoder) encodeCounter(f *field, value []byte) error {
	state := &e.counters[f.counterIndex]
	*state = counterState{offset: len(e.output), isSet: !isAbsent(value)}
	if !state.isSet {
		e.output = append(e.output, f.initialValue...)
		return nil
	}
	if err := e.encodeOccurrence(f, value); err != nil {
		return err
	}
	state.count = e.readCount(f, e.output[state.offset:])
	return nil
}

// readCount returns the value of a counter, or -1 if it is not an int.
func (l *Layout) readCount(f *field, data []byte) int {
	text, _ := l.appendNumberJSON(make([]byte, 0, 24), f, data)
	count, err := strconv.Atoi(string(text))
	if err != nil {
		return -1
	}
	return count
}

func (e *encoder) encodeArray(f *field, array []byte) error {
	count := 0
	if !isAbsent(array) {
		if array[0] != '[' {
			return errors.New("expected an array")
		}
		for element, rest := cutValue(array[1:]); element != nil; element, rest = cutValue(rest) {
			if count == f.maxOccurs {
				return fmt.Errorf("the array has more than the %d elements of OCCURS", f.maxOccurs)
			}
			if err := e.encodeOccurrence(f, element); err != nil {
				return prefixPath(fmt.Sprintf("[%d]", count), err)
			}
			count++
		}
	}
	expectedCount := max(count, f.minOccurs)
	if f.counter != nil {
		state := &e.counters[f.counter.counterIndex]
		switch {
		case !state.isSet && isAbsent(array) && f.key != "" && !e.options.FillMissing:
			return errMissing
		case !state.isSet:
			encoded, err := e.appendNumber(nil, f.counter, []byte(strconv.Itoa(expectedCount)))
			if err != nil {
				return fmt.Errorf("the array's length does not fit %s: %w", f.counter.name, err)
			}
			copy(e.output[state.offset:], encoded)
			state.count, state.isSet = expectedCount, true
		case state.count < f.minOccurs || state.count > f.maxOccurs:
			return f.newCountError(state.count)
		case state.count != count && !isAbsent(array):
			return fmt.Errorf("the array has %d elements, and %s is %d", count, f.counter.name, state.count)
		}
		expectedCount = state.count
	}
	for ; count < expectedCount; count++ {
		if err := e.encodeOccurrence(f, nil); err != nil {
			return prefixPath(fmt.Sprintf("[%d]", count), err)
		}
	}
	return nil
}

func (f *field) newCountError(count int) error {
	if count < 0 {
		return fmt.Errorf("%s is not a count", f.counter.name)
	}
	return fmt.Errorf("%s is %d, and OCCURS allows %d to %d", f.counter.name, count, f.minOccurs, f.maxOccurs)
}

// encodeViews encodes the area that base and its redefinitions share. If the JSON has several
// views, as Decode's output does, the bytes of one must decode to the values of all.
func (e *encoder) encodeViews(base *field, values [][]byte) error {
	var present []*field
	for _, view := range base.views {
		if slices.ContainsFunc(values[view.firstMember:view.endMember], func(value []byte) bool { return !isAbsent(value) }) {
			present = append(present, view)
		}
	}
	if present == nil {
		present = base.views[:1]
		if index := slices.IndexFunc(base.views, (*field).hasMembers); index > 0 && !base.hasValue {
			present = base.views[index : index+1]
		}
	}
	start := len(e.output)
	for i, view := range present {
		if err := e.encodeField(view, values); err != nil {
			return err
		}
		e.output = appendRepeated(e.output, e.charset.space, start+(i+1)*base.areaSize-len(e.output))
	}
	if len(present) == 1 {
		return nil
	}
	areas := slices.Collect(slices.Chunk(e.output[start:], base.areaSize))
	for _, candidate := range areas {
		isConsistent := true
		for i, view := range present {
			isConsistent = isConsistent && bytes.Equal(e.decodeView(view, candidate), e.decodeView(view, areas[i]))
		}
		if isConsistent {
			e.output = append(e.output[:start], candidate...)
			return nil
		}
	}
	return fmt.Errorf("the fields that share storage by REDEFINES at line %d have conflicting values; supply only one", present[1].line)
}

func (f *field) hasMembers() bool { return f.endMember > f.firstMember }

// decodeView returns the JSON of view for the bytes in area, or nil if they are invalid.
func (l *Layout) decodeView(view *field, area []byte) []byte {
	d := decoder{Layout: l, record: area}
	if d.decodeField(view, view.parent.findAncestor(isObject)) != nil {
		return nil
	}
	return d.output
}

// isObject reports whether a group has a JSON object of its own.
func isObject(group *field) bool { return group.key != "" || group.parent == nil }
