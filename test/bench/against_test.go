package main

import (
	"slices"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

func TestReferenceTrialsAreSharedAndAlternate(t *testing.T) {
	o, builder := options{Rows: []string{"steady", "batch"}, Contenders: []string{kindWeir, kindBaseline}}, new(proc.Builder)
	rows, err := o.selectRows(newPeerRows())
	if err != nil {
		t.Fatal(err)
	}
	addReferenceTrials(rows, "v1", builder)
	for repeat, expected := range [][]string{
		{"Weir", "Weir at v1", "Weir", "Weir at v1", "Copy loop"},
		{"Weir at v1", "Weir", "Weir at v1", "Weir", "Copy loop"},
	} {
		var names []string
		for _, trial := range orderTrials(listTrials(rows), repeat) {
			names = append(names, trial.name)
			if usesReference := trial.referenceBuilder == builder; usesReference != (trial.name == "Weir at v1") {
				t.Errorf("trial %s: usesReference is %t; expected the opposite", trial.name, usesReference)
			}
		}
		if !slices.Equal(names, expected) {
			t.Errorf("repeat %d runs %q, expected %q", repeat, names, expected)
		}
	}
}
