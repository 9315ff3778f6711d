package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

// These constants are the values of --contenders.
const (
	kindWeir     = "weir"
	kindBento    = "bento"
	kindParallel = "parallel-consumer"
	kindBaseline = "baseline"
)

const (
	directCallsName = "Direct calls"

	defaultSlots = 16
	goWarmUp     = 500 * time.Millisecond
	jvmWarmUp    = 4 * time.Second
)

// A contender is a system under test, which consumes a run's source topic and writes to its sink
// topic.
type contender struct {
	kind, name string
	slots      int
	warmUp     time.Duration // warmUp is the time from the first result to a steady rate.
	start      func(context.Context, *run) error
}

// weir describes a stage and its workers. In their flags, {service}, {tcp}, {registry} and {sink}
// are replaced by the service's URL and TCP address, the schema registry's URL and the sink topic.
type weir struct {
	stageFlags, workerFlags []string
	slots, workerCount      int  // slots is the total over all workers.
	rejectsRecords          bool // If rejectsRecords is set, the worker is handlerPackage, not processor2.
	isStandalone            bool
	stageSink, tls          bool
}

func (w weir) toContender() contender {
	w.slots, w.workerCount = cmp.Or(w.slots, defaultSlots), cmp.Or(w.workerCount, 1)
	return contender{kindWeir, "Weir", w.slots, goWarmUp, w.start}
}

func (w weir) start(ctx context.Context, r *run) error {
	topology := r.getTopology()
	topology.StageWrites = w.stageSink
	var stageArgs, workerArgs []string
	if w.tls {
		cert, key, err := makeCertificate(r.Cache)
		if err != nil {
			return err
		}
		tlsArgs := []string{"--tls-cert", cert, "--tls-key", key, "--tls-ca", cert}
		stageArgs, workerArgs = append(stageArgs, tlsArgs...), append(workerArgs, tlsArgs...)
	}
	placeholders := strings.NewReplacer("{service}", r.serviceURL, "{tcp}", r.service.tcpListener.Addr().String(), "{registry}", r.registryURL, "{sink}", r.sink)
	for _, arg := range w.stageFlags {
		stageArgs = append(stageArgs, placeholders.Replace(arg))
	}
	for _, arg := range w.workerFlags {
		workerArgs = append(workerArgs, placeholders.Replace(arg))
	}

	stageArgs = append(stageArgs, strings.Fields(r.StageFlags)...)
	if w.isStandalone {
		args := slices.Concat([]string{"--topic", r.source, "--group", r.group, "--admin", proc.EphemeralAddress}, stageArgs, workerArgs, strings.Fields(r.WorkerFlags))
		spec := topology.NewWorkerSpec("standalone", w.slots, args...)
		spec.Args = slices.Insert(spec.Args, 0, "standalone")
		_, err := r.startProcess(spec, r.WeirEnv)
		return err
	}

	stage, err := r.startProcess(topology.NewStageSpec("stage", stageArgs...), r.WeirEnv)
	if err != nil {
		return err
	}
	addresses, err := stage.WaitForAddresses(ctx)
	if err != nil {
		return err
	}
	worker := topology.NewWorkerSpec("worker", w.slots/w.workerCount, append(workerArgs, "--stage", addresses.Listen)...)
	if w.rejectsRecords {
		worker.Package, worker.Args = handlerPackage, []string{"--stage", addresses.Listen, "--concurrency", fmt.Sprint(w.slots)}
	} else {
		worker.Args = append(worker.Args, strings.Fields(r.WorkerFlags)...)
	}
	for range w.workerCount {
		if _, err := r.startProcess(worker, r.WeirEnv); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) buildPeerEnv(extraEnv ...string) []string {
	return append(extraEnv, "BROKER="+r.broker.address, "SOURCE="+r.source, "SINK="+r.sink, "GROUP="+r.group, fmt.Sprint("SLOTS=", r.slots),
		"DEAD_LETTERS="+r.deadLetterTopic, "REGISTRY="+r.registryURL)
}

func newCopyLoop(args ...string) contender {
	return contender{kindBaseline, "Copy loop", defaultSlots, goWarmUp, func(_ context.Context, r *run) error {
		_, err := r.startProcess(proc.Spec{Name: "copy", Package: copyPackage, Args: args}, r.buildPeerEnv())
		return err
	}}
}

// newBento returns Bento with a configuration file. period is the maximum time to fill a batch.
func newBento(configuration string, period time.Duration) contender {
	return contender{kindBento, "Bento", defaultSlots, goWarmUp, func(_ context.Context, r *run) error {
		env := r.buildPeerEnv("SERVICE="+r.serviceURL, fmt.Sprint("PERIOD=", period), fmt.Sprint("TIMEOUT=", callTimeout))
		_, err := r.startProcess(proc.Spec{
			Name: kindBento, Path: filepath.Join(r.Cache, kindBento, "bento"), Args: []string{"-c", filepath.Join(bentoDirectory, configuration)},
		}, env)
		return err
	}}
}

// parallelConsumer describes Parallel Consumer. Bridge.java explains threads.
type parallelConsumer struct {
	threads  int
	buffer   int // buffer is the number of records to prefetch.
	attempts int // attempts is the failure count at which a record is dead-lettered. 0 disables dead letters and callTimeout.
	http     bool
}

func (p parallelConsumer) toContender() contender {
	return contender{kindParallel, "Parallel Consumer", defaultSlots, jvmWarmUp, p.start}
}

func (p parallelConsumer) start(_ context.Context, r *run) error {
	env := r.buildPeerEnv(fmt.Sprint("THREADS=", p.threads), fmt.Sprint("BUFFER=", p.buffer))
	if p.attempts > 0 {
		env = append(env, fmt.Sprint("ATTEMPTS=", p.attempts), fmt.Sprint("TIMEOUT_MS=", callTimeout.Milliseconds()))
	}
	jvm := []string{"-XX:+UseParallelGC", "-Xms512m", "-Xmx512m"}
	if p.http {
		// With a slow service, a small heap and C1-only compilation save memory without reducing
		// throughput.
		maxHeap := fmt.Sprintf("-Xmx%dm", max(128, p.buffer/400))
		jvm = []string{"-XX:+UseSerialGC", "-Xms16m", maxHeap, "-XX:TieredStopAtLevel=1", fmt.Sprint("-Dhttp.maxConnections=", r.slots)}
		env = append(env, "SERVICE="+r.serviceURL)
	}
	dir := filepath.Join(r.Cache, kindParallel)
	_, err := r.startProcess(proc.Spec{Name: "java", Path: "java", Args: append(jvm, "-cp", dir+":"+dir+"/*", "Bridge")}, env)
	return err
}
