package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/text"
)

// A Diagnosis holds a stage's state, its cause and a suggested action. Its text is
// sanitized for printing.
type Diagnosis struct {
	State State `json:"state"`
	// Reason is a short summary, a colon, and the supporting measurements.
	Reason     string     `json:"reason"`
	Advice     string     `json:"advice"`
	Bottleneck Bottleneck `json:"bottleneck"`
}

const (
	// stallThreshold is how long a record may make no progress before a stall is diagnosed.
	// With debouncing and sampling, the cause is reported within 3 s.
	stallThreshold = 1750 * time.Millisecond
	// slowWriteThreshold is well above the produce latency of a healthy broker.
	slowWriteThreshold = time.Second
	// starvationThreshold exceeds a leader election and most transactions.
	starvationThreshold = 8 * time.Second
	// outageKeyCount is the number of keys that must fail, with no success in between, to
	// diagnose HandlerDown.
	outageKeyCount = 3
)

// Diagnose returns the result of the first rule that matches. Rules are ordered so that a
// cause precedes its possible symptoms.
func Diagnose(s *Snapshot, t Trend) Diagnosis {
	in := newDiagnosisInput(s, t)
	for _, rule := range []func() *Diagnosis{
		in.checkKafkaError, in.checkPaused, in.checkRebalancing, in.checkNoWorker, in.checkRegistryError, in.checkSinkSlow, in.checkOnlyHeld,
		in.checkHandlerDegraded, in.checkHandlerDown, in.checkHandlerRejecting,
		in.checkHandlerHung, in.checkHandlerBacklog, in.checkKeyBlocked, in.checkThrottled, in.checkNoCredit, in.checkFetchStarvation, in.checkKeyHeld, in.checkIdle,
	} {
		if d := rule(); d != nil {
			return in.attributeToWorkers(*d)
		}
	}
	return in.describeFlowing()
}

// diagnosisInput combines a snapshot, its trend, and totals over its workers.
type diagnosisInput struct {
	*Snapshot
	Trend
	slotCount, concurrencyLimit, runningCalls int
	maxBatchSize                              int
	oldestInFlight                            *PendingRecord
	queuedCount                               int64 // queuedCount counts the unfinished records that are not in flight.
}

func newDiagnosisInput(s *Snapshot, t Trend) *diagnosisInput {
	in := &diagnosisInput{Snapshot: s, Trend: t, maxBatchSize: 1, queuedCount: max(s.Lag-int64(s.InFlight), 0)}
	for i := range s.Workers {
		w := &s.Workers[i]
		in.slotCount += w.Slots
		in.concurrencyLimit += w.Limit
		in.runningCalls += s.countBusySlots(w)
		in.maxBatchSize = max(in.maxBatchSize, w.Batch)
		if w.Oldest != nil && (in.oldestInFlight == nil || w.Oldest.Since.Before(in.oldestInFlight.Since)) {
			in.oldestInFlight = w.Oldest
		}
	}
	return in
}

// countBusySlots corrects w.Running, which was last updated with the worker's last outcome,
// for the records sent to it since.
func (s *Snapshot) countBusySlots(w *Worker) int {
	batch := max(w.Batch, 1)
	calls := (w.InFlight - w.Writes.Unwritten + batch - 1) / batch
	return max(w.Running, min(calls, s.BusyKeys, w.Limit))
}

func (in *diagnosisInput) getAge(w *PendingRecord) time.Duration { return in.At.Sub(w.Since) }

func (in *diagnosisInput) checkKafkaError() *Diagnosis {
	if in.KafkaError == "" {
		return nil
	}
	return &Diagnosis{
		State: KafkaDown, Bottleneck: AtSource,
		Reason: "Waiting for Kafka" + formatErrorSuffix(": ", in.KafkaError),
		Advice: cmp.Or(in.KafkaRemedy, "Check the brokers, the network, the topic and the stage's credentials.") + " The stage retries, and no records are lost.",
	}
}

func (in *diagnosisInput) checkPaused() *Diagnosis {
	switch {
	case in.Stopping:
		return &Diagnosis{
			State: Paused, Bottleneck: AtStage,
			Reason: fmt.Sprintf("Stopping: the stage has stopped dispatching, and waits for %s in flight.", FormatCount(in.InFlight, "record")),
			Advice: "It commits and exits once they finish, or when --drain expires.",
		}
	case in.Paused:
		cause, advice := in.describePause()
		reason := "Paused " + cause + ": " + formatWaitingRecords(in.queuedCount)
		if in.InFlight > 0 {
			reason += fmt.Sprintf(", and %s already sent %s still to finish", FormatNumber(in.InFlight), pluralize(in.InFlight, "has", "have"))
		}
		return &Diagnosis{State: Paused, Bottleneck: AtStage, Reason: reason + ".", Advice: advice}
	}
	return nil
}

func (in *diagnosisInput) checkRebalancing() *Diagnosis {
	if in.GroupError != "" {
		return &Diagnosis{
			State: Rebalancing, Bottleneck: AtSource,
			Reason: "Waiting for the group's offsets" + formatErrorSuffix(": ", in.GroupError), Advice: in.KafkaRemedy,
		}
	}
	if !in.Rebalancing {
		return nil
	}
	d := &Diagnosis{
		State: Rebalancing, Bottleneck: AtStage,
		Reason: fmt.Sprintf("Rebalancing: waiting for group %s to assign its partitions.", text.Sanitize(in.Group, maxKeyLength)),
		Advice: "This ends once every stage in the group has released its partitions or timed out.",
	}
	if in.oldestInFlight != nil {
		d.Reason = fmt.Sprintf("Rebalancing: waiting for %s in flight before releasing partitions.%s", FormatCount(in.InFlight, "record"), in.formatOldestCall())
		d.Advice = "This ends when those calls finish or --drain expires."
	}
	return d
}

func (in *diagnosisInput) checkNoWorker() *Diagnosis {
	if len(in.Workers) > 0 {
		return nil
	}
	return &Diagnosis{
		State: NoWorker, Bottleneck: AtLink,
		Reason: fmt.Sprintf("Waiting for a worker: none is connected, and %s.", formatWaitingRecords(in.Lag)),
		Advice: "Start processor2 with --stage set to this stage's --listen address. If one is running, its log says why it can't connect.",
	}
}

func (in *diagnosisInput) checkSinkSlow() *Diagnosis {
	var slowest *Writes
	var writer string
	checkWrites := func(w *Writes, name string) {
		isSlow := w.Wait >= slowWriteThreshold+in.LatencyAllowance || w.Error != "" || w.Full && (in.LagRising || in.ReportedState == SinkSlow && !in.LagFalling)
		if w.Unwritten > 0 && isSlow && (slowest == nil || w.Wait > slowest.Wait) {
			slowest, writer = w, name
		}
	}
	checkWrites(&in.Writes, "the stage")
	for i := range in.Workers {
		checkWrites(&in.Workers[i].Writes, "worker "+text.Sanitize(in.Workers[i].Name, maxKeyLength))
	}
	if slowest == nil {
		return nil
	}
	noun, topic := "result", cmp.Or(text.Sanitize(in.Sink, maxErrorLength), "the sink")
	if slowest == &in.Writes {
		deadLetters := strings.Join(in.DeadLetter, " or ")
		if in.StageWrites {
			noun, topic = "write", topic+" or "+deadLetters
		} else {
			noun, topic = "dead letter", deadLetters
		}
	}
	return &Diagnosis{
		State: SinkSlow, Bottleneck: AtSink,
		Reason: fmt.Sprintf("Waiting on the sink: %s has %s that Kafka has not acknowledged, the oldest for %s%s",
			writer, FormatCount(slowest.Unwritten, noun), FormatDuration(slowest.Wait), formatErrorSuffix(". Last error: ", slowest.Error)),
		Advice: fmt.Sprintf("Check that %s exists, may be written to and has enough in-sync replicas. Only the write is retried, not the handler. More workers won't help.", topic),
	}
}

func (in *diagnosisInput) checkHandlerDown() *Diagnosis {
	failures, message := 0, ""
	for i := range in.Workers {
		w := &in.Workers[i]
		if w.Limit > 0 && w.Failing == 0 {
			return nil
		}
		failures += w.Failing
		message = cmp.Or(message, w.Error)
	}
	// A single record can fail any number of times, so the failure count alone does not
	// indicate an outage.
	if in.Lag == 0 || in.concurrencyLimit > 0 && in.UnavailableCount == 0 && in.FailedKeys < outageKeyCount {
		return nil
	}
	failureText := "no call succeeds"
	if failures > 1 {
		failureText = fmt.Sprintf("the last %s calls failed", FormatNumber(failures))
	}
	if len(in.Workers) > 1 {
		failureText += fmt.Sprintf(" across %d workers", len(in.Workers))
	}
	return &Diagnosis{
		State: HandlerDown, Bottleneck: AtHandler,
		Reason: fmt.Sprintf("The handler is down: %s, and %s%s", failureText, formatWaitingRecords(in.Lag), formatErrorSuffix(". Last error: ", message)),
		Advice: "Restore the service or program that the workers call. They probe it and resume automatically, and no records are lost.",
	}
}

func (in *diagnosisInput) checkKeyBlocked() *Diagnosis {
	// A key whose dead letter is being written is covered by checkSinkSlow.
	first := slices.IndexFunc(in.Retrying, func(w PendingRecord) bool { return w.State != "writing" })
	if first < 0 || in.getAge(&in.Retrying[first]) < stallThreshold && in.ReportedState != KeyBlocked {
		return nil
	}
	w := &in.Retrying[first]
	reason := "A key is blocked: " + formatRecord(w)
	if in.BlockedKeys > 1 {
		reason = fmt.Sprintf("%s keys are blocked: the oldest record, %s,", FormatNumber(in.BlockedKeys), formatRecord(w))
	}
	reason += " has failed " + formatTimes(w.Tries)
	if w.Queue > 1 {
		reason += fmt.Sprintf(", and %s behind it", formatWaitingRecords(w.Queue-1))
	}
	impactText := "Other keys are not affected."
	if in.SinceLastFinish > in.getAge(w) {
		impactText = "Nothing has finished since, so the handler may be at fault."
	}
	return &Diagnosis{
		State: KeyBlocked, Bottleneck: AtKey,
		Reason: reason + formatErrorSuffix(". Last error: ", w.Error),
		Advice: fmt.Sprintf("%s Fix the cause, or dead-letter the record now with `processor1 skip %s`. A failing record is dead-lettered automatically only once a later one has succeeded, or with --stuck-after.", in.formatFullPartition(impactText), formatPosition(w.Topic, w.Partition, w.Offset)),
	}
}

// formatFullPartition describes a partition that is full because its oldest record is
// failing, or returns defaultText if there is none.
func (in *diagnosisInput) formatFullPartition(defaultText string) string {
	for i := range in.Partitions {
		if p := &in.Partitions[i]; p.Full && in.ReadyKeys == 0 && p.Oldest != nil && p.Oldest.Error != "" {
			return fmt.Sprintf("Partition %s:%d is full, and admits no new records until its oldest record finishes.", p.Topic, p.Partition)
		}
	}
	return defaultText
}

func (in *diagnosisInput) checkThrottled() *Diagnosis {
	if in.Throttle == "" || in.Lag == 0 {
		return nil
	}
	rule, setting := in.describeThrottle()
	return &Diagnosis{
		State: Throttled, Bottleneck: AtStage,
		Reason: fmt.Sprintf("Throttled: %s, and %s%s.", rule, formatWaitingRecords(in.queuedCount), in.formatETA()),
		Advice: fmt.Sprintf("If the handler has spare capacity, raise %s. More workers won't help.", setting),
	}
}

func (in *diagnosisInput) checkFetchStarvation() *Diagnosis {
	if in.StarvationTime < starvationThreshold+in.LatencyAllowance {
		return nil
	}
	return &Diagnosis{
		State: KafkaDown, Bottleneck: AtSource,
		Reason: fmt.Sprintf("Waiting for Kafka: %s, but fetches have returned none for %s.", formatWaitingRecords(in.Lag), FormatDuration(in.StarvationTime)),
		Advice: "Look for a producer's open transaction, a partition without a leader, or a fetch quota.",
	}
}

func (in *diagnosisInput) checkIdle() *Diagnosis {
	if in.Lag > 0 || in.InFlight > 0 || in.Totals.Finished > 0 && in.SinceLastFinish < stallThreshold {
		return nil
	}
	if len(in.Partitions) == 0 && in.GroupPartitions > 0 {
		return &Diagnosis{
			State:  Idle,
			Reason: fmt.Sprintf("Standing by: other stages own the group's %s.", FormatCount(in.GroupPartitions, "partition")),
			Advice: "This stage is assigned partitions when another stage leaves the group.",
		}
	}
	return &Diagnosis{
		State:  Idle,
		Reason: fmt.Sprintf("Idle: no records wait, and %s %s ready with %s.", FormatCount(len(in.Workers), "worker"), pluralize(len(in.Workers), "is", "are"), FormatCount(in.slotCount, "slot")),
	}
}

func (in *diagnosisInput) describeFlowing() Diagnosis {
	d := Diagnosis{State: Flowing}
	rateText := FormatCount(in.FinishRate, "record") + " per second"
	switch {
	case in.FinishRate == 0:
		d.Reason = fmt.Sprintf("Flowing: %s in flight%s.", FormatCount(in.InFlight, "record"), in.formatCallLatency())
	case in.LagFalling && float64(in.queuedCount) > in.FinishRate:
		d.Reason = fmt.Sprintf("Catching up: %s; %s%s.", rateText, formatWaitingRecords(in.queuedCount), in.formatETA())
		d.Bottleneck, d.Advice = in.findBottleneck()
	default:
		d.Reason = fmt.Sprintf("Flowing: %s through %s%s.", rateText, FormatCount(len(in.Workers), "worker"), in.formatCallLatency())
	}
	for i := range in.Workers {
		if w := &in.Workers[i]; w.Limit == 0 {
			d.Advice = fmt.Sprintf("The handler of worker %s is down%s", text.Sanitize(w.Name, maxKeyLength), formatErrorSuffix(": ", w.Error))
		}
	}
	return d
}

// estimateCatchUpTime returns the time until only held keys have lag at t.DrainRate, or 0 if
// the lag is not falling.
func estimateCatchUpTime(s *Snapshot, t Trend) time.Duration {
	if t.DrainRate <= 0 {
		return 0
	}
	const maxEstimate = 1000 * 24 * time.Hour
	return time.Duration(min(float64(max(s.Lag-s.Held.BacklogCount, 0))/t.DrainRate, maxEstimate.Seconds()) * float64(time.Second))
}

func (in *diagnosisInput) formatETA() string {
	if remaining := estimateCatchUpTime(in.Snapshot, in.Trend); remaining > 0 {
		return ", which will take about " + FormatDuration(max(remaining.Round(time.Second), time.Second))
	}
	return ""
}
