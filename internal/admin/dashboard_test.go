package admin

import (
	"strings"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/testbrowser"
)

func TestDashboardSignInEscapingAndReconnection(t *testing.T) {
	t.Parallel()
	const markup = `<img id=injected src=x onerror="document.title='run'">`
	longText := markup + strings.Repeat("w", 2000)
	record := status.PendingRecord{Topic: "orders", Key: []byte(markup + "\x1b\xff"), State: "retrying", Since: time.Now().Add(-time.Minute), Error: longText}
	stage := &fakeStage{snapshot: status.Snapshot{
		Group: markup, Lag: 1,
		Snapshot:    scheduler.Snapshot{Buffered: 1, Credit: 1, BlockedKeys: 1, Retrying: []status.PendingRecord{record}},
		Workers:     []status.Worker{{Name: markup, Slots: 1000, Limit: 1, Error: longText}},
		Partitions:  []status.Partition{{Topic: "orders", Oldest: &record}},
		DeadLetters: []status.DeadLetter{{Topic: "orders", Key: record.Key, Error: longText}},
	}}
	url, stop := startServer(t, loopbackAddress, stage.newServeFunc(Config{Token: "sesame"}))
	page := testbrowser.Open(t, url)

	page.Fill("#token", "wrong")
	page.Click("button")
	page.WaitForText("[role=alert]", "not this stage's token")
	page.Fill("#token", " sesame ")
	page.Click("button")
	page.WaitForText("#connection", "Live")

	for _, selector := range []string{"#group", "#reason", "#worker-table", "#partition-table", "#retry-table", "#dead-letter-table", "#stall-table"} {
		page.WaitForText(selector, markup)
	}
	page.WaitForText("#retry-table", `\x1b\xff`)
	if page.EvaluateCondition(`document.getElementById("injected")`) {
		t.Error("markup in a key was parsed as HTML")
	}
	if page.EvaluateCondition(`(() => { try { return document.createElement("p").innerHTML = "<b>" } catch {} })()`) {
		t.Error("the content security policy lets text be parsed as HTML")
	}
	page.Resize(360, 700)
	if !page.EvaluateCondition(`document.documentElement.scrollWidth <= 360`) {
		t.Error("the page overflows a 360 px viewport")
	}

	address := strings.TrimPrefix(url, "http://")
	stop()
	page.WaitForText("#offline", "Disconnected")
	if !page.EvaluateCondition(`document.getElementById("pause").disabled`) {
		t.Error("the Pause button is enabled while disconnected")
	}
	_, stop = startServer(t, address, stage.newServeFunc(Config{Token: "sesame"}))
	page.WaitForText("#connection", "Live")

	// Blocking Snapshot simulates a suspended stage, whose connections stay open.
	stage.updateSnapshot(func(*status.Snapshot) { page.WaitForText("#offline", "Disconnected") })
	stop()
	startServer(t, address, stage.newServeFunc(Config{Token: "renewed"}))
	page.WaitForText("label", "Paste the token")
}
