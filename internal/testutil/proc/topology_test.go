package proc

import (
	"strings"
	"testing"
)

func TestTopologyMergesFlagsAndSelectsSinkWriter(t *testing.T) {
	workerWrites := Topology{Brokers: "b", Source: "in", Sink: "out", Group: "g"}
	stageWrites := workerWrites
	stageWrites.StageWrites = true
	for expected, spec := range map[string]Spec{
		"--brokers b --topic in --group g --listen :1 --admin=":            workerWrites.NewStageSpec("", "--listen", ":1", "--admin="),
		"--brokers b --topic in --group g --sink out --listen :1 --admin=": stageWrites.NewStageSpec("", "--listen", ":1", "--admin="),
		"--brokers b --concurrency 2 --sink out":                           workerWrites.NewWorkerSpec("", 2),
		"--brokers b --concurrency 2 --discard-results":                    workerWrites.NewWorkerSpec("", 2, "--discard-results"),
		"--brokers b --concurrency 2 --stage x --stage y":                  stageWrites.NewWorkerSpec("", 2, "--stage", "x", "--stage", "y"),
	} {
		if got := strings.Join(spec.Args, " "); got != expected {
			t.Errorf("got %q, expected %q", got, expected)
		}
	}
}
