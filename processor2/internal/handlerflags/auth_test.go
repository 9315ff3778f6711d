package handlerflags

import (
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/cli/usage"
)

func TestInvalidAuthenticationAndSOAPFlagsAreUsageErrors(t *testing.T) {
	const service, endpoint = "--http http://127.0.0.1:1 ", "--oauth-token-url http://127.0.0.1:1 "
	for args, expected := range map[string]string{
		"--exec cat --soap-action a":                                           "--soap-action needs --http",
		"--exec cat --oauth-scope a":                                           "--oauth-scope needs --http",
		service + "--soap-action= --http-batch":                                "cannot be used with SOAP",
		service + "--soap-header <a>${NO_SUCH_SECRET}</a>":                     "NO_SUCH_SECRET",
		service + "--xml-array p:item":                                         "--xml-array",
		service + "--oauth-client-id a":                                        "--oauth-client-id needs --oauth-token-url",
		service + endpoint + "--oauth-param audience":                          "NAME=VALUE",
		service + endpoint + "--oauth-client-secret ${NO_SUCH_SECRET}$${TEXT}": "NO_SUCH_SECRET",
		service + endpoint + "--oauth-client-secret ${NO_SUCH_SECRET}":         "NO_SUCH_SECRET",
	} {
		if _, err := buildHandler(t, 1, strings.Fields(args)...); !usage.Is(err) || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected a usage error with %q", args, err, expected)
		}
	}
}
