package copybook

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
)

// An edited picture is compiled to one symbol for each character position, plus V. These replace
// the symbols whose meaning depends on their context.
const (
	floatingStart = 'f' // floatingStart is the first symbol of a floating string, which holds no digit.
	floatingDigit = 'd'
	decimalPoint  = '.'
)

func (f *field) applyEditedPicture(symbols []byte, hasDecimalComma bool) error {
	f.kind, f.fill = editedKind, ' '
	for _, suffix := range []string{"CR", "DB"} {
		if rest, found := bytes.CutSuffix(symbols, []byte(suffix)); found && f.signSuffix == "" {
			symbols, f.signSuffix = rest, suffix
		}
	}
	if unsupported := bytes.Trim(symbols, "9Z*+-$,.B0/VP"); len(unsupported) > 0 {
		return fmt.Errorf("the symbol %q is unsupported", unsupported[:1])
	}
	if hasDecimalComma {
		swapSeparators(symbols)
	} else if hasCommaAsPoint(symbols) {
		return errors.New("its comma looks like a decimal point; set --copybook-decimal-comma")
	}
	signCount := len(f.signSuffix) / 2
	for _, symbol := range []byte("+-$") {
		count := bytes.Count(symbols, []byte{symbol})
		if count > 0 && symbol != '$' {
			signCount++
		}
		if count > 1 && f.floatingSymbol == 0 {
			f.floatingSymbol = symbol
			symbols[bytes.IndexByte(symbols, symbol)] = floatingStart
			symbols = bytes.ReplaceAll(symbols, []byte{symbol}, []byte{floatingDigit})
		} else if count > 1 {
			return errors.New("it has two floating symbols")
		}
	}
	var digitSymbols []byte
	var suppression byte
	for i, symbol := range symbols {
		switch symbol {
		case 'Z', '*', floatingDigit:
			if suppression != 0 && suppression != symbol || bytes.ContainsRune(symbols[:i], '9') {
				return errors.New("zero suppression must use one symbol, before every 9")
			}
			suppression, digitSymbols = symbol, append(digitSymbols, '9')
		case decimalPoint:
			digitSymbols = append(digitSymbols, 'V')
		case '9', 'V', 'P':
			digitSymbols = append(digitSymbols, symbol)
		}
	}
	if signCount > 1 {
		return errors.New("it has two signs")
	}
	if suppression == '*' {
		f.fill = '*'
	}
	f.isSigned, f.symbols = signCount == 1, bytes.ReplaceAll(symbols, []byte("P"), nil)
	f.size = len(f.symbols) - bytes.Count(symbols, []byte("V")) + len(f.signSuffix)
	return f.countDigits(digitSymbols)
}

// hasCommaAsPoint reports whether symbols, like ZZ9,99 or Z.ZZ9,99, need DECIMAL-POINT IS COMMA.
// That clause is in the program, and not in the copybook.
func hasCommaAsPoint(symbols []byte) bool {
	index := bytes.LastIndexByte(symbols, ',')
	if index < 0 || bytes.ContainsAny(symbols[index:], ".V") {
		return false
	}
	lastGroup := symbols[index+1:]
	if bytes.ContainsAny(lastGroup, "9Z*") {
		lastGroup = bytes.TrimRight(lastGroup, "+-B")
	}
	return bytes.ContainsRune(symbols, '.') || bytes.Count(symbols, []byte(",")) == 1 && len(lastGroup) != 3
}

func swapSeparators(text []byte) {
	for i, b := range text {
		switch b {
		case '.':
			text[i] = ','
		case ',':
			text[i] = '.'
		}
	}
}

// appendEdited appends the ASCII text of digits in f's picture, with a period as the decimal point.
func (f *field) appendEdited(output, digits []byte, isNegative bool) []byte {
	start, isZero := len(output), consistsOf(digits, "0")
	if isZero && (f.isBlankWhenZero || f.fill == ' ' && !bytes.ContainsRune(f.symbols, '9')) {
		return appendRepeated(output, ' ', f.size)
	}
	var isSuppressing, isSignificant bool
	endSuppression := func() {
		if isSuppressing && f.floatingSymbol != 0 {
			output[len(output)-1] = formatInsertion(f.floatingSymbol, isNegative)
		}
		isSuppressing, isSignificant = false, true
	}
	for _, symbol := range f.symbols {
		switch symbol {
		case floatingStart:
			output, isSuppressing = append(output, ' '), true
		case '9', 'Z', '*', floatingDigit:
			if symbol == '9' || digits[0] != '0' || isSignificant {
				endSuppression()
				output = append(output, digits[0])
			} else {
				output, isSuppressing = append(output, f.fill), true
			}
			digits = digits[1:]
		case 'V':
			endSuppression()
		case decimalPoint:
			endSuppression()
			output = append(output, symbol)
		case '+', '-', '$':
			output = append(output, formatInsertion(symbol, isNegative))
		default:
			if isSuppressing {
				output = append(output, f.fill)
			} else {
				output = append(output, formatInsertion(symbol, isNegative))
			}
		}
	}
	if isNegative {
		output = append(output, f.signSuffix...)
	}
	output = appendRepeated(output, ' ', start+f.size-len(output))
	if isZero && !bytes.ContainsRune(f.symbols, '9') {
		for i := start; i < len(output); i++ {
			if output[i] != decimalPoint {
				output[i] = f.fill
			}
		}
	}
	return output
}

func formatInsertion(symbol byte, isNegative bool) byte {
	switch {
	case symbol == '+' && isNegative:
		return '-'
	case symbol == '-' && !isNegative, symbol == 'B':
		return ' '
	}
	return symbol
}

// parseEdited returns the number in text, which is ASCII with a period as the decimal point.
// The result's digits are appended to buffer.
func (f *field) parseEdited(buffer, text []byte) (number decimal, ok bool) {
	number = decimal{digits: buffer, scale: f.scale}
	number.isNegative = bytes.ContainsRune(text, '-') || f.signSuffix != "" && bytes.HasSuffix(text, []byte(f.signSuffix))
	index := 0
	for _, symbol := range f.symbols {
		switch symbol {
		case 'V':
			continue
		case '9', 'Z', '*', floatingDigit:
			if isDigit(text[index]) {
				number.digits = append(number.digits, text[index])
			} else {
				number.digits = append(number.digits, '0')
			}
		}
		index++
	}
	if formatted := f.appendEdited(number.digits, number.digits, number.isNegative); bytes.Equal(formatted[len(number.digits):], text) {
		return number, true
	}
	// Programs also move text such as "789.09   " into the field. That is unambiguous unless the
	// picture implies a scale or inserts zeros.
	if bytes.ContainsAny(f.symbols, "V0") || bytes.ContainsRune(text, decimalPoint) != (f.scale != 0) || f.scale < 0 {
		return number, false
	}
	number, ok = parseDecimal(buffer, bytes.Trim(text, " "))
	return number, ok && !slices.ContainsFunc(text, func(b byte) bool { return b == 'e' || b == 'E' })
}
