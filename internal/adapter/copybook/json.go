package copybook

import (
	"bytes"
	"encoding/json"
)

// These functions split JSON that json.Valid has accepted, without allocating.

// skipSeparators returns data from its next value, key or closing bracket.
func skipSeparators(data []byte) []byte {
	for len(data) > 0 && (data[0] <= ' ' || data[0] == ',' || data[0] == ':') {
		data = data[1:]
	}
	return data
}

// cutValue returns the next value or key of data, or nil at a closing bracket.
func cutValue(data []byte) (value, rest []byte) {
	data = skipSeparators(data)
	if data[0] == '}' || data[0] == ']' {
		return nil, nil
	}
	depth := 0
	for i := 0; ; i++ {
		switch data[i] {
		case '"':
			for i++; data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
			if depth == 0 {
				return data[:i+1], data[i+1:]
			}
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth == 0 {
				return data[:i+1], data[i+1:]
			} else if depth < 0 {
				return data[:i], data[i:]
			}
		case ',', ' ', '\t', '\r', '\n':
			if depth == 0 {
				return data[:i], data[i:]
			}
		}
	}
}

func unquoteString(value []byte) []byte {
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	var text string
	_ = json.Unmarshal(value, &text) // value is a valid string.
	return []byte(text)
}

func isAbsent(value []byte) bool { return value == nil || value[0] == 'n' }
