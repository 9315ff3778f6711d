package legacy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/tlsauth"
	"github.com/weirbridge/weir/internal/transport/socket"
)

// connectTimeout limits a TCP handshake, and a TLS handshake.
const connectTimeout = 10 * time.Second

func dialTCP(ctx context.Context, address string) (*socket.Conn, error) {
	connection, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return socket.New(connection.(*net.TCPConn))
}

// tlsFlags are the flags that a tlsClient names in its errors.
type tlsFlags struct {
	// prefix precedes -cert, -key and -legacy-tls.
	prefix string
	ca     string
	// plaintextRemedy is the instruction that disables TLS.
	plaintextRemedy string
}

var (
	httpTLSFlags  = tlsFlags{"--http", "--http-ca", "set --http to an http:// URL"}
	oauthTLSFlags = tlsFlags{"--http", "--oauth-ca", "set --oauth-token-url to an http:// URL"}
	tcpTLSFlags   = tlsFlags{"--tcp", "--tcp-ca", "remove --tcp-tls and the flags that imply it"}
)

// A tlsClient secures the connections to one service.
type tlsClient struct {
	flags    tlsFlags
	caFile   string
	isLegacy bool
	base     *tls.Config
	// certificateMissing is set once a server has requested a client
	// certificate and none is configured.
	certificateMissing atomic.Bool
}

func newTLSClient(files tlsauth.Files, isLegacy bool, flags tlsFlags) (*tlsClient, error) {
	base, err := tlsauth.NewClientConfig(files)
	if err != nil {
		return nil, err
	}
	c := &tlsClient{flags: flags, caFile: files.CA, isLegacy: isLegacy, base: base}
	// IIS and Apache renegotiate to request a client certificate for a path.
	// crypto/tls refuses a different server certificate in a renegotiation.
	base.Renegotiation = tls.RenegotiateFreelyAsClient
	if files.Cert == "" {
		base.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			c.certificateMissing.Store(true)
			return &tls.Certificate{}, nil
		}
	}
	if isLegacy {
		allowLegacyTLS(base)
	}
	return c, nil
}

// allowLegacyTLS is opt-in because a server that prefers RSA key exchange would
// choose it over ECDHE, and lose forward secrecy.
func allowLegacyTLS(config *tls.Config) {
	config.MinVersion = tls.VersionTLS10
	for _, suite := range tls.CipherSuites() {
		config.CipherSuites = append(config.CipherSuites, suite.ID)
	}
	config.CipherSuites = append(config.CipherSuites,
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256,
		tls.TLS_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
		tls.TLS_RSA_WITH_AES_128_CBC_SHA256, tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA)
}

// secureConnection performs a handshake on connection with the server at address. It closes
// connection if it returns an error.
func (c *tlsClient) secureConnection(ctx context.Context, connection net.Conn, address string) (_ net.Conn, err error) {
	defer func() {
		if err != nil {
			_ = connection.Close()
		}
	}()
	config := c.base.Clone()
	if c.caFile != "" { // caFile is read for each connection, so a renewal needs no restart.
		reloaded, err := tlsauth.NewClientConfig(tlsauth.Files{CA: c.caFile})
		if err != nil {
			return nil, err
		}
		config.RootCAs = reloaded.RootCAs
	}
	config.ServerName, _, _ = net.SplitHostPort(address)
	tlsauth.AcceptCommonName(config)
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	secured := tls.Client(connection, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	return secured, nil
}

// isTLSAlert reports whether the peer sent an alert. crypto/tls has no type for it.
func isTLSAlert(err error) bool {
	operation, ok := errors.AsType[*net.OpError](err)
	return ok && operation.Op == "remote error"
}

// explainError returns a suffix for a connection error that names its
// probable cause and the flag to set, or "" if it has none.
func (c *tlsClient) explainError(err error) string {
	operation, _ := errors.AsType[*net.OpError](err)
	hostnameError, isHostnameError := errors.AsType[x509.HostnameError](err)
	timeout, hasTimeout := errors.AsType[net.Error](err)
	switch {
	case hasTimeout && timeout.Timeout(), errors.Is(err, context.Canceled), usage.Is(err),
		operation != nil && (operation.Op == "dial" || operation.Op == "proxyconnect"):
		return ""
	case isHostnameError && tlsauth.HasOnlyCommonName(hostnameError.Certificate):
		return "; the certificate has a common name and no subjectAltName, which is accepted only from a CA named by " + c.flags.ca
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return "; set " + c.flags.ca + " to the CA that issued the certificate"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return ""
	case errors.As(err, new(tls.RecordHeaderError)):
		return "; if the port doesn't use TLS, " + c.flags.plaintextRemedy
	case c.certificateMissing.Load():
		return "; the server requested a client certificate: set " + c.flags.prefix + "-cert and " + c.flags.prefix + "-key"
	case !c.isLegacy:
		return "; if the server supports only RSA key exchange, TLS 1.0 or TLS 1.1, set " + c.flags.prefix + "-legacy-tls"
	}
	return ""
}
