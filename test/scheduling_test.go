package test

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// produceGenerated produces count records in small batches, so that a small buffer fills.
func produceGenerated(p *e2e.Pipeline, count int, generate func(index int) (key, value string)) {
	records := make([]*kgo.Record, count)
	for i := range records {
		key, value := generate(i)
		records[i] = &kgo.Record{Key: []byte(key), Value: []byte(value)}
	}
	for batch := range slices.Chunk(records, max(count/20, 50)) {
		p.Kafka.Produce(p.Source, batch...)
	}
}

// listOffsetsByKey returns the offsets of each key's successful calls, in call order.
func listOffsetsByKey(p *e2e.Pipeline) map[string][]int64 {
	offsets := map[string][]int64{}
	for _, call := range p.Service.Calls() {
		if call.Succeeded() {
			offsets[string(call.Key)] = append(offsets[string(call.Key)], call.Position.Offset)
		}
	}
	return offsets
}

func waitForCommitWith(t *testing.T, p *e2e.Pipeline, description string, matches func(offsetmap.Map) bool) {
	t.Helper()
	topics, err := p.Kafka.Admin.ListTopics(t.Context(), p.Source)
	if err != nil {
		t.Fatal(err)
	}
	e2e.WaitUntil(t, "a commit with "+description, func() bool {
		commit := p.Kafka.FetchCommits(p.Group, p.Source)[0]
		m, err := offsetmap.Decode(commit.Metadata, topics[p.Source].ID, commit.At)
		return err == nil && matches(m)
	})
}

// The key is blocked until it has a cursor, so most of its records are evaluated again in a refill.
func TestFilterFinishesRecordsWithoutACall(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	runWithWriter(t, "exactly-once", 1, func(t *testing.T, p *e2e.Pipeline, stageFlags ...string) {
		const recordCount, invalidOffset = 600, 501
		var expected []int64
		produceGenerated(p, recordCount, func(i int) (string, string) {
			if i == invalidOffset {
				return "backlog-0", "not JSON"
			} else if i%2 == 0 {
				expected = append(expected, int64(i))
			}
			return "backlog-0", fmt.Sprintf(`{"keep":%t,"padding":"%900d"}`, i%2 == 0, i)
		})
		p.Kafka.Produce(p.Source, &kgo.Record{Key: []byte("backlog-0")}, &kgo.Record{Key: []byte("other"), Value: []byte(`{}`)})
		unblock := blockKeys(p, 1)
		stage := p.StartStage(slices.Concat(stageFlags, cursorFlags, []string{"--filter", ".value.keep"})...)
		p.StartWorker(stage, 4)
		waitForCursors(stage, 1, recordCount/2+2)
		unblock()
		p.WaitForZeroLag()

		if actual := listOffsetsByKey(p); len(actual) != 1 || !slices.Equal(actual["backlog-0"], append(expected, recordCount)) {
			t.Errorf("the calls were for offsets %v; expected the even ones, including the tombstone's", actual)
		}
		stage.WaitForStatus("the final counts", func(r status.Report) bool {
			return r.Filtered == recordCount/2 && r.Finished == recordCount+2 && r.DeadLettered == 1
		})
		history := p.ReadHistory()
		assertDeadLetters(t, history, map[string]string{"not JSON": "filter"})
		assertExactlyOnce(t, history)
	})
}

func testRegistryDownState(t *testing.T) {
	testtool.SkipUnlessLong(t)
	var isAvailable atomic.Bool
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !isAvailable.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintf(w, `{"schema":%q}`, `{"type":"record","name":"Order","fields":[{"name":"amount","type":"int"}]}`)
	}))
	defer registry.Close()

	p := e2e.New(t, 2)
	records := []*kgo.Record{{Value: []byte(`{"amount":100}`)}}
	for amount := range int64(20) {
		records = append(records, &kgo.Record{Key: []byte("avro"), Value: binary.AppendVarint([]byte{0, 0, 0, 0, 1}, amount)})
	}
	p.Kafka.ProduceTo(p.Source, 0, records...)
	stage := p.StartStage("--filter", ".value.amount >= 17", "--schema-registry", registry.URL)
	p.StartWorker(stage, 4)
	waitForDiagnosis(t, stage, "needs the schema registry", "schema registry")
	stage.WaitForState(status.RegistryDown)

	p.Kafka.ProduceTo(p.Source, 1, &kgo.Record{Key: []byte("json"), Value: []byte(`{"amount":100}`)})
	stage.WaitForStatus("progress of the other partition", func(r status.Report) bool { return r.Finished == 2 && r.Lag == 20 })
	isAvailable.Store(true)
	p.WaitForZeroLag()
	if actual := listOffsetsByKey(p); !slices.Equal(actual["avro"], []int64{18, 19, 20}) || p.Service.CountCalls(nil) != 5 {
		t.Errorf("the calls were for offsets %v; expected 18 to 20, and the two JSON records", actual)
	}
}

func TestUrgentTopicOvertakesABackfill(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	const urgentCount = 45
	p := e2e.New(t, 1)
	urgentTopic := p.Kafka.NewTopic(1)
	produceBacklog(p, 500, 500, 0)
	release := blockCalls(p)
	stage := p.StartStage("--topic", p.Source+","+urgentTopic, "--priority", urgentTopic+"=1", "--buffer", "64KiB", "--max-in-flight", "1")
	p.StartWorker(stage, 1, "--timeout", "10m") // A timeout of the blocked call would change the order.
	stage.WaitForStatus("a full buffer", func(r status.Report) bool {
		return r.InFlight == 1 && slices.ContainsFunc(r.Partitions, func(p status.PartitionReport) bool { return p.Full })
	})
	for _, record := range generateRecords(urgentCount, urgentCount) {
		p.Kafka.Produce(urgentTopic, record)
	}
	stage.WaitForStatus("the urgent records in the buffer", func(r status.Report) bool {
		return slices.ContainsFunc(r.Partitions, func(p status.PartitionReport) bool { return p.Topic == urgentTopic && p.Buffered == urgentCount })
	})
	close(release)
	p.WaitForCalls(51)

	actual := ""
	for _, call := range p.Service.Calls()[:51] {
		actual += map[bool]string{true: "u", false: "b"}[call.Position.Topic == urgentTopic]
	}
	if expected := "b" + strings.Repeat("uuuuuuuuub", 5); actual != expected {
		t.Errorf("the order of urgent and backfill calls is %s; expected %s", actual, expected)
	}
}

func TestLatestOnlyEndsOnEachKeysNewestValue(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	const keyCount, updateCount = 200, 20_000
	p := e2e.New(t, 1)
	produceUpdates := func() {
		produceGenerated(p, updateCount, func(i int) (string, string) { return fmt.Sprint("key-", i%keyCount), fmt.Sprint(i) })
	}
	produceUpdates()
	p.Kafka.Produce(p.Source, &kgo.Record{Key: []byte("key-0")}, &kgo.Record{Value: []byte("a")}, &kgo.Record{Value: []byte("b")})
	produceUpdates()
	const tombstoneOffset, endOffset = updateCount, 2*updateCount + 3

	// The stage is killed after it has committed superseded records whose successors have not run.
	release := blockCalls(p)
	stage := p.StartStage("--latest-only", "--instance-id", "a")
	p.StartWorker(stage, 16)
	stage.WaitForStatus("superseded records", func(r status.Report) bool { return r.Superseded >= 2*updateCount-keyCount-16 })
	waitForCommitWith(t, p, "the superseded records", func(m offsetmap.Map) bool { return m.End > tombstoneOffset+3 })
	stage.Kill()
	close(release)
	p.RestartStage(stage)
	p.WaitForZeroLag()

	offsets := listOffsetsByKey(p)
	for key := range keyCount {
		if actual := offsets[fmt.Sprint("key-", key)]; len(actual) == 0 || !slices.IsSorted(actual) || actual[len(actual)-1] != int64(endOffset-keyCount+key) {
			t.Fatalf("key %d had calls for offsets %v; expected them in order, up to %d", key, actual, endOffset-keyCount+key)
		}
	}
	// Any record can be among the calls that the kill repeats.
	keylessOffsets := slices.Compact(slices.Sorted(slices.Values(offsets[""])))
	if count := p.Service.CountCalls(nil); !slices.Contains(offsets["key-0"], tombstoneOffset) || len(keylessOffsets) != 2 || count > keyCount+3+2*16 {
		t.Errorf("%d calls include %v for key-0 and %v without a key; expected about one for each key, the tombstone and both keyless records", count, offsets["key-0"], offsets[""])
	}
}

// A successor with the same --fair-by repeats none of the small tenant's records. Any other
// repeats them, and loses nothing.
func TestSmallTenantOvertakesABacklogAcrossRestarts(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	const backlogCount, smallCount = 2000, 40
	fairFlags := []string{"--fair-by", ".value.tenant", "--buffer", "64KiB"}
	for name, test := range map[string]struct {
		flags                  []string
		isReleased             bool
		expectedSmallCallCount int
	}{
		"same flags":       {fairFlags, false, smallCount},
		"other expression": {[]string{"--fair-by", ".key"}, false, 2 * smallCount},
		"released stage":   {nil, true, 2 * smallCount},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			produceGenerated(p, backlogCount+smallCount, func(i int) (string, string) {
				return fmt.Sprint("key-", i), fmt.Sprintf(`{"tenant":%d,"index":%d}`, i/backlogCount, i)
			})
			isSmall := func(c audit.Call) bool { return c.Position.Offset >= backlogCount }
			p.Service.SetHandler(audit.SelectHandler(isSmall, audit.Echo, audit.Delay(200*time.Millisecond)))
			stage := p.StartStage(fairFlags...)
			worker := p.StartWorker(stage, 4)
			e2e.WaitUntil(t, "the small tenant's calls", func() bool { return p.Service.CountCalls(isSmall) == smallCount })
			stage.Stop()
			worker.Stop()
			waitForCommitWith(t, p, "a tenant cursor", func(m offsetmap.Map) bool {
				return m.Scheme != 0 && len(m.Cursors) == 1 && m.End == backlogCount+smallCount
			})
			calls := p.Service.Calls()
			slices.Reverse(calls)
			if count := len(calls) - slices.IndexFunc(calls, isSmall) - smallCount; count > backlogCount/4 {
				t.Errorf("%d calls of the large tenant preceded the small tenant's last; expected at most %d", count, backlogCount/4)
			}

			p.Service.SetHandler(audit.Echo)
			p.Released = test.isReleased
			stage = p.StartStage(test.flags...)
			p.Released = false
			p.StartWorker(stage, 16)
			p.DrainAndCheck()
			if smallCallCount, count := p.Service.CountCalls(isSmall), p.Service.CountCalls(nil); smallCallCount != test.expectedSmallCallCount || count-smallCallCount != backlogCount {
				t.Errorf("the small tenant had %d calls, and the large one %d; expected %d and %d", smallCallCount, count-smallCallCount, test.expectedSmallCallCount, backlogCount)
			}
		})
	}
}

func TestExactlyOnceRefusesAnotherTenantScheme(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	runWithWriter(t, "exactly-once", 1, func(t *testing.T, p *e2e.Pipeline, stageFlags ...string) {
		const backlogCount, smallCount = 600, 10
		produceGenerated(p, backlogCount+smallCount, func(i int) (string, string) {
			return fmt.Sprint("key-", i), fmt.Sprintf(`{"tenant":%d,"index":%d}`, i/backlogCount, i)
		})
		isSmall := func(c audit.Call) bool { return c.Position.Offset >= backlogCount }
		p.Service.SetHandler(audit.SelectHandler(isSmall, audit.Echo, audit.Delay(200*time.Millisecond)))
		fairFlags := slices.Concat(stageFlags, []string{"--fair-by", ".value.tenant", "--buffer", "64KiB"})
		stage := p.StartStage(fairFlags...)
		worker := p.StartWorker(stage, 4)
		e2e.WaitUntil(t, "the small tenant's calls", func() bool { return p.Service.CountCalls(isSmall) == smallCount })
		stage.Stop()
		worker.Stop()
		waitForCommitWith(t, p, "a tenant cursor", func(m offsetmap.Map) bool { return m.Scheme != 0 && m.End == backlogCount+smallCount })

		// A stage that ran would write the small tenant's results again.
		refused := p.StartStage(stageFlags...)
		refused.WaitForLogLine("--fair-by or --order")
		if exitCode := refused.WaitForExit(); exitCode != 1 {
			t.Fatalf("the stage without --fair-by exited with status %d; expected 1", exitCode)
		}

		p.Service.SetHandler(audit.Echo)
		p.StartWorker(p.StartStage(fairFlags...), 16)
		p.WaitForZeroLag()
		assertExactlyOnce(t, p.ReadHistory())
	})
}

func TestFilterThatAlwaysFailsHoldsRecords(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	const recordCount = 300
	p := e2e.New(t, 1)
	produceGenerated(p, recordCount, func(i int) (string, string) { return fmt.Sprint("key-", i%50), fmt.Sprintf(`{"amount":%d}`, i) })
	stage := p.StartStage("--filter", ".value.amount.cents > 0")
	worker := p.StartWorker(stage, 4)
	stage.WaitForStatus("5 dead letters, and held records", func(r status.Report) bool {
		return r.State == status.KeyHeld && r.DeadLettered == 5 && r.Lag == recordCount-5
	})
	stage.Stop()
	worker.Stop()

	p.StartWorker(p.StartStage("--filter", ".value.amount > 0"), 4)
	p.WaitForZeroLag()
	if count := p.Service.CountCalls(nil); count != recordCount-5 {
		t.Errorf("the corrected filter led to %d calls; expected %d", count, recordCount-5)
	}
}
