package copybook

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The sign nibbles of packed decimals, and of zoned decimals in EBCDIC.
const (
	positiveNibble = 0xC
	negativeNibble = 0xD
	unsignedNibble = 0xF
)

// The characters that replace a signed digit in ASCII, indexed by the digit.
const (
	asciiNegatives  = "pqrstuvwxy"
	ebcdicPositives = "{ABCDEFGHI"
	ebcdicNegatives = "}JKLMNOPQR"
)

// maxBinaryDigits is the length of the largest uint64.
const maxBinaryDigits = 20

var errNotNumber = errors.New("expected a number")

// appendNumber appends the number in text, in f's representation.
func (l *Layout) appendNumber(output []byte, f *field, text []byte) ([]byte, error) {
	var parseBuffer, digitBuffer [48]byte
	number, ok := parseDecimal(parseBuffer[:0], text)
	if !ok {
		return output, errNotNumber
	}
	if number = number.normalize(); f.kind == floatKind {
		return l.appendFloat(output, f, number)
	}
	digitCount, trailingZeroCount := f.digitCount, f.scale-number.scale
	if f.usage == nativeBinaryUsage {
		digitCount = maxBinaryDigits
	}
	switch {
	case len(number.digits) == 0:
		trailingZeroCount = 0
	case number.isNegative && !f.isSigned:
		return output, fmt.Errorf("the number is negative, and PIC %s has no sign", f.picture)
	case trailingZeroCount < 0:
		return output, fmt.Errorf("the number would be rounded in PIC %s", f.picture)
	case len(number.digits)+trailingZeroCount > digitCount:
		return output, f.newOverflowError()
	}
	digits := appendRepeated(digitBuffer[:0], '0', digitCount-len(number.digits)-trailingZeroCount)
	digits = appendRepeated(append(digits, number.digits...), '0', trailingZeroCount)
	switch f.kind {
	case zonedKind:
		return l.appendZoned(output, f, digits, number.isNegative), nil
	case packedKind:
		return appendPacked(output, f, digits, number.isNegative), nil
	case binaryKind:
		return appendBinary(output, f, digits, number.isNegative)
	}
	edited := f.appendEdited(parseBuffer[:0], digits, number.isNegative)
	if l.options.DecimalComma {
		swapSeparators(edited)
	}
	return l.charset.appendEncoded(output, edited)
}

func (f *field) newOverflowError() error {
	return fmt.Errorf("the number is too large for PIC %s", f.picture)
}

func (l *Layout) appendZoned(output []byte, f *field, digits []byte, isNegative bool) []byte {
	start := len(output)
	for _, digit := range digits {
		output = append(output, digit-'0'+l.charset.zero)
	}
	if !f.isSigned {
		return output
	}
	if f.isSignSeparate {
		index := len(output)
		if f.isSignLeading {
			index = start
		}
		return slices.Insert(output, index, l.charset.fromASCII[formatInsertion('+', isNegative)])
	}
	signed := &output[len(output)-1]
	if f.isSignLeading {
		signed = &output[start]
	}
	switch digit := *signed & 0xF; {
	case l.charset.isEBCDIC:
		*signed = getSignNibble(f, isNegative)<<4 | digit
	case l.options.Sign == "ebcdic" && isNegative:
		*signed = ebcdicNegatives[digit]
	case l.options.Sign == "ebcdic":
		*signed = ebcdicPositives[digit]
	case isNegative:
		*signed = asciiNegatives[digit]
	}
	return output
}

func getSignNibble(f *field, isNegative bool) byte {
	switch {
	case isNegative:
		return negativeNibble
	case f.isSigned:
		return positiveNibble
	}
	return unsignedNibble
}

func appendPacked(output []byte, f *field, digits []byte, isNegative bool) []byte {
	if len(digits)%2 == 0 {
		output, digits = append(output, digits[0]&0xF), digits[1:]
	}
	for ; len(digits) > 1; digits = digits[2:] {
		output = append(output, digits[0]<<4|digits[1]&0xF)
	}
	return append(output, digits[0]<<4|getSignNibble(f, isNegative))
}

func appendBinary(output []byte, f *field, digits []byte, isNegative bool) ([]byte, error) {
	value, err := strconv.ParseUint(string(digits), 10, 64)
	limit := ^uint64(0) >> (64 - 8*f.size)
	if f.isSigned {
		limit /= 2
	}
	if isNegative {
		limit++
	}
	if err != nil || value > limit {
		return output, f.newOverflowError()
	}
	if isNegative {
		value = -value
	}
	return appendBits(output, f, value), nil
}

func appendBits(output []byte, f *field, bits uint64) []byte {
	for i := f.size - 1; i >= 0; i-- {
		output = append(output, byte(bits>>(8*i)))
	}
	if f.isLittleEndian {
		slices.Reverse(output[len(output)-f.size:])
	}
	return output
}

func readBits(f *field, data []byte) (bits uint64) {
	for i, b := range data {
		if f.isLittleEndian {
			bits |= uint64(b) << (8 * i)
		} else {
			bits = bits<<8 | uint64(b)
		}
	}
	return bits
}

// appendNumberJSON appends the number in data as JSON. It reports false if data is invalid.
func (l *Layout) appendNumberJSON(output []byte, f *field, data []byte) ([]byte, bool) {
	var buffer [48]byte
	var digits []byte
	var isNegative, ok bool
	scale := f.scale
	switch f.kind {
	case floatKind:
		return l.appendFloatJSON(output, f, data)
	case binaryKind:
		digits, isNegative = readBinary(buffer[:maxBinaryDigits], f, data)
		ok = true
	case packedKind:
		digits, isNegative, ok = readPacked(buffer[:0], data)
	case zonedKind:
		digits, isNegative, ok = l.readZoned(buffer[:0], f, data)
	default:
		text := make([]byte, 0, 48)
		for _, b := range data {
			text = append(text, l.charset.plainASCII[b])
		}
		if l.options.DecimalComma {
			swapSeparators(text)
		}
		var number decimal
		number, ok = f.parseEdited(buffer[:0], text)
		digits, scale, isNegative = number.digits, number.scale, number.isNegative
	}
	if ok && (f.isSigned || !isNegative) {
		return appendDecimalJSON(output, digits, scale, isNegative), true
	}
	if bytes.Count(data, data[:1]) == len(data) && len(l.charset.trimPadding(data)) == 0 {
		return append(output, "null"...), true // The program did not set the field.
	}
	return output, false
}

// readBinary writes the digits at the end of buffer. Like readPacked and readZoned, it does not
// return a decimal, which is too large for the compiler to keep in registers.
func readBinary(buffer []byte, f *field, data []byte) (digits []byte, isNegative bool) {
	bits, shift := readBits(f, data), 64-8*f.size
	signed := int64(bits<<shift) >> shift
	if isNegative = f.isSigned && signed < 0; isNegative {
		bits = -uint64(signed)
	}
	start := len(buffer)
	for ; bits > 0; bits /= 10 {
		start--
		buffer[start] = '0' + byte(bits%10)
	}
	return buffer[start:], isNegative
}

// readSignNibble accepts the alternative signs too: A and E are positive, and B is negative.
func readSignNibble(nibble byte) (isNegative, ok bool) {
	return nibble == negativeNibble || nibble == 0xB, nibble > 9
}

func readPacked(digits, data []byte) (_ []byte, isNegative, ok bool) {
	for len(data) > 1 && data[0] == 0 {
		data = data[1:]
	}
	last := data[len(data)-1]
	for _, b := range data[:len(data)-1] {
		if b>>4 > 9 || b&0xF > 9 {
			return nil, false, false
		}
		digits = append(digits, '0'+b>>4, '0'+b&0xF)
	}
	isNegative, ok = readSignNibble(last & 0xF)
	return append(digits, '0'+last>>4), isNegative, ok && last>>4 <= 9
}

func (l *Layout) readZoned(digits []byte, f *field, data []byte) (_ []byte, isNegative, ok bool) {
	signIndex := len(data) - 1
	if f.isSignLeading {
		signIndex = 0
	}
	for i, b := range data {
		digit, ok := b-l.charset.zero, true
		switch {
		case i == signIndex && f.isSignSeparate:
			sign := l.charset.plainASCII[b]
			if isNegative = sign == '-'; !isNegative && sign != '+' {
				return nil, false, false
			}
			continue
		case digit <= 9:
		case b == l.charset.space && len(digits) == 0 && i != signIndex:
			continue
		case i == signIndex && f.isSigned:
			digit, isNegative, ok = l.readSignedDigit(b)
		case i == signIndex && l.charset.isEBCDIC: // A group move from a signed field leaves its sign.
			digit, ok = b&0xF, b>>4 == positiveNibble && b&0xF <= 9
		default:
			ok = false
		}
		if !ok {
			return nil, false, false
		}
		digits = append(digits, '0'+digit)
	}
	return digits, isNegative, len(digits) > 0
}

func (l *Layout) readSignedDigit(b byte) (digit byte, isNegative, ok bool) {
	if l.charset.isEBCDIC {
		isNegative, ok = readSignNibble(b >> 4)
		return b & 0xF, isNegative, ok && b&0xF <= 9
	}
	index := strings.IndexByte(ebcdicPositives+ebcdicNegatives+asciiNegatives, b)
	return byte(index % 10), index >= 10, index >= 0
}
