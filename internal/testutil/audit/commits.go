package audit

import (
	"context"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

// A Partition identifies one partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

// A Commit is a group's commit on one partition, with the output topics' end offsets at that time.
type Commit struct {
	Partition Partition
	// Map.Base is the committed offset.
	Map        offsetmap.Map
	ObservedAt time.Time
	// Ends are the end offsets of the sink and dead-letter topics, read after the commit.
	Ends map[Partition]int64
}

// A CommitWatcher samples a group's commits. It is safe for concurrent use.
type CommitWatcher struct {
	admin        *kadm.Client
	group        string
	outputTopics []string
	stop         context.CancelFunc
	goroutines   sync.WaitGroup

	mu          sync.Mutex
	lastOffsets map[Partition]kadm.Offset
	commits     []Commit
}

// WatchCommits samples a group's commits every 100 ms until Close, ignoring broker errors.
// outputTopics are the sink and dead-letter topics.
func WatchCommits(admin *kadm.Client, group string, outputTopics ...string) *CommitWatcher {
	ctx, stop := context.WithCancel(context.Background())
	w := &CommitWatcher{admin: admin, group: group, outputTopics: outputTopics, stop: stop, lastOffsets: map[Partition]kadm.Offset{}}
	w.goroutines.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(100 * time.Millisecond):
				_, _ = w.Commits(ctx) // A failed sample only omits a commit from the history.
			}
		}
	})
	return w
}

// Close stops sampling.
func (w *CommitWatcher) Close() {
	w.stop()
	w.goroutines.Wait()
}

// Commits takes a sample, and returns all commits observed so far, oldest first, even if the
// sample fails.
func (w *CommitWatcher) Commits(ctx context.Context) ([]Commit, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	err := w.sampleCommits(ctx)
	return slices.Clone(w.commits), err
}

func (w *CommitWatcher) sampleCommits(ctx context.Context) error {
	fetched, err := w.admin.FetchOffsets(ctx, w.group)
	if err != nil {
		return err
	}
	observedAt := time.Now()
	changed := map[Partition]kadm.Offset{}
	fetched.Each(func(o kadm.OffsetResponse) {
		if p := (Partition{o.Topic, o.Partition}); o.Err == nil && o.At >= 0 && w.lastOffsets[p] != o.Offset {
			changed[p] = o.Offset
		}
	})
	if len(changed) == 0 {
		return nil
	}
	// WithAuthorizedOps bypasses the client's metadata cache, which may lack a newly created
	// dead-letter topic.
	uncachedCtx := kadm.WithAuthorizedOps(ctx)
	topics, err := w.admin.ListTopics(uncachedCtx, append(fetched.Partitions().Topics(), w.outputTopics...)...)
	if err != nil {
		return err
	}
	ends, err := w.listEndOffsets(uncachedCtx, topics)
	if err != nil {
		return err
	}
	for p, offset := range changed {
		// If the metadata is invalid, Decode returns a map that covers only the committed offset.
		offsetMap, _ := offsetmap.Decode(offset.Metadata, topics[p.Topic].ID, offset.At)
		w.lastOffsets[p] = offset
		w.commits = append(w.commits, Commit{Partition: p, Map: offsetMap, ObservedAt: observedAt, Ends: ends})
	}
	return nil
}

func (w *CommitWatcher) listEndOffsets(ctx context.Context, topics kadm.TopicDetails) (map[Partition]int64, error) {
	ends := map[Partition]int64{}
	existing := slices.DeleteFunc(slices.Clone(w.outputTopics), func(topic string) bool { return !topics.Has(topic) })
	if len(existing) == 0 {
		return ends, nil
	}
	listed, err := w.admin.ListEndOffsets(ctx, existing...)
	if err != nil {
		return nil, err
	}
	listed.Each(func(o kadm.ListedOffset) { ends[Partition{o.Topic, o.Partition}] = o.Offset })
	return ends, listed.Error()
}

// CheckCommits checks that no committed offset decreased, and that no commit marked a record as
// finished, by its offset, its offset map or a cursor, before the record's output was written.
func (h *History) CheckCommits() error {
	violation := Violation{Check: CommitSafety}
	results, deadLetters, calls := groupByPosition(h.Sink, GetResultSource), groupByPosition(h.DeadLetters, GetDeadLetterSource), h.groupCallsByPosition()
	unverified := map[Partition][]*kgo.Record{}
	for _, record := range h.Source {
		p := Partition{record.Topic, record.Partition}
		unverified[p] = append(unverified[p], record)
	}
	maxOffsets := map[Partition]int64{}
	for _, commit := range h.Commits {
		if commit.Map.Base < maxOffsets[commit.Partition] {
			violation.addf("the committed offset of %v decreased from %d to %d", commit.Partition, maxOffsets[commit.Partition], commit.Map.Base)
		}
		maxOffsets[commit.Partition] = commit.Map.Base

		isWritten := func(r *kgo.Record) bool { return r.Offset < commit.Ends[Partition{r.Topic, r.Partition}] }
		isCompletedWithoutResult := func(c Call) bool { return h.hasEmptyReply(c) && c.End.Before(commit.ObservedAt) }
		all := unverified[commit.Partition]
		end := sort.Search(len(all), func(i int) bool { return all[i].Offset >= commit.Map.End })
		var uncommitted []*kgo.Record
		for _, record := range all[:end] {
			var keyHash uint64
			if record.Key != nil {
				keyHash = offsetmap.HashKey(record.Key)
			}
			if p := GetPosition(record); !commit.Map.IsFinished(p.Offset, keyHash) {
				uncommitted = append(uncommitted, record)
			} else if !slices.ContainsFunc(results[p], isWritten) && !slices.ContainsFunc(deadLetters[p], isWritten) && !slices.ContainsFunc(calls[p], isCompletedWithoutResult) {
				violation.addf("the commit at offset %d covers the unfinished record %s", commit.Map.Base, p)
			}
		}
		rest := all[end-len(uncommitted):]
		copy(rest, uncommitted)
		unverified[commit.Partition] = rest
	}
	return violation.toError()
}
