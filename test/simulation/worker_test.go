package simulation

import (
	"cmp"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/wire"
	"github.com/weirbridge/weir/internal/worker/flowcontrol"
	"github.com/weirbridge/weir/internal/worker/jobqueue"
)

// restartTime is how long the service refuses connections after a crash.
const restartTime = 2 * time.Second

// A worker simulates the code that drives the state machines in internal/worker.
type worker struct {
	simulation *simulation
	index      int
	stageState *scheduler.Worker
	isKilled   bool

	limit      *flowcontrol.Limit
	estimator  flowcontrol.Estimator
	jobs       jobqueue.Queue[struct{}]
	connection *jobqueue.Connection[struct{}]

	credit, runningCount, unsettledCount int
	rejectionStreak                      flowcontrol.RejectionStreak
	isSubscribed, isRecalling            bool
	outcomes                             []scheduler.Outcome
	hasOpenSettle                        bool
}

func (s *simulation) startWorker(index int) *worker {
	w := &worker{
		simulation: s, index: index, stageState: s.scheduler.Connect(),
		limit: flowcontrol.NewLimit(s.slotCount, false), estimator: flowcontrol.Estimator{Concurrency: s.slotCount},
	}
	w.connection = jobqueue.NewConnection(struct{}{}, func(id uint64) {
		w.outcomes = append(w.outcomes, scheduler.Outcome{ID: id, Kind: scheduler.Returned})
	})
	w.runTimer()
	return w
}

// restartWorker kills the worker at index, and starts a replacement.
func (s *simulation) restartWorker(index int) {
	killed := s.workers[index]
	killed.isKilled = true
	s.updateStage(func() { s.scheduler.Disconnect(killed.stageState, false) })
	s.workers[index] = s.startWorker(index)
}

func (w *worker) runTimer() { w.scheduleUpdate(50*time.Millisecond, w.runTimer) }

// scheduleUpdate calls change after delay, and then flushes the pending actions.
func (w *worker) scheduleUpdate(delay time.Duration, change func()) {
	w.simulation.schedule(delay, func() {
		if !w.isKilled {
			change()
			w.flushPendingActions()
		}
	})
}

func (w *worker) sendToWorker(change func()) { w.scheduleUpdate(networkLatency, change) }

func (w *worker) sendToStage(mutate func()) {
	w.simulation.schedule(networkLatency, func() {
		if !w.isKilled {
			w.simulation.updateStage(mutate)
		}
	})
}

func (w *worker) sendDelivery(sent scheduler.Delivery) {
	delivery := wire.Delivery{Alone: sent.Alone, Overtaken: sent.Items[0].Overtaken, Records: make([]wire.Record, len(sent.Items))}
	for i, item := range sent.Items {
		delivery.Records[i].Envelope = wire.Envelope{ID: item.ID, After: item.After, Retries: uint32(item.Retries)}
		delivery.Records[i].Content = wire.ParseBody(item.Body)
	}
	w.sendToWorker(func() {
		w.credit--
		w.estimator.ObserveDelivery(len(delivery.Records))
		if w.isRecalling {
			w.connection.ReturnDelivery(delivery)
		} else {
			w.jobs.Add(w.connection, delivery, w.simulation.getTime())
		}
	})
}

func (w *worker) completeStream() {
	w.isSubscribed, w.isRecalling, w.credit = false, false, 0
	w.jobs.Recall(w.connection)
}

func (w *worker) flushPendingActions() {
	s := w.simulation
	for w.jobs.ReadyCount() > 0 && w.runningCount < w.limit.Allowed(s.getTime(), w.runningCount) {
		w.startCall()
	}
	load := flowcontrol.Load{
		Allowed: w.limit.Allowed(s.getTime(), w.runningCount), Running: w.runningCount,
		Ready: w.jobs.ReadyCount(), Following: w.jobs.FollowerCount(), Unsettled: w.unsettledCount,
	}
	if target, _ := w.estimator.TargetCredit(load); target-w.credit >= w.estimator.MinGrant(load.Allowed) && !w.isRecalling {
		w.grantCredit(target - w.credit)
	}
	if len(w.outcomes) > 0 && !w.hasOpenSettle {
		w.sendSettle()
	}
}

func (w *worker) grantCredit(count int) {
	s, wasSubscribed := w.simulation, w.isSubscribed
	w.credit, w.isSubscribed = w.credit+count, true
	w.sendToStage(func() {
		if !wasSubscribed {
			s.scheduler.Subscribe(w.stageState, scheduler.SubscriptionOptions{Slots: s.slotCount, Batch: s.batchSize, MaxBytes: wire.DefaultMaxBytes, Timeout: s.timeout})
		}
		s.scheduler.Grant(w.stageState, count)
	})
}

func (w *worker) sendSettle() {
	s, outcomes, depth, waitTime := w.simulation, w.outcomes, w.estimator.FollowerDepth(), w.estimator.MeanWaitTime()
	w.outcomes, w.hasOpenSettle = nil, true
	w.connection.MarkOutcomesSent()
	w.sendToStage(func() {
		s.scheduler.SetDepth(w.stageState, depth)
		w.stageState.MeanWaitTime = waitTime
		doneCount := 0
		for _, outcome := range outcomes {
			s.scheduler.Settle(w.stageState, outcome)
			if outcome.Kind == scheduler.Done {
				doneCount++
			}
		}
		w.sendToWorker(func() {
			w.hasOpenSettle, w.unsettledCount = false, w.unsettledCount-doneCount
			w.connection.MarkSettleAcknowledged()
			w.estimator.ObserveAck(kafkaLatency + 2*networkLatency)
		})
	})
}

// startCall makes one call for all the records of a job. The first error in it applies to
// the whole batch, except that a rejection applies only to its record.
func (w *worker) startCall() {
	s := w.simulation
	job := w.jobs.StartJob(s.getTime())
	w.estimator.ObserveQueueTime(job.QueueTime)
	w.runningCount++
	s.callCount++
	permit := w.limit.Start(s.getTime(), w.runningCount)

	replies := make([]reply, len(job.Records()))
	for i, record := range job.Records() {
		offset := int(record.Offset)
		replies[i] = s.respond(call{at: s.now, offset: offset, key: s.getKey(offset), workerIndex: w.index, random: s.random})
	}
	duration := time.Duration(float64(cmp.Or(replies[0].callTime, s.callTime)) * (0.9 + s.random.Float64()/5))
	var callError reply
	if i := slices.IndexFunc(replies, func(r reply) bool { return r.kind != scheduler.Done && r.kind != scheduler.Rejected }); i >= 0 {
		callError = replies[i]
	}
	switch {
	case s.now < s.serviceDownUntil:
		callError, duration = unavailable, networkLatency
	case len(replies) == 1 && replies[0].kind == scheduler.Rejected:
		duration /= 4 // Validation is faster than processing.
	case callError.hangs:
		duration = s.timeout
	case callError.crashes:
		s.crashCount++
		s.serviceDownUntil = s.now + restartTime
	}

	crashCount := s.crashCount
	w.scheduleUpdate(duration, func() {
		if s.crashCount > crashCount {
			callError = crash
		}
		w.runningCount--
		s.busyTime += duration
		w.estimator.ObserveCalls(len(replies), duration)
		w.limit.End(s.getTime(), permit, getSignal(callError, job), callError.retryAfter)
		for _, r := range replies {
			if callError.kind != 0 {
				r = callError
			}
			w.completeRecord(job, permit, r, callError.kind != 0 && len(replies) > 1)
		}
		w.jobs.StopJob(job)
		if w.limit.Value() == 0 {
			w.recallJobs()
		}
	})
}

func getSignal(callError reply, job *jobqueue.Job[struct{}]) flowcontrol.Signal {
	class := flowcontrol.FirstFailure
	switch {
	case callError.kind == 0:
		return flowcontrol.Responded
	case callError.kind == scheduler.Unavailable:
		class = flowcontrol.Unavailable
	case callError.hangs:
		class = flowcontrol.TimedOut
	}
	return flowcontrol.ClassifyError(class, job.Records()[0].Retries > 0, job.Overtaken)
}

func (w *worker) completeRecord(job *jobqueue.Job[struct{}], permit flowcontrol.Permit, r reply, wholeBatch bool) {
	s, offset := w.simulation, int(job.Records()[0].Offset)
	id, shouldReport := job.CompleteRecord(r.kind == scheduler.Done)
	outcome := scheduler.Outcome{
		ID: id, Kind: r.kind, RetryAfter: r.retryAfter, WholeBatch: wholeBatch, OutcomeUnknown: r.hangs || r.crashes, HandlerCrashed: r.crashes,
	}
	switch {
	case !shouldReport:
	case r.kind == scheduler.Done:
		s.doneTimes[offset] = s.now
		w.unsettledCount++
		w.rejectionStreak.AddSuccess(permit)
		w.scheduleUpdate(kafkaLatency, func() { w.outcomes = append(w.outcomes, outcome) })
	case r.kind == scheduler.Rejected:
		outcome.RejectionStreak = w.rejectionStreak.AddRejection(permit)
		fallthrough
	default:
		w.outcomes = append(w.outcomes, outcome)
	}
}

func (w *worker) recallJobs() {
	if w.isSubscribed && !w.isRecalling {
		w.isRecalling = true
		w.sendToStage(func() { w.simulation.scheduler.Recall(w.stageState) })
	}
	w.jobs.Recall(w.connection)
}
