package registry

import (
	"context"
	"embed"
	"encoding/base64"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// builtinImports holds the files that registries let a schema import without a reference.
//
//go:embed imports
var builtinImports embed.FS

// A protoSchema is a compiled Protobuf file.
type protoSchema struct {
	file     protoreflect.FileDescriptor
	messages map[protoreflect.FullName]*protoMessage
}

// A protoForm is the JSON representation of a message.
type protoForm uint8

const (
	formObject    protoForm = iota
	formWrapper             // The value of the only field.
	formDecimal             // A number.
	formDate                // A string such as 2024-01-02.
	formProtoJSON           // What protojson writes.
)

func selectForm(name protoreflect.FullName) protoForm {
	switch name {
	case "confluent.type.Decimal":
		return formDecimal
	case "google.type.Date":
		return formDate
	}
	switch shortName, isWellKnown := strings.CutPrefix(string(name), "google.protobuf."); {
	case !isWellKnown:
	case slices.Contains([]string{"Timestamp", "Duration", "Struct", "Value", "ListValue", "FieldMask"}, shortName):
		return formProtoJSON
	case slices.Contains([]string{"Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes"}, strings.TrimSuffix(shortName, "Value")):
		return formWrapper
	}
	return formObject
}

type protoMessage struct {
	descriptor protoreflect.MessageDescriptor
	form       protoForm
	fields     []protoField
	// nameIndexes maps both the declared name and the JSON name of each field.
	nameIndexes   map[string]int
	numberIndexes map[protoreflect.FieldNumber]int
}

type protoField struct {
	protoreflect.FieldDescriptor
	jsonKey string
	message *protoMessage // message is nil for a scalar.
}

// protoFiles holds compiled files by import path.
type protoFiles map[string]protoreflect.FileDescriptor

// compileProtobuf compiles the last of sources. The others are its imports, in dependency order.
func compileProtobuf(sources []schemaSource) (schema, error) {
	files, compiled := protoFiles{}, &protoSchema{messages: map[protoreflect.FullName]*protoMessage{}}
	for _, source := range sources {
		if source.name == "" {
			source.name = "weir-root.proto"
		}
		var err error
		// Some clients register a base64 descriptor, which some registries return unconverted.
		if serialized, base64Err := base64.StdEncoding.DecodeString(source.text); base64Err == nil {
			compiled.file, err = files.linkDescriptor(source.name, serialized)
		} else {
			compiled.file, err = files.compileText(source)
		}
		if err != nil {
			return nil, err
		}
		files[source.name] = compiled.file
	}
	compiled.addMessages(compiled.file.Messages())
	return compiled, nil
}

// compileText compiles source, or a built-in import if source has no text.
func (f protoFiles) compileText(source schemaSource) (protoreflect.FileDescriptor, error) {
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
		if path == source.name && source.text != "" {
			return protocompile.SearchResult{Source: strings.NewReader(source.text)}, nil
		}
		if file, isCompiled := f[path]; isCompiled {
			return protocompile.SearchResult{Desc: file}, nil
		}
		builtin, err := builtinImports.Open("imports/" + path)
		if err != nil {
			return protocompile.SearchResult{}, fmt.Errorf("the import %q is not among the schema's references: %w", path, fs.ErrNotExist)
		}
		return protocompile.SearchResult{Source: builtin}, nil
	}))}
	compiled, err := compiler.Compile(context.Background(), source.name)
	if err != nil {
		return nil, err
	}
	f.addImports(compiled[0])
	return compiled[0], nil
}

// addImports records the built-in imports of file, because a second copy would conflict with the first.
func (f protoFiles) addImports(file protoreflect.FileDescriptor) {
	for i := range file.Imports().Len() {
		if imported := file.Imports().Get(i); f[imported.Path()] == nil {
			f[imported.Path()] = imported.FileDescriptor
			f.addImports(imported)
		}
	}
}

func (f protoFiles) linkDescriptor(name string, serialized []byte) (protoreflect.FileDescriptor, error) {
	var descriptor descriptorpb.FileDescriptorProto
	if err := proto.Unmarshal(serialized, &descriptor); err != nil {
		return nil, err
	}
	descriptor.Name = &name
	for _, path := range descriptor.Dependency {
		if f[path] == nil {
			file, err := f.compileText(schemaSource{name: path})
			if err != nil {
				return nil, err
			}
			f[path] = file
		}
	}
	var resolver protoregistry.Files
	for _, file := range f {
		if err := resolver.RegisterFile(file); err != nil {
			return nil, err
		}
	}
	return protodesc.NewFile(&descriptor, &resolver)
}

func (s *protoSchema) addMessages(descriptors protoreflect.MessageDescriptors) {
	for i := range descriptors.Len() {
		s.addMessage(descriptors.Get(i))
		s.addMessages(descriptors.Get(i).Messages())
	}
}

func (s *protoSchema) addMessage(descriptor protoreflect.MessageDescriptor) *protoMessage {
	if message := s.messages[descriptor.FullName()]; message != nil {
		return message
	}
	message := &protoMessage{
		descriptor: descriptor, form: selectForm(descriptor.FullName()),
		nameIndexes: map[string]int{}, numberIndexes: map[protoreflect.FieldNumber]int{},
	}
	s.messages[descriptor.FullName()] = message
	for i := range descriptor.Fields().Len() {
		field := protoField{FieldDescriptor: descriptor.Fields().Get(i)}
		field.jsonKey = quoteJSON(string(field.Name())) + ":"
		if field.Message() != nil {
			field.message = s.addMessage(field.Message())
		}
		if _, isTaken := message.nameIndexes[field.JSONName()]; !isTaken {
			message.nameIndexes[field.JSONName()] = i
		}
		message.nameIndexes[string(field.Name())], message.numberIndexes[field.Number()] = i, i
		message.fields = append(message.fields, field)
	}
	if message.form == formWrapper && len(message.fields) != 1 {
		message.form = formObject
	}
	return message
}

// findNestedMessage returns the message at index, or nil. Java's serializer does not count the
// implicit entry types of map fields, and other clients do; an entry is never a record's type.
func findNestedMessage(siblings protoreflect.MessageDescriptors, index int64) protoreflect.MessageDescriptor {
	if index < 0 || index >= int64(siblings.Len()) {
		return nil
	}
	if message := siblings.Get(int(index)); !message.IsMapEntry() {
		return message
	}
	for i := range siblings.Len() {
		if message := siblings.Get(i); !message.IsMapEntry() {
			if index--; index < 0 {
				return message
			}
		}
	}
	return nil
}
