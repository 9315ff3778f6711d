package main

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/test/bench/work"
)

func assertNear(t *testing.T, description string, got, expected float64) {
	t.Helper()
	if !(math.Abs(got-expected) <= 0.005*math.Abs(expected)) {
		t.Errorf("%s is %v, expected %v", description, got, expected)
	}
}

func TestSinkAuditDetectsFaults(t *testing.T) {
	type sink = []*kgo.Record
	l := load{recordCount: 12, valueSize: 60, keyCount: 3, partitionCount: 2}
	dropLast := func(s sink) sink { return s[:11] } // The last record has key 2, at offset 7 of partition 0.
	for name, test := range map[string]struct {
		mutate   func(sink) sink
		records  int
		commits  map[int]int
		expected string
	}{
		"complete":           {func(s sink) sink { return s }, 12, map[int]int{0: 8, 1: 4}, ""},
		"keys interleaved":   {func(s sink) sink { s[0], s[1] = s[1], s[0]; return s }, 12, nil, ""},
		"stopped early":      {dropLast, 0, map[int]int{0: 7, 1: 4}, ""},
		"gap":                {func(s sink) sink { return slices.Delete(s, 4, 5) }, 0, nil, "the result of record 2 of key 1 skips record 1 of key 1"},
		"last record lost":   {dropLast, 12, nil, "1 of 12 records are lost"},
		"lost and committed": {dropLast, 0, map[int]int{0: 8}, "1 committed records of partition 0 are lost"},
		"swapped":            {func(s sink) sink { s[0], s[3] = s[3], s[0]; return s }, 12, nil, "the result of record 1 of key 0 skips record 0 of key 0"},
		"repeated":           {func(s sink) sink { return append(s, s[11]) }, 12, nil, "record 3 of key 2 has a duplicate output"},
		"truncated value":    {func(s sink) sink { s[5].Value = s[5].Value[:59]; return s }, 12, nil, `the sink has a corrupt record with key "2" and 59 bytes`},
		"overlapping calls": {func(s sink) sink {
			for _, r := range s[:3] {
				stamp, _ := work.ParseStamp(r.Value)
				stamp.Start, stamp.Duration = time.Second, time.Millisecond
				stamp.Encode(r.Value)
			}
			return s
		}, 12, nil, "3 concurrent calls exceed the limit of 2"},
	} {
		g, a := newGenerator(l), newSinkAudit(l, test.commits)
		var records sink
		for range l.recordCount {
			records = append(records, g.nextRecord())
		}
		for _, r := range test.mutate(records) {
			a.addResult(r)
		}
		got := ""
		if err := a.checkResults(test.records, 2); err != nil {
			got = err.Error()
		}
		if (got == "") != (test.expected == "") || !strings.Contains(got, test.expected) {
			t.Errorf("%s: the audit error is %q, expected %q", name, got, test.expected)
		}
	}
}

func TestScheduleBounds(t *testing.T) {
	calls := []call{{key: 0, start: 100, duration: 30}, {key: 0, start: 130, duration: 30}, {key: 1, start: 110, duration: 40}, {key: 2, start: 150, duration: 40}}
	assertNear(t, "the limit set by slots", float64(computeMinDuration(calls, 2)), 70)
	assertNear(t, "the limit set by the busiest key", float64(computeMinDuration(calls, 4)), 60)
	assertNear(t, "the span from loading", float64(computeMakespan(calls, 90)), 100)
	assertNear(t, "the span from the first call", float64(computeMakespan(calls, 105)), 90)
	assertNear(t, "peak concurrency", float64(computePeakConcurrency(calls)), 2)
}

func TestHandleRecordsStartAndDuration(t *testing.T) {
	value := newGenerator(load{valueSize: 50, keyCount: 1, partitionCount: 1, delay: delay{usual: 2 * time.Millisecond}}).nextRecord().Value
	if err := work.Handle(value); err != nil {
		t.Fatal(err)
	}
	if stamp, err := work.ParseStamp(value); err != nil || stamp.Start == 0 || stamp.Duration < 2*time.Millisecond {
		t.Errorf("ParseStamp returned %+v, %v; expected the call's start time and duration, and no error", stamp, err)
	}
}

func TestCallMeterIncludesRunningCalls(t *testing.T) {
	var meter callMeter
	update := func(seconds int64, startedCount, doneCount int) (int, time.Duration) {
		_, totalDoneCount, busyTime := meter.update(func() time.Time { return time.Unix(seconds, 0) }, startedCount, doneCount)
		return totalDoneCount, busyTime
	}
	update(10, 1, 0)
	update(11, 1, 0)
	update(13, 0, 1)
	if doneCount, busyTime := update(17, 0, 0); doneCount != 1 || busyTime != 9*time.Second {
		t.Errorf("the meter has %d completed calls and %v of call time, expected 1 and 9s", doneCount, busyTime)
	}
}

func TestFormatsRejectIncorrectResults(t *testing.T) {
	stamp := work.Stamp{Sequence: 3, Offset: 7}
	jsonFormat, source := newJSONFormat(true), newOrder(stamp)
	encodeInvoice := func(o order) ([]byte, error) {
		return avro.MustParse(invoiceSchema).AppendEncode([]byte{0, 0, 0, 0, invoiceSchemaID}, &o)
	}
	for f, encodeResult := range map[*format]func(order) ([]byte, error){jsonFormat: jsonFormat.encode, newAvroFormat(): encodeInvoice} {
		correct, incorrect := mapOrder(source), mapOrder(source)
		incorrect.Total++
		for _, result := range []order{correct, incorrect, source} {
			value, err := encodeResult(result)
			if err != nil {
				t.Fatal(err)
			}
			if parsed, err := f.parseResult(value); (err == nil) != (result == correct) || parsed != stamp {
				t.Errorf("%s: parseResult(%+v) returned %+v, %v; expected an error unless the result is %+v", f.name, result, parsed, err, correct)
			}
		}
	}
}

func TestStatistics(t *testing.T) {
	assertNear(t, "an odd median", computeQuantile([]float64{9, 1, 4}, 0.5), 4)
	assertNear(t, "an even median", computeQuantile([]float64{9, 1, 4, 2}, 0.5), 3)
	assertNear(t, "a p99", computeQuantile([]float64{100, 0}, 0.99), 99)

	start := time.Now()
	from, to := reading{start, 1000, time.Second, 0}, reading{start.Add(2 * time.Second), 501_000, 3 * time.Second, 0}
	assertNear(t, "a rate", computeRates(from, to)[rate], 250_000)
	assertNear(t, "CPU a record", computeRates(from, to)[cpu], 4)
}
