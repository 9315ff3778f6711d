package status

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/text"
)

// Alerts name a stage's worst worker and partition. They hold no key or error, because they are
// committed for the other stages to show.
type Alerts struct {
	Worker        string        `json:"worker"`
	WorkerProblem WorkerProblem `json:"worker_problem"`
	// BlockedPartition has the form TOPIC:PARTITION.
	BlockedPartition string `json:"blocked_partition"`
}

func (a Alerts) sanitizeText() Alerts {
	if a.WorkerProblem == "" || !slices.Contains(workerProblems, a.WorkerProblem) {
		a.Worker, a.WorkerProblem = "", ""
	}
	return Alerts{text.Sanitize(a.Worker, maxKeyLength), a.WorkerProblem, text.Sanitize(a.BlockedPartition, maxErrorLength)}
}

// GetAlerts returns the alerts of the latest snapshot.
func (m *Monitor) GetAlerts() (alerts Alerts) {
	for i, health := range m.trend.WorkerHealth {
		if compareProblems(health.Problem, alerts.WorkerProblem) < 0 {
			alerts.Worker, alerts.WorkerProblem = m.snapshot.Workers[i].Name, health.Problem
		}
	}
	if blocking := m.snapshot.listBlockingRecords(); len(blocking) > 0 {
		alerts.BlockedPartition = fmt.Sprintf("%s:%d", blocking[0].Topic, blocking[0].Partition)
	}
	return alerts
}

// listBlockingRecords returns the records that are held, or have failed for stallThreshold, oldest first.
func (s *Snapshot) listBlockingRecords() []PendingRecord {
	records := slices.Concat(s.Held.Records, s.Retrying)
	for i := range s.Partitions {
		if oldest := s.Partitions[i].Oldest; oldest != nil && oldest.Error != "" {
			records = append(records, *oldest)
		}
	}
	records = slices.DeleteFunc(records, func(r PendingRecord) bool { return r.State != "held" && s.At.Sub(r.Since) < stallThreshold })
	slices.SortStableFunc(records, func(a, b PendingRecord) int { return a.Since.Compare(b.Since) })
	return records
}

// listPartitionReports puts the worst partition first: the blocked ones by age, then those with a
// call that has run for over callThreshold, and then the others by lag.
func (s *Snapshot) listPartitionReports(callThreshold time.Duration) []PartitionReport {
	type partitionID struct {
		topic string
		index int32
	}
	blocking, ranks := s.listBlockingRecords(), map[partitionID]int{}
	for i, r := range slices.Backward(blocking) {
		ranks[partitionID{r.Topic, r.Partition}] = i - len(blocking) - 1
	}
	reports := mapSlice(s.Partitions, s.newPartitionReport)
	for i := range reports {
		r := &reports[i]
		id := partitionID{r.Topic, r.Partition}
		if r.Blocked = ranks[id] < 0; !r.Blocked && r.Oldest != nil && r.Oldest.State == "running" && r.Oldest.Seconds > callThreshold.Seconds() {
			ranks[id] = -1
		}
	}
	slices.SortStableFunc(reports, func(a, b PartitionReport) int {
		return cmp.Or(cmp.Compare(ranks[partitionID{a.Topic, a.Partition}], ranks[partitionID{b.Topic, b.Partition}]), cmp.Compare(b.Lag, a.Lag))
	})
	return reports
}

// listWorkerReports puts the workers with a problem first.
func (s *Snapshot) listWorkerReports(health []WorkerHealth) []WorkerReport {
	reports := mapSlice(s.Workers, s.newWorkerReport)
	for i := range health {
		reports[i].Problem, reports[i].ProblemDetail = health[i].Problem, health[i].Detail
	}
	slices.SortStableFunc(reports, func(a, b WorkerReport) int { return compareProblems(a.Problem, b.Problem) })
	return reports
}
