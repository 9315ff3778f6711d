package registry

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/text/encoding/charmap"

	"github.com/weirbridge/weir/internal/adapter/jsondoc"
)

// An avroEncoder converts JSON to Avro's binary encoding.
type avroEncoder struct {
	output
	fieldMatcher
	// isInDefault is set within a field's default, which is in Avro's own JSON encoding: it
	// ignores logical types, and has one character for each byte.
	isInDefault bool
}

func (t *avroType) newEncodeFunc(messageName string) (encodeFunc, error) {
	if messageName != "" {
		return nil, errNotProtobuf
	}
	return func(buffer []byte, root jsondoc.Value) ([]byte, error) {
		if t.kind == avroBytes && !t.isDecimal { // See appendJSON.
			data, err := readBase64(root)
			return append(buffer, data...), err
		}
		e := avroEncoder{output: output{buffer: buffer}, fieldMatcher: fieldMatcher{make([]int32, 0, 16)}}
		err := e.encodeValue(t, root, 0)
		return e.buffer, err
	}, nil
}

func (e *avroEncoder) writeLong(number int64) { e.buffer = binary.AppendVarint(e.buffer, number) }

func (e *avroEncoder) writeBytes(data []byte) {
	e.writeLong(int64(len(data)))
	e.buffer = append(e.buffer, data...)
}

func (e *avroEncoder) encodeValue(t *avroType, value jsondoc.Value, depth int) error {
	if err := e.countValue(depth); err != nil {
		return err
	}
	switch t.kind {
	case avroNull:
		if value.Kind() != jsondoc.Null {
			return newTypeError(value, jsondoc.Null)
		}
		return nil
	case avroBoolean:
		bit, err := readBoolean(value)
		e.buffer = append(e.buffer, bit)
		return err
	case avroInt, avroLong:
		number, err := readAvroInteger(t, value)
		e.writeLong(number)
		return err
	case avroFloat, avroDouble:
		bits, err := readFloatBits(value, t.getBitSize())
		e.buffer = binary.LittleEndian.AppendUint64(e.buffer, bits)[:len(e.buffer)+t.getBitSize()/8]
		return err
	case avroString:
		data, err := readString(value)
		if err == nil && t.isUUID && !e.isInDefault {
			_, err = parseUUID(data)
		}
		e.writeBytes(data)
		return err
	case avroBytes, avroFixed:
		return e.encodeBytes(t, value)
	case avroEnum:
		symbol, err := readString(value)
		index, isKnown := t.indexes[string(symbol)]
		if err == nil && !isKnown {
			return fmt.Errorf("the enum %s has no symbol %.60q", t.name, symbol)
		}
		e.writeLong(int64(index))
		return err
	case avroArray:
		return e.encodeArray(t, value, depth)
	case avroMap:
		return e.encodeMap(t, value, depth)
	case avroRecord:
		return e.encodeRecord(t, value, depth)
	}
	return e.encodeUnion(t, value, depth)
}

func readAvroInteger(t *avroType, value jsondoc.Value) (int64, error) {
	if t.timeFormat == nil || value.Kind() != jsondoc.String {
		return readInt(value, t.getBitSize())
	}
	literal, err := readString(value)
	if err != nil {
		return 0, err
	}
	return t.timeFormat.parse(literal)
}

func parseUUID(literal []byte) ([]byte, error) {
	parsed, err := uuid.ParseBytes(literal)
	if err != nil || len(literal) != 36 {
		return nil, errors.New("expected a UUID of 36 characters")
	}
	return parsed[:], nil
}

func (e *avroEncoder) encodeBytes(t *avroType, value jsondoc.Value) (err error) {
	var data []byte
	switch {
	case e.isInDefault:
		if data, err = readString(value); err == nil {
			data, err = charmap.ISO8859_1.NewEncoder().Bytes(data)
		}
	case t.isDecimal:
		data, err = readAvroDecimal(t, value)
	case t.isUUID:
		if data, err = readString(value); err == nil {
			data, err = parseUUID(data)
		}
	default:
		data, err = readBase64(value)
	}
	switch {
	case err != nil:
		return err
	case t.kind == avroBytes:
		e.writeBytes(data)
	case len(data) != t.size:
		return fmt.Errorf("expected %d bytes, got %d", t.size, len(data))
	default:
		e.buffer = append(e.buffer, data...)
	}
	return nil
}

func readAvroDecimal(t *avroType, value jsondoc.Value) ([]byte, error) {
	number, err := readDecimal(value)
	if err == nil {
		number, err = number.rescale(t.scale)
	}
	if err != nil {
		return nil, err
	}
	if len(number.digits) > t.precision {
		return nil, fmt.Errorf("the number has %d digits, and the schema's precision is %d", len(number.digits), t.precision)
	}
	data := number.appendTwosComplement(nil)
	if len(data) < t.size {
		signExtension := byte(int8(data[0]) >> 7)
		data = append(bytes.Repeat([]byte{signExtension}, t.size-len(data)), data...)
	}
	return data, nil
}

func (e *avroEncoder) encodeArray(t *avroType, array jsondoc.Value, depth int) error {
	if array.Kind() != jsondoc.Array {
		return newTypeError(array, jsondoc.Array)
	}
	if count := array.CountChildren(); count > 0 {
		e.writeLong(int64(count))
	}
	for index, element := range array.Elements() {
		if err := e.encodeValue(t.element, element, depth+1); err != nil {
			return wrapIndexError(index, err)
		}
	}
	e.writeLong(0)
	return nil
}

func (e *avroEncoder) encodeMap(t *avroType, object jsondoc.Value, depth int) error {
	if object.Kind() != jsondoc.Object {
		return newTypeError(object, jsondoc.Object)
	}
	if count := object.CountChildren() / 2; count > 0 {
		e.writeLong(int64(count))
	}
	for key, value := range object.Members() {
		name, err := readString(key)
		if err == nil {
			e.writeBytes(name)
			err = e.encodeValue(t.element, value, depth+1)
		}
		if err != nil {
			return wrapFieldError(key.Literal(), err)
		}
	}
	e.writeLong(0)
	return nil
}

func (e *avroEncoder) encodeRecord(t *avroType, object jsondoc.Value, depth int) error {
	entries, err := e.pushFields(object, t.indexes, len(t.fields))
	defer e.popFields(len(t.fields))
	if err != nil {
		return err
	}
	for i := range t.fields {
		field := &t.fields[i]
		if entries[i] != 0 {
			err = e.encodeValue(field.fieldType, jsondoc.Value{Document: object.Document, Index: entries[i]}, depth+1)
		} else {
			err = e.encodeMissingField(field, depth+1)
		}
		if err != nil {
			return wrapFieldError(field.name, err)
		}
	}
	return nil
}

// encodeMissingField writes the field's default, or else null if its union has it.
func (e *avroEncoder) encodeMissingField(field *avroField, depth int) error {
	if field.defaultValue == nil {
		index := slices.IndexFunc(field.fieldType.branches, func(branch avroBranch) bool { return branch.kind == avroNull })
		if index < 0 {
			return errMissingField
		}
		e.writeLong(int64(index))
		return e.countValue(depth)
	}
	wasInDefault := e.isInDefault
	e.isInDefault = true
	err := e.encodeValue(field.fieldType, field.defaultValue.Root(), depth)
	if e.isInDefault = wasInDefault; err != nil && !isLimitError(err) {
		return errors.New("the field is missing, and its default is invalid")
	}
	return err
}

func isLimitError(err error) bool {
	return errors.Is(err, errTooDeep) || errors.Is(err, errTooManyValues) || errors.Is(err, errOutputTooLarge)
}

// encodeBranch leaves the buffer unchanged if it returns an error.
func (e *avroEncoder) encodeBranch(union *avroType, index int, value jsondoc.Value, depth int) error {
	start := len(e.buffer)
	e.writeLong(int64(index))
	err := e.encodeValue(union.branches[index].avroType, value, depth)
	if err != nil {
		// Count the value's size as work, so that nested unions cannot retry a large one indefinitely.
		e.buffer, e.valueCount = e.buffer[:start], e.valueCount+len(value.Literal())/256
	}
	return err
}

func (e *avroEncoder) encodeUnion(union *avroType, value jsondoc.Value, depth int) error {
	if e.isInDefault {
		for index := range union.branches {
			if err := e.encodeBranch(union, index, value, depth); err == nil || isLimitError(err) {
				return err
			}
		}
		return errors.New("no branch matches")
	}
	kind := value.Kind()
	if kind == jsondoc.Object && len(union.indexes) > 0 {
		return e.encodeTaggedUnion(union, value, depth)
	}
	// The branches of the value's own JSON type are tried first. Only if there is none may a
	// string be read as a number or a boolean, or a number as a time.
	var firstErr error
	for _, isExactPass := range [...]bool{true, false} {
		for _, index := range union.encodeOrder {
			branch := union.branches[index]
			if branch.kind == avroNull && kind != jsondoc.Null || isExactPass && !branch.matchesExactly(value, union) {
				continue
			}
			err := e.encodeBranch(union, index, value, depth)
			if err == nil || isLimitError(err) {
				return err
			}
			if firstErr == nil {
				firstErr = err
			}
		}
		if firstErr != nil {
			return firstErr
		}
	}
	return newTypeError(value, jsondoc.Null)
}

// matchesExactly reports whether the decoder could have written value for b, a branch of union.
func (b avroBranch) matchesExactly(value jsondoc.Value, union *avroType) bool {
	if b.getJSONKind() != value.Kind() {
		return false
	}
	// 2.0 belongs to a float branch, if there is one.
	return b.kind != avroInt && b.kind != avroLong || b.timeFormat != nil || isIntegerLiteral(value.Literal()) ||
		!slices.ContainsFunc(union.branches, func(other avroBranch) bool { return other.kind == avroFloat || other.kind == avroDouble })
}

// encodeTaggedUnion encodes {"name": value}, or an untagged object that matches only one branch.
func (e *avroEncoder) encodeTaggedUnion(union *avroType, object jsondoc.Value, depth int) error {
	if object.CountChildren() == 2 {
		for key, value := range object.Members() {
			if index, isTag := union.indexes[string(key.Literal())]; isTag {
				return e.encodeBranch(union, index, value, depth+1)
			}
		}
	}
	var names []string
	matchCount := 0
	for index, branch := range union.branches {
		if branch.jsonKey == "" {
			continue
		}
		names = append(names, branch.name)
		switch err := e.encodeBranch(union, index, object, depth); {
		case isLimitError(err):
			return err
		case err == nil:
			matchCount++
		}
	}
	if matchCount != 1 {
		return fmt.Errorf(`the object matches %d branches of the union; write {"TYPE": value}, where TYPE is one of %s`, matchCount, strings.Join(names, ", "))
	}
	return nil
}
