package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rsocket/rsocket-go/core"
	"github.com/rsocket/rsocket-go/core/framing"
	"github.com/rsocket/rsocket-go/extension"

	"github.com/weirbridge/weir/internal/transport/socket"
)

// ErrLeaseExpired is returned by Run if the stage stops responding to keepalives.
var ErrLeaseExpired = fmt.Errorf("lease expired: no keepalive response from the stage for %v", LeaseDuration)

var recordsRoute, settleRoute = encodeRouteMetadata(RouteRecords), encodeRouteMetadata(RouteSettle)

// A Requester receives the stage's messages. Its methods are called serially, in frame
// order, and must not block on the stage.
type Requester interface {
	// Payload receives one message of the stream, and may retain data.
	Payload(data []byte) error
	// Completed is called when the stream ends. Its unused credit is discarded.
	Completed()
	// Settled is called with the stage's response to the last Settle.
	Settled()
}

// A Client is a worker's end of one connection. It has at most one stream and one
// Settle open at a time. Only Run blocks.
type Client struct {
	conn *conn
	// leaseExpiry is an offset from conn.openedAt. An expired lease is never extended.
	leaseExpiry atomic.Int64
	established bool // established is accessed only by the read goroutine.

	mu                 sync.Mutex
	lastStreamID       uint32
	streamID, settleID uint32 // streamID and settleID are 0 when no such request is open.
	credit             int
}

// Dial connects to a stage over TCP. ctx bounds only the connection attempt. Call Run next.
func Dial(ctx context.Context, address string, tlsConfig *tls.Config, token string) (*Client, error) {
	return DialWith(ctx, new(net.Dialer).DialContext, address, tlsConfig, token)
}

// DialWith is Dial with the function that opens the network connection.
func DialWith(
	ctx context.Context, dial func(ctx context.Context, network, address string) (net.Conn, error),
	address string, tlsConfig *tls.Config, token string,
) (*Client, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	tcp, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	tcp = socket.Wrap(tcp)
	s := deadlineConn{Conn: tcp, tcp: tcp}
	if tlsConfig != nil {
		stream := tls.Client(tcp, tlsConfig)
		if err := stream.HandshakeContext(ctx); err != nil {
			_ = tcp.Close()
			return nil, fmt.Errorf("TLS handshake: %w", err)
		}
		s.Conn = stream
	}

	c, openedAt := &Client{lastStreamID: math.MaxInt32}, time.Now()
	c.leaseExpiry.Store(int64(LeaseDuration))
	s.readDeadline = func() time.Time { return openedAt.Add(time.Duration(c.leaseExpiry.Load())) }
	c.conn = newConn(context.WithoutCancel(ctx), s, openedAt)
	// Buffer SETUP before Run starts, so that it precedes every keepalive.
	return c, c.conn.write(framing.NewWriteableSetupFrame(core.DefaultVersion, keepaliveInterval, LeaseDuration, nil,
		[]byte(extension.MessageCompositeMetadata.String()), []byte(extension.ApplicationProtobuf.String()),
		nil, encodeTokenMetadata(token), false))
}

// Run serves the connection until it ends, and returns the cause.
func (c *Client) Run(requester Requester) error {
	err := c.conn.run(func(f frame) error { return c.handleFrame(f, requester) })
	if timeout := net.Error(nil); errors.As(err, &timeout) && timeout.Timeout() {
		return ErrLeaseExpired
	}
	return err
}

// Context returns a context that is canceled when the connection ends.
func (c *Client) Context() context.Context { return c.conn.ctx }

// HasLease reports whether the lease is valid, so that the stage's idle timeout cannot
// have reassigned this connection's records. It reads the clock, so it is correct
// immediately after a suspended process resumes.
func (c *Client) HasLease() bool {
	return c.conn.ctx.Err() == nil && !c.conn.keepalivesStopped.Load() && time.Since(c.conn.openedAt) < time.Duration(c.leaseExpiry.Load())
}

// HasFreshLease reports whether the lease was renewed within maxRenewalAge. A stage that
// loses the connection reassigns its records long before the lease expires.
func (c *Client) HasFreshLease() bool {
	return time.Since(c.conn.openedAt)-c.getRenewalTime() < maxRenewalAge+c.conn.roundTrips.Min() && c.HasLease()
}

// WaitForFreshLease blocks until HasFreshLease is true. It returns false if the lease
// ends first.
func (c *Client) WaitForFreshLease() bool {
	for !c.HasFreshLease() {
		if !c.HasLease() {
			return false
		}
		time.Sleep(2 * time.Millisecond)
	}
	return true
}

func (c *Client) getRenewalTime() time.Duration {
	return time.Duration(c.leaseExpiry.Load()) - LeaseDuration
}

// Close sends CONNECTION_CLOSE, and closes the socket within closeTimeout.
func (c *Client) Close() { c.conn.close(core.ErrorCodeConnectionClose, ErrPeerClosed, closeTimeout) }

// Subscribe opens the stream with n credits.
func (c *Client) Subscribe(request []byte, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.streamID, c.credit = c.allocateStreamID(), n
	c.conn.enqueue(outboundMessage{frame: framing.NewWriteableRequestStreamFrame(c.streamID, uint32(n), request, recordsRoute, 0)})
}

// Request grants n more credits, if the stream is still open.
func (c *Client) Request(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.streamID != 0 {
		c.credit += n
		c.conn.enqueue(outboundMessage{frame: framing.NewWriteableRequestNFrame(c.streamID, uint32(n), 0)})
	}
}

// Settle queues a request on RouteSettle with the message that encode produces.
func (c *Client) Settle(encode Encoder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settleID = c.allocateStreamID()
	c.conn.enqueue(outboundMessage{streamID: c.settleID, route: settleRoute, encode: encode})
}

// allocateStreamID returns the next unused odd ID. IDs wrap around, because a busy worker
// exhausts 31 bits in days.
func (c *Client) allocateStreamID() uint32 {
	for {
		c.lastStreamID = (c.lastStreamID + 2) & math.MaxInt32
		if c.lastStreamID != c.streamID && c.lastStreamID != c.settleID {
			return c.lastStreamID
		}
	}
}

func (c *Client) handleFrame(f frame, requester Requester) error {
	if f.kind == core.FrameTypeError {
		return c.handleError(f)
	}
	c.established = true
	switch f.kind {
	case core.FrameTypeKeepalive:
		c.renewLease(f.data)
	case core.FrameTypePayload:
		return c.handlePayload(f, requester)
	case core.FrameTypeRequestResponse, core.FrameTypeRequestStream, core.FrameTypeRequestChannel:
		c.conn.enqueue(outboundMessage{
			frame:      framing.NewWriteableErrorFrame(f.streamID, core.ErrorCodeRejected, []byte("a worker does not accept requests")),
			isResponse: true,
		})
	}
	return nil
}

// renewLease extends the lease from the send time of the echoed keepalive. The stage
// received it later, so the stage's IdleTimeout always expires after the lease.
func (c *Client) renewLease(echo []byte) {
	if sentAt, ok := c.conn.observeEcho(echo); ok && c.HasLease() {
		c.leaseExpiry.Store(max(c.leaseExpiry.Load(), int64(sentAt+LeaseDuration)))
	}
}

func (c *Client) handlePayload(f frame, requester Requester) error {
	next, complete := f.flags.Check(core.FlagNext), f.flags.Check(core.FlagComplete)
	c.mu.Lock()
	isRecordStream, isSettleResponse := f.streamID != 0 && f.streamID == c.streamID, f.streamID != 0 && f.streamID == c.settleID
	if isSettleResponse {
		c.settleID = 0
	}
	if isRecordStream && next {
		c.credit--
	}
	if isRecordStream && complete {
		c.streamID = 0
	}
	creditExceeded := c.credit < 0
	c.mu.Unlock()

	switch {
	case creditExceeded:
		return protocolError("the stage sent more PAYLOAD frames than the granted credit")
	case isSettleResponse:
		requester.Settled()
	case isRecordStream:
		if next {
			if err := requester.Payload(f.data); err != nil {
				return protocolError(err.Error())
			}
		}
		if complete {
			requester.Completed()
		}
	}
	return nil
}

// handleError returns nil for an ERROR that the specification says to ignore.
func (c *Client) handleError(f frame) error {
	c.mu.Lock()
	isKnownStream := f.streamID == 0 || f.streamID == c.streamID || f.streamID == c.settleID
	c.mu.Unlock()
	code := core.ErrorCode(f.creditOrCode)
	isSetupError := code >= core.ErrorCodeInvalidSetup && code <= core.ErrorCodeRejectedResume
	switch {
	case !isKnownStream || isSetupError && c.established:
		return nil
	case isSetupError || code == core.ErrorCodeRejected:
		return &RejectedError{f.errorMessage()}
	}
	return fmt.Errorf("the stage closed the connection: %s", f.errorMessage())
}
