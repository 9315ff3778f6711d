package tlsauth

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testcert"
)

func TestAcceptCommonName(t *testing.T) {
	ca := testcert.NewCA(t)
	constrainedCA := ca.IssueTemplate(t, &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign, PermittedDNSDomains: []string{"other.test"}})
	constrained := constrainedCA.IssueCommonName(t, "legacy.test").ToTLSCertificates()
	constrained[0].Certificate = append(constrained[0].Certificate, constrainedCA.Cert.Raw)
	subject := pkix.Name{CommonName: "legacy.test"}
	for name, test := range map[string]struct {
		certificates        []tls.Certificate
		host, expectedError string
	}{
		"host name":        {ca.IssueCommonName(t, "Legacy.test").ToTLSCertificates(), "legacy.test", ""},
		"wildcard":         {ca.IssueCommonName(t, "*.legacy.test").ToTLSCertificates(), "a.legacy.test", ""},
		"IP address":       {ca.IssueCommonName(t, "127.0.0.1").ToTLSCertificates(), "127.0.0.1", ""},
		"subjectAltName":   {ca.Issue(t).ToTLSCertificates(), "127.0.0.1", ""},
		"other host":       {ca.IssueCommonName(t, "other.test").ToTLSCertificates(), "legacy.test", `common name "other.test" does not match host "legacy.test"`},
		"other IP address": {ca.Issue(t).ToTLSCertificates(), "127.0.0.2", "not 127.0.0.2"},
		"other CA":         {testcert.NewCA(t).IssueCommonName(t, "legacy.test").ToTLSCertificates(), "legacy.test", "unknown authority"},
		"name constraints": {constrained, "legacy.test", "name constraints"},
		"subjectAltName takes precedence": {
			ca.IssueTemplate(t, &x509.Certificate{Subject: subject, DNSNames: []string{"other.test"}}).ToTLSCertificates(), "legacy.test", "valid for other.test",
		},
		"client certificate": {
			ca.IssueTemplate(t, &x509.Certificate{Subject: subject, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}).ToTLSCertificates(), "legacy.test", "key usage",
		},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewUnstartedServer(nil)
			server.TLS = &tls.Config{Certificates: test.certificates}
			server.StartTLS()
			defer server.Close()
			callerVerified := false
			config := &tls.Config{ServerName: test.host, RootCAs: ca.NewCertPool(), VerifyConnection: func(tls.ConnectionState) error {
				callerVerified = true
				return nil
			}}
			AcceptCommonName(config)
			conn, err := tls.Dial("tcp", server.Listener.Addr().String(), config)
			if err == nil {
				_ = conn.Close()
			}
			if test.expectedError == "" {
				if err != nil || !callerVerified {
					t.Errorf("the handshake returned error %v, and the caller's VerifyConnection ran: %v; expected no error and true", err, callerVerified)
				}
			} else if !errors.As(err, new(*tls.CertificateVerificationError)) || !strings.Contains(err.Error(), test.expectedError) {
				t.Errorf("error = %v, expected a verification error with %q", err, test.expectedError)
			}
		})
	}
}

func TestAcceptCommonNameIgnoresSystemRoots(t *testing.T) {
	config := &tls.Config{ServerName: "legacy.test"}
	if AcceptCommonName(config); config.InsecureSkipVerify || config.VerifyConnection != nil {
		t.Error("the built-in verification was replaced although RootCAs is nil")
	}
}
