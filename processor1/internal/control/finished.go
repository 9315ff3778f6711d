package control

import (
	"fmt"

	"github.com/weirbridge/weir/internal/status"
)

// formatFinished describes the finished records, and those among them that were not done.
func formatFinished(r *status.Report) string {
	text := fmt.Sprintf("%s, with %s", status.FormatNumber(r.Finished), status.FormatCount(r.DeadLettered, "dead letter"))
	if r.Filtered > 0 {
		text += ", " + status.FormatNumber(r.Filtered) + " filtered"
	}
	if r.Superseded > 0 {
		text += ", " + status.FormatNumber(r.Superseded) + " superseded"
	}
	return text
}
