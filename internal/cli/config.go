package cli

import (
	"encoding/json"

	"github.com/alecthomas/kong"

	"github.com/weirbridge/weir/internal/cli/configfile"
)

// A configLoader applies --config while the command line is parsed.
type configLoader struct {
	file  *configfile.File // file is nil without --config.
	notes []string
}

// applyFile is a BeforeResolve hook, which kong calls for each element of the command line.
func (l *configLoader) applyFile(parsed *kong.Context) (err error) {
	for _, flag := range parsed.Model.Flags {
		if path, _ := parsed.FlagValue(flag).(string); flag.Name == "config" && path != "" && l.file == nil {
			if l.file, err = configfile.Load(path, configfile.DescribeCommands(parsed.Model)); err == nil {
				l.notes, err = l.file.Apply(parsed)
			}
		}
	}
	return err
}

// A describeFlagsFlag prints the program's part of the --config schema as JSON, and exits.
type describeFlagsFlag bool

// BeforeReset is a kong hook.
func (describeFlagsFlag) BeforeReset(parser *kong.Kong) error {
	if err := json.NewEncoder(parser.Stdout).Encode(configfile.DescribeCommands(parser.Model)); err != nil {
		return err
	}
	parser.Exit(exitSuccess)
	return nil
}
