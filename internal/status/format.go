package status

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/text"
)

// These constants limit the length of user-supplied text in reports.
const (
	maxKeyLength   = 64
	maxErrorLength = 300
)

// FormatDuration formats d with about two significant digits: "340 ms", "4.8 s", "3.2 min".
func FormatDuration(d time.Duration) string {
	switch wholeSeconds := int(d.Round(time.Second).Seconds()); {
	case d <= 0:
		return "0 s"
	case d < time.Millisecond:
		return FormatNumber(d.Seconds()*1e6) + " µs"
	case d < 100*time.Millisecond:
		return FormatNumber(d.Seconds()*1e3) + " ms"
	case d < 995*time.Millisecond:
		return FormatNumber(d.Round(10*time.Millisecond).Milliseconds()) + " ms"
	case wholeSeconds < 100:
		return FormatNumber(d.Seconds()) + " s"
	case wholeSeconds < 100*60:
		return FormatNumber(d.Minutes()) + " min"
	case d < 48*time.Hour:
		return FormatNumber(d.Hours()) + " h"
	default:
		return FormatNumber(d.Hours()/24) + " days"
	}
}

// FormatNumber formats n with thousands separators, or with up to one decimal if n < 10.
func FormatNumber[N int | int64 | float64](n N) string {
	if f := float64(n); f < 10 {
		return strconv.FormatFloat(math.Round(f*10)/10, 'f', -1, 64)
	}
	digits := strconv.FormatFloat(float64(n), 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// FormatCount formats n with a pluralized noun: "1 record", "1,200 records".
func FormatCount[N int | int64 | float64](n N, noun string) string {
	if FormatNumber(n) == "1" {
		return "1 " + noun
	}
	return FormatNumber(n) + " " + noun + "s"
}

func pluralize[N int | int64](n N, singular, plural string) string {
	if n == 1 {
		return singular
	}
	return plural
}

func formatTimes(n int) string {
	switch {
	case n <= 1:
		return "once"
	case n == 2:
		return "twice"
	}
	return FormatNumber(n) + " times"
}

func formatWaitingRecords[N int | int64](n N) string {
	if n == 0 {
		return "no records wait"
	}
	return FormatCount(n, "record") + pluralize(n, " waits", " wait")
}

func formatPosition(topic string, partition int32, offset int64) string {
	return record.Position{Topic: topic, Partition: partition, Offset: offset}.String()
}

// formatRecord formats a record's position and key: "orders:3:1042 (key acct-77)".
func formatRecord(r *PendingRecord) string {
	if len(r.Key) == 0 {
		return formatPosition(r.Topic, r.Partition, r.Offset)
	}
	return fmt.Sprintf("%s (key %s)", formatPosition(r.Topic, r.Partition, r.Offset), text.Sanitize(r.Key, maxKeyLength))
}

// formatErrorSuffix returns the end of a sentence: separator and the sanitized message, if
// there is one, and a period.
func formatErrorSuffix(separator, message string) string {
	if message == "" {
		return "."
	}
	return separator + strings.TrimRight(text.Sanitize(message, maxErrorLength), ". ") + "."
}
