package legacy

import (
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
)

func TestBasicAuthFileIsReloadedAfter401(t *testing.T) {
	t.Parallel()
	path := writeFile(t, filepath.Join(t.TempDir(), "login"), "\ufeffada:old-password\r\n")
	handler := newHandlerWithServer(t, HTTPConfig{BasicAuthFile: path}, func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ada" || password != "new:pass word" {
			http.Error(w, user+" "+password, http.StatusUnauthorized)
		}
	})
	writeFile(t, path, "ada:new:pass word\n")
	expectMatches(t, handleRecords(t.Context(), handler, newRecords("a", "b")), "unavailable: HTTP 401 Unauthorized: ada [hidden]", "=")
}

func TestInvalidAuthenticationAndSOAPSettingsAreRefused(t *testing.T) {
	t.Parallel()
	const unusedURL = "http://127.0.0.1:1"
	path := writeFile(t, filepath.Join(t.TempDir(), "login"), "password")
	for expected, config := range map[string]HTTPConfig{
		"*is not of the form user:password": {BasicAuthFile: path},
		"*choose only one of*":              {BasicAuthFile: path, Headers: []string{"authorization: a"}},
		"*needs a URL*":                     {OAuth: &OAuthConfig{TokenURL: "login"}},
		"*needs --oauth-client-id":          {OAuth: &OAuthConfig{TokenURL: unusedURL}},
		"*needs exactly one of*":            {OAuth: &OAuthConfig{TokenURL: unusedURL, ClientID: "a"}},
		"*secret-file: open *":              {OAuth: &OAuthConfig{TokenURL: unusedURL, ClientID: "a", ClientSecretFile: path + ".missing"}},
		"*--soap-version must be*":          {SOAP: &SOAPConfig{Version: "2"}},
		"*--soap-action*":                   {SOAP: &SOAPConfig{Action: "a\nb"}},
		"*number 1 is not one XML element*": {SOAP: &SOAPConfig{Headers: []string{"<a>"}}},
		"*cannot be used with SOAP":         {SOAP: &SOAPConfig{}, Batch: true},
	} {
		config.URL = unusedURL
		_, err := HTTP(config)
		expectMatch(t, formatOutcome(nil, err), expected)
	}
}

func TestSessionCookieIsReturnedAndReplacedAfter401(t *testing.T) {
	t.Parallel()
	var sessionCount atomic.Int64
	handle := func(w http.ResponseWriter, r *http.Request) {
		cookie, err := r.Cookie("session")
		switch value := readRequestBody(r); {
		case err != nil:
			http.SetCookie(w, &http.Cookie{Name: "session", Value: fmt.Sprint("session-", sessionCount.Add(1))})
		case value == "expire":
			w.WriteHeader(http.StatusUnauthorized)
		case value == "fail":
			http.Error(w, cookie.Value, http.StatusInternalServerError)
		default:
			_, _ = fmt.Fprint(w, r.Header["Cookie"])
		}
	}
	handler := newHandlerWithServer(t, HTTPConfig{Cookies: true, Headers: []string{"cookie: region=eu"}}, handle)
	expectMatches(t, handleRecords(t.Context(), handler, newRecords("a", "b", "fail", "expire", "c")),
		"=", "=[region=eu; session=session-1]", "failed: *: [hidden]", "=", "=[region=eu; session=session-2]")
	expectMatches(t, handleRecords(t.Context(), newHandlerWithServer(t, HTTPConfig{}, handle), newRecords("a", "b")), "=", "=")
}

func TestCookieStoreIsBounded(t *testing.T) {
	t.Parallel()
	store, target := newCookieStore(), &url.URL{Scheme: "http", Host: "127.0.0.1"}
	for i := range maxCookies + 1 {
		store.storeCookies(target, []*http.Cookie{{Name: "name" + strconv.Itoa(i), Value: "a"}})
	}
	if count := len(store.listCookies(target)); count != 1 {
		t.Errorf("the store has %d cookies; expected only the newest", count)
	}
}
