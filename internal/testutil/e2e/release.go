package e2e

import (
	"errors"
	"os"
	"path"
	"sync"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

// ReleaseCommit is the release whose stored formats and protocol the working tree must support.
const ReleaseCommit = "6f40275a1a7c26f215ed7f3463266f6121874d48"

var release struct {
	once    sync.Once
	builder *proc.Builder
	err     error
}

// BuildReleasedCommand returns the path of a command, such as "processor1", built from
// ReleaseCommit. If git history lacks that commit, it skips the test, or fails it when CI=true.
func BuildReleasedCommand(t testing.TB, packageDirectory string) string {
	t.Helper()
	return buildExecutable(t, getReleaseBuilder(t), packageDirectory)
}

// StartReleased is Start for a command of ReleaseCommit.
func StartReleased(t testing.TB, packageDirectory string, args ...string) *Process {
	t.Helper()
	return StartSpec(t, proc.Spec{Name: "released " + path.Base(packageDirectory), Path: BuildReleasedCommand(t, packageDirectory), Args: args})
}

func getReleaseBuilder(t testing.TB) *proc.Builder {
	t.Helper()
	release.once.Do(func() { release.builder, release.err = proc.NewCommitBuilder(ReleaseCommit) })
	if errors.Is(release.err, proc.ErrCommitUnavailable) && os.Getenv("CI") != "true" {
		t.Skip(release.err)
	}
	requireNoError(t, release.err)
	return release.builder
}

func closeReleaseBuilder() {
	if release.builder != nil {
		_ = release.builder.Close() // It only deletes a temporary directory.
	}
}
