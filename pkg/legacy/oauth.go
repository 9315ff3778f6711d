package legacy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/weirbridge/weir/internal/adapter/http1"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/worker"
)

const (
	tokenRequestTimeout = 10 * time.Second
	// tokenErrorLifetime is how long the error of a token request is returned in place of another request.
	tokenErrorLifetime = time.Second
	// maxTokenResponse is the number of bytes that the oauth2 package reads.
	maxTokenResponse = 1 << 20
)

// OAuthConfig configures the OAuth2 client credentials grant. All calls share one token, which
// is replaced before it expires and after a 401. Without a token, a call is unavailable.
type OAuthConfig struct {
	// TokenURL is the token endpoint. It is called with the TLS settings of HTTPConfig.
	TokenURL string
	// CA replaces HTTPConfig.CA for TokenURL.
	CA       string
	ClientID string
	// Set ClientSecret, or ClientSecretFile, which is read for each token request.
	ClientSecret, ClientSecretFile string
	Scopes                         []string
	// Parameters are added to the token request, such as audience or resource.
	Parameters url.Values
}

// An accessToken is replaced in the background from refreshAt, and is not sent from
// expiresAt. Both are zero if the server states no lifetime.
type accessToken struct {
	value                string
	refreshAt, expiresAt time.Time
	wasAccepted          atomic.Bool
}

// A tokenRequest has its token or err once done is closed.
type tokenRequest struct {
	done  chan struct{}
	token *accessToken
	err   error
}

// A tokenSource runs at most one token request at a time, independently of any call's context.
type tokenSource struct {
	config OAuthConfig
	// grant is used only by the running request. It caches the server's authentication style.
	grant  clientcredentials.Config
	dialer *httpDialer
	// ctx is cancelled by Close.
	ctx    context.Context
	cancel context.CancelFunc

	mu    sync.Mutex
	token *accessToken
	// request is running, or has failed and is current until retryAt. retryAt is zero while it runs.
	request *tokenRequest
	retryAt time.Time
}

func newTokenSource(httpConfig HTTPConfig) (*tokenSource, error) {
	config := *httpConfig.OAuth
	endpoint, isValid := parseHTTPURL(config.TokenURL)
	switch {
	case !isValid:
		return nil, usage.Errorf("--oauth-token-url needs a URL such as https://login.example.com/token")
	case config.ClientID == "":
		return nil, usage.Errorf("--oauth-token-url needs --oauth-client-id")
	case (config.ClientSecret == "") == (config.ClientSecretFile == ""):
		return nil, usage.Errorf("--oauth-token-url needs exactly one of --oauth-client-secret and --oauth-client-secret-file")
	}
	s := &tokenSource{config: config, grant: clientcredentials.Config{
		TokenURL: config.TokenURL, ClientID: config.ClientID, Scopes: config.Scopes, EndpointParams: config.Parameters,
	}}
	err := s.loadSecret()
	if err != nil {
		return nil, err
	}
	httpConfig.CA = cmp.Or(config.CA, httpConfig.CA)
	if s.dialer, err = newHTTPDialer(endpoint, &httpConfig, oauthTLSFlags); err != nil {
		return nil, err
	}
	client := &http.Client{
		Transport: tokenTransport{s.dialer},
		// A redirect could send the client secret to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	s.ctx, s.cancel = context.WithCancel(context.WithValue(context.Background(), oauth2.HTTPClient, client))
	return s, nil
}

// loadSecret leaves the previous secret in effect if it returns an error.
func (s *tokenSource) loadSecret() (err error) {
	secret := s.config.ClientSecret
	if path := s.config.ClientSecretFile; path != "" {
		if secret, err = readSecretFile(path); err != nil {
			return usage.Errorf("--oauth-client-secret-file: %v", err)
		}
	}
	s.grant.ClientSecret = secret
	return nil
}

// Close cancels the running request, and waits for it.
func (s *tokenSource) Close() {
	s.cancel()
	s.waitForRequest()
}

func (s *tokenSource) waitForRequest() {
	s.mu.Lock()
	request := s.request
	s.mu.Unlock()
	if request != nil {
		<-request.done
	}
}

// getToken blocks only if there is no valid token. Its errors are unavailable.
func (s *tokenSource) getToken(ctx context.Context) (*accessToken, error) {
	token, request := s.getTokenOrRequest(time.Now())
	if token != nil {
		return token, nil
	}
	// Waiting until the call's deadline would count as a timeout of the record.
	if deadline, hasDeadline := ctx.Deadline(); hasDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	select {
	case <-request.done:
		return request.token, request.err
	case <-ctx.Done():
		return nil, worker.Unavailable(fmt.Errorf("no OAuth2 token from %s within half of --timeout", s.dialer.target.Host))
	}
}

// getTokenOrRequest returns a token that is valid at now, or else the request to wait for.
func (s *tokenSource) getTokenOrRequest(now time.Time) (*accessToken, *tokenRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.token != nil && (s.token.refreshAt.IsZero() || now.Before(s.token.refreshAt)) {
		return s.token, nil
	}
	if s.request == nil || !s.retryAt.IsZero() && now.After(s.retryAt) {
		request := &tokenRequest{done: make(chan struct{})}
		s.request, s.retryAt = request, time.Time{}
		go s.runRequest(request)
	}
	if s.token != nil && now.Before(s.token.expiresAt) {
		return s.token, nil
	}
	return nil, s.request
}

func (s *tokenSource) runRequest(request *tokenRequest) {
	defer close(request.done)
	token, err := s.fetchToken()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		request.err, s.retryAt = worker.Unavailable(err), time.Now().Add(tokenErrorLifetime)
		return
	}
	request.token, s.token, s.request = token, token, nil
}

// invalidateToken discards token, unless it has already been replaced.
func (s *tokenSource) invalidateToken(token *accessToken) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.token == token {
		s.token = nil
	}
}

func (s *tokenSource) fetchToken() (*accessToken, error) {
	ctx, cancel := context.WithTimeout(s.ctx, tokenRequestTimeout)
	defer cancel()
	_ = s.loadSecret() // The file may be partly written.
	requestedAt := time.Now()
	granted, err := s.grant.Token(ctx)
	if err != nil {
		return nil, s.explainError(err)
	}
	if !httpguts.ValidHeaderFieldValue(granted.AccessToken) {
		return nil, fmt.Errorf("the OAuth2 token from %s is not a valid header value", s.dialer.target.Host)
	}
	token := &accessToken{value: granted.AccessToken}
	if !granted.Expiry.IsZero() {
		// The server may have started the lifetime at any time during the request.
		lifetime := time.Until(granted.Expiry)
		token.refreshAt = requestedAt.Add(lifetime - min(lifetime/4, time.Minute))
		token.expiresAt = requestedAt.Add(lifetime - min(lifetime/10, 10*time.Second))
	}
	return token, nil
}

// explainError names the cause of a failed token request. It omits the URL and any
// unparsed response body, which may contain secrets.
func (s *tokenSource) explainError(err error) error {
	var secrets secretList
	secrets.addURL(s.dialer.target)
	secrets.addCredential(s.grant.ClientSecret)
	secrets.addHeader("Authorization", formatBasicAuth(url.QueryEscape(s.grant.ClientID)+":"+url.QueryEscape(s.grant.ClientSecret)))
	redactor, host := secrets.newRedactor(), s.dialer.target.Host

	refusal, hasResponse := errors.AsType[*oauth2.RetrieveError](err)
	if !hasResponse {
		hint := ""
		if requestError, ok := errors.AsType[*url.Error](err); ok {
			err = requestError.Err
			hint = s.dialer.explainTLSError(err)
		}
		return fmt.Errorf("can't get an OAuth2 token from %s: %s%s", host, quoteRedacted(redactor, err.Error()), hint)
	}
	status := refusal.Response.StatusCode
	message := fmt.Sprintf("the OAuth2 server %s responded with %s", host, formatStatusLine(status))
	if refusal.ErrorCode != "" {
		message += " (" + quoteRedacted(redactor, refusal.ErrorCode) + ")"
	}
	switch {
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests:
	case refusal.ErrorCode == "invalid_scope":
		message += "; check --oauth-scope"
	case refusal.ErrorCode != "", status == http.StatusUnauthorized, status == http.StatusForbidden:
		message += "; check --oauth-client-id and the client secret"
	default:
		message += "; check --oauth-token-url"
	}
	if refusal.ErrorDescription != "" {
		message += ": " + quoteRedacted(redactor, refusal.ErrorDescription)
	}
	return errors.New(message)
}

// A tokenTransport sends each request, which must have a body, on a new connection.
type tokenTransport struct{ dialer *httpDialer }

func (t tokenTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	form, readErr := io.ReadAll(request.Body)
	head, headErr := t.dialer.newHead(*request)
	if err := errors.Join(readErr, request.Body.Close(), headErr); err != nil {
		return nil, err
	}
	ctx := request.Context()
	connection, err := t.dialer.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	var body []byte
	response, err := connection.RoundTrip(ctx, http1.Request{Head: head, Body: form})
	if err == nil {
		body, err = connection.ReadBody(maxTokenResponse)
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return &http.Response{StatusCode: response.StatusCode, Header: response.Header, Body: io.NopCloser(bytes.NewReader(body))}, nil
}
