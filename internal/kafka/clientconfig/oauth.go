package clientconfig

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/weirbridge/weir/internal/tlsauth"
)

const (
	tokenEndpointKey  = "sasl.oauthbearer.token.endpoint.url"
	maxTokenRedirects = 10
	tokenTimeout      = 10 * time.Second
	// A broker closes the session when its token expires, so a token is renewed if it expires
	// within tokenExpiryMargin.
	tokenExpiryMargin = time.Minute
)

// readOAuth accepts the key names of the Java client, librdkafka and Strimzi.
func readOAuth(p, jaas properties) (sasl.Mechanism, error) {
	p.ignoreKeys("sasl.oauthbearer.method")
	endpoint, err := url.Parse(cmp.Or(p.getValue(tokenEndpointKey), jaas.getValue("oauth.token.endpoint.uri")))
	if err != nil {
		endpoint = new(url.URL)
	}
	var token func() (string, error)
	switch endpoint.Scheme {
	case "http", "https":
		if token, err = newClientCredentialsSource(endpoint, p, jaas); err != nil {
			return nil, err
		}
	case "file":
		token = newFileTokenSource(cmp.Or(endpoint.Path, endpoint.Opaque))
	default:
		return nil, errors.New("OAUTHBEARER requires " + tokenEndpointKey + ", as an https:// or file:// address")
	}

	extensions := make(map[string]string)
	for pair := range strings.SplitSeq(p.getValue("sasl.oauthbearer.extensions"), ",") {
		if name, value, ok := strings.Cut(pair, "="); ok {
			extensions[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
	}
	for _, option := range jaas.listUnusedKeys() {
		if name, ok := strings.CutPrefix(option, "extension_"); ok {
			extensions[name] = jaas.getValue(option)
		}
	}
	return oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		bearer, err := token()
		return oauth.Auth{Token: bearer, Extensions: extensions}, err
	}), nil
}

// newFileTokenSource reads path at each authentication, because another process renews the
// token.
func newFileTokenSource(path string) func() (string, error) {
	return func() (string, error) {
		token, err := tlsauth.ReadToken(path)
		if err != nil || token == "" {
			return "", &CredentialsError{Cause: fmt.Errorf("cannot read an OAuth token from %q", path), Remedy: "check " + tokenEndpointKey}
		}
		return token, nil
	}
}

func newClientCredentialsSource(endpoint *url.URL, p, jaas properties) (func() (string, error), error) {
	config := clientcredentials.Config{
		TokenURL: endpoint.String(),
		ClientID: cmp.Or(p.getValue("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
			jaas.getValue("clientId", "oauth.client.id")),
		ClientSecret: cmp.Or(p.getValue("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
			jaas.getValue("clientSecret", "oauth.client.secret")),
		Scopes: strings.Fields(cmp.Or(p.getValue("sasl.oauthbearer.scope"), jaas.getValue("scope", "oauth.scope"))),
	}
	if config.ClientID == "" || config.ClientSecret == "" {
		return nil, errors.New("OAUTHBEARER requires clientId and clientSecret in sasl.jaas.config, " +
			"or sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret")
	}

	// As in the Java client, the JAAS options set a separate trust store for the token
	// endpoint.
	trustStore := readTrustStore(jaas)
	trustStore.path = cmp.Or(trustStore.path, p.resolvePath("https.ca.location"))
	roots, err := trustStore.loadRootCAs()
	if err != nil {
		return nil, err
	}
	client := &http.Client{Timeout: tokenTimeout, CheckRedirect: checkTokenRedirect, Transport: &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		TLSClientConfig:   &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		DisableKeepAlives: true,
	}}
	ctx := context.WithValue(context.Background(), oauth2.HTTPClient, client)
	source := oauth2.ReuseTokenSourceWithExpiry(nil, tokenFunc(func() (*oauth2.Token, error) {
		token, err := config.Token(ctx)
		if err == nil && token.Expiry.IsZero() {
			token.Expiry = time.Now() // oauth2 would reuse a token with a zero Expiry indefinitely.
		}
		return token, err
	}), tokenExpiryMargin)

	return func() (string, error) {
		token, err := source.Token()
		if err != nil {
			return "", wrapTokenError(endpoint.Host, err)
		}
		return token.AccessToken, nil
	}, nil
}

// checkTokenRedirect follows redirects only within the endpoint's origin, because a
// 307 or 308 resends the request body, which can contain the client secret.
func checkTokenRedirect(next *http.Request, previous []*http.Request) error {
	if origin := previous[0].URL; next.URL.Scheme != origin.Scheme || next.URL.Host != origin.Host || len(previous) > maxTokenRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

type tokenFunc func() (*oauth2.Token, error)

func (f tokenFunc) Token() (*oauth2.Token, error) { return f() }

// wrapTokenError omits the response body and the URL, which may contain secrets.
func wrapTokenError(host string, err error) error {
	if retrieveErr, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		status := retrieveErr.Response.StatusCode
		e := &CredentialsError{Cause: fmt.Errorf("the OAuth server %s responded with %d %s", host, status, http.StatusText(status))}
		e.Permanent = status == http.StatusBadRequest || status == http.StatusUnauthorized || status == http.StatusForbidden
		e.Remedy = "check that it is healthy, and " + tokenEndpointKey
		if e.Permanent {
			e.Remedy = "check the client id, the secret and the scope"
		}
		return e
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	return &CredentialsError{Cause: fmt.Errorf("cannot get an OAuth token from %s (%w)", host, err), Remedy: "check " + tokenEndpointKey}
}
