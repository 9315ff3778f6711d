// Package testcert issues certificates for tests.
package testcert

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"
)

// Pair is a certificate and its key.
type Pair struct {
	Cert            *x509.Certificate
	Key             *ecdsa.PrivateKey
	CertPEM, KeyPEM []byte
}

// NewCA creates a self-signed certificate authority.
func NewCA(t testing.TB) Pair {
	return issueCertificate(t, &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}, nil)
}

// Issue makes a certificate for 127.0.0.1, for a server or a client.
func (ca Pair) Issue(t testing.TB) Pair {
	return issueCertificate(t, &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}, &ca)
}

// IssueCommonName makes a certificate with the given common name and no
// subjectAltName extension.
func (ca Pair) IssueCommonName(t testing.TB, commonName string) Pair {
	return ca.IssueTemplate(t, &x509.Certificate{Subject: pkix.Name{CommonName: commonName}})
}

// IssueTemplate signs template with a new key and a validity of one day.
func (ca Pair) IssueTemplate(t testing.TB, template *x509.Certificate) Pair {
	return issueCertificate(t, template, &ca)
}

// ToTLSCertificates returns the pair as a value for tls.Config.Certificates.
func (p Pair) ToTLSCertificates() []tls.Certificate {
	return []tls.Certificate{{Certificate: [][]byte{p.Cert.Raw}, PrivateKey: p.Key}}
}

// NewCertPool returns a pool that contains only p's certificate.
func (p Pair) NewCertPool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(p.Cert)
	return pool
}

func issueCertificate(t testing.TB, template *x509.Certificate, ca *Pair) Pair {
	requireNoError := func(err error) {
		if err != nil {
			t.Fatalf("issue a certificate: %v", err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	requireNoError(err)
	template.Subject.CommonName = cmp.Or(template.Subject.CommonName, rand.Text())
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	if ca == nil {
		ca = &Pair{Cert: template, Key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Cert, key.Public(), ca.Key)
	requireNoError(err)
	cert, err := x509.ParseCertificate(der)
	requireNoError(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	requireNoError(err)
	return Pair{
		Cert: cert, CertPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		Key: key, KeyPEM: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}
}
