package mapping

import (
	"regexp"
	"strings"

	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/internal/tlsauth"
)

// variableMarker stands for a variable's value while the text around it is examined.
const variableMarker = "\x00"

var (
	endsInAuthority  = regexp.MustCompile(`^\w+://[^/?#]*$`)
	startsInUserinfo = regexp.MustCompile(`^[^/?#]*@`)
	endsInQueryValue = regexp.MustCompile(`\?.*=[^&]*$`)
)

// A urlExpander expands the variables in the successive literals of one URL. It percent-encodes a
// value in the userinfo or in a query parameter's value, where a secret's @, / or # would select
// another host or truncate the secret. Elsewhere a value may be a whole origin, path or query.
type urlExpander struct {
	// prefix is the expanded text so far.
	prefix string
}

func (e *urlExpander) expandLiteral(literal string) (string, error) {
	var values []string
	remainder, err := tlsauth.ExpandSettingFunc(literal, func(_, value string) string {
		values = append(values, value)
		return variableMarker
	})
	if err != nil {
		return "", err
	}
	start := len(e.prefix)
	for _, value := range values {
		var constant string
		constant, remainder, _ = strings.Cut(remainder, variableMarker)
		e.prefix += constant
		if endsInQueryValue.MatchString(e.prefix) || endsInAuthority.MatchString(e.prefix) && startsInUserinfo.MatchString(remainder) {
			value = strings.ReplaceAll(text.PercentEncode(value), "%3A", ":") // A value may be user:password.
		}
		e.prefix += value
	}
	e.prefix += remainder
	return e.prefix[start:], nil
}
