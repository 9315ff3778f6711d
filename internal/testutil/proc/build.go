// Package proc builds Weir's commands and runs them, and Apache Kafka, as child
// processes. Tests, the chaos harness, the benchmark and the demo share it.
package proc

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
)

const modulePath = "github.com/weirbridge/weir"

// A Builder compiles each command once. It requires the go command. It is safe for concurrent use.
type Builder struct {
	OutputDirectory string
	// SourceDirectory is a checkout of the module. Default: the working directory.
	SourceDirectory string
	// Flags are additional build flags for the go command.
	Flags []string

	builds sync.Map // Maps a package directory to a func() (string, error).
}

// NewBuilder returns a Builder with a temporary OutputDirectory. race enables the race detector.
func NewBuilder(race bool) (*Builder, error) {
	outputDirectory, err := os.MkdirTemp("", "weir-commands-")
	return &Builder{OutputDirectory: outputDirectory, Flags: []string{"-race=" + strconv.FormatBool(race)}}, err
}

// Build returns the executable for packageDirectory, such as "processor1" or "infra/broker".
// The first call for a package compiles it, and concurrent calls wait for that.
func (b *Builder) Build(packageDirectory string) (string, error) {
	return b.BuildContext(context.Background(), packageDirectory)
}

// BuildContext is like Build, but interrupts a compilation that it started when ctx is done.
func (b *Builder) BuildContext(ctx context.Context, packageDirectory string) (string, error) {
	build, _ := b.builds.LoadOrStore(packageDirectory, sync.OnceValues(func() (string, error) {
		path := filepath.Join(b.OutputDirectory, packageDirectory)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return "", err
		}
		// Unlike go build, go run caches the linked executable. -exec copies it to path instead of running it.
		args := []string{"run", "-C", filepath.Clean(b.SourceDirectory), "-buildvcs=false", "-exec", "cp -f"}
		_, err := RunCommand(ctx, "go", slices.Concat(args, b.Flags, []string{modulePath + "/" + packageDirectory, path})...)
		return path, err
	}))
	return build.(func() (string, error))()
}

// BuildAll compiles several commands in advance.
func (b *Builder) BuildAll(ctx context.Context, packageDirectories ...string) error {
	for _, packageDirectory := range packageDirectories {
		if _, err := b.BuildContext(ctx, packageDirectory); err != nil {
			return err
		}
	}
	return nil
}

// Start builds spec.Package, unless spec.Path is set, and starts the process.
func (b *Builder) Start(spec Spec) (_ *Process, err error) {
	if spec.Path == "" {
		if spec.Path, err = b.Build(spec.Package); err != nil {
			return nil, err
		}
	}
	return Start(spec)
}

// Close deletes OutputDirectory.
func (b *Builder) Close() error { return os.RemoveAll(b.OutputDirectory) }
