package legacy

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testcert"
)

// respondWithRequestTarget serves one request. Its body has the target and any Proxy-Authorization.
func respondWithRequestTarget(connection net.Conn, request *http.Request) {
	readRequestBody(request)
	writeText(connection, "HTTP/1.0 200 OK\r\n\r\n"+request.RequestURI+" "+request.Header.Get("Proxy-Authorization"))
}

func serveRequestTarget(connection net.Conn) {
	if request, err := http.ReadRequest(bufio.NewReader(connection)); err == nil {
		respondWithRequestTarget(connection, request)
	}
}

// expectBytes reports whether the next bytes of connection are expected.
func expectBytes(connection net.Conn, expected string) bool {
	actual := make([]byte, len(expected))
	_, err := io.ReadFull(connection, actual)
	return err == nil && string(actual) == expected
}

// Each proxy is also the service at the end of its tunnels.
func TestProxyReceivesCredentialsAndServiceDoesNot(t *testing.T) {
	ca := testcert.NewCA(t)
	caFile := writeFile(t, filepath.Join(t.TempDir(), "ca.pem"), string(ca.CertPEM))
	serviceTLS := &tls.Config{Certificates: ca.IssueCommonName(t, "legacy.test").ToTLSCertificates()}
	serveHTTPProxy := func(connection net.Conn) {
		switch request, err := http.ReadRequest(bufio.NewReader(connection)); {
		case err != nil:
		case request.Method != http.MethodConnect:
			respondWithRequestTarget(connection, request)
		case request.RequestURI != "legacy.test:443" || request.Header.Get("Proxy-Authorization") != formatBasicAuth("me:pw"):
			writeText(connection, "HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
		default:
			writeText(connection, "HTTP/1.1 200 Connection established\r\n\r\n")
			tunnel := tls.Server(connection, serviceTLS)
			serveRequestTarget(tunnel)
			_ = tunnel.Close()
		}
	}
	plainProxy := startTCPServer(t, nil, serveHTTPProxy).Addr().String()
	tlsProxy := startTCPServer(t, &tls.Config{Certificates: ca.Issue(t).ToTLSCertificates()}, serveHTTPProxy).Addr().String()
	socksProxy := startTCPServer(t, nil, func(connection net.Conn) {
		for _, step := range [][2]string{
			{"\x05\x02\x00\x02", "\x05\x02"},
			{"\x01\x02me\x02pw", "\x01\x00"},
			{"\x05\x01\x00\x03\x0blegacy.test\x00\x50", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"},
		} {
			if !expectBytes(connection, step[0]) {
				return
			}
			writeText(connection, step[1])
		}
		serveRequestTarget(connection)
	}).Addr().String()

	t.Setenv("NO_PROXY", "unused.test")
	for _, test := range []struct{ proxy, scheme, expected string }{
		{"http://me:pw@" + plainProxy, "http", "=http://legacy.test/price Basic bWU6cHc="},
		{"http://me:pw@" + plainProxy, "https", "=/price "},
		{"https://me:pw@" + tlsProxy, "https", "=/price "},
		{"socks5://me:pw@" + socksProxy, "http", "=/price "},
		{"http://" + plainProxy, "https", "unavailable: can't connect to legacy.test: *Proxy Authentication Required"},
	} {
		t.Setenv("HTTP_PROXY", test.proxy)
		t.Setenv("HTTPS_PROXY", test.proxy)
		config := HTTPConfig{URL: test.scheme + "://legacy.test/price"}
		if test.scheme == "https" {
			config.CA = caFile
		}
		expectMatch(t, handleRecord(t, newHandler(t, HTTP, config), newRecord("a")), test.expected)
	}
}
