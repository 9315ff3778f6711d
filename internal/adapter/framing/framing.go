// Package framing delimits messages in a byte stream.
package framing

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Format is a way to delimit messages. Errors never quote a payload.
type Format interface {
	// AppendFrame appends payload's frame to buffer, or fails if payload can't be framed.
	AppendFrame(buffer, payload []byte) ([]byte, error)
	// SplitFrame returns the size and payload of the frame at the start of data, or size 0
	// if it is incomplete. It returns ErrTooLong once the payload is known to exceed maxBytes.
	SplitFrame(data []byte, maxBytes int) (size int, payload []byte, err error)
}

// ErrTooLong is SplitFrame's error for a payload over maxBytes.
var ErrTooLong = errors.New("the frame is too long")

// MaxOverhead is the most bytes of a frame that are not payload.
const MaxOverhead = 5

// Parse returns the Format that a value of --framing names.
func Parse(specification string) (Format, error) {
	fields := strings.Split(specification, ":")
	name, options := fields[0], fields[1:]
	takeOption := func(option string) bool {
		count := len(options)
		options = slices.DeleteFunc(options, func(candidate string) bool { return candidate == option })
		return len(options) < count
	}
	var format Format
	switch name {
	case "length2", "length4":
		format = lengthPrefix{width: int(name[6] - '0'), isLittleEndian: takeOption("little"), isInclusive: takeOption("inclusive")}
	case "ascii4":
		format = lengthPrefix{width: 4, isDecimal: true, isInclusive: takeOption("inclusive")}
	case "mllp":
		format = MLLP{}
	case "line":
		format = Line{usesCRLF: takeOption("crlf")}
	case "fixed":
		return parseFixed(specification, options)
	}
	if format == nil || len(options) > 0 {
		return nil, fmt.Errorf("%q is not one of length2[:little][:inclusive], length4[:little][:inclusive], ascii4[:inclusive], mllp, line[:crlf] and fixed:SIZE[:REPLY_SIZE]", specification)
	}
	return format, nil
}

// A lengthPrefix precedes each payload with its size.
type lengthPrefix struct {
	width                                  int
	isLittleEndian, isInclusive, isDecimal bool
}

// getCountedOverhead returns the part of the prefix's value that is not payload.
func (f lengthPrefix) getCountedOverhead() int {
	if f.isInclusive {
		return f.width
	}
	return 0
}

func (f lengthPrefix) getShift(byteIndex int) int {
	if f.isLittleEndian {
		return 8 * byteIndex
	}
	return 8 * (f.width - 1 - byteIndex)
}

func (f lengthPrefix) AppendFrame(buffer, payload []byte) ([]byte, error) {
	length, maxLength := int64(len(payload)+f.getCountedOverhead()), int64(1)<<(8*f.width)-1
	if f.isDecimal {
		maxLength = 9999
	}
	if length > maxLength {
		return nil, fmt.Errorf("the request has %d bytes, and the length prefix allows at most %d", len(payload), maxLength-int64(f.getCountedOverhead()))
	}
	if f.isDecimal {
		buffer = fmt.Appendf(buffer, "%04d", length)
	} else {
		for i := range f.width {
			buffer = append(buffer, byte(length>>f.getShift(i)))
		}
	}
	return append(buffer, payload...), nil
}

func (f lengthPrefix) SplitFrame(data []byte, maxBytes int) (int, []byte, error) {
	if len(data) < f.width {
		return 0, nil, nil
	}
	var length int64
	for i, digit := range data[:f.width] {
		switch {
		case !f.isDecimal:
			length |= int64(digit) << f.getShift(i)
		case digit < '0' || digit > '9':
			return 0, nil, errors.New("the reply does not start with four ASCII digits; check --framing")
		default:
			length = length*10 + int64(digit-'0')
		}
	}
	switch length -= int64(f.getCountedOverhead()); {
	case length < 0:
		return 0, nil, errors.New("the reply's length prefix is less than its own size; check the inclusive option of --framing")
	case length > int64(maxBytes):
		return 0, nil, ErrTooLong
	}
	return cutPayload(data, f.width, f.width+int(length))
}

func cutPayload(data []byte, start, end int) (int, []byte, error) {
	if len(data) < end {
		return 0, nil, nil
	}
	return end, data[start:end], nil
}

// fixedSize frames have no delimiter.
type fixedSize struct{ requestSize, replySize int }

func parseFixed(specification string, sizes []string) (Format, error) {
	if len(sizes) == 1 || len(sizes) == 2 {
		requestSize, _ := strconv.Atoi(sizes[0])
		replySize, _ := strconv.Atoi(sizes[len(sizes)-1])
		if requestSize > 0 && replySize > 0 {
			return fixedSize{requestSize, replySize}, nil
		}
	}
	return nil, fmt.Errorf("%q needs sizes above 0, as in fixed:80, or fixed:80:200 for a reply of another size", specification)
}

func (f fixedSize) AppendFrame(buffer, payload []byte) ([]byte, error) {
	if len(payload) != f.requestSize {
		return nil, fmt.Errorf("the request has %d bytes, and --framing requires %d", len(payload), f.requestSize)
	}
	return append(buffer, payload...), nil
}

func (f fixedSize) SplitFrame(data []byte, maxBytes int) (int, []byte, error) {
	if f.replySize > maxBytes {
		return 0, nil, ErrTooLong
	}
	return cutPayload(data, 0, f.replySize)
}

// Line ends a request with LF or CRLF, and accepts either after a reply.
type Line struct{ usesCRLF bool }

// AppendFrame implements Format. A line ending at the end of payload is replaced.
func (f Line) AppendFrame(buffer, payload []byte) ([]byte, error) {
	payload = trimLineEnd(payload)
	if bytes.ContainsAny(payload, "\r\n") {
		return nil, errors.New("the request has a line break, so it would be read as two requests")
	}
	buffer = append(buffer, payload...)
	if f.usesCRLF {
		buffer = append(buffer, '\r')
	}
	return append(buffer, '\n'), nil
}

// SplitFrame implements Format.
func (Line) SplitFrame(data []byte, maxBytes int) (int, []byte, error) {
	size := bytes.IndexByte(data, '\n') + 1
	payload := trimLineEnd(data[:size])
	if len(payload) > maxBytes || size == 0 && len(data) > maxBytes+1 {
		return 0, nil, ErrTooLong
	}
	return size, payload, nil
}

func trimLineEnd(line []byte) []byte {
	if line, found := bytes.CutSuffix(line, []byte("\n")); found {
		return bytes.TrimSuffix(line, []byte("\r"))
	}
	return line
}

// MLLP is HL7's Minimal Lower Layer Protocol.
type MLLP struct{}

const mllpStart, mllpEnd = "\x0b", "\x1c\r"

// AppendFrame implements Format.
func (MLLP) AppendFrame(buffer, payload []byte) ([]byte, error) {
	if bytes.ContainsAny(payload, "\x0b\x1c") {
		return nil, errors.New("the message has the byte 0x0B or 0x1C, which delimit MLLP frames")
	}
	return append(append(append(buffer, mllpStart...), payload...), mllpEnd...), nil
}

// SplitFrame implements Format. It skips a line ending before a frame, which some servers send.
func (MLLP) SplitFrame(data []byte, maxBytes int) (int, []byte, error) {
	frame := bytes.TrimPrefix(bytes.TrimPrefix(data, []byte("\r")), []byte("\n"))
	if len(frame) == 0 {
		return 0, nil, nil
	}
	if frame[0] != mllpStart[0] {
		return 0, nil, errors.New("the reply does not start with MLLP's byte 0x0B; check --framing")
	}
	payload, rest, found := bytes.Cut(frame[1:], []byte(mllpEnd))
	switch {
	case len(bytes.TrimSuffix(payload, []byte(mllpEnd[:1]))) > maxBytes:
		return 0, nil, ErrTooLong
	case !found:
		return 0, nil, nil
	}
	return len(data) - len(rest), payload, nil
}
