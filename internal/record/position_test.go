package record

import (
	"math"
	"testing"
)

func TestPositionRoundTrip(t *testing.T) {
	for text, expected := range map[string]Position{
		"orders:3:1042":                          {"orders", 3, 1042},
		"a.b_c-d:2147483647:9223372036854775807": {"a.b_c-d", math.MaxInt32, math.MaxInt64},
	} {
		if actual, err := ParsePosition(text); actual != expected || err != nil || expected.String() != text {
			t.Errorf("ParsePosition(%s) returned %+v and error %v; expected the position that formats as %s", text, actual, err, expected)
		}
	}
}

func TestParsePositionRejectsMalformedText(t *testing.T) {
	for _, text := range []string{"", "orders:3", ":3:1", "orders:-1:0", "orders:2147483648:0", "orders:0:9223372036854775808", "a b:0:0", "orders:0:0\n"} {
		if actual, err := ParsePosition(text); err == nil {
			t.Errorf("ParsePosition(%q) returned %+v; expected an error", text, actual)
		}
	}
}
