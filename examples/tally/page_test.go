package main

import (
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testbrowser"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestPageShowsWholeRegionAndReportsOutage(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	kafka := testkafka.StartFake(t)
	page := testbrowser.Open(t, waitForViewURL(startTally(t, "--rate", "0", "--brokers", kafka.Address(), "--link", e2e.FindFreeAddress(t))))
	page.WaitForText("body.emoji #total", "0")
	page.Fill("#region", "North America")
	page.Fill("#text", "🦦")
	page.Click("#send")
	page.WaitForText("#regions .name", "North America")
	for _, width := range []int{360, 1280} {
		page.Resize(width, 700)
		if page.EvaluateCondition("(e => e.scrollWidth > e.clientWidth)(document.querySelector('#regions .name'))") {
			t.Errorf("the region is truncated in a %d px viewport", width)
		}
	}

	// The page receives no response until releaseResponses, even if confirmationTimeout expires between the clicks.
	page.MustEval(`() => {
		const send = fetch, released = new Promise((resolve) => { window.releaseResponses = resolve })
		window.requestCount = 0
		window.fetch = (...args) => (requestCount++, send(...args).finally(() => released))
	}`)
	kafka.StartOutage()
	page.Fill("#text", "🐟")
	page.Click("#send")
	page.Click("#send")
	if !page.EvaluateCondition("requestCount === 1") {
		t.Error("a double click sent two requests")
	}
	page.WaitForText("#answer", "Sending")
	page.MustEval("() => releaseResponses()")
	page.WaitForText("#answer", "Kafka has not confirmed")
}
