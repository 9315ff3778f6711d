package letterstore

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter"
)

// ListOptions configures List.
type ListOptions struct {
	Selection      Selection `embed:""`
	Pending        bool      `group:"Filters:" help:"Not yet replayed or dismissed."`
	SkipSourceScan bool      `help:"Don't read the source topic to mark superseded dead letters."`
}

// An Entry is a dead letter with its state.
type Entry struct {
	deadletter.Letter
	Replayed, Dismissed bool
	Superseded          *bool // Superseded is nil if the source was not read, or does not retain the records to decide.
}

// GetState returns "replayed", "dismissed", "superseded" or "pending".
func (e Entry) GetState() string {
	switch {
	case e.Replayed:
		return "replayed"
	case e.Dismissed:
		return "dismissed"
	case e.Superseded != nil && *e.Superseded:
		return "superseded"
	}
	return "pending"
}

// List calls visit for each selected dead letter, in each partition's order.
func (c *ListOptions) List(ctx context.Context, cluster *kafka.Cluster, log *zap.Logger, visit func(Entry) error) error {
	s, err := c.Selection.openStore(ctx, cluster, log)
	if err != nil {
		return err
	}
	defer s.close()
	inventory, err := s.readInventory(ctx)
	if err != nil {
		return err
	}
	if err := s.applyMarkers(ctx, inventory); errors.Is(err, kerr.TopicAuthorizationFailed) && !c.Pending {
		log.Warn("cannot read the replay log, so all dead letters are listed as pending", zap.Error(err))
	} else if err != nil {
		return err
	}

	var index *sourceIndex
	if !c.SkipSourceScan {
		index, err = s.buildSourceIndex(ctx, inventory, s.applyLimit(inventory.listPending()))
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			index = nil
			log.Warn("cannot read the source topic, so superseded dead letters are not marked", zap.Error(err))
		} else if err != nil {
			return err
		}
	}

	visitedCount := 0
	return s.scanSelected(ctx, inventory, func(l deadletter.Letter, state *letterState) error {
		if state.resolved && c.Pending {
			return nil
		}
		entry := Entry{Letter: l, Replayed: state.resolved && !state.dismissed, Dismissed: state.dismissed}
		if index != nil && !index.isUndetermined(state) {
			entry.Superseded = new(index.isSuperseded(state))
		}
		err := visit(entry)
		if visitedCount++; err == nil && s.hasReachedLimit(visitedCount) {
			return kafka.ErrStopScan
		}
		return err
	})
}
