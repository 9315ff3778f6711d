package tlsauth

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// variablePattern matches only the braced form, since a token may hold a bare $.
var variablePattern = regexp.MustCompile(`\$\{\w+\}`)

// ExpandVariables replaces each ${NAME} in template with that environment
// variable. An empty or unset variable is an error, whose text follows the name
// of the flag or line that holds template.
func ExpandVariables(template string) (string, error) {
	return expandVariablesFunc(template, func(_, value string) string { return value })
}

// expandVariablesFunc is ExpandVariables, but inserts what convert returns for each variable.
func expandVariablesFunc(template string, convert func(name, value string) string) (expanded string, err error) {
	expanded = variablePattern.ReplaceAllStringFunc(template, func(match string) string {
		name := strings.Trim(match, "${}")
		value := os.Getenv(name)
		if value == "" {
			err = fmt.Errorf("uses the environment variable %s, which is empty or not set", name)
		}
		return convert(name, value)
	})
	return expanded, err
}

// ExpandSetting is ExpandVariables for text in which $${ stands for a literal ${.
func ExpandSetting(text string) (string, error) {
	return ExpandSettingFunc(text, func(_, value string) string { return value })
}

// ExpandSettingFunc is ExpandSetting, but inserts what convert returns for each variable.
func ExpandSettingFunc(text string, convert func(name, value string) string) (_ string, err error) {
	parts := strings.Split(text, "$${")
	for i := range parts {
		if parts[i], err = expandVariablesFunc(parts[i], convert); err != nil {
			return "", fmt.Errorf("%w; for a literal ${, write $${", err)
		}
	}
	return strings.Join(parts, "${"), nil
}

// ListVariableValues returns the values that ExpandSetting inserts into text.
func ListVariableValues(text string) (values []string) {
	_, _ = ExpandSettingFunc(text, func(_, value string) string {
		values = append(values, value)
		return ""
	})
	return values
}
