// Package decimaltext splits the text of a decimal number into its sign, digits and scale.
package decimaltext

import "strconv"

// A Number is the integer in Digits, which are ASCII, divided by 10 to the power of Scale.
type Number struct {
	Digits     []byte
	Scale      int
	IsNegative bool
}

// Parse parses a number with an optional sign, fraction and exponent. The result's digits use
// the capacity of buffer. The error matches strconv.ErrSyntax, or strconv.ErrRange if the
// exponent overflows 16 bits.
func Parse(buffer, text []byte) (number Number, err error) {
	number.Digits = buffer[:0]
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		number.IsNegative, text = text[0] == '-', text[1:]
	}
	hasPoint := false
	for i, b := range text {
		switch {
		case b-'0' <= 9:
			if number.Digits = append(number.Digits, b); hasPoint {
				number.Scale++
			}
		case b == '.' && !hasPoint:
			hasPoint = true
		case (b == 'e' || b == 'E') && len(number.Digits) > 0:
			exponent, err := strconv.ParseInt(string(text[i+1:]), 10, 16)
			number.Scale -= int(exponent)
			return number, err
		default:
			return number, strconv.ErrSyntax
		}
	}
	if len(number.Digits) == 0 {
		return number, strconv.ErrSyntax
	}
	return number, nil
}
