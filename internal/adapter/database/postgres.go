package database

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// PostgreSQL's type OIDs.
const (
	boolOID, byteaOID, int8OID, int2OID, int4OID, oidOID = 16, 17, 20, 21, 23, 26
	jsonOID, float4OID, float8OID, numericOID, jsonbOID  = 114, 700, 701, 1700, 3802
	timestampOID, timestamptzOID                         = 1114, 1184
)

var postgresTypes = map[uint32]Type{
	boolOID: Boolean, byteaOID: Binary, jsonOID: JSON, jsonbOID: JSON, timestampOID: Timestamp, timestamptzOID: Timestamp,
	int2OID: Number, int4OID: Number, int8OID: Number, oidOID: Number, float4OID: Number, float8OID: Number, numericOID: Number,
}

const preparedName = "weir"

// configurePostgres also returns the password from PGPASSWORD or the password file of libpq.
func configurePostgres(address *url.URL, query url.Values) (connectFunc, string, error) {
	address.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	config, err := pgconn.ParseConfig(address.String())
	if err != nil {
		// The error quotes the URL, which may have sslpassword.
		_, reason, _ := strings.Cut(err.Error(), "`: ")
		return nil, "", errors.New("invalid connection settings: " + reason)
	}
	config.RuntimeParams["client_encoding"] = "UTF8"
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "weir"
	}
	return func(ctx context.Context, password string, dial dialFunc) (session, error) {
		config := config.Copy()
		config.Password, config.DialFunc = password, dial
		config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
			return conn.Exec(ctx, "SET DateStyle = ISO; SET bytea_output = hex; SET extra_float_digits = 3").Close()
		}
		conn, err := pgconn.ConnectConfig(ctx, config)
		return &postgresSession{conn: conn}, err
	}, config.Password, nil
}

type postgresSession struct {
	conn          *pgconn.PgConn
	parameterOIDs []uint32
}

func (s *postgresSession) prepare(sql string) error {
	description, err := s.conn.Prepare(context.Background(), preparedName, sql, nil)
	if err == nil {
		s.parameterOIDs = description.ParamOIDs
	}
	return err
}

func (s *postgresSession) run(statements []Statement) (int, error) {
	var batch pgconn.Batch
	for i, statement := range statements {
		var oids []uint32
		if statement.IsPrepared {
			if oids = s.parameterOIDs; len(oids) != len(statement.Parameters) {
				return i, fmt.Errorf("the statement has %d placeholders, but the parameter count is %d", len(oids), len(statement.Parameters))
			}
		}
		values, formats, err := encodePostgresParameters(statement.Parameters, oids)
		switch {
		case err != nil:
			return i, err
		case statement.IsPrepared:
			batch.ExecPrepared(preparedName, values, formats, nil)
		default:
			batch.ExecParams(statement.SQL, values, nil, formats, nil)
		}
	}
	results := s.conn.ExecBatch(context.Background(), &batch)
	index := 0
	for ; index < len(statements) && results.NextResult(); index++ {
		if err := readPostgresRows(results.ResultReader(), statements[index]); err != nil {
			_ = results.Close() // It returns the same error.
			return index, err
		}
	}
	// A deferred constraint of an implicit transaction fails after the last statement.
	return min(index, len(statements)-1), results.Close()
}

// encodePostgresParameters uses the text format, so that the server converts each value to its
// placeholder's type. Bytes are sent in the binary format, in which a backslash is not an escape.
func encodePostgresParameters(parameters []any, oids []uint32) (values [][]byte, formats []int16, err error) {
	values, formats = make([][]byte, len(parameters)), make([]int16, len(parameters))
	for i, parameter := range parameters {
		var oid uint32
		if oids != nil {
			oid = oids[i]
		}
		bytes, isBytes := parameter.([]byte)
		text, isString := parameter.(string)
		switch {
		case parameter == nil:
		case isBytes:
			values[i] = bytes
		case isString && oid != jsonOID && oid != jsonbOID:
			values[i] = append([]byte{}, text...)
		default:
			if values[i], err = marshalParameter(parameter); err != nil {
				return nil, nil, err
			}
		}
		if isBytes || oid == byteaOID {
			formats[i] = 1
		}
	}
	return values, formats, nil
}

func readPostgresRows(reader *pgconn.ResultReader, statement Statement) error {
	if fields := reader.FieldDescriptions(); statement.OnRow != nil && len(fields) > 0 {
		columns, values := make([]Column, len(fields)), make([][]byte, len(fields))
		for i, field := range fields {
			columns[i] = Column{Name: field.Name, Type: postgresTypes[field.DataTypeOID]}
		}
		statement.OnResultSet(columns)
		for reader.NextRow() {
			for i, value := range reader.Values() {
				if values[i] = value; columns[i].Type == Binary && len(value) >= len(`\x`) {
					var err error
					if values[i], err = hex.AppendDecode([]byte{}, value[len(`\x`):]); err != nil {
						return fmt.Errorf("column %s is not in the format bytea_output=hex", columns[i].Name)
					}
				}
			}
			_ = statement.OnRow(values) // Conn.Run's wrapper stores the error.
		}
	}
	_, err := reader.Close()
	return err
}

func (s *postgresSession) cancel(ctx context.Context, _ net.Addr) {
	_ = s.conn.CancelRequest(ctx) // After an error, the socket's deadline ends the call.
}

func (s *postgresSession) isInTransaction() bool { return s.conn.TxStatus() != 'I' }

func (s *postgresSession) isClosed() bool { return s.conn.IsClosed() }

func (s *postgresSession) close() {
	_ = s.conn.Close(context.Background())
	select {
	case <-s.conn.CleanupDone():
	case <-time.After(closeTimeout): // pgconn's own cleanup of a broken connection takes up to 15 s.
		_ = s.conn.Conn().Close()
	}
}
