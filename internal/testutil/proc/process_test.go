package proc

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

func startShell(t *testing.T, script string) *Process {
	t.Helper()
	p, err := Start(Spec{Name: "shell", Path: "sh", Args: []string{"-c", script}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

func TestProcessCapturesOutputAndExitStatus(t *testing.T) {
	t.Setenv("WEIR_TOPIC", "inherited")
	p := startShell(t, `echo "out$WEIR_TOPIC"; printf 'WARNING: DATA RACE\nno newline' >&2; exit 3`)
	code, err := p.Wait(t.Context())
	if code != 3 || err != nil || p.Stdout() != "out\n" || len(p.Logs("no newline")) != 1 || !p.HasDataRace() {
		t.Errorf("status %d, %v; stdout %q; stderr %v; data race %t", code, err, p.Stdout(), p.Logs(""), p.HasDataRace())
	}
	if _, err := p.WaitForLog(t.Context(), "ready"); err == nil || !strings.Contains(err.Error(), "exit status 3") {
		t.Errorf("WaitForLog returned %v, expected an error with the exit status", err)
	}
}

func TestRunningProcessReportsAddressAndMemory(t *testing.T) {
	p := startShell(t, `echo '{"level":"info","msg":"listening","link":"127.0.0.1:1"}' >&2; exec sleep 60`)
	if address, err := p.WaitForAddress(t.Context(), "link"); address != "127.0.0.1:1" {
		t.Errorf("WaitForAddress returned %q, %v; expected 127.0.0.1:1", address, err)
	}
	if current, peak, err := p.ReadMemoryUsage(); err != nil || peak < current {
		t.Errorf("ReadMemoryUsage returned %d, %d, %v; expected a peak of at least the current size", current, peak, err)
	}
	if err := p.Terminate(t.Context()); err == nil {
		t.Error("Terminate returned nil for a process that SIGTERM killed")
	}
}

func TestSuspendWaitsUntilProcessIsStopped(t *testing.T) {
	p := startShell(t, "while :; do :; done")
	if err := p.Suspend(); err != nil {
		t.Fatal(err)
	}
	if state, err := exec.Command("ps", "-o", "stat=", "-p", strconv.Itoa(p.PID())).Output(); !strings.Contains(string(state), "T") {
		t.Errorf("process state is %q with error %v, expected T", state, err)
	}
}
