package kafka

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka/clientconfig"
	"github.com/weirbridge/weir/internal/tlsauth"
)

// An explainedError wraps a client error with a summary of its cause and a remedy.
type explainedError struct {
	summary, remedy string
	cause           error
	// permanent is set for an authentication or certificate error that a retry cannot fix.
	permanent bool
}

func (e *explainedError) Error() string { return e.summary + "; " + e.remedy }
func (e *explainedError) Unwrap() error { return e.cause }

// ExplainError wraps a client error in a one-line message with its cause and remedy. It
// returns nil and unrecognized errors unchanged.
func (c *Cluster) ExplainError(err error) error {
	if _, alreadyExplained := errors.AsType[*explainedError](err); alreadyExplained || err == nil {
		return err
	}
	for _, diagnose := range []func(error) *explainedError{c.diagnoseAuthentication, c.diagnoseACL, c.diagnoseTLS, c.diagnoseNetwork} {
		if e := diagnose(err); e != nil {
			e.cause = err
			return e
		}
	}
	return err
}

func (c *Cluster) formatName() string { return "Kafka at " + strings.Join(c.seeds, ",") }

// formatConfigPath returns the --kafka-config path, or a generic description if there is
// none.
func (c *Cluster) formatConfigPath() string {
	if c.config.Path == "" {
		return "a --kafka-config file"
	}
	return c.config.Path
}

func (c *Cluster) diagnoseAuthentication(err error) *explainedError {
	if e, ok := errors.AsType[*clientconfig.CredentialsError](err); ok {
		return &explainedError{summary: e.Error(), remedy: e.Remedy + c.config.EscapeHint, permanent: e.Permanent}
	}
	if c.config.SASL == nil {
		return nil
	}
	mechanism := c.config.SASL.Name()
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return &explainedError{summary: c.formatName() + " refused the " + mechanism + " credentials", remedy: "check them in " + c.formatConfigPath() + c.config.EscapeHint, permanent: true}
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		return &explainedError{summary: c.formatName() + " does not offer " + mechanism, remedy: "check sasl.mechanism in " + c.formatConfigPath(), permanent: true}
	case errors.Is(err, kerr.IllegalSaslState):
		return &explainedError{summary: c.formatName() + " does not expect SASL on this port", remedy: "check the port, and security.protocol in " + c.formatConfigPath(), permanent: true}
	}
	return nil
}

func (c *Cluster) diagnoseACL(err error) *explainedError {
	for _, acl := range []struct {
		err             *kerr.Error
		resource, grant string
	}{
		{kerr.TopicAuthorizationFailed, "topic", "Describe, with Read to consume, Write to produce or Create to create it"},
		{kerr.GroupAuthorizationFailed, "group", "Read on the group"},
		{kerr.TransactionalIDAuthorizationFailed, "transactional id", "Write and Describe on the transactional id"},
		// InitProducerId returns this error if the user has no Write ACL on any topic.
		{kerr.ClusterAuthorizationFailed, "cluster", "Write on the topics that it produces to, and before Kafka 2.8 IdempotentWrite on the cluster"},
	} {
		if errors.Is(err, acl.err) {
			// The broker's error names no resource, so keep the caller's prefix, such as "topic orders: ".
			prefix, _, found := strings.Cut(err.Error(), acl.err.Message)
			if !found {
				prefix = ""
			}
			return &explainedError{summary: prefix + c.formatName() + " has not authorised this user for the " + acl.resource, remedy: "grant it " + acl.grant}
		}
	}
	return nil
}

func (c *Cluster) diagnoseTLS(err error) *explainedError {
	if e, ok := errors.AsType[x509.HostnameError](err); ok && tlsauth.HasOnlyCommonName(e.Certificate) {
		return &explainedError{
			summary:   fmt.Sprintf("the certificate of %s has a common name but no subjectAltName", c.formatName()),
			remedy:    "to accept the common name, set ssl.truststore.location or ssl.ca.location to its CA in " + c.formatConfigPath(),
			permanent: true,
		}
	} else if ok {
		return &explainedError{
			summary:   fmt.Sprintf("the certificate of %s is not for the name %s", c.formatName(), e.Host),
			remedy:    "connect by a name that it lists, or leave ssl.endpoint.identification.algorithm empty in " + c.formatConfigPath(),
			permanent: true,
		}
	}
	if e, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &explainedError{
			summary:   fmt.Sprintf("the certificate of %s is not trusted (%v)", c.formatName(), e.Err),
			remedy:    "set ssl.truststore.location or ssl.ca.location to its CA in " + c.formatConfigPath(),
			permanent: true,
		}
	}
	// crypto/tls exports no error type for a peer's alert; only Op identifies it.
	if e, ok := errors.AsType[*net.OpError](err); ok && e.Op == "remote error" {
		return &explainedError{
			summary: fmt.Sprintf("%s refused the TLS connection (%v)", c.formatName(), e.Err),
			remedy: "if it requires a client certificate, check ssl.keystore.location in " + c.formatConfigPath() +
				"; if it supports only RSA key exchange, set ssl.cipher.suites=TLS_RSA_WITH_AES_128_GCM_SHA256 or another suite of the broker",
		}
	}
	if _, ok := errors.AsType[*handshakeError](err); ok {
		return &explainedError{
			summary: c.formatName() + " did not complete a TLS handshake",
			remedy:  "if this port is plaintext, change the port, or security.protocol in " + c.formatConfigPath(),
		}
	}
	return nil
}

func (c *Cluster) diagnoseNetwork(err error) *explainedError {
	if e, ok := errors.AsType[*net.OpError](err); ok && e.Op == "dial" {
		return c.explainDialError(e)
	}
	_, closedOnFirstRead := errors.AsType[*kgo.ErrFirstReadEOF](err)
	connectionClosed := closedOnFirstRead || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	switch {
	// franz-go has no error type for a TLS alert on a plaintext connection, so match the
	// message.
	case strings.Contains(err.Error(), "tls alert record"):
		return &explainedError{summary: c.formatName() + " expects TLS", remedy: "set security.protocol to SSL or SASL_SSL in " + c.formatConfigPath()}
	case connectionClosed:
		return &explainedError{summary: c.formatName() + " closed the connection", remedy: "unless it is restarting, " + c.suggestSecurityMismatch() + " in " + c.formatConfigPath() + c.config.EscapeHint}
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, kerr.RequestTimedOut), isTimeout(err):
		return &explainedError{summary: c.formatName() + " did not respond before the timeout", remedy: "check that it is healthy, and that the port is a Kafka listener"}
	}
	return nil
}

func isTimeout(err error) bool {
	e, ok := errors.AsType[net.Error](err)
	return ok && e.Timeout()
}

func (c *Cluster) suggestSecurityMismatch() string {
	switch {
	case c.config.SASL != nil && c.config.GetTLS == nil:
		return "it may require TLS or other credentials: check security.protocol and the sasl settings"
	case c.config.SASL != nil:
		return "authentication failed: check sasl.mechanism and the credentials"
	case c.config.GetTLS != nil:
		return "it requires SASL or a client certificate: check security.protocol and ssl.keystore.location"
	}
	return "it requires TLS or SASL: set security.protocol"
}

func (c *Cluster) explainDialError(dial *net.OpError) *explainedError {
	reason := dial.Err.Error()
	if errno, ok := errors.AsType[syscall.Errno](dial); ok {
		reason = errno.Error()
	}
	if dnsErr, ok := errors.AsType[*net.DNSError](dial); ok {
		reason = "cannot look up " + dnsErr.Name
	} else if dial.Addr != nil && dial.Addr.String() != strings.Join(c.seeds, ",") {
		reason = dial.Addr.String() + ": " + reason
	}
	e := &explainedError{
		summary: fmt.Sprintf("cannot reach %s (%s)", c.formatName(), reason),
		remedy:  "check that it is running, --brokers, and its advertised.listeners",
	}
	if len(c.seeds) == 1 && c.seeds[0] == defaultBroker {
		e.remedy = "start one with `go run ./infra/broker`, or set --brokers to your cluster's address"
	}
	return e
}
