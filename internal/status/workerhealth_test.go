package status

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"
)

// addWorkers adds the workers w2 and w3 to each snapshot, and then calls fault. Each worker
// finishes 5 calls per snapshot, of the given latency.
func (sim *simulation) addWorkers(latencies [3]time.Duration, fault func(s *Snapshot)) {
	calls, doneCount := make([]Histogram, 3), int64(0)
	sim.fault = func(s *Snapshot) {
		s.Workers = append(s.Workers, Worker{Name: "w2", Slots: 4, Limit: 4}, Worker{Name: "w3", Slots: 4, Limit: 4})
		doneCount += 5
		for i, latency := range latencies {
			calls[i].ObserveN(latency, 5)
			s.Workers[i].Done = doneCount
		}
		s.WorkerCalls = calls
		fault(s)
	}
}

func TestDiagnosisNamesTheWorkerWithAProblem(t *testing.T) {
	const latency = 100 * time.Millisecond
	hungRecord := newPendingRecord(time.Unix(1e9, 0))
	for _, c := range []struct {
		problem     WorkerProblem
		lastLatency time.Duration
		fault       func(*Snapshot)
		state       State
		reason      string
	}{
		{WorkerHung, latency, func(s *Snapshot) { s.Workers[2].Done, s.Workers[2].Oldest = 0, hungRecord }, HandlerSlow, "Worker w3 is hung"},
		{WorkerFrozen, latency, func(s *Snapshot) { s.Workers[2].KeepaliveAge = 3 * time.Second }, HandlerSlow, "Worker w3 is frozen"},
		{WorkerSlow, 10 * latency, func(*Snapshot) {}, HandlerSlow, "Worker w3 is slow: it takes 1 s per record, and the fastest worker 100 ms"},
		{WorkerFailing, latency, func(s *Snapshot) { s.Workers[1].Limit, s.Workers[2].Limit = 0, 0 }, HandlerDegraded, "2 of 3 workers are failing: w2, w3"},
		{WorkerFailing, latency, func(s *Snapshot) { s.Workers[2].Done, s.Workers[2].Failing = 0, 9 }, HandlerDegraded, "Worker w3 is failing"},
		{"", 2 * latency, func(s *Snapshot) { s.Workers[2].Oldest = hungRecord }, HandlerSlow, "acct-77"},
	} {
		t.Run(c.reason, func(t *testing.T) {
			sim := newSimulation(t)
			sim.rate = 200
			sim.addWorkers([3]time.Duration{latency, latency, c.lastLatency}, c.fault)
			report := sim.advanceTime(6 * time.Second)
			sim.expectState(report, c.state, c.reason)
			if problem := sim.monitor.GetAlerts().WorkerProblem; problem != c.problem || report.Workers[0].Problem != c.problem || strings.Contains(report.Advice, "won't help") {
				t.Errorf("the alert is %q, the first worker %+v and the advice %q; expected the problem %q", problem, report.Workers[0], report.Advice, c.problem)
			}
		})
	}
}

func TestFrozenWorkerIsNamedAfterItsDisconnection(t *testing.T) {
	sim := newSimulation(t)
	sim.addWorkers([3]time.Duration{}, func(s *Snapshot) { s.Workers[2].KeepaliveAge = 3 * time.Second })
	sim.advanceTime(time.Second)
	sim.fault = nil
	if warnings := sim.advanceTime(time.Second).Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "w3 was frozen") {
		t.Errorf("the warnings are %q; expected one that names w3", warnings)
	}
	if warnings := sim.advanceTime(frozenWarningDuration).Warnings; len(warnings) > 0 {
		t.Errorf("the warnings are %q; expected none", warnings)
	}
}

func TestWorstPartitionIsFirst(t *testing.T) {
	sim := newSimulation(t)
	sim.fault = func(s *Snapshot) {
		for i := range int32(100) {
			s.Partitions = append(s.Partitions, Partition{Topic: "orders", Partition: i, Lag: int64(i)})
		}
		s.Retrying = []PendingRecord{{Topic: "orders", Partition: 40, Since: s.At.Add(-time.Minute)}}
		s.Partitions[7].Oldest = &PendingRecord{State: "running", Since: s.At.Add(-time.Hour)}
	}
	partitions := sim.advanceTime(time.Second).Partitions
	if order := fmt.Sprint(partitions[0].Partition, partitions[1].Partition, partitions[2].Partition); order != "40 7 99" || !partitions[0].Blocked {
		t.Errorf("the first partitions are %s; expected 40 (blocked), 7 and 99", order)
	}
}

// In the README, a record arrives each second, and calls take 1.8 s on average.
func TestSlotEstimateIsStableInTheReadmeScenario(t *testing.T) {
	sim, callCount, estimates := newSimulation(t), 0, map[string]int{}
	sim.rate, sim.slots = 1, 1
	sim.callDuration = func() time.Duration {
		const seconds = "11511115511111151111"
		callCount++
		return time.Duration(seconds[callCount%len(seconds)]-'0') * time.Second
	}
	pattern := regexp.MustCompile(`requires about (\d+)`)
	for range 180 {
		if match := pattern.FindStringSubmatch(sim.advanceTime(time.Second).Advice); match != nil {
			estimates[match[1]]++
		}
	}
	if len(estimates) != 1 || estimates["2"] == 0 {
		t.Errorf("the counts of each estimate are %v; expected only estimates of 2", estimates)
	}
}
