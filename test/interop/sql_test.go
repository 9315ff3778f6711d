package interop

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/adapter/database"
	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/sqlhandler"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestSQLHandler(t *testing.T) {
	runOnEachServer(t, func(t *testing.T, server *databaseServer) {
		runDatabaseTests(t, server, map[string]func(*testing.T, *testDatabase){
			"ValuesAreExact":                     testValuesAreExact,
			"OutcomesFollowSQLState":             testOutcomesFollowSQLState,
			"MaxReplyBoundsRows":                 testMaxReplyBoundsRows,
			"TimeoutCancelsOnTheServer":          testTimeoutCancelsOnTheServer,
			"ErrorsOmitThePassword":              testErrorsOmitThePassword,
			"ConcurrentDuplicatesHaveOneEffect":  testConcurrentDuplicatesHaveOneEffect,
			"LostCommitIsOutcomeUnknown":         testLostCommitIsOutcomeUnknown,
			"InboxRefusesACommittingProcedure":   testInboxRefusesACommittingProcedure,
			"InboxRefusesNonTransactionalTables": testInboxRefusesNonTransactionalTables,
			"InboxIsPruned":                      testInboxIsPruned,
			"TryBypassesTheInbox":                testTryBypassesTheInbox,
		})
	})
}

func (d *testDatabase) newHandler(config sqlhandler.Config) legacy.Handler {
	d.t.Helper()
	if config.URL == "" {
		config.URL = d.url
	}
	handler, err := sqlhandler.New(config)
	requireNoDatabaseError(d.t, err)
	d.t.Cleanup(func() { _ = handler.Close() })
	return handler
}

// callSQL returns the result, "no result", or the error's classes and text.
func callSQL(ctx context.Context, handler worker.Handler, offset int, value string) string {
	results, err := handler.Handle(ctx, worker.Record{Offset: int64(offset), Value: []byte(value)}.WithIdempotencyPrefix("group:topic:0:"))
	switch {
	case err == nil && len(results) == 0:
		return "no result"
	case err == nil:
		return string(results[0].Value)
	}
	description := "failed"
	if errors.Is(err, worker.ErrUnavailable) {
		description = "unavailable"
	} else if errors.Is(err, worker.ErrRejected) {
		description = "rejected"
	}
	if errors.Is(err, worker.ErrOutcomeUnknown) {
		description += ", outcome unknown"
	}
	return description + ": " + err.Error()
}

func expectPrefix(t *testing.T, actual, expected string) {
	t.Helper()
	if !strings.HasPrefix(actual, expected) {
		t.Errorf("got %.500s\nexpected it to start with %s", actual, expected)
	}
}

func testValuesAreExact(t *testing.T, d *testDatabase) {
	d.exec("CREATE TABLE t (amount DECIMAL(30,2), big BIGINT, note TEXT, empty TEXT, missing TEXT, ratio DOUBLE PRECISION, day DATE, " +
		d.Choose("at TIMESTAMP, bytes BYTEA, flag BOOL, doc JSON)", "at DATETIME(6), bytes BLOB, flag BOOL, doc JSON)"))
	const note = `"'; DROP TABLE t; -- ? $1 \\ <é😀>\n"`
	const value = `[1234567890123456789.10,9007199254740993,` + note + `,"",null,0.1,"2026-05-04","2026-05-04T09:30:00.123456","AP9c",true,{"a":1.10}]`
	for _, inbox := range []string{"", "inbox"} {
		handler := d.newHandler(sqlhandler.Config{Params: ".value", Inbox: inbox, Statement: d.Choose(
			"INSERT INTO t VALUES ($1 + 0.20, $2, $3, $4, $5, $6, $7, $8, decode($9, 'base64'), $10, $11) RETURNING *, big",
			"INSERT INTO t VALUES (? + 0.20, ?, ?, ?, ?, ?, ?, ?, FROM_BASE64(?), ?, ?) RETURNING *, big")})
		for range 2 { // With the inbox, the second result is the stored one.
			expectPrefix(t, callSQL(t.Context(), handler, 0, value), `[{"amount":1234567890123456789.30,"big":9007199254740993,"note":`+note+
				`,"empty":"","missing":null,"ratio":0.1,"day":"2026-05-04","at":"2026-05-04T09:30:00.123456","bytes":"AP9c",`+
				d.Choose(`"flag":true,"doc":{"a":1.10}`, `"flag":1,"doc":"{\"a\":1.10}"`)+`,"big_2":9007199254740993}]`)
		}
	}
	d.expectRowCount("t", 3)

	binary := d.newHandler(sqlhandler.Config{Params: "[.value]", Statement: d.Choose("SELECT $1::bytea AS b", "SELECT CAST(? AS BINARY) AS b")})
	expectPrefix(t, callSQL(t.Context(), binary, 0, "\x00\xff\\"), `[{"b":"AP9c"}]`)
	comparison := d.newHandler(sqlhandler.Config{Params: ".value", Statement: "SELECT big FROM t WHERE big = " + d.Choose("$1 AND empty = $2", "? AND empty = ?")})
	expectPrefix(t, callSQL(t.Context(), comparison, 0, `[9007199254740992,""]`), `[]`)
	if d.Dialect == database.PostgreSQL {
		handler := d.newHandler(sqlhandler.Config{Params: ".value", Statement: "SELECT $1::timestamptz AS at, 'NaN'::numeric AS n, $2::jsonb AS doc"})
		expectPrefix(t, callSQL(t.Context(), handler, 0, `["2026-05-04T09:30:00+02:00","12"]`), `[{"at":"2026-05-04T07:30:00+00:00","n":"NaN","doc":"12"}]`)
	}
}

func testOutcomesFollowSQLState(t *testing.T, d *testDatabase) {
	d.exec("CREATE TABLE t (n INT PRIMARY KEY)")
	for i, inbox := range []string{"", "inbox"} {
		config := sqlhandler.Config{Params: ".value", Inbox: inbox, Statement: "INSERT INTO t VALUES " + d.Choose("($1)", "(?)")}
		handler, value := d.newHandler(config), fmt.Sprintf("[%d]", i)
		expectPrefix(t, callSQL(t.Context(), handler, 0, value), "no result")
		expectPrefix(t, callSQL(t.Context(), handler, 1, value), "rejected: SQLSTATE 23")
		expectPrefix(t, callSQL(t.Context(), handler, 1, `["x"]`), "rejected: SQLSTATE 22")
		expectPrefix(t, callSQL(t.Context(), handler, 1, `{}`), "rejected: --sql-params must return an array")
		expectPrefix(t, callSQL(t.Context(), handler, 1, `[1,2]`), "failed: ")
		expectPrefix(t, callSQL(t.Context(), handler, 1, fmt.Sprintf("[%d]", 10+i)), "no result")
		config.States = map[string]legacy.Outcome{d.Choose("23505", "1062"): legacy.Done, "23": legacy.Unavailable}
		handler = d.newHandler(config)
		expectPrefix(t, callSQL(t.Context(), handler, 2, value), "no result")
		expectPrefix(t, callSQL(t.Context(), handler, 3, "[null]"), "unavailable: SQLSTATE 23")
	}
	d.expectRowCount("t", 4)
	expectPrefix(t, callSQL(t.Context(), d.newHandler(sqlhandler.Config{Statement: "SELEC 1"}), 0, ""), "unavailable: cannot prepare --sql-statement: SQLSTATE 42")
	if d.Dialect == database.PostgreSQL {
		d.exec("CREATE TABLE deferred (n INT UNIQUE DEFERRABLE INITIALLY DEFERRED)")
		for _, inbox := range []string{"", "inbox"} {
			handler := d.newHandler(sqlhandler.Config{Inbox: inbox, Statement: "INSERT INTO deferred VALUES (1), (1) RETURNING n"})
			expectPrefix(t, callSQL(t.Context(), handler, 9, ""), "rejected: SQLSTATE 23505")
		}
	}
}

func testMaxReplyBoundsRows(t *testing.T, d *testDatabase) {
	const tooLong = "failed, outcome unknown: the reply is longer than 100 bytes"
	wide := d.newHandler(sqlhandler.Config{MaxReply: 100, Params: "[.value]", Statement: "SELECT REPEAT('x', " + d.Choose("$1", "?") + ") AS a"})
	expectPrefix(t, callSQL(t.Context(), wide, 0, "91"), tooLong)
	expectPrefix(t, callSQL(t.Context(), wide, 0, "8000000"), tooLong)
	expectPrefix(t, callSQL(t.Context(), wide, 0, "90"), `[{"a":"xxx`)
	long := d.newHandler(sqlhandler.Config{MaxReply: 100, Statement: d.Choose("SELECT generate_series(1, 1e12)", "SELECT seq FROM seq_1_to_1000000000000")})
	expectPrefix(t, callSQL(t.Context(), long, 0, ""), tooLong)
	e2e.WaitUntil(t, "the long query to end", func() bool { return d.countRows(d.formatOtherSessions()) == 1 })
}

func testTimeoutCancelsOnTheServer(t *testing.T, d *testDatabase) {
	// A lock wait does not notice a closed connection, unlike MariaDB's SLEEP.
	d.exec("CREATE TABLE t (n INT PRIMARY KEY)", "INSERT INTO t VALUES (0)")
	lockHolder := d.openSession()
	lockHolder.exec("BEGIN", "SELECT * FROM t FOR UPDATE")
	waitingSessions := d.formatOtherSessions() + d.Choose(" AND wait_event_type = 'Lock'", " AND info LIKE 'UPDATE t %' AND state LIKE '%updat%'")
	for inbox, expected := range map[string]string{"": "failed, outcome unknown: canceled", "inbox": "failed: canceled"} {
		handler := d.newHandler(sqlhandler.Config{URL: d.url + d.Choose("", "?innodb_lock_wait_timeout=3600"), Inbox: inbox, Statement: "UPDATE t SET n = n + 1"})
		ctx, cancel := context.WithCancel(t.Context())
		outcome := make(chan string)
		go func() { outcome <- callSQL(ctx, handler, 0, "") }()
		e2e.WaitUntil(t, "the lock wait", func() bool { return d.countRows(waitingSessions) == 1 })
		cancel()
		expectPrefix(t, <-outcome, expected)
		e2e.WaitUntil(t, "the server to end the statement", func() bool { return d.countRows(waitingSessions) == 0 })
	}
	lockHolder.exec("COMMIT")
	d.expectRowCount("t WHERE n = 0", 1)
}

func testErrorsOmitThePassword(t *testing.T, d *testDatabase) {
	for _, config := range []sqlhandler.Config{
		{URL: strings.Replace(d.url, "weir:", "unknown:", 1), Statement: "SELECT 1"},
		{URL: d.formatURL(d.address, databasePassword[:4]), Statement: "SELECT 1"},
		{URL: d.formatURL(e2e.FindFreeAddress(t), d.name), Statement: "SELECT 1"},
		{Statement: "SELECT * FROM " + d.Choose(`"`+databasePassword+`"`, "`"+databasePassword+"`")},
	} {
		if actual := callSQL(t.Context(), d.newHandler(config), 0, ""); !strings.HasPrefix(actual, "unavailable: cannot ") || strings.Contains(actual, databasePassword) {
			t.Errorf("got %s; expected an unavailable error without the password", actual)
		}
	}
}

func testConcurrentDuplicatesHaveOneEffect(t *testing.T, d *testDatabase) {
	const concurrency, recordCount = 6, 10
	handler := d.newHandler(sqlhandler.Config{Statement: d.createEffects(0.02), Params: "[.value]", Inbox: "inbox"})
	var calls sync.WaitGroup
	for range concurrency {
		calls.Go(func() {
			for offset := range recordCount {
				expectPrefix(t, callSQL(t.Context(), handler, offset, "name"), fmt.Sprintf(`[{"id":%d}]`, offset+1))
			}
		})
	}
	calls.Wait()
	d.expectRowCount("effects", recordCount)
	if count := d.countRows(d.formatOtherSessions()); count > concurrency {
		t.Errorf("the handler has %d connections; expected at most %d", count, concurrency)
	}
}

func testLostCommitIsOutcomeUnknown(t *testing.T, d *testDatabase) {
	// The trigger makes the round trip that commits wait for a row lock.
	proxy := e2e.StartProxy(t, d.address)
	handler := d.newHandler(sqlhandler.Config{URL: d.formatURL(proxy.Address(), d.name), Statement: d.createEffects(0), Params: "[.value]", Inbox: "inbox"})
	expectPrefix(t, callSQL(t.Context(), handler, 0, "first"), `[{"id":1}]`)
	d.exec("CREATE TABLE locks (n INT)", "INSERT INTO locks VALUES (0)",
		d.Choose("CREATE FUNCTION wait_for_lock() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE locks SET n = 1; RETURN NEW; END'", "DO 1"),
		"CREATE TRIGGER wait_for_lock BEFORE UPDATE ON inbox FOR EACH ROW "+d.Choose("EXECUTE FUNCTION wait_for_lock()", "UPDATE locks SET n = 1"))
	lockHolder := d.openSession()
	lockHolder.exec("BEGIN", "SELECT * FROM locks FOR UPDATE")
	outcome := make(chan string)
	go func() { outcome <- callSQL(t.Context(), handler, 1, "second") }()
	e2e.WaitUntil(t, "the commit's round trip", func() bool {
		return d.countRows(d.formatOtherSessions()+d.Choose(" AND wait_event_type = 'Lock'", " AND info LIKE 'UPDATE locks%'")) == 1
	})
	proxy.BlackHole()
	lockHolder.exec("COMMIT")
	e2e.WaitUntil(t, "the commit", func() bool { return d.countRows("effects") == 2 })
	proxy.Disconnect()
	expectPrefix(t, <-outcome, "failed, outcome unknown: lost the database connection")
	proxy.Restore()
	expectPrefix(t, callSQL(t.Context(), handler, 1, "second"), `[{"id":2}]`)
	d.expectRowCount("effects", 2)
}

func testInboxRefusesACommittingProcedure(t *testing.T, d *testDatabase) {
	d.exec("CREATE TABLE t (n INT)", "CREATE PROCEDURE commits() "+d.Choose(
		"LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (1); COMMIT; END'", "BEGIN INSERT INTO t VALUES (1); COMMIT; END"))
	config := sqlhandler.Config{Statement: "CALL commits()", Inbox: "inbox"}
	expectPrefix(t, callSQL(t.Context(), d.newHandler(config), 0, ""), "failed: --sql-statement must not commit or roll back with --sql-inbox")
	d.expectRowCount("t", 0)
	d.expectRowCount("inbox", 0)
	config.Inbox = ""
	expectPrefix(t, callSQL(t.Context(), d.newHandler(config), 0, ""), "no result")
	d.expectRowCount("t", 1)
}

func testInboxRefusesNonTransactionalTables(t *testing.T, d *testDatabase) {
	const columns = " (idempotency_key VARCHAR(200), created_at TIMESTAMP, result "
	d.exec("CREATE TABLE keyless"+columns+d.Choose("BYTEA)", "BLOB)"),
		d.Choose("CREATE UNLOGGED TABLE volatile"+columns+"BYTEA)", "CREATE TABLE volatile"+columns+"BLOB) ENGINE = MyISAM"))
	for inbox, expected := range map[string]string{"keyless": "has no primary key", "volatile": d.Choose("is UNLOGGED", "is MyISAM")} {
		if actual := callSQL(t.Context(), d.newHandler(sqlhandler.Config{Statement: "SELECT 1", Inbox: inbox}), 0, ""); !strings.Contains(actual, expected) {
			t.Errorf("got %s; expected %q", actual, expected)
		}
	}
	if d.Dialect == database.PostgreSQL {
		return
	}
	d.exec("CREATE TABLE t (n INT) ENGINE = MyISAM",
		"CREATE PROCEDURE add_row(fails BOOL) BEGIN INSERT INTO t VALUES (1); IF fails THEN SIGNAL SQLSTATE '45000'; END IF; END",
		"CREATE PROCEDURE use_temporary() BEGIN CREATE TEMPORARY TABLE u (n INT); INSERT INTO u VALUES (1); SELECT n FROM u; DROP TEMPORARY TABLE u; END")
	for offset, fails := range []string{"false", "true"} {
		handler := d.newHandler(sqlhandler.Config{Statement: "CALL add_row(?)", Params: "[.value]", Inbox: "inbox"})
		expectPrefix(t, callSQL(t.Context(), handler, offset, fails), "unavailable, outcome unknown: --sql-statement changed a non-transactional table")
		expectPrefix(t, callSQL(t.Context(), handler, offset, fails), "unavailable: --sql-statement changed a non-transactional table")
		d.expectRowCount("t", offset+1)
	}
	// MariaDB gives the same warning for a temporary table.
	expectPrefix(t, callSQL(t.Context(), d.newHandler(sqlhandler.Config{Statement: "CALL use_temporary()", Inbox: "inbox"}), 2, ""), "unavailable")
}

func testInboxIsPruned(t *testing.T, d *testDatabase) {
	config := sqlhandler.Config{Statement: "SELECT 1 AS n", Inbox: "inbox", InboxRetention: time.Hour}
	expectPrefix(t, callSQL(t.Context(), d.newHandler(config), 0, ""), `[{"n":1}]`)
	d.exec("INSERT INTO inbox (idempotency_key, created_at) SELECT seq, (SELECT MIN(created_at) FROM inbox) - INTERVAL '61' MINUTE FROM " +
		d.Choose("generate_series(1, 1200) AS seq", "seq_1_to_1200"))
	handler := d.newHandler(config)
	for offset := range 3 {
		expectPrefix(t, callSQL(t.Context(), handler, offset, ""), `[{"n":1}]`)
	}
	d.expectRowCount("inbox", 3)
}

func testTryBypassesTheInbox(t *testing.T, d *testDatabase) {
	statement := d.createEffects(0)
	handler := d.newHandler(sqlhandler.Config{Statement: statement, Params: "[.value]", Inbox: "inbox"})
	trace := &middleware.Trace{DryRun: true}
	traced := middleware.WithExchange(t.Context(), &middleware.Exchange{Trace: trace})
	expectPrefix(t, callSQL(traced, handler, 0, "a"), "failed: "+middleware.ErrDryRun.Error())
	expectPrefix(t, fmt.Sprintf("%s %s", trace.RequestLines[1], trace.RequestBody), statement+` ["a"]`)
	d.expectRowCount(d.formatOtherSessions(), 0)

	trace.DryRun = false
	for i, ctx := range []context.Context{traced, t.Context(), traced} {
		expectPrefix(t, callSQL(ctx, handler, 0, "a"), fmt.Sprintf(`[{"id":%d}]`, i+1))
	}
	output, err := exec.CommandContext(t.Context(), e2e.BuildCommand(t, "processor2"), "try",
		"--sql", d.url, "--sql-statement", statement, "--sql-params", "[.value]", "--sql-inbox", "inbox", "a").CombinedOutput()
	if err != nil || !strings.Contains(string(output), `[{"id":4}]`) || strings.Contains(string(output), databasePassword) {
		t.Errorf("try returned %v and printed:\n%s\nexpected id 4, and no password", err, output)
	}
	d.expectRowCount("inbox", 1)
}
