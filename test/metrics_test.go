package test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestWorkerMetricsCountRecordsAndCalls(t *testing.T) {
	t.Parallel()
	const recordCount = 200
	p := e2e.New(t, 1)
	p.Produce(recordCount, recordCount)
	stage, address := p.StartStage(), e2e.FindFreeAddress(t)
	waitForMetric := func(name string, expected int) {
		t.Helper()
		e2e.WaitUntil(t, fmt.Sprint(name, " to be ", expected), func() bool { return getMetric(t, address, name) == expected })
	}

	// Pausing the stage makes it send all records in one delivery.
	runProcessor1(t, []string{"pause", "--admin", stage.AdminAddress})
	released := make(chan struct{})
	var hasStarted atomic.Bool
	startInProcessWorker(t, p, stage.ListenAddress, worker.Config{Batch: recordCount, Admin: address}, func(ctx context.Context, _ worker.Record) ([]worker.Result, error) {
		hasStarted.Store(true)
		select {
		case <-released:
		case <-ctx.Done():
		}
		return nil, nil
	})
	stage.WaitForStatus("every record to be fetched", func(r status.Report) bool { return r.Buffered == recordCount })
	runProcessor1(t, []string{"resume", "--admin", stage.AdminAddress})
	e2e.WaitUntil(t, "the first call", hasStarted.Load)
	waitForMetric("weir_worker_queued_records", recordCount-1)

	close(released)
	p.WaitForZeroLag()
	waitForMetric("weir_worker_queued_records", 0)
	waitForMetric("weir_worker_call_duration_seconds_count", recordCount)
}
