package cli

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/weirbridge/weir/internal/cli/configfile"
)

// version is set by a release build:
//
//	-ldflags "-X github.com/weirbridge/weir/internal/cli.version=v1.2.3"
var version string

// Version returns the version set by the linker, or else the module version in the build
// info.
func Version() string {
	moduleVersion := ""
	if info, ok := debug.ReadBuildInfo(); ok {
		moduleVersion = info.Main.Version
	}
	return cmp.Or(version, moduleVersion, "(devel)")
}

// printHelp adds to kong's help the default command's flags, which users give
// without naming the command, and a note on environment variables.
func printHelp(options kong.HelpOptions, ctx *kong.Context) error {
	if app := ctx.Model; ctx.Selected() == nil && app.DefaultCmd != nil {
		// The process exits after it prints help, so the model can be modified.
		app.Flags = slices.Concat(app.DefaultCmd.Flags, app.Flags)
		app.Detail = cmp.Or(app.Detail, app.DefaultCmd.Detail)
		options.NoAppSummary = true
		fmt.Fprintf(ctx.Stdout, "Usage: %s [flags]\n       %s <command> [flags]\n",
			strings.TrimSpace(app.Name+" "+app.FlagSummary(true)), app.Name)
	}
	moveCommonFlagsLast(ctx)
	if err := kong.DefaultHelpPrinter(options, ctx); err != nil {
		return err
	}
	_, err := fmt.Fprintf(ctx.Stdout, "\nEvery flag is also an environment variable: --log-level is %s_LOG_LEVEL.\n", envPrefix)
	return err
}

// moveCommonFlagsLast orders the help so that a command's own flags precede the common
// flags.
func moveCommonFlagsLast(ctx *kong.Context) {
	var commandFlags, common []*kong.Flag
	for _, flag := range ctx.Model.Flags {
		if configfile.IsCommonFlag(flag) {
			common = append(common, flag)
		} else {
			commandFlags = append(commandFlags, flag)
		}
	}
	ctx.Model.Flags = commandFlags
	helpNode := cmp.Or(ctx.Selected(), ctx.Model.Node)
	helpNode.Flags = slices.Concat(helpNode.Flags, common)
}

// describeFlag appends the default to a flag's help if a placeholder replaces it in the
// flag's synopsis.
func describeFlag(value *kong.Value) string {
	defaultIsHidden := value.Flag != nil && value.Flag.PlaceHolder != "" && value.Default != ""
	if defaultIsHidden && !strings.Contains(strings.ToLower(value.Help), "default") {
		return fmt.Sprintf("%s Default: %s.", value.Help, value.Default)
	}
	return value.Help
}
