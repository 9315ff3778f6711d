package scheduler

import "slices"

const maxRetryingRecords = 20

// An Inspector builds snapshots of a Scheduler.
type Inspector struct {
	*Scheduler
	// KeyOf extracts the key to display from a record's body.
	KeyOf func(body []byte) []byte
}

// GetSnapshot returns the scheduler's aggregate state.
func (inspector Inspector) GetSnapshot() Snapshot {
	var snapshot Snapshot
	snapshot.Totals = inspector.totals
	snapshot.InFlight, snapshot.Buffered = inspector.inFlight, inspector.bufferedCount
	snapshot.BufferedBytes, snapshot.BufferLimit = inspector.bufferedBytes, inspector.config.Buffer
	snapshot.Rate, snapshot.MaxInFlight = inspector.config.Rate, inspector.config.MaxInFlight
	snapshot.Throttle = inspector.getRecentThrottle()
	for _, p := range inspector.partitions {
		snapshot.ReadyKeys += p.readyQueues.len()
	}
	for _, w := range inspector.workers {
		snapshot.Credit += w.credit
	}
	snapshot.BusyKeys = inspector.busyQueueCount

	longest := inspector.longestQueue
	for _, level := range inspector.levels {
		if queue := level.longQueues.peek(); queue != nil && (longest == nil || queue.countBacklog() > longest.countBacklog()) {
			longest = queue
		}
	}
	if longest != nil {
		snapshot.Longest = inspector.describeRecord(longest.partition, longest.head())
	}

	blocked := inspector.listBlockedQueues()
	snapshot.BlockedKeys = len(blocked)
	slices.SortFunc(blocked, func(a, b *keyQueue) int { return a.head().retry.firstFailureAt.Compare(b.head().retry.firstFailureAt) })
	snapshot.Failures = inspector.summarizeFailures(blocked)
	snapshot.Held = inspector.summarizeHolds()
	blocked = slices.DeleteFunc(blocked, (*keyQueue).hasHeldRejection)
	for _, queue := range blocked[:min(len(blocked), maxRetryingRecords)] {
		record := inspector.describeRecord(queue.partition, queue.head())
		if since := queue.head().retry.firstFailureAt; !since.IsZero() {
			record.Since = since
		}
		snapshot.Retrying = append(snapshot.Retrying, *record)
	}
	return snapshot
}

func (s *Scheduler) listBlockedQueues() []*keyQueue {
	var queues []*keyQueue
	for _, h := range []*keyQueueHeap{&s.backoffQueues, &s.dueRetries, &s.crashSuspects, &s.heldQueues} {
		for _, item := range h.items {
			queues = append(queues, item.queue)
		}
	}
	for queue := range s.retryingQueues {
		queues = append(queues, queue)
	}
	return queues
}

// Partition returns a snapshot of p, whose log end offset is end.
func (inspector Inspector) Partition(p *Partition, end int64) PartitionSnapshot {
	snapshot := PartitionSnapshot{
		Topic: p.Topic, Partition: p.Index, End: max(end, p.nextOffset), Lag: p.Lag(end),
		Buffered: p.bufferedCount, BufferedBytes: p.bufferedBytes,
		Full: inspector.isPartitionFull(p), Cursors: inspector.describeCursors(p),
	}
	if oldest := p.findOldest(); oldest != nil {
		snapshot.Oldest = inspector.describeRecord(p, oldest)
	}
	return snapshot
}

// Worker returns a snapshot of the scheduler's state for w.
func (inspector Inspector) Worker(w *Worker) WorkerSnapshot {
	snapshot := WorkerSnapshot{
		Name: w.Name, Slots: w.options.Slots, Limit: w.options.Slots, Running: min(len(w.deliveries), w.options.Slots),
		Batch: w.options.Batch, Credit: w.credit, InFlight: w.inFlight, Failing: w.consecutiveFailures, Done: w.doneCount,
	}
	if w.consecutiveFailures > 0 {
		snapshot.Error = w.lastError
	}
	if d := w.findOldestDelivery(); d != nil {
		e := d.entries[slices.IndexFunc(d.entries, func(e *entry) bool { return e != nil })]
		snapshot.Oldest = inspector.describeRecord(e.queue.partition, e)
	}
	return snapshot
}

func (inspector Inspector) describeRecord(p *Partition, e *entry) *PendingRecord {
	snapshot := &PendingRecord{
		Topic: p.Topic, Partition: p.Index, Offset: e.Offset, Key: inspector.KeyOf(e.Body),
		State: "waiting", Since: inspector.epoch.Add(e.fetchedAt), Queue: 1,
	}
	if e.queue != nil {
		snapshot.Queue = e.queue.countBacklog()
	}
	if t := e.retry; t != nil {
		snapshot.Tries, snapshot.Attempts, snapshot.Error = t.tryCount, t.attemptCount, t.lastError
		if !t.firstFailureAt.IsZero() {
			snapshot.State, snapshot.Since, snapshot.RetryAt = "retrying", t.firstFailureAt, t.retryAt
		}
	}
	switch {
	case e.state == waiting && e.retry != nil && (e.retry.holdCause != "" && inspector.isOnHold(e.queue) || e.retry.isHeld):
		snapshot.State, snapshot.Cause = "held", e.retry.holdCause
	case e.state == writing:
		snapshot.State, snapshot.Since = "writing", inspector.epoch.Add(e.fetchedAt)
	case e.state == running && !p.dropped:
		w := e.queue.owner
		snapshot.State, snapshot.Worker = "running", w.Name
		snapshot.Since = w.deliveries[e.id>>indexBits].sentAt
	}
	return snapshot
}
