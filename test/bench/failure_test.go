package main

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestCallStatisticsCoverOnlyTheWindow(t *testing.T) {
	start := time.Now()
	getTime := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	s := &failureService{firstOffset: 100, recordCount: 5, scenario: failureScenario{
		isHotKey:    func(index, _ int) bool { return index == 1 },
		getResponse: func(index, _ int) response { return response{hangs: index == 0} },
	}}
	s.calls = []backlogCall{
		{index: 0, start: getTime(0), end: getTime(4)},
		{index: 1, start: getTime(0), end: getTime(1), succeeded: true},
		{index: 2, start: getTime(1), end: getTime(2)},
		{index: 2, start: getTime(2), end: getTime(3), succeeded: true},
		{index: 0, start: getTime(5)},
		{index: 3, start: getTime(9), end: getTime(11), succeeded: true},
		{index: 4, start: getTime(11), end: getTime(12), succeeded: true},
	}
	stats := s.computeStatistics(getTime(1), 10*time.Second)
	if offsets := slices.Sorted(maps.Keys(stats.succeededOffsets)); !slices.Equal(offsets, []int{101, 102}) {
		t.Errorf("the offsets with a success are %v, expected 101 and 102", offsets)
	}
	measured := stats.toSample(s.scenario, 10*time.Second)
	assertNear(t, "the rate", measured[rate], 0.1)

	s.scenario.hasDeadline = true
	measured = stats.toSample(s.scenario, 10*time.Second)
	assertNear(t, "the unfinished records at the deadline", measured[unfinished], 2)
	assertNear(t, "the time at the deadline", measured[completionTime], 10)
	assertNear(t, "the completion time", s.computeStatistics(getTime(1), time.Minute).toSample(s.scenario, time.Minute)[completionTime], 12)
}

func TestRespondToShareFailsOneRecordPerInterval(t *testing.T) {
	getResponse, failedCount := respondToShare(20, response{status: http.StatusServiceUnavailable}), 0
	for index := range 1000 {
		if getResponse(index, 1000).status != 0 {
			failedCount++
		}
	}
	if failedCount != 50 {
		t.Errorf("%d of 1,000 records fail, expected 50", failedCount)
	}
}

func TestSinkAuditCountsDeadLettersAsOutputs(t *testing.T) {
	l := load{valueSize: 60, keyCount: 1, partitionCount: 1}
	for _, test := range []struct {
		deadLetters, results []int
		expected             string
	}{
		{[]int{0}, []int{1}, ""},
		{[]int{0}, nil, "1 committed records of partition 0 are lost"},
		{[]int{0}, []int{0, 1}, "duplicate output"},
	} {
		g, a := newGenerator(l), newSinkAudit(l, map[int]int{0: 2})
		records := []*kgo.Record{g.nextRecord(), g.nextRecord()}
		for _, index := range test.deadLetters {
			a.addDeadLetter(records[index])
		}
		for _, index := range test.results {
			a.addResult(records[index])
		}
		if err := a.checkResults(0, 1); (err == nil) != (test.expected == "") || err != nil && !strings.Contains(err.Error(), test.expected) {
			t.Errorf("case %+v: checkResults returned %v, which does not match the expected error", test, err)
		}
	}
}
