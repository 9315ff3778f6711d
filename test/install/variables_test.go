package install

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// The commands often share one environment, so none may warn about another command's variables, or
// about those that Weir, its tests or Kubernetes set.
func TestOnlyMisspeltVariablesAreReported(t *testing.T) {
	t.Parallel()
	environment := []string{"WEIR_MAX_INFLIGHT=1", "WEIR_CONCURENCY=1", "WEIR_MAXLAG=1"}
	for name := range strings.FieldsSeq(`IDEMPOTENCY_KEY IDEMPOTENCY_KEYS RECORD_TOPIC RECORD_PARTITION RECORD_OFFSET
		RECORD_ATTEMPT RECORD_KEY RECORD_KEY_ENCODED RECORD_HEADERS RECORD_TOMBSTONE
		TEST_BROKERS TEST_LONG TEST_SECURE_KAFKA KAFKA_DIR KAFKA_HEAP BENCH_CACHE
		PORT PORT_7878_TCP PORT_7878_TCP_ADDR SERVICE_HOST SERVICE_PORT SERVICE_PORT_ADMIN STAGE_PORT STAGE_SERVICE_HOST`) {
		environment = append(environment, "WEIR_"+name+"=1")
	}
	for _, commandName := range append(listCommandNames(t), "broker") {
		for _, section := range getHelp(t, commandName).sections {
			for _, row := range section.rows {
				if match := flagNamePattern.FindStringSubmatch(row.term); match != nil {
					environment = append(environment, "WEIR_"+strings.ToUpper(strings.ReplaceAll(match[2], "-", "_"))+"=1")
				}
			}
		}
	}
	for name, expected := range map[string][]string{
		"processor1": {"WEIR_MAX_IN_FLIGHT"}, "processor2": {"WEIR_MAX_IN_FLIGHT", "WEIR_CONCURRENCY"}, "sourceproducer": {"WEIR_MAX_LAG"},
	} {
		process := exec.Command(buildCommand(t, name), "--no-such-flag")
		process.Env = environment
		output, _ := process.CombinedOutput()
		isMissing := func(variable string) bool { return !strings.Contains(string(output), "did you mean "+variable+"?") }
		if strings.Count(string(output), "is not a setting") != len(expected) || slices.ContainsFunc(expected, isMissing) {
			t.Errorf("%s: expected only %s to be suggested, got %s", name, expected, output)
		}
	}
}
