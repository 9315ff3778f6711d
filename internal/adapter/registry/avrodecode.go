package registry

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/google/uuid"
)

// An avroDecoder converts Avro's binary encoding to JSON.
type avroDecoder struct {
	output
	input []byte
}

func (t *avroType) appendJSON(buffer []byte, f frame) ([]byte, error) {
	d := avroDecoder{output: output{buffer: buffer}, input: f.payload}
	if t.kind == avroBytes && !t.isDecimal { // Confluent's serializers omit the length of top-level bytes.
		d.writeBase64(f.payload)
		return d.buffer, nil
	}
	if err := d.decodeValue(t, 0); err != nil {
		return nil, err
	}
	if len(d.input) > 0 {
		return nil, fmt.Errorf("%d bytes follow the value", len(d.input))
	}
	return d.buffer, nil
}

func (d *avroDecoder) readLong() (int64, error) {
	value, size := binary.Varint(d.input)
	if size == 0 {
		return 0, errTruncated
	} else if size < 0 {
		return 0, errors.New("an integer overflows 64 bits")
	}
	d.input = d.input[size:]
	return value, nil
}

func (d *avroDecoder) readFixed(size int64) ([]byte, error) {
	if size < 0 || size > int64(len(d.input)) {
		return nil, fmt.Errorf("the length is %d, and %d bytes remain", size, len(d.input))
	}
	data := d.input[:size]
	d.input = d.input[size:]
	return data, nil
}

func (d *avroDecoder) readBytes() ([]byte, error) {
	size, err := d.readLong()
	if err != nil {
		return nil, err
	}
	return d.readFixed(size)
}

func (d *avroDecoder) readIndex(t *avroType, count int) (int64, error) {
	index, err := d.readLong()
	if err == nil && (index < 0 || index >= int64(count)) {
		err = fmt.Errorf("%s has no index %d", t.name, index)
	}
	return index, err
}

func (d *avroDecoder) decodeValue(t *avroType, depth int) error {
	if err := d.countValue(depth); err != nil {
		return err
	}
	switch t.kind {
	case avroNull:
		d.write("null")
	case avroBoolean:
		if len(d.input) == 0 || d.input[0] > 1 {
			return errors.New("expected the byte 0 or 1 for a boolean")
		}
		d.write([...]string{"false", "true"}[d.input[0]])
		d.input = d.input[1:]
	case avroInt, avroLong:
		return d.decodeInteger(t)
	case avroFloat, avroDouble:
		var bits [8]byte
		data, err := d.readFixed(int64(t.getBitSize() / 8))
		copy(bits[:], data)
		d.writeFloat(binary.LittleEndian.Uint64(bits[:]), t.getBitSize())
		return err
	case avroString:
		return d.decodeString()
	case avroBytes, avroFixed:
		return d.decodeBytes(t)
	case avroEnum:
		index, err := d.readIndex(t, len(t.symbols))
		if err != nil {
			return err
		}
		d.write(t.symbols[index])
	case avroArray, avroMap:
		return d.decodeBlocks(t, depth)
	case avroRecord:
		d.write("{")
		for i := range t.fields {
			field := &t.fields[i]
			d.writeSeparator()
			d.write(field.jsonKey)
			if err := d.decodeValue(field.fieldType, depth+1); err != nil {
				return wrapFieldError(field.name, err)
			}
		}
		d.write("}")
	case avroUnion:
		return d.decodeUnion(t, depth)
	}
	return nil
}

// getBitSize returns the width of a number type.
func (t *avroType) getBitSize() int {
	if t.kind == avroInt || t.kind == avroFloat {
		return 32
	}
	return 64
}

func (d *avroDecoder) decodeInteger(t *avroType) error {
	number, err := d.readLong()
	switch {
	case err != nil:
		return err
	case t.kind == avroInt && (number < math.MinInt32 || number > math.MaxInt32):
		return errors.New("an int overflows 32 bits")
	case t.timeFormat != nil:
		d.writeTime(t.timeFormat, number)
	default:
		d.writeInt(number)
	}
	return nil
}

func (d *avroDecoder) decodeString() error {
	data, err := d.readBytes()
	if err != nil {
		return err
	}
	return d.writeString(data)
}

func (d *avroDecoder) decodeBytes(t *avroType) (err error) {
	var data []byte
	if t.kind == avroFixed {
		data, err = d.readFixed(int64(t.size))
	} else {
		data, err = d.readBytes()
	}
	switch {
	case err != nil:
		return err
	case t.isDecimal:
		return d.writeDecimal(data, t.scale)
	case t.isUUID:
		d.write(`"` + uuid.UUID(data).String() + `"`)
	default:
		d.writeBase64(data)
	}
	return nil
}

func (d *avroDecoder) decodeUnion(t *avroType, depth int) error {
	index, err := d.readIndex(t, len(t.branches))
	if err != nil {
		return err
	}
	branch := t.branches[index]
	if branch.jsonKey == "" {
		return d.decodeValue(branch.avroType, depth)
	}
	d.write("{")
	d.write(branch.jsonKey)
	err = d.decodeValue(branch.avroType, depth+1)
	d.write("}")
	return err
}

// decodeBlocks decodes an array or a map.
func (d *avroDecoder) decodeBlocks(t *avroType, depth int) error {
	brackets := "[]"
	if t.kind == avroMap {
		brackets = "{}"
	}
	d.write(brackets[:1])
	for index := 0; ; {
		count, err := d.readLong()
		if err == nil && count < 0 { // A negative count precedes the block's byte count.
			count = -max(count, -math.MaxInt64)
			_, err = d.readLong()
		}
		switch {
		case err != nil:
			return err
		case count > maxValueCount:
			return errTooManyValues
		case count == 0:
			d.write(brackets[1:])
			return nil
		}
		for ; count > 0; count, index = count-1, index+1 {
			if err := d.decodeEntry(t, index, depth+1); err != nil {
				return err
			}
		}
	}
}

func (d *avroDecoder) decodeEntry(t *avroType, index, depth int) error {
	d.writeSeparator()
	if t.kind == avroArray {
		if err := d.decodeValue(t.element, depth); err != nil {
			return wrapIndexError(index, err)
		}
		return nil
	}
	key, err := d.readBytes()
	if err == nil {
		err = d.writeString(key)
	}
	if err != nil {
		return wrapIndexError(index, err)
	}
	d.write(":")
	if err := d.decodeValue(t.element, depth); err != nil {
		return wrapFieldError(key, err)
	}
	return nil
}
