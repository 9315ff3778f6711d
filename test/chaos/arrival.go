package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

// A timestampListener accepts connections that record when the kernel received their data. A
// handler's own clock would put every request that was queued during a stall at the stall's end.
type timestampListener struct{ net.Listener }

func listenWithTimestamps() (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_TIMESTAMP, 1) })
		return cmp.Or(controlErr, err)
	}}
	listener, err := config.Listen(context.Background(), "tcp", "127.0.0.1:0")
	return timestampListener{listener}, err
}

func (l timestampListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &timestampConn{TCPConn: conn.(*net.TCPConn)}, nil
}

type timestampConn struct {
	*net.TCPConn
	// arrival is when the kernel received the data of the last Read. If the kernel gave no
	// timestamp, as on macOS, it is the time of that Read.
	arrival atomic.Pointer[time.Time]
}

func (c *timestampConn) Read(buffer []byte) (int, error) {
	socket, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	var control [64]byte
	var byteCount, controlLength int
	pollErr := socket.Read(func(fd uintptr) bool {
		byteCount, controlLength, _, _, err = syscall.Recvmsg(int(fd), buffer, control[:], 0)
		return !errors.Is(err, syscall.EAGAIN)
	})
	if err := cmp.Or(pollErr, err); err != nil {
		return 0, err
	} else if byteCount == 0 {
		return 0, io.EOF
	}
	arrival := time.Now()
	if messages, _ := syscall.ParseSocketControlMessage(control[:controlLength]); len(messages) > 0 {
		var timestamp syscall.Timeval
		if _, err := binary.Decode(messages[0].Data, binary.NativeEndian, &timestamp); err == nil {
			arrival = arrival.Add(time.Unix(timestamp.Unix()).Sub(arrival)) // Add keeps the monotonic clock reading.
		}
	}
	c.arrival.Store(&arrival)
	return byteCount, nil
}

type connectionKey struct{}

func withConnection(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, conn)
}

// getArrivalTime returns when the request of ctx arrived. Call it after reading the request's body.
func getArrivalTime(ctx context.Context) time.Time {
	return *ctx.Value(connectionKey{}).(*timestampConn).arrival.Load()
}
