package testkafka

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestReadsOnlyCommittedRecordsAndOffsets(t *testing.T) {
	b := Start(t)
	topic, group := b.NewTopic(1), b.NewName()
	b.ProduceValues(topic, "a", "b")
	producer := b.NewClient(kgo.TransactionalID(b.NewName()), kgo.DefaultProduceTopic(topic))
	b.requireNoError("begin", producer.BeginTransaction())
	b.requireNoError("produce", producer.ProduceSync(t.Context(), kgo.StringRecord("aborted")).FirstErr())
	b.requireNoError("abort", producer.EndTransaction(t.Context(), kgo.TryAbort))
	b.ProduceValues(topic, "c")
	if got := GetValues(b.WaitForRecords(topic, 3)); !slices.Equal(got, []string{"a", "b", "c"}) {
		t.Errorf("the record values are %q; expected a, b and c", got)
	}
	if got := b.FetchCommits(group, topic); len(got) != 0 {
		t.Errorf("a new group has the commits %v, expected none", got)
	}
	b.Commit(group, topic, 0, 2, "map")
	if got, lag := b.FetchCommits(group, topic)[0], b.FetchLag(group, topic); got.At != 2 || got.Metadata != "map" || lag != 3 {
		t.Errorf("commit is %+v, lag %d", got, lag)
	}
}
