package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// prepareUpgradeTest builds both versions before the parallel tests start, so that no compilation
// delays a restart or another test.
func prepareUpgradeTest(t *testing.T) {
	t.Helper()
	testtool.SkipUnlessLong(t)
	for _, command := range []string{"processor1", "processor2"} {
		e2e.BuildReleasedCommand(t, command)
		e2e.BuildCommand(t, command)
	}
	t.Parallel()
}

func TestUpgradeAndRollbackResumeFromTheCommittedOffsetMap(t *testing.T) {
	prepareUpgradeTest(t)
	forEachWriter(t, 1, func(t *testing.T, p *e2e.Pipeline, flags ...string) {
		const recordCount, keyCount = 300, 30
		records := p.Produce(recordCount, keyCount)
		flags = append(flags, "--attempts", "0", "--backoff", "1m", "--backoff-max", "1m")

		// In each phase the handler fails for failingKeys. Their records stay unfinished, so only the commit
		// metadata records which later offsets are finished.
		for _, phase := range []struct {
			released    bool
			failingKeys []string
		}{
			{true, []string{"key-1", "key-2", "key-7", "key-18", "key-29"}},
			{false, []string{"key-2", "key-18"}},
			{true, nil},
		} {
			isFailing := func(key []byte) bool { return slices.Contains(phase.failingKeys, string(key)) }
			p.Service.SetHandler(audit.SelectHandler(func(c audit.Call) bool { return isFailing(c.Key) }, audit.RespondWith(500), audit.Echo))
			p.Released = phase.released
			stage := p.StartStage(flags...)
			worker := p.StartWorker(stage, 8)
			p.Kafka.WaitForRecords(p.Sink, recordCount-len(phase.failingKeys)*recordCount/keyCount)
			if duplicates := p.ReadHistory().CountDuplicates(); duplicates != (audit.Duplicates{}) {
				t.Fatalf("%s repeated finished records: %+v", stage.Name, duplicates)
			}
			worker.Stop()
			stage.Stop()

			if index := slices.IndexFunc(records, func(r *kgo.Record) bool { return isFailing(r.Key) }); index >= 0 {
				if commit := p.Kafka.FetchCommits(p.Group, p.Source)[0]; commit.At != int64(index) || commit.Metadata == "" {
					t.Fatalf("commit is %+v; expected offset %d with an offset map", commit, index)
				}
			}
		}
		if resultCount := len(p.DrainAndCheckStrict().Sink); resultCount != recordCount {
			t.Errorf("sink has %d results, expected %d", resultCount, recordCount)
		}
	})
}

func TestRollingUpgradeAndRollbackRepeatNoCall(t *testing.T) {
	prepareUpgradeTest(t)
	forEachWriter(t, 4, func(t *testing.T, p *e2e.Pipeline, flags ...string) {
		removeHandlerDelay := produceSlowBacklog(p, 2400)
		p.Released = true
		stages := []*e2e.Stage{p.StartStage(flags...), p.StartStage(flags...)}
		startWorker := func() *e2e.Worker { return p.StartWorker(nil, 2, buildStageFlag(stages...)) }
		workers := []*e2e.Worker{startWorker(), startWorker()}

		// waitForTraffic returns once every worker has completed a new call for every stage.
		waitForTraffic := func() {
			for _, stage := range stages {
				report := waitForPartitionCount(stage, 2)
				previousCallCount := p.Service.CountCalls(nil)
				for _, worker := range workers {
					e2e.WaitUntil(t, fmt.Sprintf("a call by %s for %s", worker.Name, stage.Name), func() bool {
						return slices.ContainsFunc(p.Service.Calls()[previousCallCount:], func(c audit.Call) bool {
							return c.Succeeded() && c.Worker == worker.Name && ownsPartition(report, c.Position.Partition)
						})
					})
				}
			}
		}
		waitForTraffic()
		for _, released := range []bool{false, true} {
			p.Released = released
			for i := range stages {
				stages[i].Stop()
				stages[i] = p.RestartStage(stages[i])
				workers[i].Stop()
				workers[i] = startWorker()
				waitForTraffic()
			}
		}
		removeHandlerDelay()
		p.DrainAndCheckStrict()
	})
}

func TestCursorsAreUsedOnlyWhileNoReleasedStageIsInTheGroup(t *testing.T) {
	prepareUpgradeTest(t)
	forEachWriter(t, 1, func(t *testing.T, p *e2e.Pipeline, flags ...string) {
		flags = append(flags, cursorFlags...)
		stage := p.StartStage(flags...)
		waitForPartitionCount(stage, 1)
		p.Released = true
		releasedStage := p.StartStage(flags...)
		releasedStage.WaitForStatus("the group to be stable", func(r status.Report) bool { return r.GroupPartitions == 1 && r.State != status.Rebalancing })
		p.Released = false

		unblock := blockKeys(p, 2)
		produceBacklog(p, 2, 600, 10)
		p.StartWorker(stage, 8)
		if report := waitForWarning(stage, "previous release"); report.Partitions[0].Cursors > 0 || report.Finished > 0 {
			t.Errorf("the partition is %+v with %d finished records; expected no cursor and none", report.Partitions[0], report.Finished)
		}
		releasedStage.Stop()
		waitForCursors(stage, 2, 600)

		// These steps follow the rollback procedure in docs/operations.md.
		unblock()
		p.Produce(10, 10)
		stage.WaitForStatus("no cursor", func(r status.Report) bool { return len(r.Partitions) == 1 && r.Partitions[0].Cursors == 0 })
		stage.Stop()
		p.Released = true
		p.RestartStage(stage)
		p.Produce(10, 10)
		p.DrainAndCheckStrict()
	})
}

func TestRollbackWithCursorsLosesNothing(t *testing.T) {
	prepareUpgradeTest(t)
	p := e2e.New(t, 1)
	p.Produce(5, 5)
	unblock := blockKeys(p, 2)
	produceBacklog(p, 2, 600, 10)
	stage := p.StartStage(cursorFlags...)
	p.StartWorker(stage, 8)
	waitForCursors(stage, 2, 600)
	stage.Stop()

	unblock()
	p.Released = true
	stage = p.RestartStage(stage)
	if duplicates := p.DrainAndCheck().CountDuplicates(); duplicates.Results != 10 || len(stage.Logs("ignoring")) > 0 {
		t.Errorf("duplicates are %+v; expected the 10 results past the lowest cursor, and no warning about the metadata", duplicates)
	}
}

func TestUpgradeDefersTheBacklogThatStalledTheRelease(t *testing.T) {
	prepareUpgradeTest(t)
	p := e2e.New(t, 1)
	unblock := blockKeys(p, 1)
	produceBacklog(p, 1, 20, 10)
	produceBacklog(p, 1, 600, 10)
	p.Released = true
	stage := p.StartStage(cursorFlags...)
	p.StartWorker(stage, 8)
	stage.WaitForStatus("a full partition", func(r status.Report) bool { return r.Finished == 10 && r.Partitions[0].Full })
	stage.Stop()

	p.Released = false
	waitForCursors(p.RestartStage(stage), 1, 620)
	unblock()
	p.DrainAndCheckStrict()
}

func ownsPartition(report status.Report, index int32) bool {
	return slices.ContainsFunc(report.Partitions, func(p status.PartitionReport) bool { return p.Partition == index })
}

// parseDeadLetterList indexes the output of `dlt list --json` by source record.
func parseDeadLetterList(t *testing.T, output string) map[string]map[string]any {
	t.Helper()
	deadLetters := map[string]map[string]any{}
	for line := range strings.Lines(output) {
		var fields map[string]any
		if err := json.Unmarshal([]byte(line), &fields); err != nil {
			t.Fatalf("parse the dlt list line %q as JSON: %v", line, err)
		}
		deadLetters[fmt.Sprint(fields["record"])] = fields
	}
	return deadLetters
}

func TestUpgradeReadsReleasedDeadLettersAndReplayMarkers(t *testing.T) {
	prepareUpgradeTest(t)
	p := e2e.New(t, 1)
	records := []*kgo.Record{
		{Key: []byte("replayed-by-release"), Value: []byte("first")},
		{Key: []byte{0xff, 0x00}, Value: []byte{0xfe, 0x00, '\n'}, Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte{0xff}}, {Key: "trace", Value: []byte("2")}}},
		{Value: []byte("no key, 日本語")},
		{Key: []byte("large"), Value: bytes.Repeat([]byte("v"), 100_000)},
	}
	p.Kafka.Produce(p.Source, records...)
	p.Service.SetHandler(audit.RespondWith(422))
	p.Released = true
	stage := p.StartStage()
	worker := p.StartWorker(stage, 1)
	p.WaitForZeroLag()
	worker.Stop()
	stage.Stop()
	readCommandOutput(t, e2e.StartReleased(t, "processor1", buildDLTArgs(p, "replay", "--key", "replayed-by-release")...))

	// The current list may add fields, but has every field of the released one.
	compareLists := func(expectedReplayedCount int) {
		t.Helper()
		args := buildDLTArgs(p, "list", "--json")
		released := parseDeadLetterList(t, readCommandOutput(t, e2e.StartReleased(t, "processor1", args...)))
		current := parseDeadLetterList(t, readCommandOutput(t, e2e.Start(t, "processor1", args...)))
		if len(released) != len(records) || len(current) != len(records) {
			t.Fatalf("the release lists %d dead letters and the working tree %d, expected %d", len(released), len(current), len(records))
		}
		replayedCount := 0
		for record, fields := range released {
			for _, name := range slices.Sorted(maps.Keys(fields)) {
				if actual := current[record][name]; !reflect.DeepEqual(actual, fields[name]) {
					t.Errorf("%s of %s is %.80v, expected %.80v", name, record, actual, fields[name])
				}
			}
			if fields["replayed"] == true {
				replayedCount++
			}
		}
		if replayedCount != expectedReplayedCount {
			t.Errorf("%d dead letters are marked as replayed, expected %d", replayedCount, expectedReplayedCount)
		}
	}
	compareLists(1)
	readCommandOutput(t, e2e.Start(t, "processor1", buildDLTArgs(p, "replay")...))
	compareLists(len(records))
	// After a rollback, the release must honor the current replay markers.
	readCommandOutput(t, e2e.StartReleased(t, "processor1", buildDLTArgs(p, "replay")...))

	replayed := p.Kafka.ReadAll(p.Source)[len(records):]
	if len(replayed) != len(records) {
		t.Fatalf("%d records were replayed, expected %d", len(replayed), len(records))
	}
	for _, expected := range records {
		if !slices.ContainsFunc(replayed, func(actual *kgo.Record) bool {
			return reflect.DeepEqual(actual.Key, expected.Key) && bytes.Equal(actual.Value, expected.Value) &&
				fmt.Sprint(actual.Headers) == fmt.Sprint(expected.Headers)
		}) {
			t.Errorf("no replayed record equals the source record at offset %d", expected.Offset)
		}
	}
}
