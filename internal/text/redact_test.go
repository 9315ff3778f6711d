package text

import "testing"

func TestRedactErrorOmitsQuotedData(t *testing.T) {
	for message, expected := range map[string]string{
		"HTTP 401 Unauthorized":                               "HTTP 401 Unauthorized",
		"HTTP 422 Unprocessable Entity: card 4111 is expired": "HTTP 422 Unprocessable Entity",
		"exit status 1; stderr: bad line 4111":                "exit status 1",
		"can't connect to 127.0.0.1:80: connection refused":   "can't connect to 127.0.0.1:80",
		`cannot parse "4111"`:                                 "cannot parse",
	} {
		if got := RedactError(message); got != expected {
			t.Errorf("RedactError returned %q; expected %q", got, expected)
		}
	}
}
