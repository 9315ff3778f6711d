package copybook

import (
	"bytes"

	"github.com/weirbridge/weir/internal/adapter/decimaltext"
)

// A decimal is the integer in digits, which are ASCII, divided by 10 to the power of scale.
type decimal struct {
	digits     []byte
	scale      int
	isNegative bool
}

func isDigit(b byte) bool { return b-'0' <= 9 }

// parseDecimal is decimaltext.Parse.
func parseDecimal(buffer, text []byte) (number decimal, ok bool) {
	parsed, err := decimaltext.Parse(buffer, text)
	return decimal{digits: parsed.Digits, scale: parsed.Scale, isNegative: parsed.IsNegative}, err == nil
}

// normalize removes leading and trailing zeros. Zero has no digits and no sign.
func (d decimal) normalize() decimal {
	d.digits = trimLeadingZeros(d.digits)
	for len(d.digits) > 0 && d.digits[len(d.digits)-1] == '0' {
		d.digits, d.scale = d.digits[:len(d.digits)-1], d.scale-1
	}
	if len(d.digits) == 0 {
		d.scale, d.isNegative = 0, false
	}
	return d
}

func trimLeadingZeros(digits []byte) []byte {
	for len(digits) > 0 && digits[0] == '0' {
		digits = digits[1:]
	}
	return digits
}

// equalsText reports whether text is the same number as d, which is normalized.
func (d decimal) equalsText(text []byte) bool {
	other, _ := parseDecimal(make([]byte, 0, 32), text)
	other = other.normalize()
	return bytes.Equal(d.digits, other.digits) && d.scale == other.scale
}

// appendDecimalJSON appends the fields of a decimal as a JSON number, with all its decimal places.
func appendDecimalJSON(output, digits []byte, scale int, isNegative bool) []byte {
	if digits = trimLeadingZeros(digits); isNegative && len(digits) > 0 {
		output = append(output, '-')
	}
	integerCount := len(digits) - scale
	switch {
	case scale <= 0 && len(digits) == 0:
		return append(output, '0')
	case integerCount <= 0:
		return append(appendRepeated(append(output, '0', '.'), '0', -integerCount), digits...)
	}
	for i, digit := range digits { // A loop is faster than a call to memmove for so few bytes.
		if i == integerCount {
			output = append(output, '.')
		}
		output = append(output, digit)
	}
	if scale < 0 {
		return appendRepeated(output, '0', -scale)
	}
	return output
}
