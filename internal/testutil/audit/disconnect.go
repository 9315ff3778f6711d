package audit

import (
	"context"
	"errors"
	"net"
	"syscall"
)

type connectionKey struct{}

func withConnection(ctx context.Context, connection net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, connection)
}

// hasDisconnected reports whether the client of a request's ctx has closed its connection. It
// asks the kernel, because net/http cancels ctx only once one of its goroutines has run.
func hasDisconnected(ctx context.Context) (isClosed bool) {
	raw, err := ctx.Value(connectionKey{}).(*net.TCPConn).SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) {
			count, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
			isClosed = err == nil && count == 0 || errors.Is(err, syscall.ECONNRESET)
		})
	}
	return isClosed || err != nil
}
