package database

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"unicode/utf8"
)

// A Type selects a column's JSON form.
type Type int

// The types. Every SQL type that has no other is Text.
const (
	Text Type = iota
	Number
	Boolean
	Binary
	JSON
	Timestamp
)

// A Column describes a column of a result set.
type Column struct {
	Name string
	Type Type
}

// hourOffsetPattern matches PostgreSQL's UTC offset without minutes, which RFC 3339 requires.
var hourOffsetPattern = regexp.MustCompile(`:[\d.]+[+-]\d\d$`)

// AppendJSON appends a value of the column as JSON. Numbers keep all their digits.
func (c Column) AppendJSON(buffer, value []byte) ([]byte, error) {
	switch {
	case value == nil:
		return append(buffer, "null"...), nil
	case c.Type == Binary:
		return append(base64.StdEncoding.AppendEncode(append(buffer, '"'), value), '"'), nil
	case !utf8.Valid(value):
		return nil, fmt.Errorf("column %s is not valid UTF-8; cast it to a binary type", c.Name)
	case c.Type == Boolean:
		return strconv.AppendBool(buffer, string(value) == "t"), nil
	case c.Type == Number:
		// ZEROFILL adds leading zeros. NaN and Infinity are not JSON numbers, and become strings.
		for len(value) > 1 && value[0] == '0' && value[1] != '.' {
			value = value[1:]
		}
		if json.Valid(value) {
			return append(buffer, value...), nil
		}
	case c.Type == JSON:
		compacted := bytes.NewBuffer(buffer)
		err := json.Compact(compacted, value)
		return compacted.Bytes(), err
	case c.Type == Timestamp:
		if value = bytes.Replace(value, []byte(" "), []byte("T"), 1); hourOffsetPattern.Match(value) {
			value = append(value, ":00"...)
		}
	}
	return AppendJSONString(buffer, string(value)), nil
}

// AppendJSONString appends text as a JSON string, without HTML escapes.
func AppendJSONString(buffer []byte, text string) []byte {
	encoded, _ := marshalParameter(text) // A string always encodes.
	return append(buffer, encoded...)
}

// marshalParameter returns value as JSON, which for a number or a boolean is also its SQL form.
func marshalParameter(value any) ([]byte, error) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n")), err
}
