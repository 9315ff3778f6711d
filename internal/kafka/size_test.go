package kafka_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

func TestBatchBytesMatchesSizeLimit(t *testing.T) {
	t.Parallel()
	broker := testkafka.Start(t)
	generateRandomBytes := func(n int) []byte {
		b := make([]byte, n)
		rand.Read(b)
		return b
	}
	for _, record := range []kgo.Record{
		{Value: generateRandomBytes(600)},
		{Key: generateRandomBytes(64), Value: generateRandomBytes(8192), Headers: []kgo.RecordHeader{{Key: "null"}, {Key: "long", Value: generateRandomBytes(300)}}},
		{Key: generateRandomBytes(700), Headers: make([]kgo.RecordHeader, 70)},
	} {
		size := kafka.ComputeBatchBytes(&record)
		record.Topic = broker.NewTopic(1, fmt.Sprint("max.message.bytes=", size))
		produceRecord := func(limit int, record kgo.Record) error {
			client := broker.NewClient(kgo.ProducerBatchMaxBytes(int32(limit)), kgo.ProducerBatchCompression(kgo.NoCompression()))
			return client.ProduceSync(t.Context(), &record).FirstErr()
		}
		if err := produceRecord(size, record); err != nil {
			t.Errorf("a record of %d bytes was rejected with an equal limit: %v", size, err)
		}
		if err := produceRecord(size-4, record); !errors.Is(err, kerr.MessageTooLarge) {
			t.Errorf("a record of %d bytes under a limit 4 lower: got %v, expected MESSAGE_TOO_LARGE", size, err)
		}
	}
}
