package main

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// newShortGroupRun has from 1 to 4 stages. It uses the Apache Kafka of WEIR_TEST_BROKERS, if that is set.
func newShortGroupRun(t *testing.T) *groupCommand {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	return &groupCommand{
		Seed: 1, Every: 1500 * time.Millisecond, MaxInFlight: 3, Rate: 30, brokers: os.Getenv("WEIR_TEST_BROKERS"),
		script: []groupFault{
			{name: "start-stage", target: 3}, {name: "suspend-stage", target: 1, duration: time.Second}, {name: "stop-stage", target: 2},
			{name: "suspend-worker", duration: time.Second}, {name: "kill-stage", target: 0}, {name: "start-stage", target: 0},
			{name: "stop-stage", target: 3}, {name: "stop-stage", target: 1},
		},
	}
}

func TestGroupLimitsHold(t *testing.T) {
	if err := newShortGroupRun(t).Run(t.Context(), t.Output()); err != nil {
		t.Fatal(err)
	}
}

func TestPerStageLimitsFailTheGroupCheck(t *testing.T) {
	command := newShortGroupRun(t)
	command.PerStage = true
	err := command.Run(t.Context(), t.Output())
	if violation, _ := errors.AsType[*audit.Violation](err); violation == nil || violation.Check != checkGroupLimits {
		t.Fatalf("the run returned %v; expected a violation of %q", err, checkGroupLimits)
	}
	if runErr, ok := errors.AsType[*runError](err); ok {
		t.Log(runErr.cause)
		_ = os.RemoveAll(runErr.directory) // The logs are of no use.
	}
}
