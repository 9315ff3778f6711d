package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

const (
	stageCount, workerCount = 2, 3
	// longFaultDuration exceeds the worker's lease, the stage's fencing delay and the group's session
	// timeout.
	longFaultDuration = 12 * time.Second
	// incidentDuration exceeds the time in which a failing record uses all its attempts.
	incidentDuration = 5 * time.Second
	// brokerRestartDuration is the approximate time that a Kafka node needs to restart.
	brokerRestartDuration = 20 * time.Second
)

// A faultKind is a type of fault. inject returns when the fault has ended.
type faultKind struct {
	name   string // name has the form VERB-COMPONENT, unless incidentKind is set.
	weight int
	// If mayBeLong is set, one in six faults of this kind lasts longFaultDuration.
	mayBeLong bool
	// A graceful fault must cause no duplicate call.
	graceful bool
	// minDuration is added to the random duration.
	minDuration time.Duration
	// Either inject or incidentKind is set.
	inject       func(r *run, target int, duration time.Duration)
	incidentKind *incidentKind
}

var faultKinds = []*faultKind{
	{name: "kill-stage", weight: 10, inject: func(r *run, i int, duration time.Duration) { r.restartStage(i, syscall.SIGKILL, duration) }},
	{name: "stop-stage", weight: 10, graceful: true, inject: func(r *run, i int, duration time.Duration) { r.restartStage(i, syscall.SIGTERM, duration) }},
	{name: "suspend-stage", weight: 8, mayBeLong: true, inject: func(r *run, i int, duration time.Duration) { r.suspendFor(r.stages[i].sendSignal, duration) }},
	{name: "kill-worker", weight: 12, inject: func(r *run, i int, duration time.Duration) { r.restartWorker(i, syscall.SIGKILL, duration) }},
	{name: "stop-worker", weight: 8, graceful: true, inject: func(r *run, i int, duration time.Duration) { r.restartWorker(i, syscall.SIGTERM, duration) }},
	{name: "suspend-worker", weight: 10, mayBeLong: true, inject: func(r *run, i int, duration time.Duration) { r.suspendFor(r.workers[i].sendSignal, duration) }},
	{name: "close-connection", weight: 10, inject: func(r *run, i int, _ time.Duration) { r.relays[i].closeConnection() }},
	{name: "stall-connection", weight: 8, mayBeLong: true, inject: (*run).stallConnection},
	{name: "refuse-handler", weight: 5, graceful: true, inject: func(r *run, _ int, duration time.Duration) {
		r.service.failCalls(http.StatusServiceUnavailable, duration)
	}},
	{name: "fail-handler", weight: 5, graceful: true, inject: func(r *run, _ int, duration time.Duration) {
		r.service.failCalls(http.StatusInternalServerError, duration)
	}},
	{name: "hang-handler", weight: 5, graceful: true, inject: func(r *run, _ int, duration time.Duration) { r.service.blockCalls(duration) }},
	{name: "fail-keys", weight: 6, graceful: true, minDuration: incidentDuration, incidentKind: shardOutage},
	{name: "fail-randomly", weight: 4, graceful: true, minDuration: incidentDuration, incidentKind: randomFailures},
	{name: "reject-records", weight: 4, graceful: true, minDuration: time.Second, incidentKind: totalRejection},
	// newWorkload adds the burst's records.
	{name: "burst-key", weight: 8, graceful: true, minDuration: 2 * time.Second, inject: func(r *run, key int, duration time.Duration) { r.service.blockKey(key, duration) }},
	{name: "kill-broker", weight: 3, inject: func(r *run, i int, duration time.Duration) { r.restartBroker(i, true, duration) }},
	{name: "stop-broker", weight: 2, inject: func(r *run, i int, duration time.Duration) { r.restartBroker(i, false, duration) }},
	{name: "suspend-broker", weight: 4, mayBeLong: true, inject: (*run).suspendBroker},
}

func formatKindNames() string {
	var names []string
	for _, k := range faultKinds {
		names = append(names, k.name)
	}
	return strings.Join(names, ", ")
}

func (k *faultKind) getComponent() string {
	if k.incidentKind != nil {
		return "handler"
	}
	_, component, _ := strings.Cut(k.name, "-")
	return component
}

func (k *faultKind) restartsBroker() bool { return k.name == "kill-broker" || k.name == "stop-broker" }

type fault struct {
	*faultKind
	target   int
	duration time.Duration
}

func (f fault) String() string { return fmt.Sprintf("%s %d for %v", f.name, f.target+1, f.duration) }

// getResource returns the name of the resource that f affects. A resource has one fault at a time. All
// brokers are one resource, so that Kafka keeps its quorum, and so are the handler's shards.
func (f fault) getResource() string {
	if component := f.getComponent(); component == "broker" || component == "handler" {
		return component
	}
	return f.getComponent() + strconv.Itoa(f.target)
}

// planFaults depends only on the flags, so that a run is reproducible.
func (c *runCommand) planFaults() ([]fault, error) {
	var weightedKinds []*faultKind
	for _, k := range faultKinds {
		if (len(c.Only) == 0 || slices.Contains(c.Only, k.name)) && (c.Kafka || !k.restartsBroker()) {
			weightedKinds = append(weightedKinds, slices.Repeat([]*faultKind{k}, k.weight)...)
		}
	}
	if len(weightedKinds) == 0 {
		return nil, fmt.Errorf("--only %s needs --kafka, since the embedded broker has no replicas", strings.Join(c.Only, ","))
	}
	targetCounts := map[string]int{"stage": stageCount, "worker": workerCount, "connection": stageCount * workerCount, "handler": 1, "key": hotKeyCount, "broker": 1}
	if c.Kafka {
		targetCounts["broker"] = kafkaNodeCount
	}

	random := rand.New(rand.NewPCG(c.Seed, 2))
	busyUntil := map[string]time.Duration{}
	faults := make([]fault, c.Faults)
	for i := range faults {
		now, f := time.Duration(i)*c.Every, &faults[i]
		// Avoid a resource whose previous fault is still active, because that would delay the run.
		for attempt := 0; attempt == 0 || attempt < 20 && busyUntil[f.getResource()] > now; attempt++ {
			f.faultKind = weightedKinds[random.IntN(len(weightedKinds))]
			f.target = random.IntN(targetCounts[f.getComponent()])
		}
		if f.incidentKind == shardOutage {
			f.target = random.IntN(failingKeyInterval)
		}
		f.duration = f.minDuration + time.Duration(50+random.IntN(950))*time.Millisecond
		if f.mayBeLong && random.IntN(6) == 0 {
			f.duration = longFaultDuration
		}
		busyUntil[f.getResource()] = now + f.duration
		if f.restartsBroker() {
			busyUntil[f.getResource()] += brokerRestartDuration
		}
	}
	return faults, nil
}

// injectFault returns when f has ended.
func (r *run) injectFault(f fault) faultInterval {
	start := time.Now()
	r.service.withLock(func() { r.service.cursorUsage.addFault(f) })
	if f.incidentKind != nil {
		r.service.runIncident(f)
	} else {
		f.inject(r, f.target, f.duration)
	}
	return faultInterval{f, start, time.Now()}
}

func (r *run) restartStage(i int, signal syscall.Signal, duration time.Duration) {
	if signal == syscall.SIGKILL && r.apache == nil {
		r.waitForStableGroup(r.ProgressTimeout)
	}
	r.stages[i].stop(signal)
	r.sleep(duration)
	r.stages[i].start()
}

// waitForStableGroup waits until no rebalance is in progress, for at most timeout. The
// embedded broker never expires a member that is killed while it joins, and unlike Apache Kafka it
// restarts the rebalance timeout at every join, so two stages that retry could wait indefinitely.
func (env *environment) waitForStableGroup(timeout time.Duration) {
	ctx, cancel := context.WithTimeout(env.ctx, timeout)
	defer cancel()
	for {
		groups, _ := env.admin.DescribeGroups(ctx, env.topology.Group) // A failed request is retried.
		if groups[env.topology.Group].State == "Stable" || proc.Sleep(ctx, 100*time.Millisecond) != nil {
			return
		}
	}
}

func (r *run) restartWorker(i int, signal syscall.Signal, duration time.Duration) {
	r.workers[i].stop(signal)
	r.sleep(duration)
	r.startWorker(i)
}

func (r *run) suspendFor(signal func(syscall.Signal), duration time.Duration) {
	signal(syscall.SIGSTOP)
	r.sleep(duration)
	signal(syscall.SIGCONT)
}

func (r *run) stallConnection(i int, duration time.Duration) {
	r.relays[i].stall.Lock()
	defer r.relays[i].stall.Unlock()
	r.sleep(duration)
}

func (r *run) restartBroker(i int, kill bool, duration time.Duration) {
	if kill {
		r.cancelOnError(r.apache.KillNode(r.ctx, i+1))
		r.sleep(duration)
	}
	r.cancelOnError(r.apache.RestartNode(r.ctx, i+1))
	r.waitForReplicas()
}

func (r *run) suspendBroker(i int, duration time.Duration) {
	if r.apache == nil {
		r.suspendFor(r.broker.sendSignal, duration)
		return
	}
	pid, err := r.apache.GetPID(r.ctx, i+1)
	r.cancelOnError(err)
	if err == nil {
		r.suspendFor(func(signal syscall.Signal) { r.cancelOnError(syscall.Kill(pid, signal)) }, duration)
		r.waitForReplicas()
	}
}

// waitForReplicas waits until every partition has all replicas in sync, so that another node may
// fail.
func (r *run) waitForReplicas() {
	for deadline, isFullyReplicated := time.Now().Add(3*time.Minute), false; !isFullyReplicated && r.sleep(500*time.Millisecond); {
		topics, err := r.admin.ListTopicsWithInternal(r.ctx)
		isFullyReplicated = err == nil
		for _, topic := range topics {
			for _, partition := range topic.Partitions {
				isFullyReplicated = isFullyReplicated && len(partition.ISR) == kafkaNodeCount
			}
		}
		if time.Now().After(deadline) {
			r.cancel(fmt.Errorf("the Kafka replicas are not in sync after 3m; last metadata error: %w", err))
		}
	}
}
