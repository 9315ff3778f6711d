package kafka

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/weirbridge/weir/internal/testutil/testcert"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

const trustSettings = "security.protocol=SSL\nssl.ca.location=ca.pem\n"

func TestBrokerCertificateWithOnlyACommonName(t *testing.T) {
	t.Parallel()
	directory, ca := t.TempDir(), testcert.NewCA(t)
	writeFile(t, directory, "ca.pem", ca.CertPEM)
	startBroker := func(commonName string) []string {
		return startFakeBroker(t, kfake.TLS(&tls.Config{Certificates: ca.IssueCommonName(t, commonName).ToTLSCertificates()}))
	}
	expectConnectionResult(t, startBroker("127.0.0.1"), directory, trustSettings, "")
	expectConnectionResult(t, startBroker("other"), directory, trustSettings, `common name "other" does not match`)
	expectConnectionResult(t, startBroker("127.0.0.1"), directory, "security.protocol=SSL", "ssl.ca.location")
}

// createRSACertificate writes a self-signed ca.pem for 127.0.0.1, and its key.
func createRSACertificate(t *testing.T, directory string) (certificatePath, keyPath string) {
	t.Helper()
	certificatePath, keyPath = filepath.Join(directory, "ca.pem"), filepath.Join(directory, "key.pem")
	testtool.Run(t, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=broker",
		"-addext", "subjectAltName=IP:127.0.0.1", "-out", certificatePath, "-keyout", keyPath)
	return certificatePath, keyPath
}

func TestBrokerWithOnlyRSAKeyExchange(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	brokers := startFakeBroker(t, kfake.TLS(&tls.Config{
		Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(createRSACertificate(t, directory)))},
		MaxVersion:   tls.VersionTLS12,
		CipherSuites: []uint16{tls.TLS_RSA_WITH_AES_128_GCM_SHA256},
	}))
	const setting = "ssl.cipher.suites=TLS_RSA_WITH_AES_128_GCM_SHA256"
	expectConnectionResult(t, brokers, directory, trustSettings, setting)
	expectConnectionResult(t, brokers, directory, trustSettings+setting, "")
	expectConnectionResult(t, brokers, directory, trustSettings+"ssl.cipher.suites=TLS_RSA_WITH_RC4_128_SHA", "no supported suite")
}

// crypto/tls servers cannot renegotiate, so the peer is openssl s_server.
func TestDialedConnectionSupportsRenegotiation(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	certificatePath, keyPath := createRSACertificate(t, directory)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	server := exec.CommandContext(ctx, "openssl", "s_server", "-tls1_2", "-state", "-accept", "127.0.0.1:0", "-cert", certificatePath, "-key", keyPath)
	input, output := must(server.StdinPipe()), bufio.NewScanner(must(server.StdoutPipe()))
	server.Stderr = server.Stdout
	must(0, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	readUntil := func(prefix string) string {
		for output.Scan() {
			if rest, found := strings.CutPrefix(output.Text(), prefix); found {
				return rest
			}
		}
		t.Fatalf("openssl s_server ended before it printed %q", prefix)
		return ""
	}

	cluster := must(Open(nil, writeFile(t, directory, "client.properties", trustSettings), nil))
	conn := must(cluster.Dial(ctx, "tcp", readUntil("ACCEPT ")))
	readResult := make(chan error, 1)
	go func() {
		_, err := conn.Read(make([]byte, 1)) // A client renegotiates inside Read.
		_ = conn.Close()
		readResult <- err
	}()
	const handshakeEnd = "SSL_accept:SSLv3/TLS write finished"
	readUntil(handshakeEnd)
	must(io.WriteString(input, "r\n")) // "r" is the s_server command that sends HelloRequest.
	readUntil(handshakeEnd)
	must(io.WriteString(input, "data\n"))
	if err := <-readResult; err != nil {
		t.Errorf("Read after the renegotiation returned %v; expected no error", err)
	}
}
