// Package subprocess runs shell commands, each in its own process group, and kills those
// groups when this process terminates, even by SIGKILL.
package subprocess

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"
)

// gracefulExitTimeout is how long Close waits for a process whose stdin was closed.
const gracefulExitTimeout = 2 * time.Second

// watchdogScript tracks the running process groups, and kills them at EOF on its stdin.
// That handles a SIGKILL or a crash, after which no Go code runs.
const watchdogScript = `
trap '' HUP INT TERM
groups=' '
while read -r change id; do
	case $change in
	started) groups="$groups$id " ;;
	ended) groups="${groups%% "$id" *} ${groups#* "$id" }" ;;
	esac
done
for id in $groups; do kill -s KILL -- "-$id"; done
`

// A Supervisor starts and stops processes. The zero value is ready to use, and it is
// safe for concurrent use.
type Supervisor struct {
	// startMu makes Close wait for a process that is running but not yet registered.
	startMu sync.RWMutex

	mu            sync.Mutex
	processes     map[*Process]struct{}
	closed        bool
	watchdog      *exec.Cmd
	watchdogStdin io.WriteCloser
}

// Start runs command. The caller must call Stop or CloseStdin on the process.
func (s *Supervisor) Start(command Command) (*Process, error) {
	s.startMu.RLock()
	defer s.startMu.RUnlock()
	if err := s.ensureWatchdog(); err != nil {
		return nil, err
	}
	p, err := startProcess(command, s.unregisterProcess)
	if err != nil {
		return nil, err
	}
	s.registerProcess(p)
	return p, nil
}

var errClosed = errors.New("the handler is closed")

func (s *Supervisor) ensureWatchdog() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	if s.watchdog != nil {
		return nil
	}
	watchdog := exec.Command(shellPath, "-c", watchdogScript)
	watchdog.Env = []string{}
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := watchdog.StdinPipe()
	if err != nil {
		return err
	}
	if err := watchdog.Start(); err != nil {
		return err
	}
	s.watchdog, s.watchdogStdin, s.processes = watchdog, input, map[*Process]struct{}{}
	return nil
}

func (s *Supervisor) registerProcess(p *Process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processes[p] = struct{}{}
	s.notifyWatchdog("started", p)
}

func (s *Supervisor) unregisterProcess(p *Process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.processes[p]; ok {
		delete(s.processes, p)
		s.notifyWatchdog("ended", p)
	}
}

// notifyWatchdog ignores errors: without the watchdog, Stop and Close still work.
func (s *Supervisor) notifyWatchdog(event string, p *Process) {
	_, _ = fmt.Fprintln(s.watchdogStdin, event, p.groupID)
}

// Close stops every process, and returns once they are reaped.
func (s *Supervisor) Close() {
	s.startMu.Lock()
	s.mu.Lock()
	processes, watchdog := slices.Collect(maps.Keys(s.processes)), s.watchdog
	s.closed, s.watchdog = true, nil
	s.mu.Unlock()
	s.startMu.Unlock()
	if watchdog == nil {
		return
	}
	var stopGroup sync.WaitGroup
	for _, p := range processes {
		stopGroup.Go(func() {
			if p.stdinClosed.Load() {
				p.WaitForExit(gracefulExitTimeout)
			}
			p.Stop()
		})
	}
	stopGroup.Wait()
	_ = s.watchdogStdin.Close()
	_ = watchdog.Wait()
}
