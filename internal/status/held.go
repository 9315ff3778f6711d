package status

import (
	"fmt"
	"slices"

	"github.com/weirbridge/weir/internal/stage/scheduler"
)

// checkOnlyHeld is checkKeyHeld if every unfinished record is in a held key. The handler then
// gets no calls, so its last errors do not indicate its health.
func (in *diagnosisInput) checkOnlyHeld() *Diagnosis {
	if in.Held.BacklogCount < in.Lag || in.Failures.HeldCount > 0 {
		return nil
	}
	return in.checkKeyHeld()
}

func (in *diagnosisInput) checkKeyHeld() *Diagnosis {
	first := slices.IndexFunc(in.Held.Records, func(w PendingRecord) bool { return w.Cause != "" })
	if first < 0 {
		return nil
	}
	w, held := &in.Held.Records[first], &in.Held
	if w.Cause == scheduler.CauseFilter && in.OnFailure != "hold" {
		return in.describeFilterHold(w)
	}
	reason := fmt.Sprintf("A record is held: %s has the cause %s", formatRecord(w), w.Cause)
	if held.Count > 1 {
		reason = fmt.Sprintf("%s records are held: the oldest, %s, has the cause %s", FormatNumber(held.Count), formatRecord(w), w.Cause)
	}
	if waitingCount := held.BacklogCount - int64(held.Count); waitingCount > 0 {
		reason += fmt.Sprintf(", and %s behind %s", formatWaitingRecords(waitingCount), pluralize(held.Count, "it", "them"))
	}
	position := formatPosition(w.Topic, w.Partition, w.Offset)
	return &Diagnosis{
		State: KeyHeld, Bottleneck: AtKey,
		Reason: reason + formatErrorSuffix(". Error: ", w.Error),
		Advice: fmt.Sprintf("%s Fix the cause and run `processor1 retry %s`, with --value-file to correct the value, or dead-letter the record with `processor1 skip %s`. Both also take --all.",
			in.formatFullPartition("Other keys are not affected."), position, position),
	}
}
