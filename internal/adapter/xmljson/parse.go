package xmljson

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits of a document. MaxNodes counts elements and attributes.
const (
	DefaultMaxBytes = 16 << 20
	MaxDepth        = 200
	MaxNodes        = 500_000
)

// ErrLimitExceeded is wrapped by the error for a document that exceeds a limit.
var ErrLimitExceeded = errors.New("the XML document is too large")

// An Element is an XML element whose names have resolved namespaces.
type Element struct {
	Name xml.Name
	// Attributes exclude namespace declarations.
	Attributes []xml.Attr
	Children   []*Element
	// Text is the concatenated character data outside Children.
	Text []byte
	// Source is the element's markup in UTF-8. It is set only for the root element.
	Source []byte
}

// FindChild returns the first child with localName, or nil. e may be nil.
func (e *Element) FindChild(localName string) *Element {
	if e == nil {
		return nil
	}
	for _, child := range e.Children {
		if child.Name.Local == localName {
			return child
		}
	}
	return nil
}

// GetTrimmedText returns Text without surrounding white space. e may be nil.
func (e *Element) GetTrimmedText() string {
	if e == nil {
		return ""
	}
	return string(trimSpace(e.Text))
}

func trimSpace(text []byte) []byte { return bytes.Trim(text, " \t\r\n") }

// Parse returns the root element of document. It ignores Options.Arrays. A reference to
// an entity that XML does not predefine is an error, so no entity is ever expanded or fetched.
func Parse(document []byte, options Options) (*Element, error) {
	if maxBytes := options.getMaxBytes(); len(document) > maxBytes {
		return nil, fmt.Errorf("%w: it has %d bytes; the limit is %d", ErrLimitExceeded, len(document), maxBytes)
	}
	document, err := convertToUTF8(document, options.Charset)
	if err != nil {
		return nil, err
	}
	decoder := xml.NewDecoder(bytes.NewReader(document))
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	var rootOffset int64
	top := &Element{}
	stack, nodeCount := []*Element{top}, 0
	for {
		if len(top.Children) == 0 {
			rootOffset = decoder.InputOffset()
		}
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		parent := stack[len(stack)-1]
		switch token := token.(type) {
		case xml.StartElement:
			switch nodeCount += 1 + len(token.Attr); {
			case len(stack) > MaxDepth:
				return nil, fmt.Errorf("%w: it is nested more than %d levels deep", ErrLimitExceeded, MaxDepth)
			case nodeCount > MaxNodes:
				return nil, fmt.Errorf("%w: it has more than %d elements and attributes", ErrLimitExceeded, MaxNodes)
			case parent == top && len(top.Children) > 0:
				return nil, errors.New("the XML document has more than one root element")
			}
			element := newElement(token)
			parent.Children, stack = append(parent.Children, element), append(stack, element)
		case xml.EndElement:
			if stack = stack[:len(stack)-1]; len(stack) == 1 {
				parent.Source = document[rootOffset:decoder.InputOffset()]
			}
		case xml.CharData:
			if parent == top && len(trimSpace(token)) > 0 {
				return nil, errors.New("the XML document has text outside its root element")
			}
			parent.Text = append(parent.Text, token...)
		}
	}
	if len(top.Children) == 0 {
		return nil, errors.New("the XML document has no root element")
	}
	return top.Children[0], nil
}

func newElement(start xml.StartElement) *Element {
	element := &Element{Name: start.Name}
	for _, attribute := range start.Attr {
		if attribute.Name.Space != "xmlns" && attribute.Name != (xml.Name{Local: "xmlns"}) {
			element.Attributes = append(element.Attributes, attribute)
		}
	}
	return element
}

// declaredCharsetPattern captures the encoding of an XML declaration.
var declaredCharsetPattern = regexp.MustCompile(`^\s*<\?xml\s[^>]*?encoding\s*=\s*["']([^"']+)`)

// convertToUTF8 applies the precedence of RFC 7303: a byte order mark, then label, which is
// the transport's charset, then the XML declaration.
func convertToUTF8(document []byte, label string) ([]byte, error) {
	if hasByteOrderMark(document) {
		converted, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), document)
		return converted, err
	}
	// A declaration that is readable as ASCII is not in UTF-16, which .NET's StringWriter declares.
	if match := declaredCharsetPattern.FindSubmatch(document); label == "" && match != nil && !bytes.EqualFold(match[1], []byte("utf-16")) {
		label = string(match[1])
	}
	if label == "" || strings.EqualFold(label, "utf-8") {
		return document, nil // xml.Decoder reports invalid UTF-8, which a transcoder would replace.
	}
	reader, err := charset.NewReaderLabel(label, bytes.NewReader(document))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

func hasByteOrderMark(document []byte) bool {
	return bytes.HasPrefix(document, []byte("\ufeff")) || bytes.HasPrefix(document, []byte{0xFF, 0xFE}) || bytes.HasPrefix(document, []byte{0xFE, 0xFF})
}
