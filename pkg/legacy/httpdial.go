package legacy

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"

	"github.com/weirbridge/weir/internal/adapter/http1"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/tlsauth"
	"github.com/weirbridge/weir/internal/transport/socket"
)

// tunnelTimeout limits the time in which a proxy connects to the service.
const tunnelTimeout = time.Minute

var defaultPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// An httpDialer opens connections to one service, through a proxy if the
// environment names one.
type httpDialer struct {
	target *url.URL
	proxy  *url.URL // proxy is nil for a direct connection.
	// address and proxyAddress are host:port, in ASCII.
	address, proxyAddress string
	tls                   *tlsClient
}

func newHTTPDialer(target *url.URL, config *HTTPConfig, flags tlsFlags) (_ *httpDialer, err error) {
	d := &httpDialer{target: target}
	if d.address, err = formatAddress(target); err != nil {
		return nil, usage.Errorf("--http has an invalid host name: %w", err)
	}
	if d.proxy, err = httpproxy.FromEnvironment().ProxyFunc()(target); d.proxy != nil {
		d.proxyAddress, err = formatAddress(d.proxy)
	}
	if err != nil {
		return nil, usage.Errorf("cannot use HTTP_PROXY: %w", err)
	}
	d.tls, err = newTLSClient(tlsauth.Files{CA: config.CA, Cert: config.Cert, Key: config.Key}, config.LegacyTLS, flags)
	return d, err
}

func formatAddress(server *url.URL) (string, error) {
	return httpguts.PunycodeHostPort(net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), defaultPorts[server.Scheme])))
}

func (d *httpDialer) usesSOCKS() bool {
	return d.proxy != nil && strings.HasPrefix(d.proxy.Scheme, "socks5")
}

// usesForwardProxy reports whether requests are addressed to the proxy, and not tunnelled.
func (d *httpDialer) usesForwardProxy() bool {
	return d.proxy != nil && !d.usesSOCKS() && d.target.Scheme == "http"
}

// newHead serializes request for a connection of d.
func (d *httpDialer) newHead(request http.Request) (*http1.Head, error) {
	if d.usesForwardProxy() {
		request.Header = d.addProxyAuthorization(request.Header)
	}
	return http1.NewHead(&request, d.usesForwardProxy())
}

// addProxyAuthorization does not modify header.
func (d *httpDialer) addProxyAuthorization(header http.Header) http.Header {
	if d.proxy.User == nil {
		return header
	}
	header = maps.Clone(header)
	password, _ := d.proxy.User.Password()
	header.Set("Proxy-Authorization", formatBasicAuth(d.proxy.User.Username()+":"+password))
	return header
}

func (d *httpDialer) dial(ctx context.Context) (*http1.Conn, error) {
	base, err := dialTCP(ctx, cmp.Or(d.proxyAddress, d.address))
	var stream net.Conn = base
	if err == nil && d.proxy != nil {
		stream, err = d.connectThroughProxy(ctx, base)
	}
	if err != nil && d.proxy != nil {
		err = &net.OpError{Op: "proxyconnect", Net: "tcp", Err: err}
	}
	if err == nil && d.target.Scheme == "https" {
		stream, err = d.tls.secureConnection(ctx, stream, d.address)
	}
	if err != nil {
		return nil, err
	}
	return http1.NewConn(base, stream), nil
}

// connectThroughProxy returns a tunnel to the service, or a stream to a forward proxy. It closes
// base if it returns an error.
func (d *httpDialer) connectThroughProxy(ctx context.Context, base *socket.Conn) (stream net.Conn, err error) {
	stream = base
	if d.proxy.Scheme == "https" {
		if stream, err = d.tls.secureConnection(ctx, base, d.proxyAddress); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, tunnelTimeout)
	defer cancel()
	if d.usesSOCKS() {
		err = d.openSOCKSTunnel(ctx, base)
	} else if !d.usesForwardProxy() {
		err = d.openHTTPTunnel(ctx, http1.NewConn(base, stream))
	}
	if err != nil {
		_ = base.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return stream, nil
}

func (d *httpDialer) openHTTPTunnel(ctx context.Context, connection *http1.Conn) error {
	header := d.addProxyAuthorization(http.Header{})
	head, err := http1.NewHead(&http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: d.address}, Host: d.address, Header: header}, false)
	if err != nil {
		return err
	}
	response, err := connection.RoundTrip(ctx, http1.Request{Head: head})
	connection.Finish() // No bytes are buffered, since a TLS server sends none before the client.
	if err == nil && response.StatusCode != http.StatusOK {
		return errors.New(formatStatusLine(response.StatusCode))
	}
	return err
}

func (d *httpDialer) openSOCKSTunnel(ctx context.Context, connection net.Conn) error {
	var auth *proxy.Auth
	if user := d.proxy.User; user != nil {
		auth = &proxy.Auth{User: user.Username()}
		auth.Password, _ = user.Password()
	}
	dialer, err := proxy.SOCKS5("tcp", d.proxyAddress, auth, connectedDialer{connection})
	if err == nil {
		_, err = dialer.(proxy.ContextDialer).DialContext(ctx, "tcp", d.address)
	}
	return err
}

// A connectedDialer is a proxy.Dialer that returns an open connection.
type connectedDialer struct{ connection net.Conn }

func (d connectedDialer) Dial(string, string) (net.Conn, error) { return d.connection, nil }

// explainTLSError is tlsClient.explainError, or "" for an http:// URL.
func (d *httpDialer) explainTLSError(err error) string {
	if d.target.Scheme != "https" {
		return ""
	}
	return d.tls.explainError(err)
}
