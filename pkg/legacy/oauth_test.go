package legacy

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A tokenServer issues token-1, token-2 and so on to the secret "s3cret".
type tokenServer struct{ issuedCount atomic.Int64 }

func (s *tokenServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if _, secret, _ := r.BasicAuth(); secret != "s3cret" {
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = fmt.Fprintf(w, `{"error":"invalid_client","error_description":"%s is wrong"}`, r.FormValue("client_secret"))
		return
	}
	_, _ = fmt.Fprintf(w, `{"access_token":"token-%d%s%s","expires_in":100}`, s.issuedCount.Add(1), r.FormValue("scope"), r.FormValue("audience"))
}

func newOAuthConfig(tokenURL string) *OAuthConfig {
	return &OAuthConfig{TokenURL: tokenURL, ClientID: "weir", ClientSecret: "s3cret"}
}

func echoAuthorization(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, r.Header.Get("Authorization"))
}

func TestSlotsShareOneTokenRequestAfter401(t *testing.T) {
	t.Parallel()
	var validToken atomic.Value
	config := HTTPConfig{OAuth: newOAuthConfig(startServer(t, new(tokenServer).ServeHTTP))}
	handler := newHandlerWithServer(t, config, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != validToken.Load() {
			w.WriteHeader(http.StatusUnauthorized)
		}
		echoAuthorization(w, r)
	})
	for _, token := range []string{"Bearer token-1", "Bearer token-2"} {
		validToken.Store(token)
		var calls sync.WaitGroup
		for range 16 {
			calls.Go(func() { expectMatch(t, handleRecord(t, handler, newRecord("a")), "="+token) })
		}
		calls.Wait()
	}
	validToken.Store("")
	expectMatch(t, handleRecord(t, handler, newRecord("a")), "unavailable: HTTP 401 Unauthorized: Bearer [hidden]")
}

func TestTokenIsRefreshedBeforeExpiryAndOutlastsOutage(t *testing.T) {
	t.Parallel()
	var isDown atomic.Bool
	server := new(tokenServer)
	source, err := newTokenSource(HTTPConfig{OAuth: newOAuthConfig(startServer(t, func(w http.ResponseWriter, r *http.Request) {
		if isDown.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		server.ServeHTTP(w, r)
	}))})
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	expectToken := func(elapsed time.Duration, expected string) {
		t.Helper()
		actual := "none"
		if token, _ := source.getTokenOrRequest(time.Now().Add(elapsed)); token != nil {
			actual = token.value
		}
		source.waitForRequest()
		expectMatch(t, actual, expected)
	}
	expectToken(0, "none")
	expectToken(10*time.Second, "token-1")
	expectToken(75*time.Second, "token-1")
	expectToken(0, "token-2")
	isDown.Store(true)
	expectToken(75*time.Second, "token-2")
	expectToken(75*time.Second, "token-2")
	isDown.Store(false)
	expectToken(90*time.Second, "none")
	expectToken(0, "token-3")
}

func TestTokenErrorsAreUnavailableAndNameTheCause(t *testing.T) {
	t.Parallel()
	otherURL := startServer(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("unexpected request to %s", r.URL) })
	for expected, handle := range map[string]http.HandlerFunc{
		"*401 Unauthorized (invalid_client); check --oauth-client-id and the client secret: [hidden] is wrong": new(tokenServer).ServeHTTP,
		"*responded with HTTP 502 Bad Gateway":    func(w http.ResponseWriter, r *http.Request) { http.Error(w, readRequestBody(r), http.StatusBadGateway) },
		"*307 Temporary Redirect; check --oauth*": http.RedirectHandler(otherURL, http.StatusTemporaryRedirect).ServeHTTP,
		"can't get an OAuth2 token from *":        func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		config := newOAuthConfig(startServer(t, handle))
		config.ClientSecret = "wrong/secret"
		expectMatch(t, handleRecord(t, newHandler(t, HTTP, HTTPConfig{URL: otherURL, OAuth: config}), newRecord("a")), "unavailable: "+expected)
	}

	unresponsiveURL := startServer(t, func(_ http.ResponseWriter, r *http.Request) {
		readRequestBody(r)
		<-r.Context().Done()
	})
	handler := newHandler(t, HTTP, HTTPConfig{URL: otherURL, OAuth: newOAuthConfig(unresponsiveURL)})
	expectMatch(t, formatOutcome(handler.Handle(newTimeoutContext(t, 50*time.Millisecond), newRecord("a"))), "unavailable: no OAuth2 token from *")
}

func TestTokenRequestUsesTLSSettingsAndCurrentSecretFile(t *testing.T) {
	t.Parallel()
	loadSystemRoots()
	server := httptest.NewUnstartedServer(new(tokenServer))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	caFile := writeFile(t, filepath.Join(t.TempDir(), "ca"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	secretFile := writeFile(t, filepath.Join(t.TempDir(), "secret"), "previous")
	config := &OAuthConfig{TokenURL: server.URL, ClientID: "weir", ClientSecretFile: secretFile, Scopes: []string{"-write"}, Parameters: url.Values{"audience": {"-api"}}}

	handler := newHandlerWithServer(t, HTTPConfig{OAuth: config, CA: caFile}, echoAuthorization)
	writeFile(t, secretFile, "s3cret\r\n")
	expectMatch(t, handleRecord(t, handler, newRecord("a")), "=Bearer token-1-write-api")
	expectMatch(t, handleRecord(t, newHandlerWithServer(t, HTTPConfig{OAuth: config}, echoAuthorization), newRecord("a")), "unavailable: *; set --oauth-ca to the CA*")
}
