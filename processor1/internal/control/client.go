package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/internal/tlsauth"
)

const (
	requestTimeout = 10 * time.Second
	maxReplyBytes  = 64 << 20
)

// errNoResponse marks a request that the stage may or may not have received.
var errNoResponse = errors.New("failed")

// Target holds the flags for connecting to a stage's admin address.
type Target struct {
	Admin          string `default:"127.0.0.1:7879" placeholder:"ADDR" help:"The stage's admin HOST:PORT or URL. Default: ${default}."`
	AdminTokenFile string `placeholder:"FILE" help:"Present this file's token."`
	AdminCA        string `name:"admin-ca" placeholder:"FILE" help:"Use TLS, trusting this PEM authority."`
	ClientCert     string `name:"admin-client-cert" placeholder:"FILE" help:"Present this PEM certificate to a proxy."`
	ClientKey      string `name:"admin-client-key" placeholder:"FILE" help:"The certificate's PEM key."`
	BehindMesh     bool   `help:"Send the token without TLS, because a service mesh encrypts it."`
}

type client struct {
	base  *url.URL
	token string
	http  *http.Client
}

func (t *Target) newClient() (*client, error) {
	files := tlsauth.Files{CA: t.AdminCA, Cert: t.ClientCert, Key: t.ClientKey}
	useTLS := files != tlsauth.Files{}
	address := t.Admin
	if strings.HasPrefix(address, ":") {
		address = "127.0.0.1" + address
	}
	switch {
	case strings.Contains(address, "://"):
	case useTLS:
		address = "https://" + address
	default:
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, usage.Errorf("--admin %q is not a valid address: expected HOST:PORT, or an http:// or https:// URL", t.Admin)
	}
	if useTLS && base.Scheme == "http" {
		return nil, usage.Errorf("--admin starts with http://, so --admin-ca and --admin-client-cert would be ignored: use https://")
	}
	token, err := tlsauth.ReadToken(t.AdminTokenFile)
	if err != nil {
		return nil, fmt.Errorf("--admin-token-file: %w", err)
	}
	if token != "" && base.Scheme == "http" && !t.BehindMesh && !isLocalHost(base.Hostname()) {
		return nil, usage.Errorf("the admin token would reach %s unencrypted: give --admin-ca or an https:// address, "+
			"or --behind-mesh if a service mesh encrypts the connection", base.Host)
	}
	config, err := tlsauth.NewClientConfig(files)
	if err != nil {
		return nil, err
	}
	config.ServerName = base.Hostname()
	return &client{base: base, token: token, http: &http.Client{
		Timeout:   requestTimeout,
		Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true},
		// A redirected POST turns into a GET, whose 200 would look like success.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// isLocalHost reports whether a connection to host stays on this machine. That
// includes the unspecified address, which a stage's WEIR_ADMIN may hold.
func isLocalHost(host string) bool {
	return tlsauth.IsLoopback(net.JoinHostPort(host, "0")) || net.ParseIP(host).IsUnspecified()
}

// sendRequest sends one request with a new client.
func (t *Target) sendRequest(ctx context.Context, method, path string, request, reply any) error {
	c, err := t.newClient()
	if err != nil {
		return err
	}
	return c.sendRequest(ctx, method, path, request, reply)
}

func (c *client) sendRequest(ctx context.Context, method, path string, request, reply any) error {
	var body bytes.Buffer
	if request != nil {
		if err := json.NewEncoder(&body).Encode(request); err != nil {
			return err
		}
	}
	r, err := http.NewRequestWithContext(ctx, method, c.base.JoinPath(path).String(), &body)
	if err != nil {
		return err
	}
	if c.token != "" {
		r.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.http.Do(r)
	if err != nil {
		return fmt.Errorf("request to %s %w (check that the stage is running, and that --admin is its admin address, not its --listen address): %w", c.base.Host, errNoResponse, errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	if err != nil {
		return fmt.Errorf("read the reply from %s: %w", c.base.Host, err)
	}
	message := text.Sanitize(bytes.TrimSpace(data), 300)
	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusUnauthorized:
		return errors.New("the admin token is missing or wrong: give the stage's token with --admin-token-file")
	case http.StatusConflict:
		return errors.New(message)
	case http.StatusBadRequest:
		if c.base.Scheme == "http" {
			message += " (if the stage uses TLS, give --admin-ca or an https:// address)"
		}
		fallthrough
	default:
		return fmt.Errorf("%s returned HTTP %d: %s", c.base.Host, response.StatusCode, message)
	}
	if err := json.Unmarshal(data, reply); err != nil {
		return fmt.Errorf("%s is not a stage's admin address: %w", c.base.Host, err)
	}
	return nil
}
