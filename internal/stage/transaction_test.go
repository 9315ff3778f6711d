package stage

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestTransactionCommitsResultsWithTheirOffsets(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produce(0, 3, 1)
		s := c.startStage(Config{Sink: sinkTopic, ExactlyOnce: true})
		worker := s.connectWorker(3)
		records := worker.waitForRecords(3)
		c.waitForCommit(0)
		// Only a transaction can now move the committed offset.
		c.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.GroupAuthorizationFailed, Count: -1})
		worker.settle(records[0], records[2])
		c.waitForCommit(1)
		if keys, expected := c.readSinkKeys(), []string{"0", "2"}; !slices.Equal(keys, expected) {
			t.Errorf("the sink has keys %q; expected %q", keys, expected)
		}
	})
}

func TestFailedTransactionIsRedeliveredAndWrittenOnce(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn} {
		t.Run(key.Name(), func(t *testing.T) {
			runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
				c.produce(0, 2, 1)
				s := c.startStage(Config{Sink: sinkTopic, ExactlyOnce: true})
				worker := s.connectWorker(2)
				records := worker.waitForRecords(2)
				c.broker.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: kerr.InvalidTxnState})
				worker.settle(records...)
				waitUntil(t, "a rejoin", func() bool { return s.hasLogged("rejoining the group") })
				if keys, offset := c.readSinkKeys(), c.getCommittedOffset(); len(keys) > 0 || offset > 0 {
					t.Fatalf("after the failure the sink has keys %q and the commit is at %d; expected no progress", keys, offset)
				}

				worker = s.connectWorker(2)
				worker.settle(worker.waitForRecords(2)...)
				c.waitForCommit(2)
				if keys, expected := c.readSinkKeys(), []string{"0", "1"}; !slices.Equal(keys, expected) {
					t.Errorf("the sink has keys %q; expected %q", keys, expected)
				}
			})
		})
	}
}

func TestTransactionSlowerThanInitialTimeoutCommitsAfterRejoin(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		// kfake ignores a later change of a transactional id's timeout, so its own
		// timeout is disabled. Only the stage's deadline applies.
		c.broker.ControlKey(kmsg.InitProducerID.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			request.(*kmsg.InitProducerIDRequest).TransactionTimeoutMillis = int32(waitTimeout.Milliseconds())
			return nil, nil, false
		})
		for _, key := range []kmsg.Key{kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn} {
			c.broker.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
				c.broker.SleepControl(func() { time.Sleep(6 * time.Second) })
				return nil, nil, false
			})
		}
		c.produce(0, 1, 1)
		s := c.startStage(Config{Sink: sinkTopic, ExactlyOnce: true})
		worker := s.connectWorker(2)
		worker.settle(worker.waitForRecords(1)...)
		worker.settle(worker.waitForRecords(2)...) // These records are redelivered after the first transaction's timeout.
		c.waitForCommit(1)
		if keys, expected := c.readSinkKeys(), []string{"0"}; !slices.Equal(keys, expected) {
			t.Errorf("the sink has keys %q; expected %q", keys, expected)
		}
	})
}
