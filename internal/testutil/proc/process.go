package proc

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Spec describes a process to start.
type Spec struct {
	// Name identifies the process in errors.
	Name string
	// Path is the executable. If it is empty, Builder.Start builds it from the directory Package.
	Path, Package string
	Args          []string
	// Env is appended to the parent's environment, from which WEIR_ variables are removed.
	Env   []string
	Stdin io.Reader
	// OnLog, if set, is called for each stderr line in order. While it blocks, stderr is not read.
	OnLog func(Entry)
}

// A Process is a running or exited child. Close it when done. It has its own process group, so
// Ctrl-C reaches only the parent. On Linux it is killed when the parent exits. It is safe for
// concurrent use.
type Process struct {
	Name string

	cmd   *exec.Cmd
	onLog func(Entry)
	done  chan struct{}

	mu           sync.Mutex
	stdout       bytes.Buffer
	partialLine  []byte // The stderr bytes after the last newline.
	entries      []Entry
	droppedCount int           // The number of entries dropped to bound memory.
	entryAdded   chan struct{} // Closed and replaced at each entry.
	hasDataRace  bool
}

// Start runs a process.
func Start(spec Spec) (*Process, error) {
	cmd := exec.Command(spec.Path, spec.Args...)
	p := &Process{Name: spec.Name, cmd: cmd, onLog: spec.OnLog, done: make(chan struct{}), entryAdded: make(chan struct{})}
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "WEIR_") })
	cmd.Env = append(append(cmd.Env, "GORACE=atexit_sleep_ms=0"), spec.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = spec.Stdin, writerFunc(p.writeStdout), writerFunc(p.writeStderr)
	cmd.SysProcAttr = newSysProcAttr()
	cmd.WaitDelay = 2 * time.Second // A descendant process may keep the pipes open.

	started := make(chan error)
	go func() {
		runtime.LockOSThread() // Linux sends Pdeathsig when the thread that started the child exits.
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // The exit status is read from ProcessState.
			if len(p.partialLine) > 0 {
				p.writeStderr([]byte("\n"))
			}
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", spec.Name, err)
	}
	return p, nil
}

type writerFunc func([]byte)

func (f writerFunc) Write(b []byte) (int, error) {
	f(b)
	return len(b), nil
}

func (p *Process) writeStdout(b []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stdout.Write(b)
}

// Stdout returns what the process has printed so far.
func (p *Process) Stdout() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stdout.String()
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // It fails only if the child has exited.
}

// Suspend sends SIGSTOP, and waits until the process has stopped. Under CPU contention, its other
// threads keep running until the signalled thread is scheduled.
func (p *Process) Suspend() error {
	p.Signal(syscall.SIGSTOP)
	_, err := syscall.Wait4(p.PID(), nil, syscall.WUNTRACED, nil)
	return err
}

// Done is closed once the process has ended and its output has been read.
func (p *Process) Done() <-chan struct{} { return p.done }

// HasExited reports whether Done is closed.
func (p *Process) HasExited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait returns the exit status, which is -1 if a signal ended the process.
func (p *Process) Wait(ctx context.Context) (int, error) {
	select {
	case <-p.done:
		return p.cmd.ProcessState.ExitCode(), nil
	case <-ctx.Done():
		return 0, fmt.Errorf("%s is still running: %w", p.Name, ctx.Err())
	}
}

// Terminate sends SIGTERM, and returns an error unless the process exits with 0.
func (p *Process) Terminate(ctx context.Context) error {
	p.Signal(syscall.SIGTERM)
	code, err := p.Wait(ctx)
	if err == nil && code != 0 {
		err = fmt.Errorf("%s terminated with %s", p.Name, p.cmd.ProcessState)
	}
	return err
}

// Close sends SIGKILL, and waits for the process to exit. It is idempotent.
func (p *Process) Close() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// WaitForCPUTime waits for the process to end, and returns the processor time that it used.
func (p *Process) WaitForCPUTime() time.Duration {
	<-p.done
	return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
}
