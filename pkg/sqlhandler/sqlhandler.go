// Package sqlhandler runs an SQL statement or a stored procedure for each record, on PostgreSQL,
// MySQL or MariaDB.
package sqlhandler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/adapter/database"
	"github.com/weirbridge/weir/internal/adapter/expr"
	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/worker"
)

// DefaultInboxRetention is the default of Config.InboxRetention.
const DefaultInboxRetention = 30 * 24 * time.Hour

// Config configures New. URL and Statement are required.
type Config struct {
	// URL is postgres://USER:PASSWORD@HOST:PORT/DATABASE, or the same with mysql:// or mariadb://.
	URL string
	// PasswordFile replaces URL's password. It is read for each new connection.
	PasswordFile string
	// Statement is one SQL statement, with the server's placeholders: $1 or ?.
	Statement string
	// Params is a jq expression that returns the array of the placeholders' values.
	Params string
	// States overrides the outcome of an SQLSTATE, a two-character SQLSTATE class, or a MySQL error number.
	States map[string]legacy.Outcome
	// Inbox names a table that stores each record's idempotency key and result in the statement's
	// transaction, so that its effect happens once. It is created if it is missing.
	Inbox string
	// InboxRetention is the age at which Inbox's rows are deleted. A later redelivery repeats the effect.
	InboxRetention time.Duration
	// MaxReply bounds a result's bytes. The default is legacy.DefaultMaxReply.
	MaxReply int
}

type handler struct {
	config     Config
	parameters *expr.Expression // parameters is nil without Config.Params.
	pool       pool
	inbox      *inbox // inbox is nil without Config.Inbox.
}

// New returns a handler whose result is the statement's rows, as a JSON array of objects. A statement
// with no result set has no result. It connects on demand, once for each concurrent call.
func New(config Config) (legacy.Handler, error) {
	db, err := database.Open("--sql", config.URL, config.PasswordFile)
	if err != nil {
		return nil, err
	}
	if err := config.validate(); err != nil {
		return nil, err
	}
	config.MaxReply = cmp.Or(config.MaxReply, legacy.DefaultMaxReply)
	h := &handler{config: config}
	h.pool = pool{database: db, initialize: h.initializeConn}
	if h.parameters, err = compileParameters(config.Params); err != nil {
		return nil, err
	}
	if config.Inbox != "" {
		if h.inbox, err = newInbox(db.Dialect, config.Inbox, cmp.Or(config.InboxRetention, DefaultInboxRetention)); err != nil {
			return nil, err
		}
	}
	return h, nil
}

var codePattern = regexp.MustCompile(`^([0-9A-Z]{2}|[0-9A-Z]{5}|\d{4})$`)

func (c Config) validate() error {
	switch {
	case strings.TrimSpace(c.Statement) == "":
		return usage.Errorf("--sql needs --sql-statement")
	case c.InboxRetention != 0 && c.Inbox == "":
		return usage.Errorf("--sql-inbox-retention needs --sql-inbox")
	case c.InboxRetention != 0 && c.InboxRetention < time.Second:
		return usage.Errorf("--sql-inbox-retention must be at least 1s")
	case c.MaxReply < 0:
		return usage.Errorf("--max-reply must not be negative")
	}
	for code, outcome := range c.States {
		if !codePattern.MatchString(code) {
			return usage.Errorf("--sql-state: %q is not an SQLSTATE such as 23505, a class such as 23, or a MySQL error number such as 1062", code)
		}
		switch outcome {
		case legacy.Done, legacy.Rejected, legacy.Unavailable, legacy.Failed:
		default:
			return usage.Errorf("--sql-state: %s has the unknown outcome %q; choose done, rejected, unavailable or failed", code, outcome)
		}
	}
	return nil
}

func (h *handler) initializeConn(ctx context.Context, conn *database.Conn) error {
	if h.inbox != nil {
		if err := h.inbox.initializeConn(ctx, conn); err != nil {
			return fmt.Errorf("cannot use --sql-inbox: %w", err)
		}
	}
	if err := conn.Prepare(ctx, h.config.Statement); err != nil {
		return fmt.Errorf("cannot prepare --sql-statement: %w", err)
	}
	// PostgreSQL sends bytes in hexadecimal, and the drivers read ahead.
	conn.MaxRowBytes = 2*h.config.MaxReply + 1<<20
	return nil
}

func (h *handler) Handle(ctx context.Context, record worker.Record) ([]worker.Result, error) {
	parameters, err := evaluateParameters(h.parameters, record)
	if err != nil {
		return nil, worker.Reject(err)
	}
	exchange := middleware.GetExchange(ctx)
	if exchange.IsTraced() {
		if err := exchange.TraceRequest(formatParameters(parameters), h.pool.database.Name, h.config.Statement); err != nil {
			return nil, err
		}
	}
	conn, err := h.pool.acquire(ctx)
	if err != nil {
		return nil, worker.Unavailable(err)
	}
	defer h.pool.release(conn)

	rows := &rowEncoder{maxBytes: h.config.MaxReply}
	statement := database.Statement{IsPrepared: true, Parameters: parameters, OnResultSet: rows.beginResultSet, OnRow: rows.appendRow}
	var result []byte
	if h.inbox != nil {
		// Only a stage's idempotency keys have a colon.
		isTrial := exchange.IsTraced() || !strings.Contains(record.IdempotencyKey(), ":")
		result, err = h.inbox.runOnce(ctx, conn, record.IdempotencyKey(), isTrial, statement, rows)
	} else if err = conn.Run(ctx, statement); err == nil {
		result = rows.finish()
	} else if cause, ok := errors.AsType[*database.Error](err); !ok || cause.IsInterrupted {
		err = worker.OutcomeUnknown(err)
	}
	if err != nil {
		if err = h.classifyError(conn, err); err != nil {
			return nil, err
		}
	}
	exchange.SetReply(result)
	if result == nil {
		return nil, nil
	}
	return []worker.Result{{Value: result}}, nil
}

var outcomes = map[database.Class]legacy.Outcome{
	database.Failed: legacy.Failed, database.Rejected: legacy.Rejected, database.Unavailable: legacy.Unavailable,
}

// classifyError applies Config.States and the default classes. It returns nil for legacy.Done.
func (h *handler) classifyError(conn *database.Conn, err error) error {
	cause, isDatabaseError := errors.AsType[*database.Error](err)
	switch {
	case errors.Is(err, database.ErrRowTooLong):
		tooLong := fmt.Errorf("the reply is longer than %d bytes; raise --max-reply if that is expected", h.config.MaxReply)
		if errors.Is(err, worker.ErrOutcomeUnknown) {
			return worker.OutcomeUnknown(tooLong)
		}
		return tooLong
	case !isDatabaseError || errors.Is(err, worker.ErrUnavailable):
		return err
	case cause.State == "0A000" || cause.State == "26000": // A schema change invalidated the prepared statement.
		conn.Close()
	}
	outcome := outcomes[cause.Class]
	for _, code := range cause.ListCodes() {
		if override, ok := h.config.States[code]; ok && !cause.IsInterrupted {
			outcome = override
			break
		}
	}
	switch outcome {
	case legacy.Done:
		return nil
	case legacy.Rejected:
		return worker.Reject(err)
	case legacy.Unavailable:
		return worker.Unavailable(err)
	default:
		return err
	}
}

// StoresReplies tells pkg/mapping whether a retry gets the first call's reply.
func (h *handler) StoresReplies() bool { return h.inbox != nil }

func (h *handler) Close() error {
	h.pool.close()
	return nil
}
