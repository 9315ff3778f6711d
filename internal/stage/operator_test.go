package stage

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/wire/weirpb"
)

var writeModes = map[string]Config{"at least once": {Sink: sinkTopic}, "exactly once": {Sink: sinkTopic, ExactlyOnce: true}}

// skipBlockedKey produces values with one key, fails the first, and skips the whole key.
func (c *testCluster) skipBlockedKey(config Config, values []string) scheduler.Progress {
	client := c.newClient()
	defer client.Close()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: sourceTopic, Key: []byte("blocked"), Value: []byte(value)})
	}
	requireNoError(c.t, client.ProduceSync(c.t.Context(), records...).FirstErr())

	s := c.startStage(config)
	worker := s.connectWorker(1)
	worker.sendSettle(&weirpb.Settle{Outcomes: []*weirpb.Outcome{{Id: worker.waitForRecords(1)[0].Id, Kind: weirpb.Outcome_KIND_FAILED}}})
	ctx, cancel := context.WithTimeout(c.t.Context(), 10*time.Second)
	defer cancel()
	progress, err := s.Skip(ctx, &record.Position{Topic: sourceTopic}, true)
	requireNoError(c.t, errors.Join(err, ctx.Err()))
	return progress
}

func TestSkippedRecordsOfOneKeyShareProduceRequests(t *testing.T) {
	const recordCount = 2500
	for name, config := range writeModes {
		t.Run(name, func(t *testing.T) {
			runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
				var requestCount atomic.Int64
				c.broker.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
					requestCount.Add(1)
					return nil, nil, false
				})
				c.skipBlockedKey(config, slices.Repeat([]string{"value"}, recordCount))
				c.waitForCommit(recordCount)
				if letterCount := len(c.readCommitted(deadLetterTopic)); letterCount != recordCount || requestCount.Load() > recordCount/20 {
					t.Errorf("%d produce requests wrote %d dead letters; expected at most %d and %d", requestCount.Load(), letterCount, recordCount/20, recordCount)
				}
			})
		})
	}
}

func TestRefusedDeadLetterBlocksTheLaterOnesOfItsKey(t *testing.T) {
	for name, config := range writeModes {
		t.Run(name, func(t *testing.T) {
			runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
				var isValidationDisabled atomic.Bool
				var requestCount atomic.Int64
				sourceID := c.broker.TopicInfo(sourceTopic).TopicID
				c.broker.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
					c.broker.KeepControl()
					requestCount.Add(1)
					topic := request.(*kmsg.ProduceRequest).Topics[0]
					response := request.ResponseKind().(*kmsg.ProduceResponse)
					response.Topics = []kmsg.ProduceResponseTopic{{
						Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{{Partition: topic.Partitions[0].Partition, ErrorCode: kerr.InvalidRecord.Code}},
					}}
					isDeadLetter := topic.TopicID != sourceID
					return response, nil, isDeadLetter && !isValidationDisabled.Load() && bytes.Contains(topic.Partitions[0].Records, []byte("INVALID"))
				})
				values := slices.Concat([]string{"a", "b", "INVALID", "c"}, slices.Repeat([]string{"INVALID", "d"}, 50))
				progress := c.skipBlockedKey(config, values)
				if progress.DeadLetterCount != 2 || !strings.Contains(progress.Refusal, "INVALID_RECORD") || requestCount.Load() > 20 {
					t.Errorf("Skip returned %+v after %d produce requests; expected 2 dead letters, the refusal, and no search for later invalid letters", progress, requestCount.Load())
				}
				time.Sleep(time.Minute)
				if offset := c.getCommittedOffset(); offset != 2 {
					t.Errorf("the committed offset is %d; expected 2, that of the refused dead letter", offset)
				}

				isValidationDisabled.Store(true)
				c.waitForCommit(int64(len(values)))
				if actual := testkafka.GetValues(c.readCommitted(deadLetterTopic)); !slices.Equal(actual, values) {
					t.Errorf("the dead letters are %q; expected %q", actual, values)
				}
			})
		})
	}
}

func TestSkipWaitsForSlowWritesAfterThePrecedingCall(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produce(0, 1, 1)
		s := c.startStage(Config{})
		worker := s.connectWorker(1)
		inFlight := worker.waitForRecords(1)[0]
		c.broker.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			c.broker.SleepControl(func() { time.Sleep(2 * precedingCallTimeout) })
			return nil, nil, false
		})
		var progress scheduler.Progress
		var skip sync.WaitGroup
		skip.Go(func() { progress, _ = s.Skip(t.Context(), &record.Position{Topic: sourceTopic}, false) })
		synctest.Wait()
		worker.sendSettle(&weirpb.Settle{Outcomes: []*weirpb.Outcome{{Id: inFlight.Id, Kind: weirpb.Outcome_KIND_FAILED}}})
		if skip.Wait(); progress != (scheduler.Progress{DeadLetterCount: 1}) {
			t.Errorf("Skip returned %+v; expected 1 dead letter", progress)
		}
	})
}
