package transport

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rsocket/rsocket-go/core"
	"github.com/rsocket/rsocket-go/core/framing"
)

// An Encoder appends a message to buffer. It runs on the connection's write goroutine,
// when the message reaches the head of the send queue.
type Encoder func(buffer []byte) []byte

// outboundMessage is a frame to write, or else a message to encode for a stream.
type outboundMessage struct {
	frame core.WriteableFrame

	streamID uint32
	encode   Encoder
	route    []byte // route is set for a request, and nil for a PAYLOAD.

	isResponse bool // isResponse makes the message count towards maxQueuedResponses.
}

// A conn is the connection logic shared by Client and Peer: ordered non-blocking
// writes, keepalives, and frame validation and reassembly.
//
// The read goroutine never writes. Otherwise two peers that both send large
// messages could deadlock.
type conn struct {
	socket   deadlineConn
	openedAt time.Time
	ctx      context.Context
	cancel   context.CancelCauseFunc
	// reuseReadBuffer makes a frame's bytes valid only until the receive callback returns.
	reuseReadBuffer bool
	// mayRenew, if set, is called before each keepalive response; false suppresses it.
	mayRenew   func() bool
	lastEchoAt time.Time // lastEchoAt is the time of the last keepalive response. Read it only after run returns.
	roundTrips RoundTripWindow

	// sendQueue is bounded: payloads by the caller's credit and byte limits, responses by
	// maxQueuedResponses.
	mu                sync.Mutex
	sendQueue         []outboundMessage
	queuedResponses   int
	closeCause        error
	keepalivesStopped atomic.Bool
	// lastKeepaliveAt is when a keepalive or an echo last arrived, as a duration since openedAt.
	lastKeepaliveAt atomic.Int64
	wake            chan struct{}
	echoes          chan []byte

	writeMu      sync.Mutex
	writer       *bufio.Writer
	lengthPrefix [3]byte
}

// A deadlineConn sets read and write deadlines on a net.Conn, which may be TLS over tcp.
type deadlineConn struct {
	net.Conn
	tcp          net.Conn
	readDeadline func() time.Time
}

func (s *deadlineConn) Read(b []byte) (int, error) {
	if err := s.SetReadDeadline(s.readDeadline()); err != nil {
		return 0, err
	}
	return s.Conn.Read(b)
}

// Write sets a new deadline for each 1 MiB chunk, so that a slow connection that makes
// progress does not time out.
func (s *deadlineConn) Write(b []byte) (written int, err error) {
	for err == nil && written < len(b) {
		if err = s.SetWriteDeadline(time.Now().Add(IdleTimeout)); err == nil {
			var n int
			n, err = s.Conn.Write(b[written:min(len(b), written+1<<20)])
			written += n
		}
	}
	return written, err
}

func newConn(ctx context.Context, s deadlineConn, openedAt time.Time) *conn {
	c := &conn{socket: s, openedAt: openedAt, lastEchoAt: openedAt, wake: make(chan struct{}, 1), echoes: make(chan []byte, 8)}
	c.writer = bufio.NewWriterSize(&c.socket, bufferSize)
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	return c
}

// run passes messages to receive until the connection ends, and returns the cause.
func (c *conn) run(receive func(frame) error) error {
	var goroutines sync.WaitGroup
	goroutines.Go(func() { c.cancel(c.writeLoop()) })
	goroutines.Go(func() { c.cancel(c.keepaliveLoop()) })
	goroutines.Go(func() {
		<-c.ctx.Done()
		_ = c.socket.tcp.Close() // Closing the TLS connection could block on writing close_notify.
	})

	err := c.readLoop(receive)
	if protocolErr := protocolError(""); errors.As(err, &protocolErr) {
		c.close(core.ErrorCodeConnectionError, err, closeTimeout)
		<-c.ctx.Done()
	}
	c.cancel(err)
	goroutines.Wait()

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closeCause == nil {
		c.closeCause = context.Cause(c.ctx)
	}
	c.sendQueue = nil
	return c.closeCause
}

func (c *conn) readLoop(receive func(frame) error) error {
	reader := bufio.NewReaderSize(&c.socket, bufferSize)
	var fragments reassembler
	var buffer []byte
	for {
		raw, err := readFrame(reader, MaxMessageBytes, buffer)
		if err != nil {
			return err
		}
		if c.reuseReadBuffer && len(raw) <= fragmentSize {
			buffer = raw
		}
		f, err := parseFrame(raw)
		if errors.Is(err, errIgnored) {
			continue
		} else if err != nil {
			return err
		}
		f, complete, err := fragments.addFrame(f)
		if f.kind == core.FrameTypeKeepalive {
			c.lastKeepaliveAt.Store(int64(time.Since(c.openedAt)))
		}
		switch {
		case !complete, f.kind == core.FrameTypeKeepalive && f.streamID != 0:
		case f.kind == core.FrameTypeKeepalive && f.flags.Check(core.FlagRespond):
			c.enqueueEcho(f.data)
		default:
			err = receive(f)
		}
		if err != nil {
			return err
		}
	}
}

func (c *conn) enqueueEcho(data []byte) {
	if len(data) > maxSetupBytes {
		data = nil
	}
	select {
	case c.echoes <- slices.Clone(data):
	default: // Drop the response, because the peer sends keepalives faster than it reads responses.
	}
}

// observeEcho records the round-trip time of an echoed keepalive, and returns its send
// time as an offset from c.openedAt.
func (c *conn) observeEcho(echo []byte) (sentAt time.Duration, ok bool) {
	if len(echo) != 8 {
		return 0, false
	}
	now := time.Since(c.openedAt)
	sentAt = min(max(time.Duration(binary.BigEndian.Uint64(echo)), 0), now)
	c.roundTrips.Observe(now - sentAt)
	return sentAt, true
}

// keepaliveLoop bypasses sendQueue, where a slow Encoder could delay it. Each keepalive
// carries its send time, which the peer echoes.
func (c *conn) keepaliveLoop() error {
	ticker := time.NewTicker(keepaliveInterval)
	defer ticker.Stop()
	for {
		var f core.WriteableFrame
		select {
		case <-c.ctx.Done():
			return nil
		case data := <-c.echoes:
			if c.keepalivesStopped.Load() || c.mayRenew != nil && !c.mayRenew() {
				continue
			}
			c.lastEchoAt = time.Now()
			f = framing.NewWriteableKeepaliveFrame(0, data, false)
		case <-ticker.C:
			f = framing.NewWriteableKeepaliveFrame(0, binary.BigEndian.AppendUint64(nil, uint64(time.Since(c.openedAt))), true)
		}
		if c.keepalivesStopped.Load() {
			continue
		}
		if err := errors.Join(c.write(f), c.flush()); err != nil {
			return c.waitForReader(err)
		}
	}
}

// waitForReader delays a write error by up to closeTimeout, because the peer's ERROR
// frame with the actual cause may still be unread.
func (c *conn) waitForReader(err error) error {
	select {
	case <-c.ctx.Done():
	case <-time.After(closeTimeout):
	}
	return err
}

func (c *conn) enqueue(o outboundMessage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closeCause != nil {
		return
	}
	if o.isResponse {
		if c.queuedResponses++; c.queuedResponses > maxQueuedResponses {
			c.cancel(fmt.Errorf("the peer sent more than %d requests without reading the responses", maxQueuedResponses))
			return
		}
	}
	c.enqueueLocked(o)
}

func (c *conn) enqueueLocked(o outboundMessage) {
	c.sendQueue = append(c.sendQueue, o)
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// close queues an ERROR frame as the last frame and stops keepalives. The connection ends
// when the peer closes it, or after timeout.
func (c *conn) close(code core.ErrorCode, reason error, timeout time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closeCause == nil {
		c.closeCause = reason
		c.enqueueLocked(outboundMessage{frame: framing.NewWriteableErrorFrame(0, code, []byte(reason.Error()))})
	}
	c.keepalivesStopped.Store(true)
	timer := time.AfterFunc(timeout, func() { c.cancel(reason) })
	context.AfterFunc(c.ctx, func() { timer.Stop() })
}

func (c *conn) writeLoop() error {
	var batch []outboundMessage
	var buffer []byte
	for {
		select {
		case <-c.ctx.Done():
			return nil
		case <-c.wake:
		}
		c.mu.Lock()
		batch, c.sendQueue, c.queuedResponses = c.sendQueue, batch[:0], 0
		c.mu.Unlock()

		var err error
		for _, o := range batch {
			if o.frame != nil {
				err = c.write(o.frame)
			} else {
				buffer = o.encode(buffer[:0])
				err = c.writeMessage(o, buffer)
			}
			if err != nil || c.ctx.Err() != nil {
				return c.waitForReader(err)
			}
		}
		if err := c.flush(); err != nil {
			return c.waitForReader(err)
		}
		clear(batch)
		if cap(buffer) > 8*fragmentSize {
			buffer = nil
		}
	}
}

// writeMessage writes data in fragments. An empty PAYLOAD is not written at all.
func (c *conn) writeMessage(o outboundMessage, data []byte) error {
	for route := o.route; len(data) > 0 || route != nil; route = nil {
		var flags core.FrameFlag
		fragment := data[:min(len(data), fragmentSize)]
		if data = data[len(fragment):]; len(data) > 0 {
			flags = core.FlagFollow
		}
		var f core.WriteableFrame
		if route != nil {
			f = framing.NewWriteableRequestResponseFrame(o.streamID, fragment, route, flags)
		} else {
			f = framing.NewWriteablePayloadFrame(o.streamID, fragment, nil, flags|core.FlagNext)
		}
		if err := c.write(f); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) write(f core.WriteableFrame) error {
	defer f.Done()
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	size := f.Len()
	c.lengthPrefix = [3]byte{byte(size >> 16), byte(size >> 8), byte(size)}
	_, _ = c.writer.Write(c.lengthPrefix[:]) // bufio.Writer returns the same error from the next write.
	_, err := f.WriteTo(c.writer)
	return err
}

func (c *conn) flush() error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	return c.writer.Flush()
}
