package database

import (
	"errors"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
)

// A Class says what caused an error.
type Class int

// The classes.
const (
	Failed      Class = iota // Failed means that the cause is unknown.
	Rejected                 // Rejected means that the data is invalid.
	Unavailable              // Unavailable means that the server's state is the cause.
)

// An Error is an error of the server or of the connection. It does not wrap the driver's error,
// which may hold the password.
type Error struct {
	Class Class
	// State is the SQLSTATE, and Number is MySQL's error number. They are empty if the server sent none.
	State, Number string
	// Message has any text that may quote data after the first ": ".
	Message string
	// StatementIndex identifies the failed statement of Conn.Run. On MySQL, consecutive statements
	// with no OnRow all have the index of the first.
	StatementIndex int
	// IsInterrupted reports that the connection broke or was canceled after the statements were
	// sent, so they may have taken effect.
	IsInterrupted bool
}

func (e *Error) Error() string { return e.Message }

// IsDuplicateKey reports whether e is a violation of a unique constraint.
func (e *Error) IsDuplicateKey() bool { return e.State == "23505" || e.Number == "1062" }

// ListCodes returns the codes that match e, most specific first: the error number, the SQLSTATE
// and its two-character class.
func (e *Error) ListCodes() []string {
	if len(e.State) != 5 {
		return []string{e.Number}
	}
	return []string{e.Number, e.State, e.State[:2]}
}

// classes maps the codes of ListCodes to classes. Any other error is Failed.
var classes = map[string]Class{
	"22":    Rejected, // data exception
	"23":    Rejected, // integrity constraint violation
	"44":    Rejected, // WITH CHECK OPTION violation
	"45":    Rejected, // SIGNAL
	"P0001": Rejected, // RAISE EXCEPTION
	"1265":  Rejected, // data truncated
	"1366":  Rejected, // incorrect value
	"3819":  Rejected, // CHECK constraint

	"08":    Unavailable, // connection exception
	"08P01": Failed,      // protocol violation
	"1153":  Failed,      // packet too large
	"28":    Unavailable, // invalid authorization
	"40":    Unavailable, // deadlock or serialization failure
	"53":    Unavailable, // insufficient resources
	"57":    Unavailable, // shutdown
	"57014": Failed,      // statement timeout
	"58":    Unavailable, // I/O error
	"25006": Unavailable, // read-only server
	"55P03": Unavailable, // lock timeout
	"1021":  Unavailable, // disk full
	"1114":  Unavailable, // table full
	"1205":  Unavailable, // lock timeout
	"1226":  Unavailable, // user resource limit
	"1290":  Unavailable, // read-only server
	"1614":  Unavailable, // deadlock in an XA transaction
	"1836":  Unavailable, // read-only mode
	"1927":  Unavailable, // connection killed
}

// convertError converts a driver's error, and masks the password in it.
func (c *Conn) convertError(err error) *Error {
	converted := &Error{Message: strings.Join(strings.Fields(c.redact(err.Error())), " ")}
	if cause, ok := errors.AsType[*pgconn.PgError](err); ok {
		converted.State = cause.Code
		converted.Message = "SQLSTATE " + cause.Code + ": " + c.redact(strings.TrimSuffix(cause.Message+"; "+cause.Detail, "; "))
	} else if cause, ok := errors.AsType[*mysql.MySQLError](err); ok {
		converted.State, converted.Number = strings.Trim(string(cause.SQLState[:]), "\x00"), strconv.Itoa(int(cause.Number))
		converted.Message = "SQLSTATE " + converted.State + ", error " + converted.Number + ": " + c.redact(cause.Message)
	}
	for _, code := range converted.ListCodes() {
		if class, ok := classes[code]; ok {
			converted.Class = class
			break
		}
	}
	return converted
}

func (c *Conn) redact(message string) string {
	if c.password == "" {
		return message
	}
	return strings.ReplaceAll(message, c.password, "***")
}
