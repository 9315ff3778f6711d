package expr

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/itchyny/gojq"

	"github.com/weirbridge/weir/internal/adapter/jsondoc"
)

const byteOrderMark = "\ufeff"

var (
	errJSONLimit = errors.New("the JSON document exceeds a limit")
	errNotUTF8   = errors.New("a string is not valid UTF-8; convert it with @base64")
)

var documentPool = sync.Pool{New: func() any { return new(jsondoc.Document) }}

// decodeJSON decodes one JSON value, with numbers as json.Number. Its strings share one copy of data.
func decodeJSON(data []byte) (any, error) {
	if !utf8.Valid(data) {
		return nil, errors.New("invalid UTF-8")
	}
	document := documentPool.Get().(*jsondoc.Document) //nolint:forcetypeassert // The pool holds nothing else.
	defer documentPool.Put(document)
	defer document.Reset()
	switch err := document.Parse(data, jsondoc.Limits{MaxDepth: MaxDepth, MaxValueCount: MaxNodes}); {
	case errors.Is(err, jsondoc.ErrTooDeep):
		return nil, fmt.Errorf("%w: it is nested more than %d levels deep", errJSONLimit, MaxDepth)
	case errors.Is(err, jsondoc.ErrTooManyValues):
		return nil, fmt.Errorf("%w: it has more than %d values", errJSONLimit, MaxNodes)
	case err != nil:
		return nil, err
	}
	decoder := jsonDecoder{source: string(data)}
	value := decoder.decodeValue(document.Root())
	return value, decoder.err
}

// A jsonDecoder converts a document to values, and keeps the last error.
type jsonDecoder struct {
	source string
	err    error
}

// decodeText returns a string's content or a number's digits.
func (d *jsonDecoder) decodeText(value jsondoc.Value) string {
	if !value.HasEscape() {
		start, end := value.Span()
		return d.source[start:end]
	}
	content, err := value.Unquote()
	if err != nil {
		d.err = err
	}
	return string(content)
}

func (d *jsonDecoder) decodeValue(value jsondoc.Value) any {
	switch value.Kind() {
	case jsondoc.Boolean:
		return value.Literal()[0] == 't'
	case jsondoc.Number:
		return json.Number(d.decodeText(value))
	case jsondoc.String:
		return d.decodeText(value)
	case jsondoc.Array:
		elements := make([]any, value.CountChildren())
		for i, element := range value.Elements() {
			elements[i] = d.decodeValue(element)
		}
		return elements
	case jsondoc.Object:
		members := make(map[string]any, value.CountChildren()/2)
		for key, member := range value.Members() {
			members[d.decodeText(key)] = d.decodeValue(member)
		}
		return members
	default:
		return nil
	}
}

// Encode returns nil for null, a string's own bytes, and any other value as JSON.
func Encode(value any) ([]byte, error) {
	switch value := value.(type) {
	case nil:
		return nil, nil
	case string:
		return append([]byte{}, value...), nil
	}
	return EncodeJSON(value)
}

// EncodeJSON returns value as compact JSON, with sorted keys. Invalid UTF-8, NaN and infinity are errors.
func EncodeJSON(value any) ([]byte, error) {
	const maxPooledBytes = 256 << 10
	encoder := encoderPool.Get().(*jsonEncoder) //nolint:forcetypeassert // The pool holds nothing else.
	encoder.buffer = encoder.buffer[:0]
	switch err := encoder.encodeValue(value); {
	case err != nil:
		return nil, err
	case !utf8.Valid(encoder.buffer): // Quotes separate the strings, so the text is valid only if each string is.
		return nil, errNotUTF8
	case len(encoder.buffer) > MaxValueBytes:
		return nil, fmt.Errorf("the output has %d bytes; the limit is %d", len(encoder.buffer), MaxValueBytes)
	case cap(encoder.buffer) > maxPooledBytes:
		return encoder.buffer, nil
	}
	defer encoderPool.Put(encoder)
	return bytes.Clone(encoder.buffer), nil
}

var encoderPool = sync.Pool{New: func() any { return new(jsonEncoder) }}

// A jsonEncoder writes the same text as gojq.Marshal, into memory that it reuses.
type jsonEncoder struct {
	buffer []byte
	// members is a stack with the sorted members of each open object.
	members []objectMember
}

type objectMember struct {
	key   string
	value any
}

func (e *jsonEncoder) encodeValue(value any) error {
	switch value := value.(type) {
	case string:
		e.buffer = jsondoc.AppendQuoted(e.buffer, value)
	case json.Number:
		e.buffer = append(e.buffer, value...)
	case int:
		e.buffer = strconv.AppendInt(e.buffer, int64(value), 10)
	case bool:
		e.buffer = strconv.AppendBool(e.buffer, value)
	case nil:
		e.buffer = append(e.buffer, "null"...)
	case []any:
		e.buffer = append(e.buffer, '[')
		for i, element := range value {
			if i > 0 {
				e.buffer = append(e.buffer, ',')
			}
			if err := e.encodeValue(element); err != nil {
				return err
			}
		}
		e.buffer = append(e.buffer, ']')
	case map[string]any:
		return e.encodeObject(value)
	default:
		number, _ := gojq.Marshal(value) // It never fails.
		e.buffer = append(e.buffer, number...)
		return checkEncodable(value)
	}
	return nil
}

func (e *jsonEncoder) encodeObject(object map[string]any) error {
	start := len(e.members)
	for key, value := range object {
		e.members = append(e.members, objectMember{key, value})
	}
	members := e.members[start:]
	slices.SortFunc(members, func(a, b objectMember) int { return strings.Compare(a.key, b.key) })
	e.buffer = append(e.buffer, '{')
	for i, member := range members {
		if i > 0 {
			e.buffer = append(e.buffer, ',')
		}
		e.buffer = append(jsondoc.AppendQuoted(e.buffer, member.key), ':')
		if err := e.encodeValue(member.value); err != nil {
			return err
		}
	}
	e.buffer = append(e.buffer, '}')
	clear(e.members[start:])
	e.members = e.members[:start]
	return nil
}

// checkEncodable returns an error if gojq.Marshal would substitute part of value.
func checkEncodable(value any) error {
	switch value := value.(type) {
	case string:
		if !utf8.ValidString(value) {
			return errNotUTF8
		}
	case float64:
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return fmt.Errorf("the number %v is not finite", value)
		}
	case []any:
		for _, element := range value {
			if err := checkEncodable(element); err != nil {
				return err
			}
		}
	case map[string]any:
		for key, member := range value {
			if !utf8.ValidString(key) {
				return errNotUTF8
			} else if err := checkEncodable(member); err != nil {
				return err
			}
		}
	}
	return nil
}

// FormatScalar returns a string unchanged, and a number or boolean as JSON. Null, an array and
// an object are errors.
func FormatScalar(value any) (string, error) {
	switch value := value.(type) {
	case string:
		return value, nil
	case nil:
		return "", errors.New(`the value is null; for a default, append // "text"`)
	case []any, map[string]any:
		return "", fmt.Errorf("the value is an %s; expected a string, number or boolean", gojq.TypeOf(value))
	}
	data, err := EncodeJSON(value)
	return string(data), err
}
