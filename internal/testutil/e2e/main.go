// Package e2e tests Weir as real processes. It is a thin layer for tests over
// proc, audit and testkafka:
//
//	p := e2e.New(t, 4)
//	p.Service.SetHandler(audit.Delay(20 * time.Millisecond))
//	p.Produce(500, 20)
//	stage := p.StartStage()
//	worker := p.StartWorker(stage, 8)
//	p.WaitForCalls(100)
//	worker.Kill()
//	p.StartWorker(stage, 8)
//	duplicates := p.DrainAndCheck().CountDuplicates()
//
// Helpers fail the test on an error, so call them from its goroutine. A test that
// fails prints its processes' logs, and no process outlives its test.
package e2e

import (
	"context"
	"flag"
	"io/fs"
	"log"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/proxy"
)

// DefaultTimeout is the timeout of every wait. Only a failing test reaches it.
const DefaultTimeout = 90 * time.Second

// defaultBuilder enables the race detector if the test binary has it. nonRaceBuilder never does.
var defaultBuilder, nonRaceBuilder *proc.Builder

// Main runs a package's tests and returns the exit status. parallel is the default for -parallel.
// Call it from TestMain.
func Main(m *testing.M, parallel string) int {
	err := flag.Set("test.parallel", parallel)
	if err == nil {
		nonRaceBuilder, err = proc.NewBuilder(false)
	}
	if defaultBuilder = nonRaceBuilder; err == nil && IsRaceEnabled() {
		defaultBuilder, err = proc.NewBuilder(true)
	}
	if err != nil {
		log.Print(err)
		return 1
	}
	defer nonRaceBuilder.Close()
	defer defaultBuilder.Close()
	defer closeReleaseBuilder()
	return m.Run()
}

// IsRaceEnabled reports whether the tests have the race detector.
func IsRaceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// BuildCommand returns the path of a command, such as "processor1" or "infra/broker".
// It has the race detector if the tests do.
func BuildCommand(t testing.TB, packageDirectory string) string {
	return buildExecutable(t, defaultBuilder, packageDirectory)
}

// BuildCommandWithoutRace is BuildCommand without the race detector, for measuring memory.
func BuildCommandWithoutRace(t testing.TB, packageDirectory string) string {
	return buildExecutable(t, nonRaceBuilder, packageDirectory)
}

func buildExecutable(t testing.TB, builder *proc.Builder, packageDirectory string) string {
	t.Helper()
	if builder == nil {
		t.Fatal("TestMain must call e2e.Main")
	}
	registerSourceDependency()
	path, err := builder.Build(packageDirectory)
	requireNoError(t, err)
	return path
}

// registerSourceDependency lists the module's directories. go test records them as test inputs, so
// a change to a command's source invalidates cached results.
var registerSourceDependency = sync.OnceFunc(func() {
	_ = filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != ".." && entry.IsDir() && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		return nil
	})
})

// WaitUntil polls condition until it is true, and fails the test after DefaultTimeout. description
// names the condition in the failure message.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(DefaultTimeout)
	for interval := 5 * time.Millisecond; !condition(); interval = min(interval*3/2, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %s waiting for %s", DefaultTimeout, description)
		}
		time.Sleep(interval)
	}
}

// StartProxy starts a proxy for target, and closes it at test cleanup.
func StartProxy(t testing.TB, target string) *proxy.Proxy {
	t.Helper()
	p, err := proxy.Start(target)
	requireNoError(t, err)
	t.Cleanup(p.Close)
	return p
}

// FindFreeAddress returns a loopback address that nothing listens on yet.
func FindFreeAddress(t testing.TB) string {
	t.Helper()
	address, err := proc.FindFreeAddress()
	requireNoError(t, err)
	return address
}

// NewContext returns a context that is cancelled when the test ends, or after DefaultTimeout.
func NewContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), DefaultTimeout)
	t.Cleanup(cancel)
	return ctx
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
