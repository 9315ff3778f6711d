package text

import "strings"

// RedactError returns the first clause of a handler's error, such as "HTTP 503 Service
// Unavailable" or "exit status 1". Only that clause may be logged: the remainder, such as
// a response body or a program's stderr, often contains record data.
func RedactError(message string) string {
	for _, boundary := range []string{": ", ";", "\n", `"`, " '", "{"} {
		message, _, _ = strings.Cut(message, boundary)
	}
	return Sanitize(strings.TrimSpace(message), 120)
}
