package socket

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

func newPair(t *testing.T) (client *Conn, server *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	connection, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	if err != nil {
		t.Fatal(err)
	}
	server, acceptErr := listener.AcceptTCP()
	client, err = New(connection)
	if err := errors.Join(acceptErr, err); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

func TestWriteLargerThanSocketBuffersIsEchoed(t *testing.T) {
	client, server := newPair(t)
	data := make([]byte, 16<<20)
	_, _ = rand.Read(data)
	go func() {
		_, _ = io.Copy(server, server)
		_ = server.Close()
	}()
	go func() {
		_, _ = client.Write(data)
		_ = client.CloseWrite()
	}()
	if echoed, err := io.ReadAll(client); err != nil || !bytes.Equal(echoed, data) {
		t.Errorf("read %d bytes with error %v; expected the %d that were written", len(echoed), err, len(data))
	}
}

func TestErrorsMatchThoseOfTCPConn(t *testing.T) {
	for expected, cause := range map[error]func(*Conn, *net.TCPConn){
		net.ErrClosed:          func(client *Conn, _ *net.TCPConn) { _ = client.Close() },
		os.ErrDeadlineExceeded: func(client *Conn, _ *net.TCPConn) { _ = client.SetDeadline(time.Now()) },
		syscall.ECONNRESET:     func(_ *Conn, server *net.TCPConn) { _, _ = server.SetLinger(0), server.Close() },
	} {
		client, server := newPair(t)
		cause(client, server)
		if _, err := client.Read(make([]byte, 1)); !errors.Is(err, expected) || !strings.HasPrefix(err.Error(), "read tcp 127.0.0.1:") {
			t.Errorf("Read returned %v; expected %v", err, expected)
		}
		if count, err := client.Write([]byte("a")); count != 0 || err == nil || !strings.HasPrefix(err.Error(), "write tcp 127.0.0.1:") {
			t.Errorf("after %v, Write returned %d and %v; expected an error", expected, count, err)
		}
	}
}

func TestProbeDoesNotBlockOrWrite(t *testing.T) {
	client, _ := newPair(t)
	client.Probe(func() {
		if _, err := client.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("Read returned %v; expected os.ErrDeadlineExceeded", err)
		}
		if _, err := client.Write([]byte("a")); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Write returned %v; expected net.ErrClosed", err)
		}
	})
}
