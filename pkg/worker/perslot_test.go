package worker_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirbridge/weir/pkg/worker"
)

// A nonThreadSafeHandler is not safe for concurrent use.
type nonThreadSafeHandler struct {
	busy   bool
	closed int
}

func (f *nonThreadSafeHandler) Handle(_ context.Context, record worker.Record) ([]worker.Result, error) {
	if f.busy || f.closed > 0 {
		return nil, errors.New("called concurrently or after Close")
	}
	f.busy = true
	if string(record.Value) == "panic" {
		panic("broken")
	}
	time.Sleep(time.Second)
	f.busy = false
	return nil, nil
}

func (f *nonThreadSafeHandler) Close() error {
	f.closed++
	return nil
}

func TestPerSlotGivesEachCallItsOwnInstance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var instances []*nonThreadSafeHandler
		handler, _ := worker.PerSlot(func() (worker.Handler, error) {
			instances = append(instances, &nonThreadSafeHandler{})
			return instances[len(instances)-1], nil
		})
		func() {
			defer func() { _ = recover() }()
			_, _ = handler.Handle(t.Context(), worker.Record{Value: []byte("panic")})
			t.Error("the panic was not propagated")
		}()
		var slots sync.WaitGroup
		for range 4 {
			slots.Go(func() {
				for range 3 {
					if _, err := handler.Handle(t.Context(), worker.Record{}); err != nil {
						t.Error(err)
					}
				}
			})
		}
		time.Sleep(2500 * time.Millisecond)
		_ = handler.(io.Closer).Close() // Close runs while the last calls are in progress.
		slots.Wait()
		if len(instances) != 5 {
			t.Errorf("%d instances, expected one that panicked and one for each slot", len(instances))
		}
		for i, instance := range instances {
			if instance.closed != 1 {
				t.Errorf("instance %d was closed %d times", i, instance.closed)
			}
		}
	})
}

func TestPerSlotReportsInstancesItCannotCreate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		licences := 1
		create := func() (worker.Handler, error) {
			if licences--; licences < 0 {
				return nil, io.EOF
			}
			return &nonThreadSafeHandler{}, nil
		}
		handler, _ := worker.PerSlot(create)
		var first sync.WaitGroup
		defer first.Wait()
		first.Go(func() { _, _ = handler.Handle(t.Context(), worker.Record{}) })
		synctest.Wait()
		if _, err := handler.Handle(t.Context(), worker.Record{}); !errors.Is(err, worker.ErrUnavailable) {
			t.Errorf("a later instance: got %v, expected unavailable", err)
		}
		if _, err := worker.PerSlot(create); !errors.Is(err, io.EOF) {
			t.Errorf("the first instance: got %v, expected its error", err)
		}
	})
}

func TestPerSlotTakesBatchesOnlyIfItsInstancesDo(t *testing.T) {
	single, _ := worker.PerSlot(func() (worker.Handler, error) { return &nonThreadSafeHandler{}, nil })
	if _, ok := single.(worker.BatchHandler); ok {
		t.Error("a plain handler became a batch handler")
	}
	batch, _ := worker.PerSlot(func() (worker.Handler, error) { return worker.Batch(identity[[]string]), nil })
	replies, err := batch.(worker.BatchHandler).HandleBatch(t.Context(), []worker.Record{{Value: []byte("a")}, {Value: []byte("b")}})
	if err != nil || describeReply(replies[1].Results, replies[1].Err) != "[=b]" {
		t.Errorf("the batch returned %v, %v; expected the result b for the second record", replies, err)
	}
}
