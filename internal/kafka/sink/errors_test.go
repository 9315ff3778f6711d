package sink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

// refuseBatches fails each produce request that contains marker, as a broker that validates records does.
func refuseBatches(broker *testkafka.Broker, marker string, code *kerr.Error) {
	broker.Fake.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		broker.Fake.KeepControl()
		topic := request.(*kmsg.ProduceRequest).Topics[0]
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{
			Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: code.Code}},
		}}
		return response, nil, bytes.Contains(topic.Partitions[0].Records, []byte(marker))
	})
}

func TestInvalidRecordsAreIsolatedAndTheRestWrittenInOrder(t *testing.T) {
	t.Parallel()
	for _, code := range []*kerr.Error{kerr.InvalidRecord, kerr.CorruptMessage} {
		broker := testkafka.StartFake(t)
		w, topic := newWriter(t, broker, 1<<20)
		refuseBatches(broker, "INVALID", code)
		var valid []string
		var all, invalid []*kgo.Record
		for i := range 30 {
			if i == 0 || i == 11 || i == 12 || i == 29 {
				invalid = append(invalid, &kgo.Record{Topic: topic, Value: []byte("INVALID")})
				all = append(all, invalid[len(invalid)-1])
			} else {
				valid = append(valid, fmt.Sprint(i))
				all = append(all, newRecords(topic, fmt.Sprint(i))...)
			}
		}

		refusals, err := w.write(t.Context(), all, nil, alwaysAllow)
		if err != nil || len(refusals) != len(invalid) || slices.ContainsFunc(invalid, func(r *kgo.Record) bool { return !errors.Is(refusals[r], code) }) {
			t.Errorf("%s: got %d refusals and the error %v; expected the %d invalid records", code.Message, len(refusals), err, len(invalid))
		}
		if actual := testkafka.GetValues(broker.ReadAll(topic)); !slices.Equal(actual, valid) {
			t.Errorf("%s: the topic has the values %q; expected %q", code.Message, actual, valid)
		}
	}
}

func TestTopicErrorsAreRetriedAndReportedWithARemedy(t *testing.T) {
	t.Parallel()
	for code, expected := range map[*kerr.Error]string{
		kerr.InvalidTimestamp: "clock", kerr.NotEnoughReplicas: "min.insync.replicas", kerr.UnsupportedCompressionType: "compression.type",
		kerr.UnsupportedForMessageFormat: "message.format.version", kerr.InvalidTopicException: "internal", kerr.InvalidRequiredAcks: "acks=all",
		kerr.PolicyViolation: "administrator", kerr.KafkaStorageError: "log directories", kerr.TopicAuthorizationFailed: "Write",
		kerr.ClusterAuthorizationFailed: "IdempotentWrite", kerr.CorruptMessage: "CORRUPT_MESSAGE", kerr.UnknownServerError: "UNKNOWN_SERVER_ERROR",
	} {
		t.Run(code.Message, func(t *testing.T) {
			t.Parallel()
			broker := testkafka.StartFake(t)
			w, topic := newWriter(t, broker, 1<<20)
			fault := broker.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: code, Count: -1})
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			var reported atomic.Bool
			refusals, err := w.write(ctx, newRecords(topic, "value"), nil, func() bool {
				if strings.Contains(w.LastError(), expected) && !reported.Swap(true) {
					fault.Remove()
				}
				return true
			})
			if actual := testkafka.GetValues(broker.ReadAll(topic)); err != nil || len(refusals) > 0 || !slices.Equal(actual, []string{"value"}) {
				t.Errorf("Write returned error %v and %d refusals, the topic has %q, and LastError is %q; expected no error, no refusal and one value", err, len(refusals), actual, w.LastError())
			}
		})
	}
}

func TestUnsentBytesAreDiscardedOnClose(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	cluster, err := kafka.Open(nil, "", nil)
	if err != nil {
		t.Fatal(err)
	}
	client, err := cluster.Dial(t.Context(), "tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	discardOnClose(client)
	// Write checks its deadline only when it starts and when the socket buffers are full.
	data, written := make([]byte, 16<<20), 0
	for written == 0 {
		_ = client.SetWriteDeadline(time.Now().Add(20 * time.Millisecond))
		if written, err = client.Write(data); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("Write returned %v after %d bytes; expected os.ErrDeadlineExceeded", err, written)
		}
	}
	client.Close()

	server, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	if received, err := io.Copy(io.Discard, server); received >= int64(written) || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("received %d of %d bytes, and then %v; expected a reset", received, written, err)
	}
}
