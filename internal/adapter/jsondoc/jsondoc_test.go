package jsondoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/itchyny/gojq"
)

var samples = []string{
	``, ` `, `-`, `01`, `1.`, `1e+`, `[1,]`, `{"a":1,}`, `{,}`, `[] []`, `nul`, "1\x00", `"\u12"`, `"\u+123"`, `"\x"`,
	` { "a" : [ 1 , -0.5e+10 , 2E-3 , true , false , null , { } , [ ] ] , "a\u0062" : "" } `,
	`["a long string with \"quotes\", a \\, \/ \b\f\n\r\t and é` + "\x7f" + `","\ud83d\ude00 \ud83d \ude00\ud83d\u0041 \ufffd"]`,
}

func convertValue(v Value) any {
	switch v.Kind() {
	case String:
		content, _ := v.Unquote()
		return string(content)
	case Number:
		return json.Number(v.Literal())
	case Boolean:
		return string(v.Source()) == "true"
	case Array:
		elements := make([]any, v.CountChildren())
		for i, element := range v.Elements() {
			elements[i] = convertValue(element)
		}
		return elements
	case Object:
		members := map[string]any{}
		for key, member := range v.Members() {
			members[convertValue(key).(string)] = convertValue(member)
		}
		return members
	default:
		return nil
	}
}

// compareWithLibraries checks Parse against encoding/json, and AppendQuoted against gojq.
func compareWithLibraries(t *testing.T, source []byte) {
	var document Document
	err := document.Parse(source, Limits{MaxDepth: MaxDepth, MaxValueCount: len(source) + 1})
	if (err == nil) != json.Valid(source) {
		t.Fatalf("Parse(%q) returned %v, and json.Valid disagrees", source, err)
	}
	if !utf8.Valid(source) {
		return
	}
	if expected, _ := gojq.Marshal(string(source)); !bytes.Equal(AppendQuoted(nil, source), expected) {
		t.Fatalf("AppendQuoted returned %s; expected %s", AppendQuoted(nil, source), expected)
	}
	var expected any
	decoder := json.NewDecoder(bytes.NewReader(source))
	decoder.UseNumber()
	if err == nil && (decoder.Decode(&expected) != nil || !reflect.DeepEqual(convertValue(document.Root()), expected)) {
		t.Fatalf("%q gave %#v; expected %#v", source, convertValue(document.Root()), expected)
	}
}

func FuzzParse(f *testing.F) {
	for _, sample := range samples {
		f.Add([]byte(sample))
	}
	f.Fuzz(compareWithLibraries)
}

func TestMutatedSamplesMatchLibraries(t *testing.T) {
	const alphabet = "\"\\{}[],:-+.eEu019 !#]~\t\x00\x1f\x7f\xa2\xdc\xff"
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 5000 {
		source := []byte(samples[len(samples)-1-i%2])
		for range 1 + random.IntN(2) {
			start := random.IntN(len(source))
			source = slices.Replace(source, start, min(start+random.IntN(3), len(source)), alphabet[random.IntN(len(alphabet))])
		}
		compareWithLibraries(t, source)
		compareWithLibraries(t, source[:random.IntN(len(source))])
	}
}

func TestLimits(t *testing.T) {
	for source, expected := range map[string]error{`{"a":[1,2]}`: nil, `[[[]]]`: ErrTooDeep, `[1,2,3,4]`: ErrTooManyValues} {
		if err := new(Document).Parse([]byte(source), Limits{MaxDepth: 2, MaxValueCount: 4}); !errors.Is(err, expected) {
			t.Errorf("Parse(%s) returned %v; expected %v", source, err, expected)
		}
	}
}
