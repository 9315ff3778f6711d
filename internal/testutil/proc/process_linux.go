package proc

import (
	"fmt"
	"syscall"

	"github.com/prometheus/procfs"
)

func newSysProcAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// ReadMemoryUsage returns a running process's current and peak resident set size in bytes. The rusage of an
// exited child is unsuitable, because its peak includes the parent's.
func (p *Process) ReadMemoryUsage() (current, peak int64, err error) {
	var status procfs.ProcStatus
	process, err := procfs.NewProc(p.PID())
	if err == nil {
		status, err = process.NewStatus()
	}
	if err != nil {
		return 0, 0, fmt.Errorf("read the memory of %s: %w", p.Name, err)
	}
	return int64(status.VmRSS), int64(status.VmHWM), nil
}
