package scheduler

import "testing"

func TestSkipReportsTheDeadLettersOfDeferredRecords(t *testing.T) {
	const recordCount = 60_000
	f := newCursorFixture(t, Source{}, recordCount+100, func(offset int64) int { return int(max(offset-recordCount+1, 0)) })
	f.isFailing = func(key int) bool { return key == 0 }
	for range 100 {
		f.runTick()
	}
	operation, err := f.Skip("", 0, 0, true)
	if progress := operation.GetProgress(); err != nil || progress.DeferredCount == 0 {
		t.Fatalf("Skip returned %+v and %v; expected deferred records", progress, err)
	}
	for range 100 {
		f.runTick()
	}
	if progress := operation.GetProgress(); progress.DeadLetterCount != 0 {
		t.Errorf("before the commit, the progress is %+v; expected no dead letter", progress)
	}
	f.partition.MarkCommitted(f.partition.Version())
	if progress, expected := operation.GetProgress(), (Progress{DeadLetterCount: recordCount}); progress != expected {
		t.Errorf("the progress is %+v; expected %+v", progress, expected)
	}
}
