package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

const (
	pollInterval   = 50 * time.Millisecond
	trialTimeout   = 2 * time.Minute // trialTimeout applies at --scale 1.
	sinkPartitions = 4
)

// A trial combines one contender, one load and one measurement function. Rows may share a trial.
type trial struct {
	contender
	load    load
	measure func(context.Context, *run) (sample, error)
	row     string // row is the name of the first row that contains the trial.

	// In a trial for --against, original is the working tree's trial, and referenceBuilder builds Weir.
	original         *trial
	referenceBuilder *proc.Builder
}

// A row compares trials by one metric. Weir's trial is the first.
type row struct {
	name, title string
	metric      metric
	trials      []*trial
}

// getID returns the key of the trial's stored runs.
func (t *trial) getID() string { return t.row + ", " + t.name }

// getMetric returns the metric by which the row compares t.
func (r row) getMetric(t *trial) metric {
	if r.metric == replayRate && t.kind != kindWeir {
		return rate
	}
	return r.metric
}

func assignRowNames(rows []row) {
	for _, r := range rows {
		for _, t := range r.trials {
			t.row = cmp.Or(t.row, r.name)
		}
	}
}

// listTrials lists each trial once.
func listTrials(rows []row) (trials []*trial) {
	for _, r := range rows {
		for _, t := range r.trials {
			if !slices.Contains(trials, t) {
				trials = append(trials, t)
			}
		}
	}
	return trials
}

// A run is one execution of a trial. It owns its processes, consumer group and topics.
type run struct {
	*brokerSession
	trial
	source, sink, group string
	service             *service
	serviceURL          string
	deadLetterTopic     string // deadLetterTopic is empty unless the service may fail.
	processes           []*proc.Process
	topics              []string
}

func (b *brokerSession) runTrial(ctx context.Context, t *trial) (sample, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Duration(max(b.Scale, 1)*float64(trialTimeout)), errors.New("the trial timed out"))
	defer cancel()
	service, err := startService()
	if err != nil {
		return nil, err
	}
	defer service.close()
	r := &run{brokerSession: b, trial: *t, service: service, serviceURL: service.url}
	r.load.recordCount = int(float64(t.load.recordCount) * b.Scale)
	defer r.cleanUp()
	sample, err := t.measure(ctx, r)
	if err != nil {
		for _, p := range r.processes {
			logs := p.Logs("")
			for _, entry := range logs[max(len(logs)-8, 0):] {
				err = fmt.Errorf("%w\n  %s: %.400s", err, p.Name, entry.Line)
			}
		}
	}
	return sample, err
}

func (r *run) scaleDuration(d time.Duration) time.Duration {
	return time.Duration(float64(d) * r.Scale)
}

func (r *run) newTopic(ctx context.Context, partitions int) (string, error) {
	name := fmt.Sprint("run-", time.Now().UnixMicro())
	r.topics = append(r.topics, name)
	return name, r.broker.createTopic(ctx, name, partitions)
}

// startWithBacklog starts the contender on a source that holds the whole load.
func (r *run) startWithBacklog(ctx context.Context) (err error) {
	if r.source, err = r.broker.preload(ctx, r.load); err != nil {
		return err
	}
	return r.startContender(ctx)
}

// startWithEmptySource starts the contender on a new source.
func (r *run) startWithEmptySource(ctx context.Context) (err error) {
	if r.source, err = r.newTopic(ctx, r.load.partitionCount); err != nil {
		return err
	}
	return r.startContender(ctx)
}

func (r *run) startContender(ctx context.Context) (err error) {
	if r.sink, err = r.newTopic(ctx, sinkPartitions); err != nil {
		return err
	}
	r.group = r.sink
	runtime.GC() // Collect the previous audit's garbage before this measurement starts.
	return r.start(ctx, r)
}

func (r *run) getBuilder() *proc.Builder { return cmp.Or(r.referenceBuilder, r.builder) }

func (r *run) getTopology() proc.Topology {
	return proc.Topology{Brokers: r.broker.address, Source: r.source, Sink: r.sink, Group: r.group}
}

func (r *run) startProcess(spec proc.Spec, env []string) (*proc.Process, error) {
	spec.Env = env
	p, err := r.getBuilder().Start(spec)
	if err == nil {
		r.processes = append(r.processes, p)
	}
	return p, err
}

// A reading is a snapshot of a run's progress.
type reading struct {
	timestamp     time.Time
	resultCount   int
	cpu, busyTime time.Duration // busyTime is the sum of the service's call times.
}

func (r *run) takeReading(ctx context.Context) (now reading, err error) {
	if now.resultCount, err = r.broker.countRecords(ctx, r.sink); err != nil {
		return now, err
	}
	now.timestamp = time.Now()
	now.cpu, err = r.sumCPUTime()
	return now, err
}

func (r *run) sumCPUTime() (total time.Duration, err error) {
	for _, p := range r.processes {
		used, err := readCPUTime(p.PID())
		if err != nil || p.HasExited() {
			return 0, fmt.Errorf("%s exited during the measurement", p.Name)
		}
		total += used
	}
	return total, nil
}

// waitUntil polls every pollInterval, and returns the first reading that satisfies condition.
func (r *run) waitUntil(ctx context.Context, condition func(reading) bool) (reading, error) {
	for {
		now, err := r.takeReading(ctx)
		if err != nil || condition(now) {
			return now, err
		}
		if err := proc.Sleep(ctx, pollInterval); err != nil {
			return now, fmt.Errorf("%w, with %d records in the sink", err, now.resultCount)
		}
	}
}

func (r *run) waitForResults(ctx context.Context, records int) (reading, error) {
	return r.waitUntil(ctx, func(now reading) bool { return now.resultCount >= records })
}

// computeRates returns the record rate and the CPU time per record between two readings.
func computeRates(from, to reading) sample {
	records := float64(to.resultCount - from.resultCount)
	return sample{rate: records / to.timestamp.Sub(from.timestamp).Seconds(), cpu: (to.cpu - from.cpu).Seconds() * 1e6 / records}
}

// stopAndAudit adds peak memory to s, stops the contender, and checks its sink, which must contain
// at least minResultCount results.
func (r *run) stopAndAudit(ctx context.Context, s sample, minResultCount int) (*sinkAudit, error) {
	for _, p := range r.processes {
		_, peak, err := p.ReadMemoryUsage()
		if err != nil {
			return nil, err
		}
		s[memory] += float64(peak) / 1e6
	}
	if err := r.stop(ctx); err != nil {
		return nil, err
	}
	commits, err := r.broker.fetchCommits(ctx, r.group)
	if err != nil {
		return nil, err
	}
	return r.auditTopic(ctx, r.sink, commits, minResultCount)
}

func (r *run) auditTopic(ctx context.Context, topic string, commits map[int]int, minResultCount int) (*sinkAudit, error) {
	a := newSinkAudit(r.load, commits)
	if err := r.readDeadLetters(ctx, a); err != nil {
		return nil, err
	}
	if err := r.broker.cluster.ReadTopic(ctx, topic, kafka.LastStableOffset, a.addResult); err != nil {
		return nil, err
	}
	return a, a.checkResults(minResultCount, r.slots)
}

// stop sends SIGTERM to Weir, so that no transaction is left open. It kills a peer, which would
// otherwise process everything that it has fetched.
func (r *run) stop(ctx context.Context) error {
	for _, p := range r.processes {
		if r.kind == kindWeir {
			if err := p.Terminate(ctx); err != nil {
				return err
			}
		}
		p.Close()
	}
	return nil
}

// cleanUp kills the run's processes and deletes its topics, so that the run can start again.
func (r *run) cleanUp() {
	for _, p := range r.processes {
		p.Close()
	}
	if len(r.topics) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_, _ = r.broker.admin.DeleteTopics(ctx, r.topics...) // If this request fails, stopBroker deletes the topics.
	}
	r.processes, r.topics = nil, nil
}
