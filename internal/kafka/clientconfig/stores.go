package clientconfig

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A store locates certificates and keys, in files or as inline PEM.
type store struct {
	path, keyPath         string
	inlinePEM             string
	storeType             string
	password, keyPassword string
}

func readTrustStore(p properties) store {
	s := store{
		path:      p.resolvePath("ssl.truststore.location", "ssl.ca.location"),
		inlinePEM: p.getValue("ssl.truststore.certificates", "ssl.ca.pem"),
		storeType: p.getValue("ssl.truststore.type"),
		password:  p.getValue("ssl.truststore.password"),
	}
	if p.getValue("ssl.ca.location") == "probe" { // In librdkafka, "probe" selects the system root CAs.
		s.path = p.resolvePath("ssl.truststore.location")
	}
	return s
}

func readKeyStore(p properties) store {
	return store{
		path:        p.resolvePath("ssl.keystore.location", "ssl.certificate.location"),
		keyPath:     p.resolvePath("ssl.key.location"),
		inlinePEM:   p.getValue("ssl.keystore.certificate.chain", "ssl.certificate.pem") + p.getValue("ssl.keystore.key", "ssl.key.pem"),
		storeType:   p.getValue("ssl.keystore.type"),
		password:    p.getValue("ssl.keystore.password"),
		keyPassword: p.getValue("ssl.key.password"),
	}
}

func (s store) isUnset() bool { return s.path == "" && s.keyPath == "" && s.inlinePEM == "" }

// loadRootCAs returns nil, which selects the system root CAs, if s is unset.
func (s store) loadRootCAs() (*x509.CertPool, error) {
	if s.isUnset() {
		return nil, nil
	}
	result, err := s.loadContents(false)
	if err == nil && len(result.certificates) == 0 {
		err = errors.New("the store contains no certificate")
	}
	if err != nil {
		return nil, fmt.Errorf("trust store %s: %w", cmp.Or(s.path, "(inline PEM)"), err)
	}
	return newCertPool(result.certificates), nil
}

// loadCertificates returns the client certificate, or nil if s is unset.
func (s store) loadCertificates() ([]tls.Certificate, error) {
	if s.isUnset() {
		return nil, nil
	}
	result, err := s.loadContents(true)
	var identity tls.Certificate
	if err == nil {
		identity, err = result.buildCertificateChain()
	}
	if err != nil {
		return nil, fmt.Errorf("key store %s: %w", cmp.Or(s.path, s.keyPath, "(inline PEM)"), err)
	}
	return []tls.Certificate{identity}, nil
}

// loadContents detects the format from the data and not from storeType, as Java does. Many
// files with the extension .jks are PKCS12.
func (s store) loadContents(withKey bool) (storeContents, error) {
	if !slices.Contains([]string{"", "JKS", "PKCS12", "PEM"}, strings.ToUpper(s.storeType)) {
		return storeContents{}, fmt.Errorf("type %s is not supported; convert it to PKCS12, JKS or PEM", quoteToken(s.storeType))
	}
	data, err := readFiles(s.path, s.keyPath)
	if err != nil {
		return storeContents{}, err
	}
	data = append(data, s.inlinePEM...)
	keyPassword := cmp.Or(s.keyPassword, s.password)
	switch {
	case bytes.HasPrefix(data, jksMagic):
		return decodeJKS(data, s.password, keyPassword, withKey)
	case bytes.Contains(data, []byte("-----BEGIN ")):
		return decodePEM(data, keyPassword, withKey)
	}
	return decodePKCS12(data, cmp.Or(s.password, s.keyPassword), withKey)
}

// readFiles concatenates the files at paths. For a directory, which ssl.ca.location
// allows, it reads each file in it.
func readFiles(paths ...string) ([]byte, error) {
	var concatenated []byte
	for _, path := range paths {
		if path == "" {
			continue
		}
		entries, err := os.ReadDir(path)
		for _, entry := range entries {
			data, _ := os.ReadFile(filepath.Join(path, entry.Name())) // Ignoring the error skips subdirectories and dangling symlinks.
			concatenated = append(concatenated, data...)
		}
		if err != nil {
			data, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			concatenated = append(concatenated, data...)
		}
	}
	return concatenated, nil
}

// storeContents is the decoded content of a store of any format.
type storeContents struct {
	certificates []*x509.Certificate
	key          crypto.PrivateKey
}

// buildCertificateChain returns the private key with its certificate and that
// certificate's issuers. c.certificates may be in any order.
func (c storeContents) buildCertificateChain() (tls.Certificate, error) {
	signer, ok := c.key.(crypto.Signer)
	if !ok {
		return tls.Certificate{}, errors.New("the store contains no private key; add one, or set ssl.key.location")
	}
	leafIndex := slices.IndexFunc(c.certificates, func(certificate *x509.Certificate) bool {
		public, ok := certificate.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return ok && public.Equal(signer.Public())
	})
	if leafIndex < 0 {
		return tls.Certificate{}, errors.New("no certificate matches the private key; check that both are from the same key pair")
	}
	identity := tls.Certificate{PrivateKey: signer}
	rest := slices.Clone(c.certificates)
	for next := leafIndex; next >= 0; {
		current := rest[next]
		identity.Certificate = append(identity.Certificate, current.Raw)
		rest = slices.DeleteFunc(rest, current.Equal)
		next = slices.IndexFunc(rest, func(issuer *x509.Certificate) bool { return bytes.Equal(issuer.RawSubject, current.RawIssuer) })
	}
	return identity, nil
}

func newCertPool(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}
