package status

import (
	"fmt"
	"time"

	"github.com/weirbridge/weir/internal/text"
)

// The rules in this file distinguish HandlerSlow from Flowing. Busy slots alone are not a
// stall, because any backlog fills them.

const (
	// Latency has increased if the median is over slowdownFactor times the baseline, and
	// exceeds it by more than minLatencyIncrease, which allows for scheduling noise.
	slowdownFactor     = 3
	minLatencyIncrease = 50 * time.Millisecond
	// A shrinking backlog is still a stall if calls take at least slowCallThreshold and it
	// needs more than longBacklogThreshold to drain.
	slowCallThreshold    = 500 * time.Millisecond
	longBacklogThreshold = 30 * time.Second
	// Below fastCallThreshold, a round trip to the worker takes longer than the call.
	fastCallThreshold = 200 * time.Microsecond
)

// checkHandlerHung detects a call that has run much longer than the handler's measured
// latency.
func (in *diagnosisInput) checkHandlerHung() *Diagnosis {
	// A slow retry that delays no other key is covered by checkKeyBlocked.
	if in.oldestInFlight == nil || in.oldestInFlight.Error != "" && in.ReadyKeys == 0 && in.BlockedKeys >= in.BusyKeys {
		return nil
	}
	age := in.getAge(in.oldestInFlight)
	// A worker that writes the sink settles a record only after Kafka acknowledges its
	// results.
	writeWait := in.LatencyAllowance
	if in.StageWrites {
		writeWait = 0
	}
	// A worker may process a batch's records sequentially.
	exceedsTailLatency := age-writeWait > max(stallThreshold, 2*in.TailLatency*time.Duration(in.maxBatchSize))
	noProgress := in.queuedCount > 0 && min(age, in.SinceLastFinish)-writeWait > max(stallThreshold, slowdownFactor*in.CallP50)
	if !exceedsTailLatency && !noProgress {
		return nil
	}
	d := &Diagnosis{
		State: HandlerSlow, Bottleneck: AtHandler,
		Advice: "Check what the handler is blocked on. A call is cancelled at the worker's --timeout, and retried.",
	}
	baselineText := ""
	if in.BaselineLatency > 0 {
		baselineText = "; calls usually take " + FormatDuration(in.BaselineLatency)
	}
	switch {
	case in.hasLatencyIncreased():
		d.Reason = fmt.Sprintf("Waiting on the handler: %s%s.%s", in.formatSlotUsage(), in.formatCallLatency(), in.formatOldestCall())
		d.Bottleneck, d.Advice = in.findBottleneck()
	case in.SinceLastFinish > stallThreshold:
		d.Reason = fmt.Sprintf("Waiting on the handler: %s, and no call has finished for %s%s.%s",
			in.formatSlotUsage(), FormatDuration(min(age, in.SinceLastFinish)), baselineText, in.formatOldestCall())
	case in.runningCalls >= in.slotCount:
		d.Reason = fmt.Sprintf("Waiting on the handler: %s%s.%s", in.formatSlotUsage(), baselineText, in.formatOldestCall())
	default:
		d.Reason = fmt.Sprintf("Waiting on the handler: the call for %s has run for %s%s.", formatRecord(in.oldestInFlight), FormatDuration(age), baselineText)
		if in.oldestInFlight.Queue > 1 {
			d.Reason += fmt.Sprintf(" Behind it, %s.", formatWaitingRecords(in.oldestInFlight.Queue-1))
		}
	}
	return d
}

// checkHandlerBacklog detects calls that complete, but at too low a rate.
func (in *diagnosisInput) checkHandlerBacklog() *Diagnosis {
	if in.InFlight == 0 || in.queuedCount == 0 || in.Throttle != "" {
		return nil
	}
	if in.ReadyKeys == 0 && (in.BlockedKeys+in.Held.Count > 0 || in.Buffered <= in.InFlight) {
		return nil // Records wait for a retry, or for Kafka, and not for a call.
	}
	reported := in.ReportedState == HandlerSlow
	backlog := in.CallP50.Seconds() * float64(in.queuedCount) / float64(max(in.runningCalls, 1)*in.maxBatchSize)
	if reported {
		backlog *= 2
	}
	// Ignore a queue that drains within 250 ms, which is normal under load.
	hasQueue := in.queuedCount > int64(in.slotCount) && float64(in.queuedCount) > in.FinishRate/4
	lagGrowing := hasQueue && (in.LagRising || reported && !in.LagFalling)
	hasLongBacklog := in.CallP50 >= slowCallThreshold && backlog > longBacklogThreshold.Seconds()
	if !lagGrowing && !hasLongBacklog && !in.hasLatencyIncreased() {
		return nil
	}

	d := &Diagnosis{State: HandlerSlow}
	d.Bottleneck, d.Advice = in.findBottleneck()
	d.Reason = fmt.Sprintf("Waiting on the handler: %s%s.", in.formatSlotUsage(), in.formatCallLatency())
	switch {
	case in.hasLatencyIncreased():
		d.Reason += in.formatOldestCall()
		return d
	case !in.LagFalling && in.ArrivalRate > in.FinishRate:
		d.Reason += fmt.Sprintf(" Records arrive at %s per second, and finish at %s.", FormatNumber(in.ArrivalRate), FormatNumber(in.FinishRate))
	default:
		d.Reason += fmt.Sprintf(" %s%s.", formatWaitingRecords(in.queuedCount), in.formatETA())
	}
	if in.SinceLastFinish > in.CallP50 { // The oldest call may be hung.
		d.Reason += in.formatOldestCall()
	}
	return d
}

// checkNoCredit detects workers that have no records in flight and grant no credit.
func (in *diagnosisInput) checkNoCredit() *Diagnosis {
	if in.Lag == 0 || in.Credit > 0 || in.InFlight > 0 || in.SinceLastFinish < stallThreshold {
		return nil
	}
	return &Diagnosis{
		State: HandlerSlow, Bottleneck: AtLink,
		Reason: fmt.Sprintf("Waiting for credit: %s, but no worker requests any.", formatWaitingRecords(in.Lag)),
		Advice: "The workers may be busy with other stages, or backing off. A custom worker must send REQUEST_N.",
	}
}

func (in *diagnosisInput) hasLatencyIncreased() bool {
	return in.BaselineLatency > 0 && in.CallP50 > slowdownFactor*in.BaselineLatency && in.CallP50-in.BaselineLatency > minLatencyIncrease
}

// isLimitedByKeyOrder reports whether slots are idle because of per-key ordering.
func (in *diagnosisInput) isLimitedByKeyOrder() bool {
	return in.ReadyKeys == 0 && in.BusyKeys < in.concurrencyLimit && in.Longest != nil && in.Longest.Queue > 1
}

// findBottleneck returns what limits the throughput, and advice on raising it.
func (in *diagnosisInput) findBottleneck() (Bottleneck, string) {
	switch {
	case in.hasLatencyIncreased():
		return AtHandler, "Find out why the handler has slowed. More workers help only if it has spare capacity."
	case in.isLimitedByKeyOrder():
		hotKeyText := fmt.Sprintf("partition %s:%d", in.Longest.Topic, in.Longest.Partition)
		if len(in.Longest.Key) > 0 {
			hotKeyText = "key " + text.Sanitize(in.Longest.Key, maxKeyLength)
		}
		return AtKey, fmt.Sprintf("More workers won't help: %s has %s queued, which must run one at a time. Make calls faster, spread the keys, or use --order none if order doesn't matter.",
			hotKeyText, FormatCount(in.Longest.Queue, "record"))
	case in.ReadyKeys == 0:
		return "", ""
	case in.concurrencyLimit < in.slotCount:
		return AtHandler, fmt.Sprintf("More workers won't help: the workers have lowered their concurrency limit to %s of %s to avoid overloading the handler.", FormatNumber(in.concurrencyLimit), FormatCount(in.slotCount, "slot"))
	case in.CallP50 > 0 && in.CallP50 < fastCallThreshold:
		return AtLink, "Calls are so short that the transport limits throughput. Raise the workers' --batch."
	}
	advice := fmt.Sprintf("More workers or a higher --concurrency would help, if the handler has spare capacity: %s %s ready to run.",
		FormatCount(in.ReadyKeys, "key"), pluralize(in.ReadyKeys, "is", "are"))
	if !in.LagFalling && in.FinishRate > 0 && in.ArrivalRate > in.FinishRate {
		requiredSlots := max(int(in.RequiredSlots)/in.maxBatchSize, in.slotCount) + 1
		if requiredSlots <= in.ReadyKeys+in.BusyKeys {
			advice += fmt.Sprintf(" The arrival rate requires about %s.", FormatCount(requiredSlots, "slot"))
		}
	}
	return AtSlots, advice
}

func (in *diagnosisInput) formatSlotUsage() string {
	workersText := ""
	if len(in.Workers) > 1 {
		workersText = " on " + FormatCount(len(in.Workers), "worker")
	}
	switch {
	case in.runningCalls < in.slotCount:
		return fmt.Sprintf("%s of %s%s %s busy", FormatNumber(in.runningCalls), FormatCount(in.slotCount, "slot"), workersText, pluralize(in.runningCalls, "is", "are"))
	case in.slotCount == 1:
		return "the only slot is busy"
	case in.slotCount == 2:
		return "both slots are busy"
	default:
		return fmt.Sprintf("all %s slots%s are busy", FormatNumber(in.slotCount), workersText)
	}
}

func (in *diagnosisInput) formatCallLatency() string {
	switch {
	case in.hasLatencyIncreased():
		return fmt.Sprintf("; calls take %s, up from %s", FormatDuration(in.CallP50), FormatDuration(in.BaselineLatency))
	case in.CallP50 > 0:
		return "; calls take " + FormatDuration(in.CallP50)
	}
	return ""
}

func (in *diagnosisInput) formatOldestCall() string {
	if in.oldestInFlight == nil {
		return ""
	}
	return fmt.Sprintf(" The oldest is %s, for %s.", formatRecord(in.oldestInFlight), FormatDuration(in.getAge(in.oldestInFlight)))
}
