package registry

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/weirbridge/weir/internal/adapter/jsondoc"
)

var errInvalidUTF8 = errors.New("the text is not valid UTF-8")

// checkJSON returns an error unless source is JSON. It is for text that is not converted, and
// so may be nested deeper than maxDepth.
func checkJSON(source []byte) error {
	s := scratchPool.Get().(*scratch)
	defer scratchPool.Put(s)
	defer s.document.Reset()
	return parseDocument(&s.document, source, jsondoc.MaxDepth)
}

// parseDocument replaces the content of document.
func parseDocument(document *jsondoc.Document, source []byte, depthLimit int) error {
	if len(source) > maxOutputBytes {
		return errOutputTooLarge
	}
	switch err := document.Parse(source, jsondoc.Limits{MaxDepth: depthLimit, MaxValueCount: maxValueCount}); {
	case errors.Is(err, jsondoc.ErrTooDeep):
		return errTooDeep
	case errors.Is(err, jsondoc.ErrTooManyValues):
		return errTooManyValues
	case err != nil:
		return fmt.Errorf("invalid JSON: %w", err)
	case !utf8.Valid(source):
		return errInvalidUTF8
	}
	return nil
}

func newTypeError(v jsondoc.Value, expected any) error {
	return fmt.Errorf("expected %v, got %v", expected, v.Kind())
}

func readString(v jsondoc.Value) ([]byte, error) {
	if v.Kind() != jsondoc.String {
		return nil, newTypeError(v, jsondoc.String)
	}
	return v.Unquote()
}

func readBase64(v jsondoc.Value) ([]byte, error) {
	encoded, err := readString(v)
	if err != nil {
		return nil, err
	}
	decoded, err := base64.StdEncoding.AppendDecode(nil, encoded)
	if err != nil {
		return nil, errors.New("expected standard base64 with padding")
	}
	return decoded, nil
}

// readBoolean returns 0 or 1. Like the other scalar readers it also accepts a string, because
// replies converted from XML have no other type.
func readBoolean(v jsondoc.Value) (byte, error) {
	if kind := v.Kind(); kind == jsondoc.Boolean || kind == jsondoc.String {
		switch string(v.Literal()) {
		case "false":
			return 0, nil
		case "true":
			return 1, nil
		}
	}
	return 0, newTypeError(v, jsondoc.Boolean)
}

func readDecimal(v jsondoc.Value) (decimal, error) {
	if kind := v.Kind(); kind != jsondoc.Number && kind != jsondoc.String {
		return decimal{}, newTypeError(v, jsondoc.Number)
	}
	return parseDecimal(v.Literal())
}

// isIntegerLiteral reports whether a JSON number has no fraction or exponent.
func isIntegerLiteral(literal []byte) bool {
	return !slices.ContainsFunc(literal, func(c byte) bool { return c == '.' || c > '9' })
}

// readIntegerText returns the sign and digits of an integer in any notation, such as 1.0 or 1e3.
func readIntegerText(v jsondoc.Value) ([]byte, error) {
	if v.Kind() == jsondoc.Number {
		if literal := v.Literal(); isIntegerLiteral(literal) {
			return literal, nil
		}
	}
	number, err := readDecimal(v)
	if err != nil {
		return nil, err
	}
	if number, err = number.rescale(0); err != nil {
		return nil, errors.New("expected an integer, got a fraction")
	}
	return number.appendUnscaled(nil), nil
}

func readInt(v jsondoc.Value, bitSize int) (int64, error) {
	digits, err := readIntegerText(v)
	if err != nil {
		return 0, err
	}
	number, err := strconv.ParseInt(string(digits), 10, bitSize)
	if err != nil {
		return 0, fmt.Errorf("the number overflows a signed %d-bit integer", bitSize)
	}
	return number, nil
}

func readUint(v jsondoc.Value, bitSize int) (uint64, error) {
	digits, err := readIntegerText(v)
	if err != nil {
		return 0, err
	}
	number, err := strconv.ParseUint(string(digits), 10, bitSize)
	if err != nil {
		return 0, fmt.Errorf("the number overflows an unsigned %d-bit integer", bitSize)
	}
	return number, nil
}

// readFloatBits returns the IEEE 754 bits of the nearest float of bitSize 32 or 64.
func readFloatBits(v jsondoc.Value, bitSize int) (uint64, error) {
	if kind := v.Kind(); kind != jsondoc.Number && kind != jsondoc.String {
		return 0, newTypeError(v, jsondoc.Number)
	}
	number, err := strconv.ParseFloat(string(v.Literal()), bitSize)
	switch {
	case err != nil:
		return 0, fmt.Errorf("expected a number in the range of a %d-bit float", bitSize)
	case bitSize == 32:
		return uint64(math.Float32bits(float32(number))), nil
	case math.IsNaN(number):
		return 0x7ff8 << 48, nil // The canonical NaN, which Go's differs from.
	}
	return math.Float64bits(number), nil
}

// A fieldMatcher pairs the members of JSON objects with the fields of records or messages.
type fieldMatcher struct {
	// stack holds a token index for each field of each open object, or 0 for a missing field.
	stack []int32
}

// pushFields pushes fieldCount entries for object, and returns them. indexes maps a field's name
// to its entry. The caller must call popFields, even after an error.
func (m *fieldMatcher) pushFields(object jsondoc.Value, indexes map[string]int, fieldCount int) ([]int32, error) {
	m.stack = append(m.stack, make([]int32, fieldCount)...)
	entries := m.stack[len(m.stack)-fieldCount:]
	if object.Kind() != jsondoc.Object {
		return nil, newTypeError(object, jsondoc.Object)
	}
	for key, value := range object.Members() {
		name, err := readString(key)
		index, isKnown := indexes[string(name)]
		switch {
		case err != nil || !isKnown:
			return nil, wrapFieldError(key.Literal(), errUnknownField)
		case entries[index] != 0:
			return nil, wrapFieldError(name, errDuplicateField)
		}
		entries[index] = value.Index
	}
	return entries, nil
}

func (m *fieldMatcher) popFields(fieldCount int) { m.stack = m.stack[:len(m.stack)-fieldCount] }
