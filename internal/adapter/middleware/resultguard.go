package middleware

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirbridge/weir/pkg/worker"
)

const (
	maxConsecutiveResultErrors = 5
	minProbeInterval           = 5 * time.Second
	maxProbeInterval           = 10 * time.Minute
)

// A ResultGuard suspends a step's calls while it cannot convert their results. Each such call has
// taken effect and makes a dead letter, so a wrong setting would otherwise dead-letter the whole
// topic. The zero value is ready, and is safe for concurrent use.
type ResultGuard struct {
	// errorCount counts consecutive result errors, up to maxConsecutiveResultErrors.
	errorCount atomic.Int32

	mutex         sync.Mutex
	lastErr       error
	probeInterval time.Duration
	nextProbeAt   time.Time
	isProbing     bool
}

// AdmitCall returns an error of the class unavailable if calls are suspended and no probe is due.
// It admits every traced call, since processor2 try makes no dead letters.
func (g *ResultGuard) AdmitCall(exchange *Exchange) error {
	if g.errorCount.Load() < maxConsecutiveResultErrors || exchange.IsTraced() {
		return nil
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if now := time.Now(); !now.Before(g.nextProbeAt) {
		// The deadline admits another probe if this one is never observed, as in a failed batch.
		g.isProbing, g.nextProbeAt = true, now.Add(g.probeInterval)
		return nil
	}
	// lastErr is not wrapped, because its classes do not apply to this record.
	return worker.Unavailable(fmt.Errorf("calls are suspended, because the results of %d calls in a row were unusable; "+
		"correct the cause and restart the worker, or wait for the probe at %s. Last error: %s",
		maxConsecutiveResultErrors, g.nextProbeAt.UTC().Format(time.RFC3339), g.lastErr.Error()))
}

// ObserveResult records the conversion of a call's results. err is nil if it succeeded.
func (g *ResultGuard) ObserveResult(err error) {
	if err == nil && g.errorCount.Load() == 0 {
		return
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	switch {
	case err == nil:
		g.errorCount.Store(0)
		g.isProbing, g.nextProbeAt = false, time.Time{}
		return
	case g.errorCount.Load() < maxConsecutiveResultErrors:
		g.errorCount.Add(1)
		g.probeInterval = minProbeInterval
	case g.isProbing:
		g.probeInterval = min(2*g.probeInterval, maxProbeInterval)
	}
	g.lastErr, g.isProbing, g.nextProbeAt = err, false, time.Now().Add(g.probeInterval)
}

// ObserveNoResult records a call that had nothing to convert, such as a failure or a tombstone.
// If that was a probe, the next call is another.
func (g *ResultGuard) ObserveNoResult() {
	if g.errorCount.Load() < maxConsecutiveResultErrors {
		return
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.isProbing {
		g.isProbing, g.nextProbeAt = false, time.Time{}
	}
}
