package stage

import (
	"strings"
	"testing"
)

func TestContradictorySchedulingFlagsAreRefused(t *testing.T) {
	for expected, config := range map[string]Config{
		`--priority names "order"`:        {Priorities: map[string]int{"order": 1}},
		"--latest-only needs --order key": {LatestOnly: true, Order: OrderNone},
		"needs --order key or none":       {FairBy: ".key", Order: OrderPartition},
	} {
		config.Topics, config.Group = []string{sourceTopic}, testGroup
		config.setDefaults()
		if err := config.validate(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("validate returned error %v; expected %q", err, expected)
		}
	}
}
