package try

import "testing"

func TestEscapedTabSeparatesKeys(t *testing.T) {
	t.Parallel()
	const expected = "key     k\n   value   v\n"
	expectSubstrings(t, runTry(t, "k\tv\n", "--simulate", "0", "--key-separator", `\t`), expected)
	expectSubstrings(t, runTry(t, "", "--simulate", "0", "--key-separator", `\t`, "k\tv"), expected)
}

func TestBinarySampleIsNeverSplitByDefault(t *testing.T) {
	t.Parallel()
	const protobuf = "\n\x03Ada\x10\n"
	args := []string{"--exec", "cat", "--binary"}
	expectSubstrings(t, runTry(t, protobuf, args...), "usage error: line 2 has a control character", "--input-format whole")
	expectSubstrings(t, runTry(t, protobuf, append(args, "--input-format", "whole")...), `result  \n\x03Ada\x10\n`+"\n", "1 of 1 done")
	expectSubstrings(t, runTry(t, protobuf, append(args, "--input-format", "lines")...), `result  \x03Ada\x10`+"\n")
}

func TestCSVSamples(t *testing.T) {
	t.Parallel()
	const input = "name,n\n\"Smith, Ada\",1\n"
	expectSubstrings(t, runTry(t, input, "--simulate", "0", "--key-separator", ","), "error: line 2", "--input-format csv")
	expectSubstrings(t, runTry(t, input, "--simulate", "0", "--input-format", "csv", "--key-column", "name"),
		"key     Smith, Ada\n   value   1\n", "1 of 1 done")
}

func TestQuotedCSVKeyInArgumentIsRejected(t *testing.T) {
	t.Parallel()
	args := []string{"--simulate", "0", "--key-separator", ",", "k,1", `"Smith, Ada",1`}
	expectSubstrings(t, runTry(t, "", args...), "usage error: sample 2: has a quoted CSV field")
	expectSubstrings(t, runTry(t, "", append(args, "--verbatim")...), "key     \"Smith\n", "2 of 2 done")
}
