package expr

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/itchyny/gojq"
)

func newTestProgram(t *testing.T, source string) *program {
	t.Helper()
	query, err := gojq.Parse(source)
	if err != nil {
		t.Fatal(err)
	}
	p, err := newProgram(query)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestEvaluationsOfOneProgramAreIndependent(t *testing.T) {
	p := newTestProgram(t, `def f: if . == "error" then 0, error, 1 elif . == "halt" then halt elif . == "loop" then last(repeat(.))
		elif . == "break" then label $out | 0, break $out, 1 else range(.) end; . as $input | $input | f`)
	for range 2 {
		for _, test := range []struct {
			input    any
			expected string
		}{
			{2, "[0 1] <nil>"}, {0, "[] <nil>"}, {9, "[0 1 2] <nil>"}, {1, "[0] <nil>"}, {"error", "[] error: error"}, {1, "[0] <nil>"},
			{"halt", "[] halt error: null"}, {"break", "[0] <nil>"}, {"loop", "[] the evaluation took more than 10000000 steps"},
		} {
			if actual := fmt.Sprintln(p.run(test.input, &budget{stepCount: MaxSteps - 2000}, 2)); actual != test.expected+"\n" {
				t.Errorf("%v gave %q; expected %s", test.input, actual, test.expected)
			}
		}
	}
}

func TestProgramMemoryDoesNotGrowWithEvaluations(t *testing.T) {
	p := newTestProgram(t, `def f($x): first($x, 2) // 3; [f(.), (try error catch .), reduce (1, 2) as $i (0; $i), path(.a?)]`)
	readHeapBytes := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	const evaluationCount = 30_000
	before := readHeapBytes()
	for i := range evaluationCount {
		if _, err := p.run(i, &budget{}, 1); err != nil {
			t.Fatal(err)
		}
	}
	if growth := readHeapBytes() - before; growth > 8*evaluationCount {
		t.Errorf("the heap grew by %d bytes in %d evaluations", growth, evaluationCount)
	}
	runtime.KeepAlive(p)
}

func TestUnboundPatternVariableIsNotThePreviousEvaluations(t *testing.T) {
	p := newTestProgram(t, `. as {a: $a} ?// [$b] | [$a, $b]`)
	for _, test := range []struct {
		input    any
		expected string
	}{{[]any{1}, "[[<nil> 1]]"}, {map[string]any{"a": 2}, "[[2 <nil>]]"}, {[]any{3}, "[[<nil> 3]]"}} {
		if actual, err := p.run(test.input, &budget{}, 1); fmt.Sprint(actual) != test.expected {
			t.Errorf("%v gave %v (error %v); expected %s", test.input, actual, err, test.expected)
		}
	}
}
