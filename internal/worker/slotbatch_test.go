package worker

import (
	"context"
	"errors"
	"testing"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/wire"
)

func TestOnlyMarkedRepliesAreWholeBatchFailures(t *testing.T) {
	replies := []Reply{{}, {Err: errors.New("invalid")}, {Err: record.ErrBatchFailed}}
	s := &slot{handler: Handler{HandleBatch: func(context.Context, wire.Delivery) ([]Reply, error) { return replies, nil }}}
	s.handleBatch(t.Context(), wire.Delivery{Sources: make([]wire.Source, 1), Records: make([]wire.Record, len(replies))})
	for i, expected := range []bool{false, false, true} {
		if result := s.callResults[i]; result.wholeBatch != expected || !errors.Is(result.err, replies[i].Err) {
			t.Errorf("reply %d gave %+v; expected its error, and wholeBatch %t", i, result, expected)
		}
	}
}
