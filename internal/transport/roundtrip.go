package transport

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// RoundTripWindow holds the last eight round-trip times of a lease's renewals. The
// zero value is ready, and safe for concurrent use.
type RoundTripWindow struct {
	mu       sync.Mutex
	samples  []time.Duration
	min, max atomic.Int64
}

// Observe adds a round-trip time to the window.
func (w *RoundTripWindow) Observe(roundTrip time.Duration) {
	const capacity = 8
	w.mu.Lock()
	defer w.mu.Unlock()
	w.samples = append(w.samples[max(len(w.samples)+1-capacity, 0):], roundTrip)
	w.min.Store(int64(slices.Min(w.samples)))
	w.max.Store(int64(slices.Max(w.samples)))
}

// Min is the latency of the network. Unlike a single sample, it excludes the time
// for which this process was suspended while a response was in flight.
func (w *RoundTripWindow) Min() time.Duration { return time.Duration(w.min.Load()) }

// Max is the largest sample, or 0 if there is none.
func (w *RoundTripWindow) Max() time.Duration { return time.Duration(w.max.Load()) }
