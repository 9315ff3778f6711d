package legacy

import (
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// getPythonCommand uses the interpreter's path, since a version manager's shim starts
// slowly.
func getPythonCommand(t testing.TB) string {
	return "env -u PYTHONUNBUFFERED '" + strings.TrimSpace(testtool.Run(t, "python3", "-c", "import sys; print(sys.executable)")) + "' testdata/uppercase.py"
}

// Every program works in once and batch mode. In stream mode, a program that buffers its
// output must cause an error that mentions flushing, never a wrong result.
func TestUnmodifiedProgramsInEveryMode(t *testing.T) {
	t.Parallel()
	requireCommand := func(command string) func(testing.TB) string {
		return func(t testing.TB) string {
			testtool.Require(t, strings.Fields(command)[0])
			return command
		}
	}
	compileCOBOL := func(source string) func(testing.TB) string {
		return func(t testing.TB) string {
			binary := filepath.Join(t.TempDir(), "uppercase")
			testtool.Run(t, "cobc", "-x", "-o", binary, source)
			return binary
		}
	}
	classDirectory := t.TempDir()
	var compileOnce sync.Once
	compileJava := func(outputMethod string) func(testing.TB) string {
		return func(t testing.TB) string {
			testtool.Require(t, "javac", "java")
			compileOnce.Do(func() {
				testtool.Run(t, "javac", "-J-XX:TieredStopAtLevel=1", "-d", classDirectory, "testdata/Uppercase.java")
			})
			return "java -XX:TieredStopAtLevel=1 -cp " + classDirectory + " Uppercase " + outputMethod
		}
	}
	pipeAndTerminal, terminal := []string{"stream", "terminal"}, []string{"terminal"}
	for name, testCase := range map[string]struct {
		command        func(testing.TB) string
		streamingModes []string
	}{
		"COBOL DISPLAY":    {compileCOBOL("testdata/display.cob"), pipeAndTerminal},
		"COBOL WRITE":      {compileCOBOL("testdata/write.cob"), terminal},
		"Java println":     {compileJava("println"), pipeAndTerminal},
		"Java PrintWriter": {compileJava("buffered"), nil},
		"Python":           {getPythonCommand, terminal},
		"Perl":             {requireCommand(`perl -ne 'print uc'`), terminal},
		"sed":              {requireCommand("sed y/ab/AB/"), terminal},
		"tr":               {requireCommand("tr a-z A-Z"), terminal},
		"tr under stdbuf":  {requireCommand("stdbuf -oL tr a-z A-Z"), pipeAndTerminal},
		"jq":               {requireCommand("jq -MRr ascii_upcase"), terminal},
		"mawk":             {requireCommand("mawk '{print toupper($0)}'"), nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			command := testCase.command(t)
			var checks sync.WaitGroup
			for _, mode := range []string{"once", "batch", "stream", "terminal"} {
				if modeConfigs[mode].Mode != Stream || slices.Contains(testCase.streamingModes, mode) {
					handler := newProgramHandler(t, mode, command)
					checks.Go(func() {
						expectMatches(t, handleRecords(newTimeoutContext(t, testTimeout), handler, newRecords("a", "b")), "=A", "=B")
					})
				} else if runtime.GOOS == "linux" { // other systems' tools buffer differently
					expire, ctx := newShellTimeout(t, 55)
					handler := newProgramHandler(t, mode, expire+"; "+command)
					checks.Go(func() {
						expectMatch(t, formatOutcome(handler.Handle(ctx, newRecord("a"))), "unavailable: *doesn't flush*")
					})
				}
			}
			checks.Wait()
		})
	}
}

// BenchmarkPythonModes reports the speedup over once mode of batch mode, with batches of
// 100, and of stream mode, with a running process.
func BenchmarkPythonModes(b *testing.B) {
	command := getPythonCommand(b)
	batch := newRecords(slices.Repeat([]string{"a record"}, 100)...)
	newTimer := func(mode string, size int) func() float64 {
		handler := newProgramHandler(b, mode, command)
		handleRecord(b, handler, batch[0])
		return func() float64 {
			start := time.Now()
			replies := handleRecords(b.Context(), handler, batch[:size])
			elapsed := time.Since(start)
			expectMatches(b, replies, slices.Repeat([]string{"=A RECORD"}, size)...)
			return elapsed.Seconds() / float64(size)
		}
	}
	timeOnce, timeBatch, timeStream := newTimer("once", 2), newTimer("batch", 100), newTimer("terminal", 100)
	var onceSeconds, batchSeconds, streamSeconds float64
	for b.Loop() {
		onceSeconds, batchSeconds, streamSeconds = onceSeconds+timeOnce(), batchSeconds+timeBatch(), streamSeconds+timeStream()
	}
	b.ReportMetric(onceSeconds/batchSeconds, "batch-speedup")
	b.ReportMetric(onceSeconds/streamSeconds, "stream-speedup")
	b.ReportMetric(float64(b.N)/onceSeconds, "once-records/s")
}
