package status

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/text"
)

const maxWarningLength = 1000

// A Report is the body of /status. User-supplied text in it is sanitized and truncated, and
// no list is null.
type Report struct {
	Diagnosis
	At           time.Time `json:"at"`
	StateSeconds float64   `json:"state_seconds"`
	// Warnings describe conditions that need attention but do not stop records.
	Warnings []string `json:"warnings"`

	Group            string   `json:"group"`
	Topics           []string `json:"topics"`
	Sink             string   `json:"sink"`
	DeadLetterTopics []string `json:"dead_letter_topics"`
	ExactlyOnce      bool     `json:"exactly_once"`
	OnFailure        string   `json:"on_failure"`
	Paused           bool     `json:"paused"`
	// Share describes which of the group's partitions this report covers.
	Share           string `json:"share"`
	GroupLag        int64  `json:"group_lag"`
	GroupPartitions int    `json:"group_partitions"`
	// Stages holds this stage, and then the group's other stages by name.
	Stages   []StageReport `json:"stages"`
	Controls Controls      `json:"controls"`

	Lag int64 `json:"lag"`
	// CatchUpSeconds is null unless the lag is falling.
	CatchUpSeconds       *float64 `json:"catch_up_seconds"`
	MoreWorkersWouldHelp bool     `json:"more_workers_would_help"`
	RateIn               float64  `json:"rate_in"`
	RateOut              float64  `json:"rate_out"`
	CallP50Seconds       float64  `json:"call_p50_seconds"`
	CallP99Seconds       float64  `json:"call_p99_seconds"`

	InFlight      int   `json:"in_flight"`
	Credit        int   `json:"credit"`
	Buffered      int   `json:"buffered"`
	BufferedBytes int64 `json:"buffered_bytes"`
	BufferLimit   int64 `json:"buffer_limit"`
	ReadyKeys     int   `json:"ready_keys"`
	BlockedKeys   int   `json:"blocked_keys"`
	HeldRecords   int   `json:"held_records"`
	Unwritten     int   `json:"unwritten"`
	Finished      int64 `json:"finished"`
	DeadLettered  int64 `json:"dead_lettered"`
	Missed        int64 `json:"missed"`
	Filtered      int64 `json:"filtered"`
	Superseded    int64 `json:"superseded"`

	Workers     []WorkerReport     `json:"workers"`
	Partitions  []PartitionReport  `json:"partitions"`
	Retrying    []*RecordReport    `json:"retrying"`
	Held        []*RecordReport    `json:"held"`
	DeadLetters []DeadLetterReport `json:"dead_letters"`

	Stalls         []Stall           `json:"stalls"` // Stalls holds the last 50 stalls, newest first.
	StallCounts    map[State]int     `json:"stall_counts"`
	SecondsInState map[State]float64 `json:"seconds_in_state"`
}

// A WorkerReport describes one connected worker.
type WorkerReport struct {
	Name      string        `json:"name"`
	Address   string        `json:"address"`
	Slots     int           `json:"slots"`
	Limit     int           `json:"limit"`
	Running   int           `json:"running"`
	Credit    int           `json:"credit"`
	InFlight  int           `json:"in_flight"`
	Done      int64         `json:"done"`
	Unwritten int           `json:"unwritten"`
	Error     string        `json:"error"`
	Oldest    *RecordReport `json:"oldest"`

	Problem       WorkerProblem `json:"problem"`
	ProblemDetail string        `json:"problem_detail"`
}

// A PartitionReport describes one partition that the stage owns.
type PartitionReport struct {
	Topic         string        `json:"topic"`
	Partition     int32         `json:"partition"`
	Committed     int64         `json:"committed"`
	End           int64         `json:"end"`
	Lag           int64         `json:"lag"`
	Buffered      int           `json:"buffered"`
	BufferedBytes int64         `json:"buffered_bytes"`
	Deferred      int64         `json:"deferred"`
	Cursors       int           `json:"cursors"`
	Full          bool          `json:"full"`
	Blocked       bool          `json:"blocked"` // Blocked is true if a record is held, or keeps failing.
	Oldest        *RecordReport `json:"oldest"`
}

// A RecordReport describes one unfinished record.
type RecordReport struct {
	Record         string  `json:"record"` // Record has the form TOPIC:PARTITION:OFFSET.
	Key            *string `json:"key"`
	State          string  `json:"state"`
	Cause          string  `json:"cause"` // Cause is set if the record waits for an operator.
	Seconds        float64 `json:"seconds"`
	Queue          int     `json:"queue"`
	Tries          int     `json:"tries"`
	Attempts       int     `json:"attempts"`
	RetryInSeconds float64 `json:"retry_in_seconds"`
	Error          string  `json:"error"`
}

// A DeadLetterReport describes one dead-lettered record.
type DeadLetterReport struct {
	At     time.Time `json:"at"`
	Record string    `json:"record"`
	Key    *string   `json:"key"`
	Cause  string    `json:"cause"`
	Error  string    `json:"error"`
}

// Report describes the latest snapshot. It shares no memory that the Monitor changes.
func (m *Monitor) Report() *Report {
	s, t := &m.snapshot, m.trend
	r := &Report{
		Diagnosis: m.reported, At: s.At, StateSeconds: s.At.Sub(m.reportedSince).Seconds(),
		Warnings: mapSlice(slices.Concat(s.Warnings, m.workers.listWarnings(s.At)), func(warning *string) string { return text.Sanitize(*warning, maxWarningLength) }),

		Group: text.Sanitize(s.Group, maxErrorLength), Topics: append([]string{}, s.Topics...),
		Sink: text.Sanitize(s.Sink, maxErrorLength), DeadLetterTopics: append([]string{}, s.DeadLetter...),
		ExactlyOnce: s.ExactlyOnce, OnFailure: s.OnFailure, Paused: s.Paused,
		Share: formatShare(s), GroupLag: s.GroupLag, GroupPartitions: s.GroupPartitions,
		Stages: newStageReports(s.Stages, m.reported.State, m.GetAlerts()), Controls: s.Controls,

		Lag: s.Lag, MoreWorkersWouldHelp: m.reported.Bottleneck == AtSlots || m.reported.State == NoWorker,
		RateIn: t.ArrivalRate, RateOut: t.FinishRate, CallP50Seconds: t.CallP50.Seconds(), CallP99Seconds: t.CallP99.Seconds(),
		InFlight: s.InFlight, Credit: s.Credit,
		Buffered: s.Buffered, BufferedBytes: s.BufferedBytes, BufferLimit: s.BufferLimit,
		ReadyKeys: s.ReadyKeys, BlockedKeys: s.BlockedKeys, HeldRecords: s.Held.Count, Unwritten: s.Writes.Unwritten,
		Finished: s.Totals.Finished, DeadLettered: s.Totals.DeadLettered, Missed: s.Totals.Missed,
		Filtered: s.Totals.Filtered, Superseded: s.Totals.Superseded,

		Workers: s.listWorkerReports(t.WorkerHealth), Partitions: s.listPartitionReports(max(stallThreshold, 2*t.TailLatency)),
		Retrying: mapSlice(s.Retrying, s.newRecordReport), Held: mapSlice(s.Held.Records, s.newRecordReport),
		DeadLetters: mapSlice(s.DeadLetters, newDeadLetterReport),

		Stalls: append([]Stall{}, m.stalls...), StallCounts: maps.Clone(m.stallCounts), SecondsInState: map[State]float64{},
	}
	if remaining := estimateCatchUpTime(s, t); remaining > 0 {
		r.CatchUpSeconds = new(remaining.Seconds())
	}
	for _, w := range r.Workers {
		r.Unwritten += w.Unwritten
	}
	for _, state := range States {
		r.SecondsInState[state] = m.timeInState[state].Seconds()
	}
	return r
}

func formatShare(s *Snapshot) string {
	switch owned := len(s.Partitions); {
	case owned < s.GroupPartitions:
		return fmt.Sprintf("%s of the group's %s; the whole group's lag is %s", FormatNumber(owned), FormatCount(s.GroupPartitions, "partition"), FormatNumber(s.GroupLag))
	case owned == 0:
		return "no partitions yet"
	default:
		return "the whole group, " + FormatCount(owned, "partition")
	}
}

func mapSlice[In, Out any](inputs []In, convert func(*In) Out) []Out {
	outputs := make([]Out, len(inputs))
	for i := range inputs {
		outputs[i] = convert(&inputs[i])
	}
	return outputs
}

func (s *Snapshot) newWorkerReport(w *Worker) WorkerReport {
	r := WorkerReport{
		Name: text.Sanitize(w.Name, maxKeyLength), Address: w.Address,
		Slots: w.Slots, Limit: w.Limit, Running: s.countBusySlots(w), Credit: w.Credit, InFlight: w.InFlight,
		Done: w.Done, Unwritten: w.Writes.Unwritten, Error: text.Sanitize(w.Error, maxErrorLength), Oldest: s.newRecordReport(w.Oldest),
	}
	if w.Writes.Error != "" {
		r.Error = "sink: " + text.Sanitize(w.Writes.Error, maxErrorLength)
	}
	return r
}

func (s *Snapshot) newPartitionReport(p *Partition) PartitionReport {
	return PartitionReport{
		Topic: p.Topic, Partition: p.Partition, Committed: p.Committed, End: p.End, Lag: p.Lag,
		Buffered: p.Buffered, BufferedBytes: p.BufferedBytes, Deferred: p.Cursors.DeferredCount, Cursors: p.Cursors.KeyCount,
		Full: p.Full, Oldest: s.newRecordReport(p.Oldest),
	}
}

// ListRecordReports describes records as of now.
func ListRecordReports(records []PendingRecord, now time.Time) []*RecordReport {
	return mapSlice(records, (&Snapshot{At: now}).newRecordReport)
}

func (s *Snapshot) newRecordReport(w *PendingRecord) *RecordReport {
	if w == nil {
		return nil
	}
	return &RecordReport{
		Record: formatPosition(w.Topic, w.Partition, w.Offset), Key: FormatKey(w.Key), State: w.State, Cause: w.Cause, Seconds: s.At.Sub(w.Since).Seconds(),
		Queue: w.Queue, Tries: w.Tries, Attempts: w.Attempts,
		RetryInSeconds: max(w.RetryAt.Sub(s.At), 0).Seconds(), Error: text.Sanitize(w.Error, maxErrorLength),
	}
}

func newDeadLetterReport(d *DeadLetter) DeadLetterReport {
	return DeadLetterReport{
		At: d.At, Record: formatPosition(d.Topic, d.Partition, d.Offset), Key: FormatKey(d.Key),
		Cause: d.Cause, Error: text.Sanitize(d.Error, maxErrorLength),
	}
}

// FormatKey sanitizes and truncates a record key. It returns nil for a null key.
func FormatKey(k []byte) *string {
	if k == nil {
		return nil
	}
	return new(text.Sanitize(k, maxKeyLength))
}
