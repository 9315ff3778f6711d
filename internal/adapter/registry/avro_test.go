package registry

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/twmb/avro"

	"github.com/weirbridge/weir/internal/adapter/jsondoc"
)

func compileEncoder(t testing.TB, compile func([]schemaSource) (schema, error), messageName string, sources ...schemaSource) *Encoder {
	t.Helper()
	compiled, err := compile(sources)
	if err != nil {
		t.Fatal(err)
	}
	encode, err := compiled.newEncodeFunc(messageName)
	if err != nil {
		t.Fatal(err)
	}
	return &Encoder{subject: "s", schema: compiled, encode: encode}
}

// compileAvroField compiles a record with the one field f. Text after its type adds attributes.
func compileAvroField(t testing.TB, fieldType string) *Encoder {
	t.Helper()
	return compileEncoder(t, compileAvro, "", schemaSource{text: `{"type":"record","name":"R","namespace":"a-b","fields":[{"name":"f","type":` + fieldType + `}]}`})
}

// roundTrip returns the JSON that is decoded from source's encoding, or the error's text.
func roundTrip(encoder *Encoder, source string) string {
	encoded, err := encoder.EncodeValue([]byte(source))
	if err == nil {
		encoded, err = encoder.Decode(encoded)
	}
	if err != nil {
		return err.Error()
	}
	return string(encoded)
}

func expectSubstring(t *testing.T, input, actual any, expected string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(actual), expected) {
		t.Errorf("%.200v gave %.300v; expected %s", input, actual, expected)
	}
}

const (
	decimalType     = `{"type":"bytes","logicalType":"decimal","precision":30,"scale":2}`
	timestampType   = `{"type":"long","logicalType":"timestamp-millis"}`
	twoRecordsUnion = `[{"type":"record","name":"A","fields":[{"name":"id","type":"int"}]},
		{"type":"record","name":"B","fields":[{"name":"id","type":"int"},{"name":"x","type":"int","default":1}]}]`
)

func TestAvroValuesHaveExactEncodings(t *testing.T) {
	for _, test := range []struct{ fieldType, value, encoding string }{
		{`"long"`, `-9223372036854775808`, "ffffffffffffffffff01"},
		{`"float"`, `0.1`, "cdcccc3d"},
		{`"double"`, `"NaN"`, "000000000000f87f"},
		{`"string"`, `"é\"\n\u0001"`, "0ac3a9220a01"},
		{`"bytes"`, `"AP8="`, "0400ff"},
		{decimalType, `30.50`, "040bea"},
		{decimalType, `-0.01`, "02ff"},
		{decimalType, `1.28`, "040080"},
		{`{"type":"fixed","name":"F","size":3,"logicalType":"decimal","precision":5,"scale":1}`, `-0.2`, "fffffe"},
		{`{"type":"fixed","name":"F","size":16,"logicalType":"uuid"}`, `"00000000-0000-0000-0000-000000000007"`, strings.Repeat("0", 31) + "7"},
		{`{"type":"int","logicalType":"date"}`, `"1969-12-31"`, "01"},
		{`{"type":"int","logicalType":"date"}`, `2147483647`, "feffffff0f"},
		{`{"type":"long","logicalType":"time-micros"}`, `"00:00:00.000001"`, "02"},
		{timestampType, `"1969-12-31T23:59:59.999Z"`, "01"},
		{`{"type":"long","logicalType":"local-timestamp-nanos"}`, `"1970-01-01T00:00:00.000000001"`, "02"},
		{`["double","long"]`, `9007199254740993`, "028280808080808020"},
		{`["long","double"]`, `2.0`, "020000000000000040"},
		{`["null","string"]`, `null`, "00"},
		{`["string","bytes"]`, `{"bytes":"AA=="}`, "020200"},
		{twoRecordsUnion, `{"a-b.A":{"id":1}}`, "0002"},
		{`{"type":"map","values":{"type":"array","items":"boolean"}}`, `{"a":[true,false],"b":[]}`, "0402610401000002620000"},
		{`["null","R"]`, `{"f":{"f":null}}`, "020200"},
	} {
		encoder, source := compileAvroField(t, test.fieldType), `{"f":`+test.value+`}`
		encoded, err := encoder.EncodeValue([]byte(source))
		if err != nil || hex.EncodeToString(encoded[prefixSize:]) != test.encoding || roundTrip(encoder, source) != source {
			t.Errorf("%s as %s is %x (error %v), then %s; expected %s", source, test.fieldType, encoded, err, roundTrip(encoder, source), test.encoding)
		}
	}
}

func TestAvroResultsAreNormalizedOrNameTheInvalidField(t *testing.T) {
	for _, test := range []struct{ fieldType, source, expected string }{
		{decimalType, `{"f":"12"}`, `{"f":12.00}`},
		{decimalType, `{"f":1.2500e1}`, `{"f":12.50}`},
		{decimalType, `{"f":0.005}`, "field f: the number has 3 decimal places"},
		{decimalType, `{"f":1e28}`, "field f: the number has 31 digits"},
		{decimalType, `{"f":1e999999999}`, "field f: the number's digit count or exponent"},
		{decimalType + `,"default":"\u000b\u00ea"`, `{}`, `{"f":30.50}`},
		{`"int"`, "\ufeff {\"\\u0066\" : 1.0 }\r\n", `{"f":1}`},
		{`"int"`, `{"f":1.5}`, "field f: expected an integer"},
		{`"int"`, `{"f":2147483648}`, "field f: the number overflows"},
		{`"int"`, `{"f":1,"g":null}`, "field g: the schema has no such field"},
		{`"int"`, `{"f":1,"f":2}`, "field f: the field occurs twice"},
		{`"int"`, `{}`, "field f: the field is missing"},
		{`"int"`, `<html>`, "invalid JSON"},
		{`"float"`, `{"f":1e39}`, "field f: expected a number in the range"},
		{`"string","default":null`, `{}`, "its default is invalid"},
		{`"string"`, `{"f":"\ud800"}`, "field f: the string has an unpaired surrogate"},
		{`"string"`, `{"f":"\ufffd\ud83d\ude00\\ud800"}`, "{\"f\":\"\ufffd😀\\\\ud800\"}"},
		{`{"type":"string","logicalType":"uuid"}`, `{"f":"x"}`, "field f: expected a UUID"},
		{timestampType, `{"f":"2024-01-01T01:00:00+01:00"}`, `"2024-01-01T00:00:00.000Z"`},
		{timestampType, `{"f":"2024-01-01T00:00:00.0001Z"}`, "field f: the time is more precise"},
		{timestampType, `{"f":"2024-01-01T00:00:00.0000000001Z"}`, "field f: the time is more precise"},
		{`["null",` + timestampType + `]`, `{"f":1}`, `"1970-01-01T00:00:00.001Z"`},
		{`["string","null"]`, `{}`, `{"f":null}`},
		{`["long","string"]`, `{"f":"1"}`, `{"f":"1"}`},
		{`["null","long"]`, `{"f":"1"}`, `{"f":1}`},
		{`{"type":"array","items":["null","R"]}`, `{"f":[null,{"f":3}]}`, "field f[1].f: expected an array, got a number"},
		{`{"type":"enum","name":"E","symbols":["A"]}`, `{"f":"B"}`, `field f: the enum a-b.E has no symbol "B"`},
		{twoRecordsUnion, `{"f":{"id":1,"x":2}}`, `{"f":{"a-b.B":{"id":1,"x":2}}}`},
		{twoRecordsUnion, `{"f":{"id":1}}`, "field f: the object matches 2 branches"},
		{`"R","default":{}`, `{}`, "the nesting depth exceeds"},
		{`"int"`, strings.Repeat("[", 5000) + strings.Repeat("]", 5000), "the nesting depth exceeds"},
	} {
		expectSubstring(t, test.source, roundTrip(compileAvroField(t, test.fieldType), test.source), test.expected)
	}
}

func TestMalformedAvroFailsInBoundedMemory(t *testing.T) {
	hugeCount := binary.AppendVarint(nil, 1<<60)
	for _, test := range []struct {
		fieldType string
		payload   []byte
		expected  string
	}{
		{`"string"`, hugeCount, "field f: the length is 1152921504606846976"},
		{`"bytes"`, []byte{1}, "field f: the length is -1"},
		{`"string"`, []byte{2, 0xff}, "field f: the text is not valid UTF-8"},
		{`"int"`, hugeCount, "field f: an int overflows"},
		{`"int"`, []byte{0, 0}, "1 bytes follow"},
		{`["null","int"]`, []byte{4}, "field f: union has no index 2"},
		{`{"type":"array","items":"null"}`, hugeCount, "the value count exceeds"},
		{`{"type":"array","items":"null"}`, bytes.Repeat(binary.AppendVarint(nil, 1e6), 1000), "the value count exceeds"},
		{`["null","R"]`, bytes.Repeat([]byte{2}, 1e5), "the nesting depth exceeds"},
		{decimalType, append(binary.AppendVarint(nil, 1e6), make([]byte, 1e6)...), "the number's digit count"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := decodeFrame(compileAvroField(t, test.fieldType).schema, frame{payload: test.payload})
		runtime.ReadMemStats(&after)
		expectSubstring(t, test.fieldType, err, test.expected)
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 100<<20 {
			t.Errorf("%s allocated %d bytes; expected at most 100 MiB", test.fieldType, allocated)
		}
	}
}

func TestNestedAmbiguousUnionsReachTheValueLimit(t *testing.T) {
	encoder := compileAvroField(t, `["null","R",{"type":"record","name":"S","fields":[{"name":"f","type":["null","R","S"]}]}]`)
	source := strings.Repeat(`{"f":`, 60) + "1" + strings.Repeat("}", 60)
	var d jsondoc.Document
	if err := parseDocument(&d, []byte(source), maxDepth); err != nil {
		t.Fatal(err)
	}
	e := avroEncoder{output: output{valueCount: maxValueCount - 10000}}
	expectSubstring(t, source, e.encodeValue(encoder.schema.(*avroType), d.Root(), 0), "the value count exceeds")
}

const orderSchema = `{"type":"record","name":"Order","fields":[
	{"name":"id","type":"long"},{"name":"created","type":` + timestampType + `},{"name":"note","type":["null","string"]},
	{"name":"lines","type":{"type":"array","items":{"type":"record","name":"Line","fields":[
		{"name":"product","type":"string"},{"name":"quantity","type":"int"},{"name":"weight","type":"double"},{"name":"price","type":` + decimalType + `}]}}}]}`

// encodeRandomOrder encodes with an independent library.
func encodeRandomOrder(t testing.TB, reference *avro.Schema, random *rand.Rand, lineCount int) []byte {
	lines := make([]any, lineCount)
	for i := range lines {
		unscaled := new(big.Int).Lsh(big.NewInt(int64(random.Uint64())>>random.IntN(64)), uint(random.IntN(2)*random.IntN(30)))
		lines[i] = map[string]any{
			"product": fmt.Sprintf("product %c", random.Int32N(0x800)), "quantity": int32(random.Uint32()),
			"weight": random.NormFloat64(), "price": new(big.Rat).SetFrac(unscaled, big.NewInt(100)),
		}
	}
	encoded, err := reference.Encode(map[string]any{"id": int64(random.Uint64()), "created": time.UnixMilli(random.Int64N(1<<48) - 1<<46), "note": "x", "lines": lines})
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestRandomAvroRoundTripsAndCorruptAvroGivesValidJSONOrError(t *testing.T) {
	encoder, reference, random := compileEncoder(t, compileAvro, "", schemaSource{text: orderSchema}), avro.MustParse(orderSchema), rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		payload := encodeRandomOrder(t, reference, random, random.IntN(4))
		decoded, decodeErr := decodeFrame(encoder.schema, frame{payload: payload})
		encoded, err := encoder.EncodeValue(decoded)
		if err != nil || !bytes.Equal(encoded[prefixSize:], payload) {
			t.Fatalf("%x gave %s (error %v), then %x (error %v)", payload, decoded, decodeErr, encoded, err)
		}
		payload[random.IntN(len(payload))] = byte(random.Uint32())
		if decoded, err := decodeFrame(encoder.schema, frame{payload: payload}); err == nil && !json.Valid(decoded) {
			t.Fatalf("%x gave the invalid JSON %s", payload, decoded)
		}
	}
}

func runCodecBenchmarks(b *testing.B, encoder *Encoder, source []byte) {
	encoded, err := encoder.EncodeValue(source)
	if err != nil {
		b.Fatal(err)
	}
	run := func(name string, convert func([]byte) ([]byte, error), input []byte) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(source)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := convert(input); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("decode", encoder.Decode, encoded)
	run("encode", encoder.EncodeValue, source)
}

// BenchmarkAvro converts an order of about 1 KB of JSON.
func BenchmarkAvro(b *testing.B) {
	encoder := compileEncoder(b, compileAvro, "", schemaSource{text: orderSchema})
	source, _ := decodeFrame(encoder.schema, frame{payload: encodeRandomOrder(b, avro.MustParse(orderSchema), rand.New(rand.NewPCG(1, 2)), 10)})
	runCodecBenchmarks(b, encoder, source)
}
