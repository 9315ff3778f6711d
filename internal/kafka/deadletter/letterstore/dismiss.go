package letterstore

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter"
)

// DismissOptions configures Dismiss.
type DismissOptions struct {
	Selection Selection `embed:""`
	// Superseded has no environment variable, because WEIR_SUPERSEDED belongs to replay.
	Superseded bool `group:"Filters:" env:"-" help:"With a newer record for the same key."`
	All        bool `env:"-" help:"Allow dismissing without a filter."`
	DryRun     bool `help:"Show what would be dismissed, and change nothing."`
}

// Dismiss excludes the selected dead letters from replays, or with DryRun passes them to visit.
func (c *DismissOptions) Dismiss(ctx context.Context, cluster *kafka.Cluster, log *zap.Logger, visit func(Entry) error) (Result, error) {
	if !c.All && !c.Superseded && !c.Selection.hasRecordFilter() {
		return Result{}, usage.Errorf("select the dead letters to dismiss with --superseded, --key, --cause, --error, --record, --since or --until, or add --all")
	}
	s, err := c.Selection.openStore(ctx, cluster, log)
	if err != nil {
		return Result{}, err
	}
	defer s.close()
	inv, err := s.readInventory(ctx)
	if err != nil {
		return Result{}, err
	}
	if _, err := s.findGroup(inv); err != nil {
		return Result{}, err
	}

	var producer *replayProducer
	if !c.DryRun && !s.offsets.IsEmpty() {
		if producer, err = s.openProducer(ctx, kafka.Topic{}); err != nil {
			return Result{}, err
		}
		defer producer.close()
	}
	selected, err := c.selectLetters(ctx, s, inv)
	if err != nil {
		return Result{}, err
	}
	verb := "Dismissed"
	if c.DryRun {
		verb, err = "Would dismiss", c.visitDryRun(ctx, s, inv, selected, visit)
	} else if len(selected) > 0 {
		err = s.writeDismissals(ctx, producer, inv, selected)
	}
	if err != nil {
		return Result{}, err
	}
	return Result{len(selected), fmt.Sprintf("%s %s.", verb, formatLetterCount(len(selected)))}, nil
}

// selectLetters returns the set of pending dead letters that match the filters.
func (c *DismissOptions) selectLetters(ctx context.Context, s *store, inv *inventory) (map[*letterState]bool, error) {
	if err := s.applyMarkers(ctx, inv); err != nil {
		return nil, err
	}
	pending := inv.listPending()
	if c.Superseded {
		index, err := s.buildSourceIndex(ctx, inv, pending)
		if err != nil {
			return nil, fmt.Errorf("cannot determine which dead letters are superseded: %w", err)
		}
		pending = slices.DeleteFunc(pending, func(state *letterState) bool { return !index.isSuperseded(state) })
	}
	selected := make(map[*letterState]bool)
	for _, state := range s.applyLimit(pending) {
		selected[state] = true
	}
	return selected, nil
}

func (c *DismissOptions) visitDryRun(ctx context.Context, s *store, inv *inventory, selected map[*letterState]bool, visit func(Entry) error) error {
	visited := make(map[*letterState]bool)
	return s.scanSelected(ctx, inv, func(l deadletter.Letter, state *letterState) error {
		if !selected[state] || visited[state] {
			return nil
		}
		visited[state] = true
		return visit(Entry{Letter: l, Superseded: &c.Superseded})
	})
}

// writeDismissals writes a marker for every duplicate of the selected dead letters,
// including duplicates that do not match the filters: a reader of marker format 1
// need not support the origin field.
func (s *store) writeDismissals(ctx context.Context, producer *replayProducer, inv *inventory, selected map[*letterState]bool) error {
	duplicates := slices.DeleteFunc(slices.Clone(inv.duplicates), func(duplicate locatedLetter) bool { return !selected[duplicate.state] })
	for batch := range slices.Chunk(duplicates, MaxTransactionLetters) {
		markers := make([]*kgo.Record, len(batch))
		for i, duplicate := range batch {
			markers[i] = s.buildMarkerRecord(duplicate.location, replayMarker{Origin: inv.getOrigin(duplicate.state).FormatID(), Dismissed: true})
		}
		err := producer.writeTransaction(ctx, func(context.Context) error {
			producer.produceRecords(markers)
			return nil
		})
		if err != nil {
			return fmt.Errorf("%w; some dead letters may have been dismissed, and `dlt list` shows which", err)
		}
	}
	return nil
}
