// Package copybook converts between JSON and COBOL records around a worker.Handler.
// docs/copybooks.md describes the conversion.
package copybook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	codec "github.com/weirbridge/weir/internal/adapter/copybook"
	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/worker"
)

// A Format describes the platform of a COBOL program. The defaults are those of IBM Enterprise
// COBOL for an EBCDIC Charset, and otherwise those of GnuCOBOL on a little-endian processor.
type Format struct {
	// Charset is ascii (the default), latin1, or an EBCDIC code page such as ibm037.
	Charset string
	// Float is the form of COMP-1 and COMP-2: ibm or ieee.
	Float string
	// ByteOrder is that of COMP-5 and IEEE floats: big or little. COMP is always big-endian.
	ByteOrder string
	// BinarySize lists the sizes of binary fields in bytes: 2-4-8, 1-2-4-8 or 1-8.
	BinarySize string
	// Sign is how an ASCII zoned decimal is written: ascii (-1 is "q") or ebcdic (-1 is "J"). Both are read.
	Sign string
	// DecimalComma is DECIMAL-POINT IS COMMA.
	DecimalComma bool
	// FillMissing encodes a missing or null field with no VALUE as spaces or zero. Otherwise it rejects the record.
	FillMissing bool
	// NullInvalid decodes a field with invalid bytes as null. Otherwise it is an error.
	NullInvalid bool
}

// Config configures Wrap. Errors name its fields by processor2's flags.
type Config struct {
	// Request and Reply are paths of copybooks, and one may be empty. "PATH#NAME" selects one of
	// several level-01 records.
	Request, Reply string
	// RequestSize and ReplySize are the sizes of fixed-length frames, or 0. They are checked against
	// the copybooks, and a request that DEPENDING ON shortens is padded with spaces.
	RequestSize, ReplySize int
	Format
}

// ErrLineBased is wrapped by Wrap's error if a copybook is not text, and the handler would
// add, remove or split at a line ending.
var ErrLineBased = errors.New("the handler is line-based")

// Wrap returns a handler that encodes each JSON value for inner, and decodes each result to JSON.
// A value that does not fit is rejected. A reply that does not decode fails the call. The handler
// is a worker.BatchHandler if inner is one, and closing it closes inner.
func Wrap(inner worker.Handler, config Config) (worker.Handler, error) {
	lineHandler, ok := inner.(interface{ IsLineBased() bool })
	c := &converter{config: config, isLineBased: ok && lineHandler.IsLineBased()}
	var step middleware.Step[struct{}]
	var err error
	if config.Request != "" {
		if c.request, err = c.loadForHandler("--copybook", config.Request, config.RequestSize); err != nil {
			return nil, err
		}
		step.Before = c.encodeRequest
	}
	if config.Reply != "" {
		if c.reply, err = c.loadForHandler("--reply-copybook", config.Reply, config.ReplySize); err != nil {
			return nil, err
		}
		step.After = c.decodeReply
	}
	return middleware.Wrap(inner, step), nil
}

// WrapSource returns a handler that decodes each value to JSON for inner, with the copybook at
// path. A value that does not decode is rejected. A tombstone is passed on.
func WrapSource(inner worker.Handler, path string, format Format) (worker.Handler, error) {
	layout, err := loadLayout("--source-copybook", path, format)
	if err != nil {
		return nil, err
	}
	return middleware.Wrap(inner, middleware.Step[struct{}]{
		Before: func(_ context.Context, record worker.Record) (_ worker.Record, state struct{}, err error) {
			if record.Value != nil {
				if record.Value, err = layout.Decode(record.Value); err != nil {
					err = worker.Reject(fmt.Errorf("the value does not match --source-copybook: %w", err))
				}
			}
			return record, state, err
		},
	}), nil
}

func loadLayout(flag, reference string, format Format) (*codec.Layout, error) {
	path, recordName := reference, ""
	if _, err := os.Stat(path); err != nil && strings.Contains(reference, "#") {
		index := strings.LastIndex(reference, "#")
		path, recordName = reference[:index], reference[index+1:]
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, usage.Errorf("%s: %w", flag, err)
	}
	defer file.Close()
	source, err := io.ReadAll(io.LimitReader(file, codec.MaxSourceSize+1))
	if err != nil {
		return nil, usage.Errorf("%s: %w", flag, err)
	}
	layout, err := codec.Compile(source, recordName, codec.Options(format))
	if err != nil {
		return nil, usage.Errorf("%s %s: %w", flag, path, err)
	}
	return layout, nil
}

type converter struct {
	config         Config
	request, reply *codec.Layout
	isLineBased    bool
}

func (c *converter) loadForHandler(flag, reference string, frameSize int) (*codec.Layout, error) {
	layout, err := loadLayout(flag, reference, c.config.Format)
	switch {
	case err != nil:
		return nil, err
	case c.isLineBased && layout.BinaryReason() != "":
		return nil, usage.Errorf("%s %s %s, and %w; use --exec-mode once with --binary, or else --tcp or --exec-mode stream with a --framing such as length2 or fixed:%d",
			flag, reference, layout.BinaryReason(), ErrLineBased, layout.MaxSize())
	case frameSize != 0 && frameSize != layout.MaxSize():
		return nil, usage.Errorf("%s %s describes %d bytes, and --framing has %d; write fixed:SIZE:REPLY_SIZE, and describe any padding with a FILLER", flag, reference, layout.MaxSize(), frameSize)
	}
	return layout, nil
}

func (c *converter) encodeRequest(ctx context.Context, record worker.Record) (_ worker.Record, state struct{}, err error) {
	if record.Value == nil {
		return record, state, worker.Reject(errors.New("a tombstone has no fields for --copybook"))
	}
	record.Value, err = c.request.Encode(record.Value)
	if err == nil && c.isLineBased && bytes.ContainsAny(record.Value, "\r\n") {
		err = errors.New("a field contains a line break, and the handler is line-based")
	}
	if err != nil {
		return record, state, worker.Reject(fmt.Errorf("the value does not fit --copybook: %w", err))
	}
	if exchange := middleware.GetExchange(ctx); exchange != nil {
		exchange.ContentType = "" // An outer step described the JSON.
	}
	record.Value = c.request.Pad(record.Value, c.config.RequestSize)
	return record, state, nil
}

func (c *converter) decodeReply(ctx context.Context, _ worker.Record, _ struct{}, reply worker.Reply) worker.Reply {
	exchange := middleware.GetExchange(ctx)
	if reply.Err != nil {
		if exchange != nil && exchange.HasReply { // An error's body need not be a record.
			if document, err := c.decodeRecord(exchange.ReplyBody); err == nil {
				exchange.ReplyBody = document
			}
		}
		return reply
	}
	reply.Results = slices.Clone(reply.Results)
	for i, result := range reply.Results {
		if result.Value == nil {
			continue
		}
		document, err := c.decodeRecord(result.Value)
		if err != nil {
			return worker.Reply{Err: worker.OutcomeUnknown(fmt.Errorf("the reply does not match --reply-copybook: %w", err))}
		}
		if reply.Results[i].Value = document; exchange != nil && exchange.HasReply {
			exchange.ReplyBody = document
		}
	}
	return reply
}

func (c *converter) decodeRecord(record []byte) ([]byte, error) {
	if !c.isLineBased {
		return c.reply.Decode(record)
	}
	if record = codec.TrimLineEnd(record); bytes.Contains(record, []byte("\n")) {
		return nil, errors.New("it has more than one line")
	}
	return c.reply.Decode(c.reply.Pad(record, c.reply.MaxSize())) // A LINE SEQUENTIAL file drops trailing spaces.
}
