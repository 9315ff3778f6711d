package copybook

import (
	"errors"
	"math"
	"math/big"
	"math/bits"
	"strconv"
)

// An IBM float has a sign bit, a 7-bit exponent of 16 with this bias, and a fraction below 1.
const ibmExponentBias = 64

// maxFloatDigits exceeds the significant digits of every float64.
const maxFloatDigits = 800

var errFloatPrecision = errors.New("the number exceeds the range or precision of the floating-point field")

// appendFloat appends the float nearest to number, which is normalized. That float must equal
// number to as many significant digits as number has, or decode to number.
func (l *Layout) appendFloat(output []byte, f *field, number decimal) ([]byte, error) {
	if len(number.digits) == 0 {
		return appendBits(output, f, 0), nil
	}
	if len(number.digits) > maxFloatDigits {
		return output, errFloatPrecision
	}
	text := string(number.digits) + "e" + strconv.Itoa(-number.scale)
	var encoded uint64
	var rounded []byte
	if l.options.Float == "ibm" {
		var value *big.Float
		if encoded, value = roundToIBMFloat(text, f.size); value == nil {
			return output, errFloatPrecision
		}
		rounded = value.Append(nil, 'e', len(number.digits)-1)
	} else {
		value, _ := strconv.ParseFloat(text, 8*f.size) // An overflow gives infinity, which differs from number.
		if encoded = math.Float64bits(value); f.size == 4 {
			encoded = uint64(math.Float32bits(float32(value)))
		}
		rounded = strconv.AppendFloat(make([]byte, 0, 32), value, 'e', len(number.digits)-1, 64)
	}
	if number.isNegative {
		encoded |= 1 << (8*f.size - 1)
	}
	output = appendBits(output, f, encoded)
	if !number.equalsText(rounded) {
		if shortest, _ := l.appendFloatJSON(nil, f, output[len(output)-f.size:]); !number.equalsText(shortest) {
			return output, errFloatPrecision
		}
	}
	return output, nil
}

// roundToIBMFloat returns the IBM float of size bytes that is nearest to the positive number in
// text, and its exact value. The value is nil if the number is out of range.
func roundToIBMFloat(text string, size int) (uint64, *big.Float) {
	fractionBits := 8*size - 8
	value, _, err := big.ParseFloat(text, 10, 256, big.ToNearestEven)
	if err != nil {
		return 0, nil
	}
	leadingZeroBits := -value.MantExp(nil) & 3
	value.SetPrec(uint(fractionBits - leadingZeroBits))
	exponent := (value.MantExp(nil) + 3) >> 2
	if exponent < -ibmExponentBias || exponent >= ibmExponentBias {
		return 0, nil
	}
	fraction, _ := new(big.Float).SetMantExp(value, fractionBits-4*exponent).Uint64()
	return uint64(exponent+ibmExponentBias)<<fractionBits | fraction, value
}

// appendFloatJSON appends the shortest decimal that encodes to data. It reports false for NaN and infinity.
func (l *Layout) appendFloatJSON(output []byte, f *field, data []byte) ([]byte, bool) {
	encoded := readBits(f, data)
	if l.options.Float != "ibm" {
		value := math.Float64frombits(encoded)
		if f.size == 4 {
			value = float64(math.Float32frombits(uint32(encoded)))
		}
		return strconv.AppendFloat(output, value, selectFloatFormat(value), -1, 8*f.size), !math.IsNaN(value) && !math.IsInf(value, 0)
	}
	fractionBits := 8*f.size - 8
	fraction := encoded & (1<<fractionBits - 1)
	if fraction == 0 {
		return append(output, '0'), true
	}
	precision := bits.Len64(fraction)
	if fraction == 1<<(fractionBits-4) || precision <= fractionBits-4 {
		precision = fractionBits + 1 // The next lower float has a smaller exponent, so it is closer.
	}
	value := new(big.Float).SetPrec(uint(precision)).SetUint64(fraction)
	value.SetMantExp(value, 4*(int(encoded>>fractionBits&0x7F)-ibmExponentBias)-fractionBits)
	if encoded>>(8*f.size-1) == 1 {
		value.Neg(value)
	}
	approximation, _ := value.Float64()
	return value.Append(output, selectFloatFormat(approximation), -1), true
}

// selectFloatFormat uses an exponent where JavaScript does.
func selectFloatFormat(value float64) byte {
	if magnitude := math.Abs(value); magnitude != 0 && (magnitude < 1e-6 || magnitude >= 1e21) {
		return 'e'
	}
	return 'f'
}
