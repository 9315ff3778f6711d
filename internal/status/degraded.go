package status

import (
	"fmt"
	"slices"
	"time"
)

const (
	// A handler is degraded if more than degradedRecordCount records, and at least
	// degradedShare of them, are affected.
	degradedRecordCount = 5
	degradedShare       = 0.03
	// heldThreshold is how long a record may be held before HandlerRejecting is diagnosed.
	heldThreshold = time.Second
)

func (in *diagnosisInput) checkHandlerRejecting() *Diagnosis {
	failures := &in.Failures
	if failures.HeldCount == 0 || in.At.Sub(failures.HeldSince) < heldThreshold {
		return nil
	}
	// CommonestError may be that of records that fail for another reason.
	errorSuffix := formatErrorSuffix(". Commonest error: ", failures.CommonestError)
	if i := slices.IndexFunc(in.Held.Records, func(r PendingRecord) bool { return r.Cause == "" }); i >= 0 {
		errorSuffix = formatErrorSuffix(". Oldest rejection: ", in.Held.Records[i].Error)
	}
	return &Diagnosis{
		State: HandlerRejecting, Bottleneck: AtHandler,
		Reason: fmt.Sprintf("The handler rejects every record: %s %s held, and %s of recent records are affected%s",
			FormatCount(failures.HeldCount, "record"), pluralize(failures.HeldCount, "is", "are"), formatPercentage(failures.BlockedShare), errorSuffix),
		Advice: "Weir holds rejected records instead of dead-lettering them, and runs each again once a record succeeds. Look for a bad deploy or a changed record format. " +
			"If the records are invalid, dead-letter them with `processor1 skip --all`, or restart the stage with --max-consecutive-rejections 0.",
	}
}

// checkHandlerDegraded detects a handler that has errors for some records, and succeeds for others.
func (in *diagnosisInput) checkHandlerDegraded() *Diagnosis {
	failures := &in.Failures
	share := max(failures.BlockedShare, in.ErrorShare)
	isPersistent := failures.OvertakenCount > 0 && failures.DeadLettersSuspended || failures.OvertakenCount > degradedRecordCount && share >= degradedShare
	isIntermittent := in.ErrorShare >= degradedShare && in.SinceLastFinish < stallThreshold
	// In an outage, further records fail and none finishes.
	mayBeOutage := in.concurrencyLimit == 0 || in.SinceLastFinish >= stallThreshold && in.BlockedKeys-failures.OvertakenCount >= outageKeyCount
	if !isPersistent && !isIntermittent || mayBeOutage {
		return nil
	}

	action := "Weir retries those records, and dead-letters each one that fails for all of --attempts."
	if failures.DeadLettersSuspended {
		action = fmt.Sprintf("Weir retries those records, and defers their dead letters for up to --degraded-timeout (%s), because they may be valid.", FormatDuration(failures.DegradedTimeout))
	}
	return &Diagnosis{
		State: HandlerDegraded, Bottleneck: AtHandler,
		Reason: fmt.Sprintf("The handler is degraded: %s of recent records are affected, and %s %s blocked%s",
			formatPercentage(share), FormatCount(in.BlockedKeys, "key"), pluralize(in.BlockedKeys, "is", "are"),
			formatErrorSuffix(". Commonest error: ", failures.CommonestError)),
		Advice: fmt.Sprintf("%s %s Look for a failed shard, replica or dependency. If the records are invalid, dead-letter them with `processor1 skip`, or make the handler reject them.",
			action, in.formatFullPartition("Other keys continue.")),
	}
}

func formatPercentage(fraction float64) string { return FormatNumber(100*fraction) + "%" }
