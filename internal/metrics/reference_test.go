package metrics

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the metric reference")

const monitoringPage = "../../docs/monitoring.md"

func formatReferenceList[F any](title string, metrics []metric[F]) string {
	var list strings.Builder
	fmt.Fprintf(&list, "\n### %s\n\n", title)
	for _, m := range metrics {
		selector := m.name
		if len(m.labels) > 0 {
			selector += "{" + strings.Join(m.labels, ",") + "}"
		}
		fmt.Fprintf(&list, "- `%s`: %s\n", selector, m.help)
	}
	return list.String()
}

// checkNamesImplyKinds checks the naming rule that docs/monitoring.md gives in place of each metric's type.
func checkNamesImplyKinds[F any](t *testing.T, metrics []metric[F]) {
	t.Helper()
	for _, m := range metrics {
		expected := "gauge"
		if strings.HasSuffix(m.name, "_total") {
			expected = "counter"
		} else if strings.HasSuffix(m.name, "_duration_seconds") {
			expected = "histogram"
		}
		if string(m.kind) != expected {
			t.Errorf("%s is a %s; expected a %s, from its name", m.name, m.kind, expected)
		}
	}
}

func TestMetricReferenceIsCurrent(t *testing.T) {
	checkNamesImplyKinds(t, stageMetrics)
	checkNamesImplyKinds(t, workerMetrics)
	const marker = "-update -->\n"
	page, err := os.ReadFile(monitoringPage)
	if err != nil {
		t.Fatal(err)
	}
	introduction, got, _ := strings.Cut(string(page), marker)
	expected := formatReferenceList("Stage", stageMetrics) + formatReferenceList("Worker", workerMetrics)
	if *update {
		if err := os.WriteFile(monitoringPage, []byte(introduction+marker+expected), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if got != expected {
		t.Error("docs/monitoring.md is out of date: run this test with -update")
	}
}
