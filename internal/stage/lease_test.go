package stage

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/stage/consumer"
	"github.com/weirbridge/weir/internal/transport"
)

func TestLeaseStopsDispatchThenClosesWorkersBeforeSessionTimeout(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produce(0, 3, 1)
		lease := consumer.LeaseConfig{SessionTimeout: 4 * time.Second, HeartbeatInterval: 100 * time.Millisecond}
		s := c.startStageWithLease(Config{}, lease)
		worker := s.connectWorker(1)
		worker.waitForRecords(1)
		s.isUnreachable.Store(true)

		time.Sleep(lease.SessionTimeout * 5 / 10)
		worker.client.Request(1)
		if count := len(worker.waitForRecords(2)); count != 2 {
			t.Fatalf("%d records were delivered at 50%% of the session timeout; expected 2", count)
		}
		time.Sleep(lease.SessionTimeout * 15 / 100)
		worker.client.Request(1)
		time.Sleep(lease.SessionTimeout * 15 / 100)
		if count := len(worker.getRecords()); count != 2 || !worker.isConnected() {
			t.Fatalf("at 80%% of the session timeout: %d records delivered, worker connected %t; expected 2 and true", count, worker.isConnected())
		}
		time.Sleep(lease.SessionTimeout * 15 / 100)
		if worker.isConnected() {
			t.Error("the worker is still connected at 95% of the session timeout")
		}
	})
}

func TestStaticSuccessorDelaysDispatchOnlyWhilePredecessorMayWrite(t *testing.T) {
	lease := consumer.LeaseConfig{SessionTimeout: sessionTimeout, HeartbeatInterval: 100 * time.Millisecond, MaxRenewalAge: 2 * time.Second}
	for name, test := range map[string]struct {
		config        Config
		expectedDelay time.Duration
	}{
		"workers write": {Config{InstanceID: "one"}, lease.MaxRenewalAge + transport.WriteWindow},
		"stage writes":  {Config{InstanceID: "one", Sink: sinkTopic}, lease.MaxRenewalAge},
		"exactly once":  {Config{InstanceID: "one", Sink: sinkTopic, ExactlyOnce: true}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
				c.produce(0, 1, 1)
				predecessor := c.startStageWithLease(test.config, lease)
				predecessor.connectWorker(1).waitForRecords(1)
				predecessor.isUnreachable.Store(true)

				startedAt := time.Now()
				c.startStageWithLease(test.config, lease).connectWorker(1).waitForRecords(1)
				if delay := time.Since(startedAt); delay < test.expectedDelay || delay > test.expectedDelay+500*time.Millisecond {
					t.Errorf("the first delivery took %v; expected %v plus at most 500ms", delay, test.expectedDelay)
				}
			})
		})
	}
}

func TestReplacedStaticMemberExitsWithoutRejoining(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		predecessor := c.startStage(Config{InstanceID: "one"})
		predecessor.waitForPartitions(1)
		successor := c.startStage(Config{InstanceID: "one"})
		waitUntil(t, "the predecessor to exit", predecessor.hasExited)
		if err := predecessor.err; err == nil || !strings.Contains(err.Error(), "--instance-id one") {
			t.Errorf("the predecessor returned %v; expected an error that names --instance-id", err)
		}
		time.Sleep(2 * sessionTimeout)
		if count := len(successor.Snapshot().Partitions); count != 1 || successor.hasExited() {
			t.Errorf("the successor has %d partitions, exited %t; expected 1 and false", count, successor.hasExited())
		}
	})
}

// While the join is pending, the static member's new member id fences the heartbeats
// that still carry its old one. The stage must not treat that as its replacement by
// another stage.
func TestStaticMemberSurvivesSlowRejoinAfterSessionExpiry(t *testing.T) {
	runWithCluster(t, 2, func(t *testing.T, c *testCluster) {
		static, other := c.startStage(Config{InstanceID: "one"}), c.startStage(Config{})
		static.waitForPartitions(1)
		other.waitForPartitions(1)
		static.isUnreachable.Store(true)
		other.waitForPartitions(2)

		other.isUnreachable.Store(true) // The coordinator waits for this unreachable stage to rejoin.
		static.isUnreachable.Store(false)
		waitUntil(t, "the loss of the partition", func() bool { return static.hasLogged("lost partitions") })
		time.Sleep(4 * time.Second)
		other.isUnreachable.Store(false)
		static.waitForPartitions(1)
		requireNoError(t, static.stop())
	})
}

func TestExpiredMemberWritesAndCommitsNothingStale(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produce(0, 2, 1)
		expired := c.startStage(Config{Sink: sinkTopic})
		staleWorker := expired.connectWorker(2)
		records := staleWorker.waitForRecords(2)
		expired.isUnreachable.Store(true)
		staleWorker.settle(records[0])

		worker := c.startStage(Config{Sink: sinkTopic}).connectWorker(2)
		worker.settle(worker.waitForRecords(2)...)
		c.waitForCommit(2)
		expired.isUnreachable.Store(false)
		time.Sleep(sessionTimeout)
		if keys, offset := c.readSinkKeys(), c.getCommittedOffset(); len(keys) != 2 || offset != 2 {
			t.Errorf("the sink has keys %q and the commit is at %d; expected 2 keys and offset 2", keys, offset)
		}
	})
}

// A suspended broker can process a JoinGroup of a process that has exited, or a request that
// the client has abandoned, after the current one.
func TestStaticMemberThatIsFencedDuringItsFirstJoinRejoins(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.SyncGroup}, Err: kerr.FencedInstanceID})
		s := c.startStage(Config{InstanceID: "one"})
		waitUntil(t, "an assignment or an exit", func() bool { return s.hasExited() || len(s.Snapshot().Partitions) == 1 })
		if s.hasExited() {
			t.Errorf("the stage exited with %v; expected it to rejoin", s.err)
		}
	})
}
