package sqlhandler

import (
	"strconv"

	"github.com/weirbridge/weir/internal/adapter/database"
)

// A rowEncoder joins the rows of every result set into one JSON array of objects.
type rowEncoder struct {
	maxBytes int
	buffer   []byte // buffer is nil until there is a result set.
	columns  []database.Column
	prefixes [][]byte // prefixes has each column's quoted name and a colon.
}

// beginResultSet numbers repeated column names, since JSON parsers keep only one of them.
func (e *rowEncoder) beginResultSet(columns []database.Column) {
	if e.buffer == nil {
		e.buffer = []byte{'['}
	}
	e.columns, e.prefixes = columns, make([][]byte, len(columns))
	usedNames := make(map[string]bool, len(columns))
	for i, column := range columns {
		name := column.Name
		for suffix := 2; usedNames[name]; suffix++ {
			name = column.Name + "_" + strconv.Itoa(suffix)
		}
		usedNames[name], e.prefixes[i] = true, append(database.AppendJSONString(nil, name), ':')
	}
}

func (e *rowEncoder) appendRow(values [][]byte) (err error) {
	if len(e.buffer) > 1 {
		e.buffer = append(e.buffer, ',')
	}
	separator := byte('{')
	for i, value := range values {
		if e.buffer, err = e.columns[i].AppendJSON(append(append(e.buffer, separator), e.prefixes[i]...), value); err != nil {
			return err
		}
		separator = ','
	}
	if e.buffer = append(e.buffer, '}'); len(e.buffer)+len("]") > e.maxBytes {
		return database.ErrRowTooLong
	}
	return nil
}

// finish returns the array, or nil if there was no result set.
func (e *rowEncoder) finish() []byte {
	if e.buffer == nil {
		return nil
	}
	return append(e.buffer, ']')
}
