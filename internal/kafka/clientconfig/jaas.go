package clientconfig

import (
	"errors"
	"regexp"
	"strings"
)

var (
	jaasModulePattern = regexp.MustCompile(`(?i)^[\w.$]+\s+(?:required|requisite|sufficient|optional)\b`)
	jaasOptionPattern = regexp.MustCompile(`^\s*([\w.$-]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;"'“”‘’]+))`)
	jaasEscapePattern = regexp.MustCompile(`\\(.)`)
)

// parseJAAS reads `some.LoginModule required name="value" …;` and returns the
// options. Its error does not quote entry, which contains secrets.
func parseJAAS(entry, directory string) (properties, error) {
	options := newProperties(directory)
	if entry == "" {
		return options, nil
	}
	module := jaasModulePattern.FindString(entry)
	rest := entry[len(module):]
	for match := jaasOptionPattern.FindStringSubmatch(rest); match != nil; match = jaasOptionPattern.FindStringSubmatch(rest) {
		options.values[match[1]] = jaasEscapePattern.ReplaceAllString(match[2]+match[3], "$1") + match[4]
		rest = rest[len(match[0]):]
	}
	if module == "" || strings.Trim(rest, "; \t") != "" {
		return properties{}, errors.New(`sasl.jaas.config is malformed; write MODULE required username="…" password="…"; ` +
			`with straight quotes, and a backslash at the end of each line but the last`)
	}
	return options, nil
}
