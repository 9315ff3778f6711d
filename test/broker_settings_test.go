package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// testBrokerSettings shares one node among the tests that need their own
// broker settings or a restart.
func testBrokerSettings(t *testing.T) {
	broker, stateDirectory := testkafka.StartApache(t,
		"--set", "group.min.session.timeout.ms=15000", "--set", "offset.metadata.max.bytes=1024")
	sessionFlag := writeKafkaConfig(t, "session.timeout.ms=15000")

	t.Run("settings", func(t *testing.T) {
		t.Run("session timeout", func(t *testing.T) {
			t.Parallel()
			testSessionTimeout(t, e2e.NewWithBroker(t, broker.ForSubtest(t), 1), sessionFlag)
		})
		t.Run("metadata limit", func(t *testing.T) {
			t.Parallel()
			testMetadataLimit(t, e2e.NewWithBroker(t, broker.ForSubtest(t), 1), sessionFlag)
		})
		t.Run("metadata limit, exactly once", func(t *testing.T) {
			t.Parallel()
			p := e2e.NewWithBroker(t, broker.ForSubtest(t), 1)
			p.StageWrites = true
			assertExactlyOnce(t, testMetadataLimit(t, p, sessionFlag, "--exactly-once"))
		})
	})
	t.Run("truncation", func(t *testing.T) { testTruncationWhileStopped(t, broker.ForSubtest(t), stateDirectory, sessionFlag) })
}

func testSessionTimeout(t *testing.T, p *e2e.Pipeline, sessionFlag string) {
	p.Produce(10, 10)
	refusedStage := p.StartStage()
	waitForDiagnosis(t, refusedStage, "INVALID_SESSION_TIMEOUT", "group.min.session.timeout.ms")
	refusedStage.Stop()
	p.StartWorker(p.StartStage(sessionFlag), 4)
	p.DrainAndCheckStrict()
}

// testMetadataLimit blocks one key that has half of the records, so that the complete offset map needs
// about 1,300 bytes.
func testMetadataLimit(t *testing.T, p *e2e.Pipeline, flags ...string) *audit.History {
	records := make([]*kgo.Record, 7600)
	for i := range records {
		records[i] = kgo.KeyStringRecord(fmt.Sprint("key-", i%2*(i%64)), fmt.Sprint("value-", i))
	}
	p.Kafka.Produce(p.Source, records...)
	p.Service.SetHandler(audit.SelectHandler(matchOffsets(0), audit.RespondWith(http.StatusInternalServerError), audit.Echo))
	stage := p.StartStage(append(flags, "--attempts", "0")...)
	p.StartWorker(stage, 8)
	stage.WaitForStatus("the metadata warning and a full partition", func(r status.Report) bool {
		return strings.Contains(strings.Join(r.Warnings, " "), "offset.metadata.max.bytes") &&
			r.State == status.KeyBlocked && r.ReadyKeys == 0 && r.Unwritten == 0
	})
	// With --exactly-once the stage rejoins under the lower limit, which fills the partition.
	if slices.Contains(flags, "--exactly-once") {
		stage.WaitForStatus("a cursor for the blocked key", func(r status.Report) bool { return len(r.Partitions) == 1 && r.Partitions[0].Cursors > 0 })
	} else {
		e2e.WaitUntil(t, "a commit with a large map", func() bool { return len(p.Kafka.FetchCommits(p.Group, p.Source)[0].Metadata) > 500 })
	}
	stage.Stop() // Exit status 0 requires the final commit.

	p.Service.SetHandler(audit.Echo)
	p.RestartStage(stage)
	return p.DrainAndCheck()
}

// testTruncationWhileStopped handles offsets 0 to 9, truncates the log at offset 5 while the stage is
// stopped, and produces more records.
func testTruncationWhileStopped(t *testing.T, broker *testkafka.Broker, stateDirectory, sessionFlag string) {
	cases := []struct {
		name           string
		flags          []string
		blockedOffset  int64 // blockedOffset is unfinished when the stage stops, or is -1 if no offset is.
		newRecordCount int
		expected       []int64

		p           *e2e.Pipeline
		segmentPath string
		keptBytes   int64
	}{
		{name: "log grew past the commit", blockedOffset: -1, newRecordCount: 8, expected: []int64{5, 6, 7, 8, 9, 10, 11, 12}},
		{name: "log is shorter than the commit", blockedOffset: -1, newRecordCount: 2, expected: []int64{5, 6}},
		{name: "cut inside the offset map", blockedOffset: 2, newRecordCount: 6, expected: []int64{2, 5, 6, 7, 8, 9, 10}},
		{name: "transactional commit", flags: []string{"--exactly-once"}, blockedOffset: -1, newRecordCount: 6, expected: []int64{5, 6, 7, 8, 9, 10}},
	}
	for i := range cases {
		c := &cases[i]
		c.p = e2e.NewWithBroker(t, broker, 1)
		c.p.StageWrites, c.flags = len(c.flags) > 0, append(c.flags, sessionFlag, "--attempts", "0")
		c.p.Produce(5, 10)
		c.segmentPath = filepath.Join(stateDirectory, "node-1", "data", c.p.Source+"-0", "00000000000000000000.log")
		segment, err := os.Stat(c.segmentPath)
		if err != nil {
			t.Fatal(err)
		}
		c.keptBytes = segment.Size()
		c.p.Produce(5, 10)

		c.p.Service.SetHandler(audit.SelectHandler(matchOffsets(c.blockedOffset), audit.RespondWith(http.StatusInternalServerError), audit.Echo))
		stage := c.p.StartStage(c.flags...)
		worker := c.p.StartWorker(stage, 4)
		if c.blockedOffset >= 0 {
			waitForOffsetMap(t, c.p, c.blockedOffset, 10)
		} else {
			c.p.WaitForZeroLag()
		}
		stage.Stop()
		worker.Stop()
		c.p.Service.SetHandler(audit.Echo)
	}

	script := filepath.Join("..", "scripts", "kafka")
	testtool.Run(t, script, "kill", "1", "--dir", stateDirectory)
	for _, c := range cases {
		if err := os.Truncate(c.segmentPath, c.keptBytes); err != nil {
			t.Fatal(err)
		}
	}
	testtool.Run(t, "env", "JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1", script, "restart", "--dir", stateDirectory)

	for _, c := range cases {
		previousCallCount := c.p.Service.CountCalls(nil)
		c.p.Produce(c.newRecordCount, 10)
		stage := c.p.StartStage(c.flags...)
		c.p.StartWorker(stage, 4)
		e2e.WaitUntil(t, "a commit at the log end", func() bool {
			return broker.FetchCommits(c.p.Group, c.p.Source)[0].At == int64(5+c.newRecordCount)
		})
		if handledOffsets := listHandledOffsets(c.p, previousCallCount); !slices.Equal(handledOffsets, c.expected) {
			t.Errorf("%s: handled offsets %v; expected %v", c.name, handledOffsets, c.expected)
		}
		checkIdempotencyKeysIdentifyRecords(t, c.p)
		if len(stage.Logs("log was truncated")) == 0 {
			t.Errorf("%s: the truncation was not logged", c.name)
		}
	}
}

// checkIdempotencyKeysIdentifyRecords fails unless values and idempotency keys map one to one.
func checkIdempotencyKeysIdentifyRecords(t *testing.T, p *e2e.Pipeline) {
	t.Helper()
	valueByKey, keyByValue := map[string]string{}, map[string]string{}
	for _, call := range p.Service.Calls() {
		key, value := call.Header.Get("Idempotency-Key"), string(call.Value)
		if other, found := valueByKey[key]; found && other != value {
			t.Errorf("%s and %s share the idempotency key %s", other, value, key)
		}
		if other, found := keyByValue[value]; found && other != key {
			t.Errorf("%s had the idempotency keys %s and %s; expected one key", value, other, key)
		}
		valueByKey[key], keyByValue[value] = value, key
	}
}
