package devbroker

import (
	"bufio"
	"encoding/binary"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A delayedListener delays each produce request when it is read. This blocks only that
// request's connection, and leaves kfake's control hooks available to tests.
type delayedListener struct {
	net.Listener
	delay time.Duration
}

func (l delayedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &delayedConn{Conn: conn, reader: bufio.NewReader(conn), delay: l.delay}, nil
}

type delayedConn struct {
	net.Conn
	reader         *bufio.Reader
	delay          time.Duration
	remainingBytes int // remainingBytes counts the unread bytes of the current request.
}

func (c *delayedConn) Read(p []byte) (int, error) {
	if c.remainingBytes == 0 {
		// A request starts with its length (4 bytes) and its API key (2).
		header, err := c.reader.Peek(6)
		if err != nil {
			return 0, err
		}
		c.remainingBytes = 4 + int(binary.BigEndian.Uint32(header))
		if kmsg.Key(binary.BigEndian.Uint16(header[4:])) == kmsg.Produce {
			time.Sleep(c.delay)
		}
	}
	n, err := c.reader.Read(p[:min(len(p), c.remainingBytes)])
	c.remainingBytes -= n
	return n, err
}
