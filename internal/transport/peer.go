package transport

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"sync/atomic"
	"time"

	"github.com/rsocket/rsocket-go/core"
	"github.com/rsocket/rsocket-go/core/framing"
)

// A Responder serves one worker. Its methods are called serially, in frame order. They
// must not block on the worker or retain a request's bytes.
type Responder interface {
	// Subscribe opens a stream with n credits. A worker has at most one open stream. A
	// returned error is sent to the worker as REJECTED.
	Subscribe(stream *Stream, request []byte, n int) error
	// Request adds credit to the latest stream, which may just have been completed.
	Request(n int)
	// Cancel is called when the worker cancels its stream.
	Cancel()
	// Settle receives outcomes. Unless it returns an error, it must call acknowledge,
	// immediately or later. acknowledge never blocks, and queues the response after all
	// earlier messages.
	Settle(request []byte, acknowledge func()) error
	// Closed is called last, once, when the connection has ended.
	Closed(cause error)
}

// A Peer is the stage's side of one worker connection.
type Peer struct {
	conn      *conn
	responder Responder
	stream    atomic.Pointer[Stream]
	done      chan struct{}
}

// A Stream is a worker's request for records. Its methods never block.
type Stream struct {
	peer *Peer
	id   uint32
}

func servePeer(ctx context.Context, s deadlineConn, server *Server) {
	s.readDeadline = func() time.Time { return time.Now().Add(IdleTimeout) }
	p := &Peer{conn: newConn(context.WithoutCancel(ctx), s, time.Now()), done: make(chan struct{})}
	defer close(p.done)
	p.conn.reuseReadBuffer = true
	if server.MayRenew != nil {
		p.conn.mayRenew = func() bool { return server.MayRenew(p) }
	}
	defer context.AfterFunc(ctx, func() {
		p.conn.close(core.ErrorCodeConnectionError, errors.New("the stage is stopping"), closeTimeout)
	})()
	p.responder = server.Accept(p)
	err := p.conn.run(p.handleFrame)
	if timeout := net.Error(nil); errors.As(err, &timeout) && timeout.Timeout() {
		err = fmt.Errorf("the worker did not respond for %v", IdleTimeout)
	}
	p.responder.Closed(err)
}

// Address returns the worker's remote address.
func (p *Peer) Address() net.Addr { return p.conn.socket.RemoteAddr() }

// GetKeepaliveAge returns the time since the worker last sent or echoed a keepalive.
func (p *Peer) GetKeepaliveAge() time.Duration {
	return time.Since(p.conn.openedAt) - time.Duration(p.conn.lastKeepaliveAt.Load())
}

// Context returns a context that is canceled when the connection ends.
func (p *Peer) Context() context.Context { return p.conn.ctx }

// Done is closed when Responder.Closed has returned.
func (p *Peer) Done() <-chan struct{} { return p.done }

// WaitForWriteWindow blocks until the worker can no longer write results for this
// connection. Call it only from Responder.Closed. A connection can end on the
// stage's side alone, as when a proxy closes it, while the worker is still running.
func (p *Peer) WaitForWriteWindow() {
	time.Sleep(time.Until(p.conn.lastEchoAt.Add(min(WriteWindow+p.conn.roundTrips.Max(), LeaseDuration+time.Second))))
}

// Close sends reason in an ERROR frame, and does not block. The connection ends when the
// worker closes it, or after its lease has expired, so Responder.Closed can safely
// reassign its records.
func (p *Peer) Close(reason string) {
	p.conn.close(core.ErrorCodeConnectionError, errors.New(reason), LeaseDuration+time.Second)
}

// As the specification requires, handleFrame ignores frames for closed streams, requests
// on a stream ID in use, and frame types that a server does not expect.
func (p *Peer) handleFrame(f frame) error {
	active := p.stream.Load()
	isActiveStream := active != nil && active.id == f.streamID
	switch f.kind {
	case core.FrameTypeKeepalive:
		p.conn.observeEcho(f.data)
	case core.FrameTypeRequestN:
		if isActiveStream && isValidCredit(f.creditOrCode) {
			p.responder.Request(int(f.creditOrCode))
		}
	case core.FrameTypeCancel, core.FrameTypeError:
		if f.kind == core.FrameTypeError && f.streamID == 0 {
			return parseCloseFrame(f)
		}
		if isActiveStream {
			p.stream.Store(nil)
			p.responder.Cancel()
		}
	case core.FrameTypeRequestStream, core.FrameTypeRequestResponse, core.FrameTypeRequestChannel:
		if f.streamID%2 == 0 {
			return protocolError(fmt.Sprintf("client stream ID %d must be odd", f.streamID))
		}
		if !isActiveStream {
			p.handleRequest(f, active)
		}
	}
	return nil
}

// ErrPeerClosed is the close cause after the worker sends CONNECTION_CLOSE.
var ErrPeerClosed = errors.New("the worker closed the connection normally")

func parseCloseFrame(f frame) error {
	switch core.ErrorCode(f.creditOrCode) {
	case core.ErrorCodeConnectionClose:
		return ErrPeerClosed
	case core.ErrorCodeConnectionError:
		return fmt.Errorf("the worker closed the connection with an error: %s", f.errorMessage())
	}
	return nil
}

func isValidCredit(n uint32) bool { return n > 0 && n <= math.MaxInt32 }

func (p *Peer) handleRequest(f frame, active *Stream) {
	var err error
	code := core.ErrorCodeInvalid
	switch route := parseRoute(f.metadata); {
	case f.kind == core.FrameTypeRequestResponse && route == RouteSettle:
		stream := f.streamID
		err = p.responder.Settle(f.data, func() {
			p.conn.enqueue(outboundMessage{
				frame:      framing.NewWriteablePayloadFrame(stream, nil, nil, core.FlagNext|core.FlagComplete),
				isResponse: true,
			})
		})
	case f.kind != core.FrameTypeRequestStream || route != RouteRecords:
		err = fmt.Errorf("a stage serves only request-stream on %s and request-response on %s", RouteRecords, RouteSettle)
	case !isValidCredit(f.creditOrCode):
		err = fmt.Errorf("the initial request-n must be from 1 to 2,147,483,647; got %d", f.creditOrCode)
	case active != nil:
		err = fmt.Errorf("this connection already has an open stream, with ID %d", active.id)
	default:
		stream := &Stream{peer: p, id: f.streamID}
		p.stream.Store(stream)
		if err = p.responder.Subscribe(stream, f.data, int(f.creditOrCode)); err != nil {
			p.stream.Store(nil)
			code = core.ErrorCodeRejected
		}
	}
	if err != nil {
		p.conn.enqueue(outboundMessage{frame: framing.NewWriteableErrorFrame(f.streamID, code, []byte(err.Error())), isResponse: true})
	}
}

// Send queues one PAYLOAD, for which the caller must hold a credit. If encode
// appends nothing, nothing is sent.
func (s *Stream) Send(encode Encoder) {
	s.peer.conn.enqueue(outboundMessage{streamID: s.id, encode: encode})
}

// Complete ends the stream, after the messages that are already queued.
func (s *Stream) Complete() {
	if s.peer.stream.CompareAndSwap(s, nil) {
		s.peer.conn.enqueue(outboundMessage{frame: framing.NewWriteablePayloadFrame(s.id, nil, nil, core.FlagComplete), isResponse: true})
	}
}
