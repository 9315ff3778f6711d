package text

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestSanitizeEscapesAndTruncates(t *testing.T) {
	for _, c := range []struct {
		in       string
		limit    int
		expected string
	}{
		{"żółć 日本 \"a\\b\"", 0, "żółć 日本 \"a\\b\""},
		{"a\nb\tc\x1b[2J\x7f", 0, `a\nb\tc\x1b[2J\x7f`},
		{"\u009b\u202e\u2028", 0, `\u009b\u202e\u2028`},
		{"\xff\xc3 \ufffd", 0, `\xff\xc3 ` + "\ufffd"},
		{"abcdef", 6, "abcdef"},
		{"abcdefg", 6, "abc…"},
		{"日本語です", 8, "日…"},
		{"ab\x00cd", 7, "ab…"},
		{"abc", 2, ""},
	} {
		if got := Sanitize(c.in, c.limit); got != c.expected {
			t.Errorf("Sanitize(%q, %d) = %q, expected %q", c.in, c.limit, got, c.expected)
		}
	}
}

func TestSanitizeIsSafeAndBoundedForAnyBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in, limit := rapid.SliceOf(rapid.Byte()).Draw(t, "in"), rapid.IntRange(1, 40).Draw(t, "limit")
		got := Sanitize(in, limit)
		if len(got) > limit || !utf8.ValidString(got) || strings.ContainsFunc(got, isUnsafeRune) || Sanitize(got, limit) != got {
			t.Fatalf("Sanitize returned %q; expected at most %d bytes of safe UTF-8 that a second call leaves unchanged", got, limit)
		}
	})
}
