package tlsauth

import (
	"crypto/sha256"
	"crypto/subtle"
	"strings"
	"unicode"

	"github.com/weirbridge/weir/internal/cli/usage"
)

// ReadToken reads a bearer token from a file, without the white space around
// it. It returns "" for the path "". An empty file is an error, so that a
// secret that failed to mount cannot disable authentication.
func ReadToken(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	text, err := ReadText(path)
	if err != nil {
		return "", usage.Errorf("cannot read the token file: %w", err)
	}
	token := strings.TrimSpace(string(text))
	if token == "" {
		return "", usage.Errorf("token file %s is empty; generate a token, for example with `openssl rand -hex 32`", path)
	}
	if strings.ContainsFunc(token, unicode.IsControl) {
		return "", usage.Errorf("token file %s must contain one line of text; generate a token with `openssl rand -hex 32`", path)
	}
	return token, nil
}

// TokenMatches compares two tokens in a time that reveals neither the content nor the
// length of expected.
func TokenMatches(expected, got string) bool {
	a, b := sha256.Sum256([]byte(expected)), sha256.Sum256([]byte(got))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1
}
