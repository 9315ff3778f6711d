package stage

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/transport"
)

// releaseTime is how long a hung worker delays the release of its partitions: the drain
// timeout, and then the time for which it could still write.
const releaseTime = drainTimeout + transport.WriteWindow

func TestFetchStartsOnlyAfterCreditButLagIsKnown(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produce(0, 5, 1)
		s := c.startStage(Config{})
		s.waitForPartitions(1)
		c.produce(0, 2, 1)
		time.Sleep(2 * time.Second)
		if snapshot := s.Snapshot(); snapshot.Lag != 7 || snapshot.Totals.Fetched != 0 {
			t.Fatalf("lag is %d with %d records fetched; expected 7 and 0", snapshot.Lag, snapshot.Totals.Fetched)
		}
		s.connectWorker(1).waitForRecords(1)
	})
}

func TestHungWorkerAndFullBufferDelayRebalanceOnlyByDrain(t *testing.T) {
	runWithCluster(t, 4, func(t *testing.T, c *testCluster) {
		for partition := range int32(4) {
			c.produce(partition, 1, 1)
		}
		config := Config{Buffer: 64 << 10}
		first := c.startStage(config)
		first.connectWorker(4).waitForRecords(4)
		for partition := range int32(4) {
			c.produce(partition, 100, 1000)
		}
		waitUntil(t, "a full buffer", func() bool { return first.Snapshot().BufferedBytes >= config.Buffer })

		second := c.startStage(config)
		second.connectWorker(8)
		if elapsed := second.waitForPartitions(2); elapsed < drainTimeout || elapsed > releaseTime+1500*time.Millisecond {
			t.Errorf("the rebalance took %v; expected from %v to %v plus three heartbeat intervals", elapsed, drainTimeout, releaseTime)
		}
		time.Sleep(2 * sessionTimeout)
		for _, s := range []*testStage{first, second} {
			if count := len(s.Snapshot().Partitions); count != 2 || s.hasLogged("lost partitions") {
				t.Errorf("stage %s has %d partitions, or lost some; expected it to keep 2", s.address, count)
			}
		}
	})
}

func TestStopWithHungWorkerEndsAtDrainTimeout(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produce(0, 4, 1)
		s := c.startStage(Config{})
		worker := s.connectWorker(4)
		worker.settle(worker.waitForRecords(4)[:2]...)

		stoppedAt := time.Now()
		requireNoError(t, s.stop())
		if elapsed := time.Since(stoppedAt); elapsed < drainTimeout || elapsed > releaseTime+100*time.Millisecond {
			t.Errorf("the stop took %v; expected %v to %v", elapsed, drainTimeout, releaseTime)
		}
		if offset := c.getCommittedOffset(); offset != 2 || worker.isConnected() {
			t.Errorf("committed offset %d, worker connected %t; expected 2 and false", offset, worker.isConnected())
		}
	})
}

func TestStopDuringRebalanceEndsAtDrainTimeout(t *testing.T) {
	runWithCluster(t, 2, func(t *testing.T, c *testCluster) {
		c.produce(0, 1, 1)
		c.produce(1, 1, 1)
		first := c.startStage(Config{})
		first.connectWorker(2).waitForRecords(2)
		second := c.startStage(Config{})
		waitUntil(t, "the rebalance", func() bool { return first.Snapshot().Rebalancing })

		stoppedAt := time.Now()
		requireNoError(t, first.stop())
		// LeaveGroup can wait behind a pending JoinGroup, for at most 2 s.
		if elapsed, limit := time.Since(stoppedAt), releaseTime+2100*time.Millisecond; elapsed > limit {
			t.Errorf("the stop took %v; expected at most %v", elapsed, limit)
		}
		second.connectWorker(2).waitForRecords(2)
	})
}

func TestStopWithUnreachableBrokerReportsFailedCommit(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produce(0, 2, 1)
		s := c.startStage(Config{})
		worker := s.connectWorker(2)
		records := worker.waitForRecords(2)
		s.isUnreachable.Store(true)
		worker.settle(records[0])

		stoppedAt := time.Now()
		if err := s.stop(); err == nil || !strings.Contains(err.Error(), "final offset commit") {
			t.Errorf("the stage returned %v; expected an error about the final offset commit", err)
		}
		// The final commit may take 5 s, and leaving the group 2 s.
		if elapsed, limit := time.Since(stoppedAt), releaseTime+7100*time.Millisecond; elapsed > limit {
			t.Errorf("the stop took %v; expected at most %v", elapsed, limit)
		}
	})
}

func TestRestartRedeliversOnlyUnfinishedRecords(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produce(0, 5, 1)
		first := c.startStage(Config{})
		worker := first.connectWorker(5)
		records := worker.waitForRecords(5)
		worker.settle(records[0], records[2], records[4])
		if elapsed := c.waitForCommit(1); elapsed > 110*time.Millisecond {
			t.Errorf("the commit took %v; expected at most one commit interval", elapsed)
		}
		requireNoError(t, first.stop())

		worker = c.startStage(Config{}).connectWorker(5)
		worker.waitForRecords(2)
		time.Sleep(time.Second)
		if offsets, expected := worker.getOffsets(), []int64{1, 3}; !slices.Equal(offsets, expected) {
			t.Errorf("offsets %v were redelivered; expected %v", offsets, expected)
		}
	})
}

func TestThrottledCommitsBackOffAndRecover(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produce(0, 1, 1)
		s := c.startStage(Config{})
		worker := s.connectWorker(1)
		records := worker.waitForRecords(1)
		c.waitForCommit(0)
		fault := c.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.PolicyViolation, Count: -1})
		worker.settle(records...)

		time.Sleep(10 * time.Second)
		// The intervals are 0.1, 0.2, 0.4, 0.8 and 1.6 s, and then 2 s.
		if count := fault.Hits(); count < 7 || count > 9 {
			t.Errorf("%d commits were sent in 10s; expected 7 to 9", count)
		}
		if snapshot := s.Snapshot(); snapshot.KafkaError == "" || !strings.Contains(strings.Join(snapshot.Warnings, ""), "throttles offset commits") {
			t.Errorf("the status has error %q and warnings %q; expected both to report the throttling", snapshot.KafkaError, snapshot.Warnings)
		}
		fault.Remove()
		c.waitForCommit(1)
		waitUntil(t, "the error to clear", func() bool { return s.Snapshot().KafkaError == "" })
	})
}

func TestFromLatestSkipsExistingRecords(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produce(0, 3, 1)
		worker := c.startStage(Config{FromLatest: true}).connectWorker(4)
		c.waitForCommit(3)
		c.produce(0, 1, 1)
		if offset := worker.waitForRecords(1)[0].Offset; offset != 3 {
			t.Errorf("the first delivered offset is %d; expected 3", offset)
		}
	})
}

func TestFromLatestReadsTopicMissingAtStartupFromItsStart(t *testing.T) {
	for name, createTopics := range map[string]bool{"created by a producer": false, "created by the stage": true} {
		t.Run(name, func(t *testing.T) {
			runWithCluster(t, 0, func(t *testing.T, c *testCluster) {
				// The stage cannot choose its start offset until the records exist.
				fault := c.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Err: kerr.LeaderNotAvailable, Count: -1})
				worker := c.startStage(Config{FromLatest: true, CreateTopics: createTopics}).connectWorker(3)
				time.Sleep(time.Second)
				if !createTopics {
					requireNoError(t, c.broker.CreateTopic(sourceTopic, 1, nil))
				}
				c.produce(0, 3, 1)
				fault.Remove()
				worker.waitForRecords(3)
			})
		})
	}
}
