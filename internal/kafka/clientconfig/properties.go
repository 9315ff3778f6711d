package clientconfig

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	javaprops "github.com/magiconair/properties"

	"github.com/weirbridge/weir/internal/tlsauth"
)

var (
	// The parser does not continue a line whose backslash is followed by CRLF or trailing
	// whitespace.
	lineEndPattern = regexp.MustCompile(`[ \t]*(\r\n?|\n)`)
	// placeholderPattern matches the placeholders of Confluent's templates and Kafka's
	// config providers.
	placeholderPattern = regexp.MustCompile(`^\{\{ *[A-Z_]+ *\}\}$|^<[A-Za-z][A-Za-z_ -]+>$|\$\{(env|file|dir|directory):[^}]*\}`)
	// backslashInValuePattern matches a credential or path with a backslash, which
	// librdkafka reads literally and Java as an escape.
	backslashInValuePattern = regexp.MustCompile(`(?im)^[ \t]*((?:sasl|ssl|https)\.[a-z.]*(?:username|password|secret|location))[ \t=:].*\\`)
	// backslashInJAASPattern matches a JAAS credential with a backslash, which is unescaped
	// twice.
	backslashInJAASPattern = regexp.MustCompile(`(?i)(?:username|password|secret)\s*=\s*(?:"[^"\n]*|'[^'\n]*)\\`)
)

// properties holds the entries of a config file, or the options of a JAAS entry. It
// records which keys were read, so that the others can be reported.
type properties struct {
	values     map[string]string
	usedKeys   map[string]bool
	directory  string // directory is the directory of the config file.
	escapeHint string // escapeHint is the result of buildEscapeHint.
}

func newProperties(directory string) properties {
	return properties{values: make(map[string]string), usedKeys: make(map[string]bool), directory: directory}
}

func readProperties(path string) (properties, error) {
	text, err := tlsauth.ReadText(path)
	if err != nil {
		return properties{}, err
	}
	loader := javaprops.Loader{Encoding: javaprops.UTF8, DisableExpansion: true}
	text = lineEndPattern.ReplaceAll(append(text, '\n'), []byte("\n"))
	parsed, err := loader.LoadBytes(text)
	if err != nil {
		return properties{}, fmt.Errorf(`%w; write a backslash as \\`, err)
	}
	p := newProperties(filepath.Dir(path))
	p.escapeHint = buildEscapeHint(text)
	for _, key := range parsed.Keys() {
		value, _ := parsed.Get(key)
		p.values[strings.ToLower(strings.TrimSpace(key))] = strings.TrimSpace(value)
	}
	return p, nil
}

// buildEscapeHint returns a suffix for error messages if unescaping may have changed
// a credential or path in text, and otherwise "". It contains keys, never values.
func buildEscapeHint(text []byte) string {
	var keys []string
	for _, match := range backslashInValuePattern.FindAllSubmatch(text, -1) {
		keys = append(keys, string(match[1]))
	}
	const prefix = " (a backslash starts an escape in this file: write each backslash in "
	switch {
	case len(keys) > 0:
		return prefix + strings.Join(keys, " and ") + ` as \\)`
	case backslashInJAASPattern.Match(text):
		return prefix + `a credential in sasl.jaas.config as \\\\)`
	}
	return ""
}

// getValue returns the first non-empty value among keys, which are aliases of one setting,
// and marks all of them as used.
func (p properties) getValue(keys ...string) string {
	var result string
	for _, key := range slices.Backward(keys) {
		p.usedKeys[key] = true
		if value := p.values[key]; value != "" {
			result = value
		}
	}
	return result
}

// ignoreKeys marks keys as used.
func (p properties) ignoreKeys(keys ...string) { p.getValue(keys...) }

// resolvePath is getValue for a file path. A relative path is resolved against the working
// directory if the file exists there, as other clients do, and otherwise against the
// config file's directory.
func (p properties) resolvePath(keys ...string) string {
	path := p.getValue(keys...)
	if _, err := os.Stat(path); err == nil || path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(p.directory, path)
}

// listUnusedKeys returns the keys that have not been read, in sorted order.
func (p properties) listUnusedKeys() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.values)), func(key string) bool { return p.usedKeys[key] })
}

// checkPlaceholders returns an error if the value of a used key is a placeholder.
func (p properties) checkPlaceholders() error {
	for _, key := range slices.Sorted(maps.Keys(p.usedKeys)) {
		if placeholderPattern.MatchString(p.values[key]) {
			return fmt.Errorf("%s contains a placeholder; replace it with the actual value", key)
		}
	}
	return nil
}
