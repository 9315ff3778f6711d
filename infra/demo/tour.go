package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

const (
	tourSlots     = 16
	tourKeys      = "200"
	normalLatency = 50 * time.Millisecond
	// statusPrintInterval is how often the status reason is printed while the state is unchanged.
	statusPrintInterval = 4 * time.Second
)

// A tour runs steps in order. Each step injects a load or a fault, and waits until the stage's
// status reports it. Once err is set, the remaining steps are skipped.
type tour struct {
	*pipeline
	speed float64

	ctx          context.Context
	err          error
	worker       *child
	report       status.Report // report is the most recent status.
	printedState status.State
	nextPrintAt  time.Time
}

func (t *tour) runSteps(ctx context.Context, p *pipeline) error {
	t.ctx, t.pipeline = ctx, p
	steps := []struct {
		title string
		run   func()
	}{
		{"Steady load", t.showSteadyLoad}, {"A burst", t.showBurst}, {"A slowdown", t.showSlowdown}, {"An outage", t.showOutage},
		{"A bad record", t.showBadRecord}, {"A degraded handler", t.showDegradedHandler}, {"A killed worker", t.showKilledWorker},
		{"A second worker", t.showSecondWorker}, {"The audit", t.drainBacklog},
	}
	for i, step := range steps {
		if t.err == nil {
			t.out.printHeading("%d of %d: %s", i+1, len(steps), step.title)
			step.run()
		}
	}
	return t.err
}

func (t *tour) showSteadyLoad() {
	t.narrate("100 records a second, over %s keys, go to a legacy HTTP service that takes 50 ms a call.", tourKeys)
	t.narrate("One worker makes up to %d calls at once. Lines in [brackets] are the stage's own diagnosis, as on the dashboard.", tourSlots)
	t.service.SetHandler(audit.Delay(normalLatency))
	t.addWorker()
	t.startLoad("--rate", "100")
	if t.err == nil { // Print no status during start-up.
		t.err = t.pollStatus(t.ctx, func(r status.Report) bool { return r.Finished >= 100 })
	}
	t.observeFor(12)
}

func (t *tour) showBurst() {
	count := int64(2000/t.speed) + 100
	t.narrate("%s records arrive at once. They stay in Kafka, and the service's concurrency does not rise above the limit.", status.FormatNumber(count))
	target := t.report.Finished + count
	t.startLoad("--rate", "0", "--count", fmt.Sprint(count))
	t.waitUntil("the burst to pass", func(r status.Report) bool { return r.Finished > target && isCaughtUp(r) })
	t.narrate("Caught up. Peak concurrent calls to the service: %d.", (&audit.History{Calls: t.service.Calls()}).PeakConcurrency()[t.worker.Name])
	t.observeFor(5)
}

func (t *tour) showSlowdown() {
	t.narrate("The service becomes ten times slower. The worker asks for less, so the stage sends less.")
	t.service.SetHandler(audit.Delay(10 * normalLatency))
	t.waitForState(status.HandlerSlow)
	t.observeFor(8)
	t.restoreService()
}

func (t *tour) showOutage() {
	t.narrate("The service answers 503 to everything. The worker backs off to single probes.")
	start, before := time.Now(), t.service.CountCalls(nil)
	t.service.SetHandler(audit.RespondWith(http.StatusServiceUnavailable))
	t.waitForState(status.HandlerDown)
	t.observeFor(9)
	t.narrate("In %.0f s of outage the service got %d calls, while %s records waited. Dead letters: %d.",
		time.Since(start).Seconds(), t.service.CountCalls(nil)-before, status.FormatNumber(t.report.Lag), t.report.DeadLettered)
	t.restoreService()
}

func (t *tour) restoreService() {
	t.narrate("The service recovers. No process is restarted.")
	t.service.SetHandler(audit.Delay(normalLatency))
	t.waitUntil("the backlog to clear", isCaughtUp)
	t.observeFor(5)
}

func (t *tour) showBadRecord() {
	t.narrate("One record of key-7 makes the service answer 500 every time. Its key waits, to keep its order; the others go on.")
	isBadRecord := func(c audit.Call) bool { return !bytes.HasPrefix(c.Value, []byte("{")) }
	t.service.SetHandler(audit.SelectHandler(isBadRecord, audit.RespondWith(http.StatusInternalServerError), audit.Delay(normalLatency)))
	if t.err == nil {
		_, t.err = t.startProducer(strings.NewReader("key-7,not JSON\n"), "--file", "-", "--key-separator", ",")
	}
	t.waitUntil("a dead letter", func(r status.Report) bool { return r.DeadLettered > 0 })
	t.narrate("It failed %d times while other records succeeded, so the record is the cause. It is written to %s, and key-7 is unblocked.",
		t.service.CountCalls(isBadRecord), deadLetterTopic)
	t.waitUntil("the key to be unblocked", isCaughtUp)
	t.observeFor(5)
}

func (t *tour) showDegradedHandler() {
	t.narrate("One shard of the service fails: a fifth of the keys get 500 for every record. Those records are valid.")
	isOnFailedShard := func(c audit.Call) bool {
		return bytes.HasSuffix(c.Key, []byte("0")) || bytes.HasSuffix(c.Key, []byte("5"))
	}
	start, before := time.Now(), t.report
	t.service.SetHandler(audit.SelectHandler(isOnFailedShard, audit.RespondWith(http.StatusInternalServerError), audit.Delay(normalLatency)))
	t.waitForState(status.HandlerDegraded)
	t.waitUntil("a canary", func(r status.Report) bool { return r.DeadLettered > before.DeadLettered })
	t.narrate("A few records are dead-lettered as canaries. Their keys' next records fail too, so the stage keeps the rest waiting.")
	t.observeFor(6)
	canaryCount := t.report.DeadLettered - before.DeadLettered
	t.narrate("In %.0f s the other keys finished %s records. Dead letters: %d.",
		time.Since(start).Seconds(), status.FormatNumber(t.report.Finished-before.Finished-canaryCount), canaryCount)
	t.restoreService()
}

func (t *tour) showKilledWorker() {
	t.narrate("kill -9 %d: %s is killed while its calls are running.", t.worker.PID(), t.worker.Name)
	t.service.MarkKilled(t.worker.Name)
	t.worker.kill()
	t.waitForState(status.NoWorker)
	t.observeFor(5)
	t.narrate("A new worker starts, and first receives the killed worker's unsettled records.")
	t.addWorker()
	t.waitUntil("the backlog to clear", isCaughtUp)
	t.observeFor(5)
}

func (t *tour) showSecondWorker() {
	t.narrate("The load rises to 420 records a second. One worker can do about 300.")
	t.startLoad("--rate", "320")
	t.waitForState(status.HandlerSlow)
	t.observeFor(8)
	t.narrate("A second worker joins. It needs no partition, and causes no rebalance.")
	t.addWorker()
	t.waitUntil("the second worker", func(r status.Report) bool {
		return len(r.Workers) == 2 && r.Workers[0].Done > 0 && r.Workers[1].Done > 0
	})
	t.observeFor(10)
}

func (t *tour) drainBacklog() {
	t.narrate("The load stops. At zero lag, the topics are read and compared with the service's call log.")
	t.err = t.stopProcesses(t.ctx, proc.ProducerPackage)
	t.waitForState(status.Idle)
}

func isCaughtUp(r status.Report) bool { return r.State == status.Flowing && r.Lag < 100 }

func (t *tour) narrate(format string, a ...any) {
	if t.err == nil {
		t.out.printMessage(format, a...)
		t.nextPrintAt = time.Now().Add(statusPrintInterval) // Do not reprint the previous status, which is about to change.
	}
}

func (t *tour) startLoad(args ...string) {
	if t.err == nil {
		_, t.err = t.startProducer(nil, append(args, "--keys", tourKeys)...)
	}
}

func (t *tour) addWorker() {
	if t.err == nil {
		t.worker, t.err = t.startWorker(fmt.Sprint("processor2-", string(rune('a'+len(t.slots)))), tourSlots)
	}
}

// observeFor prints the status for seconds, divided by --speed.
func (t *tour) observeFor(seconds float64) {
	end := time.Now().Add(time.Duration(seconds / t.speed * float64(time.Second)))
	t.printStatusUntil(func(status.Report) bool { return time.Now().After(end) })
}

func (t *tour) waitForState(state status.State) {
	t.waitUntil("the state "+string(state), func(r status.Report) bool { return r.State == state })
}

func (t *tour) waitUntil(description string, condition func(status.Report) bool) {
	start := time.Now()
	t.printStatusUntil(func(r status.Report) bool { return condition(r) || time.Since(start) > waitTimeout })
	if t.err == nil && !condition(t.report) {
		t.err = fmt.Errorf("timed out waiting for %s: %s", description, t.report.Reason)
	}
}

// printStatusUntil prints the stage's status until done returns true.
func (t *tour) printStatusUntil(done func(status.Report) bool) {
	if t.err != nil {
		return
	}
	t.err = t.pollStatus(t.ctx, func(r status.Report) bool {
		t.report = r
		changed, now := r.State != t.printedState, time.Now()
		if changed || now.After(t.nextPrintAt) {
			t.printedState, t.nextPrintAt = r.State, now.Add(statusPrintInterval)
			t.out.addLine(now, "processor1", fmt.Sprintf("[%s] %s", r.State, r.Reason))
		}
		if changed && !r.State.Healthy() {
			t.out.addLine(now, "processor1", "[advice] "+r.Advice)
		}
		return done(r)
	})
}
