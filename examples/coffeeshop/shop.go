package main

import (
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/weirbridge/weir/pkg/kafkaconfig"
	"github.com/weirbridge/weir/pkg/stage"
)

const (
	tableSize      = 6
	maxServedShown = 6
	// maxFinishedKeys far exceeds the number of coffees that are made between two commits.
	maxFinishedKeys = 1000
	// pickupDelay is how long a coffee stays on the table before its customer collects it.
	pickupDelay = 1500 * time.Millisecond
)

type order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Drink    string `json:"drink"`
}

// A ticket is an order on the board.
type ticket struct {
	order
	Retries int `json:"retries"`
	readyAt time.Time
}

// A board is the state that the page displays. It does not affect scheduling, which is
// the stage's responsibility.
type board struct {
	Waiting  []ticket   `json:"waiting"`
	Baristas []*barista `json:"baristas"`
	Table    []ticket   `json:"table"`
	Served   []ticket   `json:"served"` // At most maxServedShown, newest first.

	ServedCount   int  `json:"servedCount"`
	RejectedCount int  `json:"rejectedCount"`
	Rush          bool `json:"rush"`
	LeaveTable    bool `json:"leaveTable"`
}

type shop struct {
	config
	log            *zap.Logger
	kafkaOptions   []kgo.Opt
	producer       *kgo.Client
	stage          stage.Control
	stageAddress   string        // The stage's listen address, for workers.
	tableSemaphore chan struct{} // One token for each cup on the table.
	restored       chan struct{} // Closed once the board has the coffees of earlier runs.
	ctx            context.Context
	group          *errgroup.Group

	mu           sync.Mutex
	board        board
	finishedKeys []string // The idempotency keys of the last maxFinishedKeys coffees, newest first.
}

func newShop(c config) (*shop, error) {
	logger, err := zap.NewDevelopment(zap.IncreaseLevel(zap.WarnLevel), zap.AddStacktrace(zap.FatalLevel), zap.WithCaller(false))
	if err != nil {
		return nil, err
	}
	options, err := kafkaconfig.LoadOptions(c.brokers, c.kafkaConfig)
	if err != nil {
		return nil, err
	}
	producer, err := kgo.NewClient(slices.Concat(options, []kgo.Opt{
		kgo.DefaultProduceTopic(c.name + "-orders"), kgo.RecordDeliveryTimeout(10 * time.Second), kgo.UnknownTopicRetries(-1),
	})...)
	if err != nil {
		return nil, err
	}
	return &shop{
		config: c, log: logger, kafkaOptions: options, producer: producer,
		tableSemaphore: make(chan struct{}, tableSize), restored: make(chan struct{}),
	}, nil
}

// run serves until ctx ends, and then waits for the workers to drain.
func (s *shop) run(ctx context.Context, listener net.Listener) error {
	defer s.producer.Close()
	s.group, s.ctx = errgroup.WithContext(ctx)

	listenAddress := make(chan string, 1)
	s.group.Go(func() error {
		return stage.Run(s.ctx, stage.Config{
			Brokers: s.brokers, KafkaConfig: s.kafkaConfig, Topics: []string{s.name + "-orders"}, Group: s.name, CreateTopics: true,
			// A coffee and its order's offset are committed in one transaction.
			Sink: s.name + "-coffees", ExactlyOnce: true,
			RetryForever: true, Backoff: 100 * time.Millisecond, BackoffMax: time.Second,
			Listen: "127.0.0.1:0", OnListen: func(address, _ net.Addr) { listenAddress <- address.String() },
			Control: &s.stage, Log: s.log,
		})
	})
	select {
	case s.stageAddress = <-listenAddress:
	case <-s.ctx.Done():
		return s.group.Wait()
	}
	s.group.Go(s.restoreBoard)
	for range 3 {
		_ = s.hireBarista() // Cannot fail: 3 is less than len(baristaNames).
	}
	s.runPeriodically(100*time.Millisecond, s.pickUpCoffee)
	s.runPeriodically(400*time.Millisecond, s.placeRushOrder)

	server := &http.Server{Handler: s.newRouter(), ReadTimeout: 10 * time.Second}
	context.AfterFunc(s.ctx, func() { _ = server.Close() })
	s.group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	log.Print("The shop is open at http://", listener.Addr())
	return s.group.Wait()
}

func (s *shop) runPeriodically(interval time.Duration, apply func()) {
	s.group.Go(func() error {
		for ticks := time.Tick(interval); s.ctx.Err() == nil; <-ticks {
			apply()
		}
		return nil
	})
}

func (s *shop) updateBoard(change func(*board)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.board)
}

// pickUpCoffee moves the oldest coffee from Table to Served once pickupDelay has elapsed.
func (s *shop) pickUpCoffee() {
	s.updateBoard(func(b *board) {
		if b.LeaveTable || len(b.Table) == 0 || time.Since(b.Table[0].readyAt) < pickupDelay {
			return
		}
		b.addServed(b.Table[0])
		b.Table = b.Table[1:]
		<-s.tableSemaphore
	})
}

func (b *board) addServed(t ticket) {
	b.Served = slices.Insert(b.Served[:min(len(b.Served), maxServedShown-1)], 0, t)
	b.ServedCount++
}

// removeTicket removes and returns o's ticket from Waiting. It creates a ticket for an
// order that was placed before a restart.
func (b *board) removeTicket(o order) ticket {
	i := slices.IndexFunc(b.Waiting, func(t ticket) bool { return t.ID == o.ID })
	if i < 0 {
		return ticket{order: o}
	}
	t := b.Waiting[i]
	b.Waiting = slices.Delete(b.Waiting, i, i+1)
	return t
}
