package main

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	maxBacklog    = 16
	maxNameLength = 40
	// confirmationTimeout is how long the till waits for Kafka's acknowledgement.
	confirmationTimeout = 5 * time.Second
)

// brewDurations maps each drink on the menu to its brew time.
var brewDurations = map[string]time.Duration{
	"espresso":   1200 * time.Millisecond,
	"tea":        1600 * time.Millisecond,
	"cappuccino": 2200 * time.Millisecond,
	"latte":      2600 * time.Millisecond,
}

var (
	drinks        = slices.Sorted(maps.Keys(brewDurations))
	rushCustomers = strings.Fields("Ada Bo Chidi Dara Eli Farah Gus Hana Ines Jun Kofi Lena Mina Noor Omar Pia Quinn Rui Sam Tariq Uma Vik Wen Yara Zoë")
)

// An httpError is an error with an HTTP status.
type httpError struct {
	status  int
	message string
}

func (r httpError) Error() string { return r.message }

// placeOrder produces an order to Kafka, or returns a 429 error if the backlog has
// reached maxBacklog.
func (s *shop) placeOrder(customer, drink string) (order, error) {
	o := order{ID: rand.Text(), Customer: strings.TrimSpace(customer), Drink: drink}
	if n := utf8.RuneCountInString(o.Customer); n == 0 || n > maxNameLength || !utf8.ValidString(o.Customer) {
		return o, httpError{http.StatusBadRequest, fmt.Sprintf("Give the customer's name, in at most %d characters.", maxNameLength)}
	}
	if brewDurations[drink] == 0 {
		return o, httpError{http.StatusBadRequest, "Choose a drink from: " + strings.Join(drinks, ", ") + "."}
	}

	lag, full := s.stage.Status().Lag, false
	s.updateBoard(func(b *board) {
		if full = b.countBacklog(lag) >= maxBacklog; full {
			b.RejectedCount++
		} else {
			b.Waiting = append(b.Waiting, ticket{order: o})
		}
	})
	if full {
		return o, httpError{http.StatusTooManyRequests, "The shop is full. Try again in a moment."}
	}

	// The customer is the record key, so each customer's orders are processed in order.
	value, _ := json.Marshal(o) // Marshal cannot fail on string fields.
	// ProduceSync would block for a whole outage, because a record that was sent cannot be canceled.
	result := make(chan error, 1)
	s.producer.Produce(s.ctx, &kgo.Record{Key: []byte(o.Customer), Value: value}, func(_ *kgo.Record, err error) {
		if err != nil {
			s.updateBoard(func(b *board) { b.removeTicket(o) })
			err = httpError{http.StatusServiceUnavailable, "Kafka did not accept the order: " + err.Error()}
		}
		result <- err
	})
	select {
	case err := <-result:
		return o, err
	case <-time.After(confirmationTimeout):
		return o, httpError{http.StatusGatewayTimeout, "Kafka has not confirmed the order. Order again only if it leaves the board unserved."}
	}
}

// countBacklog returns the number of unfinished orders. lag includes orders from before a
// restart; the board includes orders that lag does not reflect yet.
func (b *board) countBacklog(lag int64) int {
	boardCount := len(b.Waiting)
	for _, barista := range b.Baristas {
		if barista.CurrentTicket != nil {
			boardCount++
		}
	}
	return max(boardCount, int(lag))
}

// placeRushOrder places a random order if a rush is active.
func (s *shop) placeRushOrder() {
	var isRushActive bool
	if s.updateBoard(func(b *board) { isRushActive = b.Rush }); isRushActive {
		// Rejections are counted in board.RejectedCount.
		_, _ = s.placeOrder(rushCustomers[mathrand.N(len(rushCustomers))], drinks[mathrand.N(len(drinks))])
	}
}
