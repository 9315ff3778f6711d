package try

import "testing"

func TestUnansweredRecordsOfAStreamBatchAreRetriedSingly(t *testing.T) {
	t.Parallel()
	const command = `while IFS= read -r line; do case $line in *bad) exit 65 ;; *) echo "$line" ;; esac; done`
	output := runTry(t, "a\nbad\nc", "--exec", command, "--exec-mode", "stream", "--exec-echo-id", "--batch", "3", "--no-compare")
	expectSubstrings(t, output, "1: done", "2: rejected", "3: done")
}
