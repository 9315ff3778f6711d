package copybook

import (
	"bytes"
	"encoding/hex"
	"errors"
	"strings"
)

// figurativeConstants maps each to its character, or to a byte that is the same in every charset.
var figurativeConstants = map[string]token{
	"SPACE": {kind: stringToken, text: " "}, "SPACES": {kind: stringToken, text: " "},
	"ZERO": {kind: stringToken, text: "0"}, "ZEROS": {kind: stringToken, text: "0"}, "ZEROES": {kind: stringToken, text: "0"},
	"QUOTE": {kind: stringToken, text: `"`}, "QUOTES": {kind: stringToken, text: `"`},
	"LOW-VALUE": {kind: hexToken, text: "00"}, "LOW-VALUES": {kind: hexToken, text: "00"},
	"HIGH-VALUE": {kind: hexToken, text: "FF"}, "HIGH-VALUES": {kind: hexToken, text: "FF"},
}

// encodeInitialValue returns the bytes of an elementary field that the JSON does not supply.
// groupValue is the VALUE of an enclosing group, or nil.
func (l *Layout) encodeInitialValue(f *field, groupValue *token) ([]byte, error) {
	switch value := f.value; {
	case value == nil && groupValue != nil:
		return l.encodeLiteral(*groupValue, true, f.size)
	case value == nil && f.kind == textKind:
		return l.appendText(nil, f, nil)
	case value == nil, f.kind != textKind && value.kind == wordToken && strings.HasPrefix(value.text, "ZERO"):
		return l.appendNumber(nil, f, []byte("0"))
	case f.kind != textKind && value.kind == wordToken && numberLiteralPattern.MatchString(value.text):
		if strings.Contains(value.text, ",") && !l.options.DecimalComma {
			return nil, errors.New("a comma in a number needs --copybook-decimal-comma")
		}
		return l.appendNumber(nil, f, []byte(strings.Replace(value.text, ",", ".", 1)))
	default:
		return l.encodeLiteral(*value, f.isValueRepeat, f.size)
	}
}

// encodeLiteral returns value as size bytes of text.
func (l *Layout) encodeLiteral(value token, isRepeat bool, size int) (data []byte, err error) {
	if constant, ok := figurativeConstants[value.text]; ok && value.kind == wordToken {
		value, isRepeat = constant, true
	}
	if value.kind == hexToken {
		data, err = hex.DecodeString(value.text)
	} else {
		data, err = l.charset.appendEncoded(nil, []byte(value.text))
	}
	switch {
	case err != nil:
		return nil, err
	case isRepeat && len(data) > 0:
		return bytes.Repeat(data, size/len(data)+1)[:size], nil
	case len(data) > size:
		return nil, errors.New("the literal is longer than the field")
	}
	return appendRepeated(data, l.charset.space, size-len(data)), nil
}

// isUniformValue reports whether e's VALUE repeats one character.
func (e *entry) isUniformValue() bool {
	_, isFigurative := figurativeConstants[e.value.text]
	return isFigurative && e.value.kind == wordToken || e.isValueRepeat && e.value.kind == stringToken && len(e.value.text) == 1
}
