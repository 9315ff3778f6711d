package registry

import (
	"bytes"
	"errors"
	"fmt"
	"math/big"
	"math/bits"
	"strconv"

	"github.com/weirbridge/weir/internal/adapter/decimaltext"
)

// maxDecimalDigits limits the digits and the scale of a decimal, because conversion between
// bases takes quadratic time.
const maxDecimalDigits = 1000

var (
	errDecimalTooLong = fmt.Errorf("the number's digit count or exponent exceeds %d", maxDecimalDigits)
	errInvalidDecimal = errors.New("expected a decimal number")
)

// A decimal is digits × 10^-scale.
type decimal struct {
	isNegative bool
	digits     []byte // digits has no leading zero, and is empty for 0.
	scale      int
}

func parseDecimal(literal []byte) (decimal, error) {
	if len(literal) > 2*maxDecimalDigits {
		return decimal{}, errDecimalTooLong
	}
	parsed, err := decimaltext.Parse(make([]byte, 0, len(literal)+8), literal)
	if errors.Is(err, strconv.ErrSyntax) {
		return decimal{}, errInvalidDecimal
	}
	number := decimal{isNegative: parsed.IsNegative, digits: bytes.TrimLeft(parsed.Digits, "0"), scale: parsed.Scale}
	if err != nil || max(len(number.digits), number.scale, -number.scale) > maxDecimalDigits {
		return number, errDecimalTooLong
	}
	return number, nil
}

// rescale returns the same number with another scale, or an error if that needs rounding.
func (d decimal) rescale(scale int) (decimal, error) {
	for ; d.scale > scale && len(d.digits) > 0; d.scale-- {
		if d.digits[len(d.digits)-1] != '0' {
			return d, fmt.Errorf("the number has %d decimal places, and the schema's scale is %d", d.scale, scale)
		}
		d.digits = d.digits[:len(d.digits)-1]
	}
	for ; d.scale < scale && len(d.digits) > 0; d.scale++ {
		d.digits = append(d.digits, '0')
	}
	d.scale = scale
	return d, nil
}

// appendUnscaled appends the sign and digits.
func (d decimal) appendUnscaled(buffer []byte) []byte {
	if len(d.digits) == 0 {
		return append(buffer, '0')
	}
	if d.isNegative {
		buffer = append(buffer, '-')
	}
	return append(buffer, d.digits...)
}

// appendTwosComplement appends the unscaled value, big-endian, in as few bytes as possible.
func (d decimal) appendTwosComplement(buffer []byte) []byte {
	unscaled := d.appendUnscaled(make([]byte, 0, 32))
	if small, err := strconv.ParseInt(string(unscaled), 10, 64); err == nil {
		for shift := bits.Len64(uint64(small^small>>63)) / 8 * 8; shift >= 0; shift -= 8 {
			buffer = append(buffer, byte(small>>shift))
		}
		return buffer
	}
	large, _ := new(big.Int).SetString(string(unscaled), 10)
	if d.isNegative {
		large.Not(large)
	}
	encoded := large.FillBytes(make([]byte, large.BitLen()/8+1))
	for i := 0; d.isNegative && i < len(encoded); i++ {
		encoded[i] = ^encoded[i]
	}
	return append(buffer, encoded...)
}

// writeDecimal writes unscaled × 10^-scale as a JSON number. unscaled is big-endian two's complement.
func (o *output) writeDecimal(unscaled []byte, scale int) error {
	if len(unscaled) > maxDecimalDigits/2 || max(scale, -scale) > maxDecimalDigits {
		return errDecimalTooLong
	}
	isNegative := len(unscaled) > 0 && unscaled[0] >= 0x80
	digits := make([]byte, 0, 24)
	if len(unscaled) <= 8 {
		var small int64
		if isNegative {
			small = -1
		}
		for _, b := range unscaled {
			small = small<<8 | int64(b)
		}
		digits = strconv.AppendInt(digits, small, 10)
	} else {
		large := new(big.Int).SetBytes(unscaled)
		if isNegative {
			large.Sub(large, new(big.Int).Lsh(big.NewInt(1), uint(8*len(unscaled))))
		}
		digits = append(digits, large.String()...)
	}
	if isNegative {
		o.write("-")
		digits = digits[1:]
	}
	switch wholeCount := len(digits) - scale; {
	case scale == 0:
		o.buffer = append(o.buffer, digits...)
	case scale < 0:
		o.buffer = append(append(o.buffer, digits...), 'e')
		o.writeInt(int64(-scale))
	case wholeCount > 0:
		o.buffer = append(append(append(o.buffer, digits[:wholeCount]...), '.'), digits[wholeCount:]...)
	default:
		o.write("0.")
		for range -wholeCount {
			o.write("0")
		}
		o.buffer = append(o.buffer, digits...)
	}
	return nil
}
