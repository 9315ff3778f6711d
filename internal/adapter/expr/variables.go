package expr

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/itchyny/gojq"

	"github.com/weirbridge/weir/internal/tlsauth"
)

// minSecretBytes is the length of the shortest part of a variable's value that an error hides.
const minSecretBytes = 4

// expandVariables replaces each ${NAME} in the string literals of query with that environment
// variable, and returns the values. The query has been parsed, so a value cannot become code.
func expandVariables(query *gojq.Query) (values []string, err error) {
	visitNodes(reflect.ValueOf(query), func(node any) {
		if literal, ok := node.(*gojq.String); ok {
			values = append(values, tlsauth.ListVariableValues(literal.Str)...)
			expanded, literalErr := tlsauth.ExpandSetting(literal.Str)
			literal.Str, err = expanded, cmp.Or(err, literalErr)
		}
	})
	return values, err
}

// getVariableHint returns advice if a parse error at the token that ends at offset is a ${NAME}.
func getVariableHint(source string, offset int) string {
	if strings.HasPrefix(source[min(max(offset-1, 0), len(source)):], "${") {
		return `; put ${NAME} in double quotes, and for a number write ("${NAME}" | tonumber)`
	}
	return ""
}

// hideSecrets replaces each part of message that occurs in one of secrets, plain or quoted.
// Matching whole values would not suffice, because jq truncates the values that it quotes.
func hideSecrets(message string, secrets []string) string {
	if len(secrets) == 0 {
		return message
	}
	forms := slices.Clone(secrets)
	for _, secret := range secrets {
		quoted, _ := gojq.Marshal(secret)
		forms = append(forms, string(quoted), strconv.Quote(secret))
	}
	var output strings.Builder
	hiddenEnd := -1
	for i := 0; i < len(message) && output.Len() <= maxErrorBytes; i++ {
		part := message[i:min(i+minSecretBytes, len(message))]
		if len(part) == minSecretBytes && slices.ContainsFunc(forms, func(form string) bool { return strings.Contains(form, part) }) {
			if i > hiddenEnd {
				output.WriteString("[hidden]")
			}
			hiddenEnd = i + minSecretBytes
		} else if i >= hiddenEnd {
			output.WriteByte(message[i])
		}
	}
	return output.String()
}
