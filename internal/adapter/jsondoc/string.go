package jsondoc

import (
	"bytes"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// deleteByte needs no escape in JSON, but jq writes one.
const deleteByte = 0x7f

// The letter after a backslash, and the byte that it stands for, have the same index.
const escapeLetters, escapedBytes = `"\nrtbf/`, "\"\\\n\r\t\b\f/"

// countPlainBytes returns the length of the prefix of s that has no quote, backslash or
// control character. It tests eight bytes at a time.
func countPlainBytes[T string | []byte](s T) (count int) {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	for ; count+8 <= len(s); count += 8 {
		b := s[count : count+8]
		word := uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24 | uint64(b[4])<<32 | uint64(b[5])<<40 | uint64(b[6])<<48 | uint64(b[7])<<56
		// A subtraction sets the high bit of an ASCII byte that it underflows. The borrow affects only later bytes.
		matches := ((word - ones*' ') | (word ^ ones*'"' - ones) | (word ^ ones*'\\' - ones) | (word ^ ones*deleteByte - ones)) &^ word & highBits
		if matches != 0 {
			return count + bits.TrailingZeros64(matches)/8
		}
	}
	for count < len(s) && s[count] >= ' ' && s[count] != '"' && s[count] != '\\' && s[count] != deleteByte {
		count++
	}
	return count
}

// AppendQuoted appends s as a JSON string, with the same escapes as jq.
func AppendQuoted[T string | []byte](buffer []byte, s T) []byte {
	return append(AppendEscaped(append(buffer, '"'), s), '"')
}

// AppendEscaped is AppendQuoted without the quotes.
func AppendEscaped[T string | []byte](buffer []byte, s T) []byte {
	const hexDigits = "0123456789abcdef"
	for {
		count := countPlainBytes(s)
		if buffer = append(buffer, s[:count]...); count == len(s) {
			return buffer
		}
		c := s[count]
		if index := strings.IndexByte(escapedBytes, c); index >= 0 {
			buffer = append(buffer, '\\', escapeLetters[index])
		} else {
			buffer = append(buffer, '\\', 'u', '0', '0', hexDigits[c>>4], hexDigits[c&15])
		}
		s = s[count+1:]
	}
}

// parseEscape returns the UTF-16 code unit and the size of the escape sequence at the start of
// data. The size is 0 if there is no valid one.
func parseEscape(data []byte) (unit rune, size int) {
	if len(data) < 2 || data[0] != '\\' {
		return 0, 0
	}
	if index := strings.IndexByte(escapeLetters, data[1]); index >= 0 {
		return rune(escapedBytes[index]), 2
	}
	if len(data) >= 6 && data[1] == 'u' {
		if number, err := strconv.ParseUint(string(data[2:6]), 16, 16); err == nil {
			return rune(number), 6
		}
	}
	return 0, 0
}

// Unquote returns the content of a string, which is part of the source unless it has an escape.
// An unpaired surrogate is an error, with which the content has U+FFFD in place of each one.
func (v Value) Unquote() (content []byte, err error) {
	rest := v.Literal()
	if !v.HasEscape() {
		return rest, nil
	}
	content = make([]byte, 0, len(rest))
	for {
		index := bytes.IndexByte(rest, '\\')
		if index < 0 {
			return append(content, rest...), err
		}
		character, size := parseEscape(rest[index:])
		content, rest = append(content, rest[:index]...), rest[index+size:]
		if utf16.IsSurrogate(character) {
			second, secondSize := parseEscape(rest)
			if pair := utf16.DecodeRune(character, second); pair != utf8.RuneError {
				character, rest = pair, rest[secondSize:]
			} else if err == nil {
				err = fmt.Errorf(`the string has an unpaired surrogate \u%04x`, character)
			}
		}
		content = utf8.AppendRune(content, character)
	}
}
