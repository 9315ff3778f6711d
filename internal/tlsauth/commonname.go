package tlsauth

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	"net"
	"slices"
)

var (
	oidSubjectAltName  = asn1.ObjectIdentifier{2, 5, 29, 17}
	oidNameConstraints = asn1.ObjectIdentifier{2, 5, 29, 30}
)

// AcceptCommonName makes config match ServerName against the common name of a
// certificate that has no subjectAltName extension, as curl, OpenSSL and Java
// do. Set ServerName and RootCAs first. An existing VerifyConnection still runs.
//
// It has no effect if InsecureSkipVerify is set, or if RootCAs is nil: a public
// CA validates only subjectAltName, so its common names are not trusted.
func AcceptCommonName(config *tls.Config) {
	if config.InsecureSkipVerify || config.RootCAs == nil {
		return
	}
	host, roots, next := config.ServerName, config.RootCAs, config.VerifyConnection
	config.InsecureSkipVerify = true // verifyServer replaces the built-in verification.
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := verifyServer(state.PeerCertificates, roots, host); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		if next != nil {
			return next(state)
		}
		return nil
	}
}

// HasOnlyCommonName reports whether certificate has a common name and no
// subjectAltName extension.
func HasOnlyCommonName(certificate *x509.Certificate) bool {
	return certificate.Subject.CommonName != "" && !hasExtension(certificate, oidSubjectAltName)
}

func verifyServer(certificates []*x509.Certificate, roots *x509.CertPool, host string) error {
	leaf, intermediates := certificates[0], x509.NewCertPool()
	for _, certificate := range certificates[1:] {
		intermediates.AddCert(certificate)
	}
	chains, err := leaf.Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
	if err != nil {
		return err
	}
	if !HasOnlyCommonName(leaf) {
		return leaf.VerifyHostname(host)
	}
	// crypto/x509 applies name constraints only to subjectAltName, so a common
	// name would bypass them.
	if len(slices.DeleteFunc(chains, hasNameConstraints)) == 0 {
		return fmt.Errorf("the certificate for %q has no subjectAltName, which its CA's name constraints require", leaf.Subject.CommonName)
	}
	leafWithSAN := *leaf
	if ip := net.ParseIP(leaf.Subject.CommonName); ip != nil {
		leafWithSAN.IPAddresses = []net.IP{ip}
	} else {
		leafWithSAN.DNSNames = []string{leaf.Subject.CommonName}
	}
	if leafWithSAN.VerifyHostname(host) != nil {
		return fmt.Errorf("the certificate has no subjectAltName, and its common name %q does not match host %q", leaf.Subject.CommonName, host)
	}
	return nil
}

func hasNameConstraints(chain []*x509.Certificate) bool {
	return slices.ContainsFunc(chain, func(c *x509.Certificate) bool { return hasExtension(c, oidNameConstraints) })
}

func hasExtension(certificate *x509.Certificate, id asn1.ObjectIdentifier) bool {
	for _, extension := range certificate.Extensions {
		if extension.Id.Equal(id) {
			return true
		}
	}
	return false
}
