package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

const (
	maxStageCount, groupWorkerCount = 4, 2
	groupPartitionCount             = 6
	// longSuspension exceeds the session timeout and the workers' leases.
	longSuspension = 12 * time.Second
	// minUtilization is the part of the limits that the only busy stage must reach.
	minUtilization = 0.9
	// utilizationWarmUp is the time that the idle stages have to lend their shares.
	utilizationWarmUp = 2 * time.Second
)

type groupCommand struct {
	Seed        uint64        `help:"The seed for the faults. Default: a random seed, which is printed."`
	Faults      int           `default:"40" help:"The number of faults to inject."`
	Every       time.Duration `default:"3s" help:"The time between faults."`
	MaxInFlight int           `default:"10" help:"The stages' --group-max-in-flight."`
	Rate        float64       `default:"50" help:"The stages' --group-rate."`
	Measure     time.Duration `default:"20s" help:"How long to measure the use of each limit with all the load on one of three stages; 0 to skip that."`
	PerStage    bool          `help:"Use --max-in-flight and --rate instead, which must make the run fail."`
	Kafka       bool          `help:"Start three nodes of Apache Kafka, instead of the embedded broker."`
	ExactlyOnce bool          `help:"Run the stages with --exactly-once."`

	brokers string       // brokers, if set, is an existing cluster to use.
	script  []groupFault // script, if set, replaces the random faults.
}

// A groupFault is an action on the stage, or for suspend-worker and kill-worker the worker, with index target.
type groupFault struct {
	name     string
	target   int
	duration time.Duration // duration applies to suspensions.
}

// A groupRun is up to maxStageCount stages with group limits, and workers that connect to all of them.
type groupRun struct {
	*environment
	*groupCommand
	meter           *callMeter
	stages, workers []*process
	producer        *kgo.Client
	recordCount     int64
}

func (c *groupCommand) Validate() error {
	if c.Faults < 0 || c.Measure < 0 || c.MaxInFlight < 1 || c.MaxInFlight > 100 || !(c.Rate >= 1 && c.Rate <= 10_000) {
		return errors.New("--faults and --measure must not be negative, --max-in-flight must be from 1 to 100, and --rate from 1 to 10,000")
	}
	return nil
}

func (c *groupCommand) Run(ctx context.Context, out io.Writer) error {
	if c.Seed == 0 {
		c.Seed = 1 + rand.Uint64N(1e9)
	}
	return runInEnvironment(ctx, out, func(env *environment) error {
		env.logf("--seed %d", c.Seed)
		r := &groupRun{environment: env, groupCommand: c}
		if err := r.setUp(); err != nil {
			return err
		}
		if c.Measure > 0 {
			r.measureUtilization()
		}
		faults := c.script
		if faults == nil {
			faults = c.planFaults()
		}
		r.injectFaults(faults)
		r.waitForCommits(r.recordCount, time.Minute, r.stages)
		if summary := r.meter.checkCompleteness(r.recordCount); env.ctx.Err() == nil {
			env.logf("PASSED: %d faults; %s", len(faults), summary)
		}
		return nil
	})
}

// planFaults keeps 1 to maxStageCount stages, starting from three.
func (c *groupCommand) planFaults() (faults []groupFault) {
	random := rand.New(rand.NewPCG(c.Seed, 0))
	isRunning, runningCount := [maxStageCount]bool{true, true, true}, 3
	for len(faults) < c.Faults {
		f := groupFault{name: "start-stage", target: random.IntN(maxStageCount)}
		if isRunning[f.target] {
			names := []string{"stop-stage", "stop-stage", "kill-stage", "kill-stage", "suspend-stage", "suspend-stage", "suspend-worker", "kill-worker"}
			f.name = names[random.IntN(len(names))]
		}
		switch f.name {
		case "start-stage":
			isRunning[f.target], runningCount = true, runningCount+1
		case "stop-stage", "kill-stage":
			if runningCount == 1 {
				continue
			}
			isRunning[f.target], runningCount = false, runningCount-1
		case "suspend-stage", "suspend-worker":
			f.duration = []time.Duration{500 * time.Millisecond, 3 * time.Second, longSuspension}[random.IntN(3)]
		}
		faults = append(faults, f)
	}
	return faults
}

func (r *groupRun) setUp() (err error) {
	if err := r.builder.BuildAll(r.ctx, proc.StagePackage, proc.WorkerPackage); err != nil {
		return err
	}
	if r.brokers != "" {
		err = r.useSharedKafka(r.brokers, groupPartitionCount)
	} else {
		err = r.startKafka(r.Kafka, groupPartitionCount)
	}
	if err != nil {
		return err
	}
	if r.producer, err = r.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner())); err != nil {
		return err
	}
	if r.meter, err = r.newCallMeter(r.MaxInFlight, r.Rate); err != nil {
		return err
	}

	r.topology.StageWrites = r.ExactlyOnce
	prefix := "--group-"
	if r.PerStage {
		prefix = "--"
	}
	workerArgs := []string{"--timeout", "6s", "--drain", "8s", "--admin", proc.EphemeralAddress, "--http", "http://" + r.meter.address}
	for i := range maxStageCount {
		address, err := proc.FindFreeAddress()
		if err != nil {
			return err
		}
		args := []string{"--listen", address, "--drain", "8s", prefix + "max-in-flight", strconv.Itoa(r.MaxInFlight), prefix + "rate", fmt.Sprint(r.Rate)}
		if r.ExactlyOnce {
			args = append(args, "--exactly-once")
		}
		// Only the first stage is a static group member.
		if i == 0 {
			args = append(args, "--instance-id", "one")
		}
		r.stages, workerArgs = append(r.stages, r.newProcess(r.topology.NewStageSpec(fmt.Sprint("stage-", i+1), args...))), append(workerArgs, "--stage", address)
	}
	for i := range groupWorkerCount {
		// Each worker alone could exceed the limit.
		r.workers = append(r.workers, r.newProcess(r.topology.NewWorkerSpec(fmt.Sprint("worker-", i+1), 2*r.MaxInFlight, workerArgs...)))
	}
	for _, p := range slices.Concat(r.stages[:3], r.workers) {
		p.start()
	}
	r.waitForAssignments(r.stages[:3])
	return nil
}

// waitForAssignments waits until each of stages has an equal part of the partitions, and every worker.
func (r *groupRun) waitForAssignments(stages []*process) {
	isPending := func(stage *process) bool {
		report, err := proc.GetStatus(r.ctx, stage.getAddresses().Admin)
		return err != nil || len(report.Partitions) != groupPartitionCount/len(stages) || len(report.Workers) != groupWorkerCount
	}
	for deadline := time.Now().Add(processTimeout); slices.ContainsFunc(stages, isPending) && r.sleep(100*time.Millisecond); {
		if time.Now().After(deadline) {
			r.reportViolation(checkProgress, "the stages lack partitions or workers after %v", processTimeout)
		}
	}
}

// produceBacklog adds as many records as the service can take in duration, to the first
// partitionCount partitions. Each key gets several, so that followers are sent.
func (r *groupRun) produceBacklog(duration time.Duration, partitionCount int) {
	var records []*kgo.Record
	for range int(r.meter.getCapacity() * duration.Seconds()) {
		key := r.recordCount % int64(8*groupPartitionCount*r.MaxInFlight)
		records = append(records, &kgo.Record{
			Topic: r.topology.Source, Partition: int32(key) % int32(partitionCount), Key: fmt.Append(nil, key), Value: fmt.Append(nil, r.recordCount),
		})
		r.recordCount++
	}
	r.cancelOnError(r.producer.ProduceSync(r.ctx, records...).FirstErr())
}

// getBalancedCallDuration returns the call duration at which the two limits allow the same throughput.
func (r *groupRun) getBalancedCallDuration() time.Duration {
	return time.Duration(float64(r.MaxInFlight) / r.Rate * float64(time.Second))
}

// measureUtilization loads one partition, first with calls that make --max-in-flight the
// bottleneck, and then with calls that make --rate the bottleneck.
func (r *groupRun) measureUtilization() {
	// A new cluster takes seconds to acknowledge each producer's first write.
	r.produceBacklog(time.Second, groupPartitionCount)
	r.waitForCommits(r.recordCount, time.Minute, r.stages)
	for _, callDuration := range []time.Duration{r.getBalancedCallDuration() * 3 / 2, r.getBalancedCallDuration() / 4} {
		r.meter.setCallDuration(callDuration)
		r.produceBacklog(utilizationWarmUp+r.Measure+time.Second, 1)
		r.sleep(utilizationWarmUp)
		start := time.Now()
		if !r.sleep(r.Measure) {
			return
		}
		meanInFlight, rate := r.meter.measureSince(start)
		utilization := max(meanInFlight/float64(r.MaxInFlight), rate/r.Rate)
		r.logf("one busy stage of three, calls of %v: %.2f in flight and %.1f per second, %.0f%% of the limit", callDuration, meanInFlight, rate, 100*utilization)
		if utilization < minUtilization {
			r.reportViolation(checkUtilization, "the service saw %.0f%% of the limit; expected at least %.0f%%", 100*utilization, 100*minUtilization)
		}
		r.waitForCommits(r.recordCount, time.Minute, r.stages)
	}
}

// injectFaults keeps a backlog in every partition, and alternates the limit that is the bottleneck.
func (r *groupRun) injectFaults(faults []groupFault) {
	resumeAt := map[*process]time.Time{}
	for i, f := range faults {
		r.meter.setCallDuration(r.getBalancedCallDuration() * time.Duration(1+i%2*15) / 8)
		if backlog := r.recordCount - r.meter.countRecords(); float64(backlog) < 2*r.Rate*r.Every.Seconds() {
			r.produceBacklog(2*r.Every, groupPartitionCount)
		}
		p := r.stages[f.target]
		if f.name == "suspend-worker" || f.name == "kill-worker" {
			p = r.workers[f.target%groupWorkerCount]
		}
		if !r.sleep(max(r.Every, time.Until(resumeAt[p]))) {
			return
		}
		r.logf("%d/%d %s %s %v", i+1, len(faults), f.name, p.name, f.duration)
		switch f.name {
		case "start-stage":
			p.start()
		case "stop-stage":
			p.stop(syscall.SIGTERM)
		case "kill-stage":
			if r.broker != nil {
				r.waitForStableGroup(time.Minute)
			}
			p.stop(syscall.SIGKILL)
		case "kill-worker":
			p.stop(syscall.SIGKILL)
			p.start()
		default:
			p.sendSignal(syscall.SIGSTOP)
			resumeAt[p] = time.Now().Add(f.duration + 100*time.Millisecond)
			r.tasks.Go(func() {
				r.sleep(f.duration)
				p.sendSignal(syscall.SIGCONT)
			})
		}
	}
	r.meter.setCallDuration(r.getBalancedCallDuration() / 8)
}
