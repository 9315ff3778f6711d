package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/rsocket/rsocket-go/core"
	"github.com/rsocket/rsocket-go/core/framing"
	"golang.org/x/sync/semaphore"

	"github.com/weirbridge/weir/internal/tlsauth"
	"github.com/weirbridge/weir/internal/transport/socket"
)

// A Server accepts worker connections for a stage.
type Server struct {
	TLS   *tls.Config // TLS is nil for plain TCP.
	Token string      // Token is empty to disable token authentication.
	// Accept is called for each worker once it is authenticated.
	Accept func(*Peer) Responder
	// MayRenew, if set, is called before each keepalive response. While it returns false no
	// response is sent, so the worker starts no call or write.
	MayRenew func(*Peer) bool
	// OnReject is called for each connection that is not accepted.
	OnReject func(address net.Addr, cause error)
}

// Serve accepts workers until ctx ends. It then closes the listener and every
// connection, and returns when every Responder.Closed call has returned.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	var connections sync.WaitGroup
	defer connections.Wait()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()

	// Handshakes have a separate limit, so that unauthenticated connections cannot exhaust
	// MaxConnections.
	handshakes, peers := semaphore.NewWeighted(maxHandshakes), semaphore.NewWeighted(MaxConnections)
	for handshakes.Acquire(ctx, 1) == nil {
		tcp, err := listener.Accept()
		if err != nil {
			handshakes.Release(1)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			// An Accept error is usually a transient lack of file descriptors. Keep serving the
			// connected workers, and retry.
			s.OnReject(listener.Addr(), err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		connections.Go(func() {
			tcp := socket.Wrap(tcp)
			defer func() { _ = tcp.Close() }()
			stream, err := s.handshake(ctx, tcp, peers)
			handshakes.Release(1)
			if err != nil {
				s.OnReject(tcp.RemoteAddr(), err)
				return
			}
			defer peers.Release(1)
			servePeer(ctx, deadlineConn{Conn: stream, tcp: tcp}, s)
		})
	}
}

// handshake reads only the SETUP frame, and writes only an ERROR frame on rejection. On
// success it has acquired one unit of peers, which the caller must release.
func (s *Server) handshake(ctx context.Context, tcp net.Conn, peers *semaphore.Weighted) (net.Conn, error) {
	defer context.AfterFunc(ctx, func() { _ = tcp.Close() })()
	if err := tcp.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return nil, err
	}
	stream := tcp
	if s.TLS != nil {
		stream = tls.Server(tcp, s.TLS)
	}
	raw, err := readFrame(stream, maxSetupBytes, nil)
	if err != nil {
		return nil, err
	}
	first, _ := parseFrame(raw) // parseSetup rejects the zero frame that a parse error returns.
	token, rejection := parseSetup(first)
	switch {
	case rejection != nil:
	case s.Token != "" && !tlsauth.TokenMatches(s.Token, token):
		rejection = &setupError{core.ErrorCodeRejectedSetup, "the token is missing or wrong; give the worker the stage's --token-file"}
	case !peers.TryAcquire(1):
		rejection = &setupError{core.ErrorCodeConnectionError, fmt.Sprintf("the stage already has %d workers, which is its limit", MaxConnections)}
	default:
		return stream, nil
	}

	f := framing.NewWriteableErrorFrame(0, rejection.code, []byte(rejection.reason))
	if _, err := stream.Write([]byte{0, byte(f.Len() >> 8), byte(f.Len())}); err == nil {
		_, _ = f.WriteTo(stream)
		// Closing with unread input would send a TCP reset, which can discard the ERROR frame.
		_ = tcp.SetDeadline(time.Now().Add(closeTimeout))
		_, _ = io.CopyN(io.Discard, tcp, maxSetupBytes)
	}
	return nil, rejection
}
