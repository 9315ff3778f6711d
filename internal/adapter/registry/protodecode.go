package registry

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// maxProtoJSONBytes limits a message that protojson converts, which needs a tree of up to 200 times its size.
const maxProtoJSONBytes = 256 << 10

var errProtoJSONTooLarge = fmt.Errorf("a Struct, Value or ListValue exceeds %d KiB", maxProtoJSONBytes>>10)

// A wireValue is one occurrence of a field. Its zero value is the field's zero value.
type wireValue struct {
	fieldIndex int32
	wireType   protowire.Type
	number     uint64
	data       []byte
}

// A protoDecoder converts Protobuf's binary encoding to JSON.
type protoDecoder struct {
	output
	stack []wireValue // stack holds the values of each open message.
}

func (s *protoSchema) appendJSON(buffer []byte, f frame) ([]byte, error) {
	indexSource := &f.payload
	if f.isInHeader {
		indexSource = &f.headerSuffix
	}
	message, err := s.readMessageIndexes(indexSource)
	if err != nil {
		return nil, err
	}
	d := protoDecoder{output: output{buffer: buffer}, stack: make([]wireValue, 0, 32)}
	err = d.decodeMessage(message, f.payload, 0)
	return d.buffer, err
}

// readMessageIndexes consumes the path of the record's message within the file.
func (s *protoSchema) readMessageIndexes(data *[]byte) (*protoMessage, error) {
	errInvalid := errors.New("the message indexes match no message of the schema")
	count, size := binary.Varint(*data)
	if size <= 0 || count < 0 {
		return nil, errInvalid
	}
	*data = (*data)[size:]
	var message protoreflect.MessageDescriptor
	siblings := s.file.Messages()
	for range max(count, 1) { // A count of 0 means the first message.
		var index int64
		if count > 0 {
			if index, size = binary.Varint(*data); size <= 0 {
				return nil, errInvalid
			}
			*data = (*data)[size:]
		}
		if message = findNestedMessage(siblings, index); message == nil {
			return nil, errInvalid
		}
		siblings = message.Messages()
	}
	return s.messages[message.FullName()], nil
}

func getWireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	}
	return protowire.VarintType
}

// consumeValue returns the value at the start of data, and the remainder of data.
func consumeValue(fieldNumber protowire.Number, wireType protowire.Type, data []byte) (wireValue, []byte, error) {
	value, size := wireValue{wireType: wireType}, -1
	switch wireType {
	case protowire.VarintType:
		value.number, size = protowire.ConsumeVarint(data)
	case protowire.Fixed32Type:
		var number uint32
		number, size = protowire.ConsumeFixed32(data)
		value.number = uint64(number)
	case protowire.Fixed64Type:
		value.number, size = protowire.ConsumeFixed64(data)
	case protowire.BytesType:
		value.data, size = protowire.ConsumeBytes(data)
	case protowire.StartGroupType:
		value.data, size = protowire.ConsumeGroup(fieldNumber, data)
	}
	if size < 0 {
		return value, nil, errors.New("the data is truncated or malformed")
	}
	return value, data[size:], nil
}

// pushValues pushes the values of data onto d.stack, and returns them in wire order. It skips
// unknown fields, as every Protobuf parser does.
func (d *protoDecoder) pushValues(message *protoMessage, data []byte) ([]wireValue, error) {
	start := len(d.stack)
	for len(data) > 0 {
		fieldNumber, wireType, size := protowire.ConsumeTag(data)
		if size < 0 {
			return nil, errors.New("a field's tag is malformed")
		}
		value, rest, err := consumeValue(fieldNumber, wireType, data[size:])
		data = rest
		index, isKnown := message.numberIndexes[fieldNumber]
		if !isKnown {
			if err != nil {
				return nil, wrapFieldError(strconv.Itoa(int(fieldNumber)), err)
			}
			continue
		}
		field := &message.fields[index]
		isPacked := field.IsList() && field.message == nil && wireType == protowire.BytesType
		if expected := getWireType(field.Kind()); err == nil && wireType != expected && !isPacked {
			err = fmt.Errorf("the wire type is %d; expected %d", wireType, expected)
		}
		if err = cmp.Or(err, d.countValue(0)); err != nil {
			return nil, wrapFieldError(string(field.Name()), err)
		}
		value.fieldIndex = int32(index)
		d.stack = append(d.stack, value)
	}
	return d.stack[start:], nil
}

func (d *protoDecoder) decodeMessage(message *protoMessage, data []byte, depth int) error {
	if err := d.countValue(depth); err != nil {
		return err
	}
	if message.form == formProtoJSON {
		return d.decodeWithProtoJSON(message, data)
	}
	defer func(length int) { d.stack = d.stack[:length] }(len(d.stack))
	values, err := d.pushValues(message, data)
	if err != nil {
		return err
	}
	values = dropOverriddenOneofs(message, values)
	slices.SortStableFunc(values, func(a, b wireValue) int { return int(a.fieldIndex - b.fieldIndex) })
	switch {
	case message.descriptor.IsMapEntry():
		return d.decodeMapEntry(message, values, depth)
	case message.form == formWrapper:
		return d.decodeValue(&message.fields[0], mergeValues(&message.fields[0], values), depth+1)
	case message.form == formDecimal:
		return d.writeDecimal(message.findValue(values, 1).data, int(int32(message.findValue(values, 3).number)))
	case message.form == formDate:
		d.buffer = fmt.Appendf(d.buffer, `"%04d-%02d-%02d"`, int32(message.findValue(values, 1).number),
			int32(message.findValue(values, 2).number), int32(message.findValue(values, 3).number))
		return nil
	}
	d.write("{")
	for i := range message.fields {
		count := 0
		for count < len(values) && int(values[count].fieldIndex) == i {
			count++
		}
		if err := d.decodeField(&message.fields[i], values[:count], depth+1); err != nil {
			return wrapFieldError(string(message.fields[i].Name()), err)
		}
		values = values[count:]
	}
	d.write("}")
	return nil
}

// dropOverriddenOneofs keeps only the last member that is set of each oneof.
func dropOverriddenOneofs(message *protoMessage, values []wireValue) []wireValue {
	if message.descriptor.Oneofs().Len() == 0 {
		return values
	}
	lastMembers := make([]int32, message.descriptor.Oneofs().Len())
	for _, value := range values {
		if oneof := message.fields[value.fieldIndex].ContainingOneof(); oneof != nil {
			lastMembers[oneof.Index()] = value.fieldIndex
		}
	}
	return slices.DeleteFunc(values, func(value wireValue) bool {
		oneof := message.fields[value.fieldIndex].ContainingOneof()
		return oneof != nil && lastMembers[oneof.Index()] != value.fieldIndex
	})
}

// findValue returns the last of values that has fieldNumber, or the zero value.
func (m *protoMessage) findValue(values []wireValue, fieldNumber protoreflect.FieldNumber) wireValue {
	for _, value := range slices.Backward(values) {
		if m.fields[value.fieldIndex].Number() == fieldNumber {
			return value
		}
	}
	return wireValue{}
}

// mergeValues combines the occurrences of a singular field: the last scalar wins, and messages merge.
func mergeValues(field *protoField, values []wireValue) (merged wireValue) {
	if len(values) == 1 || len(values) > 1 && field.message == nil {
		return values[len(values)-1]
	}
	if len(values) > 1 {
		// Merging in place would change the record's bytes.
		for _, value := range values {
			merged.data = append(merged.data, value.data...)
		}
	}
	return merged
}

func (d *protoDecoder) decodeField(field *protoField, values []wireValue, depth int) error {
	if len(values) == 0 && field.Cardinality() == protoreflect.Required {
		return errors.New("the required field is missing")
	}
	if len(values) == 0 && field.HasPresence() && (!field.HasDefault() || field.ContainingOneof() != nil) {
		return nil
	}
	d.writeSeparator()
	d.write(field.jsonKey)
	switch {
	case len(values) == 0 && field.HasDefault():
		return d.decodeValue(field, convertDefault(field), depth)
	case field.Cardinality() != protoreflect.Repeated:
		merged := mergeValues(field, values)
		if len(values) > 1 { // Count the copy, which each level of nesting could repeat.
			d.valueCount += len(merged.data) / 16
		}
		return d.decodeValue(field, merged, depth)
	}
	brackets := "[]"
	if field.IsMap() {
		brackets = "{}"
	}
	d.write(brackets[:1])
	for index, value := range values {
		if err := d.decodeElements(field, value, depth+1); err != nil {
			return wrapIndexError(index, err)
		}
	}
	d.write(brackets[1:])
	return nil
}

// convertDefault returns the explicit default of a proto2 field.
func convertDefault(field *protoField) (value wireValue) {
	switch declared := field.Default().Interface().(type) {
	case string:
		value.data = []byte(declared)
	case []byte:
		value.data = declared
	case bool:
		value.number = protowire.EncodeBool(declared)
	case protoreflect.EnumNumber:
		value.number = uint64(declared)
	case float32:
		value.number = uint64(math.Float32bits(declared))
	case float64:
		value.number = math.Float64bits(declared)
	case uint32, uint64:
		value.number = field.Default().Uint()
	default:
		value.number = encodeSigned(field.Kind(), field.Default().Int())
	}
	return value
}

// decodeElements decodes one element of a repeated field, or a packed sequence of them.
func (d *protoDecoder) decodeElements(field *protoField, value wireValue, depth int) (err error) {
	wireType := getWireType(field.Kind())
	if value.wireType == wireType {
		d.writeSeparator()
		return d.decodeValue(field, value, depth)
	}
	for packed := value.data; len(packed) > 0 && err == nil; {
		if value, packed, err = consumeValue(field.Number(), wireType, packed); err == nil {
			d.writeSeparator()
			err = d.decodeValue(field, value, depth)
		}
	}
	return err
}

func (d *protoDecoder) decodeMapEntry(entry *protoMessage, values []wireValue, depth int) error {
	quote := `"`
	if entry.fields[0].Kind() == protoreflect.StringKind {
		quote = ""
	}
	d.write(quote)
	if err := d.decodeValue(&entry.fields[0], entry.findValue(values, 1), depth); err != nil {
		return err
	}
	d.write(quote)
	d.write(":")
	return d.decodeValue(&entry.fields[1], entry.findValue(values, 2), depth)
}

func (d *protoDecoder) decodeValue(field *protoField, value wireValue, depth int) error {
	if field.message != nil {
		return d.decodeMessage(field.message, value.data, depth)
	}
	if err := d.countValue(depth); err != nil {
		return err
	}
	switch field.Kind() {
	case protoreflect.StringKind:
		return d.writeString(value.data)
	case protoreflect.BytesKind:
		d.writeBase64(value.data)
	case protoreflect.BoolKind:
		d.buffer = strconv.AppendBool(d.buffer, value.number != 0)
	case protoreflect.EnumKind:
		if symbol := field.Enum().Values().ByNumber(protoreflect.EnumNumber(value.number)); symbol != nil {
			d.buffer = append(append(append(d.buffer, '"'), symbol.Name()...), '"')
		} else {
			d.writeInt(int64(int32(value.number)))
		}
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		d.writeFloat(value.number, getProtoBitSize(field.Kind()))
	case protoreflect.Int32Kind, protoreflect.Sfixed32Kind:
		d.writeInt(int64(int32(value.number)))
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		d.writeInt(int64(uint32(value.number)))
	case protoreflect.Sint32Kind:
		d.writeInt(protowire.DecodeZigZag(value.number & math.MaxUint32))
	case protoreflect.Sint64Kind:
		d.writeInt(protowire.DecodeZigZag(value.number))
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		d.buffer = strconv.AppendUint(d.buffer, value.number, 10)
	default:
		d.writeInt(int64(value.number))
	}
	return nil
}

func (d *protoDecoder) decodeWithProtoJSON(message *protoMessage, data []byte) error {
	if len(data) > maxProtoJSONBytes {
		return errProtoJSONTooLarge
	}
	d.valueCount += len(data) / 2
	dynamic := dynamicpb.NewMessage(message.descriptor)
	if err := (proto.UnmarshalOptions{RecursionLimit: maxDepth}).Unmarshal(data, dynamic); err != nil {
		return err
	}
	encoded, err := protojson.Marshal(dynamic)
	if err != nil {
		return err
	}
	compacted := bytes.NewBuffer(d.buffer) // protojson adds spaces at random.
	err = json.Compact(compacted, encoded)
	d.buffer = compacted.Bytes()
	return err
}
