package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirbridge/weir/internal/status"
)

// No label contains a key, an error or a worker name, so the number of series is constant
// apart from one per partition.

// A StageSample is the input of the stage's metrics.
type StageSample struct {
	status.Snapshot
	Report *status.Report
}

// NewStageCollector returns the weir_stage_* collector. It calls getSample once per scrape.
func NewStageCollector(getSample func() *StageSample) prometheus.Collector {
	return newCollector(stageMetrics, getSample)
}

var stageMetrics = []metric[*StageSample]{
	{
		name: "weir_stage_info", kind: gauge, labels: []string{"group"}, help: "Always 1. Names the stage's consumer group.",
		read: func(sample *StageSample, s seriesWriter) { s.add(1, sample.Report.Group) },
	},
	newStateMetric(gauge, "weir_stage_state", "1 for the current state, 0 for the others.", func(r *status.Report, state status.State) float64 {
		if r.State == state {
			return 1
		}
		return 0
	}),
	newStateMetric(counter, "weir_stage_state_seconds_total", "Time spent in each state.",
		func(r *status.Report, state status.State) float64 { return r.SecondsInState[state] }),
	newStateMetric(counter, "weir_stage_stalls_total", "Stalls started, by state.",
		func(r *status.Report, state status.State) float64 { return float64(r.StallCounts[state]) }),

	newUnlabeledMetric(gauge, "weir_stage_lag_records", "Unfinished records of this stage's partitions, fetched or not.", func(sample *StageSample) int64 { return sample.Lag }),
	newUnlabeledMetric(gauge, "weir_stage_group_lag_records", "Unfinished records of the whole group. Every stage reports it, so take the max.", func(sample *StageSample) int64 { return sample.GroupLag }),
	{
		name: "weir_stage_partition_lag_records", kind: gauge, labels: []string{"topic", "partition"},
		help: "Unfinished records of each partition that this stage owns.",
		read: func(sample *StageSample, s seriesWriter) {
			for _, p := range sample.Partitions {
				s.add(float64(p.Lag), p.Topic, strconv.Itoa(int(p.Partition)))
			}
		},
	},
	newUnlabeledMetric(gauge, "weir_stage_partitions", "Partitions that this stage owns.", func(sample *StageSample) int { return len(sample.Partitions) }),
	newUnlabeledMetric(gauge, "weir_stage_in_flight_records", "Records sent to workers or in the stage's step.", func(sample *StageSample) int { return sample.InFlight }),
	newUnlabeledMetric(gauge, "weir_stage_credit", "Deliveries that workers have requested and not been sent.", func(sample *StageSample) int { return sample.Credit }),
	newUnlabeledMetric(gauge, "weir_stage_buffered_bytes", "Bytes counted against --buffer: unfinished records, their overhead, and results that the stage has yet to write.", func(sample *StageSample) int64 { return sample.BufferedBytes }),
	newUnlabeledMetric(gauge, "weir_stage_buffer_limit_bytes", "The value of --buffer.", func(sample *StageSample) int64 { return sample.BufferLimit }),
	newUnlabeledMetric(gauge, "weir_stage_ready_keys", "Keys (partitions with --order partition; records if unordered) whose first call could start now.", func(sample *StageSample) int { return sample.ReadyKeys }),
	newUnlabeledMetric(gauge, "weir_stage_blocked_keys", "Keys (partitions with --order partition; records if unordered) that are being retried or dead-lettered.", func(sample *StageSample) int { return sample.BlockedKeys }),
	newUnlabeledMetric(gauge, "weir_stage_held_records", "Records held by --on-failure hold or --max-consecutive-rejections.", func(sample *StageSample) int { return sample.Held.Count }),
	newCursorMetric("weir_stage_key_cursors", "Keys whose backlog is committed as a cursor. Drain them before a rollback.", func(p *status.Partition) int64 { return int64(p.Cursors.KeyCount) }),
	newCursorMetric("weir_stage_deferred_records", "Records of those keys that wait in the source topic to be read again.", func(p *status.Partition) int64 { return p.Cursors.DeferredCount }),
	newCursorMetric("weir_stage_expiring_partitions", "Partitions in which a key's backlog is older than half of the topic's retention.ms.", func(p *status.Partition) int64 {
		if p.Cursors.Expiring == nil {
			return 0
		}
		return 1
	}),
	newUnlabeledMetric(gauge, "weir_stage_unwritten_records", "Records whose results or dead letter the stage has yet to write, plus the workers' unacknowledged results.", func(sample *StageSample) int { return sample.Report.Unwritten }),
	newUnlabeledMetric(gauge, "weir_stage_workers", "Connected workers.", func(sample *StageSample) int { return len(sample.Workers) }),
	newUnlabeledMetric(gauge, "weir_stage_slots", "Sum of --concurrency over the connected workers.", func(sample *StageSample) (slots int) {
		for i := range sample.Workers {
			slots += sample.Workers[i].Slots
		}
		return slots
	}),

	newUnlabeledMetric(counter, "weir_stage_arrived_records_total", "Growth of the end offsets of this stage's partitions.", func(sample *StageSample) int64 { return sample.Totals.Arrived }),
	newUnlabeledMetric(counter, "weir_stage_fetched_records_total", "Records read from Kafka, excluding those that the commit marks as finished.", func(sample *StageSample) int64 { return sample.Totals.Fetched }),
	newUnlabeledMetric(counter, "weir_stage_sent_records_total", "Records dispatched to workers, including retries and records that the stage's step drops.", func(sample *StageSample) int64 { return sample.Totals.Sent }),
	newUnlabeledMetric(counter, "weir_stage_finished_records_total", "Records done, dropped or dead-lettered, and acknowledged by Kafka.", func(sample *StageSample) int64 { return sample.Totals.Finished }),
	newUnlabeledMetric(counter, "weir_stage_filtered_records_total", "Finished records that did not match --filter.", func(sample *StageSample) int64 { return sample.Totals.Filtered }),
	newUnlabeledMetric(counter, "weir_stage_superseded_records_total", "Finished records that --latest-only replaced with a later one.", func(sample *StageSample) int64 { return sample.Totals.Superseded }),
	newOutcomeMetric("weir_stage_outcomes_total", "Outcomes from workers and from the stage itself", func(sample *StageSample) outcomeCounts {
		return outcomeCounts{sample.Totals.Done, sample.Totals.Rejected, sample.Totals.Unavailable, sample.Totals.Failed, sample.Totals.Returned}
	}),
	newUnlabeledMetric(counter, "weir_stage_dead_letters_total", "Records written to a dead-letter topic.", func(sample *StageSample) int64 { return sample.Totals.DeadLettered }),
	newUnlabeledMetric(counter, "weir_stage_missed_records_total", "Offsets that were deleted from the log before they were read.", func(sample *StageSample) int64 { return sample.Totals.Missed }),
	newUnlabeledMetric(counter, "weir_stage_commit_errors_total", "Offset commits that failed.", func(sample *StageSample) int64 { return sample.Totals.CommitErrors }),
	{
		name: "weir_stage_call_duration_seconds", kind: histogram, help: "Duration of a sample of handler calls, as reported by workers. Its count is not the number of calls.",
		read: func(sample *StageSample, s seriesWriter) { s.addHistogram(&sample.Calls) },
	},
}

// newCursorMetric returns a gauge of the sum of read over the stage's partitions.
func newCursorMetric(name, help string, read func(*status.Partition) int64) metric[*StageSample] {
	return newUnlabeledMetric(gauge, name, help, func(sample *StageSample) (sum int64) {
		for i := range sample.Partitions {
			sum += read(&sample.Partitions[i])
		}
		return sum
	})
}

func newStateMetric(kind metricType, name, help string, read func(*status.Report, status.State) float64) metric[*StageSample] {
	return metric[*StageSample]{name: name, help: help, kind: kind, labels: []string{"state"}, read: func(sample *StageSample, s seriesWriter) {
		for _, state := range status.States {
			s.add(read(sample.Report, state), string(state))
		}
	}}
}
