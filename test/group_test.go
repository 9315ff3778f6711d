package test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

func TestStatusNamesAConsumerWithAnotherAssignor(t *testing.T) {
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.RequireApache(t), 2)
	p.Produce(10, 10)
	consumer := p.Kafka.NewClient(kgo.ConsumerGroup(p.Group), kgo.ConsumeTopics(p.Source), kgo.Balancers(kgo.RangeBalancer()), kgo.DisableAutoCommit())
	if err := consumer.PollFetches(e2e.NewContext(t)).Err(); err != nil {
		t.Fatal(err)
	}
	stage := p.StartStage()
	p.StartWorker(stage, 4)
	waitForDiagnosis(t, stage, "INCONSISTENT_GROUP_PROTOCOL", "top the group's other consumers")
	consumer.Close()
	p.DrainAndCheckStrict()
}

func TestStatusNamesAnOpenTransactionThatHoldsOffsets(t *testing.T) {
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.RequireApache(t), 1)
	p.Produce(10, 10)
	transactionalID := p.Kafka.NewName()
	producer := p.Kafka.NewClient(kgo.TransactionalID(transactionalID), kgo.TransactionTimeout(5*time.Minute))
	producerID, epoch, err := producer.ProducerID(e2e.NewContext(t))
	if err != nil {
		t.Fatal(err)
	}
	e2e.WaitUntil(t, "a pending transactional offset commit", func() bool {
		add := kmsg.AddOffsetsToTxnRequest{TransactionalID: transactionalID, ProducerID: producerID, ProducerEpoch: epoch, Group: p.Group}
		if added, err := add.RequestWith(t.Context(), producer); err != nil || added.ErrorCode != 0 {
			return false
		}
		commit := kmsg.NewTxnOffsetCommitRequest()
		commit.TransactionalID, commit.ProducerID, commit.ProducerEpoch, commit.Group = transactionalID, producerID, epoch, p.Group
		commit.Topics = []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: p.Source, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 5, LeaderEpoch: -1}},
		}}
		committed, err := commit.RequestWith(t.Context(), producer)
		return err == nil && committed.Topics[0].Partitions[0].ErrorCode == 0
	})

	stage := p.StartStage()
	p.StartWorker(stage, 4)
	waitForDiagnosis(t, stage, "UNSTABLE_OFFSET_COMMIT", "kafka-transactions.sh")
	// A new producer with the same id aborts the transaction.
	if _, _, err := p.Kafka.NewClient(kgo.TransactionalID(transactionalID)).ProducerID(e2e.NewContext(t)); err != nil {
		t.Fatal(err)
	}
	p.DrainAndCheckStrict()
}

// The Kafka client reports an OffsetFetch error once, and leaves the partition unconsumed.
func TestPartitionIsConsumedAfterItsOffsetFetchFails(t *testing.T) {
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.StartFake(t), 2)
	p.Produce(20, 20)
	p.Kafka.Fake.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.OffsetFetch}, Partitions: []int32{1}, Err: kerr.TopicAuthorizationFailed,
		When: func(request kmsg.Request) bool { return request.(*kmsg.OffsetFetchRequest).RequireStable },
	})
	p.StartWorker(p.StartStage(), 4)
	p.DrainAndCheckStrict()
}
