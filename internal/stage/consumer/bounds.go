package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// logBounds describes a partition's log.
type logBounds struct {
	// start is the log start offset, lastStable the last stable offset, and end the log end
	// offset.
	start, lastStable, end int64
	// leaderEpoch is the partition's current leader epoch, or -1.
	leaderEpoch int32
	// commitEpochEnd is the end offset of the leader epoch of the group's commit, or
	// -1. Records from that offset on were written in a later epoch.
	commitEpochEnd int64
	isEstimated    bool
}

// estimateMissingBounds adds bounds for the partitions that have none, so that a
// partition without a leader does not block the others. When it has a leader again,
// an OFFSET_OUT_OF_RANGE response corrects the estimate. The result is false if such
// a partition must start at its end offset, which cannot be estimated.
func estimateMissingBounds(bounds map[partitionID]logBounds, commits map[string]map[int32]kgo.Offset, startAtEnd map[string]bool) bool {
	for topic, offsets := range commits {
		for index, offset := range offsets {
			id, committed := partitionID{topic, index}, offset.EpochOffset().Offset
			if _, hasBounds := bounds[id]; hasBounds {
				continue
			}
			if committed < 0 && startAtEnd[topic] {
				return false
			}
			bounds[id] = logBounds{lastStable: max(committed, 0), end: math.MaxInt64, leaderEpoch: -1, commitEpochEnd: -1, isEstimated: true}
		}
	}
	return true
}

// listLogBounds returns the bounds of the partitions in commits. If it returns an
// error, the map holds only the partitions whose requests succeeded.
func listLogBounds(ctx context.Context, clients *clientSet, commits map[string]map[int32]kgo.Offset) (map[partitionID]logBounds, error) {
	allBounds := map[partitionID]logBounds{}
	if len(commits) == 0 {
		return allBounds, nil
	}
	var epochRequest kadm.OffsetForLeaderEpochRequest
	for topic, offsets := range commits {
		for index, offset := range offsets {
			if commit := offset.EpochOffset(); commit.Offset >= 0 && commit.Epoch >= 0 {
				epochRequest.Add(topic, index, commit.Epoch)
			}
		}
	}

	// The requests are spread over the clients, so that a slow broker handles them concurrently.
	ctx, cancel := clients.withTimeout(ctx, requestTimeout)
	defer cancel()
	topics := slices.Collect(maps.Keys(commits))
	var responses [3]kadm.ListedOffsets
	var epochEnds kadm.OffsetsForLeaderEpochs
	var errs [4]error
	admin := kadm.NewClient(clients.monitor)
	var requests sync.WaitGroup
	for i, listOffsets := range []func(context.Context, ...string) (kadm.ListedOffsets, error){
		admin.ListStartOffsets, admin.ListCommittedOffsets, kadm.NewClient(clients.heartbeat).ListEndOffsets,
	} {
		requests.Go(func() { responses[i], errs[i] = listOffsets(ctx, topics...) })
	}
	if len(epochRequest) > 0 {
		epochEnds, errs[3] = kadm.NewClient(clients.group).OffsetForLeaderEpoch(ctx, epochRequest)
	}
	requests.Wait()

	var lastErr error
	noResponseErr := cmp.Or(cmp.Or(errs[:]...), error(kerr.LeaderNotAvailable))
	for topic, offsets := range commits {
		for index := range offsets {
			var listed [3]kadm.ListedOffset
			var err error
			for i, response := range responses {
				var found bool
				if listed[i], found = response.Lookup(topic, index); !found || listed[i].Err != nil {
					err = cmp.Or(listed[i].Err, noResponseErr)
				}
			}
			bounds := logBounds{start: listed[0].Offset, lastStable: listed[1].Offset, end: listed[2].Offset, leaderEpoch: listed[2].LeaderEpoch, commitEpochEnd: -1}
			if _, requested := epochRequest[topic][index]; requested {
				switch epochEnd, found := epochEnds[topic][index]; {
				case !found:
					err = noResponseErr
				case epochEnd.Err == nil:
					bounds.commitEpochEnd = epochEnd.EndOffset
				case !errors.Is(epochEnd.Err, kerr.UnsupportedVersion):
					err = epochEnd.Err
				}
			}
			id := partitionID{topic, index}
			if err != nil {
				lastErr = fmt.Errorf("cannot list the offsets of %s: %w", id, err)
				continue
			}
			allBounds[id] = bounds
		}
	}
	if lastErr != nil {
		clients.group.ForceMetadataRefresh()
	}
	return allBounds, lastErr
}
