package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/pkg/stage"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestSlowStepRunsEachRecordOnce(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	const recordCount = 45 // The steps take longer in total than the stage allows for a recall and a close.
	p := e2e.New(t, 1)
	p.Produce(recordCount, recordCount)
	var stepCount atomic.Int64
	stageAddress, _ := startInProcessStage(t, p, func(context.Context, *stage.Record) (bool, error) {
		stepCount.Add(1)
		time.Sleep(400 * time.Millisecond)
		return true, nil
	}, stage.Config{})
	p.StartWorker(nil, recordCount, "--stage", stageAddress, "--timeout", "3s")
	p.WaitForZeroLag()
	if callCount := p.Service.CountCalls(nil); callCount != recordCount || stepCount.Load() != recordCount {
		t.Errorf("%d handler calls and %d step calls; expected %d of each", callCount, stepCount.Load(), recordCount)
	}
}

func TestOutcomesAreSettledWhileStepBlocks(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Produce(4, 4)
	released := make(chan struct{})
	defer close(released)
	control := new(stage.Control)
	stageAddress, _ := startInProcessStage(t, p, func(_ context.Context, record *stage.Record) (bool, error) {
		if record.Offset == 3 {
			<-released
		}
		return true, nil
	}, stage.Config{Control: control})
	p.StartWorker(nil, 4, "--stage", stageAddress, "--timeout", "1h")
	p.Kafka.WaitForRecords(p.Sink, 3)
	e2e.WaitUntil(t, "a lag of 1", func() bool { return control.Status().Lag == 1 })
}

func TestPauseDuringStepReturnsTheRecord(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Produce(1, 1)
	control := new(stage.Control)
	var stepCount atomic.Int64
	stageAddress, _ := startInProcessStage(t, p, func(context.Context, *stage.Record) (bool, error) {
		if stepCount.Add(1) == 1 {
			control.Pause() // Pause completes the stream that this delivery was for.
			control.Resume()
		}
		return true, nil
	}, stage.Config{Control: control})
	p.StartWorker(nil, 1, "--stage", stageAddress)
	p.DrainAndCheckStrict()
	if actual := stepCount.Load(); actual != 2 {
		t.Errorf("%d step calls; expected 2", actual)
	}
}

func TestStepMapsDropsAndFails(t *testing.T) {
	t.Parallel()
	forEachSinkOwner(t, 1, func(t *testing.T, p *e2e.Pipeline) {
		p.Kafka.ProduceValues(p.Source, "map", "drop", "reject", "fail once", "panic once", "last", "drop")
		attemptCount := map[string]int{}
		step := func(_ context.Context, r *stage.Record) (bool, error) {
			value := string(r.Value)
			copy(r.Value, bytes.ToUpper(r.Value)) // This in-place change must not affect a retry or a dead letter.
			switch attemptCount[value]++; {
			case value == "reject":
				return false, worker.Reject(errors.New("invalid record"))
			case value == "fail once" && attemptCount[value] == 1:
				return false, errors.New("transient failure")
			case value == "panic once" && attemptCount[value] == 1:
				panic("transient failure")
			}
			r.Value = fmt.Appendf(r.Value, " %d", attemptCount[value])
			return value != "drop", nil
		}
		stageAddress, _ := startInProcessStage(t, p, step, stage.Config{Order: stage.OrderPartition})
		p.StartWorker(nil, 2, "--stage", stageAddress)
		p.WaitForZeroLag()

		assertTopicValues(t, p, p.Sink, "re:MAP 1", "re:FAIL ONCE 2", "re:PANIC ONCE 2", "re:LAST 1")
		assertTopicValues(t, p, p.DeadLetterTopic, "reject")
	})
}

func TestHungStepTimesOutAndDoesNotBlockShutdown(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Kafka.ProduceValues(p.Source, "hang")
	release, deadLetterTopic := make(chan struct{}), p.Kafka.NewTopic(1)
	defer close(release)
	stageAddress, stop := startInProcessStage(t, p, func(context.Context, *stage.Record) (bool, error) {
		<-release
		return true, nil
	}, stage.Config{Attempts: 1, DeadLetterTopic: deadLetterTopic})
	startInProcessWorker(t, p, stageAddress, worker.Config{Timeout: 200 * time.Millisecond}, echoValue)
	p.Kafka.WaitForRecords(deadLetterTopic, 1)
	stop()
}
