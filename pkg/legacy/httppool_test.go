package legacy

import (
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A TCP load balancer chooses a replica for each connection, so these tests
// identify the replica by the client's address.

func TestConnectionsAreReplacedAtMaxAge(t *testing.T) {
	t.Parallel()
	const slotCount = 4
	var addresses sync.Map
	var connectionCount atomic.Int32
	handler := newHandlerWithServer(t, HTTPConfig{MaxConnectionAge: 20 * time.Millisecond}, func(w http.ResponseWriter, r *http.Request) {
		if _, seen := addresses.LoadOrStore(r.RemoteAddr, true); !seen {
			connectionCount.Add(1)
		}
		_, _ = io.WriteString(w, r.RemoteAddr)
	})
	var slots sync.WaitGroup
	ctx := newTimeoutContext(t, testTimeout)
	for range slotCount {
		slots.Go(func() {
			for connectionCount.Load() < 5*slotCount && !t.Failed() {
				expectMatch(t, formatOutcome(handler.Handle(ctx, newRecord("a"))), "=127.0.0.1:*")
			}
		})
	}
	slots.Wait()
}

func TestConnectionThatExpiresDuringCallIsClosedAfterIt(t *testing.T) {
	t.Parallel()
	expiries := make(chan func(), 1)
	handler := newHandlerWithServer(t, HTTPConfig{MaxConnectionAge: 10 * testTimeout}, func(w http.ResponseWriter, r *http.Request) {
		select {
		case expire := <-expiries:
			expire()
		default:
		}
		_, _ = io.WriteString(w, r.RemoteAddr)
	})
	first := handleRecord(t, handler, newRecord("a"))
	pool := &handler.(*httpHandler).pool
	firstConnection := pool.idle[0]
	expiries <- func() { pool.expireConnection(firstConnection) }
	expectMatch(t, handleRecord(t, handler, newRecord("a")), first)
	if next := handleRecord(t, handler, newRecord("a")); next == first || next[0] != '=' {
		t.Errorf("the call after the expiry returned %q; expected a client address other than %q", next, first)
	}
}

func TestConnectionIsNotReusedAfterServiceError(t *testing.T) {
	t.Parallel()
	addresses := make(chan string, 1)
	for _, batch := range []bool{false, true} {
		var status atomic.Int32
		handler := newHandlerWithServer(t, HTTPConfig{Batch: batch}, func(w http.ResponseWriter, r *http.Request) {
			addresses <- r.RemoteAddr
			w.WriteHeader(int(status.Load()))
		})
		for code, expectedReuse := range map[int32]bool{204: true, 422: true, 404: false, 429: false, 500: false, 503: false} {
			status.Store(code)
			handleRecord(t, handler, newRecord("a"))
			first := <-addresses
			handleRecord(t, handler, newRecord("a"))
			expectMatch(t, strconv.Itoa(int(code))+" reused: "+strconv.FormatBool(first == <-addresses), "* reused: "+strconv.FormatBool(expectedReuse))
		}
	}
}
