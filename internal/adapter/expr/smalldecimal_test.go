package expr

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/itchyny/gojq"
)

func TestSmallDecimalsMatchBigDecimals(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	newNumber := func() any {
		unscaled := []int64{random.Int64N(powersOfTen[random.IntN(len(powersOfTen))]), 5 * powersOfTen[random.IntN(18)], math.MaxInt64, math.MinInt64}[random.IntN(18)/4%4]
		return smallDecimal{unscaled * int64(1-2*random.IntN(2)), random.IntN(3) * random.IntN(9)}.convertToValue()
	}
	// An exponent selects the big.Rat implementation.
	addExponent := func(number any) any { return json.Number(formatNumber(number) + "e0") }
	for range 5000 {
		m, left, right := &meter{budget: &budget{}}, newNumber(), newNumber()
		operator := []gojq.Operator{gojq.OpAdd, gojq.OpSub, gojq.OpMul}[random.IntN(3)]
		if actual, expected := m.applyArithmetic(operator, left, right), m.applyArithmetic(operator, addExponent(left), right); actual != expected {
			t.Fatalf("%v %v %v gave %#v; expected %#v", left, operator, right, actual, expected)
		}
		mode, scale := []string{"floor", "ceil", "trunc", "round", "rint"}[random.IntN(5)], random.IntN(4)*random.IntN(9)
		if actual, expected := m.roundNumber(left, mode, scale), m.roundNumber(addExponent(left), mode, scale); actual != expected {
			t.Fatalf("%v | %s(%d) gave %#v; expected %#v", left, mode, scale, actual, expected)
		}
	}
}
