package try

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/configfile"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/processor2/internal/handlerflags"
)

var durationPattern = regexp.MustCompile(`\b[0-9.]+(ns|µs|ms|s)\b`)

// runTry returns the command's output, with each duration replaced by T, followed by its
// error.
func runTry(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	var grammar struct {
		Command
		cli.CommonFlags
	}
	parsed, err := kong.Must(&grammar, handlerflags.Defaults).Parse(args)
	var file *configfile.File
	if err == nil && grammar.Config != "" {
		if file, err = configfile.Load(grammar.Config, configfile.DescribeCommands(parsed.Model)); err == nil {
			_, err = file.Apply(parsed)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	var output strings.Builder
	err = grammar.Run(t.Context(), cli.Streams{In: strings.NewReader(stdin), Out: &output}, &grammar.CommonFlags, zap.NewNop())
	if usage.Is(err) {
		output.WriteString("usage ")
	}
	return fmt.Sprint(durationPattern.ReplaceAllString(output.String(), "T"), "error: ", err)
}

func expectSubstrings(t *testing.T, got string, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if !strings.Contains(got, substring) {
			t.Errorf("no %q in:\n%s", substring, got)
		}
	}
}

const rejectingScript = `while IFS= read -r l; do [ "$l" != bad ] || { echo invalid >&2; exit 65; }; echo "<$l>"; done`

func TestEachOutcomeIsPrinted(t *testing.T) {
	t.Parallel()
	expectSubstrings(t, runTry(t, "", "--exec", rejectingScript, "--no-compare", "--key-separator", "=", "k=a,\x1b[2J", "bad"), `1: done in T
   key     k
   value   a,\x1b[2J
   result  <a,\x1b[2J>
2: rejected in T
   value   bad
   error   exit status 65; stderr: invalid

1 of 2 done.
error: 1 of 2 samples did not succeed`)
}

func TestFailedBatchIsSplit(t *testing.T) {
	t.Parallel()
	expectSubstrings(t, runTry(t, "a\nbad\nc\nd", "--exec", rejectingScript, "--exec-mode", "batch", "--batch", "10"),
		"1: done", "2: rejected", "3: done", "once gives the same results")
}

func TestOnlyModesMatchingOnceAreRecommended(t *testing.T) {
	t.Parallel()
	expectSubstrings(t, runTry(t, "a\nbad\nc\nd\n", "--exec", rejectingScript, "--batch", "50"),
		"--exec-mode batch --batch 50\n      T per record, same results", "Fastest with the same results: --exec-mode ")

	const counter = `n=0; while read -r l; do n=$((n+1)); echo "$l $n"; done`
	got := runTry(t, "a\nb\nc", "--exec", counter)
	expectSubstrings(t, got, "failed: sample 2 returns b 2, but b 1 in once mode", "Fastest with the same results: --exec-mode once\nerror: <nil>")
	expectSubstrings(t, runTry(t, "a\nb", "--exec", counter, "--exec-mode", "batch", "--batch", "2"), "error: --exec-mode batch differs from once mode")
}

func TestSampleFileEncodingsAndLineEndings(t *testing.T) {
	t.Parallel()
	expected := runTry(t, "a\nb\n", "--simulate", "0")
	expectSubstrings(t, expected, "result  a\n", "result  b\n", "2 of 2 done.\nerror: <nil>")
	for _, content := range []string{"a\nb", "\ufeffa\r\n\r\nb\r\n", "\xff\xfea\x00\r\x00\n\x00b\x00", "a\nb\nbeyond the count\n"} {
		path := filepath.Join(t.TempDir(), "samples.txt")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		expectSubstrings(t, runTry(t, "", "--simulate", "0", "--count", "2", "--file", path), expected)
	}
}

func TestEachRunHasNewIdempotencyKeys(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.Header.Get("Idempotency-Key"))
	}))
	defer server.Close()
	if first := runTry(t, "a", "--http", server.URL); first == runTry(t, "a", "--http", server.URL) {
		t.Errorf("two runs sent the same idempotency key:\n%s", first)
	}
}

func TestUsageErrors(t *testing.T) {
	t.Parallel()
	expectSubstrings(t, runTry(t, "\n", "--simulate", "0"), "usage error: no samples")
	expectSubstrings(t, runTry(t, "", "--simulate", "0", "--file", "missing.txt"), "usage error: --file: open missing.txt")
	expectSubstrings(t, runTry(t, "", "--simulate", "0", "--file", "-", "a"), "usage error: give samples as arguments or with --file")
	expectSubstrings(t, runTry(t, "a", "--simulate", "0", "--batch", "0"), "usage error: --count, --batch and --timeout")
	expectSubstrings(t, runTry(t, "a\nb\nc", "--exec", "cat", "--exec-sentinel", "PING"), "usage error: put {id} in --exec-sentinel")
}
