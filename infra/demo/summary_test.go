package main

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/testutil/audit"
)

func TestCommittedRecordWithNoResultCountsAsLost(t *testing.T) {
	h := &audit.History{Commits: []audit.Commit{{
		Partition: audit.Partition{Topic: sourceTopic}, Map: offsetmap.Map{Base: 2, End: 4, Unfinished: []int64{2}},
	}}}
	for offset := range int64(5) {
		h.Source = append(h.Source, &kgo.Record{Topic: sourceTopic, Offset: offset})
	}
	result := &kgo.Record{Headers: []kgo.RecordHeader{{Key: "weir-source", Value: []byte(sourceTopic + ":0:0")}}}
	h.Sink = []*kgo.Record{result, result}

	if got, expected := countRecords(h), (recordCounts{produced: 5, inSink: 1, pending: 2, lost: 2}); got != expected {
		t.Errorf("got %+v, expected %+v", got, expected)
	}
}
