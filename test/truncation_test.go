package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

// reportEpochEndOnce makes the next OffsetForLeaderEpoch response report that epoch 0 of partition 0
// ends at offset.
func reportEpochEndOnce(p *e2e.Pipeline, offset int64) {
	p.Kafka.Fake.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		response := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
		response.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{
			Topic: p.Source, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{EndOffset: offset}},
		}}
		return response, nil, true
	})
}

// A stage that detected a truncation must not rewind a partition that another stage has advanced
// since.
func TestTruncationDoesNotRewindALaterAssignment(t *testing.T) {
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.StartFake(t), 1)
	fake := p.Kafka.Fake
	p.Produce(10, 10)
	first := p.StartStage()
	p.StartWorker(first, 4)
	p.WaitForZeroLag()
	second := p.StartStage()
	p.StartWorker(second, 4)
	second.WaitForState(status.Idle)

	// The first stage rejoins with an empty member id. Reject that request, so that the second stage is
	// assigned the partition.
	refusedJoins := fake.Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.CoordinatorLoadInProgress, Count: -1,
		When: func(request kmsg.Request) bool { return request.(*kmsg.JoinGroupRequest).MemberID == "" },
	})
	reportEpochEndOnce(p, 5)
	fake.ShufflePartitionLeaders()
	waitForPartitionCount(second, 1)
	refusedJoins.Remove()
	p.Produce(10, 10)
	p.WaitForZeroLag()
	second.Stop()

	waitForPartitionCount(first, 1)
	p.Produce(10, 10)
	p.WaitForZeroLag()
	// kfake keeps offsets 5 to 9, so the second stage handles them once more as new records.
	if callCount := p.Service.CountCalls(nil); callCount != 35 {
		t.Errorf("%d handler calls; expected 35", callCount)
	}
}

// The truncation is above the fetch position, which is all that the client validates.
func TestTruncationInsideAnInheritedMapIsDetectedWhileFetching(t *testing.T) {
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.StartFake(t), 1)
	p.Produce(5, 10)
	p.Kafka.Fake.ShufflePartitionLeaders()
	p.Produce(5, 10)
	topics, err := p.Kafka.Admin.ListTopics(t.Context(), p.Source)
	if err != nil {
		t.Fatal(err)
	}
	// The commit marks offsets 3 to 9 as finished in epoch 0, but the log has records of epoch 1 from
	// offset 5. The broker still confirms the commit at assignment.
	var offsets kadm.Offsets
	metadata := offsetmap.Map{Base: 2, End: 10, Unfinished: []int64{2}}.Encode(topics[p.Source].ID)
	offsets.Add(kadm.Offset{Topic: p.Source, At: 2, LeaderEpoch: 0, Metadata: metadata})
	if err := p.Kafka.Admin.CommitAllOffsets(t.Context(), p.Group, offsets); err != nil {
		t.Fatal(err)
	}
	reportEpochEndOnce(p, 10)
	assertNextRunHandles(t, p, 2, 5, 6, 7, 8, 9)
}

func TestRecordsAfterATruncationGetNewIdempotencyKeys(t *testing.T) {
	t.Parallel()
	p := e2e.NewWithBroker(t, testkafka.StartFake(t), 1)
	p.Produce(10, 10)
	stage := p.StartStage()
	p.StartWorker(stage, 4)
	p.WaitForZeroLag()
	// kfake does not truncate the log, so the existing records simulate new records from offset 5.
	reportEpochEndOnce(p, 5)
	p.Kafka.Fake.ShufflePartitionLeaders()
	p.WaitForCalls(15)
	p.WaitForZeroLag()
	stage.Stop()
	p.RestartStage(stage)
	p.Produce(1, 0)
	p.WaitForZeroLag()

	offsetsByPrefix := map[string][]int64{}
	for _, call := range p.Service.Calls() {
		prefix := strings.TrimSuffix(call.Header.Get("Idempotency-Key"), fmt.Sprint(call.Position.Offset))
		offsetsByPrefix[prefix] = append(offsetsByPrefix[prefix], call.Position.Offset)
	}
	for prefix, offsets := range offsetsByPrefix {
		expected := []int64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}
		if strings.Contains(prefix, ".t1:") {
			expected = []int64{5, 6, 7, 8, 9, 10}
		}
		if slices.Sort(offsets); !slices.Equal(offsets, expected) {
			t.Errorf("the idempotency keys with prefix %s have offsets %v; expected %v", prefix, offsets, expected)
		}
	}
}
