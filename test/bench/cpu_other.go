//go:build !linux

package main

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

// readCPUTime returns the processor time that a running process has used.
func readCPUTime(pid int) (time.Duration, error) {
	used, err := proc.RunCommand(context.Background(), "ps", "-o", "time=", "-p", strconv.Itoa(pid)) // ps prints a time such as 1:02.35.
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(strings.Replace(used, ":", "m", 1) + "s")
}

func readCPUModel() string {
	model, _ := proc.RunCommand(context.Background(), "sysctl", "-n", "machdep.cpu.brand_string")
	return model
}
