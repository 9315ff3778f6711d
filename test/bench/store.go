package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

// A storedRun is the outcome of one successful run.
type storedRun struct {
	Version string
	Sample  sample
}

// A store holds the runs of each trial, by trial id. If path is set, they persist in that file.
type store struct {
	path string
	runs map[string][]storedRun
}

func openStore(path string) (*store, error) {
	s := &store{path: path, runs: map[string][]storedRun{}}
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	if err == nil {
		err = json.Unmarshal(content, &s.runs)
	}
	if err != nil {
		return nil, fmt.Errorf("read the stored results in %s: %w", path, err)
	}
	return s, nil
}

// addRun appends a run of t, and saves the store atomically.
func (s *store) addRun(t *trial, run storedRun) error {
	s.runs[t.getID()] = append(s.runs[t.getID()], run)
	if s.path == "" {
		return nil
	}
	content, err := json.MarshalIndent(s.runs, "", " ")
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(s.path), 0o755), writeFile(s.path+".tmp", string(content))); err != nil {
		return err
	}
	return os.Rename(s.path+".tmp", s.path)
}

func (s *store) countRuns(t *trial) int { return len(s.runs[t.getID()]) }

// listVersions returns the distinct versions that the runs of trials measured.
func (s *store) listVersions(trials []*trial) (versions []string) {
	for _, t := range trials {
		for _, run := range s.runs[t.getID()] {
			versions = append(versions, run.Version)
		}
	}
	slices.Sort(versions)
	return slices.Compact(versions)
}

// readVersion returns the last commit that changed more than documentation, followed by a digest
// of any such uncommitted changes.
func readVersion(ctx context.Context) (string, error) {
	runGit := func(args ...string) (string, error) {
		return proc.RunCommand(ctx, "git", append(args, "--", ".", ":!*.md", ":!docs")...)
	}
	commit, logErr := runGit("log", "-1", "--format=%h")
	status, statusErr := runGit("status", "--porcelain")
	diff, diffErr := runGit("diff", "HEAD")
	if status != "" {
		commit += fmt.Sprintf("+%.4x", sha256.Sum256([]byte(status+diff)))
	}
	return commit, errors.Join(logErr, statusErr, diffErr)
}
