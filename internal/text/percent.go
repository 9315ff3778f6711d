package text

import (
	"net/url"
	"strings"
)

// PercentEncode encodes every reserved byte of s. A space is %20, since not every URL decoder accepts "+".
func PercentEncode[T string | []byte](s T) string {
	return strings.ReplaceAll(url.QueryEscape(string(s)), "+", "%20")
}
