package testkafka

import (
	"os"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

// RequireApache returns the Apache Kafka cluster named by WEIR_TEST_BROKERS, and
// skips the test if there is none. The kafka step of scripts/test sets it.
func RequireApache(t testing.TB) *Broker {
	t.Helper()
	skipWithoutApache(t)
	return Start(t)
}

// StartApache starts an Apache Kafka node for this test alone, and returns it with
// its state directory. flags are those of `scripts/kafka start`, such as "--set"
// and "group.min.session.timeout.ms=15000". It skips the test as RequireApache does.
func StartApache(t testing.TB, flags ...string) (broker *Broker, stateDirectory string) {
	t.Helper()
	skipWithoutApache(t)
	// The optimizing JIT compiler costs a short-lived broker more CPU than it saves.
	cluster := proc.ApacheKafka{StateDirectory: t.TempDir(), Env: []string{"JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1"}}
	t.Cleanup(func() {
		if err := cluster.Stop(); err != nil {
			t.Error(err)
		}
	})
	address, err := cluster.Start(t.Context(), flags...)
	if err != nil {
		t.Fatal(err)
	}
	return Connect(t, address), cluster.StateDirectory
}

func skipWithoutApache(t testing.TB) {
	t.Helper()
	if os.Getenv("WEIR_TEST_BROKERS") == "" {
		t.Skip("requires Apache Kafka: run `scripts/test kafka`")
	}
}
