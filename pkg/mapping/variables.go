package mapping

import (
	"encoding/json"
	"html"
	"strings"

	"github.com/weirbridge/weir/internal/adapter/expr"
	"github.com/weirbridge/weir/internal/tlsauth"
)

// escapeVariable returns value as XML text, or as the content of a JSON string.
func escapeVariable(value string, syntax expr.Context) string {
	if syntax == expr.XML {
		return html.EscapeString(value)
	}
	quoted, _ := json.Marshal(value)
	return string(quoted[1 : len(quoted)-1])
}

// ListSecrets returns the values of the variables in RequestTemplateFile, the expressions and
// ResultHeaders, both plain and escaped. It ignores errors, which Wrap reports.
func (c Config) ListSecrets() (secrets []string) {
	sources := append([]string{c.Request, c.UnavailableWhen, c.RejectWhen, c.Result, c.ResultKey}, c.ResultHeaders...)
	if c.RequestTemplateFile != "" {
		content, _ := tlsauth.ReadText(c.RequestTemplateFile)
		sources = append(sources, string(content))
	}
	for _, value := range tlsauth.ListVariableValues(strings.Join(sources, "\n")) {
		secrets = append(secrets, value, escapeVariable(value, expr.XML), escapeVariable(value, expr.JSON))
		if quoted, err := expr.EncodeJSON(value); err == nil {
			secrets = append(secrets, string(quoted[1:len(quoted)-1]))
		}
	}
	return secrets
}
