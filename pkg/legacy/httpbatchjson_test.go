package legacy

import (
	"reflect"
	"testing"

	"github.com/weirbridge/weir/pkg/worker"
)

func TestBatchRequestFormat(t *testing.T) {
	records := []worker.Record{
		{Topic: "t", Offset: 7, Attempt: 2, Key: []byte{0xff}, Value: []byte("\"é\n"), Headers: []worker.Header{{Key: "a b", Value: []byte("c")}}},
		{Topic: "t", Key: []byte{}},
	}
	const expected = `[{"id":"x","source":"t:0:7","attempt":2,"key":null,"key_base64":"/w==","value":"\"é\n","headers":"a%20b=c"},` +
		`{"id":"y","source":"t:0:0","attempt":0,"key":"","value":null}]`
	if actual := encodeBatchRequest(records, []string{"x", "y"}, false); string(actual) != expected {
		t.Errorf("got %s; expected %s", actual, expected)
	}
}

func TestBatchResponseFormat(t *testing.T) {
	items, err := decodeBatchResponse([]byte(`[{"Id":"\u0061","Value":"\ud800` + "\xff" + `","STATUS":201,"other":[]},
		{"value":null,"status":null,"error":null,"value_base64":null},{"value":""},{"value":{"a": "\n"},"value_base64":"/w==","error":"e"}]`))
	expected := []batchResponseItem{
		{ID: []byte("a"), Status: 201, HasValue: true, Value: []byte("\ufffd\ufffd")}, {HasValue: true}, {HasValue: true, Value: []byte{}},
		{HasValue: true, Value: []byte(`{"a": "\n"}`), ValueBase64: []byte{0xff}, Error: "e"},
	}
	if err != nil || !reflect.DeepEqual(items, expected) {
		t.Errorf("got %+v (error %v); expected %+v", items, err, expected)
	}
	for _, body := range []string{`{}`, `[1]`, `[{"status":"200"}]`, `[{"id":"a"}`} {
		if _, err := decodeBatchResponse([]byte(body)); err == nil {
			t.Errorf("%s was accepted", body)
		}
	}
}
