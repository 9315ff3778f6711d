package admin

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/proto"

	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/testbrowser"
)

// badgeContrastScript returns the lowest contrast ratio among the badges of states, on the page's background.
const badgeContrastScript = `states => Math.min(...states.map(state => {
	const badge = document.body.appendChild(Object.assign(document.createElement("span"), {className: "badge"}));
	badge.dataset.state = state;
	const style = getComputedStyle(badge), canvas = new OffscreenCanvas(1, 1).getContext("2d");
	const [, background, text] = [getComputedStyle(document.body).backgroundColor, style.backgroundColor, style.color].map(color => {
		canvas.fillStyle = color;
		canvas.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(c => c / 255).map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	});
	badge.remove();
	return Math.max(background / text, text / background);
}))`

func TestDashboardUsability(t *testing.T) {
	t.Parallel()
	stage := &fakeStage{snapshot: status.Snapshot{
		Lag: 50, GroupPartitions: 3, Snapshot: scheduler.Snapshot{BlockedKeys: 50}, Workers: []status.Worker{{Name: "worker-1", Slots: 16, Limit: 16}},
	}}
	for offset := range int64(20) {
		stage.snapshot.Retrying = append(stage.snapshot.Retrying,
			status.PendingRecord{Topic: "customer-orders", Offset: 1e6 + offset, State: "retrying", Since: time.Now().Add(-time.Minute), Error: "account is locked"})
	}
	base, _ := startServer(t, loopbackAddress, stage.newServeFunc(Config{Token: "secret"}))
	page := testbrowser.Open(t, base)
	page.Fill("#token", "secret")
	page.Click("button")
	page.WaitForText("#retry-table", "account is locked")

	for _, theme := range []string{"light", "dark"} {
		if err := (proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: theme}}}).Call(page); err != nil {
			t.Fatal(err)
		}
		if ratio := page.MustEval(badgeContrastScript, status.States).Num(); ratio < 4.5 {
			t.Errorf("a badge has a contrast of %.2f in the %s theme; expected at least 4.5", ratio, theme)
		}
	}
	if !strings.Contains(page.MustElement("#retry-table").MustText(), "20 of 50") {
		t.Error("the truncated list does not state its total")
	}
	page.Resize(390, 700)
	if !page.EvaluateCondition(`[...document.querySelectorAll("td, td button")].every(e => e.getBoundingClientRect().right <= 390)`) {
		t.Error("a table is cut off at 390 px")
	}

	page.MustElement("#retry-table code").MustHover()
	stage.updateSnapshot(func(s *status.Snapshot) { s.Retrying, s.Group = slices.Clone(s.Retrying[1:]), "updated" })
	page.WaitForText("#group", "updated")
	if first := page.MustElement("#retry-table code").MustText(); first != "customer-orders:0:1000000" {
		t.Errorf("the row under the pointer changed to %s", first)
	}

	page.MustElement("#pause").MustClick() // The mouse stays here for the second click.
	page.WaitForText("#state", "paused")
	page.WaitForText("#notice", "may not apply to 3 partitions")
	page.Mouse.MustClick(proto.InputMouseButtonLeft)
	stage.updateSnapshot(func(s *status.Snapshot) { s.Group = "clicked" })
	page.WaitForText("#group", "clicked")
	if !stage.Snapshot().Paused {
		t.Error("the second click of a slow double click resumed the stage")
	}

	// localhost and 127.0.0.1 are different sites.
	otherSite := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `<html><a href=%q>link</a>`, base) }))
	defer otherSite.Close()
	page.MustNavigate(strings.Replace(otherSite.URL, "127.0.0.1", "localhost", 1))
	page.Click("a")
	page.WaitForText("#connection", "Live") // The sign-in page, which a lost session would show, has no such element.
	if !page.EvaluateCondition(`document.getElementById("sign-out")`) {
		t.Fatal("the page has no sign-out button")
	}
	page.Click("#sign-out")
	page.WaitForText("label", "Paste the token")
}

func TestPauseArrivesWithSixTabsOpen(t *testing.T) {
	t.Parallel()
	base, _ := startServer(t, loopbackAddress, new(fakeStage).newServeFunc(Config{}))
	page := testbrowser.Open(t, base)
	page.WaitForText("#connection", "Live")
	for range 5 {
		page.Browser().MustPage(base).Timeout(30*time.Second).MustElementR("#connection", "Live")
	}
	page.MustActivate()
	page.Click("#pause")
	page.WaitForText("#state", "paused")
}
