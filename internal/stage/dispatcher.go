package stage

import (
	"context"
	"sync"
	"time"

	"github.com/weirbridge/weir/internal/stage/consumer"
	"github.com/weirbridge/weir/internal/stage/scheduler"
)

const timeoutCheckInterval = 100 * time.Millisecond

// A dispatcher serializes access to the scheduler, and executes its actions. It
// implements consumer.Dispatcher.
type dispatcher struct {
	consumer *consumer.Consumer

	mu          sync.Mutex
	now         time.Time // now is the time at which the current Update acquired mu.
	scheduler   *scheduler.Scheduler
	connections map[*scheduler.Worker]*workerConn
	writes      *writeQueue
	deadLetters *deadLetterHistory
	group       *groupController
	paused      bool // paused is this stage's own pause.
	wakeTimer   *time.Timer
	wakeAt      time.Time
}

func newDispatcher(recordScheduler *scheduler.Scheduler, deadLetters *deadLetterHistory, group *groupController) *dispatcher {
	return &dispatcher{
		scheduler: recordScheduler, deadLetters: deadLetters, group: group,
		connections: map[*scheduler.Worker]*workerConn{}, wakeTimer: time.NewTimer(time.Hour),
	}
}

// View calls read with the lock held. It does not advance the scheduler.
func (d *dispatcher) View(read func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	read()
}

// Update calls mutate with the lock held, advances the scheduler, and executes its actions.
func (d *dispatcher) Update(mutate func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.now = time.Now()
	d.scheduler.SetTime(d.now)
	mutate()

	d.group.applyLocked(d.scheduler)
	d.scheduler.SetDispatchPaused(d.paused || d.group.isPausedLocked() || !d.consumer.AllowsDispatchLocked(d.now) || d.writes.isFull(d.now))
	actions := d.scheduler.Advance()
	for _, delivery := range actions.Deliveries {
		d.connections[delivery.Worker].sendLocked(delivery.Items, delivery.Alone)
	}
	for _, worker := range actions.Recalls {
		d.connections[worker].stream.Complete()
	}
	for _, closing := range actions.Closes {
		d.connections[closing.Worker].peer.Close(closing.Reason)
	}
	if len(actions.Writes) > 0 {
		d.writes.enqueue(actions.Writes, d.now)
	}
	if at := actions.WakeAt; !at.IsZero() && (at.Before(d.wakeAt) || !d.wakeAt.After(d.now)) {
		d.wakeAt = at
		d.wakeTimer.Reset(at.Sub(d.now))
	}
	d.consumer.WakeFetcherLocked()
	// Otherwise the scheduler's slices would keep finished records reachable.
	clear(actions.Deliveries)
	clear(actions.Writes)
}

// WaitForClosingWorkers blocks until the workers that were closed can no longer write.
// A running worker closes its connection at once; for a suspended one, this lasts until
// its lease expires.
func (d *dispatcher) WaitForClosingWorkers() {
	var closing []*workerConn
	d.View(func() {
		for worker, conn := range d.connections {
			if worker.IsClosing() {
				closing = append(closing, conn)
			}
		}
	})
	for _, conn := range closing {
		<-conn.peer.Done()
	}
}

// runTimerLoop advances the scheduler at the times that it requests, and checks
// timeouts, until ctx ends.
func (d *dispatcher) runTimerLoop(ctx context.Context) {
	for ticks := time.Tick(timeoutCheckInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-d.wakeTimer.C:
			d.Update(func() {})
		case <-ticks:
			d.Update(d.checkTimeoutsLocked)
		}
	}
}

func (d *dispatcher) checkTimeoutsLocked() {
	for worker, conn := range d.connections {
		if len(conn.deferredAcks) > 0 {
			d.scheduler.MarkSinkBusy(worker)
		}
	}
	d.scheduler.CheckTimeouts()
	d.scheduler.UpdateCursors()
	d.group.advanceLocked(d)
	d.deadLetters.flushLogIfDue(d.now)
	if !d.consumer.Lease().IsValid() {
		d.scheduler.CloseWorkersWithRecords("the stage's consumer group lease has expired")
	}
}

// finishWriteBatchLocked removes the current batch from the write queue, and sends the
// acknowledgements that were deferred while the queue was over its limit.
func (d *dispatcher) finishWriteBatchLocked() {
	d.writes.writing = writeList{}
	for _, conn := range d.connections {
		for _, acknowledge := range conn.deferredAcks {
			acknowledge()
		}
		conn.deferredAcks = nil
	}
}
