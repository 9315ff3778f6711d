package consumer

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"
	"time"
)

// DefaultSessionTimeout is the default of LeaseConfig.SessionTimeout.
const DefaultSessionTimeout = 10 * time.Second

// LeaseConfig holds the durations that determine a Lease.
type LeaseConfig struct {
	// SessionTimeout is how long after a heartbeat the group may reassign this stage's
	// partitions. Dispatch stops at 60% of it, and the lease expires at 90%.
	SessionTimeout time.Duration
	// HeartbeatInterval defaults to 500 ms.
	HeartbeatInterval time.Duration
	// MaxRenewalAge is how long after sending a successful heartbeat, in addition to
	// the round-trip time, a static member may write. Default: 1 s.
	MaxRenewalAge time.Duration
	// WorkerWriteWindow is how long a worker may write after the stage last renewed
	// the worker's lease. It is 0 if workers do not write to the sink.
	WorkerWriteWindow time.Duration
}

// A Lease records the latest time at which the stage was certainly a member of its
// group. It is safe for concurrent use.
type Lease struct {
	config             LeaseConfig
	needsTakeoverFence bool

	wasRenewed atomic.Bool // wasRenewed is true after the first renewal, even if the lease has been invalidated.
	// renewedAt and dispatchFrom are durations since origin, or 0 if they are unset.
	origin    time.Time
	renewedAt atomic.Int64
	// dispatchFrom is when a replaced static member can no longer write.
	dispatchFrom atomic.Int64

	// roundTrips holds the latest heartbeats' round-trip times. Only renew uses it.
	// Heartbeats are sequential, so a suspension of this process inflates only one.
	// A longer window would follow a rise in latency only after the workers' leases expire.
	roundTrips   [3]time.Duration
	minRoundTrip atomic.Int64
}

func newLease(config LeaseConfig, needsTakeoverFence bool) *Lease {
	config.SessionTimeout = cmp.Or(config.SessionTimeout, DefaultSessionTimeout)
	config.HeartbeatInterval = cmp.Or(config.HeartbeatInterval, 500*time.Millisecond)
	config.MaxRenewalAge = cmp.Or(config.MaxRenewalAge, time.Second)
	// origin is in the past, so that a renewal never stores 0.
	return &Lease{config: config, needsTakeoverFence: needsTakeoverFence, origin: time.Now().Add(-time.Nanosecond)}
}

func (l *Lease) getAge(now time.Time) time.Duration {
	renewedAt := time.Duration(l.renewedAt.Load())
	if renewedAt == 0 {
		return math.MaxInt64
	}
	return now.Sub(l.origin) - renewedAt
}

// IsValid reports whether the group cannot yet have expired this stage's membership.
func (l *Lease) IsValid() bool { return l.getAge(time.Now()) < l.config.SessionTimeout*9/10 }

// IsFresh reports whether the lease was renewed within MaxRenewalAge plus the round-trip time.
func (l *Lease) IsFresh() bool {
	return l.getAge(time.Now()) < l.config.MaxRenewalAge+time.Duration(l.minRoundTrip.Load())
}

// NeedsTakeoverFence reports whether only timing keeps a replaced stage from writing.
// A static member is replaced without waiting for its session timeout. So it and its
// workers write only while its lease is fresh, and its successor delays dispatch for
// that long.
func (l *Lease) NeedsTakeoverFence() bool { return l.needsTakeoverFence }

func (l *Lease) allowsDispatch(now time.Time) bool {
	return l.getAge(now) <= l.config.SessionTimeout*6/10 && now.Sub(l.origin) >= time.Duration(l.dispatchFrom.Load())
}

// waitUntilFresh blocks until the lease is fresh or has expired.
func (l *Lease) waitUntilFresh() {
	for l.IsValid() && !l.IsFresh() {
		time.Sleep(2 * time.Millisecond)
	}
}

// renew records a successful response to a heartbeat that was sent at sentAt. Only
// the heartbeat loop calls it.
func (l *Lease) renew(sentAt time.Time) {
	copy(l.roundTrips[1:], l.roundTrips[:])
	l.roundTrips[0] = time.Since(sentAt)
	l.minRoundTrip.Store(int64(slices.Min(l.roundTrips[:])))
	if l.needsTakeoverFence && l.dispatchFrom.Load() == 0 {
		// A predecessor's last renewal precedes sentAt.
		delay := l.config.MaxRenewalAge + slices.Max(l.roundTrips[:]) + l.config.WorkerWriteWindow
		l.dispatchFrom.Store(int64(time.Since(l.origin) + delay))
	}
	l.wasRenewed.Store(true)
	l.renewedAt.Store(int64(sentAt.Sub(l.origin)))
}

func (l *Lease) invalidate() { l.renewedAt.Store(0) }
