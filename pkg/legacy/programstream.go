package legacy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/weirbridge/weir/internal/adapter/framing"
	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/subprocess"
	"github.com/weirbridge/weir/pkg/worker"
)

// exitTimeout is how long to wait for the exit status of a program that closed stdout.
const exitTimeout = 2 * time.Second

// pipeBytes is the default capacity of a pipe on Linux.
const pipeBytes = 64 << 10

var (
	errProcessExited = errors.New("the program exited without replying")
	errBanner        = errors.New("the program's first line is not the reply to the sentinel: filter out its banner in --exec, or check --exec-sentinel")

	errEscapeSequence = errors.New("the reply has terminal escape sequences, which --exec-terminal causes; turn off the program's colours (jq -M, --color=never), or use --exec-mode batch")
)

// A streamProgram runs one persistent process per slot.
type streamProgram struct {
	worker.Handler // Handler is a pool of streamSlots or framedSlots.
	program        *program
}

func newStreamProgram(p *program) (Handler, error) {
	if p.config.Terminal {
		p.env = append(p.env, "TERM=dumb", "NO_COLOR=1")
	}
	s := &streamProgram{program: p}
	if p.config.Framing != "" {
		protocol, err := newFrameProtocol(p.config.Framing, p.config.ReplyID, p.config.MaxReply)
		if err == nil {
			s.Handler, err = newFramedHandler(programEndpoint{p}, protocol, p.redactor)
		}
		return s, err
	}
	var err error
	if p.config.takesStreamBatches() {
		s.Handler, err = worker.PerSlot(func() (worker.Handler, error) { return streamBatchSlot{&streamSlot{program: p}}, nil })
		return streamBatchProgram{s}, err
	}
	s.Handler, err = worker.PerSlot(func() (worker.Handler, error) { return &streamSlot{program: p}, nil })
	return s, err
}

func (s *streamProgram) Close() error {
	return errors.Join(s.Handler.(io.Closer).Close(), s.program.Close())
}

// A streamSlot is used by one call at a time.
type streamSlot struct {
	program *program
	process *subprocess.Process
	session *framing.Session // session is nil before the first call and after stopSession.
	// unreadLines is what readLine has not returned of the last frame from session.
	unreadLines []byte
}

func (s *streamSlot) Close() error {
	if s.session != nil {
		s.process.CloseStdin()
	}
	return nil
}

func (s *streamSlot) Handle(ctx context.Context, record worker.Record) ([]worker.Result, error) {
	request, err := s.program.config.newLineRequest(&record)
	if err != nil {
		return nil, err
	}
	exchange := middleware.GetExchange(ctx)
	if err := s.prepareCall(ctx, exchange, record.Value); err != nil {
		return nil, err
	}
	if err := sendLines(ctx, s.session, request.appendTo(make([]byte, 0, request.getMaxSize()))); err != nil {
		return nil, s.failCall(err)
	}
	results, err := s.readResults(ctx, &request)
	if err != nil {
		return nil, s.failCall(err)
	}
	exchange.SetReply(results[0].Value)
	return results, nil
}

// prepareCall traces requestBody, and ensures that s.session is open and idle.
func (s *streamSlot) prepareCall(ctx context.Context, exchange *middleware.Exchange, requestBody []byte) error {
	exchange.SetRedactor(s.program.redactor)
	if err := exchange.TraceRequest(requestBody); err != nil {
		return err
	}
	if s.session != nil && !s.isIdle() {
		s.stopSession()
	}
	if s.session == nil {
		return s.startSession(ctx)
	}
	return nil
}

func (s *streamSlot) readResults(ctx context.Context, request *lineRequest) ([]worker.Result, error) {
	results, err := request.readReply(func() ([]byte, error) { return s.readLine(ctx) })
	if err == nil && s.program.config.Terminal && hasAddedEscapeSequence(request.record, results) {
		return nil, errEscapeSequence
	}
	return results, err
}

// failCall stops the process, and returns the classified error of a call that failed with err.
func (s *streamSlot) failCall(err error) error {
	exit := s.stopSession()
	if errors.Is(err, errProcessExited) {
		return s.program.classifyExit(fmt.Errorf("%w: %s", err, exit.Status), exit)
	}
	return worker.OutcomeUnknown(s.program.appendStderr(err, exit))
}

// hasAddedEscapeSequence detects a program that ignores TERM=dumb and NO_COLOR,
// and colours its output because stdout is a terminal.
func hasAddedEscapeSequence(record *worker.Record, results []worker.Result) bool {
	introducer := []byte("\x1b[")
	return bytes.Contains(results[0].Value, introducer) && !bytes.Contains(record.Value, introducer)
}

// startSession starts a process. If a sentinel is configured, it checks that the process
// replies and prints no banner before any record is sent. A failure of that check is
// worker.Unavailable, so it counts no attempt.
func (s *streamSlot) startSession(ctx context.Context) error {
	process, err := s.program.startProcess(nil)
	if err != nil {
		return err
	}
	bufferBytes := 0
	if s.program.config.takesStreamBatches() {
		bufferBytes = pipeBytes
	}
	s.process, s.session = process, framing.NewSession(processStream{process}, new(lineSplitter).splitLines, bufferBytes, s.program.config.MaxReply)
	probe := s.program.config.newSentinel()
	if probe.line == "" {
		return nil
	}
	var line []byte
	if err = sendLines(ctx, s.session, []byte(probe.line+"\n")); err == nil {
		line, err = s.readLine(ctx)
	}
	if err == nil && !probe.matchesReply(line) {
		err = errBanner
	}
	if err == nil {
		return nil
	}
	exit := s.stopSession()
	if errors.Is(err, errProcessExited) {
		err = fmt.Errorf("%w: %s", err, exit.Status)
	}
	return worker.Unavailable(s.program.appendStderr(fmt.Errorf("sentinel check failed: %w", err), exit))
}

func (s *streamSlot) stopSession() subprocess.Exit {
	s.session.Close()
	s.session, s.unreadLines = nil, nil
	return s.process.Stop()
}

// A lineSplitter remembers how much of an incomplete line it has searched, so that a long
// line that arrives in small reads takes linear time.
type lineSplitter struct{ searchedBytes int }

// splitLines is a framing.SplitFunc whose payload is all complete lines, with their endings,
// so that the replies of one read reach the slot together.
func (s *lineSplitter) splitLines(data []byte, maxBytes int) (size int, _ []byte, _ error) {
	if len(data) <= maxBytes && bytes.IndexByte(data[s.searchedBytes:], '\n') < 0 {
		s.searchedBytes = len(data)
		return 0, nil, nil
	}
	for s.searchedBytes = 0; ; {
		lineSize, _, err := framing.Line{}.SplitFrame(data[size:], maxBytes)
		if lineSize == 0 && size == 0 {
			return 0, nil, err
		} else if lineSize == 0 {
			return size, data[:size], nil // The next call repeats any error.
		}
		size += lineSize
	}
}

// isIdle reports whether the process is running and has printed no line since its last
// reply.
func (s *streamSlot) isIdle() bool {
	select {
	case <-s.process.Exited():
		return false
	default:
		return len(s.unreadLines) == 0 && s.session.IsIdle()
	}
}

func sendLines(ctx context.Context, session *framing.Session, lines []byte) error {
	if err := session.Send(ctx, lines); err != nil {
		return fmt.Errorf("the program didn't read the whole line: %w", err)
	}
	return nil
}

// readLine returns the process's next line, with its ending.
func (s *streamSlot) readLine(ctx context.Context) (line []byte, err error) {
	if len(s.unreadLines) == 0 {
		s.unreadLines, err = s.session.Receive(ctx)
	}
	switch {
	case err == nil:
		size := bytes.IndexByte(s.unreadLines, '\n') + 1
		line, s.unreadLines = s.unreadLines[:size], s.unreadLines[size:]
		return line, nil
	case errors.Is(err, framing.ErrTooLong):
		return nil, replyTooLongError(s.program.config.MaxReply)
	case ctx.Err() != nil:
		return nil, fmt.Errorf("no complete reply: the program is slow, omitted a line, or doesn't flush its output (see --exec-terminal and --exec-mode batch): %w", ctx.Err())
	}
	return nil, errProcessExited
}

// A processStream is a process's stdin and stdout.
type processStream struct{ *subprocess.Process }

func (p processStream) Write(data []byte) (int, error) { return p.Stdin.Write(data) }

// Read returns io.EOF for any error, once the exit status is available or exitTimeout has elapsed.
func (p processStream) Read(buffer []byte) (int, error) {
	count, err := p.Stdout.Read(buffer)
	if err != nil {
		p.WaitForExit(exitTimeout)
		return count, io.EOF
	}
	return count, nil
}

func (p processStream) Close() error {
	p.Stop()
	return nil
}

// A programEndpoint is the endpoint for Stream mode with ProgramConfig.Framing.
type programEndpoint struct{ *program }

func (p programEndpoint) describeRequest() string { return "stdin, framed as " + p.config.Framing }

func (p programEndpoint) openStream(context.Context) (io.ReadWriteCloser, error) {
	process, err := p.startProcess(nil)
	return processStream{process}, err
}

func (programEndpoint) mayRefuseStreams() bool { return false }

// shutDownStream leaves the process to the supervisor, which stops it after a delay in which it can flush its files.
func (programEndpoint) shutDownStream(stream io.ReadWriteCloser, _ *framing.Session) {
	stream.(processStream).CloseStdin()
}

func (p programEndpoint) classifyError(ctx context.Context, stream io.ReadWriteCloser, err error) error {
	exit := stream.(processStream).Stop()
	switch {
	case errors.Is(err, io.EOF):
		return p.classifyExit(fmt.Errorf("%w: %s", errProcessExited, exit.Status), exit)
	case ctx.Err() != nil:
		err = fmt.Errorf("no complete reply: the program is slow, or doesn't flush its output (see --exec-terminal): %w", err)
	}
	return worker.OutcomeUnknown(p.appendStderr(err, exit))
}
