package worker

import (
	"slices"
	"testing"
	"testing/synctest"
)

func TestStartsAreReportedOnlyOnRequestAndOnceTheCallRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFixture(t, Config{Concurrency: 4})
		assertReported := func(expected ...uint64) {
			t.Helper()
			f.stage.mu.Lock()
			defer f.stage.mu.Unlock()
			if !slices.Equal(f.stage.startedIDs, expected) {
				t.Fatalf("the started ids are %x; expected %x", f.stage.startedIDs, expected)
			}
		}
		f.stage.sendRecord(1, 0)
		assertReported()
		f.stage.hasRateLimit = true
		f.stage.sendRecord(2, 1)
		f.stage.sendRecord(3, 0)
		assertReported(3 << 16)
		f.finishCall(1, nil)
		assertReported(3<<16, 2<<16)
	})
}
