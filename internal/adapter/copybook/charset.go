package copybook

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/unicode/norm"
)

// A charset is a single-byte character encoding.
type charset struct {
	name        string
	isEBCDIC    bool
	space, zero byte
	runes       [256]rune // runes is utf8.RuneError for an unassigned byte.
	bytes       map[rune]byte
	fromASCII   [utf8.RuneSelf]byte
	// plainASCII is a byte's character if that is ASCII and needs no escape in JSON, and otherwise 0.
	plainASCII [256]byte
	jsonText   [256]string
}

var ebcdicNamePattern = regexp.MustCompile(`^(?:ibm|cp|ccsid|ebcdic)?0*(\d{2,4})$`)

func newCharset(name string) (*charset, error) {
	c := &charset{name: strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(name)), bytes: map[rune]byte{}}
	if match := ebcdicNamePattern.FindStringSubmatch(c.name); match != nil {
		c.name = fmt.Sprintf("ibm%03s", match[1])
	}
	var differences map[byte]rune
	differences, c.isEBCDIC = ebcdicDifferences[c.name]
	base := charmap.CodePage037
	switch {
	case c.isEBCDIC:
	case c.name == "ascii" || c.name == "latin1" || c.name == "iso88591":
		base = charmap.ISO8859_1
	default:
		return nil, fmt.Errorf("--charset %q is not one of ascii, latin1, %s", name, strings.Join(slices.Sorted(maps.Keys(ebcdicDifferences)), ", "))
	}
	for i := range c.runes {
		r, differs := differences[byte(i)]
		if !differs {
			r = base.DecodeByte(byte(i))
		}
		if c.name == "ascii" && i >= utf8.RuneSelf {
			c.runes[i] = utf8.RuneError
			continue
		}
		c.runes[i], c.bytes[r], c.jsonText[i] = r, byte(i), string(r)
		if r < utf8.RuneSelf {
			c.fromASCII[r] = byte(i)
		}
		if r < ' ' || r == '"' || r == '\\' {
			quoted, _ := json.Marshal(string(r))
			c.jsonText[i] = string(quoted[1 : len(quoted)-1])
		} else if r < unicode.MaxASCII {
			c.plainASCII[i] = byte(r)
		}
	}
	c.space, c.zero = c.bytes[' '], c.bytes['0']
	return c, nil
}

// appendEncoded appends UTF-8 text to output, in c.
func (c *charset) appendEncoded(output, text []byte) ([]byte, error) {
	start := len(output)
	for i := 0; i < len(text); {
		if text[i] < utf8.RuneSelf {
			output = append(output, c.fromASCII[text[i]])
			i++
			continue
		}
		r, size := utf8.DecodeRune(text[i:])
		encoded, ok := c.bytes[r]
		if !ok {
			// No charset has combining accents. The copy keeps callers' buffers off the heap.
			if composed := norm.NFC.String(string(text)); composed != string(text) {
				return c.appendEncoded(output[:start], []byte(composed))
			}
			return output, fmt.Errorf("the character %U is not in --charset %s", r, c.name)
		}
		output, i = append(output, encoded), i+size
	}
	return output, nil
}

// appendJSONString appends data as a JSON string. It reports false for an unassigned byte, and
// for a control character unless allowsControls is set.
func (c *charset) appendJSONString(output, data []byte, allowsControls bool) ([]byte, bool) {
	// Most text needs no escapes, and is translated with no capacity check for each byte.
	output = slices.Grow(append(output, '"'), len(data))
	text, plainCount := output[len(output):][:len(data)], len(data)
	for i, b := range data {
		if text[i] = c.plainASCII[b]; text[i] == 0 {
			plainCount = i
			break
		}
	}
	output = output[:len(output)+plainCount]
	for _, b := range data[plainCount:] {
		switch plain := c.plainASCII[b]; {
		case plain != 0:
			output = append(output, plain)
		case c.runes[b] == utf8.RuneError || !allowsControls && unicode.IsControl(c.runes[b]):
			return output, false
		default:
			output = append(output, c.jsonText[b]...)
		}
	}
	return append(output, '"'), true
}

// trimPadding removes the spaces and low-values at the end of data.
func (c *charset) trimPadding(data []byte) []byte {
	end := len(data)
	for spaces := uint64(c.space) * 0x0101010101010101; end >= 8 && binary.LittleEndian.Uint64(data[end-8:]) == spaces; {
		end -= 8
	}
	for end > 0 && (data[end-1] == c.space || data[end-1] == 0) {
		end--
	}
	return data[:end]
}

func appendRepeated(output []byte, b byte, count int) []byte {
	output = slices.Grow(output, count)
	for range count {
		output = append(output, b)
	}
	return output
}
