package main

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestShortRunPassesAllChecks(t *testing.T) {
	testtool.SkipUnlessLong(t)
	for name, exactlyOnce := range map[string]bool{"at least once": false, "exactly once": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			command := runCommand{Seed: 5, Faults: 20, Records: 10_000, Burst: 3000, Buffer: "256KiB", Every: time.Second, ProgressTimeout: time.Minute, ExactlyOnce: exactlyOnce}
			var output strings.Builder
			if err := command.Run(t.Context(), io.MultiWriter(&output, t.Output())); err != nil {
				t.Fatal(err)
			}
			if !strings.Contains(output.String(), "key cursors were in use") {
				t.Error("no burst created a key cursor")
			}
		})
	}
}

func TestSeedDeterminesFaultsAndRecords(t *testing.T) {
	planFaults := func(seed uint64) []fault {
		faults, err := (&runCommand{Seed: seed, Faults: 500, Every: time.Second, Kafka: true}).planFaults()
		if err != nil {
			t.Fatal(err)
		}
		return faults
	}
	faults := planFaults(1)
	if !slices.Equal(faults, planFaults(1)) || slices.Equal(faults, planFaults(2)) {
		t.Error("planFaults must return equal faults for equal seeds, and different faults for different seeds")
	}
	generateRecords := func(seed uint64) workload {
		records, _ := newWorkload(seed, 1000, 10, faults)
		return records
	}
	if records := generateRecords(1); !slices.Equal(records, generateRecords(1)) || slices.Equal(records, generateRecords(2)) {
		t.Error("generateRecords must return equal records for equal seeds, and different records for different seeds")
	}
	for _, k := range faultKinds {
		if !slices.ContainsFunc(faults, func(f fault) bool { return f.faultKind == k }) {
			t.Errorf("no planned fault has the kind %s", k.name)
		}
	}
}

func TestMutationPatternsMatchSource(t *testing.T) {
	for _, m := range mutations {
		if _, err := m.applyToSource("../.."); err != nil {
			t.Error(err)
		}
	}
}
