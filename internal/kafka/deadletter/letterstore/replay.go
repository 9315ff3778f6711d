package letterstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/wire"
)

// ReplayOptions configures Replay.
type ReplayOptions struct {
	Selection         Selection `embed:""`
	To                string    `placeholder:"TOPIC" help:"Send to this topic instead of the source."`
	Superseded        string    `enum:"auto,skip,replay" default:"auto" placeholder:"ACTION" help:"For dead letters whose key has a newer record: skip, replay, or auto, which skips on a compacted source and otherwise refuses."`
	AllowOtherGroups  bool      `help:"Replay to the source even if other consumer groups read it."`
	NewIdempotencyKey bool      `help:"Use new idempotency keys even after an unknown outcome, which may apply a record twice."`
	DryRun            bool      `help:"Show what would be sent, and change nothing."`
}

// Replay sends the selected dead letters, or with DryRun passes them to visit. If only some can
// be written, it returns both a Result and an error.
func (c *ReplayOptions) Replay(ctx context.Context, cluster *kafka.Cluster, log *zap.Logger, visit func(Entry) error) (Result, error) {
	to := cmp.Or(c.To, c.Selection.Topic)
	if err := kafka.CheckTopicName(to); err != nil {
		return Result{}, err
	}
	s, err := c.Selection.openStore(ctx, cluster, log)
	if err != nil {
		return Result{}, err
	}
	defer s.close()
	if to == s.topic.Name || to == s.formatReplayLogTopic() {
		return Result{}, usage.Errorf("--to must not be the dead-letter topic or its replay log")
	}
	r := &replay{store: s, options: c}
	if r.target, err = s.describeTopic(ctx, to, "create it, or choose another with --to"); err != nil {
		return Result{}, err
	}
	if r.inventory, err = s.readInventory(ctx); err != nil {
		return Result{}, err
	}
	if r.group, err = s.findGroup(r.inventory); err != nil {
		return Result{}, err
	}

	verb := "Replayed"
	if c.DryRun {
		verb, err = "Would replay", r.visitDryRun(ctx, visit)
	} else {
		err = r.replayLetters(ctx)
	}
	if err != nil {
		return Result{}, err
	}
	result := Result{r.sentCount, fmt.Sprintf("%s %s to %s%s.", verb, formatLetterCount(r.sentCount), to, r.formatSkipCounts())}
	if r.unwritableCount > 0 {
		return result, fmt.Errorf("left %s pending that %s cannot accept; the first is %w", formatLetterCount(r.unwritableCount), to, r.firstUnwritable)
	}
	return result, nil
}

// A replay is one run of the command.
type replay struct {
	*store
	options   *ReplayOptions
	target    kafka.Topic
	group     string
	inventory *inventory
	index     *sourceIndex // index is nil with --superseded replay.
	indexMu   sync.Mutex   // indexMu guards index while batches are read and written concurrently.

	sentCount, alreadyReplayedCount, dismissedCount, duplicateCount, supersededCount, unwritableCount int
	firstUnwritable                                                                                   error
}

// A replayEntry is a dead letter that needs a marker.
type replayEntry struct {
	locatedLetter
	record *kgo.Record // record is nil for a duplicate, which needs only the marker.
}

// prepareReplay reads the replay log and the source, and refuses a replay that could
// give a wrong result unless a flag allows it.
func (r *replay) prepareReplay(ctx context.Context) error {
	err := r.applyMarkers(ctx, r.inventory)
	if err != nil {
		return err
	}
	pending := r.inventory.listPending()
	if len(pending) > 0 && r.target.Name == r.Topic && !r.options.AllowOtherGroups {
		if err := r.requireNoOtherGroups(ctx, r.group); err != nil {
			return err
		}
	}
	if r.options.Superseded == "replay" {
		return nil
	}
	if r.index, err = r.buildSourceIndex(ctx, r.inventory, pending); err == nil {
		// Read what was produced during the scan now, and not within a transaction's timeout.
		err = r.index.readToEnd(ctx)
	}
	if err != nil {
		return fmt.Errorf("cannot determine which dead letters are superseded (--superseded replay omits this check): %w", err)
	}
	if r.options.Superseded == "skip" {
		return nil
	}
	return r.requireNoAmbiguousLetters(pending)
}

// requireNoAmbiguousLetters implements --superseded auto. Only a compacted source shows
// that a newer record replaces an older one; on any other, skipping could lose an event.
func (r *replay) requireNoAmbiguousLetters(pending []*letterState) error {
	if r.source.Compacted {
		pending = slices.DeleteFunc(pending, r.index.isSuperseded)
	}
	supersededCount, undeterminedCount := 0, 0
	for _, state := range r.applyLimit(pending) {
		if r.index.isSuperseded(state) {
			supersededCount++
		} else if r.index.isUndetermined(state) {
			undeterminedCount++
		}
	}
	if supersededCount > 0 {
		return usage.Errorf("%s has a newer record for the key of %s (`dlt list` marks them as superseded), so nothing was replayed; "+
			"add --superseded skip if a key's newer record replaces its older ones, or --superseded replay if each must be handled, even out of order; "+
			"`dlt dismiss --superseded` excludes them from all later replays",
			r.Topic, formatLetterCount(supersededCount))
	}
	if undeterminedCount > 0 {
		return usage.Errorf("%s no longer retains the records that followed %s, and one of those may have been newer for the same key, so nothing was replayed; "+
			"exclude old dead letters with --since or `dlt dismiss`, or add --superseded skip, which skips only those that a retained record supersedes",
			r.Topic, formatLetterCount(undeterminedCount))
	}
	return nil
}

func (r *replay) visitDryRun(ctx context.Context, visit func(Entry) error) error {
	if err := r.prepareReplay(ctx); err != nil {
		return err
	}
	return r.scanEntries(ctx, func(l deadletter.Letter, entry replayEntry) error {
		if entry.record == nil {
			return nil
		}
		return visit(Entry{Letter: l})
	})
}

func (r *replay) replayLetters(ctx context.Context) error {
	if r.offsets.IsEmpty() {
		return nil
	}
	producer, err := r.openProducer(ctx, r.target)
	if err != nil {
		return err
	}
	defer producer.close()
	if err := r.prepareReplay(ctx); err != nil {
		return err
	}

	// The next batch is read while the previous one is written.
	batches, committedCount := make(chan replayBatch), 0
	tasks, tasksCtx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		defer close(batches)
		return r.scanBatches(tasksCtx, batches)
	})
	tasks.Go(func() error {
		for batch := range batches {
			if err := r.writeBatch(tasksCtx, producer, batch); err != nil {
				return err
			}
			committedCount += len(batch.records)
		}
		return nil
	})
	err = tasks.Wait()
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	return fmt.Errorf("%w; at least %s replayed; run the command again to send only the remainder", err, formatLetterCount(committedCount))
}

// scanEntries calls visit for each selected dead letter that this run replays, and
// for each duplicate of a replayed one that has no marker.
func (r *replay) scanEntries(ctx context.Context, visit func(deadletter.Letter, replayEntry) error) error {
	partitioner := kgo.StickyKeyPartitioner(nil).ForTopic(r.target.Name)
	return r.scanSelected(ctx, r.inventory, func(l deadletter.Letter, state *letterState) error {
		entry := replayEntry{locatedLetter: locatedLetter{getLocation(l), state}}
		switch hasMarker := r.inventory.markedLocations[entry.location]; {
		case state.dismissed && hasMarker:
			r.dismissedCount++
			return nil
		case hasMarker:
			r.alreadyReplayedCount++
			return nil
		case state.resolved || state.sent:
			r.duplicateCount++
			return visit(l, entry)
		case r.hasReachedLimit(r.sentCount) || state.leftPending:
			return nil // Continue, to find the duplicates of what was sent.
		case r.isSuperseded(state):
			r.supersededCount++
			state.leftPending = true
			return nil
		}

		record := l.BuildReplayRecord(r.target.Name)
		if r.options.NewIdempotencyKey {
			removeIdempotencyKeys(record, l.Origin.Group)
		}
		if err := r.checkWritable(record); err != nil {
			r.unwritableCount++
			r.firstUnwritable = cmp.Or(r.firstUnwritable, fmt.Errorf("%v: %w", l.Origin.Position, err))
			state.leftPending = true
			return nil
		}
		// The original partition keeps a record with its key, whichever partitioner chose it.
		record.Partition = l.Origin.Partition
		if r.target.Name != l.Origin.Topic || record.Partition < 0 || int(record.Partition) >= r.target.Partitions {
			record.Partition = int32(partitioner.Partition(record, r.target.Partitions))
		}
		entry.record, state.sent = record, true
		r.sentCount++
		return visit(l, entry)
	})
}

// removeIdempotencyKeys removes the headers from which a stage of group would take
// record's idempotency key. Other groups' keys are retained.
func removeIdempotencyKeys(record *kgo.Record, group string) {
	record.Headers = slices.DeleteFunc(record.Headers, func(header kgo.RecordHeader) bool {
		return wire.FindIdempotencyKey([]kgo.RecordHeader{header}, group) != ""
	})
}

// checkWritable returns an error if the target topic would reject record, which would
// abort the whole transaction on every run.
func (r *replay) checkWritable(record *kgo.Record) error {
	if size := kafka.ComputeBatchBytes(record); size > r.target.MaxMessageBytes {
		return fmt.Errorf("the record is too large, at %d bytes; raise max.message.bytes (%d), or use --to", size, r.target.MaxMessageBytes)
	}
	if record.Key == nil && r.target.Compacted {
		return errors.New("the record has no key and the topic is compacted; use --to with a topic that is not")
	}
	return nil
}

func (r *replay) formatSkipCounts() (summary string) {
	if r.alreadyReplayedCount > 0 {
		summary += fmt.Sprintf("; %d replayed before", r.alreadyReplayedCount)
	}
	if r.dismissedCount > 0 {
		summary += fmt.Sprintf("; %d dismissed", r.dismissedCount)
	}
	if r.duplicateCount > 0 {
		summary += fmt.Sprintf("; %d left out as duplicates", r.duplicateCount)
	}
	if r.supersededCount > 0 {
		summary += fmt.Sprintf("; %d skipped as superseded", r.supersededCount)
	}
	return summary
}
