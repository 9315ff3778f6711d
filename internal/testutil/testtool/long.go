package testtool

import (
	"os"
	"testing"
)

// IsLong reports whether WEIR_TEST_LONG=1, which CI sets. It enables the long tests, and
// every scenario and seed of the others.
func IsLong() bool { return os.Getenv("WEIR_TEST_LONG") == "1" }

// SkipUnlessLong skips the test unless IsLong. It is for tests that wait for a real lease or session
// timeout (8 s or more), keep a core busy for over 3 s, or require more than Go.
func SkipUnlessLong(t testing.TB) {
	t.Helper()
	if !IsLong() {
		t.Skip("a long test: set WEIR_TEST_LONG=1, or run scripts/test")
	}
}
