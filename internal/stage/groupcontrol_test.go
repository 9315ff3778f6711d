package stage

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/stage/consumer"
	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/status"
)

// controlTimeout is the documented time within which a change applies to every stage.
const controlTimeout = 2 * time.Second

// startStages starts count stages, and waits until they own all partitions and list each other.
func (c *testCluster) startStages(count int, config Config) (stages []*testStage) {
	for range count {
		stages = append(stages, c.startStage(config))
	}
	time.Sleep(5 * time.Second)
	for _, s := range stages {
		if listed := s.Snapshot().Stages; len(listed) != count {
			c.t.Fatalf("stage %s lists %+v; expected %d stages", s.address, listed, count)
		}
	}
	return stages
}

func (s *testStage) changeControls(change groupstate.Change) error {
	ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
	defer cancel()
	return s.ChangeControls(ctx, change)
}

func countInFlight(stages []*testStage) (count int) {
	for _, s := range stages {
		count += s.Snapshot().InFlight
	}
	return count
}

func TestStagesReportTheSameTrueLagAndMarkAStaleStage(t *testing.T) {
	runWithCluster(t, 2, func(t *testing.T, c *testCluster) {
		stages := c.startStages(2, Config{})
		first, second := stages[0], stages[1]
		c.produce(second.Snapshot().Partitions[0].Partition, 601, 1)
		worker := second.connectWorker(601)
		worker.settle(worker.waitForRecords(601)[1:]...)
		second.dispatcher.group.setDiagnosis(status.KeyBlocked, status.Alerts{})
		time.Sleep(controlTimeout)

		snapshot := first.Snapshot()
		expected := status.StageReport{Name: second.address, State: status.KeyBlocked, Lag: 1, Partitions: 1, Workers: 1, Slots: 601, AdminURL: "http://" + second.address}
		expected.AgeSeconds = snapshot.Stages[1].AgeSeconds
		if snapshot.GroupLag != 1 || snapshot.Stages[1] != expected {
			t.Errorf("the group's lag is %d, and the other stage is %+v; expected 1 and %+v", snapshot.GroupLag, snapshot.Stages[1], expected)
		}
		second.isUnreachable.Store(true)
		if elapsed := waitUntil(t, "a stale stage", func() bool { return first.Snapshot().Stages[1].Stale }); elapsed > groupstate.StaleAfter+time.Second {
			t.Errorf("the stage was marked stale after %v; expected about %v", elapsed, groupstate.StaleAfter)
		}
		waitUntil(t, "the stale stage's removal", func() bool { return len(first.Snapshot().Stages) == 1 })
	})
}

func TestIdleStageCommitsOnePartitionForEachRenewal(t *testing.T) {
	runWithCluster(t, 8, func(t *testing.T, c *testCluster) {
		c.startStages(1, Config{})
		var committedCount, fetchCount atomic.Int64
		c.broker.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
			switch request := request.(type) {
			case *kmsg.OffsetCommitRequest:
				committedCount.Add(int64(len(request.Topics[0].Partitions)))
			case *kmsg.OffsetFetchRequest, *kmsg.DescribeGroupsRequest:
				fetchCount.Add(1)
			}
			return nil, nil, false
		})
		time.Sleep(10 * groupstate.RenewalInterval)
		if committedCount.Load() != 10 || fetchCount.Load() != 0 {
			t.Errorf("the stage committed %d partitions and read the group's state %d times; expected 10 and 0", committedCount.Load(), fetchCount.Load())
		}
	})
}

// With three stages and two partitions, one stage has no partition.
func TestControlsSentToAnyStageApplyToGroupAndSurviveRestart(t *testing.T) {
	for name, config := range map[string]Config{"from latest": {FromLatest: true}, "exactly once": {Sink: sinkTopic, ExactlyOnce: true}} {
		t.Run(name, func(t *testing.T) {
			runWithCluster(t, 2, func(t *testing.T, c *testCluster) {
				config.GroupMaxInFlight = 5
				stages := c.startStages(3, config)
				for i, s := range stages {
					isPaused, startedAt := i%2 == 0, time.Now()
					requireNoError(t, s.changeControls(groupstate.Change{Paused: &isPaused, MaxInFlight: new(i + 1)}))
					time.Sleep(controlTimeout - time.Since(startedAt))
					for _, other := range stages {
						if controls := other.Snapshot().Controls; controls.GroupPaused != isPaused || controls.MaxInFlight.Value != float64(i+1) {
							t.Fatalf("after a change on stage %d, %s has %+v; expected GroupPaused %t and the limit %d", i, other.address, controls, isPaused, i+1)
						}
					}
				}
				for _, s := range stages {
					requireNoError(t, s.stop())
				}

				c.produce(0, 10, 1)
				s := c.startStage(config)
				worker := s.connectWorker(10)
				s.waitForPartitions(2)
				for _, step := range []struct {
					change   groupstate.Change
					expected int
				}{{groupstate.Change{}, 0}, {groupstate.Change{Paused: new(false)}, 3}, {groupstate.Change{ResetLimits: true}, 5}, {groupstate.Change{MaxInFlight: new(0)}, 10}} {
					requireNoError(t, s.changeControls(step.change))
					if time.Sleep(time.Second); len(worker.getRecords()) != step.expected {
						t.Fatalf("the worker has %d records; expected %d", len(worker.getRecords()), step.expected)
					}
				}
				worker.settle(worker.getRecords()...)
				c.waitForCommit(10)
			})
		})
	}
}

func TestChangeFailsUnlessItIsCommitted(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		s := c.startStages(1, Config{})[0]
		fault := c.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.GroupAuthorizationFailed, Count: -1})
		if err := s.changeControls(groupstate.Change{Paused: new(true)}); !errors.Is(err, consumer.ErrNotCommitted) {
			t.Errorf("with refused commits, the change returned %v; expected ErrNotCommitted", err)
		}
		fault.Remove()
		s.isUnreachable.Store(true)
		if err := s.changeControls(groupstate.Change{Paused: new(false)}); !errors.Is(err, consumer.ErrControlsUnchanged) || !s.Snapshot().Paused {
			t.Errorf("without a broker, the change returned %v; expected ErrControlsUnchanged, and the earlier pause", err)
		}
		requireNoError(t, s.stop()) // No offset is uncommitted.
	})
}

func TestGroupMaxInFlightHoldsWhenAStageJoinsAndWhenOneIsReplaced(t *testing.T) {
	runWithCluster(t, 2, func(t *testing.T, c *testCluster) {
		stages := []*testStage{c.startStage(Config{GroupMaxInFlight: 4, InstanceID: "first"}), c.startStage(Config{GroupMaxInFlight: 4})}
		time.Sleep(5 * time.Second)
		c.produce(0, 20, 1)
		c.produce(1, 20, 1)
		stages[0].connectWorker(8).waitForRecords(4)
		stages[1].connectWorker(8)
		time.Sleep(sessionTimeout)
		if snapshot := stages[1].Snapshot(); countInFlight(stages) != 4 || snapshot.Throttle != "--group-max-in-flight" {
			t.Fatalf("%d records are in flight, and the throttle is %q; expected 4 and --group-max-in-flight", countInFlight(stages), snapshot.Throttle)
		}

		// The replaced stage cannot learn that it is fenced, so its calls run until its lease expires.
		stages[0].isUnreachable.Store(true)
		stages = append(stages, c.startStage(Config{GroupMaxInFlight: 4, InstanceID: "first"}))
		stages[2].connectWorker(8)
		waitUntil(t, "the transfer of the slots", func() bool {
			if count := countInFlight(stages); count > 4 {
				t.Fatalf("%d records are in flight; expected at most 4", count)
			}
			return countInFlight(stages[1:]) == 4
		})
	})
}

func TestGroupRateIsLentToTheOnlyBusyStage(t *testing.T) {
	runWithCluster(t, 3, func(t *testing.T, c *testCluster) {
		var workers []*testWorker
		for _, s := range c.startStages(3, Config{GroupRate: 20}) {
			workers = append(workers, s.connectWorker(500))
		}
		measureCount := func() (count int) {
			for _, sign := range []int{-1, 1} {
				time.Sleep(3 * time.Second)
				for _, w := range workers {
					count += sign * len(w.getRecords())
				}
			}
			return count
		}
		for partition := range int32(3) {
			c.produce(partition, 400, 1)
			if count := measureCount(); count < 55 || count > 60 {
				t.Errorf("with %d busy stages, %d records were sent in 3s; expected from 55 to 60", partition+1, count)
			}
		}
	})
}

func TestGroupStateAdaptsToSmallMetadataLimit(t *testing.T) {
	for maxLength, hasSpace := range map[int]bool{120: true, 50: false} {
		t.Run(strconv.Itoa(maxLength), func(t *testing.T) {
			runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
				c.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.OffsetMetadataTooLarge, Count: -1, When: func(request kmsg.Request) bool {
					return len(*request.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata) > maxLength
				}})
				c.produce(0, 2, 1)
				s := c.startStages(1, Config{})[0]
				worker := s.connectWorker(2)
				worker.settle(worker.waitForRecords(1)[0])
				c.waitForCommit(1)

				err := s.changeControls(groupstate.Change{MaxInFlight: new(1)})
				hasWarning := slices.ContainsFunc(s.Snapshot().Warnings, func(w string) bool { return strings.Contains(w, "no space for the group's state") })
				if time.Sleep(time.Second); (err == nil) != hasSpace || hasWarning == hasSpace || (s.Snapshot().Controls.MaxInFlight.Share == 1) != hasSpace {
					t.Errorf("at %d bytes the change returned %v, with warnings %q and %+v; expected success and a share: %t", maxLength, err, s.Snapshot().Warnings, s.Snapshot().Controls, hasSpace)
				}
			})
		})
	}
}

// Virtual time starts at 2000-01-01 00:00 UTC.
func TestScheduledPauseDrainsFirstAndSpansADaylightSavingChange(t *testing.T) {
	runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
		c.produce(0, 1, 1)
		// At 01:00 UTC on 26 March 2000, Berlin's clocks went from 02:00 to 03:00.
		start := time.Date(2000, time.March, 26, 0, 59, 0, 0, time.UTC)
		end, drainStart := start.Add(2*time.Minute), start.Add(-waitTimeout-scheduleMargin) // The worker's timeout is waitTimeout.
		time.Sleep(time.Until(drainStart) - 5*time.Second)
		s := c.startStage(Config{Schedule: []string{"Sun 01:59-03:01 Europe/Berlin pause"}})
		worker := s.connectWorker(5)
		worker.settle(worker.waitForRecords(1)...)

		time.Sleep(time.Until(drainStart) + timeoutCheckInterval)
		c.produce(0, 1, 1)
		snapshot := s.Snapshot()
		if d := status.Diagnose(&snapshot, status.Trend{}); d.State != status.Paused || !strings.Contains(d.Reason, "until Sun 03:01 CEST") || !strings.Contains(d.Advice, "01:59 CET") {
			t.Errorf("the diagnosis is %+v; expected a pause from 01:59 CET until 03:01 CEST", d)
		}
		time.Sleep(time.Until(end) - time.Second)
		if worker.waitForRecords(2); time.Now().Before(end) || time.Since(end) > 2*timeoutCheckInterval {
			t.Errorf("the second record was sent at %v; expected %v", time.Now().UTC(), end)
		}
	})
}
