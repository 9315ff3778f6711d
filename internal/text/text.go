// Package text escapes and truncates untrusted bytes for logs and terminals.
package text

import (
	"fmt"
	"strconv"
	"unicode"
	"unicode/utf8"
)

const ellipsis = "…"

// Sanitize returns s as one line of valid UTF-8 that cannot move a terminal's cursor,
// reorder a line or forge a log entry. Unsafe runes and invalid UTF-8 bytes become Go
// escapes such as \n and \xff. Other text is unchanged, so Sanitize is idempotent.
//
// The result has at most limit bytes, and ends in an ellipsis if it was truncated. A limit
// of 0 disables truncation.
func Sanitize[T ~string | ~[]byte](s T, limit int) string {
	if limit > 0 && len(s) > limit+utf8.UTFMax {
		s = s[:limit+utf8.UTFMax] // Escaping never shortens, so the remainder would be truncated anyway.
	}
	rest := string(s)
	out := make([]byte, 0, len(rest))
	truncationIndex := 0 // truncationIndex is the last rune boundary at which the ellipsis fits within limit.
	for rest != "" {
		r, size := utf8.DecodeRuneInString(rest)
		if (r == utf8.RuneError && size == 1) || isUnsafeRune(r) {
			quoted := strconv.QuoteToASCII(rest[:size])
			out = append(out, quoted[1:len(quoted)-1]...)
		} else {
			out = append(out, rest[:size]...)
		}
		rest = rest[size:]

		switch {
		case limit <= 0:
		case len(out) <= limit-len(ellipsis):
			truncationIndex = len(out)
		case len(out) > limit && limit < len(ellipsis):
			return ""
		case len(out) > limit:
			return string(out[:truncationIndex]) + ellipsis
		}
	}
	return string(out)
}

// SanitizeJSON escapes the unsafe runes that JSON encoders do not, such as C1 controls, in one
// line of compact JSON. The decoded value is unchanged.
func SanitizeJSON(line []byte) []byte {
	out := make([]byte, 0, len(line)+1)
	for _, r := range string(line) {
		if isUnsafeRune(r) {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return out
}

// isUnsafeRune reports whether a terminal would interpret r instead of displaying it.
func isUnsafeRune(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsControl(r)
	}
	return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) || r == '\ufeff'
}
