// Package jobqueue decides which of a worker's records may start, and which must be
// returned to their stage. It is a state machine, with no goroutine, clock, socket
// or lock: the caller serializes the calls and passes in the time.
//
// Each delivery becomes a Job. A record whose After is not 0 is a follower: it may
// start only once the record with that ID, its predecessor, is done. If the
// predecessor has any other outcome, the chain is broken and the follower is returned.
package jobqueue

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/wire"
)

// maxPriorityDelay is how long a new job waits behind continuation jobs.
const maxPriorityDelay = 500 * time.Millisecond

// A Queue holds the jobs of all of a worker's connections. The credit that the worker
// grants bounds its size. T is the caller's connection type. The zero value is empty.
type Queue[T any] struct {
	// A ready job is a continuation if it has run before or had a predecessor.
	// Continuations start first, because their keys have records queued.
	newJobs, continuations fifo[*Job[T]]
	followerCount          int
	isolatedJob            *Job[T]
}

// A Connection holds the state for one stage, within which record IDs are unique.
type Connection[T any] struct {
	Owner T

	onReturn func(id uint64)
	jobs     map[uint64]*Job[T] // jobs is keyed by delivery number.
	// brokenIDs and sentBrokenIDs hold the IDs, from ended jobs, of records that were not
	// done. Their followers can be in transit until the stage acknowledges the Settle that
	// carries their outcomes.
	brokenIDs, sentBrokenIDs idSet
}

// NewConnection returns a Connection with no jobs. onReturn is called with the ID of
// each record that is returned, and must not call the Queue.
func NewConnection[T any](owner T, onReturn func(id uint64)) *Connection[T] {
	return &Connection[T]{Owner: owner, onReturn: onReturn, jobs: map[uint64]*Job[T]{}}
}

// JobCount returns the number of c's jobs that are ready, waiting or running.
func (c *Connection[T]) JobCount() int { return len(c.jobs) }

// RecordCount returns the number of c's records that have no outcome yet.
func (c *Connection[T]) RecordCount() (count int) {
	for _, job := range c.jobs {
		count += len(job.remaining)
	}
	return count
}

// MarkOutcomesSent records that every outcome so far is in a Settle that has been
// sent. MarkSettleAcknowledged must be called before it is called again.
func (c *Connection[T]) MarkOutcomesSent() { c.brokenIDs, c.sentBrokenIDs = nil, c.brokenIDs }

// MarkSettleAcknowledged records that the stage has answered the last Settle.
func (c *Connection[T]) MarkSettleAcknowledged() { c.sentBrokenIDs = nil }

// ReturnDelivery returns all the records of a delivery, which never becomes a job.
func (c *Connection[T]) ReturnDelivery(delivery wire.Delivery) {
	for i := range delivery.Records {
		c.brokenIDs.add(delivery.Records[i].ID)
		c.onReturn(delivery.Records[i].ID)
	}
	wire.RecycleRecords(delivery.Records)
}

// ReadyCount returns the number of jobs that wait only for a slot.
func (q *Queue[T]) ReadyCount() int { return q.newJobs.len() + q.continuations.len() }

// FollowerCount returns the number of jobs that wait for an earlier job.
func (q *Queue[T]) FollowerCount() int { return q.followerCount }

// GetNewJobBacklog returns the number of ready jobs that are not continuations, and
// how long the oldest of them has waited.
func (q *Queue[T]) GetNewJobBacklog(now time.Time) (count int, wait time.Duration) {
	if q.newJobs.len() == 0 {
		return 0, 0
	}
	return q.newJobs.len(), now.Sub(q.newJobs.peek().arrivedAt)
}

// IsolatedConnection returns the connection of the latest delivery that had Alone
// set, or nil once that job has ended.
func (q *Queue[T]) IsolatedConnection() *Connection[T] {
	if q.isolatedJob == nil {
		return nil
	}
	return q.isolatedJob.Connection
}

// Add makes a job of delivery, and takes ownership of delivery.Records. The job is
// ready at once unless one of its records has a predecessor in another job.
func (q *Queue[T]) Add(c *Connection[T], delivery wire.Delivery, now time.Time) {
	job := &Job[T]{
		Connection: c, Sources: delivery.Sources, Overtaken: delivery.Overtaken, number: wire.DeliveryNumber(delivery.Records[0].ID),
		arrivedAt: now, buffer: delivery.Records, remaining: delivery.Records,
	}
	for i := range job.remaining {
		after := job.remaining[i].After
		if after == 0 || wire.DeliveryNumber(after) == job.number {
			continue
		}
		if predecessor := c.jobs[wire.DeliveryNumber(after)]; predecessor == nil {
			if c.brokenIDs.has(after) || c.sentBrokenIDs.has(after) {
				job.brokenIDs.add(after)
			}
		} else if n := len(predecessor.followers); n == 0 || predecessor.followers[n-1] != job {
			predecessor.followers = append(predecessor.followers, job)
			job.predecessorCount++
		}
	}
	c.jobs[job.number] = job
	if delivery.Alone {
		q.isolatedJob = job
	}

	switch {
	case job.predecessorCount > 0:
		q.followerCount++
	case job.remaining[0].After != 0:
		q.enqueueJob(job, &q.continuations)
	default:
		q.enqueueJob(job, &q.newJobs)
	}
}

// StartJob removes the next ready job and marks it as running, until StopJob.
// ReadyCount must be above 0.
func (q *Queue[T]) StartJob(now time.Time) *Job[T] {
	ready := &q.continuations
	if _, wait := q.GetNewJobBacklog(now); ready.len() == 0 || wait > maxPriorityDelay {
		ready = &q.newJobs
	}
	job := ready.pop()
	job.running, job.QueueTime = true, cmp.Or(job.QueueTime, max(now.Sub(job.arrivedAt), 1))
	return job
}

// StopJob ends a run of job. Its remaining records become ready again, except that
// they are returned if job was recalled or their chain is broken.
func (q *Queue[T]) StopJob(job *Job[T]) {
	job.running = false
	q.enqueueJob(job, &q.continuations)
}

// Recall returns the records of c's jobs that are not running. The remaining records
// of a running job are returned by StopJob.
func (q *Queue[T]) Recall(c *Connection[T]) {
	belongsToConnection := func(job *Job[T]) bool { return job.Connection == c }
	q.newJobs.deleteFunc(belongsToConnection)
	q.continuations.deleteFunc(belongsToConnection)
	for _, job := range c.jobs {
		job.MarkRecalled()
	}
	for _, number := range slices.Sorted(maps.Keys(c.jobs)) {
		// Ending a job can end its followers, which removes them from c.jobs.
		if job := c.jobs[number]; job != nil && !job.running {
			q.endJob(job)
		}
	}
}

// enqueueJob appends job to ready, or ends it if none of its records may run.
func (q *Queue[T]) enqueueJob(job *Job[T], ready *fifo[*Job[T]]) {
	job.returnBrokenChains()
	if len(job.remaining) == 0 || job.recalled {
		q.endJob(job)
	} else {
		ready.push(job)
	}
}

// endJob returns the remaining records of job, which is neither running nor ready,
// and enqueues each follower job that has no other predecessor.
func (q *Queue[T]) endJob(job *Job[T]) {
	for i := range job.remaining {
		job.returnRecord(job.remaining[i].ID)
	}
	if job.predecessorCount > 0 {
		q.followerCount--
	}
	wire.RecycleRecords(job.buffer)
	job.buffer, job.remaining, job.ended = nil, nil, true
	if q.isolatedJob == job {
		q.isolatedJob = nil
	}
	delete(job.Connection.jobs, job.number)
	for id := range job.brokenIDs {
		job.Connection.brokenIDs.add(id)
	}

	for _, follower := range job.followers {
		if follower.ended {
			continue
		}
		for i := 0; len(job.brokenIDs) > 0 && i < len(follower.remaining); i++ {
			if after := follower.remaining[i].After; job.brokenIDs.has(after) {
				follower.brokenIDs.add(after)
			}
		}
		if follower.predecessorCount--; follower.predecessorCount == 0 {
			q.followerCount--
			q.enqueueJob(follower, &q.continuations)
		}
	}
}
