package expr

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/itchyny/gojq"
)

// operatorFunctions names the function that replaces each operator.
var operatorFunctions = map[gojq.Operator]string{
	gojq.OpAdd: "_exact_add", gojq.OpSub: "_exact_subtract", gojq.OpMul: "_exact_multiply", gojq.OpDiv: "_exact_divide", gojq.OpMod: "_exact_modulo",
	gojq.OpEq: "_exact_eq", gojq.OpNe: "_exact_ne", gojq.OpGt: "_exact_gt", gojq.OpLt: "_exact_lt", gojq.OpGe: "_exact_ge", gojq.OpLe: "_exact_le",
}

// originalQueries caches the code of runOriginal by source.
var originalQueries sync.Map

// runOriginal returns the first output of a constant query that is not rewritten.
func runOriginal(source string, input any) any {
	code, ok := originalQueries.Load(source)
	if !ok {
		query, _ := gojq.Parse(source)
		code, _ = gojq.Compile(query)
		originalQueries.Store(source, code)
	}
	output, _ := code.(*gojq.Code).Run(input).Next() //nolint:forcetypeassert // The map holds nothing else.
	return output
}

// applyOperator returns a value or an error.
func (m *meter) applyOperator(operator gojq.Operator, left, right any) any {
	switch operator { //nolint:exhaustive // The others are arithmetic.
	case gojq.OpEq, gojq.OpNe:
		return (m.compareValues(left, right, 0) == 0) == (operator == gojq.OpEq)
	case gojq.OpLt, gojq.OpGe:
		return (m.compareValues(left, right, 0) < 0) == (operator == gojq.OpLt)
	case gojq.OpGt, gojq.OpLe:
		return (m.compareValues(left, right, 0) > 0) == (operator == gojq.OpGt)
	}
	if isNumber(left) && isNumber(right) {
		return m.applyArithmetic(operator, left, right)
	}
	if m.chargeOperands(operator, left, right); m.err != nil {
		return m.err
	}
	switch left := left.(type) {
	case string:
		if right, ok := right.(string); ok && operator == gojq.OpAdd {
			m.checkValueBytes(len(left) + len(right))
			return left + right
		}
	case []any:
		if right, ok := right.([]any); ok && operator == gojq.OpSub {
			return slices.DeleteFunc(slices.Clone(left), func(a any) bool {
				return slices.ContainsFunc(right, func(b any) bool { return m.compareValues(a, b, 0) == 0 })
			})
		}
	case map[string]any:
		if right, ok := right.(map[string]any); ok && operator == gojq.OpAdd {
			merged := make(map[string]any, len(left)+len(right))
			maps.Copy(merged, left)
			maps.Copy(merged, right)
			return merged
		}
	}
	return runOriginal(".[0] "+operator.String()+" .[1]", []any{left, right})
}

// chargeOperands charges for an arithmetic operator whose operands are not both numbers.
func (m *meter) chargeOperands(operator gojq.Operator, left, right any) {
	m.chargeShallow(left)
	m.chargeShallow(right)
	if operator == gojq.OpDiv {
		m.chargeCharacters(left)
	}
	if operator != gojq.OpMul {
		return
	}
	if isNumber(left) {
		left, right = right, left
	}
	if count, isCount := gojq.ToInt(right); isCount {
		repeated, _ := left.(string)
		byteCount := len(repeated) * min(max(count, 0), MaxValueBytes+1)
		m.checkValueBytes(byteCount)
		m.chargeBytes(byteCount)
		return
	}
	m.chargeDeep(left)
	m.chargeDeep(right)
}

// compareValues is gojq.Compare with exact numbers. It returns 0 once a limit is exceeded.
func (m *meter) compareValues(left, right any, depth int) int {
	m.chargeSteps(1)
	if m.checkDepth(depth); m.err != nil {
		return 0
	}
	if gojq.TypeOf(left) != gojq.TypeOf(right) {
		return gojq.Compare(left, right)
	}
	switch a := left.(type) {
	case nil, bool:
		return gojq.Compare(left, right)
	case string:
		b, _ := right.(string)
		m.chargeSteps(min(len(a), len(b)) / 256)
		return strings.Compare(a, b)
	case []any:
		b, _ := right.([]any)
		return slices.CompareFunc(a, b, func(x, y any) int { return m.compareChildren(x, y, depth) })
	case map[string]any:
		b, _ := right.(map[string]any)
		m.chargeSteps(4 * (len(a) + len(b)))
		keys := slices.Sorted(maps.Keys(a))
		order := slices.Compare(keys, slices.Sorted(maps.Keys(b)))
		for i := 0; order == 0 && i < len(keys); i++ {
			order = m.compareChildren(a[keys[i]], b[keys[i]], depth)
		}
		return order
	}
	return m.compareNumbers(left, right)
}

// compareChildren returns a nonzero order once a limit is exceeded, which ends the caller's loop.
func (m *meter) compareChildren(left, right any, depth int) int {
	if order := m.compareValues(left, right, depth+1); m.err == nil {
		return order
	}
	return 1
}

func (m *meter) compareNumbers(left, right any) int {
	if a, ok := getSmallInt(left); ok {
		if b, ok := getSmallInt(right); ok {
			return cmp.Compare(a, b)
		}
	}
	leftDigits, rightDigits := formatNumber(left), formatNumber(right)
	m.chargeSteps((len(leftDigits) + len(rightDigits)) / 8)
	x, _ := strconv.ParseFloat(leftDigits, 64)
	y, _ := strconv.ParseFloat(rightDigits, 64)
	// Rounding is monotonic, so unequal approximations have the exact order.
	if x != y || leftDigits == rightDigits {
		return gojq.Compare(x, y)
	}
	a, leftErr := m.convertToDecimal("comparison", left)
	b, rightErr := m.convertToDecimal("comparison", right)
	if err := cmp.Or(leftErr, rightErr); err != nil {
		m.fail("%w", err)
		return 0
	}
	return a.Cmp(b)
}

// rankValues replaces each element of an array with an integer of the same order, which
// gojq's sorting functions compare exactly.
func (m *meter) rankValues(input any) any {
	values, isArray := input.([]any)
	if !isArray {
		return newTypeError("sorting", input)
	}
	m.chargeShallow(values)
	indexes, ranks := make([]int, len(values)), make([]any, len(values))
	for i := range indexes {
		indexes[i] = i
	}
	slices.SortFunc(indexes, func(a, b int) int { return m.compareValues(values[a], values[b], 0) })
	rank := 0
	for position, index := range indexes {
		if position > 0 && m.compareValues(values[indexes[position-1]], values[index], 0) != 0 {
			rank++
		}
		ranks[index] = rank
	}
	return ranks
}

// sumValues implements add for an array.
func (m *meter) sumValues(input any) any {
	values, _ := input.([]any)
	if !slices.ContainsFunc(values, isNumber) {
		for _, value := range values {
			m.chargeShallow(value)
		}
		if m.err != nil {
			return m.err
		}
		return runOriginal("add", values)
	}
	var sum any
	for _, value := range values {
		if sum == nil {
			sum = value
		} else if value != nil {
			sum = m.applyOperator(gojq.OpAdd, sum, value)
		}
		if _, isError := sum.(error); isError || m.err != nil {
			break
		}
	}
	return sum
}
