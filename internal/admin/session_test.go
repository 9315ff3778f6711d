package admin

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/testbrowser"
)

// Browsers send a cookie to every port of its host, so other services see it.
func TestSessionCookieAloneGrantsNoDataOrActions(t *testing.T) {
	t.Parallel()
	base, _ := startServer(t, loopbackAddress, (&fakeStage{}).newServeFunc(Config{Token: "secret"}))
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.PostForm(base, url.Values{"token": {"secret"}})
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	location, err := response.Location()
	if err != nil {
		t.Fatal(err)
	}
	cookie, query := response.Cookies()[0].Name+"="+response.Cookies()[0].Value, "?"+location.Fragment
	for _, testCase := range []struct {
		request, cookie string
		expected        int
	}{
		{"GET /", cookie, http.StatusOK},
		{"GET /assets/main.js", cookie, http.StatusOK},
		{"GET /status", cookie, http.StatusUnauthorized},
		{"GET /assets/%2e%2e/status", cookie, http.StatusUnauthorized},
		{"GET /?sign-in", cookie, http.StatusUnauthorized},
		{"HEAD /events", cookie, http.StatusUnauthorized},
		{"POST /pause", cookie, http.StatusUnauthorized},
		{"GET /status" + query, "", http.StatusUnauthorized},
		{"HEAD /events" + query, cookie, http.StatusOK},
		{"GET /status" + query, cookie, http.StatusOK},
		{"POST /pause" + query, cookie, http.StatusOK},
	} {
		if code, _ := sendRequest(t, base, testCase.request, "", "Cookie", testCase.cookie); code != testCase.expected {
			t.Errorf("case %+v: got status %d; expected %d", testCase, code, testCase.expected)
		}
	}
}

func TestDashboardShowsWarningsAndRenewsALostSession(t *testing.T) {
	t.Parallel()
	const warning = "<b>orders-dlt</b> expires dead letters"
	stage := &fakeStage{snapshot: status.Snapshot{Warnings: []string{warning}}}
	base, _ := startServer(t, loopbackAddress, stage.newServeFunc(Config{Token: "secret"}))
	page := testbrowser.Open(t, base)
	signIn := func() {
		page.WaitForText("label", "Paste the token")
		page.Fill("#token", "secret")
		page.Click("button")
		page.WaitForText("#warnings", warning)
	}
	signIn()
	if !page.EvaluateCondition(`location.hash === ""`) {
		t.Error("the session key stays in the address bar")
	}
	page.Click("#pause")
	page.WaitForText("#notice", "Paused the group")

	page.EvaluateCondition(`(localStorage.clear(), setTimeout(() => location.reload()))`)
	signIn()
}
