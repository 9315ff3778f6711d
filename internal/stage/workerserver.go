package stage

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/stage/consumer"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/internal/transport"
	"github.com/weirbridge/weir/internal/wire/weirpb"
)

// A workerServer accepts worker connections, and holds what they share.
type workerServer struct {
	config     *Config
	dispatcher *dispatcher
	lease      *consumer.Lease
	output     *output
	step       *stepRunner // step is nil if the stage has no step.
	sampledLog *zap.Logger

	callDurations status.Histogram // callDurations is guarded by the dispatcher's lock.
}

// serve accepts workers until ctx ends. tlsConfig may be nil, and token empty.
func (s *workerServer) serve(ctx context.Context, listener net.Listener, tlsConfig *tls.Config, token string) {
	server := transport.Server{TLS: tlsConfig, Token: token, Accept: s.accept, MayRenew: s.mayRenewLease, OnReject: s.logRejectedConnection}
	server.Serve(ctx, listener)
}

func (s *workerServer) accept(peer *transport.Peer) transport.Responder {
	d := s.dispatcher
	conn := &workerConn{server: s, dispatcher: d, log: s.config.Log, peer: peer}
	d.Update(func() {
		conn.worker, conn.connectedAt = d.scheduler.Connect(), d.now
		conn.worker.Name = peer.Address().String()
		d.connections[conn.worker] = conn
	})
	return conn
}

func (s *workerServer) logRejectedConnection(address net.Addr, cause error) {
	if !transport.IsConnectionClosed(cause) { // An immediate close is usually a TCP health probe.
		s.sampledLog.Warn("rejected a connection", zap.Stringer("from", address), zap.String("cause", text.Sanitize(cause.Error(), 300)))
	}
}

// mayRenewLease reports whether the worker on peer may keep writing. See
// consumer.Lease.NeedsTakeoverFence.
func (s *workerServer) mayRenewLease(peer *transport.Peer) bool {
	if !s.lease.NeedsTakeoverFence() || s.config.Sink != "" || s.lease.IsFresh() {
		return true
	}
	hasRecords := false
	s.dispatcher.View(func() {
		for worker, conn := range s.dispatcher.connections {
			hasRecords = hasRecords || conn.peer == peer && worker.HasRecords()
		}
	})
	return !hasRecords
}

// validateSinkLocked returns an error unless results have exactly one destination.
func (s *workerServer) validateSinkLocked(conn *workerConn, subscription *weirpb.Subscribe) error {
	workerHandlesResults := subscription.Sink != "" || subscription.DiscardResults
	switch {
	case s.config.Sink != "" && workerHandlesResults:
		return fmt.Errorf("the stage writes the results, to %s; start the worker without --sink or --discard-results", s.config.Sink)
	case s.config.Sink == "" && !workerHandlesResults:
		return errors.New("results have no destination; give --sink to the worker or to the stage, or --discard-results to the worker")
	case subscription.Sink != "":
		routes, err := sink.ParseRoutes(subscription.Sink)
		if err := cmp.Or(err, routes.CheckSinks(s.config.Topics)); err != nil {
			return err
		}
		// A worker may serve the stages of several groups, so another source is not an error.
		if err := routes.CheckSources(s.config.Topics); err != nil && conn.subscription == nil {
			s.sampledLog.Warn("a worker has a sink for a topic that this stage does not consume", zap.Error(err))
		}
	}
	for _, other := range s.dispatcher.connections {
		if other != conn && other.subscription != nil && other.subscription.Sink != subscription.Sink {
			return fmt.Errorf("this worker has %s, but %s has %s; give every worker the same", formatSinkFlag(subscription), other.worker.Name, formatSinkFlag(other.subscription))
		}
	}
	return nil
}

func formatSinkFlag(subscription *weirpb.Subscribe) string {
	if subscription.Sink == "" {
		return "--discard-results"
	}
	return "--sink " + subscription.Sink
}
