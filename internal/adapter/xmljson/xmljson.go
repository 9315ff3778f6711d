// Package xmljson converts XML to the values of encoding/json: map[string]any, []any,
// string and nil.
//
// Keys are local names. An element with neither children nor attributes is its text,
// untrimmed, or nil with xsi:nil. Any other is an object of its children, its attributes
// as "@name" and its text as "#text". Other xsi attributes are omitted. A child that is
// repeated, or is declared in Options.Arrays, is an array.
package xmljson

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"mime"
	"regexp"
	"slices"
	"strings"
)

const schemaInstanceNamespace = "http://www.w3.org/2001/XMLSchema-instance"

// Options configure Decode. The zero value is valid.
type Options struct {
	// Arrays are the elements that are an array even if they occur once, each "name" or
	// "parent/name". With a parent, the array is empty if the element is absent.
	Arrays []string
	// Charset is the charset of the transport, if any. See GetCharset.
	Charset string
	// MaxBytes defaults to DefaultMaxBytes.
	MaxBytes int
}

func (o Options) getMaxBytes() int { return cmp.Or(o.MaxBytes, DefaultMaxBytes) }

var arrayPattern = regexp.MustCompile(`^([\pL_][\pL\pN_.-]*/)?[\pL_][\pL\pN_.-]*$`)

// ValidateArrays returns an error if an entry of Options.Arrays could match no element.
func ValidateArrays(arrays []string) error {
	for _, array := range arrays {
		if !arrayPattern.MatchString(array) {
			return fmt.Errorf("%q is not NAME or PARENT/NAME, without namespace prefixes", array)
		}
	}
	return nil
}

// GetCharset returns the charset parameter of contentType, or "".
func GetCharset(contentType string) string {
	_, parameters, _ := mime.ParseMediaType(contentType)
	return parameters["charset"]
}

// HasXMLPrefix reports whether data starts with "<", after any byte order mark and white space.
func HasXMLPrefix(data []byte) bool {
	if hasByteOrderMark(data) {
		data = bytes.TrimLeft(data[2:], "\xbf\x00 \t\r\n")
	}
	return bytes.HasPrefix(trimSpace(data), []byte("<"))
}

// Decode returns an object whose only key is the name of document's root element.
func Decode(document []byte, options Options) (map[string]any, error) {
	root, err := Parse(document, options)
	if err != nil {
		return nil, err
	}
	return map[string]any{root.Name.Local: root.ConvertToValue(options.Arrays)}, nil
}

// ConvertToValue returns the content of e. arrays is Options.Arrays.
func (e *Element) ConvertToValue(arrays []string) any {
	var object map[string]any
	setField := func(key string, value any) {
		if object == nil {
			object = map[string]any{}
		}
		object[key] = value
	}
	for _, attribute := range e.Attributes {
		switch key := "@" + attribute.Name.Local; {
		case isNilAttribute(attribute):
			return nil
		case attribute.Name.Space == schemaInstanceNamespace:
		case object[key] != nil: // Another namespace has the same local name.
			setField("@{"+attribute.Name.Space+"}"+attribute.Name.Local, attribute.Value)
		default:
			setField(key, attribute.Value)
		}
	}
	for _, array := range arrays {
		if parent, name, found := strings.Cut(array, "/"); found && parent == e.Name.Local {
			setField(name, []any{})
		}
	}
	for _, child := range e.Children {
		name, value := child.Name.Local, child.ConvertToValue(arrays)
		previous, isRepeated := object[name]
		// ConvertToValue never returns a slice, so a slice is always this loop's array.
		if items, isArray := previous.([]any); isArray {
			value = append(items, value)
		} else if isRepeated {
			value = []any{previous, value}
		} else if slices.Contains(arrays, name) {
			value = []any{value}
		}
		setField(name, value)
	}
	if object == nil {
		return string(e.Text)
	}
	if len(trimSpace(e.Text)) > 0 {
		object["#text"] = string(e.Text)
	}
	return object
}

func isNilAttribute(attribute xml.Attr) bool {
	return attribute.Name == xml.Name{Space: schemaInstanceNamespace, Local: "nil"} && (attribute.Value == "true" || attribute.Value == "1")
}
