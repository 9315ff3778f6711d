// Package simulation tests the failure and scheduling policies in virtual time. It connects the real
// scheduler, job queue and flow control to a simulated network, log and service.
package simulation

import (
	"cmp"
	"container/heap"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/stage"
	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/wire"
)

const (
	networkLatency = 100 * time.Microsecond
	// kafkaLatency delays the acknowledgement of a result or a dead letter.
	kafkaLatency = 2 * time.Millisecond
	fetchSize    = 2000
)

var epoch = time.Unix(1e9, 0)

// A scenario describes the workers, the records and the service. The stage has its
// default configuration.
type scenario struct {
	workerCount int // workerCount defaults to 1.
	slotCount   int // slotCount is the number of slots per worker.
	batchSize   int // batchSize is the number of records per call, and defaults to 1.
	callTime    time.Duration
	timeout     time.Duration // timeout defaults to wire.DefaultTimeout.

	keyCount    int     // Records cycle through keyCount keys. 0 means unique keys.
	arrivalRate float64 // arrivalRate is in records per second. 0 means that all records are in the log at the start.
	recordCount int     // A recordCount of 0 means no limit.

	// respond returns the service's reply for one record.
	respond func(call) reply
	// configure changes the stage's configuration. If it is set, the test adds its own topics.
	configure func(*scheduler.Config)
}

// getCapacity returns the records per second that a healthy service completes.
func (c scenario) getCapacity() float64 {
	return float64(max(c.workerCount, 1)*c.slotCount*max(c.batchSize, 1)) / c.callTime.Seconds()
}

// A call is one record of a request to the service.
type call struct {
	at          time.Duration
	offset, key int
	workerIndex int
	random      *rand.Rand
}

type reply struct {
	kind       scheduler.Kind
	retryAfter time.Duration
	callTime   time.Duration // callTime replaces scenario.callTime, unless it is 0.
	hangs      bool          // If hangs is set, the call blocks until its timeout.
	crashes    bool          // If crashes is set, the service exits, and refuses connections for restartTime.
}

type deadLetter struct {
	at     time.Duration
	offset int
	cause  string
}

type simulation struct {
	scenario
	random *rand.Rand
	now    time.Duration
	events eventHeap

	scheduler *scheduler.Scheduler
	partition *scheduler.Partition
	workers   []*worker
	wakeAt    time.Duration

	serviceDownUntil time.Duration

	// The following fields hold the simulation's measurements.
	callCount, crashCount int
	busyTime              time.Duration // busyTime is the sum of the durations of all calls.
	doneTimes             map[int]time.Duration
	deadLetters           []deadLetter
}

func newSimulation(c scenario, seed uint64) *simulation {
	c.workerCount, c.batchSize, c.timeout = max(c.workerCount, 1), max(c.batchSize, 1), cmp.Or(c.timeout, wire.DefaultTimeout)
	s := &simulation{scenario: c, random: rand.New(rand.NewPCG(seed, 0)), doneTimes: map[int]time.Duration{}}
	config := scheduler.Config{
		Buffer: stage.DefaultBuffer, Drain: stage.DefaultDrain, Random: s.random.Float64,
		Attempts: stage.DefaultAttempts, Backoff: stage.DefaultBackoff, BackoffMax: stage.DefaultBackoffMax,
		DegradedTimeout: stage.DefaultDegradedTimeout, MaxConsecutiveRejections: stage.DefaultMaxConsecutiveRejections,
	}
	if c.configure != nil {
		c.configure(&config)
	}
	if s.scheduler = scheduler.New(config, epoch); c.configure == nil {
		s.partition = s.scheduler.Assign(scheduler.Source{}, offsetmap.At(0))
	}
	for i := range c.workerCount {
		s.workers = append(s.workers, s.startWorker(i))
	}
	s.runStageTimer()
	return s
}

func (s *simulation) getTime() time.Time { return epoch.Add(s.now) }

// schedule calls action after delay. Events with equal times run in the order of scheduling.
func (s *simulation) schedule(delay time.Duration, action func()) {
	s.events.lastNumber++
	heap.Push(&s.events, &event{s.now + delay, s.events.lastNumber, action})
}

// runUntil processes the events before end, which is a time since the start.
func (s *simulation) runUntil(end time.Duration) {
	for s.events.items[0].at < end {
		next := heap.Pop(&s.events).(*event)
		s.now = next.at
		next.action()
	}
	s.now = end
}

func (s *simulation) runStageTimer() {
	s.updateStage(s.scheduler.CheckTimeouts)
	s.schedule(100*time.Millisecond, s.runStageTimer)
}

// updateStage calls mutate, fetches records and executes the scheduler's actions.
func (s *simulation) updateStage(mutate func()) {
	s.scheduler.SetTime(s.getTime())
	mutate()
	if s.partition != nil {
		s.fetchRecords()
	}
	actions := s.scheduler.Advance()
	for _, delivery := range actions.Deliveries {
		s.findWorker(delivery.Worker).sendDelivery(delivery)
	}
	for _, recalled := range actions.Recalls {
		w := s.findWorker(recalled)
		w.sendToWorker(w.completeStream)
	}
	for _, closed := range actions.Closes {
		panic("the stage closed a worker: " + closed.Reason)
	}
	for _, write := range actions.Writes {
		s.deadLetters = append(s.deadLetters, deadLetter{s.now, int(wire.ParseBody(write.Body).Offset), write.DeadLetter.Cause})
		s.schedule(kafkaLatency, func() { s.updateStage(func() { s.scheduler.CompleteWrite(write) }) })
	}
	if at := actions.WakeAt.Sub(epoch); !actions.WakeAt.IsZero() && (at < s.wakeAt || s.wakeAt <= s.now) {
		s.wakeAt = at
		s.schedule(at-s.now, func() { s.updateStage(func() {}) })
	}
}

func (s *simulation) findWorker(state *scheduler.Worker) *worker {
	return s.workers[slices.IndexFunc(s.workers, func(w *worker) bool { return w.stageState == state })]
}

func (s *simulation) fetchRecords() {
	start := int(s.partition.NextOffset())
	end := start + fetchSize
	if s.arrivalRate > 0 {
		end = min(end, 1+int(s.now.Seconds()*s.arrivalRate))
	}
	if s.recordCount > 0 {
		end = min(end, s.recordCount)
	}
	if end <= start || s.scheduler.HasFullPrefetch() || !s.scheduler.ShouldFetch(s.partition, false) {
		return
	}
	records := make([]scheduler.Record, 0, end-start)
	for offset := start; offset < end; offset++ {
		content := wire.Content{Offset: int64(offset)}
		records = append(records, scheduler.Record{Offset: int64(offset), Key: uint64(s.getKey(offset)) + 1, Body: content.AppendBody(nil)})
	}
	s.scheduler.Add(s.partition, records, int64(end))
}

func (s *simulation) getKey(offset int) int {
	if s.keyCount == 0 {
		return offset
	}
	return offset % s.keyCount
}

// countDone counts the records that succeeded from start until end.
func (s *simulation) countDone(start, end time.Duration) (count int) {
	for _, at := range s.doneTimes {
		if at >= start && at < end {
			count++
		}
	}
	return count
}

type event struct {
	at     time.Duration
	number uint64
	action func()
}

type eventHeap struct {
	items      []*event
	lastNumber uint64
}

func (h *eventHeap) Len() int      { return len(h.items) }
func (h *eventHeap) Swap(i, j int) { h.items[i], h.items[j] = h.items[j], h.items[i] }
func (h *eventHeap) Push(item any) { h.items = append(h.items, item.(*event)) }

func (h *eventHeap) Less(i, j int) bool {
	a, b := h.items[i], h.items[j]
	return a.at < b.at || a.at == b.at && a.number < b.number
}

func (h *eventHeap) Pop() any {
	last := h.items[len(h.items)-1]
	h.items = h.items[:len(h.items)-1]
	return last
}
