package groupstate

import (
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

func TestAlertsUseOnlyTheSummarysSpareBytes(t *testing.T) {
	summary := Summary{Name: strings.Repeat("n", maxNameBytes), State: strings.Repeat("s", maxStateBytes), AdminURL: strings.Repeat("u", maxURLBytes)}
	encodeSummary := func() []offsetmap.Section {
		_, sections := Entry{Summary: summary}.Encode()
		return sections
	}
	maxLength := len(encodeSummary()[0].Payload)
	summary.WorkerProblem, summary.Worker, summary.BlockedPartition = "failing", strings.Repeat("é", 100)+"-7", strings.Repeat("t", 249)+":41"
	for urlLength := range maxURLBytes + 1 {
		summary.AdminURL = strings.Repeat("u", urlLength)
		sections := encodeSummary()
		decoded := DecodeEntry(sections).Summary
		hasAlerts := strings.HasSuffix(decoded.Worker, "é-7") && strings.HasSuffix(decoded.BlockedPartition, ":41")
		if length := len(sections[0].Payload); length > maxLength || urlLength <= 60 && !hasAlerts {
			t.Errorf("a URL of %d bytes gives %d bytes and %+v; expected at most %d, with the alerts' suffixes", urlLength, length, decoded, maxLength)
		}
	}
}
