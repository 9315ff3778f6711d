package transport

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	// rsocket-go's goroutine pools run until the process exits.
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent(), goleak.IgnoreAnyFunction("github.com/panjf2000/ants/v2.(*Pool).purgePeriodically"),
		goleak.IgnoreAnyFunction("github.com/panjf2000/ants/v2.(*goWorker).run.func1"))
}

const testTimeout = 30 * time.Second

// These constants and the frame builders follow the specification directly, so that the
// tests share no code with the implementation.
const (
	typeSetup, typeLease, typeKeepalive                   = 0x01, 0x02, 0x03
	typeRequestResponse, typeFireAndForget                = 0x04, 0x05
	typeRequestStream, typeRequestChannel, typeRequestN   = 0x06, 0x07, 0x08
	typeCancel, typePayload, typeError                    = 0x09, 0x0A, 0x0B
	typeMetadataPush, typeResume, typeResumeOK, typeExt   = 0x0C, 0x0D, 0x0E, 0x3F
	flagIgnore, flagMetadata                              = 0x200, 0x100
	flagFollows, flagComplete, flagNext                   = 0x80, 0x40, 0x20
	flagRespond, flagResume, flagLease                    = 0x80, 0x80, 0x40
	codeInvalidSetup, codeUnsupportedSetup                = 0x001, 0x002
	codeRejectedSetup, codeRejectedResume                 = 0x003, 0x004
	codeConnectionError, codeConnectionClose              = 0x101, 0x102
	codeApplicationError, codeRejected, codeInvalid       = 0x201, 0x202, 0x204
	compositeType                                         = "message/x.rsocket.composite-metadata.v0"
	wellKnownRouting, wellKnownAuthentication, bearerType = "\xfe", "\xfc", "\x81"
)

// rawFrame is a frame without its length prefix.
type rawFrame string

func buildFrame(stream uint32, kind, flags uint16, body string) rawFrame {
	return rawFrame(encodeUint32(stream) + string(binary.BigEndian.AppendUint16(nil, kind<<10|flags)) + body)
}

func (r rawFrame) kind() uint16  { return uint16(r[4] >> 2) }
func (r rawFrame) flags() uint16 { return uint16(r[4]&3)<<8 | uint16(r[5]) }
func (r rawFrame) body() string  { return string(r[6:]) }

func encodeUint32(n uint32) string   { return string(binary.BigEndian.AppendUint32(nil, n)) }
func prefixLength24(s string) string { return encodeUint32(uint32(len(s)))[1:] + s }
func prefixLength8(s string) string  { return encodeUint32(uint32(len(s)))[3:] + s }

func routeMetadata(route string) string {
	return prefixLength24(wellKnownRouting + prefixLength24(prefixLength8(route)))
}
func bearerMetadata(token string) string {
	return wellKnownAuthentication + prefixLength24(bearerType+token)
}

func buildSetupBody(version, metadataType string) string {
	return version + encodeUint32(1000) + encodeUint32(8000) + prefixLength8(metadataType) + prefixLength8("application/octet-stream")
}

const version1 = "\x00\x01\x00\x00"

func setupFrame(metadata string) rawFrame {
	return buildFrame(0, typeSetup, flagMetadata, buildSetupBody(version1, compositeType)+prefixLength24(metadata))
}

func subscribeFrame(stream, n uint32, data string) rawFrame {
	return buildFrame(stream, typeRequestStream, flagMetadata, encodeUint32(n)+routeMetadata(RouteRecords)+data)
}

func settleFrame(stream uint32, flags uint16, data string) rawFrame {
	return buildFrame(stream, typeRequestResponse, flagMetadata|flags, routeMetadata(RouteSettle)+data)
}

func settledFrame(stream uint32) rawFrame {
	return buildFrame(stream, typePayload, flagNext|flagComplete, "")
}

func errorFrame(stream, code uint32, text string) rawFrame {
	return buildFrame(stream, typeError, 0, encodeUint32(code)+text)
}

func keepaliveFrame(stream uint32, flags uint16, data string) rawFrame {
	return buildFrame(stream, typeKeepalive, flags, encodeUint32(0)+encodeUint32(0)+data)
}

// A rawConn is a connection on which a test reads and writes individual frames.
type rawConn struct {
	net.Conn
	t *testing.T
}

func newRawConn(t *testing.T, conn net.Conn) rawConn {
	t.Cleanup(func() { _ = conn.Close() })
	requireNoError(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	return rawConn{conn, t}
}

func (e rawConn) writeFrames(frames ...rawFrame) error {
	var all bytes.Buffer
	for _, f := range frames {
		all.WriteString(prefixLength24(string(f)))
	}
	_, err := all.WriteTo(e)
	return err
}

func (e rawConn) sendFrames(frames ...rawFrame) {
	e.t.Helper()
	requireNoError(e.t, e.writeFrames(frames...))
}

func (e rawConn) readFrame() (rawFrame, error) {
	size := make([]byte, 4)
	if _, err := io.ReadFull(e, size[1:]); err != nil {
		return "", err
	}
	f := make([]byte, binary.BigEndian.Uint32(size))
	_, err := io.ReadFull(e, f)
	return rawFrame(f), err
}

// readNextFrame returns the next frame that isn't the peer's own keepalive.
func (e rawConn) readNextFrame() rawFrame {
	e.t.Helper()
	for {
		f, err := e.readFrame()
		requireNoError(e.t, err)
		if f.kind() != typeKeepalive || f.flags()&flagRespond == 0 {
			return f
		}
	}
}

func (e rawConn) expectFrames(frames ...rawFrame) {
	e.t.Helper()
	for _, expected := range frames {
		if got := e.readNextFrame(); got != expected {
			e.t.Fatalf("got the frame %.100q; expected %.100q", got, expected)
		}
	}
}

func (e rawConn) expectError(stream, code uint32) {
	e.t.Helper()
	if got, expected := e.readNextFrame(), errorFrame(stream, code, ""); len(got) <= len(expected) || got[:len(expected)] != expected {
		e.t.Fatalf("got the frame %.100q; expected error %#x on stream %d, with a reason", got, code, stream)
	}
}

// expectNoResponse uses a keepalive round trip to assert that no response is pending and
// that the connection is open.
func (e rawConn) expectNoResponse() {
	e.t.Helper()
	e.sendFrames(keepaliveFrame(0, flagRespond, "ping"))
	e.expectFrames(keepaliveFrame(0, 0, "ping"))
}

func (e rawConn) expectClosed() {
	e.t.Helper()
	if f, err := e.readFrame(); !IsConnectionClosed(err) {
		e.t.Fatalf("got the frame %.100q and error %v; expected a closed connection", f, err)
	}
}

// An eventLog records the calls to a Responder or Requester, in order.
type eventLog chan string

func (l eventLog) expectEvents(t *testing.T, events ...string) {
	t.Helper()
	for _, expected := range events {
		if got := receiveValue(t, l); got != expected {
			t.Fatalf("got the event %.100q; expected %.100q", got, expected)
		}
	}
}

func receiveValue[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(testTimeout):
		t.Fatalf("timed out waiting for a %T", value)
	}
	return value
}

// A recorder is a Responder that records its calls. It rejects the request "bad", and
// defers its response to "later".
type recorder struct {
	eventLog
	peer         *Peer
	streams      chan *Stream
	deferredAcks chan func()
	closed       chan error
}

var errInvalidRequest = errors.New("the test's handler rejects the message \"bad\"")

func (r *recorder) Subscribe(stream *Stream, request []byte, n int) error {
	if string(request) == "bad" {
		return errInvalidRequest
	}
	r.streams <- stream
	r.eventLog <- fmt.Sprintf("subscribe %s %d", request, n)
	return nil
}

func (r *recorder) Settle(request []byte, acknowledge func()) error {
	switch string(request) {
	case "bad":
		return errInvalidRequest
	case "later":
		r.deferredAcks <- acknowledge
		return nil
	case "":
	default:
		r.eventLog <- "settle " + string(request)
	}
	acknowledge()
	return nil
}

func (r *recorder) Request(n int)      { r.eventLog <- fmt.Sprint("request ", n) }
func (r *recorder) Cancel()            { r.eventLog <- "cancel" }
func (r *recorder) Closed(cause error) { r.closed <- cause }

// A testStage is a running Server, whose Responders are recorders unless it has an Accept.
type testStage struct {
	t        *testing.T
	listener net.Listener
	accepted chan *recorder
	stop     func()
}

func startServer(t *testing.T, server Server) *testStage {
	return startServerOn(t, server, listenLoopback(t))
}

func startServerOn(t *testing.T, server Server, listener net.Listener) *testStage {
	s := &testStage{t: t, listener: listener, accepted: make(chan *recorder, 2*MaxConnections)}
	server.OnReject = func(net.Addr, error) {}
	if server.Accept == nil {
		server.Accept = func(peer *Peer) Responder {
			r := &recorder{make(eventLog, 16), peer, make(chan *Stream, 4), make(chan func(), 4), make(chan error, 1)}
			s.accepted <- r
			return r
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(ctx, listener) })
	s.stop = func() {
		cancel()
		serving.Wait()
	}
	t.Cleanup(s.stop)
	return s
}

func (s *testStage) dial() rawConn {
	s.t.Helper()
	if listener, inMemory := s.listener.(*pipeListener); inMemory {
		clientSide, serverSide := net.Pipe()
		listener.backlog <- serverSide
		return newRawConn(s.t, clientSide)
	}
	conn, err := net.Dial("tcp", s.listener.Addr().String())
	requireNoError(s.t, err)
	return newRawConn(s.t, conn)
}

func (s *testStage) connect() (rawConn, *recorder) {
	s.t.Helper()
	worker := s.dial()
	worker.sendFrames(setupFrame(""))
	return worker, receiveValue(s.t, s.accepted)
}

// connectAndSubscribe returns a connection whose stream 1 is open, with 2 credits.
func (s *testStage) connectAndSubscribe() (rawConn, *recorder, *Stream) {
	s.t.Helper()
	worker, r := s.connect()
	worker.sendFrames(subscribeFrame(1, 2, "options"))
	r.expectEvents(s.t, "subscribe options 2")
	return worker, r, <-r.streams
}

func listenLoopback(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// A pipeListener lets a Server run on synctest's clock.
type pipeListener struct {
	backlog chan net.Conn
	closed  chan struct{}
}

func newPipeListener() *pipeListener {
	return &pipeListener{make(chan net.Conn, 2*maxHandshakes), make(chan struct{})}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.backlog:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

func (l *pipeListener) Close() error {
	close(l.closed)
	return nil
}

func newEncoder(data string) Encoder {
	return func(buffer []byte) []byte { return append(buffer, data...) }
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
