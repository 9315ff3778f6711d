package audit

import (
	"slices"
	"strings"
	"testing"
)

func TestSinkCheckerAppliesDuplicatePolicy(t *testing.T) {
	// Each case has one key with records 0 to 2. expected is indexed by DuplicatePolicy.
	for name, test := range map[string]struct {
		deadLetters, results []int
		expected             [3][]string
	}{
		"in order":               {results: []int{0, 1, 2}},
		"dead letter":            {deadLetters: []int{1}, results: []int{0, 2}},
		"last record missing":    {results: []int{0, 1}, expected: [3][]string{{NoLoss}, {NoLoss}, {NoLoss}}},
		"gap":                    {results: []int{0, 2}, expected: [3][]string{{NoLoss, SinkOrder}, {NoLoss, SinkOrder}, {NoLoss, SinkOrder}}},
		"swap":                   {results: []int{1, 0, 2}, expected: [3][]string{{SinkOrder}, {SinkOrder}, {SinkOrder}}},
		"suffix replay":          {results: []int{0, 1, 2, 1, 2}, expected: [3][]string{{ExactlyOnce}}},
		"replay skips a record":  {results: []int{0, 1, 2, 0, 2}, expected: [3][]string{{ExactlyOnce}, {SinkOrder}}},
		"stale last result":      {results: []int{0, 1, 2, 1}, expected: [3][]string{{ExactlyOnce, LatestResult}, {LatestResult}, {LatestResult}}},
		"duplicate dead letter":  {deadLetters: []int{2, 2}, results: []int{0, 1}, expected: [3][]string{{ExactlyOnce}}},
		"result and dead letter": {deadLetters: []int{1}, results: []int{0, 1, 2}, expected: [3][]string{{ExactlyOnce}}},
	} {
		for policy, expected := range test.expected {
			checker := NewSinkChecker(1, DuplicatePolicy(policy))
			for _, sequence := range test.deadLetters {
				checker.AddDeadLetter(RecordID{0, sequence})
			}
			for _, sequence := range test.results {
				checker.AddResult(RecordID{0, sequence})
			}
			for sequence := range 3 {
				checker.RequireOutput(RecordID{0, sequence})
			}
			if got := listFailedChecks(checker.Check()); !slices.Equal(got, expected) {
				t.Errorf("%s, policy %d: failed checks are %q, expected %q", name, policy, got, expected)
			}
		}
	}
}

func listFailedChecks(err error) []string {
	checks := []string{ConcurrencyLimit, NoLoss, ExactlyOnce, CallOrder, SinkOrder, LatestResult, ResultValues, CommitSafety}
	return slices.DeleteFunc(checks, func(check string) bool { return err == nil || !strings.Contains(err.Error(), check) })
}

func TestSinkCheckerCountsOutputs(t *testing.T) {
	checker := NewSinkChecker(2, AllowAnyDuplicates)
	checker.AddDeadLetter(RecordID{0, 1})
	checker.AddDeadLetter(RecordID{0, 1})
	for _, id := range []RecordID{{0, 0}, {1, 0}, {0, 2}, {0, 0}, {0, 2}} {
		checker.AddResult(id)
	}
	if expected := (SinkCounts{Results: 3, DeadLetters: 1, DuplicateResults: 2, DuplicateDeadLetters: 1}); checker.Counts != expected {
		t.Errorf("got %+v, expected %+v", checker.Counts, expected)
	}
}

func TestSinkCheckerKeepsNoStatePerOrderedResult(t *testing.T) {
	const keyCount, resultCount = 1000, 2_000_000
	checker := NewSinkChecker(keyCount, ForbidDuplicates)
	for index := range resultCount {
		checker.AddResult(RecordID{index % keyCount, index / keyCount})
	}
	if err := checker.Check(); err != nil || len(checker.flags) != 0 || checker.Counts.Results != resultCount {
		t.Errorf("%d flag entries, %d of %d results, error %v", len(checker.flags), checker.Counts.Results, resultCount, err)
	}
}
