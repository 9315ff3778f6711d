package http1

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weirbridge/weir/internal/testutil/testcert"
	"github.com/weirbridge/weir/internal/transport/socket"
)

const okResponse = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

// largeBody exceeds the socket buffers of both peers.
var largeBody = make([]byte, 16<<20)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A fixture is both ends of one connection.
type fixture struct {
	*testing.T
	ctx    context.Context
	client *Conn
	server net.Conn
}

func newFixture(t *testing.T, usesTLS bool) *fixture {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	requireNoError(t, err)
	defer listener.Close()
	connection, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	requireNoError(t, err)
	server, err := listener.Accept()
	requireNoError(t, err)
	base, err := socket.New(connection)
	requireNoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	f := &fixture{T: t, ctx: ctx, client: NewConn(base, base), server: server}
	if usesTLS {
		ca := testcert.NewCA(t)
		f.server = tls.Server(server, &tls.Config{Certificates: ca.Issue(t).ToTLSCertificates()})
		f.client = NewConn(base, tls.Client(base, &tls.Config{RootCAs: ca.NewCertPool(), ServerName: "127.0.0.1"}))
	}
	t.Cleanup(func() {
		cancel()
		_ = server.Close()
		f.client.Close()
	})
	return f
}

func forEachTransport(t *testing.T, test func(*fixture)) {
	t.Run("tcp", func(t *testing.T) { test(newFixture(t, false)) })
	t.Run("tls", func(t *testing.T) { test(newFixture(t, true)) })
}

// startResponse reads the header of one request, and then makes one write for each of parts.
func (f *fixture) startResponse(parts ...string) {
	go func() {
		_, _ = http.ReadRequest(bufio.NewReader(f.server))
		for _, part := range parts {
			_, _ = io.WriteString(f.server, part)
		}
	}()
}

func newRequest(t *testing.T, method string, header http.Header, body []byte) Request {
	head, err := NewHead(&http.Request{Method: method, URL: &url.URL{Scheme: "http", Host: "legacy.test"}, Header: header}, false)
	requireNoError(t, err)
	return Request{Head: head, Body: body}
}

// call returns the first 11 bytes of the response's body, and the result of Finish.
func (f *fixture) call(request Request) (body string, isReusable bool) {
	f.Helper()
	_, err := f.client.RoundTrip(f.ctx, request)
	requireNoError(f.T, err)
	content, err := f.client.ReadBody(10)
	requireNoError(f.T, err)
	return string(content), f.client.Finish()
}

func (f *fixture) post(body []byte) (string, bool) {
	f.Helper()
	return f.call(newRequest(f.T, http.MethodPost, nil, body))
}

func (f *fixture) waitUntilNotIdle() {
	f.Helper()
	for f.client.IsIdle() {
		requireNoError(f.T, f.ctx.Err())
		time.Sleep(time.Millisecond)
	}
}

func TestRequestEqualsThatOfNetHTTP(t *testing.T) {
	for _, method := range []string{"GET", "DELETE", "POST", "PUT"} {
		for _, body := range []string{"", "value"} {
			header := http.Header{"SOAPAction": {"Content-Length: 0"}}
			request := newRequest(t, method, header, []byte(body))
			request.Fields = []Field{{"Weir-Key", "k"}}
			reference, err := http.NewRequestWithContext(t.Context(), method, "http://legacy.test", strings.NewReader(body))
			requireNoError(t, err)
			reference.Header, header["Weir-Key"] = header, []string{"k"}
			var expected bytes.Buffer
			requireNoError(t, reference.Write(&expected))
			actual := string(request.appendHeader(nil)) + body
			if !slices.Equal(slices.Sorted(strings.Lines(actual)), slices.Sorted(strings.Lines(expected.String()))) {
				t.Errorf("the request is %q; expected the lines of %q", actual, expected.String())
			}
		}
	}
}

func TestFieldWithLineBreakIsInvalid(t *testing.T) {
	for _, field := range []Field{{"A", "b\r\nC: d"}, {"A\nB", "c"}} {
		if (Request{Fields: []Field{field}}).Validate() == nil {
			t.Errorf("field %q is valid; expected an error", field)
		}
	}
}

func TestResponseDeterminesReuse(t *testing.T) {
	for _, test := range []struct {
		method, connectionHeader, response, expectedBody string
		expectedReuse                                    bool
	}{
		{"POST", "", okResponse, "ok", true},
		{"POST", "close", okResponse, "ok", false},
		{"POST", "", "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\n" + okResponse, "ok", true},
		{"POST", "", "HTTP/1.1 101 Switching Protocols\r\n\r\n", "", false},
		{"POST", "", "HTTP/1.1 204 No Content\r\n\r\n", "", true},
		{"HEAD", "", "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n", "", true},
		{"POST", "", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nTrailing: a\r\n\r\n", "ok", true},
		{"POST", "", "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok", "ok", false},
		{"POST", "", "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", "ok", false},
		{"POST", "", "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok", "ok", true},
		{"POST", "", "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n0123456789a", "0123456789a", false},
	} {
		f := newFixture(t, false)
		f.startResponse(test.response)
		body, isReusable := f.call(newRequest(t, test.method, http.Header{"Connection": {test.connectionHeader}}, nil))
		if body != test.expectedBody || isReusable != test.expectedReuse || isReusable && !f.client.IsIdle() {
			t.Errorf("%+v: the body is %q, and Finish returned %t", test, body, isReusable)
		}
	}
}

func TestConnectionIsIdleUntilServerClosesOrWrites(t *testing.T) {
	for _, event := range []func(net.Conn){
		func(server net.Conn) { _ = server.Close() },
		func(server net.Conn) { _, _ = io.WriteString(server, okResponse) },
	} {
		forEachTransport(t, func(f *fixture) {
			for range 3 {
				f.startResponse(okResponse)
				if body, isReusable := f.post(nil); body != "ok" || !isReusable || !f.client.IsIdle() {
					f.Fatalf("the body is %q, and Finish returned %t; expected an idle connection", body, isReusable)
				}
			}
			event(f.server)
			f.waitUntilNotIdle()
		})
	}
}

// The extra bytes may be in the buffer of Conn, of the TLS layer or of the socket.
func TestBytesAfterResponsePreventReuse(t *testing.T) {
	for _, parts := range [][]string{{okResponse + okResponse}, {okResponse, okResponse}} {
		forEachTransport(t, func(f *fixture) {
			f.startResponse(parts...)
			if _, isReusable := f.post(nil); isReusable {
				f.waitUntilNotIdle()
			}
		})
	}
}

func TestResponseDuringBlockedUploadIsReturned(t *testing.T) {
	forEachTransport(t, func(f *fixture) {
		f.startResponse("HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
		if body, isReusable := f.post(largeBody); body != "no" || isReusable {
			f.Errorf("the body is %q, and Finish returned %t", body, isReusable)
		}
	})
}

func TestCancellationEndsBlockedCall(t *testing.T) {
	for _, body := range [][]byte{nil, largeBody} {
		forEachTransport(t, func(f *fixture) {
			ctx, cancel := context.WithCancel(f.ctx)
			go func() {
				_, _ = f.server.Read(make([]byte, 1))
				cancel()
			}()
			if _, err := f.client.RoundTrip(ctx, newRequest(f.T, http.MethodPost, nil, body)); !errors.Is(err, ErrNoResponse) {
				f.Errorf("the error is %v; expected ErrNoResponse", err)
			}
		})
	}
}

func TestEndlessInformationalResponsesFail(t *testing.T) {
	f := newFixture(t, false)
	f.startResponse(strings.Repeat("HTTP/1.1 103 Early Hints\r\nLink: "+strings.Repeat("a", 1<<20)+"\r\n\r\n", 11))
	_, err := f.client.RoundTrip(f.ctx, newRequest(t, http.MethodPost, nil, nil))
	if err == nil || errors.Is(err, ErrNoResponse) || !strings.Contains(err.Error(), "header is longer") {
		t.Errorf("the error is %v; expected the header limit", err)
	}
}
