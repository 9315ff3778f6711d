package clientconfig

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/tlsauth"
)

// readTLS returns a function that returns the current TLS config. Callers must not modify
// the config.
func readTLS(p properties, log *zap.Logger) (func() *tls.Config, error) {
	trustStore, identity := readTrustStore(p), readKeyStore(p)
	// A TLS proxy in front of a broker may renegotiate, which Java and librdkafka allow.
	base := &tls.Config{MinVersion: tls.VersionTLS12, Renegotiation: tls.RenegotiateFreelyAsClient}
	if err := restrictTLSVersions(base, p); err != nil {
		return nil, err
	}
	if err := restrictCipherSuites(base, p.getValue("ssl.cipher.suites")); err != nil {
		return nil, err
	}

	const identificationKey = "ssl.endpoint.identification.algorithm"
	_, isSet := p.values[identificationKey]
	algorithm := strings.ToLower(strings.Trim(p.getValue(identificationKey), `"`))
	if !slices.Contains([]string{"", "none", "https"}, algorithm) {
		return nil, fmt.Errorf("%s is %s; use https, or leave it empty to accept any name", identificationKey, quoteToken(algorithm))
	}
	skipHostnameCheck := isSet && algorithm != "https"
	skipVerification := strings.EqualFold(p.getValue("enable.ssl.certificate.verification"), "false")
	if skipVerification {
		log.Warn("enable.ssl.certificate.verification is false: any host on the network can impersonate the broker")
	}

	return tlsauth.WatchFiles(func() (*tls.Config, error) {
		config := base.Clone()
		var err error
		if config.RootCAs, err = trustStore.loadRootCAs(); err != nil {
			return nil, err
		}
		if config.Certificates, err = identity.loadCertificates(); err != nil {
			return nil, err
		}
		config.InsecureSkipVerify = skipHostnameCheck || skipVerification
		config.VerifyConnection = func(state tls.ConnectionState) error {
			// crypto/tls ignores CipherSuites for TLS 1.3, so check the negotiated suite.
			if base.CipherSuites != nil && !slices.Contains(base.CipherSuites, state.CipherSuite) {
				return fmt.Errorf("the broker chose %s, which is not in ssl.cipher.suites", tls.CipherSuiteName(state.CipherSuite))
			}
			if skipHostnameCheck && !skipVerification {
				return verifyChain(state.PeerCertificates, config.RootCAs)
			}
			return nil
		}
		return config, nil
	}, trustStore.path, identity.path, identity.keyPath)
}

// verifyChain verifies chain against roots as crypto/tls does, but omits the hostname
// check.
func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: newCertPool(chain[1:])}); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

func restrictTLSVersions(config *tls.Config, p properties) error {
	// In Java, ssl.protocol is the newest version to offer.
	maxProtocol, enabledProtocols := p.getValue("ssl.protocol"), p.getValue("ssl.enabled.protocols")
	allowTLS12 := enabledProtocols == "" || strings.Contains(enabledProtocols, "TLSv1.2")
	allowTLS13 := (enabledProtocols == "" || strings.Contains(enabledProtocols, "TLSv1.3")) && maxProtocol != "TLSv1.2"
	if !allowTLS12 && !allowTLS13 || !slices.Contains([]string{"", "SSL", "TLS", "TLSv1.2", "TLSv1.3"}, maxProtocol) {
		return errors.New("ssl.protocol and ssl.enabled.protocols must allow TLSv1.2 or TLSv1.3")
	}
	if !allowTLS12 {
		config.MinVersion = tls.VersionTLS13
	}
	if !allowTLS13 {
		config.MaxVersion = tls.VersionTLS12
	}
	return nil
}

func restrictCipherSuites(config *tls.Config, list string) error {
	if list == "" {
		return nil
	}
	names := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ':' || r == ' ' })
	hasTLS13Suite := false
	// RSA key exchange has no forward secrecy, so it is offered only if the list names it.
	rsaSuites := slices.DeleteFunc(tls.InsecureCipherSuites(), func(suite *tls.CipherSuite) bool {
		return !strings.HasPrefix(suite.Name, "TLS_RSA_WITH_AES_")
	})
	for _, suite := range slices.Concat(tls.CipherSuites(), rsaSuites) {
		if slices.Contains(names, suite.Name) {
			config.CipherSuites = append(config.CipherSuites, suite.ID)
			hasTLS13Suite = hasTLS13Suite || slices.Contains(suite.SupportedVersions, tls.VersionTLS13)
		}
	}
	if config.CipherSuites == nil {
		return errors.New("ssl.cipher.suites names no supported suite; use IANA names, such as TLS_AES_128_GCM_SHA256, or remove it")
	}
	if !hasTLS13Suite {
		config.MaxVersion = tls.VersionTLS12
	}
	return nil
}
