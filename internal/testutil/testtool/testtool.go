// Package testtool finds the external programs that tests need.
package testtool

import (
	"os"
	"os/exec"
	"testing"
)

// Require skips the test if a program is missing, or fails it when CI=true.
func Require(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			if os.Getenv("CI") == "true" {
				t.Fatal(err)
			}
			t.Skip(err)
		}
	}
}

// Run runs a program that the test needs, such as a compiler, and returns its output.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	Require(t, program)
	output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output)
	}
	return string(output)
}
