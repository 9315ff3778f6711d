package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestBlackHoleDelaysDataAndDisconnectCloses(t *testing.T) {
	target := must(net.Listen("tcp", "127.0.0.1:0"))
	defer target.Close()
	p := must(Start(target.Addr().String()))
	defer p.Close()
	client := must(net.Dial("tcp", p.Address()))
	defer client.Close()
	server := must(target.Accept())
	defer server.Close()
	expectRead := func(timeout time.Duration, expected error) {
		t.Helper()
		_ = server.SetReadDeadline(time.Now().Add(timeout))
		if _, err := server.Read(make([]byte, 1)); !errors.Is(err, expected) {
			t.Fatalf("got %v, expected %v", err, expected)
		}
	}

	p.BlackHole()
	must(client.Write([]byte("x")))
	expectRead(50*time.Millisecond, os.ErrDeadlineExceeded)
	p.Restore()
	expectRead(time.Minute, nil)
	p.Disconnect()
	expectRead(time.Minute, io.EOF)
}
