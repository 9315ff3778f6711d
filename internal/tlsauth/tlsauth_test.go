package tlsauth

import (
	"crypto/tls"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testcert"
)

// replaceFile replaces a file atomically by renaming, as certificate renewal tools do.
func replaceFile(t *testing.T, path string, content []byte) string {
	t.Helper()
	if err := os.WriteFile(path+".new", content, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestRenewedFilesAreReloaded(t *testing.T) {
	directory, originalCA, renewedCA := t.TempDir(), testcert.NewCA(t), testcert.NewCA(t)
	leaf := originalCA.Issue(t)
	files := Files{Cert: replaceFile(t, directory+"/cert", leaf.CertPEM), Key: replaceFile(t, directory+"/key", leaf.KeyPEM), CA: replaceFile(t, directory+"/ca", originalCA.CertPEM)}
	server, err := NewServerConfig(files)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := Listen("--listen", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	expectHandshake := func(scenario string, expected bool, trusted testcert.Pair, certificates []tls.Certificate) {
		t.Helper()
		clientConn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer clientConn.Close()
		serverConn, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		defer serverConn.Close()
		go tls.Client(clientConn, &tls.Config{ServerName: "127.0.0.1", RootCAs: trusted.NewCertPool(), Certificates: certificates}).Handshake() //nolint:errcheck // Only the server's handshake result is checked.
		if err := tls.Server(serverConn, server).Handshake(); (err == nil) != expected {
			t.Errorf("%s: the handshake returned error %v; expected success: %v", scenario, err, expected)
		}
	}
	expectHandshake("before renewal", true, originalCA, originalCA.Issue(t).ToTLSCertificates())
	expectHandshake("with no client certificate", false, originalCA, nil)
	leaf = renewedCA.Issue(t)
	replaceFile(t, files.Cert, leaf.CertPEM)
	expectHandshake("certificate renewed before its key", true, originalCA, originalCA.Issue(t).ToTLSCertificates())
	replaceFile(t, files.Key, leaf.KeyPEM)
	replaceFile(t, files.CA, renewedCA.CertPEM)
	expectHandshake("renewed", true, renewedCA, renewedCA.Issue(t).ToTLSCertificates())
	expectHandshake("with the previous CA", false, renewedCA, originalCA.Issue(t).ToTLSCertificates())
}

func TestReadToken(t *testing.T) {
	for content, expected := range map[string]string{"abc": "abc", "\ufeff abc\r\n": "abc", "\xff\xfea\x00\n\x00": "a", "\n": "", "a\nb": ""} {
		got, err := ReadToken(replaceFile(t, filepath.Join(t.TempDir(), "token"), []byte(content)))
		if got != expected || (err != nil) != (expected == "") {
			t.Errorf("file content %q: ReadToken returned %q and error %v; expected %q, or an error if that is empty", content, got, err, expected)
		}
	}
	if !TokenMatches("abc", "abc") || TokenMatches("abc", "ab") {
		t.Error("TokenMatches rejected equal tokens, or accepted different ones")
	}
}

func TestIsLoopback(t *testing.T) {
	for address, expected := range map[string]bool{"127.0.0.1:1": true, "[::1]:1": true, "localhost:1": true, ":1": false, "0.0.0.0:1": false, "localhost.example:1": false} {
		if IsLoopback(address) != expected {
			t.Errorf("IsLoopback(%q): expected %v", address, expected)
		}
	}
}

func TestListenErrorNamesFlag(t *testing.T) {
	listener, err := Listen("--admin", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for _, address := range []string{listener.Addr().String(), "7879", "127.0.0.1:99999"} {
		if _, err := Listen("--admin", address); err == nil || !strings.Contains(err.Error(), "--admin") {
			t.Errorf("%s: got %v, expected an error that names --admin", address, err)
		}
	}
}
