package sqlhandler

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirbridge/weir/internal/adapter/database"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/worker"
)

const (
	// idleTransactionSeconds is how long a frozen worker keeps its transaction's locks.
	idleTransactionSeconds = 10
	// A call prunes up to pruneBatchSize rows after callsPerPrune calls or pruneInterval, so that
	// rows are deleted faster than they are inserted.
	pruneBatchSize, callsPerPrune = 500, 250
	pruneInterval                 = 10 * time.Second
)

// An inbox runs a statement in the transaction that inserts its idempotency key. A concurrent
// duplicate waits on the primary key, and then reads the stored result.
type inbox struct {
	dialect                                    database.Dialect
	table                                      string
	insertSQL, updateSQL, selectSQL, deleteSQL string
	selectExpiredSQL                           string

	setupMu    sync.Mutex
	isVerified bool // isVerified is guarded by setupMu.

	callCount     atomic.Int64
	lastPruneTime atomic.Int64 // lastPruneTime is in nanoseconds since the Unix epoch.
	isPruning     atomic.Bool
	// wroteNonTransactional stops all later calls.
	wroteNonTransactional atomic.Bool
}

var errNonTransactional = errors.New("--sql-statement changed a non-transactional table, so --sql-inbox cannot prevent a repeated effect: " +
	"use only InnoDB tables, and on MariaDB no CREATE TEMPORARY TABLE; then restart the worker")

func newInbox(dialect database.Dialect, name string, retention time.Duration) (*inbox, error) {
	table, err := dialect.QuoteName(name)
	if err != nil {
		return nil, usage.Errorf("--sql-inbox: %v", err)
	}
	where, seconds := " WHERE idempotency_key = ", int64(retention.Seconds())
	return &inbox{
		dialect: dialect, table: table,
		insertSQL: "INSERT INTO " + table + " (idempotency_key, created_at) VALUES " + dialect.Choose("($1, now())", "(?, UTC_TIMESTAMP())"),
		updateSQL: "UPDATE " + table + " SET result = " + dialect.Choose("$1"+where+"$2", "?"+where+"?"),
		selectSQL: "SELECT result FROM " + table + where + dialect.Choose("$1", "?"),
		deleteSQL: "DELETE FROM " + table + where + dialect.Choose("$1", "?"),
		selectExpiredSQL: fmt.Sprintf("SELECT idempotency_key FROM %s WHERE created_at < %s - INTERVAL '%d' SECOND ORDER BY created_at LIMIT %d",
			table, dialect.Choose("now()", "UTC_TIMESTAMP()"), seconds, pruneBatchSize),
	}, nil
}

func (b *inbox) initializeConn(ctx context.Context, conn *database.Conn) error {
	// Only MariaDB runs the text of a /*M! comment. MySQL has no such setting.
	if err := conn.Exec(ctx, fmt.Sprintf(b.dialect.Choose("SET idle_in_transaction_session_timeout = '%ds'",
		"SET autocommit = 1 /*M!, idle_transaction_timeout = %d */"), idleTransactionSeconds)); err != nil {
		return err
	}
	b.setupMu.Lock()
	defer b.setupMu.Unlock()
	err := conn.CheckTransactional(ctx, b.table)
	if errors.Is(err, database.ErrNoTable) {
		// Another worker may create the table first.
		if err = b.createTable(ctx, conn); err != nil && conn.CheckTransactional(ctx, b.table) == nil {
			err = nil
		}
	}
	if err == nil && !b.isVerified {
		err = b.verifyTable(ctx, conn)
		b.isVerified = err == nil
	}
	return err
}

func (b *inbox) createTable(ctx context.Context, conn *database.Conn) error {
	if b.dialect == database.MySQL {
		return conn.Exec(ctx, "CREATE TABLE "+b.table+" (idempotency_key VARBINARY(3072) PRIMARY KEY, result LONGBLOB, "+
			"created_at DATETIME NOT NULL, INDEX (created_at)) ENGINE = InnoDB ROW_FORMAT = DYNAMIC")
	}
	return conn.Exec(ctx, "CREATE TABLE "+b.table+` (idempotency_key text COLLATE "C" PRIMARY KEY, result bytea, created_at timestamptz NOT NULL)`,
		"CREATE INDEX ON "+b.table+" (created_at)")
}

// verifyTable runs each statement once, to check the columns, the privileges and the primary key.
func (b *inbox) verifyTable(ctx context.Context, conn *database.Conn) error {
	key := []any{"probe-" + rand.Text()}
	insert := database.Statement{SQL: b.insertSQL, Parameters: key}
	err := conn.Run(ctx, database.Statement{SQL: "BEGIN"}, database.Statement{SQL: b.selectSQL, Parameters: key}, insert,
		database.Statement{SQL: b.updateSQL, Parameters: []any{[]byte("[]"), key[0]}}, database.Statement{SQL: b.deleteSQL, Parameters: key}, insert, insert)
	if cause, ok := errors.AsType[*database.Error](err); ok && cause.IsDuplicateKey() {
		return conn.Exec(ctx, "ROLLBACK")
	}
	if err == nil {
		err = fmt.Errorf("table %s has no primary key on idempotency_key", b.table)
	}
	return err
}

// A transaction holds the SQL that delimits one call.
type transaction struct{ begin, commit, rollback string }

// newTransaction uses XA on MySQL, where the server then refuses a procedure's COMMIT, START
// TRANSACTION or DDL, as PostgreSQL does in any transaction block.
func (b *inbox) newTransaction() transaction {
	if b.dialect == database.PostgreSQL {
		return transaction{"BEGIN", "COMMIT", "ROLLBACK"}
	}
	id := "'weir-" + rand.Text() + "'"
	return transaction{"XA START " + id, "XA END " + id + "; XA COMMIT " + id + " ONE PHASE", "XA END " + id + "; XA ROLLBACK " + id}
}

// runOnce returns key's stored result, or runs statement and stores the result of rows. A trial
// uses a random key, and leaves no row.
func (b *inbox) runOnce(ctx context.Context, conn *database.Conn, key string, isTrial bool, statement database.Statement, rows *rowEncoder) ([]byte, error) {
	if b.wroteNonTransactional.Load() {
		return nil, worker.Unavailable(errNonTransactional)
	}
	if isTrial {
		key = "try-" + rand.Text()
	} else {
		b.pruneIfDue(ctx, conn)
	}
	tx := b.newTransaction()
	const statementIndex = 2
	err := conn.Run(ctx, database.Statement{SQL: tx.begin}, database.Statement{SQL: b.insertSQL, Parameters: []any{key}}, statement)
	if err == nil && !conn.IsInTransaction() {
		return nil, worker.OutcomeUnknown(errors.New("--sql-statement ended the transaction of --sql-inbox"))
	}
	if err == nil {
		return b.commit(ctx, conn, tx, key, isTrial, rows.finish())
	}
	if b.endTransaction(ctx, conn, tx.rollback) != nil {
		conn.Close()
	}
	cause, isDatabaseError := errors.AsType[*database.Error](err)
	switch {
	case b.wroteNonTransactional.Load():
		return nil, worker.OutcomeUnknown(worker.Unavailable(errNonTransactional))
	case !isDatabaseError || cause.IsInterrupted:
		return nil, err
	case cause.StatementIndex < statementIndex && cause.IsDuplicateKey():
		return b.readResult(ctx, conn, key)
	case cause.StatementIndex < statementIndex:
		return nil, newInboxError(err)
	case cause.State == "2D000" || cause.State == "XAE07":
		return nil, fmt.Errorf("--sql-statement must not commit or roll back with --sql-inbox: %w", err)
	}
	return nil, err
}

// newInboxError is for an error of the inbox's own statements, which is never the record's fault.
func newInboxError(err error) error {
	return worker.Unavailable(fmt.Errorf("cannot use --sql-inbox: %w", err))
}

func (b *inbox) commit(ctx context.Context, conn *database.Conn, tx transaction, key string, isTrial bool, result []byte) ([]byte, error) {
	var statements []database.Statement
	if isTrial {
		statements = append(statements, database.Statement{SQL: b.deleteSQL, Parameters: []any{key}})
	} else if result != nil {
		statements = append(statements, database.Statement{SQL: b.updateSQL, Parameters: []any{result, key}})
	}
	err := b.endTransaction(ctx, conn, tx.commit, statements...)
	cause, _ := errors.AsType[*database.Error](err)
	switch {
	case err == nil && b.wroteNonTransactional.Load():
		return nil, worker.OutcomeUnknown(worker.Unavailable(errNonTransactional))
	case err == nil:
		return result, nil
	case cause == nil || cause.IsInterrupted:
		return nil, worker.OutcomeUnknown(err)
	}
	conn.Close()
	if cause.StatementIndex < len(statements) && cause.State != "" {
		return nil, newInboxError(err)
	}
	return nil, err // a deferred constraint, or a serialization failure
}

// endTransaction runs statements and then endSQL. On MySQL it first rolls back to a new savepoint,
// which changes nothing, but warns if the transaction has changed a non-transactional table.
func (b *inbox) endTransaction(ctx context.Context, conn *database.Conn, endSQL string, statements ...database.Statement) error {
	end := database.Statement{SQL: endSQL}
	if b.dialect == database.MySQL {
		end.SQL = "SAVEPOINT weir; ROLLBACK TO weir; SHOW WARNINGS; " + endSQL
		end.OnRow = func(warning [][]byte) error {
			if string(warning[1]) == "1196" {
				b.wroteNonTransactional.Store(true)
			}
			return nil
		}
	}
	return conn.Run(ctx, append(slices.Clip(statements), end)...)
}

func (b *inbox) readResult(ctx context.Context, conn *database.Conn, key string) (result []byte, _ error) {
	isFound := false
	err := conn.Run(ctx, database.Statement{SQL: b.selectSQL, Parameters: []any{key}, OnRow: func(values [][]byte) error {
		result, isFound = bytes.Clone(values[0]), true
		return nil
	}})
	if err == nil && !isFound {
		err = errors.New("the record's row was deleted during the call")
	}
	if err != nil {
		return nil, worker.OutcomeUnknown(newInboxError(err))
	}
	return result, nil
}

// pruneIfDue uses the call's connection, so that pruning needs none of its own. It ignores errors:
// verifyTable has checked the privileges, and a later call deletes the same rows.
func (b *inbox) pruneIfDue(ctx context.Context, conn *database.Conn) {
	isDue := b.callCount.Add(1)%callsPerPrune == 0 || time.Since(time.Unix(0, b.lastPruneTime.Load())) > pruneInterval
	if !isDue || !b.isPruning.CompareAndSwap(false, true) {
		return
	}
	defer b.isPruning.Store(false)
	b.lastPruneTime.Store(time.Now().UnixNano())
	keys, err := conn.QueryStrings(ctx, b.selectExpiredSQL)
	if err == nil && len(keys) > 0 {
		err = conn.RunForEach(ctx, b.deleteSQL, keys)
	}
	if err == nil && len(keys) == pruneBatchSize {
		b.lastPruneTime.Store(0)
	}
}
