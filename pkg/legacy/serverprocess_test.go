package legacy

import (
	"bufio"
	"errors"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// A serverProcess is a third-party server that prints "ACCEPT host:port".
type serverProcess struct {
	address string
	stdin   io.Writer
	output  *bufio.Scanner // output reads stdout and stderr.
}

func startServerProcess(t *testing.T, program string, args ...string) *serverProcess {
	t.Helper()
	testtool.Require(t, program)
	command := exec.CommandContext(newTimeoutContext(t, 2*testTimeout), program, args...)
	stdin, stdinErr := command.StdinPipe()
	stdout, stdoutErr := command.StdoutPipe()
	command.Stderr = command.Stdout
	if err := errors.Join(stdinErr, stdoutErr, command.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	server := &serverProcess{stdin: stdin, output: bufio.NewScanner(stdout)}
	if server.address = server.waitForLine("ACCEPT "); server.address == "" {
		t.Fatalf("%s exited without printing its address", program)
	}
	return server
}

// waitForLine returns the rest of the next line with prefix, or "" if the process exits first.
func (s *serverProcess) waitForLine(prefix string) string {
	for s.output.Scan() {
		if rest, found := strings.CutPrefix(s.output.Text(), prefix); found {
			return rest
		}
	}
	return ""
}
