package control

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/status"
)

const (
	lineWidth = 100
	// Row limits for the tables. --json prints every row.
	maxRows       = 12
	maxRecentRows = 5
)

// renderReport formats r for a terminal. The stage has already sanitized its text.
func renderReport(r *status.Report) string {
	var output strings.Builder
	fmt.Fprintf(&output, "%s for %s\n%s\n", r.State, formatSeconds(r.StateSeconds), wrapText(r.Reason))
	if r.Advice != "" {
		fmt.Fprintf(&output, "%s\n", wrapText(r.Advice))
	}
	for _, stage := range r.Stages {
		if problems := formatStageProblems(stage); problems != "" {
			fmt.Fprintf(&output, "\n%s\n", wrapText("Stage "+stage.Name+": "+problems))
		}
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(&output, "\n%s\n", wrapText("Warning: "+warning))
	}

	lag := status.FormatNumber(r.Lag)
	if r.CatchUpSeconds != nil {
		lag += ", caught up in about " + formatSeconds(max(*r.CatchUpSeconds, 1))
	}
	writeTable(&output, "", 0, [][]string{
		{"Group", r.Group + ": " + strings.Join(r.Topics, ", ") + " -> " + cmp.Or(r.Sink, "no sink")},
		{"Showing", r.Share},
		{"Limits", r.Controls.FormatLimits()},
		{"Lag", lag},
		{"Rate", fmt.Sprintf("%s/s in, %s/s out", status.FormatNumber(r.RateIn), status.FormatNumber(r.RateOut))},
		{"Calls", fmt.Sprintf("p50 %s, p99 %s", formatSeconds(r.CallP50Seconds), formatSeconds(r.CallP99Seconds))},
		{"Transport", fmt.Sprintf("%s in flight, credit %s", status.FormatNumber(r.InFlight), status.FormatNumber(r.Credit))},
		{"Buffer", fmt.Sprintf("%s, %s of %s", status.FormatCount(r.Buffered, "record"), cli.Bytes(r.BufferedBytes), cli.Bytes(r.BufferLimit))},
		{"Finished", formatFinished(r)},
	}, func(row []string) []string { return row })

	if len(r.Stages) > 1 {
		writeTable(&output, "STAGE\tSTATE\tLAG\tPARTITIONS\tWORKERS\tSLOTS\tADMIN", 0, r.Stages, formatStageRow)
	}
	writeTable(&output, "WORKER\tBUSY\tLIMIT\tIN FLIGHT\tCREDIT\tDONE\tPROBLEM\tERROR", maxRows, r.Workers, func(w status.WorkerReport) []string {
		return []string{
			w.Name, fmt.Sprintf("%d/%d", w.Running, w.Slots), status.FormatNumber(w.Limit),
			status.FormatNumber(w.InFlight), status.FormatNumber(w.Credit), status.FormatNumber(w.Done), string(w.Problem), w.Error,
		}
	})
	writeTable(&output, "PARTITION\tLAG\tCOMMITTED\tEND\tOLDEST UNFINISHED", maxRows, r.Partitions, func(p status.PartitionReport) []string {
		oldest, committed := "", "-"
		if o := p.Oldest; o != nil {
			oldest = fmt.Sprintf("%s, key %s, %s for %s", o.Record, formatKey(o.Key), o.State, formatSeconds(o.Seconds))
		}
		if p.Committed >= 0 {
			committed = fmt.Sprint(p.Committed)
		}
		return []string{fmt.Sprintf("%s:%d", p.Topic, p.Partition), status.FormatNumber(p.Lag), committed, fmt.Sprint(p.End), oldest}
	})
	writeTable(&output, "HELD\tKEY\tCAUSE\tDURATION\tQUEUED\tERROR", maxRows, r.Held, func(w *status.RecordReport) []string {
		return []string{w.Record, formatKey(w.Key), cmp.Or(w.Cause, "rejected, not final"), formatSeconds(w.Seconds), status.FormatNumber(max(w.Queue-1, 0)), w.Error}
	})
	writeTable(&output, "RETRYING\tKEY\tTRIES\tDURATION\tQUEUED\tERROR", maxRows, r.Retrying, func(w *status.RecordReport) []string {
		return []string{w.Record, formatKey(w.Key), status.FormatNumber(w.Tries), formatSeconds(w.Seconds), status.FormatNumber(max(w.Queue-1, 0)), w.Error}
	})
	writeTable(&output, "DEAD LETTER\tKEY\tAT\tCAUSE\tERROR", maxRecentRows, r.DeadLetters, func(d status.DeadLetterReport) []string {
		return []string{d.Record, formatKey(d.Key), d.At.Local().Format(time.DateTime), d.Cause, d.Error}
	})
	if r.HeldRecords > len(r.Held) || r.BlockedKeys > len(r.Retrying)+len(r.Held) || r.DeadLettered > int64(len(r.DeadLetters)) {
		fmt.Fprintf(&output, "\nThe lists above, and --json, are partial: %s, %s and %s in all.\n",
			status.FormatCount(r.HeldRecords, "held record"), status.FormatCount(r.BlockedKeys, "blocked key"), status.FormatCount(r.DeadLettered, "dead letter"))
	}
	writeTable(&output, "STALL\tSTARTED\tDURATION", maxRecentRows, r.Stalls, func(s status.Stall) []string {
		duration := formatSeconds(s.Seconds)
		if s.Ongoing {
			duration += " (ongoing)"
		}
		return []string{string(s.State), s.Start.Local().Format(time.DateTime), duration}
	})
	return output.String()
}

// formatStageProblems returns "" for a healthy stage. It omits this stage's state, which the
// diagnosis shows.
func formatStageProblems(s status.StageReport) string {
	var problems []string
	if s.Stale {
		problems = append(problems, "it has stopped committing")
	} else if !s.Self && s.State != "" && !s.State.Healthy() && !s.State.IsIntentional() {
		problems = append(problems, "its state is "+string(s.State))
	}
	if s.Worker != "" {
		problems = append(problems, fmt.Sprintf("worker %s is %s", s.Worker, s.WorkerProblem))
	}
	if s.BlockedPartition != "" {
		problems = append(problems, fmt.Sprintf("partition %s is blocked", s.BlockedPartition))
	}
	if len(problems) > 0 && !s.Self && s.AdminURL != "" {
		problems = append(problems, "see `processor1 status --admin "+s.AdminURL+"`")
	}
	return strings.Join(problems, "; ")
}

func formatStageRow(s status.StageReport) []string {
	state, workers, slots := cmp.Or(string(s.State), "unknown"), status.FormatNumber(s.Workers), status.FormatNumber(s.Slots)
	switch {
	case s.Self:
		s.Name += " (this)"
	case s.Stale:
		state = fmt.Sprintf("stale for %s, was %s", formatSeconds(s.AgeSeconds), state)
	case s.Partitions == 0:
		state, workers, slots = "standing by", "-", "-"
	}
	return []string{s.Name, state, status.FormatNumber(s.Lag), status.FormatNumber(s.Partitions), workers, slots, s.AdminURL}
}

// writeTable writes at most limit rows (0: all), and nothing if there are none.
func writeTable[Row any](output *strings.Builder, heading string, limit int, rows []Row, cells func(Row) []string) {
	if len(rows) == 0 {
		return
	}
	visibleRows := rows[:min(len(rows), cmp.Or(limit, len(rows)))]
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	if heading != "" {
		_, _ = fmt.Fprintln(columns, heading)
	}
	for _, row := range visibleRows {
		_, _ = fmt.Fprintln(columns, strings.Join(cells(row), "\t"))
	}
	_ = columns.Flush() // Writes to a strings.Builder cannot fail.
	output.WriteString("\n")
	for line := range strings.Lines(aligned.String()) {
		output.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	if hidden := len(rows) - len(visibleRows); hidden > 0 {
		fmt.Fprintf(output, "and %d more (see --json)\n", hidden)
	}
}

// wordPattern matches a backquoted command as one word, so that wrapping does not split it.
var wordPattern = regexp.MustCompile("`[^`]*`\\S*|\\S+")

func wrapText(sentence string) string {
	lines := []string{" "}
	for _, word := range wordPattern.FindAllString(sentence, -1) {
		if len(lines[len(lines)-1])+len(word) >= lineWidth {
			lines = append(lines, " ")
		}
		lines[len(lines)-1] += " " + word
	}
	return strings.Join(lines, "\n")
}

func formatSeconds(seconds float64) string {
	return status.FormatDuration(time.Duration(seconds * float64(time.Second)))
}

func formatKey(k *string) string {
	if k == nil {
		return "(null)"
	}
	return cmp.Or(*k, "(empty)")
}
