package database

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"
)

const (
	connectTimeout = 10 * time.Second
	// cancelTimeout bounds the wait for the server to end a canceled statement.
	cancelTimeout = 2 * time.Second
	// cancelInterval is the time between cancel requests. PostgreSQL ignores one that arrives
	// before its statement.
	cancelInterval = 200 * time.Millisecond
	// closeTimeout bounds the wait for the server to close its side of a connection.
	closeTimeout = time.Second
)

// ErrRowTooLong means that a row exceeded Conn.MaxRowBytes.
var ErrRowTooLong = errors.New("a row is too long")

// A Statement is SQL with its parameters.
type Statement struct {
	// SQL has the dialect's placeholders: $1 or ?.
	SQL string
	// IsPrepared selects the statement of Conn.Prepare in place of SQL. It needs OnRow.
	IsPrepared bool
	// Parameters are nil, strings and byte slices. A prepared statement takes any jq value.
	Parameters []any
	// OnResultSet, if set with OnRow, is called before the rows of each result set.
	OnResultSet func([]Column)
	// OnRow is called with each row's values as text, or as bytes for a Binary column. NULL is nil.
	// The values are valid only during the call. An error cancels Conn.Run, which returns it.
	OnRow func(values [][]byte) error
}

// A session is the part of a Conn that depends on the driver.
type session interface {
	prepare(sql string) error
	// run returns the index of the failed statement with an error.
	run(statements []Statement) (int, error)
	// cancel asks the server at address to stop the running statement. It is concurrent with run.
	cancel(ctx context.Context, address net.Addr)
	isInTransaction() bool
	isClosed() bool
	close()
}

// A Conn is one connection. It is not safe for concurrent use.
type Conn struct {
	Dialect Dialect
	// MaxRowBytes, if positive, bounds the bytes that are read from the network for one row.
	MaxRowBytes int
	// Timeout, if positive, bounds each round trip.
	Timeout time.Duration

	session    session
	password   string
	socket     *socket
	lastDialed atomic.Pointer[socket]
	isClosed   bool
}

// Prepare prepares the connection's one prepared statement.
func (c *Conn) Prepare(ctx context.Context, sql string) error {
	return c.runCancelable(ctx, func(context.CancelCauseFunc) (int, error) { return 0, c.session.prepare(sql) })
}

// Run runs statements in one round trip, and stops at the first error. If ctx ends, it cancels
// the statement on the server and closes c. The error is an *Error, ErrRowTooLong or OnRow's.
func (c *Conn) Run(ctx context.Context, statements ...Statement) error {
	return c.runCancelable(ctx, func(cancel context.CancelCauseFunc) (int, error) {
		var rowErr error
		wrapped := append([]Statement(nil), statements...)
		for i, statement := range statements {
			if statement.OnResultSet == nil {
				wrapped[i].OnResultSet = func([]Column) {}
			}
			if statement.OnRow == nil {
				continue
			}
			// After an error the rows are discarded until the cancel request takes effect.
			wrapped[i].OnRow = func(values [][]byte) error {
				if rowErr == nil {
					c.socket.resetReadLimit(c.MaxRowBytes)
					if rowErr = statement.OnRow(values); rowErr != nil {
						cancel(rowErr)
					}
				}
				return nil
			}
		}
		index, err := c.session.run(wrapped)
		if rowErr != nil {
			return index, callerError{rowErr}
		}
		return index, err
	})
}

// A callerError is an error of Statement.OnRow.
type callerError struct{ error }

// Exec runs statements that have no parameters, and discards their rows.
func (c *Conn) Exec(ctx context.Context, sqls ...string) error {
	statements := make([]Statement, len(sqls))
	for i, sql := range sqls {
		statements[i].SQL = sql
	}
	return c.Run(ctx, statements...)
}

// QueryStrings returns the first column of a query's rows. NULL is "".
func (c *Conn) QueryStrings(ctx context.Context, sql string, parameters ...any) (column []string, err error) {
	err = c.Run(ctx, CollectStrings(&column, sql, parameters...))
	return column, err
}

// CollectStrings returns a statement that appends the first column of its rows to *column.
func CollectStrings(column *[]string, sql string, parameters ...any) Statement {
	return Statement{SQL: sql, Parameters: parameters, OnRow: func(values [][]byte) error {
		*column = append(*column, string(values[0]))
		return nil
	}}
}

func (c *Conn) runCancelable(ctx context.Context, run func(context.CancelCauseFunc) (int, error)) error {
	if c.isClosed {
		return &Error{Class: Unavailable, Message: "the database connection is closed"}
	}
	if err := ctx.Err(); err != nil {
		return &Error{Message: err.Error()}
	}
	if c.Timeout > 0 {
		var cancelTimer context.CancelFunc
		ctx, cancelTimer = context.WithTimeout(ctx, c.Timeout)
		defer cancelTimer()
	}
	runCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	runDone, cancelDone := make(chan struct{}), make(chan struct{})
	stopWatching := context.AfterFunc(runCtx, func() {
		defer close(cancelDone)
		c.cancelUntil(runDone)
	})
	c.socket.resetReadLimit(c.MaxRowBytes)
	index, err := run(cancel)
	close(runDone)
	isCanceled := !stopWatching()
	if isCanceled {
		<-cancelDone
	}
	// A late cancel request could stop the connection's next statement.
	if isCanceled || c.session.isClosed() {
		c.Close()
	}
	// MySQL's SLEEP, and a procedure's error handler, return normally when they are killed.
	if err == nil && isCanceled && c.Dialect == MySQL {
		err = context.Cause(runCtx)
	}
	if err == nil {
		return nil
	}
	if cause, ok := errors.AsType[callerError](err); ok {
		return cause.error
	}
	if c.socket.isOverLimit.Load() {
		return ErrRowTooLong
	}
	converted := c.convertError(err)
	converted.StatementIndex = index
	switch {
	case isCanceled:
		converted = &Error{Message: "canceled the statement: " + context.Cause(runCtx).Error(), StatementIndex: index}
	case c.isClosed && converted.State == "":
		converted.Message = "lost the database connection: " + converted.Message
	case converted.Number == "1053" || converted.Number == "1927": // MySQL is about to close the connection.
		c.Close()
	}
	converted.IsInterrupted = c.isClosed
	return converted
}

// cancelUntil sends cancel requests until runDone is closed, which the socket's deadline ensures.
func (c *Conn) cancelUntil(runDone <-chan struct{}) {
	ctx, cancel := context.WithTimeout(context.Background(), cancelTimeout)
	defer cancel()
	_ = c.socket.SetDeadline(time.Now().Add(cancelTimeout)) // It fails only on a closed socket.
	for {
		c.session.cancel(ctx, c.socket.RemoteAddr())
		select {
		case <-runDone:
			return
		case <-ctx.Done():
			return
		case <-time.After(cancelInterval):
		}
	}
}

// IsInTransaction reports whether a transaction block may be open. It is always true on MySQL,
// whose driver does not expose the status.
func (c *Conn) IsInTransaction() bool { return c.session.isInTransaction() }

// IsClosed reports whether c was closed, by Close or after an error.
func (c *Conn) IsClosed() bool { return c.isClosed }

// Close closes the connection, which rolls back its transaction. It is idempotent.
func (c *Conn) Close() {
	if !c.isClosed {
		c.isClosed = true
		_ = c.socket.SetDeadline(time.Now().Add(closeTimeout))
		c.session.close()
	}
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

func (c *Conn) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	s := &socket{Conn: conn}
	s.resetReadLimit(0)
	c.lastDialed.Store(s)
	return s, nil
}

// A socket bounds what a driver buffers for one row.
type socket struct {
	net.Conn
	remainingBytes atomic.Int64
	isOverLimit    atomic.Bool
}

func (s *socket) resetReadLimit(maxBytes int) {
	if maxBytes <= 0 {
		s.remainingBytes.Store(1 << 62)
	} else {
		s.remainingBytes.Store(int64(maxBytes))
	}
}

func (s *socket) Read(buffer []byte) (int, error) {
	if s.remainingBytes.Load() < 0 {
		s.isOverLimit.Store(true)
		return 0, ErrRowTooLong
	}
	n, err := s.Conn.Read(buffer)
	s.remainingBytes.Add(-int64(n))
	return n, err
}

// Close waits for the server to close its side, so that the server never counts both a
// connection and its replacement.
func (s *socket) Close() error {
	if halfCloser, ok := s.Conn.(interface{ CloseWrite() error }); ok && halfCloser.CloseWrite() == nil {
		_ = s.SetDeadline(time.Now().Add(closeTimeout))
		_, _ = io.Copy(io.Discard, s.Conn)
	}
	return s.Conn.Close()
}
