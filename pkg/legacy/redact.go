package legacy

import (
	"encoding/base64"
	"html"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/weirbridge/weir/internal/text"
)

// credentialNamePattern matches the names of headers, query parameters and environment
// variables that conventionally hold a credential.
var credentialNamePattern = regexp.MustCompile(`(?i)(authorization|token|secret|password|passwd|pass|key|credentials?|signature|[_-]pwd|(^|[_-])pin)$`)

// minSecretLength applies to values that aren't known to be credentials:
// redacting the 1 of "v=1" would make error messages unreadable.
const minSecretLength = 4

// hiddenText replaces a secret.
const hiddenText = "[hidden]"

// A secretList collects the strings to redact from error messages.
type secretList []string

// addCredential adds value, and the forms in which URLs, HTML and JSON quote it.
func (s *secretList) addCredential(value string) {
	if value == "" {
		return
	}
	quoted := strconv.Quote(value)
	quoted = quoted[1 : len(quoted)-1]
	*s = append(*s, value, url.QueryEscape(value), text.PercentEncode(value), html.EscapeString(value), quoted, strings.ReplaceAll(quoted, "/", `\/`))
}

// addNamedValue adds value if name denotes a credential or value could be one.
func (s *secretList) addNamedValue(name, value string) {
	if len(value) >= minSecretLength || credentialNamePattern.MatchString(name) {
		s.addCredential(value)
	}
}

func (s *secretList) addHeader(name, value string) {
	s.addNamedValue(name, value)
	parts := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(` =;,"`, r) })
	for _, part := range parts {
		s.addNamedValue("", part)
	}
	if len(parts) > 0 {
		s.addNamedValue(name, parts[len(parts)-1]) // The last part is the token after an authentication scheme.
	}
	if encoded, found := strings.CutPrefix(value, "Basic "); found {
		decoded, _ := base64.StdEncoding.DecodeString(encoded)
		_, password, _ := strings.Cut(string(decoded), ":")
		s.addCredential(password)
	}
}

func (s *secretList) addURL(target *url.URL) {
	password, _ := target.User.Password()
	s.addCredential(password)
	s.addNamedValue("", target.RawQuery)
	for name, values := range target.Query() {
		for _, value := range values {
			s.addNamedValue(name, value)
		}
	}
}

// addEnvironment adds the credentials and URL passwords among NAME=value entries.
func (s *secretList) addEnvironment(env []string) {
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		// Boolean variables such as USE_TOKEN=1 also match credentialNamePattern.
		if _, err := strconv.ParseBool(value); err != nil && credentialNamePattern.MatchString(name) {
			s.addCredential(value)
		}
		if parsed, err := url.Parse(value); err == nil {
			password, _ := parsed.User.Password()
			s.addCredential(password)
		}
	}
}

// trimSplitSecret removes the end of a secret from the start of tail, whose
// preceding text was discarded.
func (s *secretList) trimSplitSecret(tail string) string {
	longestMatch := 0
	for _, secret := range *s {
		for start := range len(secret) {
			if strings.HasPrefix(tail, secret[start:]) {
				longestMatch = max(longestMatch, len(secret)-start)
			}
		}
	}
	return tail[longestMatch:]
}

func (s *secretList) newRedactor() *strings.Replacer {
	// A Replacer prefers its earlier arguments, and one secret may be a prefix of another.
	slices.SortFunc(*s, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, secret := range *s {
		pairs = append(pairs, secret, hiddenText)
	}
	return strings.NewReplacer(pairs...)
}

// quoteRedacted redacts, escapes and truncates message for use in an error.
func quoteRedacted(redactor *strings.Replacer, message string) string {
	return text.Sanitize(redactor.Replace(message[:min(len(message), maxErrorBody)]), 512)
}
