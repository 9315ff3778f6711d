package interop

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

func TestOutbox(t *testing.T) {
	runOnEachServer(t, func(t *testing.T, server *databaseServer) {
		runDatabaseTests(t, server, map[string]func(*testing.T, *testDatabase){
			"RowsBecomeRecords":          testRowsBecomeRecords,
			"LateCommitKeepsIDOrder":     testLateCommitKeepsIDOrder,
			"LateCommitIsNeverSkipped":   testLateCommitIsNeverSkipped,
			"RefusedRowIsNamedAndKept":   testRefusedRowIsNamedAndKept,
			"MaxLagApplies":              testOutboxMaxLagApplies,
			"StaleRelayIsFenced":         testStaleRelayIsFenced,
			"FrozenRelayLosesItsLock":    testFrozenRelayLosesItsLock,
			"MissingColumnStopsTheRelay": testMissingColumnStopsTheRelay,
		})
	})
}

// createOutbox creates the table outbox.
func (d *testDatabase) createOutbox() {
	d.exec("CREATE TABLE outbox " + d.Choose("(id BIGSERIAL PRIMARY KEY, key TEXT, value BYTEA, headers JSONB, sent_at TIMESTAMPTZ)",
		"(id BIGINT AUTO_INCREMENT PRIMARY KEY, `key` TEXT, value LONGBLOB, headers JSON, sent_at DATETIME)"))
}

// formatOutboxInsert returns an INSERT of rows, each the SQL of a key, a value and headers.
func (d *testDatabase) formatOutboxInsert(rows ...string) string {
	return "INSERT INTO outbox (" + d.Choose("key", "`key`") + ", value, headers) VALUES (" + strings.Join(rows, "), (") + ")"
}

// insertOutboxValues inserts a row with the key k for each value.
func (d *testDatabase) insertOutboxValues(values ...string) {
	d.t.Helper()
	for _, value := range values {
		d.exec(d.formatOutboxInsert("'k', '" + value + "', NULL"))
	}
}

func (d *testDatabase) startRelay(p *e2e.Pipeline, flags ...string) *e2e.Process {
	return p.StartProducer(append([]string{"--outbox", d.url, "--outbox-table", "outbox"}, flags...)...)
}

func expectValues(t *testing.T, records []*kgo.Record, expected ...string) {
	t.Helper()
	if actual := testkafka.GetValues(records); !slices.Equal(actual, expected) {
		t.Errorf("the topic has %.100q; expected %q", actual, expected)
	}
}

func testRowsBecomeRecords(t *testing.T, d *testDatabase) {
	p := e2e.New(t, 1)
	d.createOutbox()
	d.exec(d.formatOutboxInsert(`'é', `+d.Choose(`'\x00ff'`, `X'00ff'`)+`, '{"a": "x", "b": null, "c": 1.10, "weir-outbox-id": "9"}'`, `NULL, '', NULL`, `'', NULL, '{}'`))
	relay := d.startRelay(p, "--outbox-mark", "sent_at")
	var actual string
	for _, record := range p.Kafka.WaitForRecords(p.Source, 3) {
		actual += fmt.Sprintf("%q %q %t %t %s\n", record.Key, record.Value, record.Key == nil, record.Value == nil, record.Headers)
	}
	relay.Stop()
	const expected = `"é" "\x00\xff" false false [{a x} {b } {c 1.10} {weir-outbox-id 1}]
"" "" true false [{weir-outbox-id 2}]
"" "" false true [{weir-outbox-id 3}]
`
	if actual != expected {
		t.Errorf("the records are\n%sexpected\n%s", actual, expected)
	}
	d.expectRowCount("outbox WHERE sent_at IS NOT NULL", 3)
}

func testLateCommitKeepsIDOrder(t *testing.T, d *testDatabase) {
	p, late, aborted := e2e.New(t, 1), d.openSession(), d.openSession()
	d.createOutbox()
	late.exec("BEGIN")
	late.insertOutboxValues("1")
	aborted.exec("BEGIN")
	aborted.insertOutboxValues("2")
	d.insertOutboxValues("3")
	relay := d.startRelay(p)
	e2e.WaitUntil(t, "the relay to pause", func() bool { return len(relay.Logs("paused to keep id order")) > 0 || d.countRows("outbox") == 0 })
	late.exec("COMMIT")
	aborted.exec("ROLLBACK")
	expectValues(t, p.Kafka.WaitForRecords(p.Source, 2), "1", "3")
}

func testLateCommitIsNeverSkipped(t *testing.T, d *testDatabase) {
	p, late := e2e.New(t, 1), d.openSession()
	d.createOutbox()
	late.exec("BEGIN")
	late.insertOutboxValues("1")
	d.insertOutboxValues("2")
	d.startRelay(p, "--outbox-max-wait", "10ms")
	e2e.WaitUntil(t, "row 2 to be deleted", func() bool { return d.countRows("outbox") == 0 })
	late.exec("COMMIT")
	expectValues(t, p.Kafka.WaitForRecords(p.Source, 2), "2", "1")
}

func testRefusedRowIsNamedAndKept(t *testing.T, d *testDatabase) {
	p := e2e.New(t, 1, "max.message.bytes=2000")
	d.createOutbox()
	d.insertOutboxValues("1", strings.Repeat("x", 3000))
	d.exec(d.formatOutboxInsert("'k', '3', '[]'", "'k', '4', NULL"))
	for id, reason := range []string{"max.message.bytes", "not a JSON object"} {
		relay := d.startRelay(p)
		if status, logs := relay.WaitForExit(), relay.Logs(fmt.Sprint("the row with id ", id+2)); status != 1 || len(logs) != 1 || !strings.Contains(logs[0].Line, reason) {
			t.Errorf("the relay exited with %d and logged %v; expected 1, the id %d and %q", status, logs, id+2, reason)
		}
		d.expectRowCount("outbox", 3-id)
		d.exec(fmt.Sprint("UPDATE outbox SET headers = NULL, value = '", id+2, "' WHERE id = ", id+2))
	}
	relay := d.startRelay(p)
	e2e.WaitUntil(t, "an empty outbox", func() bool { return d.countRows("outbox") == 0 })

	// The relay does not know of the lower limit, so the broker refuses the whole batch.
	limit := "200"
	_, err := p.Kafka.Admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: &limit}}, p.Source)
	requireNoDatabaseError(t, err)
	e2e.WaitUntil(t, "the lower limit", func() bool {
		topic, _ := kafka.DescribeTopic(t.Context(), p.Kafka.NewClient(), p.Source)
		return topic.MaxMessageBytes == 200
	})
	incompressible := rand.Text() + rand.Text() + rand.Text() + rand.Text() + rand.Text() + rand.Text() + rand.Text() + rand.Text()
	d.exec(d.formatOutboxInsert("'k', '5', NULL", "'k', '"+incompressible+"', NULL", "'k', '7', NULL"))
	if status := relay.WaitForExit(); status != 1 || len(relay.Logs("the row with id 6 ")) != 1 {
		t.Errorf("the relay exited with %d; expected 1, and the id 6", status)
	}
	expectValues(t, p.Kafka.WaitForRecords(p.Source, 5), "1", "2", "3", "4", "5")
	d.expectRowCount("outbox", 2)
}

func testOutboxMaxLagApplies(t *testing.T, d *testDatabase) {
	p := e2e.New(t, 1)
	d.createOutbox()
	d.insertOutboxValues("1", "2", "3", "4", "5")
	d.startRelay(p, "--max-lag", "3", "--group", p.Group).WaitForLogLine("the group's lag has reached --max-lag")
	expectValues(t, p.Kafka.WaitForRecords(p.Source, 3), "1", "2", "3")
	p.StartWorker(p.StartStage(), 1)
	p.WaitForCalls(5)
}

// testStaleRelayIsFenced delays a relay's produce request until a successor has relayed later rows.
func testStaleRelayIsFenced(t *testing.T, d *testDatabase) {
	broker := testkafka.StartFake(t)
	p := e2e.NewWithBroker(t, broker, 1)
	d.createOutbox()
	d.insertOutboxValues("1", "2")
	var hasRequest, isResumed atomic.Bool
	resumeCtx, resume := context.WithCancel(t.Context())
	defer resume()
	broker.Fake.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if !hasRequest.Swap(true) {
			broker.Fake.SleepControl(func() { <-resumeCtx.Done() })
			isResumed.Store(true)
		}
		return nil, nil, false
	})
	proxy := e2e.StartProxy(t, d.address)
	stale := p.StartProducer("--outbox", d.formatURL(proxy.Address(), d.name), "--outbox-table", "outbox")
	e2e.WaitUntil(t, "the produce request", hasRequest.Load)
	proxy.CloseTargetSide() // The server releases the lock, and the relay does not notice.

	d.insertOutboxValues("3")
	d.startRelay(p)
	e2e.WaitUntil(t, "an empty outbox", func() bool { return d.countRows("outbox") == 0 })
	offsetCount := broker.FetchLag(p.Group, p.Source)
	resume()
	e2e.WaitUntil(t, "the broker to resume the request", isResumed.Load)
	proxy.Restore()
	stale.WaitForLogLine("standing by")
	if actual := broker.FetchLag(p.Group, p.Source); actual != offsetCount {
		t.Errorf("the topic grew from %d to %d offsets; expected the broker to refuse the stale batch", offsetCount, actual)
	}
	expectValues(t, broker.ReadAll(p.Source), "1", "2", "3")
}

func testFrozenRelayLosesItsLock(t *testing.T, d *testDatabase) {
	p := e2e.New(t, 1)
	d.createOutbox()
	active := d.startRelay(p)
	active.WaitForLogLine(`"relaying"`)
	d.startRelay(p, "--outbox-table", d.Choose("PUBLIC", d.name)+".outbox").WaitForLogLine("standing by")
	active.Suspend()
	d.insertOutboxValues("1")
	p.Kafka.WaitForRecords(p.Source, 1)
	active.Resume()
	active.WaitForLogLine("standing by")
	expectValues(t, p.Kafka.ReadAll(p.Source), "1")
}

func testMissingColumnStopsTheRelay(t *testing.T, d *testDatabase) {
	d.exec("CREATE TABLE outbox (id INT, value TEXT)")
	relay := d.startRelay(e2e.New(t, 1))
	if status := relay.WaitForExit(); status != 1 || len(relay.Logs("has no column key")) != 1 || len(relay.Logs(databasePassword)) > 0 {
		t.Errorf("the relay exited with %d; expected 1, with the column's name and no password", status)
	}
}
