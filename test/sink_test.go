package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestOnlyKeylessRecordIsDeadLetteredWithCompactedSink(t *testing.T) {
	t.Parallel()
	for _, deadLetterPolicy := range []string{"delete", "compact"} {
		t.Run("dead-letter topic with "+deadLetterPolicy, func(t *testing.T) {
			t.Parallel()
			testkafka.RequireApache(t)
			forEachWriter(t, 4, func(t *testing.T, p *e2e.Pipeline, stageFlags ...string) {
				p.Sink = p.Kafka.NewTopic(4, "cleanup.policy=compact")
				p.Kafka.CreateTopic(p.DeadLetterTopic, 1, "cleanup.policy="+deadLetterPolicy)
				p.Produce(200, 40)
				p.Kafka.Produce(p.Source, &kgo.Record{Value: []byte("keyless")})
				p.Produce(200, 40)
				p.StartWorker(p.StartStage(stageFlags...), 8)

				history := p.DrainAndCheck()
				if len(history.Sink) != 400 || len(history.DeadLetters) != 1 || string(history.DeadLetters[0].Value) != "keyless" {
					t.Fatalf("got %d results and the dead letters %q; expected 400 and the keyless record", len(history.Sink), testkafka.GetValues(history.DeadLetters))
				}
				if message := getDeadLetterError(history); !strings.Contains(message, "cleanup.policy=compact") {
					t.Errorf("the dead letter's error does not name the cause: %q", message)
				}
			})
		})
	}
}

// The topics become compacted after start-up, so Weir detects it only from the Produce error.
func TestOnlyRecordWithRefusedResultIsDeadLettered(t *testing.T) {
	t.Parallel()
	testkafka.RequireApache(t)
	forEachWriter(t, 4, func(t *testing.T, p *e2e.Pipeline, stageFlags ...string) {
		p.StartWorker(p.StartStage(stageFlags...), 8)
		p.Produce(200, 40)
		p.WaitForZeroLag()
		p.Kafka.EnableCompaction(p.Sink, p.DeadLetterTopic)
		p.Produce(100, 40)
		p.Kafka.Produce(p.Source, &kgo.Record{Value: []byte("keyless")})
		p.Produce(100, 40)

		history := p.DrainAndCheck()
		if len(history.Sink) != 400 || len(history.DeadLetters) != 1 || string(history.DeadLetters[0].Value) != "keyless" {
			t.Errorf("got %d results and the dead letters %q; expected 400 and the keyless record", len(history.Sink), testkafka.GetValues(history.DeadLetters))
		}
	})
}

func TestResultTooLargeForTheSinkIsADeadLetter(t *testing.T) {
	t.Parallel()
	forEachWriter(t, 1, func(t *testing.T, p *e2e.Pipeline, flags ...string) {
		p.Sink = p.Kafka.NewTopic(1, "max.message.bytes=10000")
		returnLargeResult := func(context.Context, audit.Call) audit.Reply {
			return audit.Reply{Body: bytes.Repeat([]byte("r"), 20_000)}
		}
		p.Service.SetHandler(audit.SelectHandler(matchValues("value-14"), returnLargeResult, audit.Echo))
		p.Produce(40, 2)
		p.StartWorker(p.StartStage(flags...), 2)
		history := p.DrainAndCheck()
		assertDeadLetters(t, history, map[string]string{"value-14": "too-large"})
		if !strings.Contains(getDeadLetterError(history), "10000") || len(history.Sink) != 39 {
			t.Errorf("%d results, and the error is %q; expected 39, and the limit 10000", len(history.Sink), getDeadLetterError(history))
		}
	})
}

func TestUnwritableSinkRetriesTheWriteNotTheHandler(t *testing.T) {
	testtool.SkipUnlessLong(t) // The test blocks the sink for longer than the 10 s session timeout.
	t.Parallel()
	for _, writer := range []string{"worker", "stage"} {
		t.Run(writer, func(t *testing.T) {
			t.Parallel()
			p := e2e.NewWithBroker(t, testkafka.StartFake(t), 2)
			p.StageWrites = writer == "stage"
			p.Service.SetHandler(audit.Delay(20 * time.Millisecond))
			removeFault := injectProduceErrors(p, p.Sink)
			const recordCount = 1000 // The calls would take 10 s, and the stage pauses after about 1 s.
			p.Produce(recordCount, 5)
			stage := p.StartStage("--drain", "2s", "--attempts", "2")
			p.StartWorker(stage, 2, "--timeout", "10s")
			stage.WaitForState(status.SinkSlow)

			time.Sleep(12 * time.Second) // This exceeds --timeout, --drain, the worker's lease and the session timeout.
			if callCount, lag := p.Service.CountCalls(nil), p.Kafka.FetchLag(p.Group, p.Source); callCount > recordCount/2 || lag != recordCount {
				t.Errorf("%d calls, with a lag of %d; expected the calls to stop by %d, and lag %d", callCount, lag, recordCount/2, recordCount)
			}
			p.Service.SetHandler(audit.Echo)
			removeFault()
			p.DrainAndCheckStrict()
		})
	}
}

func TestKeysStayInOrderWhileSinkLeadersMoveAndWritesFail(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	for _, stageWrites := range []bool{false, true} {
		t.Run(fmt.Sprint("stage writes ", stageWrites), func(t *testing.T) {
			t.Parallel()
			p := e2e.NewWithBroker(t, testkafka.StartFake(t, kfake.NumBrokers(3)), 6)
			p.StageWrites = stageWrites
			p.Service.SetHandler(audit.Delay(5 * time.Millisecond))
			p.Produce(1500, 12)

			// The Kafka client retries after the first and third error, and returns the second to Weir.
			faults := []error{kerr.NotEnoughReplicas, kerr.UnknownServerError, errors.New("connection closed")}
			var writeCount atomic.Int32
			p.Kafka.Fake.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
				p.Kafka.Fake.KeepControl()
				n := int(writeCount.Add(1))
				if n%5 != 0 || n > 5*9 {
					return nil, nil, false
				}
				response, err := buildProduceError(request.(*kmsg.ProduceRequest), faults[n/5%3])
				return response, err, true
			})
			p.StartWorker(p.StartStage(), 8)
			for calls := 100; calls < 1500; calls += 400 {
				p.WaitForCalls(calls)
				p.Kafka.Fake.ShufflePartitionLeaders()
			}
			// The number of writes depends on batching, and the third kind of fault needs 15.
			for p.WaitForZeroLag(); writeCount.Load() < 15; p.WaitForZeroLag() {
				p.Produce(12, 12)
			}
			if duplicates := p.DrainAndCheck().CountDuplicates(); duplicates.Calls > 0 {
				t.Errorf("%d calls were repeated; expected none", duplicates.Calls)
			}
		})
	}
}

func buildProduceError(request *kmsg.ProduceRequest, cause error) (kmsg.Response, error) {
	kafkaError, isKafkaError := errors.AsType[*kerr.Error](cause)
	if !isKafkaError {
		return nil, cause
	}
	response := request.ResponseKind().(*kmsg.ProduceResponse)
	for _, topic := range request.Topics {
		topicResponse := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, partition := range topic.Partitions {
			topicResponse.Partitions = append(topicResponse.Partitions, kmsg.ProduceResponseTopicPartition{Partition: partition.Partition, ErrorCode: kafkaError.Code})
		}
		response.Topics = append(response.Topics, topicResponse)
	}
	return response, nil
}
