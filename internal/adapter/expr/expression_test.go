package expr

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestEvaluate(t *testing.T) {
	for _, test := range [][3]string{
		{`.value`, `{"a":1234567890123456789.10,"b":30.50}`, `{"a":1234567890123456789.10,"b":30.50}`},
		{`.value.a`, "\ufeff{\"a\":1}\r\n", `1`},
		{`.value`, `<a b="1"><c>x</c></a>`, `{"a":{"@b":"1","c":"x"}}`},
		{`.value`, `12 Main Street`, `"12 Main Street"`},
		{`.value`, `"\ud83d\ude00\\ud800"`, `"😀\\ud800"`},
		{`.value.a`, `{"a":"\ud800"}`, `error: unpaired surrogate \ud800`},
		{`.value.a`, "{\"a\":\"\xe9\"}", `error: invalid UTF-8`},
		{`.value.a`, `{"a":1`, `error: .value is a string, since it is not valid JSON`},
		{`.value`, "\xff", `error: not valid UTF-8`},
		{`.value | @base64`, "\xff\x00", `"/wA="`},
		{`.value[]`, `[]`, `error: no output`},
		{`.value[]`, `[1,2]`, `error: several outputs`},
		{`.value | | 1`, ``, `error: unexpected token "|" at column 10`},
		{".value |\n  )", ``, `error: at line 2, column 3`},
		{`.value | missing(1)`, ``, `error: function not defined: missing/1`},
		{`.amount > 5`, ``, `error: expected .value.amount`},
		{`.reply.error`, ``, `error: expected .reply.body.error`},
		{`.offset`, strings.Repeat("[", 1000), `0`},
		{`select(.offset == 0) | {partition}`, strings.Repeat("[", 1000), `{"partition":0}`},
		{`.value`, strings.Repeat("[", 1000), `error: more than 200 levels`},
		{`.value`, "[" + strings.Repeat("0,", MaxNodes) + "0]", `error: more than 500000 values`},
		{`.value`, strings.Repeat("x", MaxValueBytes+1), `error: the limit is 16777216`},
		{`. as $r | $r.value`, `1`, `1`},
		{`def select(f): .value; select(1)`, `1`, `1`},
		{`.["val" + "ue"]`, `1`, `1`},
		{`if false then 1 end | .value`, `1`, `1`},
		{`"\(.value)"`, `1`, `"1"`},
	} {
		checkOutput(t, test[0], evaluateToJSON(test[0], test[1]), test[2])
	}
}

func TestInputObject(t *testing.T) {
	input := &Input{
		Topic: "orders", Partition: 1, Offset: 2, Timestamp: time.UnixMilli(1500), Key: []byte("007"), Attempt: 3, IdempotencyKey: "i",
		Headers: []kgo.RecordHeader{{Key: "a", Value: []byte("1")}, {Key: "a", Value: []byte("2")}, {Key: "b"}},
	}
	record := `"attempt":3,"headers":{"a":"2","b":null},"idempotency_key":"i","key":"007","offset":2,"partition":1,`
	for _, test := range [][2]string{
		{`.`, `{` + record + `"timestamp":"1970-01-01T00:00:01.500Z","topic":"orders","value":null}`},
		{`.reply.status`, `201`},
		{`.reply`, `{"body":{"ok":true},"headers":{"x-id":"1, 2"},"status":201}`},
	} {
		expression, _ := Compile("--test", test[0])
		output, _ := expression.Evaluate(input)
		actual, _ := EncodeJSON(output)
		checkOutput(t, test[0], string(actual), test[1])
		input.SetReply(Reply{Status: 201, Header: http.Header{"X-Id": {"1", "2"}}, Body: []byte(`{"ok":true}`)})
	}
}
