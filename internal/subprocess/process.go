package subprocess

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// stderrReadTimeout bounds the wait for a descendant that left the process group
	// with stderr still open.
	stderrReadTimeout = 250 * time.Millisecond
)

// A Command specifies a process to start.
type Command struct {
	// Line is a shell command.
	Line string
	// Env is the complete environment; nothing is inherited.
	Env []string
	// Terminal makes stdout a raw terminal, on which most programs are line-buffered.
	Terminal bool
}

// An Exit describes how a process terminated.
type Exit struct {
	// Code is the exit status, or -1 after a signal.
	Code int
	// Status is the text form, such as "exit status 3" or "signal: killed".
	Status string
	// Stderr is the last StderrTailSize bytes of standard error.
	Stderr []byte
}

// A Process is a running Command and all its descendants. Its methods are safe
// for concurrent use.
type Process struct {
	// Stdin and Stdout are closed by Stop, which unblocks pending reads and writes.
	Stdin  io.WriteCloser
	Stdout io.ReadCloser

	groupID     int
	exited      chan struct{}
	stopped     chan struct{}
	stdinClosed atomic.Bool
	stopOnce    func() Exit
}

func startProcess(command Command, onStop func(*Process)) (_ *Process, err error) {
	var parentFiles, childFiles [3]*os.File // Both arrays are in the order stdin, stdout, stderr.
	defer func() {
		closeFiles(childFiles[:]...)
		if err != nil {
			closeFiles(parentFiles[:]...)
		}
	}()
	openStdout := os.Pipe
	if command.Terminal {
		openStdout = openTerminal
	}
	if childFiles[0], parentFiles[0], err = os.Pipe(); err != nil {
		return nil, err
	}
	if parentFiles[1], childFiles[1], err = openStdout(); err != nil {
		return nil, err
	}
	if parentFiles[2], childFiles[2], err = os.Pipe(); err != nil {
		return nil, err
	}
	cmd := newShellCommand(command.Line)
	cmd.Env = append([]string{}, command.Env...) // A nil Env would inherit this process's environment.
	cmd.Stdin, cmd.Stdout, cmd.Stderr = childFiles[0], childFiles[1], childFiles[2]
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err = cmd.Start(); err != nil {
		return nil, err
	}

	p := &Process{Stdin: parentFiles[0], Stdout: parentFiles[1], groupID: cmd.Process.Pid, exited: make(chan struct{}), stopped: make(chan struct{})}
	killGroup := sync.OnceFunc(func() { _ = syscall.Kill(-p.groupID, syscall.SIGKILL) })
	stderr := make(chan []byte, 1)
	go func() { stderr <- readTail(parentFiles[2]) }()
	go func() {
		// After exit status 0, a descendant may still be writing the reply.
		if cmd.Wait() != nil {
			killGroup()
		}
		close(p.exited)
	}()
	p.stopOnce = sync.OnceValue(func() Exit {
		// Kill before closing stdin, or the process could handle a truncated record as
		// complete.
		killGroup()
		_ = cmd.Process.Kill() // The shell process may have left its process group.
		<-p.exited
		reapOrphans(p.groupID)
		closeTimer := time.AfterFunc(stderrReadTimeout, func() { closeFiles(parentFiles[2]) })
		exit := Exit{Code: cmd.ProcessState.ExitCode(), Status: cmd.ProcessState.String(), Stderr: <-stderr}
		closeTimer.Stop()
		closeFiles(parentFiles[:]...)
		onStop(p)
		close(p.stopped)
		return exit
	})
	return p, nil
}

// Exited returns a channel that is closed when the shell process has exited.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Stopped returns a channel that is closed when Stop has finished.
func (p *Process) Stopped() <-chan struct{} { return p.stopped }

// WaitForExit blocks until the shell process exits or timeout elapses.
func (p *Process) WaitForExit(timeout time.Duration) {
	select {
	case <-p.exited:
	case <-time.After(timeout):
	}
}

// CloseStdin signals EOF to the process. Supervisor.Close then waits up to
// gracefulExitTimeout for it to flush its files and exit.
func (p *Process) CloseStdin() {
	p.stdinClosed.Store(true)
	_ = p.Stdin.Close()
}

// Stop kills and reaps the remaining members of the process group, and closes the pipes.
// Every call returns the same Exit.
func (p *Process) Stop() Exit { return p.stopOnce() }

// reapOrphans reaps the members of groupID that were reparented to this process, which
// happens when it is PID 1 in a container. Otherwise it returns immediately.
func reapOrphans(groupID int) {
	for {
		if _, err := syscall.Wait4(-groupID, nil, 0, nil); err != nil && !errors.Is(err, syscall.EINTR) {
			return
		}
	}
}

// StderrTailSize is the maximum length of Exit.Stderr.
const StderrTailSize = 1024

// readTail reads r until EOF, and returns the last StderrTailSize bytes.
func readTail(r io.Reader) []byte {
	buffer, length := make([]byte, 8*StderrTailSize), 0
	for {
		n, err := r.Read(buffer[length:])
		if length += n; length > StderrTailSize {
			length = copy(buffer, buffer[length-StderrTailSize:length])
		}
		if err != nil {
			return buffer[:length]
		}
	}
}

func closeFiles(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // Close is safe if file is nil or already closed.
	}
}
