package registry

import (
	"encoding/base64"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/weirbridge/weir/internal/adapter/jsondoc"
)

func (o *output) writeString(s []byte) error {
	if !utf8.Valid(s) {
		return errInvalidUTF8
	}
	const chunkBytes = 1 << 20 // Escapes can multiply the size by six.
	o.write(`"`)
	for chunk := range slices.Chunk(s, chunkBytes) {
		if o.buffer = jsondoc.AppendEscaped(o.buffer, chunk); len(o.buffer) > maxOutputBytes {
			return errOutputTooLarge
		}
	}
	o.write(`"`)
	return nil
}

// quoteJSON returns s, which must be valid UTF-8, as a JSON string.
func quoteJSON(s string) string { return string(jsondoc.AppendQuoted(nil, s)) }

func (o *output) writeInt(number int64) { o.buffer = strconv.AppendInt(o.buffer, number, 10) }

func (o *output) writeBase64(data []byte) {
	o.buffer = append(base64.StdEncoding.AppendEncode(append(o.buffer, '"'), data), '"')
}

// writeFloat writes the float of bitSize 32 or 64 that has these IEEE 754 bits. A finite one
// always has a fraction or an exponent, so that an Avro union does not read it as an integer.
func (o *output) writeFloat(bits uint64, bitSize int) {
	number := math.Float64frombits(bits)
	if bitSize == 32 {
		number = float64(math.Float32frombits(uint32(bits)))
	}
	switch magnitude := math.Abs(number); {
	case math.IsNaN(number):
		o.write(`"NaN"`)
	case math.IsInf(number, 1):
		o.write(`"Infinity"`)
	case math.IsInf(number, -1):
		o.write(`"-Infinity"`)
	case magnitude >= 1e21 || magnitude != 0 && magnitude < 1e-6:
		o.buffer = strconv.AppendFloat(o.buffer, number, 'e', -1, bitSize)
	default:
		o.buffer = strconv.AppendFloat(o.buffer, number, 'f', -1, bitSize)
		if number == math.Trunc(number) {
			o.write(".0")
		}
	}
}
