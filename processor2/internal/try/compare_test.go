package try

import (
	"strings"
	"testing"
)

func TestNoModeIsRecommendedWithoutDistinctSamples(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{
		{"--exec", "sort", "hello"},
		{"--exec", "sort", "a", "a", "a", "b"},
		{"--exec", "sort | sed s/.*/ok/", "a", "b", "c"},
		{"--exec", "sort", "--exec-mode", "batch", "--batch", "10", "hello"},
	} {
		output := runTry(t, "", args...)
		expectSubstrings(t, output, "at least 3 distinct samples", "error: <nil>")
		if strings.Contains(output, "same results") {
			t.Errorf("%q reports agreement:\n%s", args, output)
		}
	}
}

func TestProgramThatReordersItsInputFailsTheComparison(t *testing.T) {
	t.Parallel()
	// In the given order, every batch of these samples is already sorted.
	expectSubstrings(t, runTry(t, "", "--exec", "sort", "--batch", "3", "a", "b", "c"),
		"failed: sample 3 returns a, but c in once mode", "Fastest with the same results: --exec-mode once")
	expectSubstrings(t, runTry(t, "", "--exec", "sort", "--exec-mode", "batch", "--batch", "10", "a", "b", "c"),
		"error: --exec-mode batch differs from once mode")
}

func TestFramedProgramIsNotComparedWithOnceMode(t *testing.T) {
	t.Parallel()
	expectSubstrings(t, runTry(t, "", "--exec", "cat", "--exec-mode", "stream", "--framing", "length4", "a"), "1 of 1 done.\nerror: <nil>")
}
