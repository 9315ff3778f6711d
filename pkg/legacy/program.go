package legacy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"go.opentelemetry.io/otel/propagation"

	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/subprocess"
	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/internal/tracing"
	"github.com/weirbridge/weir/pkg/worker"
)

// A Mode determines how many records one process handles.
type Mode string

// The modes. In Batch and Stream a record is one line and its reply is one line;
// a value with a line break inside it is rejected.
const (
	// Once starts a process for each record. It works with any program.
	Once Mode = "once"
	// Batch starts a process for each batch, and checks the output's line count.
	Batch Mode = "batch"
	// Stream runs one persistent process per slot, and replaces it after an error or
	// unexpected output. It requires EchoID, Sentinel or Framing.
	Stream Mode = "stream"
)

// DefaultMode is the default of ProgramConfig.Mode.
const DefaultMode = Once

// ProgramConfig configures a subprocess handler. Only Command is required.
type ProgramConfig struct {
	// Command is run by /bin/sh, or by bash with pipefail if it contains "|". It inherits
	// this process's environment except the WEIR_ variables. Record data is never
	// interpolated into it.
	Command string
	// Mode defaults to DefaultMode.
	Mode Mode
	// Binary passes values and results unchanged, in Once mode. Otherwise a newline is
	// appended to a value that lacks one, and then trimmed from the result.
	Binary bool
	// EchoID prefixes each line with the record's idempotency key and a tab. The program
	// must start its reply with the same prefix.
	EchoID bool
	// StreamBatch makes the Handler a worker.BatchHandler, in Stream mode with EchoID. It writes
	// all lines of a batch at once, and the program must reply to them in order.
	StreamBatch bool
	// Sentinel is a line without side effects that is sent after each record, to detect a
	// missing or extra output line immediately. "{id}" in it is replaced with a new
	// random number each time.
	Sentinel string
	// SentinelReply is a substring that occurs only in the program's reply to Sentinel.
	// Default "{id}".
	SentinelReply string
	// Framing replaces the lines of Stream mode with frames, for binary or multi-line
	// values. It and ReplyID are as in TCPConfig.
	Framing, ReplyID string
	// Terminal makes stdout a raw terminal, in Stream mode. Most programs that are
	// block-buffered on a pipe are line-buffered on a terminal.
	Terminal bool
	// MaxReply is the maximum output of one call, in bytes. More output fails the call.
	// Default DefaultMaxReply.
	MaxReply int
	// OmitRecordHeaders leaves WEIR_RECORD_HEADERS out of the environment.
	OmitRecordHeaders bool
}

// Program returns a handler that writes each record's value to a program's stdin, and
// returns its stdout as the result. Exit status 65 rejects the record; 75, 126 and 127
// mean unavailable; any other nonzero status is a failure. No process is started until
// the first call.
func Program(config ProgramConfig) (Handler, error) {
	if err := config.applyDefaultsAndValidate(); err != nil {
		return nil, err
	}
	p := &program{config: config, env: filterInheritedEnv(os.Environ())}
	p.secrets.addEnvironment(p.env)
	p.redactor = p.secrets.newRedactor()
	switch config.Mode {
	case Batch:
		return &batchProgram{program: p}, nil
	case Stream:
		return newStreamProgram(p)
	default:
		return p, nil
	}
}

func (c *ProgramConfig) applyDefaultsAndValidate() error {
	c.Mode = cmp.Or(c.Mode, DefaultMode)
	c.MaxReply = cmp.Or(c.MaxReply, DefaultMaxReply)
	if c.Framing == "line" && c.ReplyID == "" {
		c.Framing = ""
	}
	checksLines := c.EchoID || c.Sentinel != ""
	switch {
	case strings.TrimSpace(c.Command) == "":
		return usage.Errorf("--exec needs a command")
	case c.Mode != Once && c.Mode != Batch && c.Mode != Stream:
		return usage.Errorf("--exec-mode must be once, batch or stream, not %q", c.Mode)
	case c.MaxReply < 0:
		return usage.Errorf("--max-reply must be above 0")
	case c.Framing != "" && c.Mode != Stream:
		return usage.Errorf("--framing needs --exec-mode stream")
	case c.Framing != "" && checksLines:
		return usage.Errorf("--exec-echo-id and --exec-sentinel do not apply with --framing %s; use --reply-id", c.Framing)
	case c.Framing == "" && c.ReplyID != "":
		return usage.Errorf("--reply-id needs --framing")
	case c.Binary && c.Mode != Once && c.Framing == "":
		return usage.Errorf("--binary needs --exec-mode once, or stream with --framing; %s mode is line-based", c.Mode)
	case c.Terminal && c.Mode != Stream:
		return usage.Errorf("--exec-terminal needs --exec-mode stream")
	case checksLines && c.Mode == Once:
		return usage.Errorf("--exec-echo-id and --exec-sentinel need --exec-mode stream or batch")
	case !checksLines && c.Mode == Stream && c.Framing == "":
		return usage.Errorf("--exec-mode stream needs --exec-sentinel or --exec-echo-id, or one extra output line would match every later reply to the wrong record; `processor2 try` finds flags that work")
	case c.SentinelReply != "" && c.Sentinel == "":
		return usage.Errorf("--exec-sentinel-reply needs --exec-sentinel")
	case strings.ContainsAny(c.Sentinel+c.SentinelReply, "\r\n"):
		return usage.Errorf("--exec-sentinel and --exec-sentinel-reply must each be one line")
	}
	c.SentinelReply = cmp.Or(c.SentinelReply, idPlaceholder)
	if c.Sentinel != "" && strings.Contains(c.SentinelReply, idPlaceholder) && !strings.Contains(c.Sentinel, idPlaceholder) {
		return usage.Errorf("put %s in --exec-sentinel where the program will echo it, or set its constant reply with --exec-sentinel-reply", idPlaceholder)
	}
	return nil
}

// A program is the handler for Once, and the common part of the other modes.
type program struct {
	config     ProgramConfig
	env        []string
	secrets    secretList        // secrets are the credentials in env.
	redactor   *strings.Replacer // redactor replaces secrets in stderr.
	supervisor subprocess.Supervisor
}

func (p *program) Close() error {
	p.supervisor.Close()
	return nil
}

func (p *program) Handle(ctx context.Context, record worker.Record) ([]worker.Result, error) {
	exchange := middleware.GetExchange(ctx)
	exchange.SetRedactor(p.redactor)
	if err := exchange.TraceRequest(record.Value); err != nil {
		return nil, err
	}
	input := record.Value
	addNewline := !p.config.Binary && !bytes.HasSuffix(input, newline)
	if addNewline {
		input = slices.Concat(input, newline)
	}
	output, _, err := p.runProcess(ctx, input, p.buildRecordEnv(ctx, record))
	if err != nil {
		return nil, err
	}
	if len(output) == 0 && len(input) > 0 && record.Value != nil {
		exchange.SetReply(nil)
		return nil, nil // the program is a filter, and dropped the record
	}
	if addNewline {
		output = trimLineEnd(output, record.Value)
	}
	exchange.SetReply(output)
	return newResults(record, output), nil
}

// runProcess starts a process with input on stdin, and returns its stdout if it exits
// with 0.
func (p *program) runProcess(ctx context.Context, input []byte, env []string) ([]byte, subprocess.Exit, error) {
	if err := ctx.Err(); err != nil {
		return nil, subprocess.Exit{}, err
	}
	process, err := p.startProcess(env)
	if err != nil {
		return nil, subprocess.Exit{}, err
	}
	defer context.AfterFunc(ctx, func() { process.Stop() })()
	var stdinWriter sync.WaitGroup
	defer stdinWriter.Wait()
	stdinWriter.Go(func() {
		_, _ = process.Stdin.Write(input) // a program need not read all its input
		_ = process.Stdin.Close()
	})
	output, err := readAtMost(process.Stdout, p.config.MaxReply)
	if err == nil {
		<-process.Exited()
	}
	exit := process.Stop()
	switch {
	case ctx.Err() != nil:
		// Fail even after exit status 0: the kill may have truncated a descendant's
		// output.
		return nil, exit, worker.OutcomeUnknown(p.appendStderr(fmt.Errorf("the program was killed before it finished: %w", ctx.Err()), exit))
	case err != nil:
		return nil, exit, worker.OutcomeUnknown(p.appendStderr(err, exit))
	case exit.Code != 0:
		return nil, exit, p.classifyExit(errors.New(exit.Status), exit)
	}
	return output, exit, nil
}

func (p *program) startProcess(env []string) (*subprocess.Process, error) {
	process, err := p.supervisor.Start(subprocess.Command{Line: p.config.Command, Env: slices.Concat(p.env, env), Terminal: p.config.Terminal})
	if errors.Is(err, syscall.E2BIG) && len(env) > 0 {
		return nil, worker.Reject(errors.New("the key and headers are too large for a program's environment; see --omit-record-headers, or lower --batch"))
	}
	if err != nil {
		return nil, worker.Unavailable(fmt.Errorf("can't start the program: %w", err))
	}
	return process, nil
}

// Exit statuses from sysexits.h and the shell.
const (
	exitDataError        = 65
	exitTemporaryFailure = 75
	exitNotExecutable    = 126
	exitNotFound         = 127
	exitSignalBase       = 128 // A shell adds to exitSignalBase the number of the signal that killed its child.
)

func (p *program) classifyExit(err error, exit subprocess.Exit) error {
	err = p.appendStderr(err, exit)
	switch exit.Code {
	case exitDataError:
		return worker.Reject(err)
	case exitTemporaryFailure, exitNotExecutable, exitNotFound:
		return worker.Unavailable(err)
	}
	// A program that a signal killed, or that exited 0 without a reply, has not
	// reported a failure.
	if exit.Code <= 0 || exit.Code > exitSignalBase {
		return worker.OutcomeUnknown(err)
	}
	return err
}

func (p *program) appendStderr(err error, exit subprocess.Exit) error {
	tail := string(exit.Stderr)
	if len(tail) == subprocess.StderrTailSize {
		tail = p.secrets.trimSplitSecret(tail)
	}
	if tail = strings.TrimSpace(tail); tail != "" {
		return fmt.Errorf("%w; stderr: %s", err, text.Sanitize(p.redactor.Replace(tail), 0))
	}
	return err
}

// filterInheritedEnv drops Weir's own settings, which may hold credentials.
func filterInheritedEnv(env []string) []string {
	return slices.DeleteFunc(env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "WEIR_") || (strings.HasPrefix(name, "OTEL_EXPORTER_") && strings.HasSuffix(name, "_HEADERS"))
	})
}

func (p *program) buildRecordEnv(ctx context.Context, record worker.Record) []string {
	env := []string{
		"WEIR_RECORD_TOPIC=" + record.Topic,
		"WEIR_RECORD_PARTITION=" + strconv.Itoa(int(record.Partition)),
		"WEIR_RECORD_OFFSET=" + strconv.FormatInt(record.Offset, 10),
		"WEIR_RECORD_ATTEMPT=" + strconv.Itoa(record.Attempt),
		"WEIR_IDEMPOTENCY_KEY=" + record.IdempotencyKey(),
	}
	if record.Key != nil {
		env = append(env, "WEIR_RECORD_KEY_ENCODED="+text.PercentEncode(record.Key))
		if bytes.IndexByte(record.Key, 0) < 0 {
			env = append(env, "WEIR_RECORD_KEY="+string(record.Key))
		}
	}
	if record.Value == nil {
		env = append(env, "WEIR_RECORD_TOMBSTONE=true")
	}
	if len(record.Headers) > 0 && !p.config.OmitRecordHeaders {
		env = append(env, "WEIR_RECORD_HEADERS="+encodeHeaders(record.Headers))
	}
	traceContext := propagation.MapCarrier{}
	tracing.Propagate(ctx, record.Headers, traceContext)
	for name, value := range traceContext {
		env = append(env, strings.ToUpper(strings.ReplaceAll(name, "-", "_"))+"="+value)
	}
	return env
}
