package legacy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weirbridge/weir/internal/adapter/framing"
	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/pkg/worker"
)

const (
	// defaultQuietPeriod is how long a framedHandler waits for unsolicited bytes: on a new connection,
	// and after each reply until one call has had none. With a backlog there is otherwise no idle
	// time in which to detect a greeting or a second reply.
	defaultQuietPeriod = 250 * time.Millisecond
	// defaultBusyToQuietRatio limits the waits of pauseIfBusy to 1% of a slot's time.
	defaultBusyToQuietRatio = 100
)

var (
	errGreeting   = errors.New("bytes arrived before any request; the service sends a greeting, which can't be told from a reply, or allows fewer connections than --concurrency")
	errExtraBytes = errors.New("more bytes followed the reply; --framing must describe exactly one reply for each request")
)

// An endpoint opens streams to a TCP service or a program.
type endpoint interface {
	// openStream returns an Unavailable error if it fails.
	openStream(ctx context.Context) (io.ReadWriteCloser, error)
	// classifyError returns the error of a call that failed with err. stream has been closed.
	classifyError(ctx context.Context, stream io.ReadWriteCloser, err error) error
	// mayRefuseStreams reports whether a peer at its limit may accept a new stream, and then
	// refuse it with a message or by closing it.
	mayRefuseStreams() bool
	// shutDownStream ends an idle stream when the handler is closed.
	shutDownStream(stream io.ReadWriteCloser, session *framing.Session)
	// describeRequest returns the line that processor2 try shows.
	describeRequest() string
}

// A framedHandler sends one frame for each record on a stream of the slot's own, and reads one frame back.
type framedHandler struct {
	Handler     // Handler is a pool of framedSlots.
	endpoint    endpoint
	protocol    *frameProtocol
	redactor    *strings.Replacer // redactor is nil if the endpoint has no credentials.
	quietPeriod time.Duration
	// busyToQuietRatio is the time that a stream is used without a pause, divided by the pause.
	busyToQuietRatio int
	// isVerified is true if a call has waited for quietPeriod, and none has seen unsolicited bytes since.
	isVerified atomic.Bool
	// isSingleUse is true if the peer ended the stream, or sent a second frame, during that
	// quietPeriod. A request on a reused stream would race with it.
	isSingleUse atomic.Bool
}

func newFramedHandler(endpoint endpoint, protocol *frameProtocol, redactor *strings.Replacer) (Handler, error) {
	h := &framedHandler{endpoint: endpoint, protocol: protocol, redactor: redactor, quietPeriod: defaultQuietPeriod, busyToQuietRatio: defaultBusyToQuietRatio}
	pool, err := worker.PerSlot(func() (worker.Handler, error) { return &framedSlot{handler: h}, nil })
	h.Handler, _ = pool.(Handler)
	return h, err
}

// A framedSlot is used by one call at a time.
type framedSlot struct {
	handler *framedHandler
	stream  io.ReadWriteCloser
	session *framing.Session // session is nil before the first call and after closeSession.
	// busyStartTime is the start of the latest series of calls with no pause between them.
	busyStartTime, lastReplyTime time.Time
	// hasCommitAcknowledgement is true if session has received an HL7 acknowledgement with the code CA.
	hasCommitAcknowledgement bool
}

func (s *framedSlot) Close() error {
	if s.session != nil {
		s.handler.endpoint.shutDownStream(s.stream, s.session)
	}
	return nil
}

func (s *framedSlot) closeSession() {
	if s.session != nil {
		s.session.Close()
		s.session, s.hasCommitAcknowledgement = nil, false
	}
}

func (s *framedSlot) Handle(ctx context.Context, record worker.Record) ([]worker.Result, error) {
	h, exchange := s.handler, middleware.GetExchange(ctx)
	request, err := h.protocol.newRequest(record.Value)
	if err != nil {
		return nil, worker.Reject(err)
	}
	if exchange.IsTraced() {
		if err := exchange.TraceRequest(request.payload, h.endpoint.describeRequest()); err != nil {
			return nil, err
		}
	}
	isVerifying := !h.isVerified.Load()
	if err := s.prepareSession(ctx, isVerifying); err != nil {
		return nil, err
	}
	reply, err := s.roundTrip(ctx, request, isVerifying)
	if err != nil {
		s.closeSession()
		return nil, h.endpoint.classifyError(ctx, s.stream, err)
	}
	if h.isSingleUse.Load() {
		s.closeSession()
	}
	exchange.SetReply(reply.payload)
	if exchange != nil {
		exchange.IsFramed, exchange.Redactor = true, h.redactor
	}
	if err := h.protocol.classifyReply(reply); err != nil {
		return nil, err
	}
	return newResults(record, reply.payload), nil
}

// prepareSession ensures that s.session is open, and has no unsolicited bytes.
func (s *framedSlot) prepareSession(ctx context.Context, isVerifying bool) (err error) {
	if s.session != nil {
		if isIdle := s.session.IsIdle(); !s.hasUnsolicitedBytes() && isIdle {
			return nil
		}
		s.closeSession()
	}
	if s.stream, err = s.handler.endpoint.openStream(ctx); err != nil {
		return err
	}
	s.session = framing.NewSession(s.stream, s.handler.protocol.format.SplitFrame, 0, s.handler.protocol.maxReply)
	if !isVerifying && (!s.handler.endpoint.mayRefuseStreams() || s.handler.isSingleUse.Load()) {
		return nil
	}
	isIdle := s.session.StaysIdle(ctx, limitQuietPeriod(ctx, s.handler.quietPeriod))
	switch {
	case s.session.CountPendingBytes() > 0:
		err = errGreeting
	case !isIdle:
		_, err = s.session.Receive(ctx) // The stream has ended.
	default:
		return nil
	}
	s.closeSession()
	// The error is flattened, since no request was sent and so no other class applies.
	return worker.Unavailable(errors.New(s.handler.endpoint.classifyError(ctx, s.stream, err).Error()))
}

// limitQuietPeriod shortens duration so that it can't cause a short timeout to expire.
func limitQuietPeriod(ctx context.Context, duration time.Duration) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(duration, time.Until(deadline)/4)
	}
	return duration
}

// hasUnsolicitedBytes reports whether bytes are pending that could be mistaken for a reply.
func (s *framedSlot) hasUnsolicitedBytes() bool {
	if s.handler.protocol.isHL7 || s.session.CountPendingBytes() == 0 {
		return false // MLLP allows a line ending between frames.
	}
	s.handler.isVerified.Store(false)
	return true
}

func (s *framedSlot) roundTrip(ctx context.Context, request frameRequest, isVerifying bool) (frameReply, error) {
	h, startTime := s.handler, time.Now()
	if err := s.session.Send(ctx, request.frame); err != nil {
		return frameReply{}, fmt.Errorf("the request was not read: %w", err)
	}
	reply, err := s.receiveReply(ctx, request)
	switch pendingCount := s.session.CountPendingBytes(); {
	case errors.Is(err, framing.ErrTooLong):
		return frameReply{}, fmt.Errorf("%w, or else check --framing", replyTooLongError(h.protocol.maxReply))
	case err != nil && pendingCount > 0 && (errors.Is(err, io.EOF) || ctx.Err() != nil):
		return frameReply{}, fmt.Errorf("the reply's frame is incomplete after %d bytes; check --framing: %w", pendingCount, err)
	case err != nil:
		return frameReply{}, err
	}
	if err := h.protocol.checkID(request, reply); err != nil {
		return frameReply{}, err
	}
	if isVerifying {
		h.isSingleUse.Store(!s.session.StaysIdle(ctx, limitQuietPeriod(ctx, s.handler.quietPeriod)))
	} else if request.id == "" {
		s.pauseIfBusy(ctx, startTime)
	}
	if request.id == "" && s.hasUnsolicitedBytes() {
		return frameReply{}, errExtraBytes
	}
	if isVerifying {
		h.isVerified.Store(true)
	}
	return reply, nil
}

// receiveReply returns the next frame. In HL7's enhanced mode, it skips the application
// acknowledgements of earlier messages, which follow their commit acknowledgements at any time.
func (s *framedSlot) receiveReply(ctx context.Context, request frameRequest) (reply frameReply, err error) {
	for {
		reply.payload, err = s.session.Receive(ctx)
		if err != nil || !s.handler.protocol.isHL7 {
			return reply, err
		}
		reply.acknowledgement = framing.ParseAcknowledgement(reply.payload)
		acknowledgement := reply.acknowledgement
		isForAnotherMessage := acknowledgement.ControlID != "" && acknowledgement.ControlID != request.id
		if !s.hasCommitAcknowledgement || !isForAnotherMessage || !strings.HasPrefix(acknowledgement.Code, "A") {
			s.hasCommitAcknowledgement = s.hasCommitAcknowledgement || acknowledgement.Code == "CA"
			return reply, nil
		}
	}
}

// pauseIfBusy periodically waits for unsolicited bytes on a stream that is never idle. Otherwise one
// extra frame during a call would pair every later record with its predecessor's reply.
func (s *framedSlot) pauseIfBusy(ctx context.Context, callStartTime time.Time) {
	pause := max(s.handler.quietPeriod, 2*time.Since(callStartTime))
	if callStartTime.Sub(s.lastReplyTime) >= pause {
		s.busyStartTime = callStartTime
	} else if time.Since(s.busyStartTime) > time.Duration(s.handler.busyToQuietRatio)*pause {
		s.session.StaysIdle(ctx, limitQuietPeriod(ctx, pause))
		s.busyStartTime = time.Now()
	}
	s.lastReplyTime = time.Now()
}
