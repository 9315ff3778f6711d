package expr

import (
	"cmp"
	"encoding/json"
	"math/bits"
	"strconv"

	"github.com/itchyny/gojq"
)

// maxSmallDigits leaves room in an int64 for the sum of two smallDecimals.
const maxSmallDigits = 18

var powersOfTen = func() (powers [maxSmallDigits + 1]int64) {
	powers[0] = 1
	for i := range maxSmallDigits {
		powers[i+1] = 10 * powers[i]
	}
	return powers
}()

// A smallDecimal is unscaled × 10^-scale. Most amounts fit one, and need no big.Rat.
type smallDecimal struct {
	unscaled int64
	scale    int
}

// getSmallDecimal returns value if it is a number of at most maxSmallDigits digits, with no exponent.
func getSmallDecimal(value any) (number smallDecimal, ok bool) {
	if integer, isInt := value.(int); isInt {
		return smallDecimal{unscaled: int64(integer)}, getMagnitude(int64(integer)) < uint64(powersOfTen[maxSmallDigits])
	}
	literal, _ := value.(json.Number)
	if literal == "" || len(literal) > maxSmallDigits {
		return number, false
	}
	for i := range len(literal) {
		switch c := literal[i]; c {
		case 'e', 'E':
			return number, false
		case '.':
			number.scale = len(literal) - i - 1
		case '-':
		default:
			number.unscaled = 10*number.unscaled + int64(c-'0')
		}
	}
	if literal[0] == '-' {
		number.unscaled = -number.unscaled
	}
	return number, true
}

func getMagnitude(integer int64) uint64 { return uint64(max(integer, -integer)) }

// multiplySmall returns the product, and whether it has at most maxSmallDigits digits.
func multiplySmall(a, b int64) (int64, bool) {
	high, low := bits.Mul64(getMagnitude(a), getMagnitude(b))
	return a * b, high == 0 && low < uint64(powersOfTen[maxSmallDigits])
}

// applySmallArithmetic returns the exact sum, difference or product, if all three numbers are small.
func applySmallArithmetic(operator gojq.Operator, left, right any) (result smallDecimal, ok bool) {
	a, isLeftSmall := getSmallDecimal(left)
	b, isRightSmall := getSmallDecimal(right)
	switch {
	case !isLeftSmall || !isRightSmall:
		return result, false
	case operator == gojq.OpMul:
		product, ok := multiplySmall(a.unscaled, b.unscaled)
		return smallDecimal{product, a.scale + b.scale}, ok
	case operator == gojq.OpSub:
		b.unscaled = -b.unscaled
	case operator != gojq.OpAdd:
		return result, false
	}
	if a.scale < b.scale {
		a, b = b, a
	}
	aligned, ok := multiplySmall(b.unscaled, powersOfTen[a.scale-b.scale])
	return smallDecimal{a.unscaled + aligned, a.scale}, ok
}

// round returns d with exactly scale decimal places, rounded as the jq function that mode names.
func (d smallDecimal) round(mode string, scale int) (rounded smallDecimal, ok bool) {
	if scale > maxSmallDigits {
		return rounded, false
	} else if scale >= d.scale {
		unscaled, ok := multiplySmall(d.unscaled, powersOfTen[scale-d.scale])
		return smallDecimal{unscaled, scale}, ok
	}
	divisor := powersOfTen[d.scale-scale]
	quotient, remainder := d.unscaled/divisor, d.unscaled%divisor
	if sign := cmp.Compare(remainder, 0); roundsAwayFromZero(mode, sign, cmp.Compare(2*getMagnitude(remainder), uint64(divisor)), quotient%2 != 0) {
		quotient += int64(sign)
	}
	return smallDecimal{quotient, scale}, true
}

func (d smallDecimal) trimZeros() smallDecimal {
	for d.scale > 0 && d.unscaled%10 == 0 {
		d.unscaled, d.scale = d.unscaled/10, d.scale-1
	}
	return d
}

// convertToValue returns a jq number with d.scale decimal places.
func (d smallDecimal) convertToValue() any {
	if d.scale == 0 {
		return int(d.unscaled)
	}
	digits := strconv.AppendUint(make([]byte, 0, 24), getMagnitude(d.unscaled), 10)
	literal := make([]byte, 0, 48)
	if d.unscaled < 0 {
		literal = append(literal, '-')
	}
	wholeCount := max(len(digits)-d.scale, 0)
	if literal = append(literal, digits[:wholeCount]...); wholeCount == 0 {
		literal = append(literal, '0')
	}
	literal = append(literal, '.')
	for range d.scale - len(digits) {
		literal = append(literal, '0')
	}
	return json.Number(append(literal, digits[wholeCount:]...))
}
