// Package inprocess connects a stage and a worker that run in one process. The connection
// is in memory, so no other process can reach it.
package inprocess

import (
	"context"
	"net"
	"os"
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/metrics"
)

// A Link is what the stage and the worker share. It is the stage's net.Listener.
type Link struct {
	// Registry is served on the stage's admin address. KafkaHook is registered with it.
	Registry  *prometheus.Registry
	KafkaHook kgo.Hook

	connections chan net.Conn
	closed      chan struct{}
	closeOnce   sync.Once
}

type linkKey struct{}

// WithLink returns a context with a new Link. A stage and a worker that run with the
// context use the Link, which keeps it out of their public Config types.
func WithLink(ctx context.Context) context.Context {
	registry := prometheus.NewRegistry()
	return context.WithValue(ctx, linkKey{}, &Link{
		Registry: registry, KafkaHook: metrics.NewKafkaHook(registry), connections: make(chan net.Conn), closed: make(chan struct{}),
	})
}

// GetLink returns the Link of ctx, or nil.
func GetLink(ctx context.Context) *Link {
	link, _ := ctx.Value(linkKey{}).(*Link)
	return link
}

// Dial blocks until the stage accepts the connection. It has the signature of net.Dialer.DialContext.
func (l *Link) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.connections <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Accept implements net.Listener.
func (l *Link) Accept() (net.Conn, error) {
	select {
	case connection := <-l.connections:
		return connection, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (l *Link) Close() error {
	l.closeOnce.Do(func() { close(l.closed) })
	return nil
}

// Addr implements net.Listener. The process id takes the place of the port, by which a stage is named.
func (*Link) Addr() net.Addr {
	return &net.UnixAddr{Net: "pipe", Name: "in-process:" + strconv.Itoa(os.Getpid())}
}
