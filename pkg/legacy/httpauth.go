package legacy

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"
	"unicode"

	"github.com/weirbridge/weir/internal/adapter/http1"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/tlsauth"
)

// addBasicAuth sets Authorization from BasicAuthFile or the URL. It returns an error if
// BasicAuthFile or OAuth conflicts with another source of that header.
func (h *httpHandler) addBasicAuth(header http.Header) error {
	hasAuthorization, user, path := getHeader(header, "Authorization") != "", h.target.User, h.config.BasicAuthFile
	switch hasOAuth := h.config.OAuth != nil; {
	case hasOAuth && path != "", (hasOAuth || path != "") && (hasAuthorization || user != nil):
		return usage.Errorf("choose only one of --oauth-token-url, --basic-auth-file, an Authorization header and a user in the URL")
	case path != "":
		line, err := readSecretFile(path)
		if err != nil {
			return usage.Errorf("--basic-auth-file: %v", err)
		}
		if !strings.Contains(line, ":") {
			return usage.Errorf("--basic-auth-file: %s is not of the form user:password", path)
		}
		header.Set("Authorization", formatBasicAuth(line))
	case user != nil && !hasAuthorization:
		password, _ := user.Password()
		header.Set("Authorization", formatBasicAuth(user.Username()+":"+password))
	}
	return nil
}

func formatBasicAuth(userAndPassword string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(userAndPassword))
}

// readSecretFile returns the only line of a file, without the white space around it.
func readSecretFile(path string) (string, error) {
	content, err := tlsauth.ReadText(path)
	if err != nil {
		return "", err
	}
	line := strings.TrimSpace(string(content))
	if line == "" || strings.ContainsFunc(line, unicode.IsControl) {
		return "", usage.Errorf("%s must contain exactly one line of text", path)
	}
	return line, nil
}

// roundTripWithCredentials adds the access token and the cookies. After a 401 it discards both,
// and sends the request once more if they had been valid, since the service did not process it.
func (c *httpCall) roundTripWithCredentials(ctx context.Context, body []byte) (http1.Response, error) {
	if c.handler.tokens == nil && c.handler.cookies == nil {
		return c.roundTrip(ctx, body)
	}
	original := c.httpRequest
	for isResend := false; ; isResend = true {
		c.httpRequest = original
		c.fields = append(make([]http1.Field, 0, len(original.fields)+2), original.fields...)
		if err := c.addCredentials(ctx); err != nil {
			return http1.Response{}, err
		}
		response, err := c.roundTrip(ctx, body)
		if err != nil {
			return http1.Response{}, err
		}
		if hasExpired := c.updateCredentials(response); !hasExpired || isResend {
			return response, nil
		}
		c.handler.pool.releaseConnection(c.connection, false)
		c.connection = nil
	}
}

func (c *httpCall) addCredentials(ctx context.Context) (err error) {
	if tokens := c.handler.tokens; tokens != nil {
		if c.token, err = tokens.getToken(ctx); err != nil {
			return err
		}
		c.setField("Authorization", "Bearer "+c.token.value)
	}
	if cookies := c.handler.cookies; cookies != nil {
		c.cookies = cookies.listCookies(c.getCookieURL())
		request := http.Request{Header: http.Header{"Cookie": {getHeader(c.header, "Cookie")}}}
		for _, cookie := range c.cookies {
			request.AddCookie(cookie)
		}
		if value := request.Header.Get("Cookie"); value != "" {
			c.setField("Cookie", value)
		}
	}
	return nil
}

// updateCredentials applies response to the token and the cookies. It reports whether
// response refuses credentials that the service had accepted or issued.
func (c *httpCall) updateCredentials(response http1.Response) (hasExpired bool) {
	isRefused := response.StatusCode == http.StatusUnauthorized
	if cookies := c.handler.cookies; cookies != nil {
		if hasExpired = isRefused && len(c.cookies) > 0; hasExpired {
			cookies.discardSession(c.getCookieURL(), c.cookies)
		}
		received := (&http.Response{Header: response.Header}).Cookies()
		cookies.storeCookies(c.getCookieURL(), received)
		c.cookies = append(c.cookies, received...)
	}
	switch {
	case c.token == nil:
	case isRefused:
		c.handler.tokens.invalidateToken(c.token)
		hasExpired = hasExpired || c.token.wasAccepted.Load()
	default:
		c.token.wasAccepted.Store(true)
	}
	return hasExpired
}

// getCookieURL returns the request's URL with the host that the service sees.
func (c *httpCall) getCookieURL() *url.URL {
	return &url.URL{Scheme: c.url.Scheme, Host: cmp.Or(c.staticHeaders.host, c.url.Host), Path: c.url.Path}
}
