package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/weirbridge/weir/internal/admin"
	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/record"
)

// FindCommand is `processor1 find`.
type FindCommand struct {
	Target
	Record string  `arg:"" optional:"" name:"record" help:"The record to find, as TOPIC:PARTITION:OFFSET."`
	Key    *string `env:"-" placeholder:"KEY" help:"Find the records with this key instead."`
}

// Run fails if no record matches, or if the state of one is unknown.
func (c *FindCommand) Run(ctx context.Context, streams cli.Streams) error {
	if (c.Record == "") == (c.Key == nil) {
		return usage.Errorf("give either a record, as TOPIC:PARTITION:OFFSET, or --key")
	}
	if _, err := record.ParsePosition(c.Record); err != nil && c.Key == nil {
		return usage.Errorf("%v", err)
	}
	client, err := c.newClient()
	if err != nil {
		return err
	}
	client.http.Timeout += admin.ScanTimeout
	var reply admin.FindResponse
	if err := client.sendRequest(ctx, http.MethodPost, "find", admin.FindRequest{Record: c.Record, Key: c.Key}, &reply); err != nil {
		return err
	}
	var output strings.Builder
	writeTable(&output, "RECORD\tSTATE\tREASON", 0, reply.Matches, func(m admin.Match) []string {
		if m.AdminURL != "" {
			m.Reason += " Use --admin " + m.AdminURL
		}
		return []string{m.Record, m.State, m.Reason}
	})
	for _, note := range reply.Notes {
		fmt.Fprintln(&output, note)
	}
	switch _, err := io.WriteString(streams.Out, strings.TrimPrefix(output.String(), "\n")); {
	case err != nil:
		return err
	case len(reply.Matches) == 0:
		return errors.New("no record with this key was found")
	case slices.ContainsFunc(reply.Matches, func(m admin.Match) bool { return m.State == "unknown" }):
		return errors.New("the state of a record is unknown")
	}
	return nil
}
