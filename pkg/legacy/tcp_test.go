package legacy

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/testutil/testcert"
)

// A tcpServer runs serve for each connection, and counts them.
type tcpServer struct {
	net.Listener
	acceptedCount atomic.Int32
}

func startTCPServer(t *testing.T, tlsConfig *tls.Config, serve func(net.Conn)) *tcpServer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	if tlsConfig != nil {
		listener = tls.NewListener(listener, tlsConfig)
	}
	server := &tcpServer{Listener: listener}
	var goroutines sync.WaitGroup
	goroutines.Go(func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			server.acceptedCount.Add(1)
			goroutines.Go(func() {
				defer func() { _ = connection.Close() }()
				serve(connection)
			})
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		goroutines.Wait()
	})
	return server
}

// serveLines returns a serve function that writes reply's output for each line.
func serveLines(reply func(line string, connection net.Conn) string) func(net.Conn) {
	return func(connection net.Conn) {
		for scanner := bufio.NewScanner(connection); scanner.Scan(); {
			writeText(connection, reply(scanner.Text(), connection))
		}
	}
}

func echoConnection(connection net.Conn) { _, _ = io.Copy(connection, connection) }

func (s *tcpServer) newHandler(t *testing.T, config TCPConfig) Handler {
	config.Address = s.Addr().String()
	return newHandler(t, TCP, config)
}

func TestTCPReusesOneConnection(t *testing.T) {
	t.Parallel()
	server := startTCPServer(t, nil, echoConnection)
	expectValuesRoundTrip(t, server.newHandler(t, TCPConfig{Framing: "length4"}))
	if count := server.acceptedCount.Load(); count != 1 {
		t.Errorf("the server accepted %d connections; expected 1", count)
	}
}

func TestTCPReplyAfterAStreamErrorBelongsToItsRecord(t *testing.T) {
	for value, expected := range map[string]string{
		"late":    "failed: no reply from *deadline exceeded",
		"short":   "failed: no reply from *incomplete after 3 bytes*",
		"double":  "failed: more bytes followed the reply*",
		"partial": "failed: more bytes followed the reply*",
		"close":   "failed: * closed the connection*",
		"long":    "failed: the reply is longer than 20 bytes*",
	} {
		t.Run(value, func(t *testing.T) {
			t.Parallel()
			timedOut := make(chan struct{})
			server := startTCPServer(t, nil, serveLines(func(line string, connection net.Conn) string {
				switch line {
				case "late":
					<-timedOut
				case "short":
					return "sho"
				case "double":
					return "one\ntwo\n"
				case "partial":
					return "one\ntw"
				case "close":
					_ = connection.Close()
				case "long":
					return strings.Repeat("x", 30)
				}
				return line + "\n"
			}))
			handler := server.newHandler(t, TCPConfig{Framing: "line", MaxReply: 20})
			expectMatch(t, handleRecord(t, handler, newRecord("first")), "=first")
			ctx := newExpiringContext(t, delayCondition(100, func() bool { return value == "late" || value == "short" }))
			expectMatch(t, formatOutcome(handler.Handle(ctx, newRecord(value))), expected)
			close(timedOut)
			expectMatch(t, handleRecord(t, handler, newRecord("next")), "=next")
		})
	}
}

func TestTCPDetectsAGreetingAndADelayedSecondReply(t *testing.T) {
	t.Parallel()
	closed := make(chan struct{})
	greeter := startTCPServer(t, nil, func(connection net.Conn) {
		writeText(connection, "READY\n")
		_, _ = io.Copy(io.Discard, connection)
		close(closed)
	})
	expectMatch(t, handleRecord(t, setQuietPeriod(greeter.newHandler(t, TCPConfig{Framing: "line"}), testTimeout), newRecord("a")), "unavailable: bytes arrived before any request*")
	select {
	case <-closed:
	case <-time.After(testTimeout):
		t.Error("the connection is open after its greeting; expected it to be closed")
	}

	repeater := startTCPServer(t, nil, serveLines(func(line string, connection net.Conn) string {
		writeText(connection, "ACCEPTED\n")
		time.Sleep(5 * time.Millisecond)
		return line + "\n"
	}))
	expectMatch(t, handleRecord(t, openSlot(t, repeater.newHandler(t, TCPConfig{Framing: "line"})), newRecord("a")), "failed: more bytes followed the reply*")
}

func TestTCPReplyIDDetectsAnotherRecordsReply(t *testing.T) {
	t.Parallel()
	server := startTCPServer(t, nil, serveLines(func(line string, _ net.Conn) string { return "ok " + strings.Replace(line, "08", "07", 1) + "\n" }))
	handler := server.newHandler(t, TCPConfig{Framing: "line", ReplyID: "0:2:3"})
	expectMatches(t, handleRecords(t.Context(), handler, newRecords("07", "08", "9", "10")),
		"=ok 07", "failed: the reply does not repeat*", "rejected: the request has 1 bytes*", "=ok 10")
}

func TestTCPServiceThatClosesAfterEachReply(t *testing.T) {
	t.Parallel()
	var hasClosed atomic.Bool
	server := startTCPServer(t, nil, func(connection net.Conn) {
		_, _ = io.CopyN(connection, connection, 1)
		if hasClosed.Swap(true) { // Later connections close as late as possible.
			_, _ = io.CopyN(io.Discard, connection, 1)
		}
	})
	expectMatches(t, handleRecords(t.Context(), openSlot(t, server.newHandler(t, TCPConfig{Framing: "fixed:1"})), newRecords("a", "b", "c")), "=a", "=b", "=c")
}

func TestTCPClosesAConnectionBeforeReplacingIt(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	handler := newHandler(t, TCP, TCPConfig{Address: listener.Addr().String(), Framing: "line"})
	for range 2 {
		var hasRequest atomic.Bool
		outcome := make(chan string, 1)
		go func() {
			outcome <- formatOutcome(handler.Handle(newExpiringContext(t, hasRequest.Load), newRecord("a")))
		}()
		connection, _ := listener.Accept()
		_ = connection.SetDeadline(time.Now().Add(testTimeout))
		_, _ = connection.Read(make([]byte, 1))
		hasRequest.Store(true)
		expectMatch(t, <-outcome, "*deadline exceeded")
		if _, err := io.ReadAll(connection); err != nil {
			t.Errorf("reading the connection of a call that timed out failed with %v; expected its end", err)
		}
		_ = connection.Close()
	}
}

// The test is not parallel, because a closed listener keeps accepting connections while a child
// that another test has forked holds its descriptor, until that child calls exec.
func TestTCPCrashAndRefusal(t *testing.T) {
	var server atomic.Pointer[tcpServer]
	server.Store(startTCPServer(t, nil, serveLines(func(_ string, connection net.Conn) string {
		_ = server.Load().Close()
		_ = connection.Close()
		return ""
	})))
	handler := setQuietPeriod(server.Load().newHandler(t, TCPConfig{Framing: "line"}), 0)
	if _, err := handler.Handle(t.Context(), newRecord("a")); !errors.Is(err, record.ErrHandlerCrashed) || !errors.Is(err, record.ErrOutcomeUnknown) {
		t.Errorf("the error is %v; expected a crash with an unknown outcome", err)
	}
	expectMatch(t, handleRecord(t, handler, newRecord("a")), "unavailable: can't connect*refused")
}

// A process that is exiting resets the connections in its accept queue.
func TestTCPResetOfProbeIsCrash(t *testing.T) {
	t.Parallel()
	ca := testcert.NewCA(t)
	serverTLS := &tls.Config{Certificates: ca.Issue(t).ToTLSCertificates()}
	var isExiting atomic.Bool
	server := startTCPServer(t, nil, func(connection net.Conn) {
		if isExiting.Swap(true) {
			_, _ = connection.Read(make([]byte, 1))
			_ = connection.(*net.TCPConn).SetLinger(0)
			return
		}
		_, _ = bufio.NewReader(tls.Server(connection, serverTLS)).ReadString('\n')
	})
	handler := server.newHandler(t, TCPConfig{Framing: "line", CA: writeFile(t, t.TempDir()+"/ca", string(ca.CertPEM))})
	if _, err := handler.Handle(t.Context(), newRecord("a")); !errors.Is(err, record.ErrHandlerCrashed) {
		t.Errorf("the error is %v; expected a crash", err)
	}
}

func TestTCPWithMutualTLS(t *testing.T) {
	t.Parallel()
	loadSystemRoots()
	ca := testcert.NewCA(t)
	client, caFile := ca.Issue(t), writeFile(t, t.TempDir()+"/ca", string(ca.CertPEM))
	server := startTCPServer(t, &tls.Config{Certificates: ca.Issue(t).ToTLSCertificates(), ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.NewCertPool()}, echoConnection)
	for expected, config := range map[string]TCPConfig{
		"=a":                        {CA: caFile, Cert: writeFile(t, t.TempDir()+"/cert", string(client.CertPEM)), Key: writeFile(t, t.TempDir()+"/key", string(client.KeyPEM))},
		"unavailable: *--tcp-ca *":  {TLS: true},
		"unavailable: *--tcp-cert*": {CA: caFile},
	} {
		config.Framing = "length2"
		expectMatch(t, handleRecord(t, server.newHandler(t, config), newRecord("a")), expected)
	}
}

func TestMLLPAcknowledgementOutcomes(t *testing.T) {
	t.Parallel()
	server := startTCPServer(t, nil, func(connection net.Conn) {
		reader := bufio.NewReader(connection)
		for message, err := reader.ReadString('\x1c'); err == nil; message, err = reader.ReadString('\x1c') {
			_, acknowledgement, _ := strings.Cut(message, "\rZZZ|")
			_, _ = fmt.Fprintf(connection, "\x0bMSH|^~\\&\rMSA|%s\r\n", acknowledgement)
		}
	})
	handler := server.newHandler(t, TCPConfig{Framing: "mllp"})
	for _, test := range []struct{ acknowledgement, expected string }{
		{"AA|6", "failed: the acknowledgement is for another control id*"},
		{"AE|6", "failed: the acknowledgement is for another control id*"},
		{"AA|7", "=MSH*MSA|AA|7"},
		{"CA|7", "=MSH*MSA|CA|7"},
		{"AE|7|no patient\rERR|PID3", "rejected: HL7 acknowledgement AE: no patient ERR|PID3"},
		{"CR|7", "rejected: HL7 acknowledgement CR: no text"},
		{"AR|7|database down", "failed: HL7 acknowledgement AR: database down"},
		{"CE|7", "failed: HL7 acknowledgement CE: no text"},
	} {
		expectMatch(t, handleRecord(t, handler, newRecord("MSH|^~\\&|||||||ADT|7|P\rZZZ|"+test.acknowledgement)), test.expected)
	}
	if count := server.acceptedCount.Load(); count != 3 {
		t.Errorf("the server accepted %d connections; expected 3, since only a wrong control id closes one", count)
	}
	expectMatch(t, handleRecord(t, handler, newRecord("MSH|^~\\&|||||||ADT||P")), "rejected: *no control id*")
}

func TestFramedStreamProgram(t *testing.T) {
	t.Parallel()
	expectValuesRoundTrip(t, newHandler(t, Program, ProgramConfig{Command: "cat", Mode: Stream, Framing: "length4"}))
	handler := newHandler(t, Program, ProgramConfig{Command: "dd bs=1 count=3 2>/dev/null; head -c 1 >/dev/null; echo invalid >&2; exit 65", Mode: Stream, Framing: "fixed:3"})
	expectMatches(t, handleRecords(t.Context(), handler, newRecords("a\nb", "bad", "c\x00d")), "=a\nb", "rejected: *exit status 65; stderr: invalid", "=c\x00d")
}
