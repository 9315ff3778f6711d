package legacy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/pkg/worker"
)

var modeConfigs = map[string]ProgramConfig{
	"once":           {},
	"batch":          {Mode: Batch},
	"batch sentinel": {Mode: Batch, Sentinel: "{id}"},
	"batch id":       {Mode: Batch, EchoID: true},
	"stream":         {Mode: Stream, Sentinel: "{id}"},
	"stream id":      {Mode: Stream, EchoID: true},
	"stream batch":   {Mode: Stream, EchoID: true, StreamBatch: true},
	"terminal":       {Mode: Stream, Sentinel: "{id}", Terminal: true},
}

func newProgramHandler(t testing.TB, mode, command string) Handler {
	config := modeConfigs[mode]
	config.Command = command
	return newHandler(t, Program, config)
}

func runInEveryMode(t *testing.T, runTest func(t *testing.T, mode string)) {
	t.Parallel()
	for mode := range modeConfigs {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			runTest(t, mode)
		})
	}
}

// buildEchoScript returns a shell script that echoes each line that no caseClauses
// match.
func buildEchoScript(caseClauses string) string {
	return `while IFS= read -r l; do case $l in ` + caseClauses + ` ;; *) echo "$l" ;; esac; done`
}

func TestValuesRoundTripThroughPrograms(t *testing.T) {
	runInEveryMode(t, func(t *testing.T, mode string) { expectValuesRoundTrip(t, newProgramHandler(t, mode, "cat")) })
	expectValuesRoundTrip(t, newHandler(t, Program, ProgramConfig{Command: "cat", Binary: true}))
}

func TestExitStatusDeterminesOutcome(t *testing.T) {
	runInEveryMode(t, func(t *testing.T, mode string) {
		handler := newProgramHandler(t, mode, buildEchoScript(`*exit*) printf half; echo reason >&2; exit "${l##* }" ;; *kill) kill -9 $$`))
		for value, expected := range map[string]string{
			"exit 65": "rejected: *exit status 65; stderr: reason", "exit 75": "unavailable: *", "exit 126": "unavailable: *",
			"exit 1": "failed: *exit status 1; stderr: reason", "kill": "failed: *signal: killed",
		} {
			expectMatch(t, handleRecord(t, handler, newRecord(value)), expected)
			expectMatch(t, handleRecord(t, handler, newRecord("valid")), "=valid")
		}
		expectMatch(t, handleRecord(t, newProgramHandler(t, mode, "./no-such-program"), newRecord("a")), "unavailable: *exit status 127; stderr: *no-such-program*")
	})
	expectMatch(t, handleRecord(t, newProgramHandler(t, "once", "./no-such-program | tail -n +2"), newRecord("a")), "unavailable: *exit status 127*")
	expectMatch(t, handleRecord(t, newProgramHandler(t, "once", "(echo half; exit 3) | cat"), newRecord("a")), "failed: *exit status 3*")
}

func TestOnceAppendsAndTrimsOneNewline(t *testing.T) {
	t.Parallel()
	expectMatch(t, handleRecord(t, newProgramHandler(t, "once", "cat; echo end; echo"), newRecord("a\nb")), "=a\nb\nend\n")
	expectMatch(t, handleRecord(t, newHandler(t, Program, ProgramConfig{Command: "cat; echo end", Binary: true}), newRecord("a")), "=aend\n")
	expectMatch(t, handleRecord(t, newProgramHandler(t, "once", "true"), newRecord(strings.Repeat("unread", 100_000))), "no result")
	expectMatch(t, handleRecord(t, newProgramHandler(t, "once", "(sleep 0.05; echo late) &"), newRecord("a")), "=late")
}

func TestLargeStderrAndLargeReply(t *testing.T) {
	runInEveryMode(t, func(t *testing.T, mode string) {
		const writeStderr = `head -c 5000000 /dev/zero | tr '\0' x >&2; `
		value := strings.Repeat("0123456789", 20_000)
		expectMatch(t, handleRecord(t, newProgramHandler(t, mode, writeStderr+"cat"), newRecord(value)), "="+value)
		reply := handleRecord(t, newProgramHandler(t, mode, writeStderr+"printf 'the end' >&2; exit 3"), newRecord("a"))
		if !strings.HasSuffix(reply, "xxthe end") || len(reply) > 1200 {
			t.Errorf("got %d bytes, %.200q; expected the tail of stderr", len(reply), reply)
		}
	})
}

func TestUnboundedOutputFails(t *testing.T) {
	runInEveryMode(t, func(t *testing.T, mode string) {
		expectMatch(t, handleRecord(t, newProgramHandler(t, mode, buildEchoScript(`*unbounded) cat /dev/zero`)), newRecord("unbounded")), "failed: the reply is longer than 16777216 bytes*")
	})
}

func TestLineEndings(t *testing.T) {
	runInEveryMode(t, func(t *testing.T, mode string) {
		handler := newProgramHandler(t, mode, buildEchoScript(`*) printf '%s\r\n' "$l"`))
		replies := handleRecords(newTimeoutContext(t, testTimeout), handler, newRecords("a", "b\nc", "d", "e\rf"))
		if mode == "once" {
			expectMatches(t, replies, "=a", "=b\r\nc", "=d", "=e\rf")
		} else {
			expectMatches(t, replies, "=a", "rejected: *line break*", "=d", "rejected: *line break*")
		}
	})
}

func TestRepliesAreNeverMismatched(t *testing.T) {
	t.Parallel()
	const (
		banner  = `echo welcome; `
		extra   = `*b) printf '%s\n%s\n' "$l" "$l"`
		missing = `*b) :`
		delayed = `*b) held=$l ;; *c) echo "$held"; echo "$l"`
	)
	for _, testCase := range []struct {
		name, mode, command string
		expected            []string
	}{
		{"banner", "stream", banner + "cat", []string{"unavailable: *banner*", "unavailable: *", "unavailable: *"}},
		{"banner", "stream id", banner + "cat", []string{"failed: *banner*", "failed: *", "failed: *"}},
		{"banner", "batch id", banner + "cat", []string{"failed: *4 lines for 3 input lines: a banner*"}},
		{"banner that hides a missing line", "batch", banner + buildEchoScript(missing), []string{"unavailable: *banner*"}},
		{"extra", "stream", buildEchoScript(extra), []string{"=a", "failed: *extra line*", "=c"}},
		{"extra", "terminal", buildEchoScript(extra), []string{"=a", "failed: *extra line*", "=c"}},
		{"extra", "batch", buildEchoScript(extra), []string{"failed: *4 lines for 3 input lines: *extra line*"}},
		{"missing", "stream", buildEchoScript(missing), []string{"=a", "failed: *missing or delayed", "=c"}},
		{"missing", "batch", buildEchoScript(missing), []string{"failed: *2 lines for 3 input lines: a missing line*"}},
		{"extra that hides a missing line", "batch sentinel", buildEchoScript(`*a) : ;; ` + extra), []string{"failed: *missing or delayed"}},
		{"delayed", "stream", buildEchoScript(delayed), []string{"=a", "failed: *missing or delayed", "failed: *extra line*"}},
		{"delayed", "batch sentinel", buildEchoScript(delayed), []string{"failed: *missing or delayed"}},
		{"delayed", "stream id", buildEchoScript(`*a) held=$l; echo "$l" ;; *b) echo "$held"`), []string{"=a", "failed: *a delayed line*", "=c"}},
		{"reordered", "batch id", "sort -r", []string{"failed: *this record's id*"}},
	} {
		t.Run(testCase.name+" in "+testCase.mode, func(t *testing.T) {
			t.Parallel()
			expectMatches(t, handleRecords(newTimeoutContext(t, testTimeout), newProgramHandler(t, testCase.mode, testCase.command), newRecords("a", "b", "c")), testCase.expected...)
		})
	}
}

func TestStreamProcessIsReusedUntilTimeout(t *testing.T) {
	t.Parallel()
	expire, ctx := newShellTimeout(t, 40)
	handler := newHandler(t, Program, ProgramConfig{
		Command: buildEchoScript(`PING) echo PONG ;; pid) echo $$ ;; slow) ` + expire + `; sleep 60; echo slow`), Mode: Stream, Sentinel: "PING", SentinelReply: "PONG",
	})
	first := handleRecord(t, handler, newRecord("pid"))
	expectMatch(t, handleRecord(t, handler, newRecord("pid")), first)
	expectMatch(t, formatOutcome(handler.Handle(ctx, newRecord("slow"))), "failed: no complete reply: *flush*deadline exceeded")
	if second := handleRecord(t, handler, newRecord("pid")); second == first || !strings.HasPrefix(second, "=") {
		t.Errorf("got %q after %q, expected a new process", second, first)
	}
}

func TestCloseWaitsForIdleProcessToExit(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "totals")
	handler := newProgramHandler(t, "stream", "cat; echo saved > "+path)
	expectMatch(t, handleRecord(t, handler, newRecord("a")), "=a")
	_ = handler.Close()
	content, _ := os.ReadFile(path)
	expectMatch(t, string(content), "saved\n")
	expectMatch(t, handleRecord(t, handler, newRecord("a")), "unavailable: the handler is closed")
}

func TestEnvironmentHasRecordFieldsAndNoSecrets(t *testing.T) {
	t.Setenv("WEIR_HEADER", "secret")
	t.Setenv("WEIR_RECORD_KEY", "stale")
	t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", "secret")
	t.Setenv("LEGACY_DB", "kept")
	handler := newProgramHandler(t, "once", `env | grep -E '^(WEIR_|LEGACY_DB|OTEL_EXPORTER_OTLP_HEADERS)' | LC_ALL=C sort | tr '\n' ' '`)
	r := worker.Record{Topic: "t", Partition: 1, Offset: 7, Attempt: 2, Key: []byte("$(exit 1)"), Headers: []worker.Header{{Key: "h"}}}
	expectMatch(t, handleRecord(t, handler, r), "=LEGACY_DB=kept WEIR_IDEMPOTENCY_KEY=7 WEIR_RECORD_ATTEMPT=2 WEIR_RECORD_HEADERS=h WEIR_RECORD_KEY=$(exit 1) "+
		"WEIR_RECORD_KEY_ENCODED=%24%28exit%201%29 WEIR_RECORD_OFFSET=7 WEIR_RECORD_PARTITION=1 WEIR_RECORD_TOMBSTONE=true WEIR_RECORD_TOPIC=t ")
	r.Key = []byte("a\x00")
	expectMatch(t, handleRecord(t, handler, r), "=*HEADERS=h WEIR_RECORD_KEY_ENCODED=a%00 *")
	r.Key = []byte(strings.Repeat("k", 2<<20))
	expectMatch(t, handleRecord(t, handler, r), "rejected: the key and headers are too large*")
}

// buildSleepScript returns a script that forks a child that keeps stdout open, and
// appends both process ids to path.
func buildSleepScript(path string) string { return "sleep 60 & echo $$ $! >> " + path + "; wait" }

func readProcessIDs(path string) []string {
	content, _ := os.ReadFile(path)
	return strings.Fields(string(content))
}

// waitForProcessExit waits until each of ids has exited. A zombie counts as exited only
// if its parent is another process.
func waitForProcessExit(t *testing.T, ids []string) {
	t.Helper()
	testtool.Require(t, "ps")
	waitUntil(t, "the processes to exit", func() bool {
		psOutput, _ := exec.CommandContext(t.Context(), "ps", "-o", "ppid=", "-o", "stat=", "-p", strings.Join(ids, ",")).Output()
		for line := range strings.Lines(string(psOutput)) {
			if fields := strings.Fields(line); fields[0] == fmt.Sprint(os.Getpid()) || fields[1][0] != 'Z' {
				return false
			}
		}
		return true
	})
}

func TestCancellationLeaksNoProcessOrDescriptor(t *testing.T) {
	countDescriptors := func() int {
		entries, _ := os.ReadDir("/dev/fd")
		return len(entries)
	}
	initialCount, path := countDescriptors(), filepath.Join(t.TempDir(), "ids")
	for _, mode := range []string{"once", "batch id", "stream id", "terminal"} {
		handler := newProgramHandler(t, mode, buildSleepScript(path))
		for range 13 {
			previousIDCount := len(readProcessIDs(path))
			ctx, cancel := context.WithCancel(t.Context())
			callErrors := make(chan error)
			go func() {
				_, err := handler.Handle(ctx, newRecord("a"))
				callErrors <- err
			}()
			waitUntil(t, "the sleep script to start", func() bool { return len(readProcessIDs(path)) > previousIDCount })
			cancel()
			if err := <-callErrors; !errors.Is(err, context.Canceled) {
				t.Fatalf("%s: the call returned %v; expected context.Canceled", mode, err)
			}
		}
		waitForProcessExit(t, readProcessIDs(path))
		_ = handler.Close()
	}
	if finalCount := countDescriptors(); finalCount > initialCount {
		t.Errorf("%d descriptors, up from %d", finalCount, initialCount)
	}
}

func TestCloseKillsRunningProcess(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "ids")
	handler := newProgramHandler(t, "once", buildSleepScript(path))
	reply := make(chan string)
	go func() { reply <- handleRecord(t, handler, newRecord("a")) }()
	waitUntil(t, "the sleep script to start", func() bool { return len(readProcessIDs(path)) > 0 })
	_ = handler.Close()
	expectMatch(t, <-reply, "failed: *")
	waitForProcessExit(t, readProcessIDs(path))
}

func TestProcessesExitWhenWorkerIsKilled(t *testing.T) {
	const variable = "LEGACY_TEST_PID_FILE"
	if path := os.Getenv(variable); path != "" {
		handleRecord(t, newProgramHandler(t, "once", "read -r _; "+buildSleepScript(path)), newRecord("a"))
		return
	}
	t.Parallel()
	path := filepath.Join(t.TempDir(), "ids")
	workerProcess := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	workerProcess.Env = append(os.Environ(), variable+"="+path)
	if err := workerProcess.Start(); err != nil {
		t.Fatal(err)
	}
	waitUntil(t, "the sleep script to start", func() bool { return len(readProcessIDs(path)) > 0 })
	_ = workerProcess.Process.Kill()
	_ = workerProcess.Wait()
	waitForProcessExit(t, readProcessIDs(path))
}

func TestEnvironmentCredentialsAreRedactedFromStderr(t *testing.T) {
	t.Setenv("BILLING_TOKEN", "t0ken")
	t.Setenv("DATABASE_URL", "postgres://billing:pw1@db/orders")
	t.Setenv("USE_TOKEN", "0")
	t.Setenv("BILLING_REGION", "europe")
	handler := newHandler(t, Program, ProgramConfig{Command: `echo "$BILLING_TOKEN $DATABASE_URL $BILLING_REGION" >&2; exit 1`})
	expectMatch(t, handleRecord(t, handler, newRecord("a")), "failed: exit status 1; stderr: [hidden] postgres://billing:[hidden]@db/orders europe")
	// The last kilobyte starts inside the token.
	handler = newHandler(t, Program, ProgramConfig{Command: `printf '%s %01020d' "$BILLING_TOKEN" 0 >&2; exit 1`})
	expectMatch(t, handleRecord(t, handler, newRecord("a")), "failed: exit status 1; stderr: 000*")
}

func TestTerminalEscapeSequencesFailCall(t *testing.T) {
	t.Parallel()
	handler := newHandler(t, Program, ProgramConfig{Mode: Stream, Terminal: true, Sentinel: "{id}", Command: `while read -r line; do printf '\033[32m%s\n' "$line"; done`})
	expectMatch(t, handleRecord(t, handler, newRecord("a")), "failed: *escape sequences*")
	handler = newHandler(t, Program, ProgramConfig{Mode: Stream, Terminal: true, Sentinel: "{id}", Command: "cat"})
	expectMatch(t, handleRecord(t, handler, newRecord("\x1b[32ma")), "=\x1b[32ma")
}
