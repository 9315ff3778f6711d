package copybook

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// maxNumericSymbols is the length limit of an expanded numeric or edited picture.
const maxNumericSymbols = 255

// expandPicture replaces each repetition, such as 9(3), with its symbols.
func expandPicture(picture string) (symbols []byte, err error) {
	for picture != "" {
		symbol, count := picture[0], 1
		if picture = picture[1:]; strings.HasPrefix(picture, "(") {
			countText, rest, isClosed := strings.Cut(picture[1:], ")")
			if count, err = strconv.Atoi(countText); err != nil || !isClosed || count < 1 {
				return nil, errors.New("a repetition must be a positive integer in parentheses")
			}
			picture = rest
		}
		if count > maxRecordSize-len(symbols) {
			return nil, errRecordSize
		}
		symbols = appendRepeated(symbols, symbol, count)
	}
	return symbols, nil
}

func consistsOf(symbols []byte, allowed string) bool { return len(bytes.Trim(symbols, allowed)) == 0 }

// applyPicture sets f's kind, and its size as USAGE DISPLAY.
func (f *field) applyPicture(hasDecimalComma bool) error {
	symbols, err := expandPicture(f.picture)
	if err != nil {
		return err
	}
	if bytes.ContainsAny(symbols, "XA") {
		if !consistsOf(symbols, "XA9B0/") {
			return errors.New("the symbols X and A can be combined only with 9, B, 0 and /")
		}
		if f.kind, f.size = textKind, len(symbols); !consistsOf(symbols, "XA9") {
			f.symbols = symbols
		}
		return nil
	}
	if len(symbols) > maxNumericSymbols {
		return fmt.Errorf("a number has at most %d symbols", maxNumericSymbols)
	}
	symbols, f.isSigned = bytes.CutPrefix(symbols, []byte("S"))
	if consistsOf(symbols, "9VP") && !f.isBlankWhenZero {
		f.kind = zonedKind
		err = f.countDigits(symbols)
		f.size = f.digitCount
		return err
	}
	if f.isSigned {
		return errors.New("the symbol S can't be combined with editing or BLANK WHEN ZERO")
	}
	return f.applyEditedPicture(symbols, hasDecimalComma)
}

// countDigits sets digitCount and scale from symbols, which are 9, V and P.
func (f *field) countDigits(symbols []byte) error {
	integer, fraction, hasPoint := bytes.Cut(symbols, []byte("V"))
	f.digitCount = bytes.Count(symbols, []byte("9"))
	isLeadingP := bytes.HasPrefix(bytes.TrimPrefix(symbols, []byte("V")), []byte("P"))
	switch {
	case f.digitCount == 0:
		return errors.New("it has no digit position")
	case bytes.ContainsRune(fraction, 'V'):
		return errors.New("it has two decimal points")
	case isLeadingP && consistsOf(bytes.TrimLeft(bytes.TrimPrefix(symbols, []byte("V")), "P"), "9"):
		f.scale = len(integer) + len(fraction)
	case !bytes.ContainsRune(symbols, 'P'):
		f.scale = len(fraction)
	case consistsOf(bytes.TrimRight(integer, "P"), "9") && (!hasPoint || len(fraction) == 0):
		f.scale = f.digitCount - len(integer)
	default:
		return errors.New("the symbol P must be at one end, next to the decimal point")
	}
	return nil
}
