package e2e

import (
	"fmt"
	"path"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

// A Process is a child process that is killed at test cleanup. A data race or a panic in it fails
// the test.
type Process struct {
	*proc.Process
	t testing.TB
}

// Start runs a command, such as "sourceproducer", with exactly these arguments.
func Start(t testing.TB, packageDirectory string, args ...string) *Process {
	t.Helper()
	return StartSpec(t, proc.Spec{Name: path.Base(packageDirectory), Path: BuildCommand(t, packageDirectory), Args: args})
}

// StartSpec runs any program.
func StartSpec(t testing.TB, spec proc.Spec) *Process {
	t.Helper()
	child, err := proc.Start(spec)
	requireNoError(t, err)
	p := &Process{child, t}
	t.Cleanup(func() {
		p.Close()
		switch {
		case p.HasDataRace():
			t.Errorf("%s has a data race:\n%s", p.Name, p.formatLogTail(1000))
		case p.hasCrashed():
			t.Errorf("%s crashed:\n%s", p.Name, p.formatLogTail(1000))
		case t.Failed():
			t.Logf("%s %s\n%s", p.Name, strings.Join(spec.Args, " "), p.formatLogTail(40))
		}
	})
	return p
}

func (p *Process) hasCrashed() bool {
	for _, entry := range p.Logs("") {
		if strings.HasPrefix(entry.Line, "panic: ") || strings.HasPrefix(entry.Line, "fatal error: ") {
			return true
		}
	}
	return false
}

func (p *Process) formatLogTail(lineCount int) string {
	var b strings.Builder
	entries := p.Logs("")
	for _, entry := range entries[max(len(entries)-lineCount, 0):] {
		fmt.Fprintf(&b, "%.600s\n", entry.Line)
	}
	return b.String()
}

// WaitForLogLine waits for a log line that contains text, and returns the first. Earlier lines
// count.
func (p *Process) WaitForLogLine(text string) proc.Entry {
	p.t.Helper()
	entry, err := p.WaitForLog(NewContext(p.t), text)
	requireNoError(p.t, err)
	return entry
}

// WaitForExit waits for the process to end, and returns its exit status.
func (p *Process) WaitForExit() int {
	p.t.Helper()
	code, err := p.Wait(NewContext(p.t))
	requireNoError(p.t, err)
	return code
}

// Stop sends SIGTERM, and fails the test unless the process exits with 0.
func (p *Process) Stop() {
	p.t.Helper()
	requireNoError(p.t, p.Terminate(NewContext(p.t)))
}

// Kill sends SIGKILL, and waits for the process to end.
func (p *Process) Kill() { p.Close() }

// Suspend returns once SIGSTOP has stopped the process.
func (p *Process) Suspend() {
	p.t.Helper()
	requireNoError(p.t, p.Process.Suspend())
}

// Resume sends SIGCONT.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// PeakMiB returns the running process's peak resident set size in MiB.
func (p *Process) PeakMiB() float64 {
	p.t.Helper()
	_, peak, err := p.ReadMemoryUsage()
	requireNoError(p.t, err)
	return float64(peak) / (1 << 20)
}

// A Stage is a running processor1.
type Stage struct {
	*Process
	// ListenAddress is where workers connect.
	ListenAddress, AdminAddress string

	flags []string
}

// GetStatus fetches /status.
func (s *Stage) GetStatus() status.Report {
	s.t.Helper()
	report, err := proc.GetStatus(NewContext(s.t), s.AdminAddress)
	requireNoError(s.t, err)
	return report
}

// WaitForStatus polls /status, and returns the first report that satisfies condition. description
// names the condition in the failure message.
func (s *Stage) WaitForStatus(description string, condition func(status.Report) bool) status.Report {
	s.t.Helper()
	for deadline := time.Now().Add(DefaultTimeout); ; time.Sleep(50 * time.Millisecond) {
		report := s.GetStatus()
		if condition(report) {
			return report
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("timed out waiting for %s; %s is %s, with lag %d and %d in flight: %s",
				description, s.Name, report.State, report.Lag, report.InFlight, report.Reason)
		}
	}
}

// WaitForState returns the first status with this state.
func (s *Stage) WaitForState(state status.State) status.Report {
	s.t.Helper()
	return s.WaitForStatus("the state "+string(state), func(r status.Report) bool { return r.State == state })
}

// A Worker is a running processor2. Its Name is the audit.Call.Worker of its calls.
type Worker struct {
	*Process
	service *audit.Service
}

// Kill calls Service.MarkKilled, sends SIGKILL, and waits for the process to exit.
func (w *Worker) Kill() {
	w.service.MarkKilled(w.Name)
	w.Close()
}
