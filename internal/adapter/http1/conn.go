// Package http1 is an HTTP/1.1 client connection that writes and reads on the caller's goroutine.
// http.Transport passes each request through two more goroutines, which costs more CPU time than
// the system calls. net/http serializes each Head and parses each response.
package http1

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/weirbridge/weir/internal/transport/socket"
)

const (
	// maxSynchronousWrite is the size up to which a request fits in a socket's default send buffer.
	// A larger one is written concurrently, since a server may respond before it has read it all.
	maxSynchronousWrite = 16 << 10
	// maxHeaderBytes limits the total size of a response's header and the 1xx responses before it.
	maxHeaderBytes = 10 << 20
	// maxPreallocation is the largest Content-Length that is allocated before its bytes arrive.
	maxPreallocation = 1 << 20
	// readTimeoutAfterWriteError limits the wait for a response or a TLS alert that explains the error.
	readTimeoutAfterWriteError = time.Second
	// writeTimeoutAfterResponse limits the wait for the end of a concurrent write.
	writeTimeoutAfterResponse = 50 * time.Millisecond
)

// ErrNoResponse matches an error of RoundTrip that occurred before the first byte of a response.
var ErrNoResponse = errors.New("no response")

type noResponseError struct{ error }

func (e noResponseError) Unwrap() error { return e.error }

func (noResponseError) Is(target error) bool { return target == ErrNoResponse }

// A Response is the status and the header of a final response.
type Response struct {
	StatusCode int
	Header     http.Header
	// IsCloseDelimited is true if the body has neither a length nor chunked encoding.
	IsCloseDelimited bool
}

// A Conn carries one request at a time, and never resends one. A call consists of RoundTrip,
// optionally ReadBody, and then Finish or Close. A Conn is not safe for concurrent use.
type Conn struct {
	socket      *socket.Conn
	stream      net.Conn
	closeSocket func()
	// reader reads stream through limiter.
	reader      *bufio.Reader
	limiter     io.LimitedReader
	writeBuffer []byte

	// The state of the current call.
	stopCancellation func() bool
	response         *http.Response
	writeDone        chan struct{} // writeDone is nil unless the write is concurrent.
	writeErr         error
	isKeepAlive      bool
	isBodyComplete   bool
}

// NewConn returns a Conn on stream, which is base or a protocol layered on it.
func NewConn(base *socket.Conn, stream net.Conn) *Conn {
	c := &Conn{socket: base, stream: stream, closeSocket: func() { _ = base.Close() }}
	c.limiter = io.LimitedReader{R: stream, N: math.MaxInt64}
	c.reader = bufio.NewReader(&c.limiter)
	return c
}

// IsIdle reports, without blocking, whether the server has neither closed the connection nor sent
// bytes since the last response. If not, the Conn must be closed.
func (c *Conn) IsIdle() bool {
	var err error
	c.socket.Probe(func() { _, err = c.reader.Peek(1) })
	return errors.Is(err, os.ErrDeadlineExceeded)
}

// RoundTrip writes request and returns the final response. The connection is closed if ctx ends
// before the call does.
func (c *Conn) RoundTrip(ctx context.Context, request Request) (Response, error) {
	c.stopCancellation = context.AfterFunc(ctx, c.closeSocket)
	c.isKeepAlive, c.isBodyComplete = false, false
	c.startWrite(request)

	c.limiter.N = maxHeaderBytes
	if _, err := c.reader.Peek(1); err != nil {
		return Response{}, noResponseError{err}
	}
	for {
		response, err := http.ReadResponse(c.reader, request.Head.request) //nolint:bodyclose // Close would read the rest of the body.
		switch {
		case c.limiter.N <= 0:
			return Response{}, fmt.Errorf("the response header is longer than %d bytes", maxHeaderBytes)
		case err != nil:
			return Response{}, err
		case response.StatusCode/100 == 1 && response.StatusCode != http.StatusSwitchingProtocols:
			continue
		}
		c.limiter.N, c.response = math.MaxInt64, response
		c.isKeepAlive = !response.Close && !request.Head.requestsClose && response.StatusCode >= http.StatusOK
		return Response{response.StatusCode, response.Header, response.ContentLength < 0 && len(response.TransferEncoding) == 0}, nil
	}
}

func (c *Conn) startWrite(request Request) {
	header, body := request.appendHeader(c.writeBuffer[:0]), request.Body
	if len(header)+len(body) <= maxSynchronousWrite {
		c.writeBuffer = append(header, body...)
		_, err := c.stream.Write(c.writeBuffer)
		c.setWriteError(err)
		return
	}
	done := make(chan struct{})
	c.writeDone = done
	go func() {
		defer close(done)
		_, err := (&net.Buffers{header, body}).WriteTo(c.stream)
		c.setWriteError(err)
	}()
}

func (c *Conn) setWriteError(err error) {
	if c.writeErr = err; err != nil {
		_ = c.socket.SetReadDeadline(time.Now().Add(readTimeoutAfterWriteError))
	}
}

// ReadBody returns the response's body, or its first maxBytes+1 bytes if it is longer than maxBytes.
func (c *Conn) ReadBody(maxBytes int) (body []byte, err error) {
	switch reader, length := c.response.Body, c.response.ContentLength; {
	case reader == http.NoBody:
		body = []byte{}
	case length > 0 && length <= int64(min(maxBytes, maxPreallocation)):
		body = make([]byte, length)
		var count int
		count, err = io.ReadFull(reader, body)
		body = body[:count]
	default:
		body, err = io.ReadAll(io.LimitReader(reader, int64(maxBytes)+1))
	}
	c.isBodyComplete = err == nil && len(body) <= maxBytes
	return body, err
}

// Finish ends the call, and reports whether the connection can carry another request. If not, the
// Conn must be closed.
func (c *Conn) Finish() (isReusable bool) {
	isReusable = c.isKeepAlive && c.isBodyComplete && c.reader.Buffered() == 0
	if isReusable && c.writeDone != nil {
		select {
		case <-c.writeDone:
			c.writeDone = nil
		case <-time.After(writeTimeoutAfterResponse):
			isReusable = false
		}
	}
	isReusable = c.stopCancellation() && isReusable && c.writeErr == nil
	c.stopCancellation, c.response = nil, nil
	return isReusable
}

// Close closes the connection. When it returns, no goroutine reads the request's body.
func (c *Conn) Close() {
	if c.stopCancellation != nil {
		c.stopCancellation()
	}
	if c.writeDone != nil {
		c.closeSocket()
		<-c.writeDone
	}
	_ = c.stream.Close()
}
