// Package scheduler assigns records to workers, retries or dead-letters the ones that fail,
// and computes the offsets to commit.
//
// It is a state machine. Its methods receive events and the current time, and Advance
// returns the resulting actions. It has no goroutine, clock or socket, and is not safe for
// concurrent use.
//
// Three structures refer to a record. Its Partition lists it, in offset order, until it is
// finished. It is admitted to its keyQueue once the offset map has capacity for it. While
// it is in flight to a Worker, it is part of a delivery. A record that a keyCursor has
// deferred is in none of them.
package scheduler

import (
	"time"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

// Config is the stage's policy. Zero means no limit for Attempts, StuckAfter,
// DegradedTimeout, MaxConsecutiveRejections, Rate and MaxInFlight.
type Config struct {
	Buffer      int64
	Attempts    int
	Backoff     time.Duration
	BackoffMax  time.Duration
	StuckAfter  time.Duration
	Drain       time.Duration
	Rate        float64
	MaxInFlight int

	DegradedTimeout          time.Duration
	MaxConsecutiveRejections int

	// HoldFailures holds a record instead of dead-lettering it. The sink can refuse any record's
	// results, so a record is then sent only after the previous one of its key has finished.
	HoldFailures bool
	// StageWrites makes a done record finish at CompleteWrite instead of at Settle.
	StageWrites bool
	// NoFollowers limits each key to one unsettled delivery, regardless of SetDepth.
	NoFollowers bool

	// Priorities maps topics to priorities. The default is 0, and higher ones are dispatched first.
	Priorities map[string]int
	// LatestOnly finishes an unsent record once a later one of its key is buffered. It requires
	// Source.OrderByKey.
	LatestOnly bool
	// TenantScheme, unless it is 0, makes tenants share handler time. It is the
	// offsetmap.Map.Scheme that identifies how Record.Tenant and Record.Key are computed.
	TenantScheme uint64

	// Random returns numbers in [0, 1), for jitter.
	Random func() float64
}

// Actions are the operations that the caller must perform, in field order.
type Actions struct {
	Deliveries []Delivery
	// Recalls are workers whose stream must be completed.
	Recalls []*Worker
	// Closes are the connections to close. Call Disconnect after closing each.
	Closes []Close
	// Writes must be produced in this order. Call CompleteWrite for each one that Kafka
	// acknowledges.
	Writes []Write
	// WakeAt is when to call Advance again if no event occurs, or zero.
	WakeAt time.Time
}

// A Close ends a worker's connection.
type Close struct {
	Worker *Worker
	Reason string
}

// A Scheduler holds all of a stage's unfinished records.
type Scheduler struct {
	config         Config
	now            time.Time
	epoch          time.Time // Heap priorities store times as durations since epoch.
	dispatchPaused bool
	actions        Actions

	mapCapacity offsetmap.Capacity
	cursors     cursorState
	holds       holdTable

	partitions      []*Partition
	levels          []*priorityLevel // levels is ordered by descending priority.
	bypassCount     int              // bypassCount counts the consecutive dispatches ahead of a ready queue of a lower priority.
	workers         []*Worker
	lastWorkerIndex int
	slotCount       int

	backoffQueues         keyQueueHeap           // backoffQueues is ordered by retryAt.
	dueRetries            keyQueueHeap           // dueRetries holds the queues whose backoff has elapsed, least recently tried first.
	crashSuspects         keyQueueHeap           // crashSuspects is the equivalent of dueRetries for crash suspects.
	heldQueues            keyQueueHeap           // heldQueues is the equivalent of dueRetries for records whose rejection is not final.
	retryingQueues        map[*keyQueue]struct{} // retryingQueues have a retry in flight or a dead letter being written, and are in no heap.
	longestQueue          *keyQueue
	isolationWorker       *Worker // isolationWorker is being drained, to run a crash suspect in isolation.
	isIsolatedCallRunning bool
	consecutiveHotCount   int
	deliveryEntries       []*entry // deliveryEntries is a reused buffer for the delivery being built.

	limiter limiter

	// sequence is a logical clock that orders calls and outcomes with equal timestamps.
	sequence               uint64
	successes              successSequence
	recoveredCount         int64 // recoveredCount counts the records that were done after a Failed outcome.
	stuckDeadLetterWritten bool  // stuckDeadLetterWritten is set by a CauseStuck dead letter, and cleared by the next Done.
	retryBudget            retryBudget
	failureRate            failureRate
	canaries               canaries
	rejections             rejectionHistory
	heldProbeAt            time.Time

	queueCount, busyQueueCount                 int
	bufferedCount, admittedCount, writingCount int
	hasUnusedCredit                            bool // hasUnusedCredit is true if the last dispatch found no record for a worker with credit.
	pool                                       entryPool
	inFlight                                   int
	bufferedBytes                              int64
	totals                                     Totals
}

// New returns a scheduler with no partitions and no workers.
func New(config Config, now time.Time) *Scheduler {
	s := &Scheduler{
		config: config, now: now, epoch: now, mapCapacity: offsetmap.MaxCapacity,
		levels:         newPriorityLevels(&config),
		retryingQueues: map[*keyQueue]struct{}{},
		canaries:       canaries{keys: map[*keyQueue]canaryKey{}},
		failureRate:    failureRate{samplePeriod: config.DegradedTimeout, sample: failureSample{startedAt: now}},
	}
	s.initLimiter()
	// A follower can no longer be superseded, and takes a slot regardless of its tenant's share.
	s.config.NoFollowers = config.NoFollowers || config.HoldFailures || config.LatestOnly || config.TenantScheme != 0
	return s
}

// SetTime sets the current time for subsequent calls.
func (s *Scheduler) SetTime(now time.Time) { s.now = now }

// SetDispatchPaused pauses or resumes deliveries. Settle is unaffected.
func (s *Scheduler) SetDispatchPaused(paused bool) { s.dispatchPaused = paused }

// Advance dispatches records and returns the actions accumulated since the last call. The
// returned slices are valid until the next call of any method; the caller owns the data
// that their elements refer to.
func (s *Scheduler) Advance() Actions {
	for queue := s.backoffQueues.peek(); queue != nil && !queue.head().retry.retryAt.After(s.now); queue = s.backoffQueues.peek() {
		s.updateQueueState(queue)
	}
	if !s.dispatchPaused {
		s.dispatch()
		for s.config.TenantScheme != 0 && s.hasUnusedCredit && s.admitAfterDispatch() {
			s.dispatch()
		}
	}
	if queue := s.backoffQueues.peek(); queue != nil {
		s.scheduleWakeup(queue.head().retry.retryAt)
	}
	actions := s.actions
	s.actions = Actions{Deliveries: actions.Deliveries[:0], Writes: actions.Writes[:0]}
	return actions
}

func (s *Scheduler) scheduleWakeup(t time.Time) {
	if s.actions.WakeAt.IsZero() || t.Before(s.actions.WakeAt) {
		s.actions.WakeAt = t
	}
}

func (s *Scheduler) elapsed() time.Duration { return s.now.Sub(s.epoch) }
