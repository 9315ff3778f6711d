package scheduler

// A record that is in flight when a worker or its handler crashes may be the cause. Each
// further crash lowers the number of such records that run together, until one runs alone.
const (
	// suspectCrashCount is the crashCount at which a record becomes a crash suspect.
	suspectCrashCount = 2
	// isolationCrashCount is the crashCount at which it runs with no other record.
	isolationCrashCount = 4
)

func (t *retryState) isCrashSuspect() bool { return t.crashCount >= suspectCrashCount }

// applyCrash counts a crash of w, or of its handler, against a record. Only a record that
// ran alone is dead-lettered.
func (s *Scheduler) applyCrash(t *retryState, w *Worker) {
	if t.crashCount <= suspectCrashCount {
		return
	}
	// A worker that has crashed has no later success, so any worker's success counts.
	if t.attemptCount == 0 || t.isErrorSpecificToRecord(s.successes, w.firstErrorCount) {
		t.attemptCount++
	}
	if s.config.Attempts > 0 && t.attemptCount >= s.config.Attempts && t.crashCount > isolationCrashCount {
		t.pendingDeadLetter = &DeadLetter{Cause: CauseCrashed, Error: t.lastError}
	}
}

// peekCrashSuspect returns the crash suspect that w may run now, or nil. mustDrain says that
// w must receive nothing, so that the next suspect can run alone.
func (s *Scheduler) peekCrashSuspect(w *Worker) (queue *keyQueue, mustDrain bool) {
	// Workers can share one service, so a suspect that runs alone excludes those of other workers.
	queue = s.crashSuspects.peek()
	if queue == nil || s.isIsolatedCallRunning {
		return nil, false
	}
	if crashCount := queue.head().retry.crashCount; crashCount < isolationCrashCount {
		// Suspects get half of the slots at first, and then an eighth.
		if w.suspectCount >= max(w.options.Slots>>(1+2*(crashCount-suspectCrashCount)), 1) {
			return nil, false
		}
		return queue, false
	}
	if s.isolationWorker != nil && s.isolationWorker != w {
		return nil, false
	}
	s.isolationWorker = w
	if w.inFlight > 0 {
		return nil, true
	}
	return queue, false
}
