package stage

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/wire/weirpb"
)

// cursorConfig has a buffer for about 60 records of produceBacklog.
var cursorConfig = Config{Buffer: 64 << 10}

// produceBacklog appends records that cycle through keyCount keys, in batches of 10.
func (c *testCluster) produceBacklog(keyCount, recordCount int) {
	client := c.newClient(kgo.DefaultProduceTopic(sourceTopic), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	var records []*kgo.Record
	for i := range recordCount {
		records = append(records, &kgo.Record{Key: []byte("backlog-" + strconv.Itoa(i%keyCount)), Value: make([]byte, 900)})
	}
	for batch := range slices.Chunk(records, 10) {
		requireNoError(c.t, client.ProduceSync(c.t.Context(), batch...).FirstErr())
	}
}

// commitMap stores m as the group's commit for partition 0, with leader epoch 0.
func (c *testCluster) commitMap(m offsetmap.Map) {
	client := c.newClient()
	defer client.Close()
	admin := kadm.NewClient(client)
	topics, err := admin.ListTopics(c.t.Context(), sourceTopic)
	requireNoError(c.t, err)
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: sourceTopic, At: m.Base, Metadata: m.Encode(topics[sourceTopic].ID)})
	requireNoError(c.t, admin.CommitAllOffsets(c.t.Context(), testGroup, offsets))
}

// newBacklogMap returns the map in which only produceBacklog's first key is unfinished.
func newBacklogMap(end int64) offsetmap.Map {
	return offsetmap.Map{End: end, KeyOrdered: true, Cursors: []offsetmap.Cursor{{Key: offsetmap.HashKey([]byte("backlog-0")), Count: end}}}
}

// settleContinuously settles each record that w receives, except those of produceBacklog
// while isBlocked is true. It stops at the end of the test or of w's connection.
func (w *testWorker) settleContinuously(isBlocked *atomic.Bool) {
	var running sync.WaitGroup
	w.t.Cleanup(running.Wait)
	running.Go(func() {
		for settled := map[uint64]bool{}; w.t.Context().Err() == nil && w.isConnected(); time.Sleep(5 * time.Millisecond) {
			records := slices.DeleteFunc(w.getRecords(), func(r *weirpb.Record) bool {
				return settled[r.Id] || isBlocked.Load() && strings.HasPrefix(string(r.Key), "backlog-")
			})
			for _, r := range records {
				settled[r.Id] = true
			}
			if len(records) > 0 {
				w.settle(records...)
			}
		}
	})
}

func (s *testStage) waitForWarning(text string) time.Duration {
	s.cluster.t.Helper()
	return waitUntil(s.cluster.t, "a warning with "+text, func() bool { return strings.Contains(strings.Join(s.Snapshot().Warnings, "\n"), text) })
}

// isRefillRequest distinguishes the refiller's fetches from the group client's, which wait
// for records.
func isRefillRequest(request kmsg.Request) bool {
	return request.(*kmsg.FetchRequest).MaxWaitMillis == 0
}

func TestInheritedCursorReportsLagAndIsRefilledOnlyAfterCredit(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produceBacklog(1, 200)
		c.commitMap(newBacklogMap(200))
		s := c.startStage(cursorConfig)
		time.Sleep(2 * time.Second)
		if snapshot := s.Snapshot(); snapshot.Lag != 200 || snapshot.Totals.Fetched != 0 {
			t.Fatalf("lag is %d with %d records fetched; expected 200 and 0", snapshot.Lag, snapshot.Totals.Fetched)
		}
		worker := s.connectWorker(1000)
		worker.settleContinuously(new(atomic.Bool))
		if c.waitForCommit(200); len(worker.getRecords()) != 200 {
			t.Errorf("%d records were delivered; expected 200", len(worker.getRecords()))
		}
	})
}

func TestFailedRefillIsReportedAndRetried(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produceBacklog(1, 100)
		c.commitMap(newBacklogMap(100))
		fault := c.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.KafkaStorageError, Count: -1, When: isRefillRequest})
		s := c.startStage(cursorConfig)
		s.connectWorker(1000).settleContinuously(new(atomic.Bool))
		waitUntil(t, "the error in the status", func() bool { return strings.Contains(s.Snapshot().KafkaError, "KAFKA_STORAGE_ERROR") })
		if count := fault.Hits(); count > 12 {
			t.Errorf("%d reads were sent in about 2s; expected at most 12", count)
		}
		fault.Remove()
		c.waitForCommit(100)
	})
}

func TestRefillDetectsATruncationBeforeTheGroupClient(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		// The commit says that offsets 0 to 19 are of epoch 0, and that only the even ones are
		// unfinished. But those from 10 on are of epoch 1, and the broker at first denies that.
		c.produceBacklog(2, 10)
		c.broker.ShufflePartitionLeaders()
		c.produceBacklog(2, 10)
		c.commitMap(newBacklogMap(20))
		var isDetected atomic.Bool
		c.broker.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			c.broker.KeepControl()
			response := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
			response.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: sourceTopic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: 20}}}}
			return response, nil, !isDetected.Load()
		})
		s := c.startStage(cursorConfig)
		worker := s.connectWorker(1000)
		worker.settleContinuously(new(atomic.Bool))
		waitUntil(t, "a rejoin", func() bool { return s.hasLogged("rejoining") })
		isDetected.Store(true)

		worker = s.connectWorker(1000)
		worker.settleContinuously(new(atomic.Bool))
		if c.waitForCommit(20); s.Snapshot().Totals.Finished != 15 {
			t.Errorf("%d records finished; expected the 5 even offsets below 10, and all 10 from there", s.Snapshot().Totals.Finished)
		}
	})
}

func TestNewOwnerSeeksPastFinishedOffsets(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		const end = 120_000
		c.produce(0, end-10, 1)
		c.produceBacklog(1, 10)
		committed := newBacklogMap(end)
		committed.Unfinished, committed.Cursors[0].Offset = []int64{0}, end-1
		c.commitMap(committed)
		var fetchCount atomic.Int64
		c.broker.ControlKey(kmsg.Fetch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			c.broker.KeepControl()
			for _, topic := range request.(*kmsg.FetchRequest).Topics {
				if offset := topic.Partitions[0].FetchOffset; offset > 60_000 && offset < end-1 {
					fetchCount.Add(1)
				}
			}
			return nil, nil, false
		})
		worker := c.startStage(cursorConfig).connectWorker(10)
		worker.waitForRecords(2)
		if offsets := worker.getOffsets(); !slices.Equal(offsets, []int64{0, end - 1}) || fetchCount.Load() > 0 {
			t.Errorf("offsets %v were delivered, after %d fetches of finished ones; expected 0 and %d, and none", offsets, fetchCount.Load(), end-1)
		}
	})
}

func TestRefusedCursorsAreDrainedWithoutDuplicates(t *testing.T) {
	for name, exactlyOnce := range map[string]bool{"at least once": false, "exactly once": true} {
		t.Run(name, func(t *testing.T) {
			runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
				// The limit allows 3 cursors, and 10 keys need one.
				const maxMetadataLength = 250
				c.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit, kmsg.TxnOffsetCommit}, Err: kerr.OffsetMetadataTooLarge, Count: -1, When: func(request kmsg.Request) bool {
					if commit, ok := request.(*kmsg.TxnOffsetCommitRequest); ok {
						return len(*commit.Topics[0].Partitions[0].Metadata) > maxMetadataLength
					}
					return len(*request.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata) > maxMetadataLength
				}})
				c.produceBacklog(10, 300)
				c.produce(0, 5, 1)
				config := cursorConfig
				config.Sink, config.ExactlyOnce = sinkTopic, exactlyOnce
				s := c.startStage(config)
				var isBlocked atomic.Bool
				isBlocked.Store(true)
				worker := s.connectWorker(1000)
				worker.settleContinuously(&isBlocked)
				reconnect := func() bool {
					if !worker.isConnected() {
						worker = s.connectWorker(1000)
						worker.settleContinuously(&isBlocked)
					}
					return true
				}
				waitUntil(t, "a lowered limit", func() bool { return reconnect() && s.hasLogged("lowering the limit") })
				time.Sleep(time.Second)

				isBlocked.Store(false)
				waitUntil(t, "the final commit", func() bool { return reconnect() && c.getCommittedOffset() == 305 })
				if count := len(c.readSinkKeys()); count != 305 {
					t.Errorf("the sink has %d results; expected 305", count)
				}
			})
		})
	}
}

func TestStatusNamesTheLimitOnBackloggedKeys(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produceBacklog(120, 4800)
		s := c.startStage(Config{Buffer: 512 << 10})
		s.connectWorker(1000)
		s.waitForWarning("New records wait in partition orders:0, because more keys have a backlog than the limit of 100")
	})
}

func TestStatusWarnsAtHalfOfTheRetention(t *testing.T) {
	runWithCluster(t, 0, func(t *testing.T, c *testCluster) {
		requireNoError(t, c.broker.CreateTopic(sourceTopic, 1, map[string]string{"retention.ms": "100000", "retention.bytes": "1000000000"}))
		c.produceBacklog(1, 200)
		s := c.startStage(cursorConfig)
		s.connectWorker(10)
		elapsed := s.waitForWarning("retention.bytes can delete the deferred records of partition orders:0")
		if elapsed += s.waitForWarning("a key's backlog of 200 records in "); elapsed < 49*time.Second || elapsed > 51*time.Second {
			t.Errorf("the retention warning appeared after %v; expected 50s", elapsed)
		}
	})
}
