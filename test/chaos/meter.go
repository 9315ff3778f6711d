package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"
)

// A callMeter is a legacy service that counts its own calls, and reports a violation if they
// exceed its limits. A call ends early if its worker closes the connection.
type callMeter struct {
	*environment
	address     string
	maxInFlight int
	rate        float64

	mu            sync.Mutex
	callDuration  time.Duration
	calls         []meteredCall // calls is ordered by start.
	arrivals      []time.Time   // arrivals holds the sorted times at which the kernel received the requests.
	values        map[string]bool
	inFlight      int
	peakInFlight  int
	peakPerSecond int
}

type meteredCall struct{ start, end time.Time }

func (env *environment) newCallMeter(maxInFlight int, rate float64) (*callMeter, error) {
	listener, err := listenWithTimestamps()
	if err != nil {
		return nil, err
	}
	m := &callMeter{environment: env, address: listener.Addr().String(), maxInFlight: maxInFlight, rate: rate, values: map[string]bool{}}
	server := &http.Server{Handler: m, ReadHeaderTimeout: processTimeout, ConnContext: withConnection}
	context.AfterFunc(env.ctx, func() { _ = server.Close() })
	env.tasks.Go(func() { _ = server.Serve(listener) }) // Serve returns only after Close.
	return m, nil
}

func (m *callMeter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	value, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	index, duration := m.startCall(string(value), getArrivalTime(r.Context()))
	select {
	case <-time.After(duration):
	case <-r.Context().Done():
	}
	m.mu.Lock()
	m.inFlight, m.calls[index].end = m.inFlight-1, time.Now()
	m.mu.Unlock()
	_, _ = w.Write(value) // The worker may have been killed.
}

func (m *callMeter) startCall(value string, arrival time.Time) (index int, duration time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, index := time.Now(), len(m.calls)
	m.calls, m.values[value] = append(m.calls, meteredCall{start: now}), true
	m.inFlight++
	m.peakInFlight = max(m.peakInFlight, m.inFlight)
	m.addArrival(arrival)
	if m.inFlight > m.maxInFlight {
		m.reportViolation(checkGroupLimits, "%d calls are in flight; expected at most %d", m.inFlight, m.maxInFlight)
	}
	if maxCount := int(math.Ceil(m.rate)); m.peakPerSecond > maxCount {
		m.reportViolation(checkGroupLimits, "%d calls arrived within one second; expected at most %d", m.peakPerSecond, maxCount)
	}
	return index, m.callDuration
}

// addArrival updates peakPerSecond. Handlers may add their arrivals in any order. m.mu must be held.
func (m *callMeter) addArrival(arrival time.Time) {
	index, _ := slices.BinarySearchFunc(m.arrivals, arrival, time.Time.Compare)
	m.arrivals = slices.Insert(m.arrivals, index, arrival)
	for first := max(index-m.peakPerSecond, 0); first <= index && first+m.peakPerSecond < len(m.arrivals); first++ {
		if m.arrivals[first+m.peakPerSecond].Sub(m.arrivals[first]) < time.Second {
			m.peakPerSecond++
			return
		}
	}
}

func (m *callMeter) setCallDuration(duration time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.callDuration = duration
}

// getCapacity returns the calls per second that the limits allow at the current call duration.
func (m *callMeter) getCapacity() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return min(m.rate, float64(m.maxInFlight)/m.callDuration.Seconds())
}

// countRecords counts the distinct records that have had a call.
func (m *callMeter) countRecords() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return int64(len(m.values))
}

// measureSince returns the mean number of calls in flight, and the calls started per second.
func (m *callMeter) measureSince(start time.Time) (meanInFlight, rate float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	elapsed := time.Since(start)
	for _, call := range m.calls {
		end := elapsed
		if !call.end.IsZero() {
			end = max(call.end.Sub(start), 0)
		}
		meanInFlight += (end - max(call.start.Sub(start), 0)).Seconds()
		if call.start.After(start) {
			rate++
		}
	}
	return meanInFlight / elapsed.Seconds(), rate / elapsed.Seconds()
}

// checkCompleteness reports a violation unless recordCount records have had a call. It returns a
// summary of the calls.
func (m *callMeter) checkCompleteness(recordCount int64) (summary string) {
	if calledCount := m.countRecords(); calledCount != recordCount {
		m.reportViolation(checkProgress, "%d records are committed, but %d have had a call", recordCount, calledCount)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return fmt.Sprintf("%d calls for %d records; at most %d in flight, and %d in one second",
		len(m.calls), recordCount, m.peakInFlight, m.peakPerSecond)
}
