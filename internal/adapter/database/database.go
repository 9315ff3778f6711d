// Package database connects to PostgreSQL, MySQL and MariaDB, for the SQL handler and the outbox
// relay. It sends several statements in one round trip, cancels them on the server, and keeps
// the password out of its errors.
package database

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/tlsauth"
)

// A Dialect is a family of servers.
type Dialect int

// The dialects. MySQL includes MariaDB.
const (
	PostgreSQL Dialect = iota
	MySQL
)

// Choose returns the argument for d.
func (d Dialect) Choose(postgres, mysql string) string {
	if d == PostgreSQL {
		return postgres
	}
	return mysql
}

var namePattern = regexp.MustCompile(`^[\pL_][\pL\pN_$]*$`)

// QuoteName quotes a table or column name, which may be qualified. As in SQL, PostgreSQL folds a
// part to lower case unless the part is in double quotes.
func (d Dialect) QuoteName(name string) (string, error) {
	parts, quote := strings.Split(name, "."), d.Choose(`"`, "`")
	for i, part := range parts {
		if len(part) > 2 && strings.HasPrefix(part, quote) && strings.HasSuffix(part, quote) {
			part = part[1 : len(part)-1]
		} else if d == PostgreSQL {
			part = strings.ToLower(part)
		}
		if !namePattern.MatchString(part) || len(parts) > 2 {
			return "", fmt.Errorf("%q is not NAME or SCHEMA.NAME, of letters, digits and underscores", name)
		}
		parts[i] = quote + part + quote
	}
	return strings.Join(parts, "."), nil
}

// A Database holds the settings of connections to one server. It is safe for concurrent use.
type Database struct {
	Dialect Dialect
	// Name is the URL without its password and query.
	Name string

	password, passwordFile string
	connect                connectFunc
}

type connectFunc func(ctx context.Context, password string, dial dialFunc) (session, error)

// Open parses rawURL, the value of flag, and performs no network I/O. passwordFile, unless it is
// empty, is read for each new connection. All errors are usage errors, and none quotes rawURL.
func Open(flag, rawURL, passwordFile string) (*Database, error) {
	d, err := parseURL(strings.TrimSpace(rawURL))
	if err != nil {
		return nil, usage.Errorf("%s: %v", flag, err)
	}
	d.passwordFile = passwordFile
	if _, err := d.readPassword(); err != nil {
		return nil, usage.Errorf("%s-password-file: %v", flag, err)
	}
	return d, nil
}

func parseURL(rawURL string) (*Database, error) {
	parsed, err := url.Parse(rawURL)
	// An unescaped delimiter in the password ends the authority early, which would make the
	// password part of the host or the database name.
	if err != nil || parsed.Opaque != "" || strings.Contains(rawURL, "#") || strings.Contains(parsed.EscapedPath()+parsed.RawQuery, "@") {
		return nil, errors.New("expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, or the same with mysql://; percent-encode @, /, ?, #, % and spaces in each part")
	}
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return nil, errors.New("the URL's query is not NAME=VALUE&NAME=VALUE; percent-encode each value")
	}
	password, _ := parsed.User.Password()
	if query.Has("password") {
		password = query.Get("password")
		query.Del("password")
	}
	if parsed.User != nil {
		parsed.User = url.User(parsed.User.Username())
	}
	parsed.RawQuery = ""
	d := &Database{Name: parsed.String()}
	switch parsed.Scheme {
	case "postgres", "postgresql":
		d.Dialect = PostgreSQL
		d.connect, d.password, err = configurePostgres(parsed, query)
	case "mysql", "mariadb":
		d.Dialect = MySQL
		d.connect, d.password, err = configureMySQL(parsed, query)
	default:
		err = errors.New("the URL must start with postgres://, mysql:// or mariadb://")
	}
	if password != "" {
		d.password = password
	}
	return d, err
}

func (d *Database) readPassword() (string, error) {
	if d.passwordFile == "" {
		return d.password, nil
	}
	text, err := tlsauth.ReadText(d.passwordFile)
	password := strings.TrimRight(string(text), "\r\n")
	if err == nil && password == "" {
		err = fmt.Errorf("%s is empty", d.passwordFile)
	}
	return password, err
}

// Connect opens a connection. Its error is an *Error of class Unavailable.
func (d *Database) Connect(ctx context.Context) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	c := &Conn{Dialect: d.Dialect}
	var err error
	if c.password, err = d.readPassword(); err == nil {
		c.session, err = d.connect(ctx, c.password, c.dial)
	}
	if err != nil {
		converted := c.convertError(err)
		converted.Class, converted.Message = Unavailable, "cannot connect to "+d.Name+": "+converted.Message
		return nil, converted
	}
	c.socket = c.lastDialed.Load()
	return c, nil
}
