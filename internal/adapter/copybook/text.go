package copybook

import (
	"fmt"
	"slices"
)

func isInsertion(symbol byte) bool { return symbol == 'B' || symbol == '0' || symbol == '/' }

// appendText appends UTF-8 text, padded to f's size.
func (l *Layout) appendText(output []byte, f *field, text []byte) ([]byte, error) {
	start, capacity := len(output), f.size
	for _, symbol := range f.symbols {
		if isInsertion(symbol) {
			capacity--
		}
	}
	output, err := l.charset.appendEncoded(output, text)
	length := len(output) - start
	switch {
	case err != nil:
		return output, err
	case length > capacity:
		return output, fmt.Errorf("the text has %d characters, and PIC %s holds %d", length, f.picture, capacity)
	}
	output = appendRepeated(output, l.charset.space, f.size-length)
	data := output[start:]
	if f.isJustified {
		copy(data[f.size-length:], data[:length])
		appendRepeated(data[:0], l.charset.space, f.size-length)
	}
	for i, source := len(f.symbols)-1, capacity-1; i >= 0; i-- {
		if isInsertion(f.symbols[i]) {
			data[i] = l.charset.fromASCII[formatInsertion(f.symbols[i], false)]
		} else {
			data[i], source = data[source], source-1
		}
	}
	return output, nil
}

// appendTextJSON appends data, without its padding and inserted characters, as a JSON string. It
// reports false if data is invalid.
func (l *Layout) appendTextJSON(output []byte, f *field, data []byte, allowsControls bool) ([]byte, bool) {
	if f.symbols != nil && len(l.charset.trimPadding(data)) > 0 {
		characters := slices.Clone(data)[:0]
		for i, symbol := range f.symbols {
			if !isInsertion(symbol) {
				characters = append(characters, data[i])
			} else if l.charset.plainASCII[data[i]] != formatInsertion(symbol, false) {
				return output, false
			}
		}
		data = characters
	}
	if !f.isJustified {
		data = l.charset.trimPadding(data)
	}
	for f.isJustified && len(data) > 0 && (data[0] == l.charset.space || data[0] == 0) {
		data = data[1:]
	}
	return l.charset.appendJSONString(output, data, allowsControls)
}
