package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/text"
)

// A WorkerProblem says what is wrong with a worker. It is empty for a healthy one.
type WorkerProblem string

// These constants are the values of WorkerProblem.
const (
	WorkerFrozen  WorkerProblem = "frozen"  // WorkerFrozen means that its keepalives have stopped.
	WorkerHung    WorkerProblem = "hung"    // WorkerHung means that it has calls, and finishes none.
	WorkerFailing WorkerProblem = "failing" // WorkerFailing means that its handler is down.
	WorkerSlow    WorkerProblem = "slow"    // WorkerSlow means that another worker's calls are much faster.
)

// workerProblems is ordered by descending severity.
var workerProblems = []WorkerProblem{WorkerFrozen, WorkerHung, WorkerFailing, WorkerSlow, ""}

const (
	// unmeasuredHangThreshold applies until a call's duration has been measured.
	unmeasuredHangThreshold = 5 * time.Second
	// A worker is failing after failingCallCount consecutive failures, if the other workers have
	// since had failingSuccessCount successes. One bad record causes only the first.
	failingCallCount, failingSuccessCount = 5, 10
	// workerLatencyWindow is the least time over which a worker's latency is measured.
	workerLatencyWindow = 3 * time.Second
	// frozenWarningDuration is how long a frozen worker is still named after it is disconnected.
	frozenWarningDuration = time.Minute
	maxNamedWorkers       = 3
)

// WorkerHealth is the assessment of one worker.
type WorkerHealth struct {
	Problem WorkerProblem
	Detail  string // Detail is a sanitized clause with the measurements. It is logged, so it has no handler error.
}

type workerID struct{ name, address string }

// A workerHistory holds what earlier snapshots showed of one worker.
type workerHistory struct {
	problem        WorkerProblem
	seenAt, doneAt time.Time
	doneCount      int64
	// totalDoneBeforeFailures is Totals.Done when the worker had fewer than failingCallCount failures.
	totalDoneBeforeFailures int64

	windowStart time.Time
	windowCalls Histogram     // windowCalls is Snapshot.WorkerCalls at windowStart.
	latency     time.Duration // latency is the median of the last complete window, or 0.
}

// A workerTracker assesses the workers over successive snapshots.
type workerTracker map[workerID]*workerHistory

// assessWorkers returns the health of each of s.Workers.
func (tracker workerTracker) assessWorkers(s *Snapshot, t Trend) []WorkerHealth {
	histories, fastest := make([]*workerHistory, len(s.Workers)), time.Duration(0)
	for i := range s.Workers {
		w := &s.Workers[i]
		id := workerID{w.Name, w.Address}
		if tracker[id] == nil {
			tracker[id] = &workerHistory{doneAt: s.At, windowStart: s.At}
		}
		h := tracker[id]
		histories[i] = h
		h.observeWorker(s, i)
		if h.latency > 0 && w.Limit > 0 && w.Failing == 0 && s.At.Sub(h.windowStart) < historyDuration {
			fastest = min(cmp.Or(fastest, h.latency), h.latency)
		}
	}
	health := make([]WorkerHealth, len(s.Workers))
	for i, h := range histories {
		health[i] = h.assessWorker(s, t, &s.Workers[i], fastest)
		h.problem = health[i].Problem
	}
	for id, h := range tracker {
		if age := s.At.Sub(h.seenAt); age > frozenWarningDuration || age > 0 && h.problem != WorkerFrozen {
			delete(tracker, id)
		}
	}
	return health
}

func (h *workerHistory) observeWorker(s *Snapshot, index int) {
	w := &s.Workers[index]
	if h.seenAt = s.At; w.Done != h.doneCount {
		h.doneCount, h.doneAt, h.problem = w.Done, s.At, ""
	}
	if w.Failing < failingCallCount {
		h.totalDoneBeforeFailures = s.Totals.Done
	}
	if index >= len(s.WorkerCalls) || s.At.Sub(h.windowStart) < workerLatencyWindow {
		return
	}
	if calls := s.WorkerCalls[index].subtract(&h.windowCalls); calls.Count() >= minCallCount {
		h.latency, h.windowCalls, h.windowStart = calls.Quantile(0.5)/time.Duration(max(w.Batch, 1)), s.WorkerCalls[index], s.At
	}
}

// assessWorker compares w with fastest, the lowest latency per record among the healthy workers.
func (h *workerHistory) assessWorker(s *Snapshot, t Trend, w *Worker, fastest time.Duration) WorkerHealth {
	if w.KeepaliveAge >= stallThreshold {
		return WorkerHealth{WorkerFrozen, "it has sent no keepalive for " + FormatDuration(w.KeepaliveAge)}
	}
	if w.Oldest != nil && w.Writes.Wait < slowWriteThreshold {
		threshold := unmeasuredHangThreshold
		if t.TailLatency > 0 {
			threshold = max(stallThreshold, 2*t.TailLatency*time.Duration(max(w.Batch, 1)))
		}
		if age := s.At.Sub(w.Oldest.Since); min(age, s.At.Sub(h.doneAt)) > threshold+s.LatencyAllowance {
			return WorkerHealth{WorkerHung, fmt.Sprintf("it finishes no call, and has had %s for %s", formatRecord(w.Oldest), FormatDuration(age))}
		}
	}
	// A probe raises Limit, so a failing worker stays failing until a call succeeds.
	if w.Limit == 0 || h.problem == WorkerFailing && w.Failing > 0 || s.Totals.Done-h.totalDoneBeforeFailures >= failingSuccessCount {
		return WorkerHealth{WorkerFailing, "its handler is down"}
	}
	if fastest > 0 && h.latency > slowdownFactor*fastest && h.latency-fastest > minLatencyIncrease && s.At.Sub(h.doneAt) < historyDuration {
		return WorkerHealth{WorkerSlow, fmt.Sprintf("it takes %s per record, and the fastest worker %s", FormatDuration(h.latency), FormatDuration(fastest))}
	}
	return WorkerHealth{}
}

// listWarnings names the workers that were frozen when they were disconnected.
func (tracker workerTracker) listWarnings(now time.Time) (warnings []string) {
	for id, h := range tracker {
		if h.seenAt.Before(now) {
			warnings = append(warnings, fmt.Sprintf("Worker %s was frozen, and has been disconnected. Its records are sent again.", text.Sanitize(id.name, maxKeyLength)))
		}
	}
	slices.Sort(warnings)
	return warnings[:min(len(warnings), maxNamedWorkers)]
}

func compareProblems(a, b WorkerProblem) int {
	return cmp.Compare(slices.Index(workerProblems, a), slices.Index(workerProblems, b))
}

// attributeToWorkers replaces a diagnosis of the handler or of a key, if the cause is in
// particular workers. A problem that every worker has is the handler's, unless they are frozen.
func (in *diagnosisInput) attributeToWorkers(d Diagnosis) Diagnosis {
	if d.State != HandlerSlow && d.State != HandlerDegraded && d.State != KeyBlocked || len(in.WorkerHealth) == 0 {
		return d
	}
	worst := slices.MinFunc(in.WorkerHealth, func(a, b WorkerHealth) int { return compareProblems(a.Problem, b.Problem) })
	var names []string
	var lastError string
	for i, health := range in.WorkerHealth {
		if health.Problem == worst.Problem {
			names = append(names, text.Sanitize(in.Workers[i].Name, maxKeyLength))
			lastError = cmp.Or(lastError, in.Workers[i].Error)
		}
	}
	// A worker that is slow or failing does not explain a key that the others fail too.
	explainsKey := worst.Problem == WorkerFrozen || worst.Problem == WorkerHung
	if worst.Problem == "" || len(names) == len(in.Workers) && worst.Problem != WorkerFrozen ||
		d.State == KeyBlocked && !explainsKey || d.State == HandlerDegraded && worst.Problem != WorkerFailing {
		return d
	}
	d = Diagnosis{State: HandlerSlow, Bottleneck: AtHandler, Reason: fmt.Sprintf("Worker %s is %s: %s.", names[0], worst.Problem, worst.Detail)}
	if len(names) > 1 {
		d.Reason = fmt.Sprintf("%d of %d workers are %s: %s", len(names), len(in.Workers), worst.Problem, strings.Join(names[:min(len(names), maxNamedWorkers)], ", "))
		if len(names) > maxNamedWorkers {
			d.Reason += fmt.Sprintf(" and %d more", len(names)-maxNamedWorkers)
		}
		d.Reason += fmt.Sprintf(". For %s, %s.", names[0], worst.Detail)
	}
	switch worst.Problem {
	case WorkerFrozen:
		d.Advice = "Check the worker's process, host and network. The stage disconnects it after a timeout, and sends its records again."
	case WorkerHung:
		d.Advice = "Check what its handler is blocked on, or restart it. A call is cancelled at the worker's --timeout, and retried."
	case WorkerFailing:
		d.Reason = strings.TrimSuffix(d.Reason, ".") + formatErrorSuffix(". Last error: ", lastError)
		d.State, d.Advice = HandlerDegraded, "Restore the service that a failing worker calls, or replace the worker. The other workers continue, and no records are lost."
	default:
		d.Advice = "Check the worker's host and the service that it calls, or stop it, so that the other workers receive its records."
	}
	return d
}
