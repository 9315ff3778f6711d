package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"unicode/utf8"
)

const documentPath = "docs/performance.md"

// publish replaces both tables in documentPath. It requires minRunCount runs of every trial.
func (s *store) publish(peerRows, interfaceRows []row, minRunCount int) error {
	trials := listTrials(slices.Concat(peerRows, interfaceRows))
	var incomplete []string
	for _, t := range trials {
		if s.countRuns(t) < minRunCount {
			incomplete = append(incomplete, t.getID())
		}
	}
	if len(incomplete) > 0 {
		return fmt.Errorf("%d trials, such as %s, have fewer than %d stored runs; run scripts/bench to add them", len(incomplete), incomplete[0], minRunCount)
	}
	content, err := os.ReadFile(documentPath)
	if err != nil {
		return err
	}
	page := string(content)
	for name, text := range map[string]string{
		"peers":      formatMarkdownTable(s.buildPeerTable(peerRows), false),
		"interfaces": formatMarkdownTable(s.buildInterfaceTable(interfaceRows), false),
		"setup": fmt.Sprintf("Measured at commit %s on %d cores of %s (%s, %s), with %d runs per figure.\n", strings.Join(s.listVersions(trials), " and "),
			runtime.NumCPU(), cmp.Or(readCPUModel(), runtime.GOARCH), runtime.GOOS, runtime.Version(), minRunCount),
	} {
		if page, err = fillSection(page, name, text); err != nil {
			return err
		}
	}
	return writeFile(documentPath, page)
}

func fillSection(page, name, text string) (string, error) {
	start, end := "<!-- bench:"+name+" -->\n", "<!-- /bench:"+name+" -->"
	before, rest, _ := strings.Cut(page, start)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", fmt.Errorf("%s lacks the lines %q and %q", documentPath, start, end)
	}
	return before + start + text + end + after, nil
}

// formatMedian returns "" if t has no sample of m.
func (s *store) formatMedian(t *trial, m metric) string {
	if values, ok := s.summarize(t, m); ok {
		return m.format(values.median)
	}
	return ""
}

// formatSummary formats the median, and half of the range as a percentage of it.
func (s *store) formatSummary(t *trial, m metric) string {
	values, ok := s.summarize(t, m)
	if !ok {
		return "failed"
	}
	if m == completionTime && s.hasMissedDeadline(t) {
		return "over " + m.format(values.median)
	}
	if s.countRuns(t) == 1 {
		return m.format(values.median)
	}
	return fmt.Sprintf("%s ±%.0f%%", m.format(values.median), 50*(values.high-values.low)/values.median)
}

func (s *store) hasMissedDeadline(t *trial) bool {
	remaining, _ := s.summarize(t, unfinished)
	return remaining.median > 0
}

// compareTrials returns the ratio of the row's first trial to other. The boolean is false unless
// both have results, they differ, and the first is Weir's.
func (s *store) compareTrials(r row, other *trial) (float64, bool) {
	weirValue, ok := s.summarize(r.trials[0], r.metric)
	otherValue, hasOther := s.summarize(other, r.getMetric(other))
	return r.metric.computeRatio(weirValue.median, otherValue.median), ok && hasOther && r.trials[0].kind == kindWeir && other != r.trials[0]
}

// buildDetailTable returns one line per row and contender, for the terminal.
func (s *store) buildDetailTable(rows []row) [][]string {
	table := [][]string{{"Row", "Contender", "Median", "Weir's lead", "Rate", "CPU per record", "Peak memory", "Run time"}}
	for _, r := range rows {
		title := r.name + ": " + r.metric.name
		for _, t := range r.trials {
			name, formattedRatio := t.name, ""
			if t.kind == kindWeir && t.row != r.name {
				name = t.getID()
			}
			if ratio, ok := s.compareTrials(r, t); ok {
				formattedRatio = fmt.Sprintf("%.2f×", ratio)
			}
			line := []string{title, name, s.formatSummary(t, r.getMetric(t)), formattedRatio}
			for _, m := range []metric{rate, cpu, memory, runTime} {
				line = append(line, s.formatMedian(t, m))
			}
			table, title = append(table, line), ""
		}
	}
	return table
}

// buildPeerTable returns one line per row. A row without a title adds a metric to the preceding
// row, and a figure that an earlier line has is omitted.
func (s *store) buildPeerTable(rows []row) [][]string {
	kinds := []string{kindWeir, kindBento, kindParallel, kindBaseline}
	table := [][]string{{"Work", "Weir", "Bento", "Parallel Consumer", "Copy loop", "Lead"}}
	isPrinted := map[string]bool{}
	for _, r := range rows {
		line := make([]string, len(table[0]))
		if line[0] = r.formatTitle(); r.title == "" {
			line[0] = "↳ " + r.metric.name
		}
		var leads []float64
		for _, t := range r.trials {
			if figure := t.getID() + r.metric.name; !isPrinted[figure] {
				isPrinted[figure] = true
				line[1+slices.Index(kinds, t.kind)] = s.formatSummary(t, r.metric)
			}
			if ratio, ok := s.compareTrials(r, t); ok && t.kind != kindBaseline {
				leads = append(leads, ratio)
			}
		}
		if len(leads) > 0 {
			line[len(line)-1] = fmt.Sprintf("%.2f×", slices.Min(leads))
		}
		table = append(table, line)
	}
	return table
}

func (s *store) buildInterfaceTable(rows []row) [][]string {
	table := [][]string{{"Work", "Weir", "Against the baseline"}}
	for _, r := range rows {
		baseline, comparison := r.trials[len(r.trials)-1], ""
		name := strings.ToLower(baseline.name)
		if baseline.kind == kindWeir {
			name = "`" + baseline.row + "`"
		}
		if ratio, ok := s.compareTrials(r, baseline); ok && r.metric == slotUsage {
			comparison = name + ": " + s.formatMedian(baseline, r.metric)
		} else if ok {
			comparison = fmt.Sprintf("%.2f× %s", ratio, name)
		}
		table = append(table, []string{r.formatTitle(), s.formatSummary(r.trials[0], r.metric), comparison})
	}
	return table
}

// formatTitle names the metric unless its unit implies it.
func (r row) formatTitle() string {
	title := strings.TrimSpace("`" + r.name + "` " + r.title)
	if slices.Contains([]metric{slotUsage, efficiency, p99}, r.metric) {
		title += ": " + r.metric.name
	}
	return title
}

// formatMarkdownTable pads the cells if isAligned is set, so that the columns align in a terminal.
func formatMarkdownTable(table [][]string, isAligned bool) string {
	widths, separator := make([]int, len(table[0])), make([]string, len(table[0]))
	for column := range widths {
		for _, line := range table {
			if isAligned {
				widths[column] = max(widths[column], utf8.RuneCountInString(line[column]))
			}
		}
		separator[column] = strings.Repeat("-", max(widths[column], 3))
	}
	var b strings.Builder
	for _, line := range slices.Insert(table, 1, separator) {
		for column, cell := range line {
			fmt.Fprintf(&b, "| %-*s ", widths[column], cell)
		}
		b.WriteString("|\n")
	}
	return b.String()
}
