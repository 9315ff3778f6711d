package interop

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/adapter/database"
	"github.com/weirbridge/weir/internal/testutil/e2e"
)

const faultRecordCount, killCount = 20_000, 20

// injectFaults calls kill killCount times, at even steps of getProgress towards faultRecordCount,
// and crashes and restarts the database halfway. After that restart, it calls allowProgress and
// waits for getProgress to increase.
func injectFaults(t *testing.T, d *testDatabase, getProgress func() int, allowProgress func(), kill func(index int)) {
	previous := 0
	for i := range killCount {
		// The kills end early, so that records remain if the polls are slow.
		target := min(max((i+1)*faultRecordCount/(killCount+10), previous+1), faultRecordCount)
		e2e.WaitUntil(t, fmt.Sprint(target, " records"), func() bool { previous = getProgress(); return previous >= target })
		if previous >= faultRecordCount {
			t.Logf("kill %d came after the last record", i+1)
		}
		if i == killCount/2 {
			d.crash()
			d.conn.Close()
			d.start(t)
			previous = getProgress()
			allowProgress()
			e2e.WaitUntil(t, "progress after the restart", func() bool { return getProgress() >= min(previous+1, faultRecordCount) })
		}
		kill(i)
	}
}

func TestInboxGivesOneEffectThroughFaults(t *testing.T) {
	runOnEachServer(t, func(t *testing.T, server *databaseServer) {
		d, p := server.createDatabase(t), e2e.New(t, 4)
		flags := []string{"--sql", d.url, "--sql-statement", d.createEffects(0.001), "--sql-params", "[.value]", "--sql-inbox", "inbox"}
		p.Produce(faultRecordCount, 500)
		stage := p.StartStage("--instance-id", "stage")
		workers := []*e2e.Worker{p.StartWorker(stage, 4, flags...), p.StartWorker(stage, 4, flags...)}
		injectFaults(t, d, func() int { return d.countRows("effects") }, func() {}, func(i int) {
			if i%3 == 2 {
				stage.Kill()
				stage = p.RestartStage(stage)
				return
			}
			workers[i%3].Kill()
			if logs := workers[i%3].Logs(databasePassword); len(logs) > 0 {
				t.Errorf("the worker logged the password: %s", logs[0].Line)
			}
			workers[i%3] = p.StartWorker(stage, 4, flags...)
		})
		p.WaitForZeroLag()

		d.expectRowCount("effects", faultRecordCount)
		d.expectRowCount("(SELECT DISTINCT name FROM effects) AS names", faultRecordCount)
		// Every result, including a repeated one, has the id of a committed effect.
		hasResult, results := map[string]bool{}, p.Kafka.ReadAll(p.Sink)
		for _, id := range d.query("SELECT id FROM effects") {
			hasResult[`[{"id":`+id+`}]`] = false
		}
		resultCount := 0
		for _, result := range results {
			if isRepeated, isEffect := hasResult[string(result.Value)]; !isEffect {
				t.Fatalf("the result %s has no effect", result.Value)
			} else if !isRepeated {
				hasResult[string(result.Value)] = true
				resultCount++
			}
		}
		if deadLetterCount := len(p.Kafka.ReadAll(p.DeadLetterTopic)); resultCount != faultRecordCount || deadLetterCount > 0 {
			t.Errorf("got %d distinct results and %d dead letters; expected %d and 0", resultCount, deadLetterCount, faultRecordCount)
		}
		t.Logf("%d results were repeated", len(results)-resultCount)
	})
}

// writeOutbox commits transactions of 10 rows, and rolls back some, until rowCount reaches *limit.
// Each transaction also inserts into ledger, from which the test learns whether it committed.
func writeOutbox(ctx context.Context, d *testDatabase, seed uint64, rowCount, limit *atomic.Int64) {
	random := rand.New(rand.NewPCG(seed, 0))
	var conn *database.Conn
	for sequence := 0; ctx.Err() == nil && rowCount.Load() < faultRecordCount; sequence++ {
		if conn == nil || conn.IsClosed() {
			conn, _ = d.tryConnect(ctx) // It fails during the restart.
		}
		if conn == nil || rowCount.Load() >= limit.Load() {
			time.Sleep(10 * time.Millisecond)
			continue
		}
		name, rows := fmt.Sprint(seed, "-", sequence), make([]string, 10)
		for i := range rows {
			rows[i] = fmt.Sprintf("'key-%d', '%s/%d', NULL", random.IntN(20), name, i)
		}
		err := conn.Exec(ctx, "BEGIN", d.formatOutboxInsert(rows...), "INSERT INTO ledger VALUES ('"+name+"')")
		time.Sleep(time.Duration(random.ExpFloat64() * float64(15*time.Millisecond))) // Later ids commit first.
		if err != nil {
			conn.Close()
		} else if random.IntN(20) == 0 {
			_ = conn.Exec(ctx, "ROLLBACK")
		} else if conn.Exec(ctx, "COMMIT") == nil {
			rowCount.Add(int64(len(rows)))
		}
	}
	if conn != nil {
		conn.Close()
	}
}

func TestOutboxLosesNothingThroughFaults(t *testing.T) {
	runOnEachServer(t, func(t *testing.T, server *databaseServer) {
		d, p := server.createDatabase(t), e2e.New(t, 4)
		d.createOutbox()
		d.exec("CREATE TABLE ledger (name VARCHAR(40))")
		// The writers stay about two steps ahead of the kills, so that every kill finds rows to relay.
		const stepRowCount = faultRecordCount / killCount
		var writers sync.WaitGroup
		var rowCount, limit atomic.Int64
		limit.Store(2 * stepRowCount)
		t.Cleanup(writers.Wait)
		for seed := range uint64(6) {
			writers.Go(func() { writeOutbox(t.Context(), d, seed, &rowCount, &limit) })
		}
		active := d.startRelay(p)
		active.WaitForLogLine(`"relaying"`)
		standby := d.startRelay(p)
		// Every row up to limit may have been relayed before the database's crash.
		allowMoreRows := func() { limit.Add(stepRowCount / 10) }
		injectFaults(t, d, func() int { return 10*d.countRows("ledger") - d.countRows("outbox") }, allowMoreRows, func(int) {
			limit.Add(stepRowCount)
			if len(standby.Logs(`"relaying"`)) > 0 {
				active, standby = standby, active
			}
			active.Kill()
			active = d.startRelay(p)
		})
		writers.Wait()
		e2e.WaitUntil(t, "an empty outbox", func() bool { return d.countRows("outbox") == 0 })

		isCommitted := map[string]bool{}
		for _, name := range d.query("SELECT name FROM ledger") {
			isCommitted[name] = true
		}
		// The broker writes a transaction's markers after it acknowledges the commit, and before the next begins.
		d.exec(d.formatOutboxInsert("'last', 'last', NULL"))
		e2e.WaitUntil(t, "the next transaction", func() bool { return d.countRows("outbox") == 0 })

		isSeen, lastIDs, repeatCount := map[string]bool{}, map[string]int{}, 0
		for _, record := range p.Kafka.ReadAll(p.Source) {
			key, value := string(record.Key), string(record.Value)
			id, _ := strconv.Atoi(string(record.Headers[0].Value))
			name, _, _ := strings.Cut(value, "/")
			switch {
			case key == "last":
			case isSeen[value]:
				repeatCount++
			case !isCommitted[name]:
				t.Fatalf("row %d was relayed, but its transaction %s did not commit", id, name)
			case id <= lastIDs[key]:
				t.Fatalf("row %d of %s came after row %d", id, key, lastIDs[key])
			default:
				isSeen[value], lastIDs[key] = true, id
			}
		}
		if len(isSeen) != 10*len(isCommitted) || len(isSeen) < faultRecordCount {
			t.Errorf("the topic has %d of the %d committed rows", len(isSeen), 10*len(isCommitted))
		}
		t.Logf("%d of %d rows were repeated", repeatCount, len(isSeen))
	})
}
