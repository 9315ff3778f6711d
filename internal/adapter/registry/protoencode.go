package registry

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/weirbridge/weir/internal/adapter/jsondoc"
)

// A protoEncoder converts JSON to Protobuf's binary encoding.
type protoEncoder struct {
	output
	fieldMatcher
}

func (s *protoSchema) newEncodeFunc(messageName string) (encodeFunc, error) {
	var message *protoMessage
	if messageName != "" {
		if message = s.messages[s.file.Package().Append(protoreflect.Name(messageName))]; message == nil {
			message = s.messages[protoreflect.FullName(messageName)]
		}
	} else if s.file.Messages().Len() > 0 {
		message = s.messages[s.file.Messages().Get(0).FullName()]
	}
	if message == nil || message.descriptor.ParentFile().Path() != s.file.Path() {
		return nil, fmt.Errorf("it declares no message %s", messageName)
	}
	indexes := encodeMessageIndexes(message.descriptor)
	return func(buffer []byte, root jsondoc.Value) ([]byte, error) {
		e := protoEncoder{output: output{buffer: append(buffer, indexes...)}}
		err := e.encodeMessage(message, root, 0)
		return e.buffer, err
	}, nil
}

func encodeMessageIndexes(message protoreflect.Descriptor) []byte {
	var indexes []int
	for ; message.Parent() != nil; message = message.Parent() {
		indexes = append(indexes, message.Index())
	}
	if slices.Equal(indexes, []int{0}) {
		return []byte{0}
	}
	encoded := binary.AppendVarint(nil, int64(len(indexes)))
	for _, index := range slices.Backward(indexes) {
		encoded = binary.AppendVarint(encoded, int64(index))
	}
	return encoded
}

func (e *protoEncoder) encodeMessage(message *protoMessage, value jsondoc.Value, depth int) error {
	switch message.form {
	case formWrapper:
		return e.encodeField(&message.fields[0], value, depth+1)
	case formDecimal:
		return e.encodeDecimal(value)
	case formDate:
		return e.encodeDate(value)
	case formProtoJSON:
		return e.encodeWithProtoJSON(message, value)
	}
	entries, err := e.pushFields(value, message.nameIndexes, len(message.fields))
	defer e.popFields(len(message.fields))
	if err != nil {
		return err
	}
	isOneofSet := make([]bool, message.descriptor.Oneofs().Len())
	for i := range message.fields {
		field, member := &message.fields[i], jsondoc.Value{Document: value.Document, Index: entries[i]}
		acceptsNull := field.message != nil && !field.IsList() && field.message.descriptor.FullName() == "google.protobuf.Value"
		switch oneof := field.ContainingOneof(); {
		case entries[i] == 0 || member.Kind() == jsondoc.Null && !acceptsNull:
			if field.Cardinality() == protoreflect.Required {
				err = errMissingField
			}
		case oneof != nil && isOneofSet[oneof.Index()]:
			err = fmt.Errorf("another field of the oneof %s is set", oneof.Name())
		default:
			if oneof != nil {
				isOneofSet[oneof.Index()] = true
			}
			err = e.encodeField(field, member, depth+1)
		}
		if err != nil {
			return wrapFieldError(string(field.Name()), err)
		}
	}
	return nil
}

func (e *protoEncoder) writeTag(fieldNumber protowire.Number, wireType protowire.Type) {
	e.buffer = protowire.AppendTag(e.buffer, fieldNumber, wireType)
}

// insertLength inserts the length of e.buffer[start:] before it.
func (e *protoEncoder) insertLength(start int) {
	var length [binary.MaxVarintLen64]byte
	e.buffer = slices.Insert(e.buffer, start, protowire.AppendVarint(length[:0], uint64(len(e.buffer)-start))...)
}

func (e *protoEncoder) encodeField(field *protoField, value jsondoc.Value, depth int) error {
	switch {
	case field.IsMap():
		return e.encodeMap(field, value, depth)
	case field.IsList():
		return e.encodeList(field, value, depth)
	}
	start := len(e.buffer)
	err := e.encodeTaggedValue(field, value, depth)
	// A scalar's zero value is all zero bytes, and is omitted unless the field has presence.
	if err == nil && !field.HasPresence() && !slices.ContainsFunc(e.buffer[start+protowire.SizeTag(field.Number()):], func(b byte) bool { return b != 0 }) {
		e.buffer = e.buffer[:start]
	}
	return err
}

func (e *protoEncoder) encodeList(field *protoField, array jsondoc.Value, depth int) error {
	if array.Kind() != jsondoc.Array {
		return newTypeError(array, jsondoc.Array)
	}
	encodeElement := e.encodeTaggedValue
	if field.IsPacked() && array.CountChildren() > 0 {
		e.writeTag(field.Number(), protowire.BytesType)
		defer e.insertLength(len(e.buffer))
		encodeElement = e.encodeValue
	}
	for index, element := range array.Elements() {
		if err := encodeElement(field, element, depth+1); err != nil {
			return wrapIndexError(index, err)
		}
	}
	return nil
}

func (e *protoEncoder) encodeMap(field *protoField, object jsondoc.Value, depth int) error {
	if object.Kind() != jsondoc.Object {
		return newTypeError(object, jsondoc.Object)
	}
	for key, value := range object.Members() {
		e.writeTag(field.Number(), protowire.BytesType)
		start := len(e.buffer)
		err := e.encodeTaggedValue(&field.message.fields[0], key, depth+1)
		if err == nil {
			err = e.encodeTaggedValue(&field.message.fields[1], value, depth+1)
		}
		if err != nil {
			return wrapFieldError(key.Literal(), err)
		}
		e.insertLength(start)
	}
	return nil
}

func (e *protoEncoder) encodeTaggedValue(field *protoField, value jsondoc.Value, depth int) error {
	e.writeTag(field.Number(), getWireType(field.Kind()))
	return e.encodeValue(field, value, depth)
}

func (e *protoEncoder) encodeValue(field *protoField, value jsondoc.Value, depth int) (err error) {
	if err := e.countValue(depth); err != nil {
		return err
	}
	var data []byte
	switch field.Kind() {
	case protoreflect.MessageKind:
		defer e.insertLength(len(e.buffer))
		return e.encodeMessage(field.message, value, depth)
	case protoreflect.GroupKind:
		defer e.writeTag(field.Number(), protowire.EndGroupType)
		return e.encodeMessage(field.message, value, depth)
	case protoreflect.StringKind:
		data, err = readString(value)
	case protoreflect.BytesKind:
		data, err = readBase64(value)
	default:
		return e.encodeNumber(field, value)
	}
	e.buffer = protowire.AppendBytes(e.buffer, data)
	return err
}

func getProtoBitSize(kind protoreflect.Kind) int {
	switch kind {
	case protoreflect.Int32Kind, protoreflect.Uint32Kind, protoreflect.Sint32Kind, protoreflect.EnumKind,
		protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return 32
	}
	return 64
}

func encodeSigned(kind protoreflect.Kind, number int64) uint64 {
	if kind == protoreflect.Sint32Kind || kind == protoreflect.Sint64Kind {
		return protowire.EncodeZigZag(number)
	}
	return uint64(number)
}

func readWireNumber(field *protoField, value jsondoc.Value) (uint64, error) {
	kind := field.Kind()
	switch kind {
	case protoreflect.BoolKind:
		bit, err := readBoolean(value)
		return uint64(bit), err
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return readFloatBits(value, getProtoBitSize(kind))
	case protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.Fixed32Kind, protoreflect.Fixed64Kind:
		return readUint(value, getProtoBitSize(kind))
	case protoreflect.EnumKind:
		if name, err := readString(value); err == nil {
			symbol := field.Enum().Values().ByName(protoreflect.Name(name))
			if symbol == nil {
				return 0, fmt.Errorf("the enum %s has no value %.60q", field.Enum().FullName(), name)
			}
			return uint64(symbol.Number()), nil
		}
	}
	number, err := readInt(value, getProtoBitSize(kind))
	return encodeSigned(kind, number), err
}

func (e *protoEncoder) encodeNumber(field *protoField, value jsondoc.Value) error {
	number, err := readWireNumber(field, value)
	switch getWireType(field.Kind()) {
	case protowire.Fixed32Type:
		e.buffer = protowire.AppendFixed32(e.buffer, uint32(number))
	case protowire.Fixed64Type:
		e.buffer = protowire.AppendFixed64(e.buffer, number)
	default:
		e.buffer = protowire.AppendVarint(e.buffer, number)
	}
	return err
}

func (e *protoEncoder) writeNonzeroVarint(fieldNumber protowire.Number, number int) {
	if number != 0 {
		e.writeTag(fieldNumber, protowire.VarintType)
		e.buffer = protowire.AppendVarint(e.buffer, uint64(number))
	}
}

func (e *protoEncoder) encodeDecimal(value jsondoc.Value) error {
	number, err := readDecimal(value)
	if err != nil {
		return err
	}
	e.writeTag(1, protowire.BytesType)
	e.buffer = protowire.AppendBytes(e.buffer, number.appendTwosComplement(nil))
	e.writeNonzeroVarint(2, max(len(number.digits), 1))
	e.writeNonzeroVarint(3, number.scale)
	return nil
}

// datePattern allows the zero parts of a partial google.type.Date.
var datePattern = regexp.MustCompile(`^(\d{4})-(0\d|1[0-2])-([0-2]\d|3[01])$`)

func (e *protoEncoder) encodeDate(value jsondoc.Value) error {
	literal, _ := readString(value)
	match := datePattern.FindSubmatch(literal)
	if match == nil {
		return errors.New("expected a date in the form 2006-01-02")
	}
	for i, digits := range match[1:] {
		part, _ := strconv.Atoi(string(digits))
		e.writeNonzeroVarint(protowire.Number(i+1), part)
	}
	return nil
}

func (e *protoEncoder) encodeWithProtoJSON(message *protoMessage, value jsondoc.Value) (err error) {
	source := value.Source()
	if len(source) > maxProtoJSONBytes {
		return errProtoJSONTooLarge
	}
	dynamic := dynamicpb.NewMessage(message.descriptor)
	if err := protojson.Unmarshal(source, dynamic); err != nil {
		return err
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(dynamic)
	e.buffer = append(e.buffer, encoded...)
	return err
}
