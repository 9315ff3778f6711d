package letterstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/record"
)

// A version orders the records of one key. A replayed record has the version of its
// original, so that a copy of an old record does not supersede a newer dead letter.
type version struct {
	Partition   int32 `json:"partition"`
	Offset      int64 `json:"offset"`
	TimestampMs int64 `json:"timestamp_ms"`
}

// isNewerThan compares timestamps if the key moved to another partition, as it can
// when partitions are added.
func (v version) isNewerThan(other version) bool {
	if v.Partition == other.Partition {
		return v.Offset > other.Offset
	}
	return v.TimestampMs > other.TimestampMs
}

// latestVersions holds a key's latest version in each partition that has the key.
type latestVersions []version

func (l *latestVersions) addVersion(v version) {
	index := slices.IndexFunc(*l, func(latest version) bool { return latest.Partition == v.Partition })
	if index < 0 {
		*l = append(*l, v)
	} else if v.isNewerThan((*l)[index]) {
		(*l)[index] = v
	}
}

func (l latestVersions) hasNewerThan(v version) bool {
	return slices.ContainsFunc(l, func(latest version) bool { return latest.isNewerThan(v) })
}

// A keyHistory holds the latest versions of one key, for one consumer group.
type keyHistory struct {
	groupIndex  int64
	all         latestVersions // Of the source's records.
	superseding latestVersions // Of the source's records that are not exempt.
	pending     latestVersions // pending holds the latest versions among the pending dead letters.
}

// A sourceIndex finds superseded dead letters in one pass over the source topic. Its
// memory is proportional to the number of dead letters. A nil index reports none.
type sourceIndex struct {
	store     *store
	inventory *inventory
	histories map[[sha256.Size]byte][]*keyHistory
	// exempt holds the pending dead letters of a source that is not compacted. They
	// supersede nothing, because a replay sends them after the older ones.
	exempt      map[groupVersion]bool
	retained    kafka.OffsetRange // The source's offsets at the last readToEnd.
	nextOffsets map[int32]int64   // The first offset of each partition that is not indexed.
	copyEnds    map[int32]int64   // The offset after the last copy in each partition, at the last readUpTo.
}

// buildSourceIndex reads the source from the oldest of letters to its end.
func (s *store) buildSourceIndex(ctx context.Context, inv *inventory, letters []*letterState) (*sourceIndex, error) {
	index := &sourceIndex{
		store: s, inventory: inv, histories: make(map[[sha256.Size]byte][]*keyHistory),
		exempt: make(map[groupVersion]bool, len(letters)), nextOffsets: make(map[int32]int64), copyEnds: make(map[int32]int64),
	}
	minTimestampMs := int64(math.MaxInt64)
	for _, l := range letters {
		if !l.hasKey {
			continue
		}
		if index.findHistory(l) == nil {
			index.histories[l.keyHash] = append(index.histories[l.keyHash], &keyHistory{groupIndex: l.origin.groupIndex})
		}
		minTimestampMs = min(minTimestampMs, l.version.TimestampMs)
		index.lowerNextOffset(l.version.Partition, l.version.Offset)
	}
	if len(index.histories) == 0 || s.sourceMissing {
		return index, nil
	}
	for _, l := range inv.ordered {
		if history := index.findHistory(l); history != nil && !l.resolved {
			l.outOfOrder = history.pending.hasNewerThan(l.version)
			history.pending.addVersion(l.version)
			index.exempt[groupVersion{l.origin.groupIndex, l.version}] = s.source.ConfigsKnown && !s.source.Compacted
		}
	}

	// Negative timestamps have special meanings in ListOffsets.
	starts, err := kadm.NewClient(s.client).ListOffsetsAfterMilli(ctx, max(minTimestampMs, 0), s.Topic)
	if err := cmp.Or(err, starts.Error()); err != nil {
		return nil, fmt.Errorf("read %s: %w", s.Topic, s.cluster.ExplainError(err))
	}
	for partition, start := range starts[s.Topic] {
		index.lowerNextOffset(partition, start.Offset)
	}
	return index, index.readToEnd(ctx)
}

func (index *sourceIndex) lowerNextOffset(partition int32, offset int64) {
	if current, ok := index.nextOffsets[partition]; !ok || offset < current {
		index.nextOffsets[partition] = offset
	}
}

func (index *sourceIndex) findHistory(l *letterState) *keyHistory {
	for _, history := range index.histories[l.keyHash] {
		if l.hasKey && history.groupIndex == l.origin.groupIndex {
			return history
		}
	}
	return nil
}

func (index *sourceIndex) isSuperseded(l *letterState) bool {
	if index == nil || l.resolved {
		return false
	}
	history := index.findHistory(l)
	switch {
	case history == nil:
		return false
	case l.outOfOrder || history.superseding.hasNewerThan(l.version):
		return true
	case len(history.all) == 0:
		// Compaction removes a key's last value only after a tombstone, which it later removes too.
		partition, offset := l.version.Partition, l.version.Offset
		return index.store.source.Compacted && !l.isTombstone && index.retained.Starts[partition] <= offset && offset < index.retained.Ends[partition]
	}
	// In a recreated or truncated topic, a newer record can have a lower offset.
	return slices.ContainsFunc(history.all, func(latest version) bool {
		return latest.Partition == l.version.Partition && latest.Offset <= l.version.Offset && latest.TimestampMs > l.version.TimestampMs
	})
}

// isUndetermined reports that no retained record supersedes l, but that Kafka has
// deleted records that came after it.
func (index *sourceIndex) isUndetermined(l *letterState) bool {
	return l.hasKey && !l.resolved && !index.isSuperseded(l) &&
		(index.store.sourceMissing || index.retained.Starts[l.version.Partition] > l.version.Offset+1)
}

// readToEnd indexes the committed records from nextOffsets to the source's end.
func (index *sourceIndex) readToEnd(ctx context.Context) error {
	if index == nil || len(index.histories) == 0 || index.store.sourceMissing {
		return nil
	}
	unread, err := index.store.cluster.ListOffsetRange(ctx, index.store.client, index.store.Topic, kafka.HighWatermark)
	if err != nil {
		return err
	}
	index.retained = kafka.OffsetRange{Topic: unread.Topic, Starts: maps.Clone(unread.Starts), Ends: unread.Ends}
	return index.readRange(ctx, unread, kgo.ReadCommitted(), nil)
}

// readUpTo indexes the records that other producers wrote ahead of copies, which a
// replay has written to the source in a transaction that is still open.
func (index *sourceIndex) readUpTo(ctx context.Context, copies []*kgo.Record) error {
	if index == nil || len(index.histories) == 0 {
		return nil
	}
	unread := kafka.OffsetRange{Topic: index.store.Topic, Starts: make(map[int32]int64), Ends: make(map[int32]int64)}
	copyOffsets := make(map[int32][]int64) // Each partition's offsets are ascending.
	for _, r := range copies {
		copyOffsets[r.Partition] = append(copyOffsets[r.Partition], r.Offset)
	}
	for partition, offsets := range copyOffsets {
		end := offsets[len(offsets)-1] + 1
		unread.Ends[partition] = end
		// The previous transaction's commit marker has an offset between its copies and these.
		// If the copies have all the other offsets, no other producer wrote to the partition.
		if previousEnd, ok := index.copyEnds[partition]; ok && end-previousEnd == int64(len(offsets))+1 ||
			end-index.nextOffsets[partition] == int64(len(offsets)) {
			unread.Starts[partition] = end
		}
		index.copyEnds[partition] = end
	}
	// A read-committed fetch would stop at the replay's own transaction.
	return index.readRange(ctx, unread, kgo.ReadUncommitted(), copyOffsets)
}

// readRange indexes unread, except for ignoredOffsets, which are ascending in each partition.
func (index *sourceIndex) readRange(ctx context.Context, unread kafka.OffsetRange, isolation kgo.IsolationLevel, ignoredOffsets map[int32][]int64) error {
	for partition, end := range unread.Ends {
		unread.Starts[partition] = max(unread.Starts[partition], index.nextOffsets[partition])
		index.nextOffsets[partition] = end
	}
	return index.store.scanRange(ctx, unread, isolation, func(r *kgo.Record) error {
		position := record.Position{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}
		if _, isIgnored := slices.BinarySearch(ignoredOffsets[r.Partition], r.Offset); isIgnored || r.Key == nil {
			return nil
		}
		for _, history := range index.histories[sha256.Sum256(r.Key)] {
			v := index.inventory.resolveVersion(position, r.Timestamp.UnixMilli())
			history.all.addVersion(v)
			if !index.exempt[groupVersion{history.groupIndex, v}] {
				history.superseding.addVersion(v)
			}
		}
		return nil
	})
}
