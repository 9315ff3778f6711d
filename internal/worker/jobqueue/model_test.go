package jobqueue

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/wire"
)

type outcome string

const (
	outcomeNone     outcome = ""
	outcomeDone     outcome = "done"
	outcomeFailed   outcome = "failed"
	outcomeReturned outcome = "returned"
)

type modelRecord struct {
	id           uint64
	job          *modelJob
	predecessor  *modelRecord
	outcome      outcome
	sent         bool // sent is true once the record's outcome is in a Settle.
	acknowledged bool // acknowledged is true once the stage has answered that Settle, after which it sends no follower.
}

func (r *modelRecord) hasBrokenChain() bool {
	return r.predecessor != nil && r.predecessor.outcome != outcomeNone && r.predecessor.outcome != outcomeDone
}

type modelJob struct {
	stage    *modelStage
	records  []*modelRecord
	running  *Job[*modelStage]
	recalled bool
}

func (j *modelJob) listPendingRecords() []*modelRecord {
	return slices.DeleteFunc(slices.Clone(j.records), func(r *modelRecord) bool { return r.outcome != outcomeNone })
}

func (j *modelJob) isActive() bool {
	return slices.ContainsFunc(j.records, func(r *modelRecord) bool { return r.outcome == outcomeNone })
}

func (j *modelJob) isWaiting() bool {
	return slices.ContainsFunc(j.records, func(r *modelRecord) bool {
		return r.predecessor != nil && r.predecessor.job != j && r.predecessor.job.isActive()
	})
}

type modelStage struct {
	connection    *Connection[*modelStage]
	records       map[uint64]*modelRecord
	lastByKey     [4]*modelRecord
	deliveryCount uint64
	hasOpenSettle bool
}

// A model applies random operations to a Queue, and derives the expected state from
// the outcome of each record alone.
type model struct {
	t           *testing.T
	random      *rand.Rand
	now         time.Time
	queue       Queue[*modelStage]
	stages      []*modelStage
	jobs        []*modelJob // jobs holds the jobs that have not ended.
	isolatedJob *modelJob
	failureRate float64
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{t: t, random: rand.New(rand.NewPCG(seed, 0)), failureRate: []float64{0, 0.05, 0.3}[seed%3]}
	for range 1 + m.random.IntN(3) {
		stage := &modelStage{records: map[uint64]*modelRecord{}}
		stage.connection = NewConnection(stage, func(id uint64) {
			record := stage.records[id]
			if !record.job.recalled && !record.hasBrokenChain() {
				t.Fatalf("record %#x was returned without a recall or a broken chain", id)
			}
			if record.job.running != nil && !record.hasBrokenChain() {
				t.Fatalf("record %#x was returned while its job was running", id)
			}
			m.setOutcome(record, outcomeReturned)
		})
		m.stages = append(m.stages, stage)
	}
	return m
}

func (m *model) setOutcome(record *modelRecord, value outcome) {
	if record.outcome != outcomeNone {
		m.t.Fatalf("record %#x has two outcomes: %s and %s", record.id, record.outcome, value)
	}
	record.outcome = value
}

func (m *model) addDelivery(stage *modelStage) {
	stage.deliveryCount++
	job := &modelJob{stage: stage, recalled: m.random.IntN(20) == 0}
	delivery := wire.Delivery{Alone: m.random.IntN(20) == 0}
	for index := range uint64(1 + m.random.IntN(4)) {
		record := &modelRecord{id: stage.deliveryCount<<16 + index, job: job}
		envelope := wire.Envelope{ID: record.id}
		last := &stage.lastByKey[m.random.IntN(len(stage.lastByKey))]
		// One record in four has a unique key.
		if m.random.IntN(4) > 0 {
			if *last != nil && !(*last).acknowledged {
				record.predecessor, envelope.After = *last, (*last).id
			}
			*last = record
		}
		stage.records[record.id], job.records = record, append(job.records, record)
		delivery.Records = append(delivery.Records, wire.Record{Envelope: envelope})
	}
	m.jobs = append(m.jobs, job)
	if job.recalled {
		stage.connection.ReturnDelivery(delivery)
		return
	}
	if delivery.Alone {
		m.isolatedJob = job
	}
	m.queue.Add(stage.connection, delivery, m.now)
}

func (m *model) startJob() {
	if m.queue.ReadyCount() == 0 {
		return
	}
	started := m.queue.StartJob(m.now)
	job := started.Connection.Owner.records[started.Records()[0].ID].job
	pending := job.listPendingRecords()
	if job.running != nil || !slices.EqualFunc(pending, started.Records(), func(a *modelRecord, b wire.Record) bool { return a.id == b.ID }) {
		m.t.Fatalf("job %d is already running, or has records other than its %d pending ones", started.number, len(pending))
	}
	for _, record := range pending {
		if p := record.predecessor; p != nil && p.outcome != outcomeDone && !slices.Contains(pending, p) {
			m.t.Fatalf("record %#x started while its predecessor's outcome was %q", record.id, p.outcome)
		}
	}
	job.running = started
}

// stopJob completes a prefix of a running job's records, as a batch call does.
func (m *model) stopJob(job *modelJob) {
	running, pending := job.running, job.listPendingRecords()
	for _, record := range pending[:m.random.IntN(len(pending)+1)] {
		value := outcomeDone
		if m.random.Float64() < m.failureRate {
			value = outcomeFailed
		}
		id, shouldReport := running.CompleteRecord(value == outcomeDone)
		if id != record.id || shouldReport == record.hasBrokenChain() {
			m.t.Fatalf("CompleteRecord returned %#x, %v; expected %#x, %v", id, shouldReport, record.id, !record.hasBrokenChain())
		}
		if shouldReport {
			m.setOutcome(record, value)
		}
	}
	if m.random.IntN(30) == 0 {
		job.recalled = true
		running.MarkRecalled()
	}
	job.running = nil
	m.queue.StopJob(running)
}

func (m *model) stopRandomJob() {
	running := slices.DeleteFunc(slices.Clone(m.jobs), func(job *modelJob) bool { return job.running == nil })
	if len(running) > 0 {
		m.stopJob(running[m.random.IntN(len(running))])
	}
}

func (m *model) recallJobs(stage *modelStage) {
	for _, job := range m.jobs {
		job.recalled = job.recalled || job.stage == stage
	}
	m.queue.Recall(stage.connection)
}

// advanceSettle sends a Settle, or acknowledges the open one.
func (m *model) advanceSettle(stage *modelStage) {
	for _, record := range stage.records {
		if stage.hasOpenSettle {
			record.acknowledged = record.sent
		} else {
			record.sent = record.outcome != outcomeNone
		}
	}
	if stage.hasOpenSettle = !stage.hasOpenSettle; stage.hasOpenSettle {
		stage.connection.MarkOutcomesSent()
	} else {
		stage.connection.MarkSettleAcknowledged()
	}
}

func (m *model) checkInvariants() {
	m.jobs = slices.DeleteFunc(m.jobs, func(job *modelJob) bool { return !job.isActive() })
	var readyCount, followerCount int
	jobCounts, recordCounts := map[*modelStage]int{}, map[*modelStage]int{}
	for _, job := range m.jobs {
		pending := job.listPendingRecords()
		jobCounts[job.stage]++
		recordCounts[job.stage] += len(pending)
		switch {
		case job.running != nil:
		case job.recalled:
			m.t.Fatalf("record %#x was recalled but not returned", pending[0].id)
		case job.isWaiting():
			followerCount++
		case slices.ContainsFunc(pending, (*modelRecord).hasBrokenChain):
			m.t.Fatalf("the ready job of record %#x holds a record with a broken chain", pending[0].id)
		default:
			readyCount++
		}
	}
	m.assertCount("ReadyCount", m.queue.ReadyCount(), readyCount)
	m.assertCount("FollowerCount", m.queue.FollowerCount(), followerCount)
	for _, stage := range m.stages {
		m.assertCount("JobCount", stage.connection.JobCount(), jobCounts[stage])
		m.assertCount("RecordCount", stage.connection.RecordCount(), recordCounts[stage])
	}
	var expected *Connection[*modelStage]
	if m.isolatedJob != nil && m.isolatedJob.isActive() {
		expected = m.isolatedJob.stage.connection
	}
	if actual := m.queue.IsolatedConnection(); actual != expected {
		m.t.Fatalf("IsolatedConnection is %p; expected %p", actual, expected)
	}
}

func (m *model) assertCount(name string, actual, expected int) {
	if actual != expected {
		m.t.Fatalf("%s is %d; expected %d", name, actual, expected)
	}
}

func (m *model) applyRandomOperation() {
	m.now = m.now.Add(time.Duration(m.random.IntN(100)) * time.Millisecond)
	stage := m.stages[m.random.IntN(len(m.stages))]
	switch percentile := m.random.IntN(100); {
	case percentile < 20:
		m.addDelivery(stage)
	case percentile < 50:
		m.startJob()
	case percentile < 80:
		m.stopRandomJob()
	case percentile < 98:
		m.advanceSettle(stage)
	default:
		m.recallJobs(stage)
	}
}

func TestQueueMatchesModel(t *testing.T) {
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			m := newModel(t, seed)
			for range 400 {
				m.applyRandomOperation()
				m.checkInvariants()
			}
			for stepCount := 0; len(m.jobs) > 0; stepCount++ {
				if stepCount == 10_000 {
					t.Fatalf("%d jobs never ended", len(m.jobs))
				}
				m.startJob()
				m.stopRandomJob()
				m.checkInvariants()
			}
			for _, stage := range m.stages {
				for range 3 {
					m.advanceSettle(stage)
				}
				m.assertCount("the number of retained IDs", len(stage.connection.brokenIDs)+len(stage.connection.sentBrokenIDs), 0)
			}
		})
	}
}

func TestContinuationsStartFirstUntilMaxPriorityDelay(t *testing.T) {
	const continuationID, newID = 1 << 16, 2 << 16
	for wait, expected := range map[time.Duration]uint64{maxPriorityDelay: continuationID, maxPriorityDelay + 1: newID} {
		var queue Queue[int]
		var start time.Time
		connection := NewConnection(0, nil)
		for _, id := range []uint64{continuationID, newID} {
			queue.Add(connection, wire.Delivery{Records: []wire.Record{{Envelope: wire.Envelope{ID: id}}}}, start)
		}
		queue.StopJob(queue.StartJob(start))
		if actual := queue.StartJob(start.Add(wait)).Records()[0].ID; actual != expected {
			t.Errorf("after %v, record %#x started; expected %#x", wait, actual, expected)
		}
	}
}
