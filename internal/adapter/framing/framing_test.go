package framing

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
)

func parseFormat(t *testing.T, specification string) Format {
	t.Helper()
	format, err := Parse(specification)
	if err != nil {
		t.Fatal(err)
	}
	return format
}

var framesOfABC = map[string]string{
	"length2":                  "\x00\x03abc",
	"length2:little":           "\x03\x00abc",
	"length2:inclusive":        "\x00\x05abc",
	"length4":                  "\x00\x00\x00\x03abc",
	"length4:inclusive:little": "\x07\x00\x00\x00abc",
	"ascii4":                   "0003abc",
	"ascii4:inclusive":         "0007abc",
	"mllp":                     "\x0babc\x1c\r",
	"line":                     "abc\n",
	"line:crlf":                "abc\r\n",
	"fixed:3":                  "abc",
}

func TestFrameBytes(t *testing.T) {
	for specification, expected := range framesOfABC {
		format := parseFormat(t, specification)
		if frame, err := format.AppendFrame(nil, []byte("abc")); string(frame) != expected {
			t.Errorf("%s: the frame is %q with error %v; expected %q", specification, frame, err, expected)
		}
		if size, payload, err := format.SplitFrame([]byte(expected+"x"), 3); size != len(expected) || string(payload) != "abc" {
			t.Errorf("%s: SplitFrame returned %d, %q, %v; expected %d and abc", specification, size, payload, err, len(expected))
		}
		if _, _, err := format.SplitFrame([]byte(expected), 2); !errors.Is(err, ErrTooLong) {
			t.Errorf("%s: the error for maxBytes 2 is %v; expected ErrTooLong", specification, err)
		}
	}
}

type readOnlyStream struct {
	io.Reader
	io.WriteCloser
}

func (readOnlyStream) Close() error { return nil }

func TestEveryAcceptedPayloadSurvivesSingleByteReads(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const alphabet, maxBytes = "ab\x00\xff\r\n\x0b\x1c0", 4
	for specification := range framesOfABC {
		format := parseFormat(t, specification)
		var stream []byte
		var payloads [][]byte
		for len(payloads) < 200 {
			payload := make([]byte, random.IntN(maxBytes+1))
			for i := range payload {
				payload[i] = alphabet[random.IntN(len(alphabet))]
			}
			if frame, err := format.AppendFrame(nil, payload); err == nil {
				if strings.HasPrefix(specification, "line") {
					payload = trimLineEnd(payload)
				}
				stream, payloads = append(stream, frame...), append(payloads, payload)
			}
		}
		session := NewSession(readOnlyStream{Reader: iotest.OneByteReader(bytes.NewReader(stream))}, format.SplitFrame, 0, maxBytes)
		for i, expected := range payloads {
			if actual, err := session.Receive(t.Context()); actual == nil || !bytes.Equal(actual, expected) {
				t.Fatalf("%s: payload %d is %q with error %v; expected %q", specification, i, actual, err, expected)
			}
		}
		if _, err := session.Receive(t.Context()); !errors.Is(err, io.EOF) || session.CountPendingBytes() != 0 {
			t.Errorf("%s: the stream ended with %v and %d pending bytes; expected io.EOF and none", specification, err, session.CountPendingBytes())
		}
		session.Close()
	}
}

func TestLengthPrefixLimits(t *testing.T) {
	for specification, maxSize := range map[string]int{"length2": 65535, "length2:inclusive": 65533, "ascii4": 9999, "ascii4:inclusive": 9995} {
		format := parseFormat(t, specification)
		_, errAtLimit := format.AppendFrame(nil, make([]byte, maxSize))
		if _, errOverLimit := format.AppendFrame(nil, make([]byte, maxSize+1)); errAtLimit != nil || errOverLimit == nil {
			t.Errorf("%s: the errors for %d bytes and one more are %v and %v; expected only the second", specification, maxSize, errAtLimit, errOverLimit)
		}
	}
}

func TestParseRejectsUnknownFormats(t *testing.T) {
	for _, specification := range []string{"", "length3", "length2:big2", "ascii4:little", "mllp:x", "fixed", "fixed:0", "fixed:8:-1", "fixed:1:2:3"} {
		if format, err := Parse(specification); err == nil {
			t.Errorf("Parse(%q) returned %+v; expected an error", specification, format)
		}
	}
}

func TestNormalizeHL7(t *testing.T) {
	const header = `MSH|^~\&|A|B|C|D|20270107||ADT^A01|id7|P|2.5`
	for value, expected := range map[string]string{
		header + "\rPID|1\r":                header + "\rPID|1\r",
		header + "\nPID|1\n":                header + "\rPID|1\r",
		"\ufeff" + header + "\r\nPID|1\r\n": header + "\rPID|1\r",
		header + "\rNTE|a\nb":               header + "\rNTE|a\nb",
	} {
		if message, controlID, err := NormalizeHL7([]byte(value)); string(message) != expected || controlID != "id7" {
			t.Errorf("NormalizeHL7(%q) returned %q, %q, %v; expected %q and id7", value, message, controlID, err, expected)
		}
	}
}
