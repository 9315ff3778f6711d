package admin

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strings"

	"github.com/weirbridge/weir/internal/tlsauth"
)

const (
	maxBodyBytes = 16 << 10

	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

// protectRoutes wraps next with authentication, cross-origin protection and security
// headers.
func protectRoutes(token string, next http.Handler) http.Handler {
	if token == "" {
		next = requireKnownHost(next)
	} else {
		next = newAuthHandler(token, next)
	}
	next = http.NewCrossOriginProtection().Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// requireKnownHost prevents DNS rebinding, which makes another site same-origin with this
// server. Rebinding needs a DNS name, so localhost and any IP address are allowed.
func requireKnownHost(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		if _, err := netip.ParseAddr(host); err != nil && !strings.EqualFold(host, "localhost") {
			http.Error(w, "unknown Host: use localhost or an IP address, or give the stage --admin-token-file", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// An authHandler accepts the bearer token, or the cookie and session key that signing in
// returns. Browsers send a cookie to every port of its host, so the cookie alone authorizes
// only the dashboard's static files. The session key is a query parameter, and is invalid
// without the cookie.
type authHandler struct {
	token      string
	cookie     http.Cookie
	sessionKey string
	next       http.Handler
}

func newAuthHandler(token string, next http.Handler) *authHandler {
	// The cookie is derived from the token, so it stays valid across restarts until the
	// token changes.
	deriveSecret := func(purpose string) string {
		mac := hmac.New(sha256.New, []byte(token))
		mac.Write([]byte(purpose))
		return hex.EncodeToString(mac.Sum(nil))
	}
	return &authHandler{token: token, next: next, sessionKey: deriveSecret("session"), cookie: http.Cookie{
		// Cookies ignore ports, so stages on one host need different names.
		Name: "weir-" + deriveSecret("name")[:8], Value: deriveSecret("value"),
		// With SameSiteStrictMode, a link from another site would omit the cookie.
		HttpOnly: true, SameSite: http.SameSiteLaxMode,
	}}
}

func (a *authHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	signingIn := r.URL.Path == "/" && r.Method == http.MethodPost
	switch {
	case signingIn && a.signIn(w, r):
		// The URL is relative, to support a reverse proxy's path prefix.
		w.Header().Set("Location", "./#session="+a.sessionKey)
		w.WriteHeader(http.StatusSeeOther)
	case r.URL.Path == "/sign-out" && r.Method == http.MethodPost:
		cookie := a.cookie
		cookie.Value, cookie.MaxAge = "", -1
		http.SetCookie(w, &cookie)
		writeJSON(w, struct{}{})
	case !signingIn && a.isAuthorized(r):
		a.next.ServeHTTP(w, r)
	default:
		w.Header().Set("WWW-Authenticate", `Bearer realm="weir"`)
		if r.URL.Path == "/" {
			serveSignIn(w, signingIn)
			return
		}
		http.Error(w, "the admin token is missing or wrong", http.StatusUnauthorized)
	}
}

func (a *authHandler) isAuthorized(r *http.Request) bool {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return tlsauth.TokenMatches(a.token, token)
	}
	cookie, err := r.Cookie(a.cookie.Name)
	if err != nil || !tlsauth.TokenMatches(a.cookie.Value, cookie.Value) {
		return false
	}
	query := r.URL.Query()
	isStatic := r.URL.Path == "/" && !query.Has("sign-in") || path.Dir(r.URL.Path) == "/assets"
	return isStatic || tlsauth.TokenMatches(a.sessionKey, query.Get("session"))
}

func (a *authHandler) signIn(w http.ResponseWriter, r *http.Request) bool {
	r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
	if !tlsauth.TokenMatches(a.token, strings.TrimSpace(r.PostFormValue("token"))) {
		return false
	}
	cookie := a.cookie
	cookie.Secure = r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https:")
	http.SetCookie(w, &cookie)
	return true
}
