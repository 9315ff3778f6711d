package handlerflags

import (
	"net/url"
	"slices"
	"strings"

	"github.com/weirbridge/weir/internal/adapter/expr"
	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/internal/tlsauth"
)

// listSecrets returns the values of the variables in --http and in the mapping. The host stays
// visible, since errors must name it.
func (f *Flags) listSecrets() []string {
	secrets := f.newMappingConfig().ListSecrets()
	address, _ := tlsauth.ExpandSetting(f.HTTP) // Handler reports the error.
	for _, value := range tlsauth.ListVariableValues(f.HTTP) {
		if !strings.Contains("/"+trimOrigin(address), value) {
			value, _, _ = strings.Cut(trimOrigin(value), "?") // The handler redacts any query.
		}
		secrets = append(secrets, value, (&url.URL{Path: value}).EscapedPath(), text.PercentEncode(value), expr.EncodeURLText(value))
	}
	return secrets
}

// NewSecretRedactor returns a replacer that hides the values of the variables in --http and in the mapping.
func (f *Flags) NewSecretRedactor() *strings.Replacer {
	const minSecretLength = 4 // As in the handlers: hiding the 1 of "v1" would make the output unreadable.
	var pairs []string
	// A Replacer prefers its earlier arguments, and one secret may be a prefix of another.
	for _, secret := range slices.SortedFunc(slices.Values(f.listSecrets()), func(a, b string) int { return len(b) - len(a) }) {
		if len(secret) >= minSecretLength {
			pairs = append(pairs, secret, "[hidden]")
		}
	}
	return strings.NewReplacer(pairs...)
}

// trimOrigin returns the text after the slash that ends the host of address. The scheme is optional.
func trimOrigin(address string) string {
	_, path, _ := strings.Cut(strings.Replace(address, "://", "", 1), "/")
	return path
}
