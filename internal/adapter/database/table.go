package database

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// ErrNoTable is wrapped by CheckTransactional's error for a missing table.
var ErrNoTable = errors.New("does not exist, or the user has no privilege on it")

// CheckTransactional returns an error unless the table's changes are rolled back with their
// transaction and survive a crash. quotedName is from Dialect.QuoteName.
func (c *Conn) CheckTransactional(ctx context.Context, quotedName string) error {
	sql := "SELECT CASE relpersistence WHEN 'p' THEN '' ELSE 'UNLOGGED' END FROM pg_class WHERE oid = to_regclass($1)"
	parameters := []any{quotedName}
	if c.Dialect == MySQL {
		sql = `SELECT IF(e.transactions = 'YES', '', COALESCE(t.engine, t.table_type)) FROM information_schema.tables t
			LEFT JOIN information_schema.engines e ON e.engine = t.engine WHERE t.table_schema = COALESCE(?, DATABASE()) AND t.table_name = ?`
		name := strings.ReplaceAll(quotedName, "`", "")
		if schema, table, isQualified := strings.Cut(name, "."); isQualified {
			parameters = []any{schema, table}
		} else {
			parameters = []any{nil, name}
		}
	}
	kinds, err := c.QueryStrings(ctx, sql, parameters...)
	switch {
	case err != nil:
		return err
	case len(kinds) == 0:
		return fmt.Errorf("table %s %w", quotedName, ErrNoTable)
	case kinds[0] != "":
		return fmt.Errorf("table %s is %s, and must be %s", quotedName, kinds[0], c.Dialect.Choose("LOGGED", "InnoDB"))
	}
	return nil
}

// RunForEach runs sql, which has one placeholder, for each key, in one transaction and one round
// trip. With an IN list, MySQL may scan the table, and wait for the locks of other rows.
func (c *Conn) RunForEach(ctx context.Context, sql string, keys []string) error {
	statements := []Statement{{SQL: "BEGIN"}}
	for _, key := range keys {
		statements = append(statements, Statement{SQL: sql, Parameters: []any{key}})
	}
	err := c.Run(ctx, append(statements, Statement{SQL: "COMMIT"})...)
	if err != nil && c.Exec(ctx, "ROLLBACK") != nil {
		c.Close()
	}
	return err
}
