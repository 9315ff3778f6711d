package expr

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

func (t *Template) prepareJSON() error {
	var sample strings.Builder
	// inString is the last placeholder of the current or the preceding string.
	var inString *placeholder
	isInString, isEscaped := false, false
	for i, literal := range t.literals {
		for _, c := range []byte(literal) {
			switch {
			case isEscaped:
				isEscaped = false
			case c == '"':
				isInString = !isInString
			case isInString:
				isEscaped = c == '\\'
			case c == ':' && inString != nil:
				return fmt.Errorf("%s: a placeholder is not allowed in an object's key", inString.name)
			case c > ' ':
				inString = nil
			}
		}
		sample.WriteString(literal)
		if i == len(t.placeholders) {
			break
		}
		// "null" is valid only where a whole value is, and "?" nowhere in an escape sequence.
		if p := t.placeholders[i]; isInString {
			p.escape, inString = newScalarEscape(escapeJSONString), p
			sample.WriteString("?")
		} else {
			p.escape = escapeJSONValue
			sample.WriteString("null")
		}
	}
	err := json.Unmarshal([]byte(sample.String()), new(json.RawMessage))
	if syntaxError, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := strings.Count(sample.String()[:syntaxError.Offset], "\n") + 1
		return fmt.Errorf("%s: the template is not valid JSON at line %d: %w", t.name, line, err)
	}
	return err
}

func escapeJSONString(value string) (string, error) {
	quoted, err := EncodeJSON(value)
	if err != nil {
		return "", err
	}
	return string(quoted[1 : len(quoted)-1]), nil
}

func escapeJSONValue(value any) (string, error) {
	if value == nil {
		return FormatScalar(nil)
	}
	data, err := EncodeJSON(value)
	return string(data), err
}
