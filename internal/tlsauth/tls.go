// Package tlsauth secures worker connections and the admin endpoint. It provides TLS
// configs that reload renewed files, bearer tokens, and listeners.
package tlsauth

import (
	"crypto/tls"
	"crypto/x509"
	"errors"

	"github.com/weirbridge/weir/internal/cli/usage"
)

// Files holds the paths of PEM files. They are checked for changes at each handshake, so a
// renewal requires no restart.
type Files struct{ Cert, Key, CA string }

// NewServerConfig returns nil if f is zero. With a CA, clients must present a
// certificate that it signed.
func NewServerConfig(f Files) (*tls.Config, error) {
	if f == (Files{}) {
		return nil, nil
	}
	certificate, err := watchKeyPair(f)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate(), nil },
	}
	if f.CA == "" {
		return config, nil
	}
	roots, err := watchRoots(f.CA)
	if err != nil {
		return nil, err
	}
	config.ClientAuth = tls.RequireAndVerifyClientCert
	base := config.Clone()
	config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		current := base.Clone()
		current.ClientCAs = roots()
		return current, nil
	}
	return config, nil
}

// NewClientConfig trusts f.CA, or the system's roots if that is empty, and presents
// f.Cert if that is set. The caller sets ServerName on a clone.
//
// crypto/tls has no callback for a client's RootCAs, so call NewClientConfig for each connection
// to load a renewed CA. A renewed Cert is reloaded by the existing config.
func NewClientConfig(f Files) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.Cert != "" || f.Key != "" {
		certificate, err := watchKeyPair(f)
		if err != nil {
			return nil, err
		}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate(), nil }
	}
	if f.CA != "" {
		roots, err := watchRoots(f.CA)
		if err != nil {
			return nil, err
		}
		config.RootCAs = roots()
	}
	return config, nil
}

func watchKeyPair(f Files) (func() *tls.Certificate, error) {
	if f.Cert == "" || f.Key == "" {
		return nil, usage.Errorf("TLS requires both a certificate file and its key file; set both")
	}
	certificate, err := WatchFiles(func() (*tls.Certificate, error) {
		chain, chainErr := ReadText(f.Cert)
		key, keyErr := ReadText(f.Key)
		if chainErr != nil {
			return nil, chainErr
		} else if keyErr != nil {
			return nil, keyErr
		}
		pair, err := tls.X509KeyPair(chain, key)
		return &pair, err
	}, f.Cert, f.Key)
	if err != nil {
		return nil, usage.Errorf("cannot use certificate %s with key %s: %w", f.Cert, f.Key, err)
	}
	return certificate, nil
}

func watchRoots(path string) (func() *x509.CertPool, error) {
	roots, err := WatchFiles(func() (*x509.CertPool, error) {
		text, err := ReadText(path)
		if err != nil {
			return nil, err
		}
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(text) {
			return nil, errors.New("the file contains no PEM certificate (-----BEGIN CERTIFICATE-----)")
		}
		return pool, nil
	}, path)
	if err != nil {
		return nil, usage.Errorf("cannot use CA file %s: %w", path, err)
	}
	return roots, nil
}
