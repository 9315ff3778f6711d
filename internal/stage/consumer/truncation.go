package consumer

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
)

// formatIdempotencyPrefix returns the part of an idempotency key before the offset.
// A truncated log reuses offsets, so truncationCount distinguishes its new records.
func formatIdempotencyPrefix(group string, topic kafka.Topic, partition int32, truncationCount uint64) string {
	identity := base64.RawURLEncoding.EncodeToString(topic.ID[:])
	if topic.ID == [16]byte{} { // The broker predates topic ids.
		identity = topic.Name
	}
	if truncationCount > 0 {
		identity += fmt.Sprint(".t", truncationCount)
	}
	return fmt.Sprintf("%s:%s:%d:", url.QueryEscape(group), identity, partition)
}

// getLeaderEpoch returns the epoch with which to validate the offsets below end, or -1.
func (a *Assignment) getLeaderEpoch(end int64) int32 {
	if end > a.epochEnd {
		return -1
	}
	return a.epoch
}

// isEpochUnexpected reports whether a record with this leader epoch and offset shows that
// the log was truncated at or before offset.
func (a *Assignment) isEpochUnexpected(epoch int32, offset int64) bool {
	return a.epoch >= 0 && epoch > a.epoch && offset < a.epochEnd
}

// observeEpoch records that the fetched offsets in [firstOffset, nextOffset) have this
// leader epoch, and reports whether the log was truncated at firstOffset. The client
// validates only the fetch position, not the offsets from there to the end of an
// inherited map.
func (a *Assignment) observeEpoch(epoch int32, firstOffset, nextOffset int64) (isTruncated bool) {
	if a.isEpochUnexpected(epoch, firstOffset) && firstOffset >= a.partition.NextOffset() {
		return true
	}
	if nextOffset >= a.epochEnd {
		a.epoch, a.epochEnd = epoch, nextOffset
	}
	return false
}

// rejoinAfterTruncation commits that a's offsets from offset on now identify other
// records, and starts a new group session from that commit. If the commit fails, the
// next owner detects the truncation from the previous commit's leader epoch.
func (f *fetcher) rejoinAfterTruncation(a *Assignment, offset int64) {
	logTruncation(f.config.Log, a.id, offset)
	f.dispatcher.Update(func() {
		a.truncation, a.isTruncated, a.committedAt = a.truncation.Next(offset), true, time.Time{}
	})
	if err := f.drainer.drainAndCommit([]*Assignment{a}); err != nil {
		f.config.Log.Warn("cannot commit the truncation offset", zap.Stringer("partition", a.id), zap.Error(f.cluster.ExplainError(err)))
	}
	f.terminator.requestRejoin(fmt.Errorf("the log of %s was truncated at offset %d", a.id, offset))
}

// rejoinToLocateTruncation handles a truncation at an unknown offset. The next assignment
// finds that offset from the leader epoch of the final commit.
func (r *refiller) rejoinToLocateTruncation(a *Assignment) {
	r.dispatcher.Update(func() { r.partitions.scheduler.Revoke(a.partition) })
	r.terminator.requestRejoin(fmt.Errorf("the log of %s was truncated", a.id))
}

func logTruncation(log *zap.Logger, id partitionID, offset int64) {
	log.Warn("the partition's log was truncated; the records from the truncation offset on are new, and will be handled",
		zap.Stringer("partition", id), zap.Int64("offset", offset))
}
