package test

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// startDemo runs the demo from a directory that contains all commands, as scripts/demo does.
func startDemo(t *testing.T, args ...string) *e2e.Process {
	binDirectory := t.TempDir()
	for _, directory := range []string{"infra/demo", "infra/broker", "processor1", "processor2", "sourceproducer"} {
		if err := os.Link(e2e.BuildCommandWithoutRace(t, directory), filepath.Join(binDirectory, filepath.Base(directory))); err != nil {
			t.Fatal(err)
		}
	}
	return e2e.StartSpec(t, proc.Spec{Name: "demo", Path: filepath.Join(binDirectory, "demo"), Args: args})
}

// assertDemoSucceeded checks that the demo exits with 0, prints patterns in order, and stops its
// broker. It returns the numbers in the demo's last line.
func assertDemoSucceeded(t *testing.T, demo *e2e.Process, patterns ...string) (counts []int) {
	t.Helper()
	exitCode, output := demo.WaitForExit(), demo.Stdout()
	if exitCode != 0 || !regexp.MustCompile(`(?s)`+strings.Join(patterns, ".*")+`.*, 0 lost\.\n$`).MatchString(output) {
		t.Fatalf("the demo exited with status %d; expected 0, the patterns %q and no lost record in:\n%s", exitCode, patterns, output)
	}
	broker := regexp.MustCompile(`is at (\S+)`).FindStringSubmatch(output)[1]
	if listener, err := net.Listen("tcp", broker); errors.Is(err, syscall.EADDRINUSE) {
		t.Error("the broker's address is still in use after the demo exited")
	} else if err == nil {
		_ = listener.Close()
	}
	for _, number := range regexp.MustCompile(`\d+`).FindAllString(output[strings.LastIndex(output, "Read back"):], -1) {
		n, _ := strconv.Atoi(number)
		counts = append(counts, n)
	}
	return counts
}

func TestDemoPrintsEventsUntilSIGINT(t *testing.T) {
	t.Parallel()
	occupiedPort, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer occupiedPort.Close()
	demo := startDemo(t, "--admin", occupiedPort.Addr().String())
	e2e.WaitUntil(t, "the demo to report a slow call", func() bool { return demo.HasExited() || strings.Contains(demo.Stdout(), "sends nothing") })
	dashboard := regexp.MustCompile(`Dashboard: http://(\S+)/`).FindStringSubmatch(demo.Stdout())
	if dashboard == nil {
		t.Fatalf("the demo printed no dashboard URL:\n%s", demo.Stdout())
	}
	if _, err := proc.Get(e2e.NewContext(t), dashboard[1], "/"); err != nil {
		t.Error(err)
	}

	demo.Signal(syscall.SIGINT)
	counts := assertDemoSucceeded(t, demo, "takes a free port", `sourceproducer +wrote record 0`, `records in Kafka, 0 read`,
		`processor1 +processor2 asks for 1`, `processor1 +sends record 0`, `processor2 +record 0 is done`,
		"sends nothing", `record 2 is done after 5`, "all finished work is committed")
	if produced, sinkCount, pending := counts[0], counts[1], counts[2]; sinkCount < 3 || pending == 0 || produced != sinkCount+pending {
		t.Errorf("%d records produced, %d in the sink, %d pending; expected at least 3 in the sink and the others pending", produced, sinkCount, pending)
	}
}

// This test is not parallel, because the script links five commands.
func TestDemoScriptStopsAfterItsDuration(t *testing.T) {
	testtool.SkipUnlessLong(t)
	demo := e2e.StartSpec(t, proc.Spec{Name: "demo", Path: "../scripts/demo", Args: []string{"--duration", "2s", "--admin", "127.0.0.1:0"}})
	waitForDemoExit(t, demo)
	assertDemoSucceeded(t, demo, "Dashboard", "Stopping")
}

func TestDemoTourRunsEveryScenario(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	demo := startDemo(t, "--tour", "--speed", "10", "--admin", "127.0.0.1:0")
	waitForDemoExit(t, demo)
	counts := assertDemoSucceeded(t, demo, `\[flowing\]`, "A burst", "A slowdown", `\[handler-slow\]`, "An outage", `\[handler-down\]`,
		"A bad record", `\[key-blocked\]`, "A degraded handler", `\[handler-degraded\]`, "canaries", `\[flowing\]`,
		"A killed worker", `\[no-worker\]`, "A second worker", "processor2-c has connected",
		"The audit", `\[idle\]`, "in order in the sink", " [2-6] dead-lettered, 0 still waiting")
	if produced, sinkCount, deadLetterCount := counts[0], counts[1], counts[2]; produced < 1000 || sinkCount != produced-deadLetterCount {
		t.Errorf("%d produced, %d in the sink; expected at least 1000, with all but %d dead letters in the sink", produced, sinkCount, deadLetterCount)
	}
}

// waitForDemoExit has a timeout long enough for a build, or for --tour, on a loaded machine.
func waitForDemoExit(t *testing.T, demo *e2e.Process) {
	select {
	case <-demo.Done():
	case <-time.After(3 * e2e.DefaultTimeout):
		t.Fatalf("the demo did not exit within 3 * e2e.DefaultTimeout; its output is:\n%s", demo.Stdout())
	}
}
