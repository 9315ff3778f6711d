package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/pkg/stage"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestHandlerReturnsZeroOneOrManyResults(t *testing.T) {
	t.Parallel()
	forEachSinkOwner(t, 1, func(t *testing.T, p *e2e.Pipeline) {
		p.Kafka.ProduceValues(p.Source, "one", "", "two three four", "")
		splitWords := worker.Many(func(_ context.Context, line []byte) ([][]byte, error) { return bytes.Fields(line), nil })
		startInProcessWorker(t, p, p.StartStage("--order", "partition").ListenAddress, worker.Config{}, splitWords.Handle)
		p.WaitForZeroLag()

		assertTopicValues(t, p, p.Sink, "one", "two", "three", "four")
		var sourceOffsets []int64
		for _, result := range p.Kafka.ReadAll(p.Sink) {
			sourceOffsets = append(sourceOffsets, audit.GetResultSource(result).Offset)
		}
		if !slices.Equal(sourceOffsets, []int64{0, 2, 2, 2}) {
			t.Errorf("the results name offsets %v; expected 0, 2, 2, 2", sourceOffsets)
		}
	})
}

// This test isn't parallel, since it counts the whole process's goroutines.
func TestRunLeaksNoGoroutines(t *testing.T) {
	before := goleak.IgnoreCurrent()
	for _, stageWrites := range []bool{false, true} {
		t.Run(fmt.Sprint("stage writes ", stageWrites), func(t *testing.T) {
			p := e2e.New(t, 2)
			p.StageWrites, p.ExpectedResult = stageWrites, bytes.Clone
			p.Produce(20, 4)
			stageAddress, _ := startInProcessStage(t, p, nil, stage.Config{Admin: "127.0.0.1:0"})
			startInProcessWorker(t, p, stageAddress, worker.Config{Concurrency: 4, Admin: "127.0.0.1:0"}, func(_ context.Context, r worker.Record) ([]worker.Result, error) {
				if string(r.Value) == "value-7" {
					return nil, worker.Reject(errors.New("invalid record"))
				}
				return []worker.Result{{Value: r.Value}}, nil
			})
			p.DrainAndCheck()
		})
	}
	defer goleak.VerifyNone(t, before) // VerifyNone lists the leaked goroutines if WaitUntil times out.
	e2e.WaitUntil(t, "every goroutine to end", func() bool { return goleak.Find(before) == nil })
}
