package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/weirbridge/weir/internal/text"
)

// similarVariables belong to one command, or are set for --exec programs, and
// resemble a variable of another command.
var similarVariables = []string{"WEIR_BATCH", "WEIR_WATCH", "WEIR_KEY", "WEIR_KEYS", "WEIR_IDEMPOTENCY_KEY", "WEIR_IDEMPOTENCY_KEYS"}

// findMisspeltVariables returns a message for each environment variable whose
// name is similar to one that app reads. Other WEIR_ names are not reported:
// Weir's other commands, Kubernetes and ${NAME} in --header all use some.
func findMisspeltVariables(app *kong.Application) (messages []string) {
	var knownNames []string
	_ = kong.Visit(app, func(node kong.Visitable, next kong.Next) error { // The visitor returns no error.
		if flag, ok := node.(*kong.Flag); ok {
			knownNames = append(knownNames, flag.Envs...)
		}
		return next(nil)
	})
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if value == "" || !strings.HasPrefix(strings.ToUpper(name), envPrefix+"_") ||
			slices.Contains(knownNames, name) || slices.Contains(similarVariables, name) {
			continue
		}
		if nearest := findSimilarName(name, knownNames); nearest != "" {
			messages = append(messages, fmt.Sprintf("%s is not a setting; did you mean %s?", name, nearest))
		}
	}
	return messages
}

// findSimilarName returns the candidate that is one edit from name, or two for
// a long name, ignoring case and separators. It returns "" if there is none.
func findSimilarName(name string, candidates []string) string {
	const longNameLength = len("WEIRKEYCOLUMN")
	maxDistance := 1
	if len(text.NormalizeName(name)) >= longNameLength {
		maxDistance = 2
	}
	if nearest, distance := text.FindNearestName(name, candidates); distance <= maxDistance {
		return nearest
	}
	return ""
}
