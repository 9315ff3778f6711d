package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

// repositoryRoot is relative to this package's directory.
const repositoryRoot = "../.."

// packageDirectories maps each command's name to its source directory.
var packageDirectories = map[string]string{
	"processor1": "processor1", "processor2": "processor2", "sourceproducer": "sourceproducer", "broker": "infra/broker",
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		requireNoError(t, err)
		return value
	}
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// readRepositoryFile returns the content of path, which is relative to repositoryRoot.
func readRepositoryFile(t testing.TB, path string) string {
	t.Helper()
	return string(must(os.ReadFile(filepath.Join(repositoryRoot, path)))(t))
}

// buildCommand builds a command from the working tree, and returns its path. It omits the race
// detector, because ./test covers the same code with it.
func buildCommand(t testing.TB, name string) string {
	t.Helper()
	return e2e.BuildCommandWithoutRace(t, packageDirectories[name])
}

// runShell runs script in dir, and returns its combined stdout and stderr.
func runShell(t testing.TB, dir, script string, env ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("the script %s failed: %v\n%s", script, err, output)
	}
	return string(output)
}

// startProcess runs a program in dir, until it or the test ends.
func startProcess(t testing.TB, dir, path string, args []string, env ...string) *proc.Process {
	t.Helper()
	p := must(proc.Start(proc.Spec{
		Name: filepath.Base(path), Env: env,
		Path: "sh", Args: append([]string{"-c", `cd "$0" && exec "$@"`, dir, path}, args...),
	}))(t)
	t.Cleanup(func() {
		p.Close()
		if t.Failed() {
			t.Logf("%s %q printed: %s", p.Name, args, p.Stdout())
			for _, entry := range p.Logs("") {
				t.Log(entry.Line)
			}
		}
	})
	return p
}

// waitForAddress returns a field of the process's "listening" log line.
func waitForAddress(t testing.TB, p *proc.Process, field string) string {
	t.Helper()
	return must(p.WaitForAddress(e2e.NewContext(t), field))(t)
}
