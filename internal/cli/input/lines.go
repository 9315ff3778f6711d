package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const byteOrderMark = "\ufeff"

// A lineReader splits text at LF or CRLF. It converts UTF-16 with a byte order mark to
// UTF-8, and leaves other encodings unchanged.
type lineReader struct {
	input      io.Reader
	verbatim   bool // verbatim is the value of --verbatim.
	reader     *bufio.Reader
	lineNumber int64
}

// readLine returns the next line without its line ending. An empty line is not nil.
func (r *lineReader) readLine(maxBytes int) ([]byte, error) {
	r.lineNumber++
	if r.reader == nil {
		if err := r.initReader(); err != nil {
			return nil, err
		}
	}
	line, err := []byte{}, bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) && len(line) <= maxBytes {
		var chunk []byte
		chunk, err = r.reader.ReadSlice('\n')
		line = append(line, chunk...)
	}
	isTooLarge := errors.Is(err, bufio.ErrBufferFull)
	switch {
	case errors.Is(err, errReadCanceled) && len(line) > 0:
		return nil, errPartialRecord
	case err != nil && !isTooLarge && (!errors.Is(err, io.EOF) || len(line) == 0):
		return nil, err
	}
	line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
	if !r.verbatim {
		// Each of several concatenated files can start with a byte order mark, and converting
		// line endings twice gives CR CR LF.
		line = bytes.TrimRight(line, "\r")
		for bytes.HasPrefix(line, []byte(byteOrderMark)) {
			line = line[len(byteOrderMark):]
		}
		if err := checkLine(line); err != nil {
			return nil, err
		}
	}
	if isTooLarge {
		return nil, ErrTooLarge
	}
	return line, nil
}

func (r *lineReader) initReader() error {
	r.reader = bufio.NewReaderSize(r.input, readBufferSize)
	firstByte, err := r.reader.Peek(1)
	// BOMOverride blocks until it has three bytes, which would delay a shorter line.
	if err == nil && firstByte[0] >= 0xEF {
		r.reader = bufio.NewReaderSize(transform.NewReader(r.reader, unicode.BOMOverride(transform.Nop)), readBufferSize)
	}
	return err
}

// checkLine returns an error if line has a zero byte, a CR or a byte order mark, which
// indicate that the input was split incorrectly.
func checkLine(line []byte) error {
	switch {
	case bytes.IndexByte(line, 0) >= 0:
		return errors.New("has a zero byte, so the input is binary or UTF-16; convert it to UTF-8, " +
			"or pass --input-format whole for one binary record, or --verbatim to keep zero bytes")
	case bytes.IndexByte(line, '\r') >= 0:
		return errors.New(`has a CR inside; if lines end in CR alone, convert the input with tr '\r' '\n', or pass --verbatim to keep CRs`)
	case bytes.Contains(line, []byte(byteOrderMark)):
		return errors.New("has a byte order mark inside, as when a file with no final line break is concatenated with another; " +
			"add the line break, or pass --verbatim to keep the mark")
	}
	return nil
}

// A lineDecoder decodes one record per line.
type lineDecoder struct {
	lines *lineReader
	flags Flags
}

func (d *lineDecoder) describePosition() string { return fmt.Sprintf("line %d", d.lines.lineNumber) }

func (d *lineDecoder) decode(maxBytes int) (*kgo.Record, error) {
	for {
		line, err := d.lines.readLine(maxBytes)
		if err != nil {
			return nil, err
		}
		isBlank := len(bytes.TrimSpace(line)) == 0
		if isBlank && d.flags.skipsBlankLines() {
			continue
		}
		key, value, err := d.flags.CutKey(line)
		if key == nil && d.flags.KeySeparator != "" && !d.flags.Verbatim && !isBlank {
			err = fmt.Errorf("has no --key-separator '%s'; correct the separator or the line, or pass --verbatim to send such lines with no key", d.flags.KeySeparator)
		}
		return &kgo.Record{Key: key, Value: value}, err
	}
}

// checkQuotes returns an error if key or value is part of a quoted CSV field.
func checkQuotes(key, value []byte, separator string) error {
	quote := []byte(`"`)
	isCSVDelimiter := separator == "," || separator == ";"
	hasQuotedKey := bytes.HasPrefix(key, quote) && (isCSVDelimiter || bytes.Count(key, quote)%2 == 1)
	// JSON escapes a quote with a backslash, so its quote count may be odd.
	hasQuotedLineBreak := isCSVDelimiter && bytes.Count(value, quote)%2 == 1 && !bytes.Contains(value, []byte(`\"`)) &&
		(bytes.HasPrefix(value, quote) || bytes.Contains(value, []byte(separator+`"`)))
	if hasQuotedKey || hasQuotedLineBreak {
		return errors.New("has a quoted CSV field, which --key-separator doesn't parse; " +
			"use --input-format csv --key-column 1, or pass --verbatim to treat quotes as data")
	}
	return nil
}
