package admin_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/testbrowser"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/pkg/stage"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestDashboardBrowsesReplaysAndDismissesRecords(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	const value = "<img id=injected>"
	p := startPipeline(t, stage.Config{OnFailure: stage.FailureHold, AdminToken: "secret"})
	var isFixed atomic.Bool
	p.startWorker(func(_ context.Context, record worker.Record) ([]worker.Result, error) {
		if !isFixed.Load() {
			return nil, worker.Reject(errors.New("invalid amount"))
		}
		return []worker.Result{{Value: record.Key}}, nil
	})
	for i := range 25 {
		p.broker.Produce(p.source, kgo.KeyStringRecord(fmt.Sprint("acct-", i), value))
	}
	page := testbrowser.Open(t, "http://"+p.adminAddress)
	page.Fill("#token", "secret")
	page.Click("button")
	page.WaitForText("#held-title", "25 held records, showing 1 to 20")
	page.Click("#held-next")
	page.WaitForText("#held-title", "21 to 25")
	expectValue := func(table string) {
		page.Click(table + " [data-value]")
		page.WaitForText("#value-text", value)
		page.Click("#value-close")
	}
	expectValue("#held-table")
	page.Click("#skip-all")
	page.Click("#skip-confirm")
	page.WaitForText("#notice", "Skipped 25 records")

	isFixed.Store(true)
	p.broker.Produce(p.source, kgo.KeyStringRecord("acct-3", "newer"))
	p.broker.WaitForRecords(p.sink, 1)
	page.Fill("#find-query", "acct-3")
	page.Click("#find")
	page.WaitForText("#find-table", ":0:3dead-lettered")
	page.Click("#find-table [data-replay]")
	page.Click("#replay-confirm")
	page.WaitForText("#notice", "has a newer record")
	page.Click("#find-table [data-replay]")
	page.Click("#replay-superseded")
	page.Click("#replay-confirm")
	page.WaitForText("#notice", "Replayed 1 dead letter")
	page.WaitForText("#find-table", "Its dead letter is replayed")
	if keys := testkafka.GetValues(p.broker.WaitForRecords(p.sink, 2)); !slices.Equal(keys, []string{"acct-3", "acct-3"}) {
		t.Errorf("the results are %q; expected acct-3 twice", keys)
	}
	page.WaitForText("#letter-table", "1 to 20 of 24")
	expectValue("#letter-table")
	page.Click("#letter-table [data-dismiss]")
	page.Click("#dismiss-confirm")
	page.WaitForText("#letter-table", "1 to 20 of 23")

	page.Click("#limit-open")
	page.Fill("#limit-in-flight", "7")
	page.Click("#limit-confirm")
	page.WaitForText("#notice", "7 in flight (set by an operator)")
}

func TestValuesRequireAnAdminToken(t *testing.T) {
	t.Parallel()
	p := startPipeline(t, stage.Config{})
	response, err := http.Post("http://"+p.adminAddress+"/value", "application/json", strings.NewReader(`{"record":"`+p.source+`:0:0"}`))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusForbidden {
		t.Errorf("POST /value returned %d; expected 403", response.StatusCode)
	}
}
