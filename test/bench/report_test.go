package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestTrialIDsAreUnique(t *testing.T) {
	rows, isUsed := slices.Concat(newPeerRows(), newInterfaceRows()), map[string]bool{}
	assignRowNames(rows)
	for _, trial := range listTrials(rows) {
		if isUsed[trial.getID()] {
			t.Errorf("two trials have the id %q, so their stored runs would be merged", trial.getID())
		}
		isUsed[trial.getID()] = true
	}
}

func TestPublishWritesStoredRuns(t *testing.T) {
	t.Chdir(t.TempDir())
	const template = "<!-- bench:setup -->\n<!-- /bench:setup -->\n<!-- bench:peers -->\nold\n<!-- /bench:peers -->\n<!-- bench:interfaces -->\n<!-- /bench:interfaces -->\n"
	if err := os.MkdirAll(filepath.Dir(documentPath), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := writeFile(documentPath, template); err != nil {
		t.Fatal(err)
	}
	newTrial := func(kind, name string) *trial { return &trial{contender: contender{kind: kind, name: name}} }
	weirTrial, bento, parallel := newTrial(kindWeir, "Weir"), newTrial(kindBento, "Bento"), newTrial(kindParallel, "Parallel Consumer")
	variant, direct := newTrial(kindWeir, "Weir"), newTrial(kindBaseline, directCallsName)
	trials := []*trial{weirTrial, bento, parallel}
	peerRows := []row{{"a", "A", rate, trials}, {"a", "", completionTime, trials}, {"b", "B", rate, []*trial{variant, bento}}}
	interfaceRows := []row{{"c", "C", rate, []*trial{variant, weirTrial}}, {"d", "D", slotUsage, []*trial{variant, direct}}, {"e", "", replayRate, []*trial{variant, direct}}}
	assignRowNames(slices.Concat(peerRows, interfaceRows))

	// Each repeat reopens the store, as a resumed benchmark does.
	for repeat, weirRate := range []float64{1900, 2100} {
		results, err := openStore("results/abc.json")
		if err != nil {
			t.Fatal(err)
		}
		if err := results.publish(peerRows, interfaceRows, 2); err == nil {
			t.Errorf("publish returned no error with %d of 2 runs", repeat)
		}
		for trial, measured := range map[*trial]sample{
			weirTrial: {rate: weirRate, completionTime: 2}, bento: {rate: 500, completionTime: 4, unfinished: 7}, parallel: {rate: 1000, completionTime: 1},
			variant: {rate: 1500, slotUsage: 95, replayRate: 30}, direct: {rate: 100, slotUsage: 97},
		} {
			if err := results.addRun(trial, storedRun{"abc", measured}); err != nil {
				t.Fatal(err)
			}
		}
	}
	results, err := openStore("results/abc.json")
	if err == nil {
		err = results.publish(peerRows, interfaceRows, 2)
	}
	if err != nil {
		t.Fatal(err)
	}
	page, _ := os.ReadFile(documentPath)
	for _, expected := range []string{
		"Measured at commit abc on",
		"<!-- bench:peers -->\n| Work |",
		"| `a` A | 2,000/s ±5% | 500/s ±0% | 1,000/s ±0% |  | 2.00× |",
		"| ↳ completion time | 2.00 s ±0% | over 4.00 s | 1.00 s ±0% |  | 0.50× |",
		"| `b` B | 1,500/s ±0% |  |  |  | 3.00× |",
		"| `c` C | 1,500/s ±0% | 0.75× `a` |",
		"| `d` D: slots in use | 95.0% ±0% | direct calls: 97.0% |",
		"| `e` | 30/s ±0% | 0.30× direct calls |",
	} {
		if !strings.Contains(string(page), expected) {
			t.Errorf("the page lacks %q:\n%s", expected, page)
		}
	}
	if _, err := fillSection(template, "missing", ""); err == nil {
		t.Error("fillSection returned no error for a missing section")
	}
}
