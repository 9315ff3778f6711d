package expr

import (
	"context"
	"encoding/json"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"

	"github.com/itchyny/gojq"
)

// The limits of a value that is read or written.
const (
	MaxValueBytes = 16 << 20
	MaxDepth      = 200
	MaxNodes      = 500_000
)

// The limits of one evaluation, or of one rendering of a template.
const (
	MaxOutputs = 10_000
	// MaxSteps counts gojq's instructions, and equivalent work in functions.
	MaxSteps = 10_000_000
	// MaxAllocatedBytes limits an estimate of all allocations, including garbage.
	MaxAllocatedBytes = 256 << 20
	// MaxDuration stops an evaluation whose steps are slower than they are charged for.
	MaxDuration = 5 * time.Second
)

// ErrTimeout is the only evaluation error that may depend on the machine's load.
var ErrTimeout = fmt.Errorf("the evaluation ran for more than %v", MaxDuration)

// Estimated allocations.
const (
	elementBytes   = 32
	objectBytes    = 320
	matchBytes     = 512
	recursionBytes = 2048
)

// clockInterval is the number of instructions between readings of the clock.
const clockInterval = 256

var closedChannel = func() chan struct{} { c := make(chan struct{}); close(c); return c }()

// A budget is the resource usage of one evaluation.
type budget struct {
	instructionCount, stepCount, byteCount int
	lastClockReading                       time.Time
	elapsed                                time.Duration
	// err is the first limit exceeded. It ends the evaluation, even inside try.
	err error
}

// A meter enforces the limits. It is the context of a run, since gojq calls Done before each
// instruction. A function that may allocate much more than its input is charged beforehand.
type meter struct {
	context.Context //nolint:containedctx // It supplies Deadline and Value.
	*budget
	// patterns holds the regular expressions that the program has used.
	patterns map[string]*regexp.Regexp
}

func (m *meter) Done() <-chan struct{} {
	if m.instructionCount++; m.instructionCount%clockInterval == 0 {
		m.chargeSteps(clockInterval)
		m.chargeTime()
	}
	if m.err != nil {
		return closedChannel
	}
	return nil
}

func (m *meter) Err() error { return m.err }

func (m *meter) fail(format string, args ...any) {
	if m.err == nil {
		m.err = fmt.Errorf(format, args...)
	}
}

// chargeTime caps each interval, so that a pause of the whole process cannot reject a record.
func (m *meter) chargeTime() {
	now := time.Now()
	if !m.lastClockReading.IsZero() {
		m.elapsed += min(now.Sub(m.lastClockReading), MaxDuration/4)
	}
	if m.lastClockReading = now; m.elapsed > MaxDuration {
		m.fail("%w", ErrTimeout)
	}
}

func (m *meter) chargeSteps(count int) {
	if m.stepCount += count; m.stepCount > MaxSteps {
		m.fail("the evaluation took more than %d steps", MaxSteps)
	}
}

func (m *meter) chargeBytes(count int) {
	if m.byteCount += count; m.byteCount > MaxAllocatedBytes {
		m.fail("the evaluation allocated more than %d MiB", MaxAllocatedBytes>>20)
	}
}

func (m *meter) checkValueBytes(count int) {
	if count > MaxValueBytes {
		m.fail("a value has more than %d bytes", MaxValueBytes)
	}
}

func (m *meter) checkDepth(depth int) {
	if depth > MaxDepth {
		m.fail("a value is nested more than %d levels deep", MaxDepth)
	}
}

// chargeShallow charges for a copy of value that shares its children.
func (m *meter) chargeShallow(value any) {
	switch value := value.(type) {
	case string:
		m.checkValueBytes(len(value))
		m.chargeBytes(len(value))
	case []any:
		m.chargeBytes(len(value) * elementBytes)
	case map[string]any:
		m.chargeBytes(objectBytes + len(value)*2*elementBytes)
	}
}

// A valueSize counts a value's nodes and the bytes of its keys and scalars.
type valueSize struct{ nodeCount, byteCount int }

// chargeDeep charges for a full copy of value. A value that shares children may be
// exponentially larger than its memory, so this must precede any traversal.
func (m *meter) chargeDeep(value any) valueSize {
	var size valueSize
	m.measureValue(value, 0, &size)
	m.checkValueBytes(size.byteCount)
	m.chargeBytes(size.nodeCount*elementBytes + size.byteCount)
	return size
}

func (m *meter) measureValue(value any, depth int, size *valueSize) {
	size.nodeCount++
	m.chargeSteps(1)
	m.checkDepth(depth)
	switch value := value.(type) {
	case string:
		size.byteCount += len(value)
	case json.Number:
		size.byteCount += len(value)
	case *big.Int:
		size.byteCount += value.BitLen() / 3
	case []any:
		for i := 0; i < len(value) && m.err == nil; i++ {
			m.measureValue(value[i], depth+1, size)
		}
	case map[string]any:
		for key, member := range value {
			size.byteCount += len(key)
			if m.measureValue(member, depth+1, size); m.err != nil {
				return
			}
		}
	}
}

// checkText precedes a function that would replace invalid UTF-8 with U+FFFD.
func (m *meter) checkText(value any) error {
	if m.chargeDeep(value); m.err != nil {
		return m.err
	}
	return checkEncodable(value)
}

// checkToString is checkText, except that a string remains unchanged.
func (m *meter) checkToString(value any) error {
	if _, isString := value.(string); isString {
		m.chargeShallow(value)
		return nil
	}
	return m.checkText(value)
}

// chargeCharacters charges for an array of a string's characters.
func (m *meter) chargeCharacters(value any) {
	if characters, isString := value.(string); isString {
		m.chargeBytes(len(characters) * elementBytes)
	}
}

func (m *meter) chargeTranspose(value any) {
	rows, _ := value.([]any)
	columnCount := 0
	for _, row := range rows {
		cells, _ := row.([]any)
		columnCount = max(columnCount, len(cells))
	}
	m.chargeBytes(len(rows) * columnCount * elementBytes)
}

func (m *meter) chargeJoin(value, separator any) {
	elements, _ := value.([]any)
	object, _ := value.(map[string]any)
	m.checkValueBytes((len(elements) + len(object) - 1) * m.chargeDeep(separator).byteCount)
}

// chargePaths charges for assigning to paths in root, which copies the containers along each
// path once and pads arrays up to an index.
func (m *meter) chargePaths(root, paths any) {
	var previous []any
	list, _ := paths.([]any)
	for _, item := range list {
		path, _ := item.([]any)
		if m.checkDepth(len(path)); m.err != nil {
			return
		}
		node, isCopied := root, previous != nil
		for depth, component := range path {
			if !isCopied {
				m.chargeShallow(node)
			}
			isCopied = isCopied && depth+1 < len(previous) && m.compareValues(component, previous[depth], 0) == 0
			node = m.chargeChild(node, component)
		}
		previous = path
	}
}

// chargeChild returns the child of node that a path component selects, or node for a slice.
func (m *meter) chargeChild(node, component any) any {
	if key, isKey := component.(string); isKey {
		object, _ := node.(map[string]any)
		return object[key]
	}
	index, isIndex := gojq.ToInt(component)
	if !isIndex {
		return node
	}
	elements, _ := node.([]any)
	if index < 0 {
		index += len(elements)
	}
	if index >= 0 && index < len(elements) {
		return elements[index]
	}
	m.chargeBytes(min(max(index, len(elements))-len(elements), MaxAllocatedBytes) * elementBytes)
	return nil
}

// chargeSearch precedes a gojq function that takes quadratic time and compares numbers as float64.
func (m *meter) chargeSearch(value, target any) error {
	valueSize, targetSize := m.chargeDeep(value), m.chargeDeep(target)
	if m.chargeSteps(valueSize.nodeCount*targetSize.nodeCount/4 + valueSize.byteCount*targetSize.byteCount/1024); m.err != nil {
		return m.err
	}
	return checkFloatPrecision([]any{value, target})
}

// chargeRegexp charges for matching pattern, and with the flag g for each match.
func (m *meter) chargeRegexp(value, pattern, flags any) {
	if pair, isPair := pattern.([]any); isPair && len(pair) > 0 {
		pattern, flags = pair[0], pair[min(1, len(pair)-1)]
	}
	subject, _ := value.(string)
	source, _ := pattern.(string)
	options, _ := flags.(string)
	if m.chargeSteps(len(source) + len(subject)*len(source)/256); m.err != nil {
		return
	}
	key := options + "\x00" + source
	compiled, isCached := m.patterns[key]
	if !isCached {
		if strings.Contains(options, "i") {
			source = "(?i)" + source
		}
		if strings.Contains(options, "m") {
			source = "(?s)" + source
		}
		compiled, _ = regexp.Compile(source) // gojq reports the error.
		m.patterns[key] = compiled
		m.chargeBytes(8*recursionBytes + len(source)*matchBytes)
	}
	if compiled != nil && strings.Contains(options, "g") {
		cost := matchBytes * (1 + compiled.NumSubexp())
		m.chargeBytes(cost * len(compiled.FindAllStringIndex(subject, MaxAllocatedBytes/cost+1)))
	}
}

// parseJSON implements fromjson with the checks of a record's value.
func (m *meter) parseJSON(input any) any {
	document, isString := input.(string)
	if !isString {
		return newTypeError("fromjson", input)
	}
	m.chargeShallow(document)
	value, err := decodeJSON([]byte(document))
	if err != nil {
		return fmt.Errorf("fromjson: %w", err)
	}
	m.chargeBytes(m.chargeDeep(value).nodeCount * objectBytes / 2)
	return value
}
