// Package conformance checks any worker against a real stage. docs/workers.md has
// the contract, and how to run the suite on a worker of your own.
package conformance

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

var workerFlag = flag.String("worker", "", "check only the worker that this shell command starts, in the repository's root")

func TestMain(m *testing.M) {
	// The checks are mostly idle, but each JVM needs a core while it starts.
	os.Exit(e2e.Main(m, "12"))
}

// A commandBuilder returns a worker's command line, or skips the test.
type commandBuilder func(t testing.TB) []string

var workers = map[string]commandBuilder{"go": getGoCommand, "java": getJavaCommand, "python": getPythonCommand, "node": getNodeCommand}

// unsupportedChecks lists what an example worker leaves out.
var unsupportedChecks = map[string][]string{
	"node": {"mutual-tls", "timeout", "retry-after", "partial-outage"},
}

func getGoCommand(t testing.TB) []string { return []string{e2e.BuildCommand(t, "processor2")} }

func getJavaCommand(t testing.TB) []string {
	return buildJavaCommand(t, "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "io.weirbridge.example.Forward") // These options shorten start-up.
}

func buildJavaCommand(t testing.TB, example string, args ...string) []string {
	return append([]string{"java", "-cp", requireBuildOutput(t, example+"/target") + "/*"}, args...)
}

func getPythonCommand(t testing.TB) []string {
	return []string{requireBuildOutput(t, "python/.venv/bin/python"), requireBuildOutput(t, "python/forward.py")}
}

func getNodeCommand(t testing.TB) []string {
	program := requireBuildOutput(t, "node/dist/forward.js")
	testtool.Require(t, "node")
	return []string{"node", program}
}

func newShellCommandBuilder(commandLine string) commandBuilder {
	return func(testing.TB) []string { return []string{"sh", "-c", "cd ../.. && exec " + commandLine} }
}

// requireBuildOutput returns the path of a file that examples/check builds. If the file is missing, it
// skips the test, or fails it when CI=true.
func requireBuildOutput(t testing.TB, name string) string {
	t.Helper()
	if _, isBenchmark := t.(*testing.B); !isBenchmark {
		testtool.SkipUnlessLong(t)
	}
	path := filepath.Join("..", "..", "examples", name)
	if _, err := os.Stat(path); err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("%v; run examples/check first", err)
	} else if err != nil {
		t.Skipf("%v; run examples/check first", err)
	}
	return path
}

func TestConformance(t *testing.T) {
	t.Parallel()
	selectedWorkers := workers
	if *workerFlag != "" {
		selectedWorkers = map[string]commandBuilder{"given": newShellCommandBuilder(*workerFlag)}
	}
	for worker, command := range selectedWorkers {
		t.Run(worker, func(t *testing.T) {
			t.Parallel()
			for name, check := range checks {
				if slices.Contains(unsupportedChecks[worker], name) {
					continue
				}
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					if *workerFlag == "" {
						testtool.SkipUnlessLong(t)
					}
					check(t, command(t))
				})
			}
		})
	}
}
