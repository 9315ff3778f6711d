//go:build !linux

package proc

import (
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
)

func newSysProcAttr() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// ReadMemoryUsage returns a running process's resident set size in bytes. Only Linux reports the peak of a
// running process, so peak equals current here.
func (p *Process) ReadMemoryUsage() (current, peak int64, err error) {
	output, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(p.PID())).Output()
	if err == nil {
		_, err = fmt.Sscan(string(output), &current)
	}
	if err != nil {
		return 0, 0, fmt.Errorf("read the memory of %s: %w", p.Name, err)
	}
	return current << 10, current << 10, nil
}
