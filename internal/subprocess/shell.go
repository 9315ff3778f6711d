package subprocess

import (
	"os/exec"
	"strings"
	"sync"
)

const shellPath = "/bin/sh"

// newShellCommand returns the command that runs line.
//
// A pipeline has the exit status of its last command, so a crash in an earlier command
// would look like a success with no output. pipefail prevents that. Pipelines use bash,
// since older releases of dash, Debian's sh, have no pipefail.
func newShellCommand(line string) *exec.Cmd {
	if !strings.Contains(line, "|") {
		return exec.Command(shellPath, "-c", line)
	}
	if bash, err := findBash(); err == nil {
		return exec.Command(bash, "--posix", "-o", "pipefail", "-c", line)
	}
	return exec.Command(shellPath, "-o", "pipefail", "-c", line)
}

var findBash = sync.OnceValues(func() (string, error) { return exec.LookPath("bash") })
