package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

// newReferenceBuilder returns a Builder for the value of --against, which is a
// directory if one of that name exists, and otherwise a commit. Close it when done.
func newReferenceBuilder(against string) (*proc.Builder, error) {
	if info, err := os.Stat(against); err == nil && info.IsDir() {
		builder, err := proc.NewBuilder(false)
		builder.SourceDirectory = against
		return builder, err
	}
	builder, err := proc.NewCommitBuilder(against)
	if err != nil {
		return nil, fmt.Errorf("--against %q is neither a directory nor a commit: %w", against, err)
	}
	return builder, nil
}

// addReferenceTrials inserts, after each row's first trial if that is Weir's, a copy that
// runs the commands of builder. Rows that share a trial also share its copy.
func addReferenceTrials(rows []row, label string, builder *proc.Builder) {
	copies := map[*trial]*trial{}
	for i, r := range rows {
		original := r.trials[0]
		if original.kind != kindWeir {
			continue
		}
		reference := *original
		reference.name, reference.original, reference.referenceBuilder = original.name+" at "+label, original, builder
		copies[original] = cmp.Or(copies[original], &reference)
		rows[i].trials = slices.Insert(slices.Clone(r.trials), 1, copies[original])
	}
}

// orderTrials returns the trials of one repeat. In odd repeats each reference trial
// precedes its original, so that neither build benefits from always running first.
func orderTrials(trials []*trial, repeat int) []*trial {
	ordered := slices.Clone(trials)
	for i, t := range trials {
		if repeat%2 == 1 && i > 0 && t.original == trials[i-1] {
			ordered[i-1], ordered[i] = ordered[i], ordered[i-1]
		}
	}
	return ordered
}
