package legacy

import (
	"context"
	"crypto/x509"
	"os"
	"testing"
	"time"
)

// An expiringContext reports its cancellation as an expired deadline.
type expiringContext struct{ context.Context }

func (c expiringContext) Err() error { return context.Cause(c.Context) }

// newExpiringContext returns a context that times out once isDue returns true. A real timeout could
// expire before the call has reached the state that the test is about.
func newExpiringContext(t testing.TB, isDue func() bool) context.Context {
	ctx, cancel := context.WithCancelCause(newTimeoutContext(t, testTimeout))
	go func() {
		for ctx.Err() == nil && !isDue() {
			time.Sleep(5 * time.Millisecond)
		}
		cancel(context.DeadlineExceeded)
	}()
	return expiringContext{ctx}
}

// delayCondition returns a condition that is true once condition has been true for pollCount polls of
// newExpiringContext. Unlike a duration, that count does not advance while the process is stalled.
func delayCondition(pollCount int, condition func() bool) func() bool {
	return func() bool {
		if condition() {
			pollCount--
		}
		return pollCount < 0
	}
}

// newShellTimeout returns a shell command, and a context that times out pollCount polls after the
// command has run. The command can run before the handler's write to stdin has returned.
func newShellTimeout(t testing.TB, pollCount int) (command string, ctx context.Context) {
	path := t.TempDir() + "/started"
	return ": > " + path, newExpiringContext(t, delayCondition(pollCount, func() bool {
		_, err := os.Stat(path)
		return err == nil
	}))
}

// loadSystemRoots caches the system's certificates, whose parsing would otherwise count against the
// first handshake's timeout.
func loadSystemRoots() { _, _ = x509.SystemCertPool() }
