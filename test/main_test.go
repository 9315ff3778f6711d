// Package test runs Weir's commands as real processes, on kfake or on the Apache
// Kafka named by WEIR_TEST_BROKERS. WEIR_TEST_LONG=1 adds the long tests.
package test

import (
	"os"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestMain(m *testing.M) {
	// These tests are mostly idle, so parallelism can far exceed the core count. Too many tests starve the
	// kfake clusters, which all run in this process, and the stages' leases then expire.
	parallel := "24"
	switch {
	case e2e.IsRaceEnabled():
		parallel = "8"
	case testtool.IsLong():
		parallel = "10"
	}
	os.Exit(e2e.Main(m, parallel))
}
