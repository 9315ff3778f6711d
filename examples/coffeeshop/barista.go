package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/weirbridge/weir/pkg/worker"
)

const (
	// tableWaitTimeout is how long a barista waits for space on the table. It is less than
	// the worker's Timeout.
	tableWaitTimeout = 45 * time.Second
	cleanupDuration  = 1200 * time.Millisecond
)

var (
	baristaNames = []string{"Arlo", "Bea", "Cleo", "Dev", "Esme", "Finn"}
	errTripped   = errors.New("the barista tripped")
)

// A barista is one Weir worker with one slot. shop.mu guards its fields.
type barista struct {
	Name          string  `json:"name"`
	Activity      string  `json:"activity"` // "idle", "brewing", "holding" or "mopping"
	CurrentTicket *ticket `json:"currentTicket"`
	BrewSeconds   float64 `json:"seconds"` // The brew time of the current drink.
	Leaving       bool    `json:"leaving"`

	cancel context.CancelFunc
	trip   chan struct{} // Nil unless an order is in progress.
}

func (s *shop) hireBarista() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	nameIndex := slices.IndexFunc(baristaNames, func(name string) bool { return s.board.findBarista(name) == nil })
	if nameIndex < 0 {
		return httpError{http.StatusConflict, "The shop already has the maximum number of baristas."}
	}
	workerCtx, cancel := context.WithCancel(s.ctx)
	assignee := &barista{Name: baristaNames[nameIndex], Activity: "idle", cancel: cancel}
	s.board.Baristas = append(s.board.Baristas, assignee)

	handler := worker.Func(func(ctx context.Context, record worker.Record) (o order, err error) {
		if err := json.Unmarshal(record.Value, &o); err != nil {
			return o, worker.Reject(err)
		}
		return o, s.serveOrder(ctx, workerCtx, assignee, o, record.IdempotencyKey())
	})
	s.group.Go(func() error {
		defer s.updateBoard(func(b *board) {
			b.Baristas = slices.DeleteFunc(b.Baristas, func(other *barista) bool { return other == assignee })
		})
		// After workerCtx is canceled, Run accepts no more orders and finishes the current one.
		return worker.Run(workerCtx, handler, worker.Config{
			Name: assignee.Name, Stages: []string{s.stageAddress}, Log: s.log,
		})
	})
	return nil
}

// serveOrder makes one order and updates the board. If it returns an error, the stage
// redelivers the order to any free barista.
func (s *shop) serveOrder(ctx, workerCtx context.Context, assignee *barista, o order, idempotencyKey string) error {
	if brewDurations[o.Drink] == 0 {
		return worker.Reject(errors.New("the drink is not on the menu"))
	}
	select {
	case <-s.restored:
	case <-ctx.Done():
		return ctx.Err()
	case <-workerCtx.Done():
		return worker.Unavailable(errors.New("the barista is leaving"))
	}
	// An order is delivered again if its result was not committed, as in a broker outage.
	var isFinished bool
	if s.updateBoard(func(*board) { isFinished = slices.Contains(s.finishedKeys, idempotencyKey) }); isFinished {
		return nil
	}
	var t ticket
	trip := make(chan struct{})
	s.updateBoard(func(b *board) {
		t = b.removeTicket(o)
		assignee.Activity, assignee.CurrentTicket, assignee.BrewSeconds, assignee.trip = "brewing", &t, brewDurations[o.Drink].Seconds(), trip
	})
	err := s.makeCoffee(ctx, workerCtx, assignee, o, trip)
	s.updateBoard(func(b *board) {
		assignee.Activity, assignee.CurrentTicket, assignee.trip = "idle", nil, nil
		switch {
		case slices.Contains(s.finishedKeys, idempotencyKey): // A concurrent delivery finished first.
			if err == nil {
				<-s.tableSemaphore
			}
		case err == nil:
			s.finishedKeys = slices.Insert(s.finishedKeys[:min(len(s.finishedKeys), maxFinishedKeys-1)], 0, idempotencyKey)
			b.removeTicket(o) // A concurrent delivery that failed has put it back.
			t.readyAt = time.Now()
			b.Table = append(b.Table, t)
		default:
			t.Retries++
			b.Waiting = slices.Insert(b.Waiting, 0, t)
		}
	})
	if errors.Is(err, errTripped) {
		s.updateBoard(func(*board) { assignee.Activity = "mopping" })
		time.Sleep(cleanupDuration)
		s.updateBoard(func(*board) { assignee.Activity = "idle" })
	}
	return err
}

func (s *shop) makeCoffee(ctx, workerCtx context.Context, assignee *barista, o order, trip <-chan struct{}) error {
	select {
	case <-s.newBrewTimer(brewDurations[o.Drink]):
	case <-trip:
		return errTripped
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case s.tableSemaphore <- struct{}{}:
		return nil
	default:
	}

	// Blocking here is the only back-pressure code that the shop needs. A worker whose slot
	// is busy grants no credit, so orders stay in Kafka and the lag grows.
	s.updateBoard(func(*board) { assignee.Activity = "holding" })
	select {
	case s.tableSemaphore <- struct{}{}:
		return nil
	case <-trip:
		return errTripped
	case <-ctx.Done():
	case <-workerCtx.Done():
	case <-time.After(tableWaitTimeout):
	}
	return worker.Unavailable(errors.New("the serving table is full")) // Unavailable does not count as an attempt.
}

func (b *board) findBarista(name string) *barista {
	if i := slices.IndexFunc(b.Baristas, func(b *barista) bool { return b.Name == name }); i >= 0 {
		return b.Baristas[i]
	}
	return nil
}

// newBaristaAction returns an action that calls apply on the barista named in the URL
// path.
func (s *shop) newBaristaAction(apply func(*barista) error) action {
	return func(r *http.Request) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if b := s.board.findBarista(r.PathValue("name")); b != nil {
			return apply(b)
		}
		return httpError{http.StatusNotFound, "There is no barista with that name."}
	}
}

func dismissBarista(b *barista) error {
	b.Leaving = true
	b.cancel()
	return nil
}

func tripBarista(b *barista) error {
	if b.trip == nil {
		return httpError{http.StatusConflict, b.Name + " has no order in progress."}
	}
	close(b.trip)
	b.trip = nil
	return nil
}
