package worker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/internal/transport"
)

const (
	lookupInterval    = 2 * time.Second
	minReconnectDelay = 50 * time.Millisecond
	maxReconnectDelay = 500 * time.Millisecond
)

// A stageNetwork resolves and connects to stages. Tests substitute one in memory.
type stageNetwork struct {
	lookupHost func(ctx context.Context, host string) ([]string, error)
	// connect dials address. serverName is the host that a TLS certificate must name.
	connect func(ctx context.Context, address, serverName string) (*transport.Client, error)
}

func newTCPNetwork(config Config) stageNetwork {
	return stageNetwork{
		lookupHost: net.DefaultResolver.LookupHost,
		connect: func(ctx context.Context, address, serverName string) (*transport.Client, error) {
			tlsConfig, err := loadClientTLS(config) // Reload for each connection, because the CA file may have changed.
			if err != nil {
				return nil, err
			}
			if tlsConfig != nil {
				tlsConfig.ServerName = serverName
			}
			return transport.Dial(ctx, address, tlsConfig, config.Token)
		},
	}
}

// A dialer maintains a connection to every address that one --stage resolves to.
type dialer struct {
	stage           string // stage is the --stage value, as HOST:PORT.
	network         stageNetwork
	log             *zap.Logger
	serveConnection func(client *transport.Client, address string, onAccepted func()) error
	// everAccepted is shared by all dialers, and is set once any stage accepts the worker.
	// Until then, a rejection is passed to cancel, which stops the worker.
	everAccepted *atomic.Bool
	cancel       context.CancelCauseFunc

	mu                sync.Mutex
	resolvedAddresses []string        // resolvedAddresses is the result of the last successful lookup.
	activeAddresses   map[string]bool // activeAddresses holds the addresses for which runReconnectLoop is running.
	connectedCount    int
	lastLoggedCause   string
}

// run returns once ctx has ended and its connections have closed.
func (d *dialer) run(ctx context.Context) {
	var reconnectLoops sync.WaitGroup
	defer reconnectLoops.Wait()
	d.activeAddresses = map[string]bool{}
	host, port, _ := net.SplitHostPort(d.stage) // Config.validate has checked d.stage.

	for ticks := time.Tick(lookupInterval); ; {
		// localhost is one stage, although it has two addresses.
		hosts, err := []string{host}, error(nil)
		if host != "localhost" {
			hosts, err = d.network.lookupHost(ctx, host)
		}
		if err != nil {
			d.logDialError(ctx, d.stage, err)
		} else {
			for _, address := range d.updateAddresses(hosts, port) {
				reconnectLoops.Go(func() { d.runReconnectLoop(ctx, address, host) })
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// updateAddresses stores the result of a lookup, and returns the addresses that have become active.
func (d *dialer) updateAddresses(hosts []string, port string) (added []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.resolvedAddresses = d.resolvedAddresses[:0]
	for _, host := range hosts {
		address := net.JoinHostPort(host, port)
		d.resolvedAddresses = append(d.resolvedAddresses, address)
		if !d.activeAddresses[address] {
			d.activeAddresses[address], added = true, append(added, address)
		}
	}
	return added
}

// removeUnresolvedAddress deactivates address, and returns true, if the last lookup omitted it.
func (d *dialer) removeUnresolvedAddress(address string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.Contains(d.resolvedAddresses, address) {
		return false
	}
	delete(d.activeAddresses, address)
	return true
}

// runReconnectLoop connects to address for as long as d.stage resolves to it. A stage that
// is removed from DNS may still be draining, so an open connection is not closed for that.
func (d *dialer) runReconnectLoop(ctx context.Context, address, serverName string) {
	for delay := minReconnectDelay; ; delay = min(2*delay, maxReconnectDelay) {
		accepted, err := d.runConnection(ctx, address, serverName)
		if rejection, ok := errors.AsType[*transport.RejectedError](err); ok && !d.everAccepted.Load() {
			d.cancel(usage.Errorf("the stage at %s refused this worker: %s", address, text.Sanitize(rejection.Reason, 0)))
			return
		}
		if accepted && ctx.Err() == nil {
			d.log.Warn("lost the stage connection; reconnecting", zap.String("stage", address), zap.String("cause", describeDialError(err)))
			delay = minReconnectDelay
			d.mu.Lock()
			d.lastLoggedCause = describeDialError(syscall.ECONNREFUSED) // ECONNREFUSED is expected while the stage restarts.
			d.mu.Unlock()
		} else {
			d.logDialError(ctx, address, err)
		}
		if d.removeUnresolvedAddress(address) || !kafka.Sleep(ctx, delay/2+rand.N(delay/2)) {
			return
		}
	}
}

// runConnection runs one connection until it ends, and reports whether the stage accepted it.
func (d *dialer) runConnection(ctx context.Context, address, serverName string) (accepted bool, err error) {
	client, err := d.network.connect(ctx, address, serverName)
	if err != nil {
		return false, err
	}
	err = d.serveConnection(client, address, func() {
		accepted = true
		d.everAccepted.Store(true)
		d.log.Info("connected", zap.String("stage", address))
		d.mu.Lock()
		defer d.mu.Unlock()
		d.connectedCount++
		d.lastLoggedCause = ""
	})
	if accepted {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.connectedCount--
	}
	return accepted, err
}

// logDialError logs err unless its cause was the last one logged. It omits ECONNREFUSED
// while another address of d.stage is connected.
func (d *dialer) logDialError(ctx context.Context, address string, err error) {
	cause := describeDialError(err)
	d.mu.Lock()
	defer d.mu.Unlock()
	if ctx.Err() != nil || cause == d.lastLoggedCause || d.connectedCount > 0 && errors.Is(err, syscall.ECONNREFUSED) {
		return
	}
	d.lastLoggedCause = cause
	d.log.Warn("cannot connect to the stage; retrying", zap.String("stage", address), zap.String("cause", cause))
}

// describeDialError formats err without the local port, which differs for each attempt.
func describeDialError(err error) string {
	if dnsError, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Sprintf("cannot look up %s; check --stage", dnsError.Name)
	}
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return "connection refused; start processor1, or check --stage"
	case transport.IsConnectionClosed(err):
		return "the peer closed the connection; if the stage is running, check that --stage is its --listen address, and that both or neither use TLS"
	}
	if opError, ok := errors.AsType[*net.OpError](err); ok {
		err = opError.Err
	}
	return text.Sanitize(err.Error(), 300)
}
