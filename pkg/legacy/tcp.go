package legacy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"syscall"

	"github.com/weirbridge/weir/internal/adapter/framing"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/tlsauth"
	"github.com/weirbridge/weir/pkg/worker"
)

// TCPConfig configures a TCP handler. Address and Framing are required.
type TCPConfig struct {
	// Address is HOST:PORT.
	Address string
	// Framing delimits requests and replies: length2, length4, ascii4, mllp, line or
	// fixed:SIZE, with the options that docs/tcp.md lists.
	Framing string
	// ReplyID is OFFSET:LENGTH[:REPLY_OFFSET], the bytes of a request that its reply must repeat.
	ReplyID string
	// TLS encrypts the connection, trusting the system's roots. CA, Cert, Key and LegacyTLS
	// imply it, and are as in HTTPConfig.
	TLS           bool
	CA, Cert, Key string
	LegacyTLS     bool
	// MaxReply is the maximum size in bytes of a reply. Default DefaultMaxReply.
	MaxReply int
}

// TCP returns a handler that sends each record's value as one frame, and returns the next frame
// as the result. Each running call has a persistent connection of its own, which is closed
// after any error in the stream. It opens no connection until the first call.
func TCP(config TCPConfig) (Handler, error) {
	config.MaxReply = cmp.Or(config.MaxReply, DefaultMaxReply)
	config.TLS = config.TLS || config.LegacyTLS || config.CA+config.Cert+config.Key != ""
	host, port, _ := net.SplitHostPort(config.Address)
	switch portNumber, err := strconv.ParseUint(port, 10, 16); {
	case host == "" || portNumber == 0 || err != nil:
		return nil, usage.Errorf("--tcp %q must be HOST:PORT, such as 127.0.0.1:2575", config.Address)
	case config.Framing == "":
		return nil, usage.Errorf("--tcp needs --framing: length2, length4, ascii4, mllp, line or fixed:SIZE")
	case config.MaxReply < 0:
		return nil, usage.Errorf("--max-reply must be above 0")
	}
	protocol, err := newFrameProtocol(config.Framing, config.ReplyID, config.MaxReply)
	if err != nil {
		return nil, err
	}
	service := &tcpEndpoint{config: config}
	if config.TLS {
		if service.tls, err = newTLSClient(tlsauth.Files{CA: config.CA, Cert: config.Cert, Key: config.Key}, config.LegacyTLS, tcpTLSFlags); err != nil {
			return nil, err
		}
	}
	return newFramedHandler(service, protocol, nil)
}

type tcpEndpoint struct {
	config TCPConfig
	tls    *tlsClient // tls is nil without config.TLS.
}

func (e *tcpEndpoint) describeRequest() string {
	return "TCP " + e.config.Address + ", framed as " + e.config.Framing
}

func (e *tcpEndpoint) openStream(ctx context.Context) (io.ReadWriteCloser, error) {
	var connection net.Conn
	connection, err := dialTCP(ctx, e.config.Address)
	if err == nil && e.tls != nil {
		connection, err = e.tls.secureConnection(ctx, connection, e.config.Address)
	}
	if err != nil {
		return nil, e.newConnectError(err)
	}
	return connection, nil
}

func (*tcpEndpoint) mayRefuseStreams() bool { return true }

func (*tcpEndpoint) shutDownStream(_ io.ReadWriteCloser, session *framing.Session) { session.Close() }

func (e *tcpEndpoint) newConnectError(err error) error {
	var remedy string
	if e.tls != nil {
		remedy = e.tls.explainError(err)
	}
	return worker.Unavailable(fmt.Errorf("can't connect to %s: %w%s", e.config.Address, err, remedy))
}

func (e *tcpEndpoint) classifyError(ctx context.Context, _ io.ReadWriteCloser, err error) error {
	switch {
	case isTLSAlert(err): // With TLS 1.3, the alert that refuses a client certificate follows the request.
		return e.newConnectError(err)
	case ctx.Err() != nil:
		err = fmt.Errorf("no reply from %s: %w", e.config.Address, err)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		err = fmt.Errorf("%s closed the connection: %w", e.config.Address, err)
		// The probe takes the place of the slot's closed connection.
		if probe, probeErr := e.openStream(ctx); probeErr == nil {
			_ = probe.Close()
		} else if isRefusal(probeErr) {
			err = crashError{err}
		}
	}
	return worker.OutcomeUnknown(err)
}
