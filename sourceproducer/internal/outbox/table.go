package outbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/adapter/database"
)

const (
	// IDHeader is the record header that holds the row's id.
	IDHeader = "weir-outbox-id"
	// maxBatchBytes ends a batch, after the row that reaches it.
	maxBatchBytes = 16 << 20
	// sessionTimeoutSeconds is how long the server keeps the session, and so the lock, of a silent relay.
	sessionTimeoutSeconds = 10
)

// A table is one database session's access to the outbox.
type table struct {
	conn *database.Conn
	// name is quoted, and unsentCondition selects the rows that are still to be relayed.
	name, unsentCondition string
	// finishSQL deletes or marks the rows of the condition that is appended to it.
	finishSQL string
	// identity is the same for every spelling of the URL and of name.
	identity string
	columns  string
}

// A row is a record, or the reason why a row cannot be one.
type row struct {
	id     int64
	record *kgo.Record
	err    error
}

// initialize configures the session, and checks the table and the privileges before any row is sent.
func (t *table) initialize(ctx context.Context) error {
	dialect := t.conn.Dialect
	settings := []string{"SET idle_session_timeout = %d000", "SET idle_in_transaction_session_timeout = %d000", "SET tcp_user_timeout = %d000"}
	if dialect == database.MySQL {
		settings = []string{"SET wait_timeout = %d", "SET net_write_timeout = %d"}
	}
	for i, setting := range settings {
		settings[i] = fmt.Sprintf(setting, sessionTimeoutSeconds)
	}
	settings = append(settings, dialect.Choose("SET default_transaction_isolation = 'read committed'", "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
	if err := t.conn.Exec(ctx, settings...); err != nil {
		return err
	}
	if err := t.conn.CheckTransactional(ctx, t.name); err != nil {
		return err
	}
	var columnNames, identity []string
	identitySQL := dialect.Choose(
		"SELECT concat_ws('.', current_database(), relnamespace::regnamespace, relname) FROM pg_class WHERE oid = $1::regclass",
		"SELECT IF(LOCATE('.', n), n, CONCAT(DATABASE(), '.', n)) FROM (SELECT REPLACE(?, '`', '') AS n) AS t")
	err := t.conn.Run(ctx, database.CollectStrings(&identity, identitySQL, t.name), database.Statement{
		SQL: "SELECT * FROM " + t.name + " WHERE 1 = 0", OnRow: func([][]byte) error { return nil },
		OnResultSet: func(columns []database.Column) {
			for _, column := range columns {
				columnNames = append(columnNames, strings.ToLower(column.Name))
			}
		},
	}, database.Statement{SQL: t.finishSQL + "1 = 0"})
	if err != nil {
		return err
	}
	for _, name := range []string{"id", "key", "value"} {
		if !slices.Contains(columnNames, name) {
			return fmt.Errorf("table %s has no column %s; it needs id, key and value", t.name, name)
		}
	}
	t.identity, t.columns = identity[0], dialect.Choose("id, key, value, ", "id, `key`, `value`, ")
	if slices.Contains(columnNames, "headers") {
		t.columns += "headers"
	} else {
		t.columns += "NULL"
	}
	return nil
}

// tryLock acquires the table's advisory lock, which lasts until the session ends.
func (t *table) tryLock(ctx context.Context) (bool, error) {
	result, err := t.conn.QueryStrings(ctx, t.conn.Dialect.Choose("SELECT pg_try_advisory_lock(hashtextextended($1, 0))::int", "SELECT GET_LOCK(MD5(?), 0)"),
		"weir-outbox:"+t.identity)
	return slices.Equal(result, []string{"1"}), err
}

// readMaxID returns the highest id of the committed, unsent rows.
func (t *table) readMaxID(ctx context.Context) (maxID int64, isFound bool, err error) {
	result, err := t.conn.QueryStrings(ctx, "SELECT MAX(id) FROM "+t.name+" WHERE "+t.unsentCondition)
	if err != nil || result[0] == "" {
		return 0, false, err
	}
	maxID, err = t.parseID(result[0])
	return maxID, err == nil, err
}

func (t *table) parseID(text string) (int64, error) {
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("table %s has the id %q, which is not a 64-bit integer", t.name, text)
	}
	return id, nil
}

// listOpenWriters describes the open transactions that may have inserted an id below maxID. Call
// it after readMaxID with nil, and then with its last result, until that is empty.
func (t *table) listOpenWriters(ctx context.Context, maxID int64, previous []string) ([]string, error) {
	if t.conn.Dialect == database.PostgreSQL {
		// INSERT takes this lock before it draws an id, and holds it until its commit is visible.
		writers, err := t.conn.QueryStrings(ctx, `SELECT concat('pid ', pid, ', transaction ', virtualtransaction) FROM pg_locks
			WHERE relation = $1::regclass AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
			AND mode = 'RowExclusiveLock' AND granted`, t.name)
		return slices.DeleteFunc(writers, func(writer string) bool { return previous != nil && !slices.Contains(previous, writer) }), err
	}
	// InnoDB shows uncommitted rows to a dirty read. A sum is compared too, since an uncommitted
	// delete would cancel an uncommitted insert in the count.
	var summaries []string
	summarize := database.CollectStrings(&summaries,
		fmt.Sprintf("SELECT CONCAT_WS(' ', COUNT(*), SUM(id)) FROM %s WHERE %s AND id <= %d", t.name, t.unsentCondition, maxID))
	err := t.conn.Run(ctx, database.Statement{SQL: "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; BEGIN"}, summarize, database.Statement{SQL: "COMMIT"}, summarize)
	if err != nil || summaries[0] == summaries[1] {
		return nil, err
	}
	return []string{fmt.Sprint("the writer of an uncommitted row with an id below ", maxID)}, nil
}

// readRows returns up to limit unsent rows with ids up to maxID, in id order. It has no lower
// bound, so a row is found however late it commits.
func (t *table) readRows(ctx context.Context, maxID int64, limit int) (rows []row, _ error) {
	byteCount := 0
	err := t.conn.Run(ctx, database.Statement{
		SQL: fmt.Sprintf("SELECT %s FROM %s WHERE %s AND id <= %d ORDER BY id LIMIT %d", t.columns, t.name, t.unsentCondition, maxID, limit),
		OnRow: func(values [][]byte) error {
			if byteCount >= maxBatchBytes {
				return nil
			}
			byteCount += len(values[1]) + len(values[2]) + len(values[3])
			id, err := t.parseID(string(values[0]))
			rows = append(rows, newRow(id, values[1], values[2], values[3]))
			return err
		},
	})
	return rows, err
}

func newRow(id int64, key, value, headersJSON []byte) row {
	// The partitioner uses Partition only for a NULL key.
	record := &kgo.Record{Key: bytes.Clone(key), Value: bytes.Clone(value), Partition: int32(id & math.MaxInt32)}
	var headers map[string]json.RawMessage
	if len(headersJSON) > 0 && json.Unmarshal(headersJSON, &headers) != nil {
		return row{id: id, err: errors.New("its headers are not a JSON object")}
	}
	delete(headers, IDHeader)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		header := kgo.RecordHeader{Key: name}
		var text *string
		if json.Unmarshal(headers[name], &text) != nil {
			header.Value = headers[name]
		} else if text != nil {
			header.Value = append([]byte{}, *text...)
		}
		record.Headers = append(record.Headers, header)
	}
	record.Headers = append(record.Headers, kgo.RecordHeader{Key: IDHeader, Value: strconv.AppendInt(nil, id, 10)})
	return row{id: id, record: record}
}

// finishRows deletes or marks exactly these rows. A range would include rows that committed later.
func (t *table) finishRows(ctx context.Context, rows []row) error {
	ids := make([]string, len(rows))
	for i, row := range rows {
		ids[i] = strconv.FormatInt(row.id, 10)
	}
	return t.conn.RunForEach(ctx, t.finishSQL+t.conn.Dialect.Choose("id = $1", "id = CAST(? AS SIGNED)"), ids)
}
