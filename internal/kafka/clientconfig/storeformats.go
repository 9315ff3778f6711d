package clientconfig

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

var (
	jksMagic = []byte{0xfe, 0xed, 0xfe, 0xed}
	// A PEM value with line continuations is parsed as one line, so decodePEM restores the
	// line breaks at its boundaries.
	pemBoundaryPattern = regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)\s*`)

	errStorePassword = errors.New("wrong store password; check ssl.truststore.password or ssl.keystore.password")
	errKeyPassword   = errors.New("cannot decrypt the private key; check ssl.key.password")
)

// addCertificate skips a certificate that crypto/x509 cannot parse. Bundles of public root
// CAs contain a few.
func (c *storeContents) addCertificate(der []byte) {
	if certificate, err := x509.ParseCertificate(der); err == nil {
		c.certificates = append(c.certificates, certificate)
	}
}

func decodePEM(data []byte, password string, withKey bool) (storeContents, error) {
	var result storeContents
	data = pemBoundaryPattern.ReplaceAll(data, []byte("\n$1\n"))
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		switch {
		case block.Type == "CERTIFICATE":
			result.addCertificate(block.Bytes)
		case withKey && strings.HasSuffix(block.Type, "PRIVATE KEY"):
			var err error
			if result.key, err = decodePEMKey(block, []byte(password)); err != nil {
				return storeContents{}, err
			}
		}
	}
	return result, nil
}

func decodePEMKey(block *pem.Block, password []byte) (crypto.PrivateKey, error) {
	der := block.Bytes
	if _, encrypted := block.Headers["DEK-Info"]; encrypted {
		var err error
		if der, err = x509.DecryptPEMBlock(block, password); err != nil { //nolint:staticcheck // Insecure, but required for keys from `openssl genrsa -des3`.
			return nil, errKeyPassword
		}
	}
	switch block.Type {
	case "RSA PRIVATE KEY":
		return x509.ParsePKCS1PrivateKey(der)
	case "EC PRIVATE KEY":
		return x509.ParseECPrivateKey(der)
	case "ENCRYPTED PRIVATE KEY":
		key, err := pkcs8.ParsePKCS8PrivateKey(der, password)
		if err != nil {
			return nil, fmt.Errorf("%w, or encrypt the key again with `openssl pkcs8 -topk8 -v2 aes256`", errKeyPassword)
		}
		return key, nil
	}
	return x509.ParsePKCS8PrivateKey(der)
}

func decodePKCS12(data []byte, password string, withKey bool) (storeContents, error) {
	if !withKey {
		if certificates, err := pkcs12.DecodeTrustStore(data, password); err == nil {
			return storeContents{certificates: certificates}, nil
		}
		// One file is often both the key store and the trust store, so try it as a key store.
	}
	key, first, invalidLineCount, err := pkcs12.DecodeChain(data, password)
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return storeContents{}, errStorePassword
	} else if err != nil {
		return storeContents{}, fmt.Errorf("the format is not PEM, JKS or a supported PKCS12 variant (%.80w); convert it to PEM", err)
	}
	return storeContents{certificates: append([]*x509.Certificate{first}, invalidLineCount...), key: key}, nil
}

func decodeJKS(data []byte, password, keyPassword string, withKey bool) (storeContents, error) {
	jks := keystore.New(keystore.WithOrderedAliases())
	// The store password protects only the trailing checksum, and Java skips that check if the
	// password is empty. Amazon's MSK guide relies on this.
	if err := jks.Load(bytes.NewReader(data), []byte(password)); err != nil && password != "" {
		return storeContents{}, fmt.Errorf("the JKS file is corrupt, or %w", errStorePassword)
	}
	var result storeContents
	for _, alias := range jks.Aliases() {
		if trusted, err := jks.GetTrustedCertificateEntry(alias); err == nil {
			result.addCertificate(trusted.Certificate.Content)
			continue
		}
		chain, _ := jks.GetPrivateKeyEntryCertificateChain(alias)
		for _, certificate := range chain {
			result.addCertificate(certificate.Content)
		}
		if !withKey {
			continue
		}
		if result.key != nil {
			return storeContents{}, errors.New("the store contains several private keys; keep only this client's")
		}
		entry, err := jks.GetPrivateKeyEntry(alias, []byte(keyPassword))
		if err != nil {
			return storeContents{}, errKeyPassword
		}
		if result.key, err = x509.ParsePKCS8PrivateKey(entry.PrivateKey); err != nil {
			return storeContents{}, err
		}
	}
	return result, nil
}
