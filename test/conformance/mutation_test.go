package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// Each case mutates one line of the Python library, and expects a check to fail.
func TestSuiteFailsBrokenWorkers(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ check, file, original, mutated, expected string }{
		{"credit", "_config.py", `"concurrency": int`, `"concurrency": lambda text: 1 + int(text)`, "slots busy"},
		{"outcomes", "_convert.py", "kind=Outcome.KIND_FAILED", "kind=Outcome.KIND_DONE", "no record loss"},
		{"unknown-outcome", "_convert.py", "isinstance(error, Conflict)", "False", "costs no attempt"},
		{"unknown-outcome", "_convert.py", "record.idempotency_key or ", "", "expected the original"},
		{"outage", "_breaker.py", "if is_overtaken or", "if True or", "handler that is down"},
		{"drain", "_worker.py", "restore_handlers()  #", "__import__('os')._exit(0)  #", "exited with calls running"},
		{"keepalive", "_worker.py", "    dispatcher.pool.advance_time()", "    time.sleep(30 * bool(dispatcher.pool.get_vitals().running))", "expected one connection"},
		{"tls", "_config.py", "    return context", "    context.check_hostname = False\n    return context", "for another host"},
		{"record", "_convert.py", "record.retries + 1", "record.retries", "Weir-Attempt"},
		{"stages", "_worker.py", "time.monotonic() + self.config.drain", "0", "expected none"},
		{"retry-after", "_convert.py", "error.retry_after * 1000", "0", "Retry-After"},
		{"partial-outage", "_breaker.py", "if is_overtaken or ", "if ", "limit stays above 0"},
	} {
		t.Run(c.check, func(t *testing.T) {
			t.Parallel()
			commandLine, directory := getPythonCommand(t), t.TempDir()
			requireNoError(t, os.CopyFS(filepath.Join(directory, "weir"), os.DirFS("../../sdk/python/weir")))
			path := filepath.Join(directory, "weir", c.file)
			source, err := os.ReadFile(path)
			requireNoError(t, err)
			if !strings.Contains(string(source), c.original) {
				t.Fatalf("%s does not contain %q, the text to mutate", c.file, c.original)
			}
			requireNoError(t, os.WriteFile(path, []byte(strings.Replace(string(source), c.original, c.mutated, 1)), 0o600))

			recorder, done := &failureRecorder{TB: t}, make(chan struct{})
			go func() {
				defer close(done)
				checks[c.check](recorder, append([]string{"env", "PYTHONPATH=" + directory}, commandLine...))
			}()
			<-done
			if !strings.Contains(recorder.failure, c.expected) {
				t.Errorf("the check's failure is %q; expected one with %q", recorder.failure, c.expected)
			}
		})
	}
}

// A failureRecorder records a check's fatal failure instead of failing the test.
type failureRecorder struct {
	testing.TB
	failure string
}

func (r *failureRecorder) Fatalf(format string, a ...any) { r.Fatal(fmt.Sprintf(format, a...)) }

func (r *failureRecorder) Fatal(a ...any) {
	r.failure = fmt.Sprint(a...)
	runtime.Goexit()
}
