package legacy

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testcert"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// createRSACertificate returns the files of a self-signed certificate and its key.
func createRSACertificate(t *testing.T, commonName string, extraArgs ...string) (certificate, key string) {
	directory := t.TempDir()
	certificate, key = filepath.Join(directory, "cert.pem"), filepath.Join(directory, "key.pem")
	args := []string{"req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj", "/CN=" + commonName, "-out", certificate, "-keyout", key}
	testtool.Run(t, "openssl", append(args, extraArgs...)...)
	return certificate, key
}

func TestCertificateWithOnlyCommonName(t *testing.T) {
	t.Parallel()
	for commonName, expected := range map[string]string{"127.0.0.1": "=ok", "other.test": `unavailable: *common name "other.test" does not match host "127.0.0.1"`} {
		certificate, key := createRSACertificate(t, commonName)
		target := "https://" + startServerProcess(t, "python3", "testdata/server.py", certificate, key, "DEFAULT").address + "/?body=ok"
		expectMatch(t, handleRecord(t, newHandler(t, HTTP, HTTPConfig{URL: target, CA: certificate}), newRecord("a")), expected)
		expectMatch(t, handleRecord(t, newHandler(t, HTTP, HTTPConfig{URL: target}), newRecord("a")), "unavailable: *--http-ca*")
	}
}

func TestRenegotiationForClientCertificate(t *testing.T) {
	t.Parallel()
	certificate, key := createRSACertificate(t, "renegotiating", "-addext", "subjectAltName=IP:127.0.0.1")
	server := startServerProcess(t, "openssl", "s_server", "-accept", "127.0.0.1:0", "-tls1_2", "-cert", certificate, "-key", key, "-CAfile", certificate)
	// Like IIS, read the request, renegotiate, and respond after verifying the client.
	verified := make(chan string, 1)
	go func() {
		server.waitForLine("POST ")
		_, _ = io.WriteString(server.stdin, "R\n") // s_server's command to renegotiate and request a certificate
		verified <- server.waitForLine("depth=0 ")
		_, _ = io.WriteString(server.stdin, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
	}()
	handler := newHandler(t, HTTP, HTTPConfig{URL: "https://" + server.address, CA: certificate, Cert: certificate, Key: key})
	if expectMatch(t, handleRecord(t, handler, newRecord("a\n")), "=ok"); !t.Failed() {
		expectMatch(t, <-verified, "CN*renegotiating")
	}
}

func TestMissingClientCertificateNamesFlag(t *testing.T) {
	t.Parallel()
	certificate, key := createRSACertificate(t, "server", "-addext", "subjectAltName=IP:127.0.0.1")
	address := startServerProcess(t, "openssl", "s_server", "-accept", "127.0.0.1:0", "-tls1_2", "-www", "-cert", certificate, "-key", key, "-Verify", "1").address
	expectMatch(t, handleRecord(t, newHandler(t, HTTP, HTTPConfig{URL: "https://" + address, CA: certificate}), newRecord("")), "unavailable: *--http-cert and --http-key")
}

func TestRSAKeyExchangeNeedsLegacyTLS(t *testing.T) {
	t.Parallel()
	certificate, key := createRSACertificate(t, "server", "-addext", "subjectAltName=IP:127.0.0.1")
	config := HTTPConfig{URL: "https://" + startServerProcess(t, "python3", "testdata/server.py", certificate, key, "kRSA").address + "/?body=ok", CA: certificate}
	expectMatch(t, handleRecord(t, newHandler(t, HTTP, config), newRecord("a")), "unavailable: *RSA key exchange*--http-legacy-tls")
	config.LegacyTLS = true
	expectMatch(t, handleRecord(t, newHandler(t, HTTP, config), newRecord("a")), "=ok")
	config.CA = ""
	expectMatch(t, handleRecord(t, newHandler(t, HTTP, config), newRecord("a")), "unavailable: *certificate*")
}

func TestTLS10NeedsLegacyTLS(t *testing.T) {
	t.Parallel()
	certificate, key := createRSACertificate(t, "server", "-addext", "subjectAltName=IP:127.0.0.1")
	address := startServerProcess(t, "openssl", "s_server", "-accept", "127.0.0.1:0", "-tls1", "-cipher", "DEFAULT:@SECLEVEL=0", "-www", "-cert", certificate, "-key", key).address
	config := HTTPConfig{URL: "https://" + address, Method: "GET", Headers: []string{"Accept: text/html"}, CA: certificate}
	expectMatch(t, handleRecord(t, newHandler(t, HTTP, config), newRecord("")), "unavailable: *TLS 1.0*--http-legacy-tls")
	config.LegacyTLS = true
	expectMatch(t, handleRecord(t, newHandler(t, HTTP, config), newRecord("")), "=*TLSv1*")
}

func TestProxyFromEnvironment(t *testing.T) {
	ca := testcert.NewCA(t)
	service := httptest.NewUnstartedServer(http.HandlerFunc(echoRequestBody))
	service.TLS = &tls.Config{Certificates: ca.IssueCommonName(t, "legacy.test").ToTLSCertificates()}
	service.StartTLS()
	defer service.Close()
	// The proxy responds to non-CONNECT requests itself, and connects every tunnel to
	// service.
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect {
			_, _ = io.WriteString(w, r.RequestURI)
			return
		}
		upstream, err := net.Dial("tcp", service.Listener.Addr().String())
		if err != nil {
			t.Error(err)
			return
		}
		defer upstream.Close()
		client, _, _ := w.(http.Hijacker).Hijack()
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, upstream) }()
		_, _ = io.Copy(upstream, client)
	}))
	defer proxy.Close()
	t.Setenv("HTTP_PROXY", proxy.URL)
	t.Setenv("HTTPS_PROXY", proxy.URL)
	t.Setenv("NO_PROXY", "unused.test")
	caFile := writeFile(t, filepath.Join(t.TempDir(), "ca.pem"), string(ca.CertPEM))
	expectMatch(t, handleRecord(t, newHandler(t, HTTP, HTTPConfig{URL: "http://legacy.test:8080/price"}), newRecord("a")), "=http://legacy.test:8080/price")
	expectMatch(t, handleRecord(t, newHandler(t, HTTP, HTTPConfig{URL: "https://legacy.test", CA: caFile}), newRecord("a")), "=a")
	expectMatch(t, handleRecord(t, newHandler(t, HTTP, HTTPConfig{URL: "https://other.test", CA: caFile}), newRecord("a")), `unavailable: *does not match host "other.test"`)
}
