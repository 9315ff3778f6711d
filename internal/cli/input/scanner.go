// Package input parses a file or stream into records, for sourceproducer and
// processor2 try.
package input

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kgo"
)

// ErrTooLarge means that a record exceeds the size limit.
var ErrTooLarge = errors.New("too large")

// A decoder parses one input format.
type decoder interface {
	// decode returns the next record, or io.EOF after the last. It returns ErrTooLarge
	// instead of buffering much more than maxBytes. The value is never nil, which would
	// be a tombstone.
	decode(maxBytes int) (*kgo.Record, error)
	// describePosition returns the position of the last record read, such as "line 7".
	describePosition() string
}

// NewScanner returns a Scanner that yields each record of input as soon as it is
// complete. Records with no key have partition 0, which preserves their order. f must
// have passed Check.
//
// If isStream is true, input is unbounded, such as a terminal, and cancellation between
// records is treated as EOF. The goroutine of a blocked Read then remains until that
// Read returns, since there is no portable way to interrupt it.
func (f Flags) NewScanner(input io.Reader, isStream bool) *Scanner {
	scanner := &Scanner{input: cancelableReader{reader: input}, isStream: isStream}
	switch lines := (&lineReader{input: &scanner.input, verbatim: f.Verbatim}); f.InputFormat {
	case formatWhole:
		scanner.decoder = &wholeDecoder{input: &scanner.input}
	case formatCSV:
		scanner.decoder = newCSVDecoder(lines, f)
	default:
		scanner.decoder = &lineDecoder{lines: lines, flags: f}
	}
	return scanner
}

// errPartialRecord replaces errReadCanceled when part of a record had been read.
var errPartialRecord = errors.New("reading the input was canceled in the middle of a record")

// A Scanner reads records from a file or stream. It is not safe for concurrent use.
type Scanner struct {
	input    cancelableReader
	isStream bool
	decoder  decoder
	record   *kgo.Record // record is set by Scan and returned by Record.
}

// DescribePosition returns the position of the last Scan, such as "line 7".
func (s *Scanner) DescribePosition() string { return s.decoder.describePosition() }

// Record returns the record read by the last Scan.
func (s *Scanner) Record() *kgo.Record { return s.record }

// Scan reads the next record, and returns false at the end of the input. It returns
// ErrTooLarge instead of buffering much more than maxBytes.
func (s *Scanner) Scan(ctx context.Context, maxBytes int) (hasRecord bool, err error) {
	s.input.done = ctx.Done()
	s.record, err = s.decoder.decode(maxBytes)
	switch {
	case err == nil:
		return true, nil
	case errors.Is(err, io.EOF), errors.Is(err, errReadCanceled) && s.isStream:
		return false, nil
	case errors.Is(err, errReadCanceled), errors.Is(err, errPartialRecord):
		return false, ctx.Err()
	}
	return false, fmt.Errorf("%s: %w", s.DescribePosition(), err)
}

// A wholeDecoder returns the entire input, unchanged, as one record.
type wholeDecoder struct {
	input    io.Reader
	finished bool
}

func (*wholeDecoder) describePosition() string { return "the input" }

func (d *wholeDecoder) decode(maxBytes int) (*kgo.Record, error) {
	if d.finished {
		return nil, io.EOF
	}
	d.finished = true
	value, err := io.ReadAll(io.LimitReader(d.input, int64(maxBytes)+1))
	switch {
	case errors.Is(err, errReadCanceled) && len(value) > 0:
		return nil, errPartialRecord
	case len(value) > maxBytes:
		return nil, ErrTooLarge
	}
	return &kgo.Record{Value: value}, err
}
