package legacy

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

func TestNodeServerKeepsConnectionAndEchoesDuringUpload(t *testing.T) {
	t.Parallel()
	handler := newHandler(t, HTTP, HTTPConfig{URL: "http://" + startServerProcess(t, "node", "testdata/server.js").address, MaxConnectionAge: 10 * testTimeout})
	prefix := handleRecord(t, handler, newRecord(""))
	// The last value exceeds the socket buffers, so the server blocks unless the client reads while it writes.
	for _, size := range []int{1, 15_000, 15 << 20} {
		value := strings.Repeat("x", size)
		if outcome := handleRecord(t, handler, newRecord(value)); outcome != prefix+value {
			t.Errorf("the outcome for %d bytes is %.80q; expected %q and the value", size, outcome, prefix)
		}
	}
}

func TestEndOfEarlierContextDoesNotCloseConnection(t *testing.T) {
	t.Parallel()
	handler := newHandlerWithServer(t, HTTPConfig{MaxConnectionAge: 10 * testTimeout}, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) })
	expected := handleRecord(t, handler, newRecord("a"))
	for range 20 {
		ctx, cancel := context.WithCancel(t.Context())
		expectMatch(t, formatOutcome(handler.Handle(ctx, newRecord("a"))), expected)
		cancel()
	}
}

func TestSecondResponseIsNotPairedWithNextRecord(t *testing.T) {
	t.Parallel()
	server := startTCPServer(t, nil, func(connection net.Conn) {
		reader := bufio.NewReader(connection)
		for request, err := http.ReadRequest(reader); err == nil; request, err = http.ReadRequest(reader) {
			writeText(connection, strings.Repeat("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n"+readRequestBody(request), 2))
		}
	})
	handler := newHandler(t, HTTP, HTTPConfig{URL: "http://" + server.Addr().String()})
	for i := range 5 {
		expectMatch(t, handleRecord(t, handler, newRecord(strconv.Itoa(i))), "="+strconv.Itoa(i))
	}
}

func TestRejectionBeforeEndOfUploadIsReturned(t *testing.T) {
	t.Parallel()
	server := startTCPServer(t, nil, func(connection net.Conn) {
		_, _ = http.ReadRequest(bufio.NewReader(connection))
		writeText(connection, "HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
		<-t.Context().Done()
	})
	r := newRecord("")
	r.Value = bytes.Repeat([]byte("x"), 16<<20)
	expectMatch(t, handleRecord(t, newHandler(t, HTTP, HTTPConfig{URL: "http://" + server.Addr().String()}), r), "rejected: HTTP 413 *: no")
}
