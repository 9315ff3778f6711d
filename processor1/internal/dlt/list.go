package dlt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/kafka/deadletter/letterstore"
	"github.com/weirbridge/weir/internal/text"
)

type listCommand struct {
	letterstore.ListOptions
	JSON bool `name:"json" help:"Print one JSON object per line, with the value and the full error."`
	registryFlag
}

func (c *listCommand) Run(ctx context.Context, streams cli.Streams, common *cli.CommonFlags, log *zap.Logger) error {
	client, closeRegistry, err := c.openRegistry(&c.Selection, common, log)
	if err != nil {
		return err
	}
	defer closeRegistry()
	decoder := &letterDecoder{client: client, log: log}
	cluster, err := kafka.Open(common.Brokers, common.KafkaConfig, log)
	if err != nil {
		return err
	}
	rows := newTable(streams.Out)
	err = c.List(ctx, cluster, log, func(letter letterstore.Entry) error {
		entry := listEntry{Entry: letter}
		if client != nil {
			entry.decoded = decoder.decodeLetter(ctx, letter.Letter)
		}
		if c.JSON {
			return printJSON(streams.Out, entry)
		}
		return rows.addRow(entry)
	})
	if err = errors.Join(err, rows.flush()); err == nil && rows.rowCount == 0 && !c.JSON {
		source := c.Selection.Topic
		_, err = fmt.Fprintf(streams.Out, "No dead letters of %s match in %s.\n", source, cmp.Or(c.Selection.DLT, deadletter.FormatDefaultTopic(source)))
	}
	return err
}

// A listEntry is a dead letter to print.
type listEntry struct {
	letterstore.Entry
	decoded *decodedLetter // decoded is nil without --schema-registry.
}

// A table prints dead letters in columns, which it aligns a page at a time.
type table struct {
	out      *tabwriter.Writer
	rowCount int
}

func newTable(out io.Writer) *table { return &table{out: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)} }

func (t *table) addRow(l listEntry) error {
	const rowsPerPage = 1000
	var valueHeading, valueCell string
	if l.decoded != nil {
		valueHeading, valueCell = "\tVALUE", "\t"+cmp.Or(text.Sanitize(l.decoded.Value, 120), "(not decoded)")
		if l.decoded.Key != nil {
			l.Key = append([]byte{}, *l.decoded.Key...)
		}
	}
	if t.rowCount == 0 {
		fmt.Fprintln(t.out, "RECORD\tDIED\tGROUP\tKEY\tSTATE\tCAUSE\tERROR"+valueHeading)
	}
	key := "(none)"
	if l.Key != nil {
		key = text.Sanitize(l.Key, 40)
	}
	cause := text.Sanitize(l.Cause.Class, 60)
	if l.Cause.IdempotencyKey != "" {
		cause += " (outcome unknown)"
	}
	fmt.Fprintf(t.out, "%s\t%s\t%s\t%s\t%s\t%s\t%s%s\n",
		text.Sanitize(l.Origin.String(), 300), l.Record.Timestamp.UTC().Format(time.RFC3339), text.Sanitize(l.Origin.Group, 40),
		key, l.GetState(), cause, text.Sanitize(l.Cause.Message, 120), valueCell)
	if t.rowCount++; t.rowCount%rowsPerPage == 0 {
		return t.flush()
	}
	return nil
}

func (t *table) flush() error { return t.out.Flush() }

func printJSON(out io.Writer, l listEntry) error {
	line, err := json.Marshal(struct {
		Record         string         `json:"record"`
		Topic          string         `json:"topic"`
		Partition      int32          `json:"partition"`
		Offset         int64          `json:"offset"`
		Timestamp      *time.Time     `json:"timestamp"`
		TimestampMs    int64          `json:"timestamp_ms"`
		Group          string         `json:"group"`
		Died           *time.Time     `json:"died"`
		Replayed       bool           `json:"replayed"`
		Dismissed      bool           `json:"dismissed"`
		Superseded     *bool          `json:"superseded"`
		OutcomeUnknown bool           `json:"outcome_unknown"`
		IdempotencyKey string         `json:"idempotency_key,omitempty"`
		Cause          string         `json:"cause"`
		Error          string         `json:"error"`
		Key            any            `json:"key"`
		Value          any            `json:"value"`
		Decoded        *decodedLetter `json:"decoded,omitempty"`
	}{
		l.Origin.String(), l.Origin.Topic, l.Origin.Partition, l.Origin.Offset, toJSONTime(time.UnixMilli(l.Origin.TimestampMs)), l.Origin.TimestampMs,
		l.Origin.Group, toJSONTime(l.Record.Timestamp), l.Replayed, l.Dismissed, l.Superseded,
		l.Cause.IdempotencyKey != "", l.Cause.IdempotencyKey, l.Cause.Class, l.Cause.Message,
		toJSONBytes(l.Key), toJSONBytes(l.Record.Value), l.decoded,
	})
	if err != nil {
		return fmt.Errorf("%v: %w", l.Origin, err)
	}
	_, err = out.Write(append(text.SanitizeJSON(line), '\n'))
	return err
}

// toJSONTime returns nil for a time that RFC 3339 cannot represent.
func toJSONTime(t time.Time) *time.Time {
	if t = t.UTC(); t.Year() < 0 || t.Year() > 9999 {
		return nil
	}
	return &t
}

// toJSONBytes returns a lossless JSON form of b: null, a string, or {"base64": …}.
func toJSONBytes(b []byte) any {
	switch {
	case b == nil:
		return nil
	case utf8.Valid(b):
		return string(b)
	}
	return map[string][]byte{"base64": b}
}
