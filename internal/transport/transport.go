// Package transport is the RSocket 1.0 connection between a stage and a worker. It
// defines the two routes and treats their messages as opaque bytes.
//
// It builds on rsocket-go's frames and extensions, not on its sessions, whose
// inbound queues are unbounded and whose parsers panic on short input. Weir needs
// one stream and one kind of request, so a connection is three goroutines: one
// reads, one writes, and one sends keepalives.
package transport

import (
	"errors"
	"io"
	"net"
	"syscall"
	"time"
)

// These constants are the routes that a stage serves.
const (
	RouteRecords = "weir.v1.records"
	RouteSettle  = "weir.v1.settle"
)

// docs/protocol.md states these limits.
const (
	// MaxMessageBytes bounds a message after reassembly.
	MaxMessageBytes = 80 << 20
	// MaxConnections is the maximum number of workers connected to one stage.
	MaxConnections = 1024

	maxSetupBytes      = 16 << 10
	maxHandshakes      = 256
	maxPartialMessages = 16 // maxPartialMessages limits the messages that are in reassembly at the same time.
	maxQueuedResponses = 4096
	fragmentSize       = 1 << 20 // Keepalives can be interleaved with fragments.
	bufferSize         = 64 << 10
)

const (
	keepaliveInterval = 250 * time.Millisecond
	// maxRenewalAge is the maximum age, excluding the round-trip time, of the last echoed
	// keepalive at which a worker may start a call or a write.
	maxRenewalAge = time.Second
	// WriteWindow is how long after the stage's last keepalive response, excluding the
	// round-trip time, a worker's write may still be in flight to Kafka.
	WriteWindow = maxRenewalAge + 250*time.Millisecond
	// IdleTimeout is the stage's read timeout, after which it closes the connection and
	// reassigns the worker's records. It is also the write timeout of both sides.
	IdleTimeout = 10 * time.Second
	// LeaseDuration is how long a worker may process a connection's records after it sent a
	// keepalive that the stage echoed. It is shorter than IdleTimeout, so the worker stops
	// before its records are reassigned.
	LeaseDuration = 8 * time.Second

	handshakeTimeout = 5 * time.Second
	// closeTimeout is how long a closing connection stays open for the peer to read the
	// ERROR frame.
	closeTimeout = 250 * time.Millisecond
)

// A RejectedError reports that the stage rejected the worker's configuration, such as a
// wrong token or a conflicting sink.
type RejectedError struct{ Reason string }

func (r *RejectedError) Error() string { return r.Reason }

// IsConnectionClosed reports whether err means that the socket was closed or reset
// without an ERROR frame.
func IsConnectionClosed(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
