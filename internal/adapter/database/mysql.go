package database

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-sql-driver/mysql"

	"github.com/weirbridge/weir/internal/tlsauth"
)

// configureMySQL also returns the password from MYSQL_PWD.
func configureMySQL(address *url.URL, query url.Values) (connectFunc, string, error) {
	if address.Hostname() == "" {
		return nil, "", errors.New("the URL has no host")
	}
	if query.Has("charset") || query.Has("collation") {
		return nil, "", errors.New("remove charset and collation from the URL; the connection uses utf8mb4, and the server converts")
	}
	caFile := query.Get("sslrootcert")
	query.Del("sslrootcert")
	query.Set("tls", cmp.Or(query.Get("tls"), "preferred"))
	query.Set("tinyInt1IsBool", "false")
	hostPort := net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), "3306"))
	config, err := mysql.ParseDSN("tcp(" + hostPort + ")/?" + query.Encode())
	if err != nil {
		return nil, "", err
	}
	if caFile != "" {
		pem, err := tlsauth.ReadText(caFile)
		config.TLS, config.AllowFallbackToPlaintext = &tls.Config{ServerName: address.Hostname(), RootCAs: x509.NewCertPool()}, false
		if err != nil || !config.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return nil, "", fmt.Errorf("sslrootcert %s: %w", caFile, cmp.Or(err, errors.New("no PEM certificate")))
		}
	}
	config.User, config.DBName = address.User.Username(), strings.TrimPrefix(address.Path, "/")
	config.MultiStatements, config.InterpolateParams, config.ParseTime, config.Logger = true, true, false, &mysql.NopLogger{}
	config.MaxAllowedPacket = 0 // Read the limit from the server.
	return func(ctx context.Context, password string, dial dialFunc) (session, error) {
		s := &mysqlSession{config: config.Clone()}
		s.config.Passwd, s.config.DialFunc = password, dial
		return s, s.connect(ctx)
	}, os.Getenv("MYSQL_PWD"), nil
}

type mysqlConn interface {
	driver.Conn
	driver.QueryerContext
	driver.ExecerContext
	driver.Validator
}

type mysqlSession struct {
	config       *mysql.Config
	conn         mysqlConn
	connectionID string
	// outVariables are the user variables that the prepared CALL passes as arguments.
	outVariables []string
}

func dialMySQL(ctx context.Context, config *mysql.Config) (mysqlConn, error) {
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	conn, err := connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return conn.(mysqlConn), nil
}

func (s *mysqlSession) connect(ctx context.Context) (err error) {
	if s.conn, err = dialMySQL(ctx, s.config); err != nil {
		return err
	}
	// With the server's autocommit off, a statement would succeed and never commit.
	rows, err := s.conn.QueryContext(ctx, "SET NAMES utf8mb4, autocommit = 1, completion_type = 0; SELECT CONNECTION_ID()", nil)
	if err == nil {
		id := make([]driver.Value, 1)
		err = errors.Join(rows.Next(id), rows.Close())
		s.connectionID = string(formatMySQLValue(id[0]))
	}
	if err != nil {
		s.close()
	}
	return err
}

var (
	callPattern        = regexp.MustCompile(`(?i)^\s*CALL\s`)
	outVariablePattern = regexp.MustCompile(`[(,]\s*@(\w+)`)
)

// prepare uses SQL's PREPARE, whose parameters are user variables. The driver's binary protocol
// would send a decimal as a string, on which the server does floating-point arithmetic.
func (s *mysqlSession) prepare(sql string) error {
	if callPattern.MatchString(sql) {
		for _, match := range outVariablePattern.FindAllStringSubmatch(sql, -1) {
			s.outVariables = append(s.outVariables, match[1])
		}
	}
	_, err := s.run([]Statement{{SQL: "PREPARE " + preparedName + " FROM ?", Parameters: []any{sql}}})
	return err
}

// boundaryColumn names the result set that marks the start of a statement, since the driver does
// not say which statement a result set or an error belongs to.
const boundaryColumn = "weir_statement_index"

func (s *mysqlSession) run(statements []Statement) (int, error) {
	var sqls []string
	var arguments []driver.NamedValue
	for i, statement := range statements {
		if i > 0 && (statement.OnRow != nil || statements[i-1].OnRow != nil) {
			sqls = append(sqls, "SELECT "+strconv.Itoa(i)+" AS "+boundaryColumn)
		}
		if statement.IsPrepared {
			var err error
			if statement.SQL, statement.Parameters, err = s.buildExecute(statement.Parameters); err != nil {
				return i, err
			}
		}
		sqls = append(sqls, statement.SQL)
		for _, parameter := range statement.Parameters {
			arguments = append(arguments, driver.NamedValue{Ordinal: len(arguments) + 1, Value: parameter})
		}
	}
	index := 0
	rows, err := s.conn.QueryContext(context.Background(), strings.Join(sqls, ";"), arguments)
	if errors.Is(err, driver.ErrSkip) || errors.Is(err, mysql.ErrPktTooLarge) {
		return 0, errors.New("the request exceeds the server's max_allowed_packet")
	}
	if err != nil {
		return 0, err
	}
	for err == nil {
		statement := statements[index]
		if names := rows.Columns(); len(names) == 1 && names[0] == boundaryColumn {
			statement = Statement{OnResultSet: func([]Column) {}, OnRow: func(values [][]byte) error {
				index, _ = strconv.Atoi(string(values[0]))
				index = min(max(index, 0), len(statements)-1)
				return nil
			}}
		}
		if err = readMySQLRows(rows, statement); err == nil {
			err = rows.(driver.RowsNextResultSet).NextResultSet()
		}
	}
	if closeErr := rows.Close(); errors.Is(err, io.EOF) {
		err = closeErr
	}
	return index, err
}

// buildExecute returns SQL that assigns the parameters to user variables, executes the prepared
// statement, and selects its outVariables. The driver escapes the returned arguments.
func (s *mysqlSession) buildExecute(parameters []any) (sql string, arguments []any, err error) {
	var assignments, names, outputs []string
	for i, parameter := range parameters {
		literal := "?"
		switch value := parameter.(type) {
		case nil, []byte:
			arguments = append(arguments, value)
		case string:
			if arguments = append(arguments, value); !utf8.ValidString(value) {
				arguments[len(arguments)-1] = []byte(value)
			}
		default:
			text, err := marshalParameter(value)
			if err != nil {
				return "", nil, err
			}
			if text[0] == '{' || text[0] == '[' {
				arguments = append(arguments, string(text))
			} else {
				literal = string(text) // a JSON number, true or false
			}
		}
		names = append(names, "@weir_parameter_"+strconv.Itoa(i))
		assignments = append(assignments, names[i]+"="+literal)
	}
	for _, name := range s.outVariables {
		assignments, outputs = append(assignments, "@"+name+"=NULL"), append(outputs, "@"+name+" AS `"+name+"`")
	}
	joinClause := func(prefix string, items []string, suffix string) string {
		if len(items) == 0 {
			return ""
		}
		return prefix + strings.Join(items, ",") + suffix
	}
	return joinClause("SET ", assignments, ";") + "EXECUTE " + preparedName + joinClause(" USING ", names, "") + joinClause(";SELECT ", outputs, ""), arguments, nil
}

func readMySQLRows(rows driver.Rows, statement Statement) error {
	names := rows.Columns()
	if statement.OnRow == nil || len(names) == 0 {
		return nil
	}
	columns, row, values := make([]Column, len(names)), make([]driver.Value, len(names)), make([][]byte, len(names))
	for i, name := range names {
		columns[i] = Column{Name: name, Type: getMySQLType(rows.(driver.RowsColumnTypeDatabaseTypeName).ColumnTypeDatabaseTypeName(i))}
	}
	statement.OnResultSet(columns)
	for {
		if err := rows.Next(row); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for i, value := range row {
			values[i] = formatMySQLValue(value)
		}
		_ = statement.OnRow(values) // Conn.Run's wrapper stores the error.
	}
}

func getMySQLType(name string) Type {
	switch {
	case strings.HasSuffix(name, "INT"), name == "DECIMAL", name == "FLOAT", name == "DOUBLE", name == "YEAR":
		return Number
	case strings.HasSuffix(name, "BLOB"), strings.HasSuffix(name, "BINARY"), name == "BIT", name == "GEOMETRY", name == "VECTOR":
		return Binary
	case name == "DATETIME", name == "TIMESTAMP":
		return Timestamp
	case name == "JSON":
		return JSON
	}
	return Text
}

func formatMySQLValue(value driver.Value) []byte {
	if bytes, ok := value.([]byte); ok || value == nil {
		return bytes
	}
	return fmt.Append(nil, value)
}

// cancel kills the connection, because the statements after one that KILL QUERY stopped may still run.
func (s *mysqlSession) cancel(ctx context.Context, address net.Addr) {
	config := s.config.Clone()
	// The host name may resolve to another server, where connectionID is another session's.
	config.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return s.config.DialFunc(ctx, address.Network(), address.String())
	}
	if conn, err := dialMySQL(ctx, config); err == nil {
		_, _ = conn.ExecContext(ctx, "KILL "+s.connectionID, nil) // After an error, the socket's deadline ends the call.
		_ = conn.Close()
	}
}

func (s *mysqlSession) isInTransaction() bool { return true }

func (s *mysqlSession) isClosed() bool { return !s.conn.IsValid() }

func (s *mysqlSession) close() { _ = s.conn.Close() }
