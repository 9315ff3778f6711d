package proc

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// ErrCommitUnavailable means that git cannot export a commit, as in a shallow
// clone or a source archive.
var ErrCommitUnavailable = errors.New("the commit is not in this checkout's git history")

// NewCommitBuilder returns a Builder that compiles the commands of a commit in the
// module's git history, without the race detector.
func NewCommitBuilder(commit string) (*Builder, error) {
	b, err := NewBuilder(false)
	if err != nil {
		return nil, err
	}
	b.SourceDirectory = filepath.Join(b.OutputDirectory, "source")
	if err := exportCommit(commit, b.SourceDirectory); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func exportCommit(commit, outputDirectory string) error {
	moduleDirectory, err := FindModuleDirectory()
	if err != nil {
		return err
	}
	archivePath := outputDirectory + ".zip"
	if _, err := RunCommand(context.Background(), "git", "-C", moduleDirectory, "archive", "--output", archivePath, "--", commit); err != nil {
		return fmt.Errorf("%w: %w", ErrCommitUnavailable, err)
	}
	archive, err := zip.OpenReader(archivePath)
	if err != nil {
		return err
	}
	return errors.Join(os.CopyFS(outputDirectory, archive), archive.Close())
}
