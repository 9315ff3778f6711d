package main

import (
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// readCPUTime reads a running process's CPU clock, which is finer than /proc's 10 ms.
func readCPUTime(pid int) (time.Duration, error) {
	var now unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|2), &now) // The expression computes the clock id as clock_getcpuclockid(3) does.
	return time.Duration(now.Nano()), err
}

func readCPUModel() string {
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cores, err := fs.CPUInfo(); err == nil && len(cores) > 0 {
			return cores[0].ModelName
		}
	}
	return ""
}
