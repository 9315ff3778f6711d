package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"
)

func TestCommonParseErrorsIncludeHint(t *testing.T) {
	for line, expected := range map[string]string{
		"--drain 70":        "write times with a unit, as in 70s",
		"-exec x":           "two dashes, as in --exec",
		"--exec tr a-z A-Z": "value of --exec, put all of that in quotes",
		"show-me":           "the commands are serve, status",
	} {
		var grammar struct {
			Serve struct {
				Drain time.Duration
				Exec  string
			} `cmd:"" default:"withargs"`
			Status struct{} `cmd:""`
		}
		parser, args := kong.Must(&grammar), strings.Fields(line)
		if _, err := parser.Parse(args); err == nil || !strings.Contains(formatParseError(err, parser.Model, args), expected) {
			t.Errorf("arguments %s: got error %v; expected a message that contains %q", line, err, expected)
		}
	}
}
