package handlerflags

import (
	"net/url"
	"reflect"
	"strings"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/tlsauth"
	"github.com/weirbridge/weir/pkg/legacy"
)

// AuthFlags authenticate the requests of --http.
type AuthFlags struct {
	BasicAuthFile string `group:"Authentication, with --http:" placeholder:"FILE" help:"Send the user:password in this file as basic authentication. It is reloaded after a 401 or 403."`
	HTTPCookies   bool   `name:"http-cookies" group:"Authentication, with --http:" help:"Return the cookies that the service sets. All slots share them."`

	OAuthFlags
}

// OAuthFlags configure the OAuth2 client credentials grant.
type OAuthFlags struct {
	OAuthTokenURL         string   `name:"oauth-token-url" group:"Authentication, with --http:" placeholder:"URL" help:"Get OAuth2 tokens here, with client credentials."`
	OAuthClientID         string   `name:"oauth-client-id" group:"Authentication, with --http:" placeholder:"ID" help:"The OAuth2 client id."`
	OAuthClientSecret     string   `name:"oauth-client-secret" group:"Authentication, with --http:" placeholder:"'$${NAME}'" help:"The client secret. $${NAME} is read from the environment."`
	OAuthClientSecretFile string   `name:"oauth-client-secret-file" group:"Authentication, with --http:" placeholder:"FILE" help:"Read the client secret from this file, for each token request."`
	OAuthScope            []string `name:"oauth-scope" sep:"," group:"Authentication, with --http:" placeholder:"SCOPE" help:"Request these scopes."`
	OAuthParam            []string `name:"oauth-param" sep:"none" group:"Authentication, with --http:" placeholder:"NAME=VALUE" help:"Add a parameter, such as audience, to the token request; may be repeated."`
	OAuthCA               string   `name:"oauth-ca" group:"Authentication, with --http:" placeholder:"FILE" help:"Replace --http-ca for the token endpoint."`
}

func (f *Flags) configureAuth(config *legacy.HTTPConfig) (err error) {
	config.BasicAuthFile, config.Cookies = f.BasicAuthFile, f.HTTPCookies
	config.Secrets = append(config.Secrets, f.secrets...)
	// The handler does not see the source of a header that is rendered for each record.
	config.Secrets = append(config.Secrets, tlsauth.ListVariableValues(strings.Join(f.Header, "\n"))...)
	if !reflect.ValueOf(f.OAuthFlags).IsZero() {
		config.OAuth, err = f.newOAuthConfig()
	}
	return err
}

func (f *OAuthFlags) newOAuthConfig() (*legacy.OAuthConfig, error) {
	if f.OAuthTokenURL == "" {
		return nil, usage.Errorf("--%s needs --oauth-token-url", findSetFlag(*f))
	}
	secret, err := tlsauth.ExpandSetting(f.OAuthClientSecret)
	if err != nil {
		return nil, usage.Errorf("--oauth-client-secret %v", err)
	}
	config := &legacy.OAuthConfig{
		TokenURL: f.OAuthTokenURL, CA: f.OAuthCA, ClientID: f.OAuthClientID, Scopes: f.OAuthScope,
		ClientSecret: secret, ClientSecretFile: f.OAuthClientSecretFile, Parameters: url.Values{},
	}
	for i, parameter := range f.OAuthParam {
		name, value, found := strings.Cut(parameter, "=")
		if !found || name == "" {
			return nil, usage.Errorf("--oauth-param number %d is not NAME=VALUE", i+1)
		}
		config.Parameters.Add(name, value)
	}
	return config, nil
}
