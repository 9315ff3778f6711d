package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/sink"
)

// successorJoinDelay is how long a static member whose producer was fenced waits for
// its successor to join the group.
const successorJoinDelay = 3 * time.Second

// CommitTransaction adds the offsets of all finished records to writer's open
// transaction, and commits it. assignments are those whose records the transaction
// contains. completeWrites must mark those records as finished in the scheduler, and
// is called with the scheduler lock held.
//
// An error means that completeWrites was not called and the transaction was aborted,
// so the caller must write the records again. If the commit itself fails, the session
// ends and the result is nil.
func (s *Session) CommitTransaction(ctx context.Context, writer *sink.Writer, assignments []*Assignment, completeWrites func()) error {
	ctx, cancel := s.clients.withTimeout(ctx, writer.GetTransactionTimeout())
	defer cancel()
	if err := s.committer.acquire(ctx); err != nil {
		s.abortOpenTransaction(writer)
		return err
	}
	defer s.committer.release()

	var checkpoints []checkpoint
	s.dispatcher.Update(func() {
		if s.MayWrite(assignments) {
			completeWrites()
			checkpoints = s.committer.getDueCheckpointsLocked()
		}
	})
	if checkpoints == nil {
		s.abortOpenTransaction(writer)
		return sink.ErrFenced
	}

	// The scheduler now counts records as finished that Kafka has not committed. If the
	// commit fails, its outcome is unknown, so no state in memory may be committed.
	err := writer.Commit(ctx, func() (*kmsg.OffsetCommitRequest, error) { return s.committer.buildRequest(checkpoints) })
	if err != nil {
		s.partitions.dropAll()
		s.terminator.abortIfFenced(err)
		s.waitForSuccessorIfFenced(ctx, err)
		s.terminator.requestRejoin(fmt.Errorf("a transaction failed: %w", s.cluster.ExplainGroupError(err)))
		s.abortOpenTransaction(writer)
		return nil
	}
	s.committer.recordCommit(checkpoints)
	return nil
}

// AbortTransaction aborts writer's open transaction, whose write failed with cause.
func (s *Session) AbortTransaction(ctx context.Context, writer *sink.Writer, cause error) {
	s.waitForSuccessorIfFenced(ctx, cause)
	s.abortOpenTransaction(writer)
}

// waitForSuccessorIfFenced gives a stage that has taken over this stage's transactional
// id time to take over its instance id too, which stops this stage. Without the delay,
// this stage would initialize a new producer epoch and fence its successor.
func (s *Session) waitForSuccessorIfFenced(ctx context.Context, err error) {
	if s.config.InstanceID != "" && (errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch)) {
		kafka.Sleep(ctx, successorJoinDelay)
	}
}

// abortOpenTransaction unblocks read-committed consumers before the transaction times
// out. A static member without a valid lease may have been replaced. It does not
// abort, because that would fence its successor.
func (s *Session) abortOpenTransaction(writer *sink.Writer) {
	writer.Close()
	if !s.lease.IsValid() && s.config.InstanceID != "" {
		return
	}
	ctx, cancel := s.clients.withTimeout(context.Background(), requestTimeout)
	defer cancel()
	if err := writer.Fence(ctx); err != nil {
		s.config.Log.Debug("cannot abort a transaction; it will time out", zap.Error(err))
	}
}
