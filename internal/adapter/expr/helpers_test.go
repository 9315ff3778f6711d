package expr

import (
	"strings"
	"testing"
)

// evaluateToJSON returns the output of source for a record's value, or the error's text.
func evaluateToJSON(source, value string) string {
	expression, err := Compile("--test", source)
	if err != nil {
		return err.Error()
	}
	output, err := expression.Evaluate(&Input{Value: []byte(value)})
	if err != nil {
		return err.Error()
	}
	data, err := EncodeJSON(output)
	if err != nil {
		return "--test: " + err.Error()
	}
	return string(data)
}

// checkOutput compares actual with expected. An expected value of "error: TEXT" matches an error that contains TEXT.
func checkOutput(t *testing.T, source, actual, expected string) {
	t.Helper()
	if message, isError := strings.CutPrefix(expected, "error: "); isError && strings.HasPrefix(actual, "--test: ") && strings.Contains(actual, message) {
		return
	}
	if actual != expected {
		t.Errorf("%.200s gave %.400s; expected %s", source, actual, expected)
	}
}
