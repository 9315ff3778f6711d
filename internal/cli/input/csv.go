package input

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/text"
)

// checkCSVHeader requires the flags to state whether the input has a header. Wrong
// detection would either produce the header as a record or drop the first record.
func (f Flags) checkCSVHeader() error {
	number, err := strconv.Atoi(f.KeyColumn)
	keyIsNamed := f.KeyColumn != "" && err != nil
	switch {
	case err == nil && number < 1:
		return usage.Errorf("--key-column must be at least 1, not %d", number)
	case keyIsNamed && !f.hasCSVHeader():
		return usage.Errorf("with --no-csv-header, --key-column must be a number, not %q", f.KeyColumn)
	case !keyIsNamed && f.CSVHeader == nil:
		return usage.Errorf("--input-format csv needs --csv-header if the first row names the columns, or --no-csv-header if it is a record")
	}
	return nil
}

func (f Flags) hasCSVHeader() bool { return f.CSVHeader == nil || *f.CSVHeader }

// A csvDecoder decodes one record per row. The value is the row without its key column,
// encoded as CSV with the input's delimiter.
type csvDecoder struct {
	flags  Flags
	input  csvInput
	reader *csv.Reader
	writer *csv.Writer
	output bytes.Buffer

	firstRow   []string
	keyIndex   int   // keyIndex is the index of the key column, or -1 if there is none.
	lineNumber int64 // lineNumber is the number of the current row's first line.
}

func newCSVDecoder(lines *lineReader, flags Flags) *csvDecoder {
	d := &csvDecoder{flags: flags, input: csvInput{lines: lines}}
	d.reader, d.writer = csv.NewReader(&d.input), csv.NewWriter(&d.output)
	d.reader.Comma = []rune(cmp.Or(unescapeTab(flags.CSVDelimiter), ","))[0]
	d.reader.FieldsPerRecord = -1 // decode checks the count, after it has skipped empty rows.
	d.writer.Comma = d.reader.Comma
	return d
}

func (d *csvDecoder) describePosition() string { return fmt.Sprintf("line %d", d.lineNumber) }

func (d *csvDecoder) decode(maxBytes int) (*kgo.Record, error) {
	for {
		row, err := d.readRow(maxBytes)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(row, func(field string) bool { return strings.TrimSpace(field) != "" }) {
			continue // Spreadsheets save an empty row as delimiters only.
		}
		if d.firstRow == nil {
			if err := d.resolveColumns(row); err != nil {
				return nil, err
			}
		}
		if len(row) != len(d.firstRow) {
			return nil, fmt.Errorf("has %d fields, but the first row has %d; check --csv-delimiter, quote fields that contain it, "+
				"and remove titles and totals", len(row), len(d.firstRow))
		}
		// Concatenated files repeat the header.
		if !d.flags.hasCSVHeader() || !slices.Equal(row, d.firstRow) {
			return d.encodeRecord(row)
		}
	}
}

func (d *csvDecoder) readRow(maxBytes int) ([]string, error) {
	d.input.remainingBytes, d.input.rowStartLine = maxBytes, 0
	row, err := d.reader.Read()
	d.lineNumber = cmp.Or(d.input.rowStartLine, d.input.lines.lineNumber)
	if parseError, ok := errors.AsType[*csv.ParseError](err); ok {
		return nil, fmt.Errorf("invalid CSV: %w; check --csv-delimiter, and that a field with a quote is quoted, with that quote doubled", parseError.Err)
	}
	if errors.Is(err, errReadCanceled) && d.input.rowStartLine != 0 {
		return nil, errPartialRecord
	}
	return row, err
}

// resolveColumns checks the delimiter against the first row, and finds the key column.
func (d *csvDecoder) resolveColumns(row []string) error {
	d.firstRow, d.keyIndex = slices.Clone(row), -1
	if strings.HasPrefix(row[0], "sep=") && len(strings.Join(row, "")) <= len("sep=;") {
		return errors.New("is a spreadsheet's sep= directive; remove it, and pass its character as --csv-delimiter")
	}
	if i := strings.IndexAny(row[0], ";\t|"); i >= 0 && d.flags.CSVDelimiter == "" {
		return fmt.Errorf("has %q in its first field; pass --csv-delimiter %[1]q if that separates the fields, or else --csv-delimiter ,", row[0][i])
	}
	if d.flags.hasCSVHeader() && len(row) > 1 && strings.Join(row[1:], "") == "" {
		return errors.New("is a title, not a header, since it names one column only; remove the rows above the header")
	}
	name := d.flags.KeyColumn
	if name == "" {
		return nil
	}
	if number, err := strconv.Atoi(name); err == nil {
		if number > len(row) {
			return fmt.Errorf("has %d fields, too few for --key-column %d", len(row), number)
		}
		d.keyIndex = number - 1
		return nil
	}
	hasName := func(column string) bool { return strings.EqualFold(strings.TrimSpace(column), strings.TrimSpace(name)) }
	d.keyIndex = slices.IndexFunc(row, hasName)
	switch {
	case d.keyIndex < 0:
		return fmt.Errorf("the header has no column %q for --key-column; it has %s", name, text.Sanitize(fmt.Sprintf("%q", row), 300))
	case slices.ContainsFunc(row[d.keyIndex+1:], hasName):
		return fmt.Errorf("the header has several columns %q; give --key-column as a number", name)
	}
	return nil
}

func (d *csvDecoder) encodeRecord(row []string) (*kgo.Record, error) {
	record := &kgo.Record{}
	if d.keyIndex >= 0 {
		record.Key = []byte(row[d.keyIndex])
		row = slices.Delete(row, d.keyIndex, d.keyIndex+1)
	}
	d.output.Reset()
	err := d.writer.WriteAll([][]string{row})
	record.Value = append([]byte{}, bytes.TrimSuffix(d.output.Bytes(), []byte("\n"))...)
	return record, err
}

// A csvInput returns at most one line per Read, so that csv.Reader never reads past the
// current row. It limits that row to remainingBytes.
type csvInput struct {
	lines          *lineReader
	pendingBytes   []byte
	remainingBytes int
	rowStartLine   int64 // rowStartLine is the number of the row's first line, or 0 before it is read.
}

func (c *csvInput) Read(p []byte) (int, error) {
	if len(c.pendingBytes) == 0 {
		if c.remainingBytes < 0 {
			return 0, ErrTooLarge
		}
		line, err := c.lines.readLine(c.remainingBytes)
		if err != nil {
			return 0, err
		}
		if c.rowStartLine != 0 || len(line) > 0 { // csv.Reader skips empty lines between rows.
			c.rowStartLine = cmp.Or(c.rowStartLine, c.lines.lineNumber)
			c.remainingBytes -= len(line) + 1
		}
		c.pendingBytes = append(line, '\n')
	}
	n := copy(p, c.pendingBytes)
	c.pendingBytes = c.pendingBytes[n:]
	return n, nil
}
