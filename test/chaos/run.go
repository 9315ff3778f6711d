package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

const (
	concurrency = 8
	// faultsPerProgressCheck is the number of faults between progress checks. Injection pauses for
	// each check, because a restart would hide a stalled process.
	faultsPerProgressCheck = 40
	// trafficTimeout is the maximum time for which a fault is delayed until the service has traffic.
	trafficTimeout = 2 * time.Second
)

type runCommand struct {
	Seed            uint64        `help:"The seed for the records and the faults. Default: a random seed, which is printed."`
	Faults          int           `default:"30" help:"The number of faults to inject."`
	Records         int           `default:"60000" help:"The number of records to produce during the faults."`
	Burst           int           `default:"5000" help:"The number of further records in each burst-key fault."`
	Buffer          string        `default:"512KiB" placeholder:"SIZE" help:"The stages' --buffer. A burst must exceed it, or 22,000 records, to create a key cursor. Default: ${default}."`
	Every           time.Duration `default:"1s" help:"The time between faults, which may overlap."`
	Only            []string      `enum:"${kinds}" placeholder:"KIND" help:"Inject only these kinds: ${kinds}."`
	Kafka           bool          `help:"Start three nodes of Apache Kafka, instead of the embedded broker."`
	StageSink       bool          `help:"Write results from the stages instead of the workers."`
	ExactlyOnce     bool          `help:"Run the stages with --exactly-once, and fail on any duplicate."`
	ProgressTimeout time.Duration `default:"60s" help:"Fail if the committed offsets do not advance for this long while no fault is active."`
	Race            bool          `help:"Build with the race detector."`

	mutation *mutation
}

// A run is two stages and three workers, each worker connected to both stages.
type run struct {
	*environment
	*runCommand
	records          workload
	recordEnds       []int // recordEnds holds, for each fault, the index that follows its last record.
	faultIntervals   []faultInterval
	service          *service
	stages           []*process
	workers          []*process
	relays           []*relay
	workerStartCount atomic.Int64
}

func (c *runCommand) Validate() error {
	if c.Faults < 1 || c.Records < 1 || c.Records > 100_000_000 || c.Burst < 0 || c.Burst > 1_000_000_000/c.Faults {
		return errors.New("--faults must be at least 1, --records from 1 to 100,000,000, and --burst from 0 to 1,000,000,000 divided by --faults")
	}
	return nil
}

func (c *runCommand) Run(ctx context.Context, out io.Writer) error {
	if c.Seed == 0 {
		c.Seed = 1 + rand.Uint64N(1e9)
	}
	faults, err := c.planFaults()
	if err != nil {
		return err
	}
	return runInEnvironment(ctx, out, func(env *environment) error {
		env.logf("--seed %d", c.Seed)
		r := &run{environment: env, runCommand: c, faultIntervals: make([]faultInterval, len(faults))}
		r.records, r.recordEnds = newWorkload(c.Seed, c.Records, c.Burst, faults)
		if err := r.setUp(); err != nil {
			return err
		}
		startedAt := time.Now()
		underLoadCount := r.injectFaults(faults)
		for _, p := range slices.Concat(r.workers, r.stages) {
			p.stop(syscall.SIGTERM)
		}
		duration := time.Since(startedAt).Round(time.Second)

		counts, incidentCounts := r.checkOutputs()
		var usage cursorUsage
		var callCount, duplicateCount int
		r.service.withLock(func() {
			callCount, duplicateCount, usage = r.service.callCount, r.service.duplicateCount, r.service.cursorUsage
		})
		if duplicateCount > 0 && !slices.ContainsFunc(faults, func(f fault) bool { return !f.graceful }) {
			env.reportViolation(checkReprocessing, "%d completed calls were repeated, although all faults were graceful", duplicateCount)
		}
		if env.ctx.Err() == nil {
			env.logf("PASSED in %v: %d faults, %d of them under load; %d records of %d keys", duration, len(faults), underLoadCount, len(r.records), r.records.countKeys())
			env.logf("%d calls, of which %d repeated; %d results, %d dead letters, %d duplicates", callCount, duplicateCount, counts.Results, counts.DeadLetters, counts.DuplicateResults+counts.DuplicateDeadLetters)
			env.logf("valid records dead-lettered: %s", formatIncidentCounts(faults, incidentCounts))
			env.logf("%v", usage)
		}
		return nil
	})
}

func (r *run) setUp() error {
	flags, err := r.mutation.buildFlags(r.environment)
	if err != nil {
		return err
	}
	if r.Race {
		flags = append(flags, "-race")
	}
	r.builder.Flags = flags
	if err := r.builder.BuildAll(r.ctx, proc.StagePackage, proc.WorkerPackage); err != nil {
		return err
	}
	if err := r.startKafka(r.Kafka, 12); err != nil {
		return err
	}
	if r.service, err = r.newService(r.records); err != nil {
		return err
	}

	r.topology.StageWrites = r.ExactlyOnce || r.StageSink
	stageArgs := []string{"--drain", "8s", "--backoff", "100ms", "--backoff-max", "1s", "--buffer", r.Buffer}
	if r.ExactlyOnce {
		stageArgs = append(stageArgs, "--exactly-once")
	}
	// Only the first stage is a static group member.
	r.stages = []*process{
		r.newProcess(r.topology.NewStageSpec("stage-1", slices.Concat(stageArgs, []string{"--instance-id", "one"})...)),
		r.newProcess(r.topology.NewStageSpec("stage-2", stageArgs...)),
	}
	for _, stage := range r.stages {
		stage.start()
		r.tasks.Go(func() { r.service.watchDeferredRecords(stage) })
	}
	for i := range workerCount {
		name := fmt.Sprint("worker-", i+1)
		args := []string{"--name", name, "--timeout", "6s", "--drain", "8s", "--admin", proc.EphemeralAddress}
		for _, stage := range r.stages {
			relay, err := r.newRelay(stage)
			if err != nil {
				return err
			}
			r.relays, args = append(r.relays, relay), append(args, "--stage", relay.listener.Addr().String())
		}
		r.workers = append(r.workers, r.newProcess(r.topology.NewWorkerSpec(name, concurrency, args...)))
		r.startWorker(i)
	}
	return nil
}

// startWorker gives each worker process a unique URL path, by which the service identifies it.
func (r *run) startWorker(i int) {
	worker := r.workers[i]
	worker.start("--http", fmt.Sprintf("http://%s/%s.%d", r.service.address, worker.name, r.workerStartCount.Add(1)))
}

// injectFaults produces each fault's records during that fault. It returns the number of
// faults that started while the service had traffic.
func (r *run) injectFaults(faults []fault) (underLoadCount int) {
	var active sync.WaitGroup
	defer active.Wait()
	faultDone := map[string]chan struct{}{}
	starts := append([]int{0}, r.recordEnds...)
	for i, f := range faults {
		first, end := starts[i], r.recordEnds[i]
		var producing sync.WaitGroup
		// A write that is queued at a suspended broker can be appended after a later write from a
		// replacement writer. Only transactions fence it, so without --exactly-once no other fault may
		// overlap.
		isExclusive := f.name == "suspend-broker" && !r.ExactlyOnce
		if isExclusive {
			active.Wait()
		} else if done := faultDone[f.getResource()]; done != nil {
			<-done
		}
		producing.Go(func() {
			r.produceRecords(first, end, r.Every, func(id int) int { return int(r.records[id].key) }, r.service.addSourceRecord)
		})

		r.sleep(r.Every / 4)
		for deadline := time.Now().Add(trafficTimeout); !r.service.hasRecentTraffic() && time.Now().Before(deadline) && r.sleep(10*time.Millisecond); {
		}
		if r.service.hasRecentTraffic() {
			underLoadCount++
		}
		if r.ctx.Err() == nil {
			r.logf("%d/%d %v", i+1, len(faults), f)
			done := make(chan struct{})
			faultDone[f.getResource()] = done
			active.Go(func() {
				defer close(done)
				r.faultIntervals[i] = r.injectFault(f)
			})
		}
		producing.Wait()

		checksProgress := (i+1)%faultsPerProgressCheck == 0 || i+1 == len(faults)
		if isExclusive || checksProgress {
			active.Wait()
		}
		if checksProgress {
			r.waitForCommits(int64(end), r.ProgressTimeout, r.stages)
		}
		if r.ctx.Err() != nil {
			break
		}
	}
	return underLoadCount
}
