package sink

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

// A scriptedQueue has one batch. Its first build fails, its first write is fenced,
// and it removes each item that is written or refused.
type scriptedQueue struct {
	items          [][]string
	buildCount     int
	finishCount    int
	attemptErrors  []error
	refusedIndexes []int
}

func (q *scriptedQueue) TakeBatch(context.Context) bool { return len(q.items) > 0 }
func (q *scriptedQueue) FinishBatch()                   { q.finishCount++ }

func (q *scriptedQueue) BuildAttempt(attempt *Attempt) error {
	q.buildCount++
	for _, item := range q.items {
		for _, value := range item {
			attempt.Records = append(attempt.Records, attempt.Builder.Build(&Entry{Key: []byte("k"), Value: []byte(value)}))
		}
		attempt.EndItem()
	}
	if q.buildCount == 1 {
		return errors.New("build failed")
	}
	hasLease := q.buildCount > 2
	attempt.MayWrite = func() bool { return hasLease }
	return nil
}

func (q *scriptedQueue) EndAttempt(_ context.Context, attempt *Attempt, err error) bool {
	q.attemptErrors = append(q.attemptErrors, err)
	for index := range attempt.RefusedItems() {
		q.refusedIndexes = append(q.refusedIndexes, index)
	}
	if err == nil {
		q.items = nil
	}
	return err != nil
}

func TestRunRebuildsBatchAndMapsRefusalsToItems(t *testing.T) {
	t.Parallel()
	broker := testkafka.StartFake(t)
	w, topic := newWriter(t, broker, 1<<20)
	refuseBatches(broker, "INVALID", kerr.InvalidRecord)
	queue := &scriptedQueue{items: [][]string{{"a", "b"}, {}, {"INVALID", "INVALID"}, {"c"}, {"d", "INVALID"}}}

	w.Run(t.Context(), Routes{Default: topic}, queue)
	if !slices.EqualFunc(queue.attemptErrors, []error{ErrFenced, nil}, errors.Is) || queue.finishCount != 1 {
		t.Errorf("the attempts ended with %v and FinishBatch ran %d times; expected ErrFenced, nil and 1", queue.attemptErrors, queue.finishCount)
	}
	if expected := []int{2, 4}; !slices.Equal(queue.refusedIndexes, expected) {
		t.Errorf("refused items %v; expected %v", queue.refusedIndexes, expected)
	}
	if actual, expected := testkafka.GetValues(broker.ReadAll(topic)), []string{"a", "b", "c", "d"}; !slices.Equal(actual, expected) {
		t.Errorf("the topic has %q; expected %q", actual, expected)
	}
}
