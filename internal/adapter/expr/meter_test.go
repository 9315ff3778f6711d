package expr

import (
	"runtime"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// The test is not parallel, since it reads the process's allocation counter.
func TestUnboundedExpressionsFailWithinBoundedMemory(t *testing.T) {
	const sharedTree = `reduce range(100) as $i (1; [., .])`
	sources := []string{
		`[repeat(1)]`, `"x" * 1e9`, `def f: [f]; f`, `"x" | until(false; . + .)`, `def f: f; try f catch 1`, `null | .[1e8] = 1`,
		`2 | until(false; . * .)`, `pow(10; 1e9)`, `reduce range(1000) as $i (1; [.])`, `[range(1e4)] | join("x" * 1e6)`,
	}
	if testtool.IsLong() {
		sources = append(sources,
			`last(range(1e18))`, `[range(1e18)]`, `[range(1e18) | {a: .}]`, `def f: def g: 1 + f; g; f`, `"x" | until(false; "\(.)\(.)")`,
			`[1] | until(false; . + .)`, `"x" | until(false; [., .] | add)`, `"\\" | until(false; tojson)`, `"x" | until(false; @base64)`,
			`null | setpath([1e8]; 1)`, `null | pick(.[1e8])`, `fromstream([[1e8], 1])`, `"x" * 1e7 | explode`, `"x" * 1e7 | . / ""`,
			`"x" * 1e7 | [match(""; "g")]`, `"x" * 1e4 | gsub("x"; "y" * 1e6)`, `[[range(1e5)], (range(1e5) | [])] | transpose`,
			`[range(1e5)] | . - map(-.)`, `[range(1e5)] | contains(reverse)`, `[range(1e5)] | [range(1e5) as $i | .[0] = $i]`,
			`[range(1e5)] as $a | def f: $a[] | f; f`, `[range(30) | [0, 1]] | [combinations]`,
			sharedTree, sharedTree+` | tojson`, sharedTree+` | . == .`, sharedTree+` | flatten`, sharedTree+` | error`, sharedTree+` | sort`,
			sharedTree+` | "\(.)"`, sharedTree+` | .[0] |= empty`, sharedTree+` | del(.[0])`, sharedTree+` | [..]`, sharedTree+` | try (. + 1) catch repeat(1) | empty`,
		)
	}
	for _, source := range sources {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		actual := evaluateToJSON(source, "")
		runtime.ReadMemStats(&after)
		checkOutput(t, source, actual, "error: more than")
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 2*MaxAllocatedBytes {
			t.Errorf("%s allocated %d MiB; expected at most %d", source, allocated>>20, 2*MaxAllocatedBytes>>20)
		}
	}
}

func TestLimitsAdmitALargeRecord(t *testing.T) {
	testtool.SkipUnlessLong(t)
	value := "[" + strings.Repeat(`{"sku":"ABCDEFGHIJKLMNOPQRSTUVWXYZ","price":19.99},`, 19_999) + `{"price":19.99}]`
	source := `.value | .[].price *= 2 | map({sku, cents: (.price * 100 | floor)}) | sort_by(.sku) | map(.cents) | add`
	checkOutput(t, source, evaluateToJSON(source, value), "79960000")
}
