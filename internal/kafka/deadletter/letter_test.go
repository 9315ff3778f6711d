package deadletter

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/record"
)

func newSourceRecord() *kgo.Record {
	return &kgo.Record{
		Topic: "orders", Partition: 3, Offset: 1042, Timestamp: time.UnixMilli(1_777_887_000_000),
		Key: []byte("acct-77"), Value: []byte("\xff{}"),
		Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("1")}, {Key: "h"}, {Key: "kafka_dlt-exception-stacktrace", Value: []byte("old")}},
	}
}

// Dead letters persist across releases, so a change to the golden file requires a new
// format version.
func TestStoredFormat(t *testing.T) {
	letter, err := Build(newSourceRecord(), false, "billing", "orders-dlt", Cause{Class: "rejected", Message: "HTTP 422"}, 1000)
	if err != nil {
		t.Fatal(err)
	}
	var got bytes.Buffer
	fmt.Fprintf(&got, "%s %q %q\n", letter.Topic, letter.Key, letter.Value)
	for _, header := range letter.Headers {
		fmt.Fprintf(&got, "  %s: %+q\n", header.Key, header.Value)
	}
	if expected, err := os.ReadFile("testdata/format1.golden"); err != nil || got.String() != string(expected) {
		t.Errorf("the dead letter is\n%sexpected the golden file\n%sread error: %v", &got, expected, err)
	}

	parsed, err := Parse(letter)
	expected := Letter{letter, Origin{record.Position{Topic: "orders", Partition: 3, Offset: 1042}, "billing", 1_777_887_000_000}, Cause{Class: "rejected", Message: "HTTP 422"}, letter.Key}
	if err != nil || !reflect.DeepEqual(parsed, expected) {
		t.Errorf("Parse returned %+v and error %v; expected %+v", parsed, err, expected)
	}
	letter.Headers = append(letter.Headers, kgo.RecordHeader{Key: headerFormat, Value: []byte("2")})
	if _, err := Parse(letter); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("Parse of format 2 returned %v; expected an error that contains \"upgrade\"", err)
	}
}

func TestErrorMessageIsTruncatedToFitSizeLimit(t *testing.T) {
	buildLetter := func(message string, limit int) (*kgo.Record, error) {
		return Build(newSourceRecord(), true, "billing", "orders-dlt", Cause{Class: "failed", Message: message}, limit)
	}
	withoutMessage, _ := buildLetter("", 1<<20)
	minBatchBytes, longMessage := kafka.ComputeBatchBytes(withoutMessage), "\xff"+strings.Repeat("é日", 2000)
	if _, err := buildLetter(longMessage, minBatchBytes-1); !errors.Is(err, ErrTooLarge) {
		t.Errorf("with a limit below the minimum size, Build returned %v; expected ErrTooLarge", err)
	}
	for availableBytes := 0; availableBytes < 2*maxErrorMessageBytes; availableBytes += 1 + availableBytes/50 {
		letter, err := buildLetter(longMessage, minBatchBytes+availableBytes)
		if err != nil {
			t.Fatalf("with %d bytes available, Build returned %v; expected no error", availableBytes, err)
		}
		message := letter.Headers[len(letter.Headers)-1].Value
		maxLength := min(availableBytes, maxErrorMessageBytes)
		if kafka.ComputeBatchBytes(letter) > minBatchBytes+availableBytes || !utf8.Valid(message) || len(message) > maxLength || len(message) < maxLength-8 {
			t.Fatalf("with %d bytes available, the error message has %d bytes; expected valid UTF-8 of nearly %d bytes, in a dead letter within the limit", availableBytes, len(message), maxLength)
		}
	}
}
