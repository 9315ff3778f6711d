package legacy

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"sync"
	"unicode/utf8"

	"github.com/weirbridge/weir/internal/adapter/jsondoc"
	"github.com/weirbridge/weir/pkg/worker"
)

// encodeBatchRequest returns the JSON array of records, whose ids correspond by index.
func encodeBatchRequest(records []worker.Record, ids []string, omitHeaders bool) []byte {
	const itemOverhead = 96 // An estimate of the names, the numbers and the escapes.
	byteCount := 0
	for i := range records {
		byteCount += itemOverhead + len(ids[i]) + len(records[i].Topic) + len(records[i].Key) + len(records[i].Value)*9/8
	}
	payload := append(make([]byte, 0, byteCount), '[')
	for i := range records {
		record := &records[i]
		if i > 0 {
			payload = append(payload, ',')
		}
		payload = jsondoc.AppendQuoted(append(payload, `{"id":`...), ids[i])
		payload = jsondoc.AppendQuoted(append(payload, `,"source":`...), formatPosition(*record))
		payload = strconv.AppendInt(append(payload, `,"attempt":`...), int64(record.Attempt), 10)
		payload = appendBytesMember(payload, "key", record.Key)
		payload = appendBytesMember(payload, "value", record.Value)
		if headers := record.Headers; !omitHeaders && len(headers) > 0 {
			if encoded := encodeHeaders(headers); encoded != "" {
				payload = jsondoc.AppendQuoted(append(payload, `,"headers":`...), encoded)
			}
		}
		payload = append(payload, '}')
	}
	return append(payload, ']')
}

// appendBytesMember appends data as a string if it is valid UTF-8, which JSON strings require.
// Otherwise that member is null, and the member NAME_base64 has the bytes.
func appendBytesMember(payload []byte, name string, data []byte) []byte {
	payload = append(append(append(payload, `,"`...), name...), `":`...)
	switch {
	case data == nil:
		return append(payload, "null"...)
	case utf8.Valid(data):
		return jsondoc.AppendQuoted(payload, data)
	}
	payload = append(append(append(payload, `null,"`...), name...), `_base64":"`...)
	return append(base64.StdEncoding.AppendEncode(payload, data), '"')
}

type batchResponseItem struct {
	ID       []byte
	Status   int
	HasValue bool
	// Value is a string's content, nil for null, or any other JSON verbatim.
	Value       []byte
	ValueBase64 []byte
	Error       string
}

var responseDocumentPool = sync.Pool{New: func() any { return new(jsondoc.Document) }}

// decodeBatchResponse returns items that refer to body.
func decodeBatchResponse(body []byte) ([]batchResponseItem, error) {
	document := responseDocumentPool.Get().(*jsondoc.Document)
	defer responseDocumentPool.Put(document)
	defer document.Reset()
	if err := document.Parse(body, jsondoc.Limits{MaxDepth: jsondoc.MaxDepth, MaxValueCount: math.MaxInt}); err != nil {
		return nil, err
	}
	root := document.Root()
	if root.Kind() != jsondoc.Array {
		return nil, fmt.Errorf("it is %v", root.Kind())
	}
	items := make([]batchResponseItem, root.CountChildren())
	for i, element := range root.Elements() {
		if element.Kind() != jsondoc.Object {
			return nil, fmt.Errorf("item %d is %v", i+1, element.Kind())
		}
		for key, value := range element.Members() {
			if err := items[i].setMember(decodeString(key), value); err != nil {
				return nil, fmt.Errorf("the %s of item %d is invalid: %w", key.Literal(), i+1, err)
			}
		}
	}
	return items, nil
}

// setMember ignores the case of name, since some serializers write "Id" and "Value".
func (item *batchResponseItem) setMember(name []byte, value jsondoc.Value) error {
	isNamed := func(expected string) bool {
		return len(name) == len(expected) && bytes.EqualFold(name, []byte(expected))
	}
	switch kind := value.Kind(); {
	case isNamed("id") && kind == jsondoc.String:
		item.ID = decodeString(value)
	case isNamed("value"):
		if item.HasValue, item.Value = true, nil; kind != jsondoc.Null {
			item.Value = decodeString(value)
		}
	case isNamed("status"):
		return json.Unmarshal(value.Source(), &item.Status)
	case isNamed("value_base64"):
		return json.Unmarshal(value.Source(), &item.ValueBase64)
	case isNamed("error"):
		return json.Unmarshal(value.Source(), &item.Error)
	}
	return nil
}

// decodeString returns a string's content, or the JSON of another value. Like encoding/json, it
// replaces an unpaired surrogate or an invalid byte in a string with U+FFFD.
func decodeString(value jsondoc.Value) []byte {
	content, _ := value.Unquote()
	if value.Kind() == jsondoc.String && !utf8.Valid(content) {
		return []byte(string(bytes.Runes(content)))
	}
	return content
}
