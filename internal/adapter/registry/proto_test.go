package registry

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io/fs"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/dynamicpb"
)

var protoSources = []schemaSource{
	{"line.proto", `syntax = "proto2"; package shop; import "google/type/date.proto";
		message Line { required int32 id = 1; optional sint64 count = 2 [default = -5]; optional group Extra = 3 { optional google.type.Date day = 1; } }`},
	{"", `syntax = "proto3"; package shop;
		import "line.proto"; import "google/type/date.proto"; import "confluent/type/decimal.proto"; import "confluent/meta.proto";
		import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto"; import "google/protobuf/struct.proto";
		message Order {
			int64 order_id = 1; fixed64 serial = 2; sfixed32 delta = 3; float weight = 4; bytes blob = 5; State state = 6;
			repeated sint32 counts = 7; map<int32, string> labels = 8; repeated Line lines = 9; optional bool paid = 10;
			oneof payment { string card = 11; uint32 voucher = 12; }
			google.protobuf.Timestamp created = 13; google.protobuf.Int64Value limit = 14; google.protobuf.Struct extra = 15;
			enum State { NEW = 0; SENT = 1; }
		}
		message Typed {
			confluent.type.Decimal price = 1 [(confluent.field_meta) = {doc: "x"}]; google.type.Date day = 2; Typed child = 3;
			message Nested { int32 id = 1; }
		}`},
}

const protoOrder = `{"order_id":-9223372036854775808,"serial":18446744073709551615,"delta":-1,"weight":0.1,"blob":"AP8=","state":"SENT",` +
	`"counts":[-1,0,300],"labels":{"-1":"","2":"é"},"lines":[{"id":0,"count":-5,"extra":{}}],"paid":false,"voucher":0,` +
	`"created":"2024-01-01T00:00:00.001Z","limit":9007199254740993,"extra":{"a":[1,null]}}`

func TestProtobufAgreesWithTheReferenceImplementation(t *testing.T) {
	encoder := compileEncoder(t, compileProtobuf, "", protoSources...)
	descriptor := encoder.schema.(*protoSchema).file.Messages().Get(0)
	expected, actual := dynamicpb.NewMessage(descriptor), dynamicpb.NewMessage(descriptor)
	if err := protojson.Unmarshal([]byte(protoOrder), expected); err != nil {
		t.Fatal(err)
	}
	encoded, err := encoder.EncodeValue([]byte(protoOrder))
	if err != nil || proto.Unmarshal(encoded[prefixSize+1:], actual) != nil || !proto.Equal(actual, expected) {
		t.Fatalf("encoded %v (error %v); expected %v", actual, err, expected)
	}
	payload, _ := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte{0}, expected)
	if decoded, err := decodeFrame(encoder.schema, frame{payload: payload}); string(decoded) != protoOrder {
		t.Errorf("decoded %s (error %v); expected %s", decoded, err, protoOrder)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		corrupt := bytes.Clone(payload)
		corrupt[random.IntN(len(corrupt))] = byte(random.Uint32())
		if decoded, err := decodeFrame(encoder.schema, frame{payload: corrupt}); err == nil && !json.Valid(decoded) {
			t.Fatalf("%x gave the invalid JSON %s", corrupt, decoded)
		}
	}
}

func TestProtobufResultsAreNormalizedOrNameTheInvalidField(t *testing.T) {
	for _, test := range []struct{ message, source, expected string }{
		{"Order", `{"orderId":"7","paid":null,"state":9,"lines":[{"id":1}]}`,
			`{"order_id":7,"serial":0,"delta":0,"weight":0.0,"blob":"","state":9,"counts":[],"labels":{},"lines":[{"id":1,"count":-5}]}`},
		{"Order", `{"lines":[{"id":1,"typo":1}]}`, "field lines[0].typo: the schema has no such field"},
		{"Order", `{"lines":[{}]}`, "field lines[0].id: the field is missing"},
		{"Order", `{"card":"a","voucher":1}`, "field voucher: another field of the oneof payment"},
		{"Order", `{"serial":-1}`, "field serial: the number overflows"},
		{"shop.Typed", `{"price":-1234567890123456789.10,"day":"2024-02-29"}`, `{"price":-1234567890123456789.10,"day":"2024-02-29"}`},
		{"Typed.Nested", `{"id":3}`, `{"id":3}`},
	} {
		expectSubstring(t, test.source, roundTrip(compileEncoder(t, compileProtobuf, test.message, protoSources...), test.source), test.expected)
	}
}

func TestProtobufDecodesUnusualWireData(t *testing.T) {
	var deep []byte
	for range 2 * maxDepth {
		deep = protowire.AppendBytes([]byte{0x1a}, deep)
	}
	compiled := compileEncoder(t, compileProtobuf, "", protoSources...).schema
	for payload, expected := range map[string]string{
		"\x00\x38\x02\x3a\x01\x04\x38\x06":         `"counts":[1,2,3]`,
		"\x00\x5a\x01a\x60\x01":                    `"lines":[],"voucher":1}`,
		"\x00\x08\x01\xf8\x07\x01\x08\x02":         `{"order_id":2,`,
		"\x02\x02\x12\x02\x08\x01\x12\x02\x10\x02": `{"day":"0001-02-00"}`,
		"\x00\x2a\xff\xff\xff\xff\x0f":             "field blob: the data is truncated",
		"\x00\x0a\x00":                             "field order_id: the wire type is 2",
		"\x02\x01":                                 "the message indexes",
		"\xfe\xff\xff\xff\x0f":                     "the message indexes",
		"\x02\x02" + string(deep):                  "the nesting depth exceeds",
		"\x02\x02\x0a\x06\x18\xff\xff\xff\xff\x07": "field price: the number's digit count",
	} {
		decoded, err := decodeFrame(compiled, frame{payload: []byte(payload)})
		if err != nil {
			decoded = []byte(err.Error()[max(len(err.Error())-100, 0):])
		}
		expectSubstring(t, []byte(payload), string(decoded), expected)
	}
}

func TestProtobufCompilesDescriptorsAndBuiltinImports(t *testing.T) {
	file := compileEncoder(t, compileProtobuf, "", protoSources...).schema.(*protoSchema).file
	serialized, _ := proto.Marshal(protodesc.ToFileDescriptorProto(file))
	encoder := compileEncoder(t, compileProtobuf, "", protoSources[0], schemaSource{text: base64.StdEncoding.EncodeToString(serialized)})
	expectSubstring(t, "a descriptor", roundTrip(encoder, protoOrder), protoOrder)

	source := `syntax = "proto3"; message M {}`
	paths, _ := fs.Glob(builtinImports, "imports/google/type/*")
	for _, path := range paths {
		source += `import "` + strings.TrimPrefix(path, "imports/") + `";`
	}
	compileEncoder(t, compileProtobuf, "", schemaSource{text: source})
	_, err := compileProtobuf([]schemaSource{{text: `import "proto_test.go";`}})
	expectSubstring(t, "a local import", err, "not among the schema's references")
}

func BenchmarkProtobuf(b *testing.B) {
	runCodecBenchmarks(b, compileEncoder(b, compileProtobuf, "", protoSources...), []byte(protoOrder))
}
