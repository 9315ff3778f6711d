package test

import (
	"bytes"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestStreamBatchRejectsOnlyTheRecordThatEndsTheProcess(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	p := e2e.New(t, 1)
	p.ExpectedResult = bytes.Clone
	p.Produce(16, 16)
	stage := p.StartStage("--attempts", "1")
	const program = `while IFS= read -r line; do case $line in *value-3) exit 65 ;; esac; echo "$line"; done`
	worker := p.StartWorker(stage, 1, "--exec", program, "--exec-mode", "stream", "--exec-echo-id", "--batch", "8")
	produceUntilDeadLettered(t, p, stage, 1)
	assertDeadLetters(t, p.DrainAndCheck(), map[string]string{"value-3": "rejected"})
	worker.Stop()
}
