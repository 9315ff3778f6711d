package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// formatParseError returns the parser's message, with a hint for common mistakes.
func formatParseError(err error, app *kong.Application, args []string) string {
	message := err.Error()
	if previous, _, found := strings.Cut(message, ": time: missing unit"); found {
		return previous + "; write times with a unit, as in 70s"
	}
	if i := slices.IndexFunc(args, isSingleDashFlag); i >= 0 && strings.HasPrefix(message, "unknown flag "+args[i][:2]) {
		return fmt.Sprintf("unknown flag %s; flags take two dashes, as in -%s", args[i], args[i])
	}
	argument, isUnexpected := strings.CutPrefix(message, "unexpected argument ")
	switch i := slices.Index(args, argument); {
	case !isUnexpected:
	case i >= 2 && strings.HasPrefix(args[i-2], "--"):
		return fmt.Sprintf("%s; if it is part of the value of %s, put all of that in quotes", message, args[i-2])
	case i == 0 && len(app.Children) > 0:
		var names []string
		for _, command := range app.Children {
			names = append(names, command.Name)
		}
		return fmt.Sprintf("%s; the commands are %s", message, strings.Join(names, ", "))
	}
	return message
}

func isSingleDashFlag(arg string) bool {
	return len(arg) > 2 && arg[0] == '-' && arg[1] >= 'a' && arg[1] <= 'z'
}
