// Package mapping converts records to requests, and replies to outcomes and results, with jq
// expressions and templates. docs/mapping.md describes the language and its limits.
package mapping

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/weirbridge/weir/internal/adapter/expr"
	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/adapter/xmljson"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/worker"
)

// Config holds the expressions and templates. Every field is optional. Errors name the
// equivalent processor2 flag. In a template's text and in a jq string literal, ${NAME} is an
// environment variable.
type Config struct {
	// URL, Method and Headers are templates for a legacy.HTTP handler that has no batches. Each
	// header has the form "Name: value". ExtractTemplates sets all three.
	URL, Method string
	Headers     []string

	// Request is an expression whose output replaces the record's value: a string as its own
	// bytes, and anything else as JSON.
	Request string
	// RequestTemplateFile is a JSON or XML template, as an alternative to Request. Its syntax is
	// taken from ContentType, the file's extension or its first character, in that order.
	RequestTemplateFile string
	ContentType         string

	// UnavailableWhen and RejectWhen are conditions on the reply, tested in that order.
	UnavailableWhen, RejectWhen string

	// Result is an expression with one output for each result, encoded like Request's.
	Result string
	// ResultKey is an expression for each result's key.
	ResultKey string
	// ResultHeaders are templates for Kafka headers, each in the form "name: value".
	ResultHeaders []string

	// MapTombstones applies the request and result mappings to tombstones, which otherwise
	// remain tombstones. It also makes a null output a tombstone instead of a rejection.
	MapTombstones bool
	// XMLArrays are the XML elements, each "name" or "parent/name", that are an array even
	// if they occur once.
	XMLArrays []string
}

// A Handler is a worker.Handler whose Close method closes the handler that it wraps.
// It is safe for concurrent use if that handler is.
type Handler interface {
	worker.Handler
	io.Closer
}

// IsEmpty reports whether c has no expression or template, so that Wrap would change nothing.
func (c Config) IsEmpty() bool {
	c.ContentType, c.XMLArrays = "", nil
	return reflect.ValueOf(c).IsZero()
}

// Wrap compiles config and returns inner with the mapping around it. The result is a
// worker.BatchHandler if inner is one.
func Wrap(inner worker.Handler, config Config) (Handler, error) {
	_, isBatch := inner.(worker.BatchHandler)
	if isBatch && (config.URL != "" || config.Method != "" || len(config.Headers) > 0) {
		return nil, usage.Errorf("placeholders in --http, --http-method and --header cannot be used with --http-batch, whose records share one request")
	}
	if store, ok := inner.(interface{ StoresReplies() bool }); ok && store.StoresReplies() && config.UnavailableWhen != "" {
		return nil, usage.Errorf("--unavailable-when cannot be used with --sql-inbox, which returns the stored reply to every retry; raise an error in the statement, and map it with --sql-state CODE=unavailable")
	}
	if err := xmljson.ValidateArrays(config.XMLArrays); err != nil {
		return nil, usage.Errorf("--xml-array: %v", err)
	}
	m := &mapper{isBatch: isBatch, mapsTombstones: config.MapTombstones, xmlArrays: slices.Clone(config.XMLArrays)}
	var c compiler
	m.request, m.reply = c.compileRequest(&config), c.compileReply(&config)
	if c.err != nil {
		return nil, usage.Errorf("%v", c.err)
	}
	step := middleware.Step[*expr.Input]{Before: m.mapRequest, UsesExchange: true}
	if !reflect.ValueOf(m.reply).IsZero() {
		step.After = m.mapReply
	}
	return middleware.Wrap(inner, step), nil
}

type mapper struct {
	request requestMapping
	reply   replyMapping
	// isBatch means that the Exchange describes several records.
	isBatch        bool
	mapsTombstones bool
	xmlArrays      []string
	guard          middleware.ResultGuard
}

func (m *mapper) mapRequest(ctx context.Context, record worker.Record) (worker.Record, *expr.Input, error) {
	input := &expr.Input{
		Topic: record.Topic, Partition: record.Partition, Offset: record.Offset, Timestamp: record.Timestamp,
		Key: record.Key, Value: record.Value, Headers: record.Headers,
		Attempt: record.Attempt, IdempotencyKey: record.IdempotencyKey(), XMLArrays: m.xmlArrays,
	}
	exchange := middleware.GetExchange(ctx)
	err := m.request.renderHead(input, exchange)
	if err == nil {
		record.Value, err = m.renderBody(input, exchange)
	}
	if err != nil && !errors.Is(err, expr.ErrTimeout) {
		err = worker.Reject(err)
	} else if err == nil {
		err = m.guard.AdmitCall(exchange)
	}
	return record, input, err
}

// encodeOutput encodes an output of the expression of flag. An accidental null, as from a
// missing field, must not become a tombstone, which deletes data.
func (m *mapper) encodeOutput(flag string, output any) ([]byte, error) {
	if output == nil && !m.mapsTombstones {
		return nil, fmt.Errorf("%s: the output is null; if that means a tombstone, set --map-tombstones", flag)
	}
	data, err := expr.Encode(output)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return data, nil
}
