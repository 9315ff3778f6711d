package test

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

// readCommandOutput returns the standard output of a command that must exit with 0.
func readCommandOutput(t *testing.T, command *e2e.Process) string {
	t.Helper()
	if exitCode := command.WaitForExit(); exitCode != 0 {
		t.Fatalf("%s exited with status %d; expected 0", command.Name, exitCode)
	}
	return command.Stdout()
}

// runProcessor1 runs processor1 with args. It must succeed, and print each of expected.
func runProcessor1(t *testing.T, args []string, expected ...string) {
	t.Helper()
	output := readCommandOutput(t, e2e.Start(t, "processor1", args...))
	if !containsAll(output, expected...) {
		t.Fatalf("processor1 %s printed %q; expected %q", strings.Join(args, " "), output, expected)
	}
}

func containsAll(text string, substrings ...string) bool {
	return !slices.ContainsFunc(substrings, func(substring string) bool { return !strings.Contains(text, substring) })
}

func buildDLTArgs(p *e2e.Pipeline, args ...string) []string {
	return slices.Concat([]string{"dlt"}, args, []string{"--topic", p.Source, "--brokers", p.Kafka.Address()})
}

// getMetric returns the value of an unlabelled integer metric from adminAddress.
func getMetric(t *testing.T, adminAddress, name string) int {
	t.Helper()
	page, err := proc.Get(e2e.NewContext(t), adminAddress, "/metrics")
	match := regexp.MustCompile(`\n` + name + ` (\d+)\n`).FindSubmatch(page)
	if match == nil {
		t.Fatalf("/metrics has no integer metric %s: %v", name, err)
	}
	value, _ := strconv.Atoi(string(match[1]))
	return value
}
