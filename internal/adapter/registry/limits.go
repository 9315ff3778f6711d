package registry

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/weirbridge/weir/internal/text"
)

// These limits apply to the conversion of one key or value.
const (
	maxDepth       = 200
	maxValueCount  = 2_000_000
	maxOutputBytes = 32 << 20
)

var (
	errTooDeep        = fmt.Errorf("the nesting depth exceeds %d", maxDepth)
	errTooManyValues  = fmt.Errorf("the value count exceeds %d", maxValueCount)
	errOutputTooLarge = fmt.Errorf("the converted size exceeds %d MiB", maxOutputBytes>>20)
	errTruncated      = errors.New("the data is truncated")
	errUnknownField   = errors.New("the schema has no such field")
	errMissingField   = errors.New("the field is missing, and has no default")
	errDuplicateField = errors.New("the field occurs twice")
)

// An output is the buffer of one conversion, and enforces its limits.
type output struct {
	buffer     []byte
	valueCount int
}

// countValue must be called before each value is converted.
func (o *output) countValue(depth int) error {
	o.valueCount++
	switch {
	case depth > maxDepth:
		return errTooDeep
	case o.valueCount > maxValueCount:
		return errTooManyValues
	case len(o.buffer) > maxOutputBytes:
		return errOutputTooLarge
	}
	return nil
}

func (o *output) write(s string) { o.buffer = append(o.buffer, s...) }

// writeSeparator writes a comma, unless the next JSON element is the first of its object or array.
func (o *output) writeSeparator() {
	if last := o.buffer[len(o.buffer)-1]; last != '{' && last != '[' {
		o.buffer = append(o.buffer, ',')
	}
}

// A fieldError is an error with the path of the field that caused it.
type fieldError struct {
	segments []string // segments are in reverse order.
	cause    error
}

func (e *fieldError) Error() string {
	segments := slices.Clone(e.segments)
	slices.Reverse(segments)
	return fmt.Sprintf("field %s: %v", text.Sanitize(strings.TrimPrefix(strings.Join(segments, ""), "."), 300), e.cause)
}

func (e *fieldError) Unwrap() error { return e.cause }

func wrapFieldError[T string | []byte](name T, err error) error {
	return prependSegment("."+string(name[:min(len(name), 100)]), err)
}

func wrapIndexError(index int, err error) error {
	return prependSegment("["+strconv.Itoa(index)+"]", err)
}

func prependSegment(segment string, err error) error {
	located, ok := errors.AsType[*fieldError](err)
	if !ok {
		located = &fieldError{cause: err}
	}
	located.segments = append(located.segments, segment)
	return located
}
