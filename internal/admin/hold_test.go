package admin_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/testbrowser"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/pkg/stage"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestDashboardRetriesAndSkipsHeldRecords(t *testing.T) {
	t.Parallel()
	p := startPipeline(t, stage.Config{OnFailure: stage.FailureHold})
	var validValue, errorText atomic.Value
	errorText.Store("<b>amount</b> is not a number")
	p.startWorker(func(_ context.Context, record worker.Record) ([]worker.Result, error) {
		if validValue.Load() != string(record.Value) {
			return nil, worker.Reject(errors.New(errorText.Load().(string)))
		}
		return []worker.Result{{Value: record.Value}}, nil
	})
	p.broker.Produce(p.source, kgo.KeyStringRecord("acct-1", "a"), kgo.KeyStringRecord("acct-2", "b"), kgo.KeyStringRecord("acct-3", "c"))
	page := testbrowser.Open(t, "http://"+p.adminAddress)
	page.WaitForText("#state", "key-held")
	page.WaitForText("#held-title", "3 held records")
	page.WaitForText("#held-table", "<b>amount</b> is not a number")

	errorText.Store("amount is still invalid")
	page.Click("#retry-all")
	page.WaitForText("#notice", "Retried 3 records: 3 held again")
	// A frame that was sampled during the retry lacks rows, and can arrive after the notice.
	page.WaitForText("#held-table tbody tr:nth-child(3)", "amount is still invalid")
	page.WaitForText("#held-title", "3 held records")
	validValue.Store("a")
	page.Click(`#held-table [data-retry="` + p.source + `:0:0"]`)
	page.WaitForText("#notice", "Retried 1 record: 1 succeeded")
	page.Click("#skip-all")
	page.Click("#skip-confirm")
	page.WaitForText("#notice", "Skipped 2 records")
	page.WaitForText("#state", "idle")
	if got := slices.Sorted(slices.Values(testkafka.GetValues(p.broker.ReadAll(p.source + "-dlt")))); !slices.Equal(got, []string{"b", "c"}) {
		t.Errorf("the dead letters are %q; expected b and c", got)
	}
}
