package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

const sampleInterval = 250 * time.Millisecond

// A sourceRecord is a record that the broker has acknowledged.
type sourceRecord struct {
	id      int
	offset  int64
	keyHash uint64
}

// cursorUsage holds the counters that show whether a run used key cursors.
type cursorUsage struct {
	activeCount, peakCount int // activeCount and peakCount count the cursors in the latest commits of all partitions.
	commitCount            int // commitCount counts the distinct sampled commits that have a cursor.
	peakDeferredCount      int64
	// faultCount and stageFaultCount count the faults that started while activeCount was positive.
	faultCount, stageFaultCount int
}

func (u cursorUsage) String() string {
	if u.commitCount == 0 {
		return "key cursors were NOT in use: no sampled commit had one"
	}
	return fmt.Sprintf("key cursors were in use: %d sampled commits had one; up to %d at once, with up to %d deferred records; %d faults started meanwhile, %d of them on a stage",
		u.commitCount, u.peakCount, u.peakDeferredCount, u.faultCount, u.stageFaultCount)
}

func (u *cursorUsage) addFault(f fault) {
	if u.activeCount > 0 {
		u.faultCount++
		if f.getComponent() == "stage" {
			u.stageFaultCount++
		}
	}
}

// addSourceRecord must be called in offset order for each partition.
func (s *service) addSourceRecord(id int, r *kgo.Record) {
	s.withLock(func() {
		s.uncommitted[r.Partition] = append(s.uncommitted[r.Partition], sourceRecord{id, r.Offset, offsetmap.HashKey(r.Key)})
	})
}

// watchCommits samples the group's commits until the run ends.
func (s *service) watchCommits() {
	previous, cursorCounts := map[int32]kadm.Offset{}, map[int32]int{}
	for s.sleep(sampleInterval) {
		commits, _ := s.fetchCommits() // After a partial failure, check the commits that were returned.
		s.withLock(func() {
			for partition, commit := range commits {
				offsetMap, err := offsetmap.Decode(commit.Metadata, s.sourceTopicID, commit.At)
				if err != nil {
					s.reportViolation(audit.CommitSafety, "partition %d is committed at %d with the metadata %q: %v", partition, commit.At, commit.Metadata, err)
				}
				s.checkCommit(partition, offsetMap)

				usage := &s.cursorUsage
				if len(offsetMap.Cursors) > 0 && commit != previous[partition] {
					usage.commitCount++
				}
				usage.activeCount += len(offsetMap.Cursors) - cursorCounts[partition]
				usage.peakCount = max(usage.peakCount, usage.activeCount)
				previous[partition], cursorCounts[partition] = commit, len(offsetMap.Cursors)
			}
		})
	}
}

// checkCommit checks each record that offsetMap is the first to mark as finished, by its offset,
// its list or its cursors. s.mu must be held.
func (s *service) checkCommit(partition int32, offsetMap offsetmap.Map) {
	s.uncommitted[partition] = slices.DeleteFunc(s.uncommitted[partition], func(r sourceRecord) bool {
		isFinished := offsetMap.IsFinished(r.offset, r.keyHash)
		if isFinished && !s.completed[r.id] {
			s.requireDeadLetter(r.id, audit.NewViolation(audit.CommitSafety,
				"the commit of partition %d at %d, with %d cursors, marks offset %d as finished, but the handler never completed record %d",
				partition, offsetMap.Base, len(offsetMap.Cursors), r.offset, r.id))
		}
		return isFinished
	})
}

// watchDeferredRecords samples a stage's count of deferred records while any cursor exists.
func (s *service) watchDeferredRecords(stage *process) {
	for s.sleep(sampleInterval) {
		var hasCursors bool
		s.withLock(func() { hasCursors = s.cursorUsage.activeCount > 0 })
		address := stage.getAddresses().Admin
		if !hasCursors || address == "" {
			continue
		}
		ctx, cancel := context.WithTimeout(s.ctx, time.Second)
		report, _ := proc.GetStatus(ctx, address) // A fault may make the stage unreachable.
		cancel()
		var deferredCount int64
		for _, partition := range report.Partitions {
			deferredCount += partition.Deferred
		}
		s.withLock(func() { s.cursorUsage.peakDeferredCount = max(s.cursorUsage.peakDeferredCount, deferredCount) })
	}
}
