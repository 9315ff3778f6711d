package stage

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/consumer"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/status"
)

// cursorWarnings collects the warnings about deferred records. Each kind appears once, and
// names one of the partitions that it applies to.
type cursorWarnings struct {
	limited       map[scheduler.Limit][]status.Partition
	sizeRetention []status.Partition
	expiring      *scheduler.CursorSnapshot
	timeToExpiry  time.Duration
}

func (w *cursorWarnings) add(assigned consumer.PartitionSnapshot, p *status.Partition, now time.Time) {
	cursors := &p.Cursors
	if cursors.Limit != scheduler.NoLimit {
		if w.limited == nil {
			w.limited = map[scheduler.Limit][]status.Partition{}
		}
		w.limited[cursors.Limit] = append(w.limited[cursors.Limit], *p)
	}
	if assigned.HasSizeRetention && cursors.DeferredCount > 0 {
		w.sizeRetention = append(w.sizeRetention, *p)
	}
	remaining := cursors.ExpiresAt.Sub(now)
	if cursors.Expiring != nil && (w.expiring == nil || remaining < w.timeToExpiry) {
		w.expiring, w.timeToExpiry = cursors, remaining
	}
}

func (w *cursorWarnings) format() (warnings []string) {
	for _, limit := range slices.Sorted(maps.Keys(w.limited)) {
		partitions := w.limited[limit]
		warnings = append(warnings, fmt.Sprintf("New records wait in %s, because %s", formatPartitions(partitions), formatLimit(limit, partitions[0].Cursors.KeyLimit)))
	}
	if w.expiring != nil {
		first, deadline := w.expiring.Expiring, "now"
		if w.timeToExpiry > 0 {
			deadline = "in " + status.FormatDuration(w.timeToExpiry)
		}
		warnings = append(warnings, fmt.Sprintf("Retention can start to delete a key's backlog of %s %s, from %s on. "+
			"If the key is blocked, its records are dead-lettered shortly before they expire. Raise the topic's retention.ms, and restart the stage.",
			status.FormatCount(first.Queue, "record"), deadline, record.Position{Topic: first.Topic, Partition: first.Partition, Offset: first.Offset}))
	}
	if len(w.sizeRetention) > 0 {
		warnings = append(warnings, fmt.Sprintf("The topic's retention.bytes can delete the deferred records of %s without notice. Raise it if a key's backlog will last.", formatPartitions(w.sizeRetention)))
	}
	return warnings
}

func formatLimit(limit scheduler.Limit, keyLimit int) string {
	switch limit {
	case scheduler.LimitDisabled:
		return "a key's backlog cannot be deferred while a stage of the previous release is in the group. Upgrade every stage."
	case scheduler.LimitInheritedMap:
		return "a key's backlog cannot be deferred until the records that were started under another --order or release have finished."
	case scheduler.LimitCursorCount:
		return fmt.Sprintf("more keys have a backlog than the limit of %d for each partition, which includes the tenants of --fair-by.", keyLimit)
	case scheduler.LimitNoTenant:
		return "--fair-by finds no tenant for a tombstone or an undecodable record, so that record waits for every earlier backlog. Take the tenant from the key or a header."
	case scheduler.LimitOffsetMap:
		return "the commit's offset map is full of unfinished records of different keys."
	default:
		return "--buffer is full of unfinished records of different keys."
	}
}

func formatPartitions(partitions []status.Partition) string {
	first := slices.MinFunc(partitions, comparePartitions)
	text := fmt.Sprintf("partition %s:%d", first.Topic, first.Partition)
	if len(partitions) > 1 {
		text += " and " + status.FormatCount(len(partitions)-1, "other")
	}
	return text
}
