// Package socket is a TCP connection for short messages. Its reads and writes cost less CPU time
// than those of net.TCPConn in a process that is often idle, and it can read without blocking.
package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
)

// A Conn is a net.Conn.
type Conn struct {
	*net.TCPConn
	rawConn syscall.RawConn
	reader  operation
	writer  operation
	// isProbing is true during Probe.
	isProbing bool
}

// An operation is the state of a Read or Write. Reusing it avoids allocating a closure for each.
type operation struct {
	mu sync.Mutex
	// attempt is the callback of syscall.RawConn. It sets count and err.
	attempt func(fd uintptr) (isDone bool)
	buffer  []byte
	count   int
	err     error
}

// New wraps connection, which it closes if it returns an error.
func New(connection *net.TCPConn) (*Conn, error) {
	rawConn, err := connection.SyscallConn()
	if err != nil {
		_ = connection.Close()
		return nil, err
	}
	c := &Conn{TCPConn: connection, rawConn: rawConn}
	c.reader.attempt, c.writer.attempt = c.attemptRead, c.attemptWrite
	return c, nil
}

// Wrap returns a Conn for a *net.TCPConn, and any other connection unchanged.
func Wrap(connection net.Conn) net.Conn {
	if tcp, ok := connection.(*net.TCPConn); ok {
		if c, err := New(tcp); err == nil {
			return c
		}
	}
	return connection
}

// Probe calls read, during which Read returns os.ErrDeadlineExceeded instead of blocking. A TLS
// layer remains usable after that error. It can't complete a renegotiation, so a Write closes the
// connection. No other goroutine may use c during Probe.
func (c *Conn) Probe(read func()) {
	c.isProbing = true
	read()
	c.isProbing = false
}

func (c *Conn) Read(buffer []byte) (int, error) {
	if len(buffer) == 0 {
		return 0, nil
	}
	count, err := c.runOperation(&c.reader, "read", syscall.RawConn.Read, buffer)
	if count == 0 && err == nil {
		return 0, io.EOF
	}
	return count, err
}

func (c *Conn) Write(data []byte) (int, error) {
	if c.isProbing {
		_ = c.Close()
	}
	return c.runOperation(&c.writer, "write", syscall.RawConn.Write, data)
}

// runOperation returns the same errors as net.TCPConn, except during Probe.
func (c *Conn) runOperation(o *operation, name string, poll func(syscall.RawConn, func(uintptr) bool) error, buffer []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.buffer, o.count, o.err = buffer, 0, nil
	err := poll(c.rawConn, o.attempt)
	o.buffer = nil
	switch {
	case err != nil:
		err = errors.Unwrap(err) // The wrapper names the operation "raw-read" or "raw-write".
	case o.err == nil:
		return o.count, nil
	case errors.Is(o.err, syscall.EAGAIN):
		return 0, os.ErrDeadlineExceeded
	default:
		err = os.NewSyscallError(name, o.err)
	}
	return o.count, &net.OpError{Op: name, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

func (c *Conn) attemptRead(fd uintptr) bool {
	o := &c.reader
	count, err := callUntilUninterrupted(readNonblocking, fd, o.buffer)
	o.count, o.err = count, err
	return c.isProbing || !errors.Is(err, syscall.EAGAIN)
}

func (c *Conn) attemptWrite(fd uintptr) bool {
	o := &c.writer
	for o.count < len(o.buffer) {
		var count int
		if count, o.err = callUntilUninterrupted(writeNonblocking, fd, o.buffer[o.count:]); o.err != nil {
			return !errors.Is(o.err, syscall.EAGAIN)
		}
		o.count += count
	}
	return true
}

// callUntilUninterrupted repeats call after EINTR. The count is 0 if there is an error.
func callUntilUninterrupted(call func(int, []byte) (int, error), fd uintptr, buffer []byte) (int, error) {
	for {
		if count, err := call(int(fd), buffer); !errors.Is(err, syscall.EINTR) {
			return max(count, 0), err
		}
	}
}
