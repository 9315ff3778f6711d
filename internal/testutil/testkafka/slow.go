package testkafka

import (
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

// StartSlowFake starts a kfake that adds getDelay() to every request of the clients
// whose --kafka-config file contains clientSettings. Like a real broker, it
// handles one request of a connection at a time, so pipelined requests queue.
func StartSlowFake(t testing.TB, getDelay func() time.Duration) (broker *Broker, clientSettings string) {
	t.Helper()
	broker = StartFake(t, kfake.ListenFn(func(network, address string) (net.Listener, error) {
		listener, err := net.Listen(network, address)
		return slowListener{listener, getDelay}, err
	}))
	return broker, "client.id=" + slowClientID + "\n"
}

const slowClientID = "slow"

type slowListener struct {
	net.Listener
	getDelay func() time.Duration
}

func (l slowListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &slowConn{Conn: conn, getDelay: l.getDelay}, nil
}

type slowConn struct {
	net.Conn
	getDelay func() time.Duration
	unread   []byte // The rest of the current request.
}

func (c *slowConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		request := make([]byte, 4)
		if _, err := io.ReadFull(c.Conn, request); err != nil {
			return 0, err
		}
		request = append(request, make([]byte, binary.BigEndian.Uint32(request))...)
		if _, err := io.ReadFull(c.Conn, request[4:]); err != nil {
			return 0, err
		}
		// The header has the size, API key, version and correlation id, then the client id.
		if clientID := request[14:][:binary.BigEndian.Uint16(request[12:])]; string(clientID) == slowClientID {
			time.Sleep(c.getDelay())
		}
		c.unread = request
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}
