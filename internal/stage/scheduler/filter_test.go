package scheduler

import (
	"fmt"
	"slices"
	"testing"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

// addFilterResults adds a record with a new key for each character of results: 'e' for a filter
// error, 'f' for a filtered record, or 't' for a filtered tombstone. It returns the number of
// new dead letters.
func addFilterResults(s *Scheduler, p *Partition, results string) (deadLetterCount int) {
	var records []Record
	for i, result := range results {
		offset := p.NextOffset() + int64(i)
		r := newKeyedRecord(offset, fmt.Sprint(offset))
		if r.IsFiltered, r.IsTombstone = result != 'e', result == 't'; result == 'e' {
			r.FilterError = "invalid JSON"
		}
		records = append(records, r)
	}
	s.Add(p, records, p.NextOffset()+int64(len(records)))
	return len(s.Advance().Writes)
}

func TestConsecutiveFilterErrorsAreHeld(t *testing.T) {
	for name, test := range map[string]struct {
		config   Config
		fetches  []string
		expected []int
	}{
		"every record fails":          {Config{MaxConsecutiveRejections: 2}, []string{"eeee", "ee"}, []int{2, 0}},
		"a tombstone is no success":   {Config{MaxConsecutiveRejections: 2}, []string{"eeetet", "t"}, []int{2, 0}},
		"a later success releases":    {Config{MaxConsecutiveRejections: 2}, []string{"eeeee", "f", "eee"}, []int{2, 3, 2}},
		"a success in the same fetch": {Config{MaxConsecutiveRejections: 2}, []string{"eeeeefeee"}, []int{7}},
		"no limit":                    {Config{}, []string{"eeeeeeee"}, []int{8}},
		"--on-failure hold":           {Config{MaxConsecutiveRejections: 2, HoldFailures: true}, []string{"eee", "f"}, []int{0, 0}},
	} {
		s, p := assignWithConfig(test.config, offsetmap.At(0))
		var actual []int
		for _, results := range test.fetches {
			actual = append(actual, addFilterResults(s, p, results))
		}
		if !slices.Equal(actual, test.expected) {
			t.Errorf("%s: the dead letter counts are %v; expected %v", name, actual, test.expected)
		}
	}
}

func TestFilterErrorLimitCoversAllPartitions(t *testing.T) {
	s, failing := assignWithConfig(Config{MaxConsecutiveRejections: 2}, offsetmap.At(0))
	other := s.Assign(Source{Topic: "u", OrderByKey: true}, offsetmap.At(0))
	actual := []int{addFilterResults(s, failing, "eee"), addFilterResults(s, other, "e"), addFilterResults(s, other, "f"), addFilterResults(s, failing, "e")}
	if expected := []int{2, 0, 1, 0}; !slices.Equal(actual, expected) {
		t.Errorf("the dead letter counts are %v; expected %v", actual, expected)
	}
	if s.SkipHeld(); len(s.Advance().Writes) != 2 || s.holds.queues.len() != 0 {
		t.Error("SkipHeld did not dead-letter the 2 held records")
	}
}
