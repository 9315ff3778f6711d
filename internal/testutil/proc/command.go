package proc

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// RunCommand runs a program to completion and returns its trimmed stdout. An error
// includes stdout and stderr. When ctx is done, the program gets SIGINT so that it can clean up.
func RunCommand(ctx context.Context, program string, args ...string) (string, error) {
	var stderr strings.Builder
	command := exec.CommandContext(ctx, program, args...)
	command.Stderr, command.WaitDelay = &stderr, 10*time.Second
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	stdout, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", command, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}

// FindModuleDirectory returns the root of the module that contains the working directory.
func FindModuleDirectory() (string, error) {
	goModPath, err := RunCommand(context.Background(), "go", "env", "GOMOD")
	return filepath.Dir(goModPath), err
}

// Sleep waits for duration. If ctx is done first, it returns the cause.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
