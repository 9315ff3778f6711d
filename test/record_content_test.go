package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/pkg/worker"
)

func newEdgeCaseRecords() []*kgo.Record {
	var records []*kgo.Record
	for _, key := range [][]byte{nil, {}, []byte("\xff\x00\xfe\n")} {
		for _, value := range [][]byte{nil, {}, []byte("\x00\xc3\x28\r\n")} {
			for _, headers := range [][]kgo.RecordHeader{nil, {
				{Key: "twice", Value: []byte("1")}, {Key: "null"}, {Key: "empty", Value: []byte{}},
				{Key: "twice", Value: []byte("\xff")}, {Key: "", Value: []byte("no name")},
			}} {
				records = append(records, &kgo.Record{Key: key, Value: value, Headers: headers})
			}
		}
	}
	return records
}

// formatRecord formats a record so that null and empty fields differ. It omits the headers that Weir
// adds.
func formatRecord(key, value []byte, headers []kgo.RecordHeader) string {
	text := fmt.Sprintf("key %#v, value %#v", key, value)
	for _, history := range headers {
		if !strings.HasPrefix(history.Key, "weir-") && !strings.HasPrefix(history.Key, "kafka_dlt-") {
			text += fmt.Sprintf(", %q: %#v", history.Key, history.Value)
		}
	}
	return text
}

func TestNullEmptyAndBinaryFieldsArePreserved(t *testing.T) {
	t.Parallel()
	forEachSinkOwner(t, 1, func(t *testing.T, p *e2e.Pipeline) {
		// The handler echoes the first half of the records, and rejects the second half.
		records := slices.Concat(newEdgeCaseRecords(), newEdgeCaseRecords())
		echoedCount := len(records) / 2
		p.Kafka.Produce(p.Source, records...)
		p.ExpectedResult = bytes.Clone
		assertRecord := func(location string, offset int64, got string) {
			if r := records[offset]; got != formatRecord(r.Key, r.Value, r.Headers) {
				t.Errorf("offset %d in the %s:\n got %s\nexpected %s", offset, location, got, formatRecord(r.Key, r.Value, r.Headers))
			}
		}
		startInProcessWorker(t, p, p.StartStage("--max-consecutive-rejections", "0").ListenAddress, worker.Config{Concurrency: 4, Batch: 3}, func(_ context.Context, r worker.Record) ([]worker.Result, error) {
			assertRecord("handler", r.Offset, formatRecord(r.Key, r.Value, r.Headers))
			if r.Offset >= int64(echoedCount) {
				return nil, worker.Reject(errors.New("invalid record"))
			}
			return []worker.Result{{Value: r.Value}}, nil
		})

		history := p.DrainAndCheck()
		if len(history.Sink) != echoedCount || len(history.DeadLetters) != echoedCount {
			t.Errorf("%d results and %d dead letters; expected %d of each", len(history.Sink), len(history.DeadLetters), echoedCount)
		}
		for _, r := range history.Sink {
			assertRecord("sink", audit.GetResultSource(r).Offset, formatRecord(r.Key, r.Value, r.Headers))
		}
		for _, r := range history.DeadLetters {
			assertRecord("dead letter", audit.GetDeadLetterSource(r).Offset, formatRecord(r.Key, r.Value, r.Headers))
		}
	})
}

// getMultiFrameValue returns a value above the maximum size of an RSocket frame.
var getMultiFrameValue = sync.OnceValue(func() []byte { return bytes.Repeat([]byte("0123456789abcdefg"), 1_000_000) })

func TestMultiFrameRecordIsWrittenIntactOrDeadLettered(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	for name, fitsInSink := range map[string]bool{"fits in the sink": true, "exceeds the sink limit": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forEachSinkOwner(t, 1, func(t *testing.T, p *e2e.Pipeline) {
				const largeLimitConfig = "max.message.bytes=20000000"
				p.Source = p.Kafka.NewTopic(1, largeLimitConfig)
				p.DeadLetterTopic = p.Source + "-dlt"
				if fitsInSink {
					p.Sink = p.Kafka.NewTopic(1, largeLimitConfig)
				}
				records := newRecordsWithKeys("a", "b", "a", "b", "a")
				records[2].Value = getMultiFrameValue()
				p.Kafka.Produce(p.Source, records...)
				stage := p.StartStage()
				p.StartWorker(stage, 2, "--simulate", "0")

				history := p.DrainAndCheck()
				switch {
				case fitsInSink && len(history.Sink) == 5 && len(history.DeadLetters) == 0:
				case fitsInSink || len(history.Sink) != 4 || len(history.DeadLetters) != 1:
					t.Errorf("%d results and %d dead letters for 5 records, which is wrong for fitsInSink=%t", len(history.Sink), len(history.DeadLetters), fitsInSink)
				case !bytes.Equal(history.DeadLetters[0].Value, getMultiFrameValue()):
					t.Errorf("the dead letter's value (%d bytes) differs from the source value (%d bytes)", len(history.DeadLetters[0].Value), len(getMultiFrameValue()))
				default:
					if reason := getDeadLetterError(history); !strings.Contains(reason, "max.message.bytes") {
						t.Errorf("the dead letter's error is %q; expected it to name max.message.bytes", reason)
					}
				}
				if connectionCount := len(stage.Logs("worker connected")); connectionCount != 1 {
					t.Errorf("the worker connected %d times; expected one connection", connectionCount)
				}
			})
		})
	}
}

func TestValueHeadersAreDroppedWhenTheValueChanges(t *testing.T) {
	t.Parallel()
	forEachWriter(t, 4, func(t *testing.T, p *e2e.Pipeline, stageFlags ...string) {
		headers := []kgo.RecordHeader{{Key: "__TypeId__", Value: []byte("Order")}, {Key: "content-type", Value: []byte("text/plain")}, {Key: "region", Value: []byte("eu")}}
		p.Kafka.ProduceTo(p.Source, 0, &kgo.Record{Value: []byte("changed"), Headers: headers}, &kgo.Record{Value: []byte("SAME"), Headers: headers})
		p.StartWorker(p.StartStage(stageFlags...), 1, "--exec", "tr a-z A-Z")
		p.WaitForZeroLag()

		actual := map[string]string{}
		for _, result := range p.Kafka.ReadAll(p.Sink) {
			actual[string(result.Value)] = string(audit.GetHeader(result, "__TypeId__")) + "," + string(audit.GetHeader(result, "content-type")) + "," + string(audit.GetHeader(result, "region"))
		}
		if actual["CHANGED"] != ",,eu" || actual["SAME"] != "Order,text/plain,eu" {
			t.Errorf("the headers by result are %q; expected __TypeId__ and content-type only on the unchanged value", actual)
		}
	})
}
