package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/pkg/worker"
)

const (
	workersPerHost  = 50
	soakSampleCount = 120
)

type soakCommand struct {
	For         time.Duration `default:"10m" help:"How long to produce."`
	Rate        int           `default:"500" help:"Records per second."`
	Partitions  int           `default:"50" help:"Partitions of the source topic."`
	Workers     int           `default:"20" help:"Workers, with up to 50 per process."`
	Keys        int           `default:"100000" help:"The number of keys, assigned round-robin."`
	Kafka       bool          `help:"Start three nodes of Apache Kafka, instead of the embedded broker."`
	ExactlyOnce bool          `help:"Run the stage with --exactly-once."`
}

// A gauge is stable if its median over the last quarter of the run is at most 1.1 times its median
// over the second quarter, plus tolerance. The first quarter is warm-up.
type gauge struct {
	name, metric    string
	unit, tolerance float64
}

var gauges = []gauge{
	{"goroutines", "go_goroutines", 1, 5},
	{"resident MiB", "process_resident_memory_bytes", 1 << 20, 4},
	{"heap goal MiB", "go_memstats_next_gc_bytes", 1 << 20, 2},
}

func (c *soakCommand) Validate() error {
	if c.For < 10*time.Second || min(c.Rate, c.Partitions, c.Workers, c.Keys) < 1 {
		return errors.New("--for must be at least 10s, and --rate, --partitions, --workers and --keys at least 1")
	}
	return nil
}

func (c *soakCommand) Run(ctx context.Context, out io.Writer) error {
	return runInEnvironment(ctx, out, func(env *environment) error {
		processes, err := c.setUp(env)
		if err != nil {
			return err
		}
		records := int(c.For.Seconds() * float64(c.Rate))
		env.tasks.Go(func() { env.produceRecords(0, records, c.For, func(id int) int { return id % c.Keys }, nil) })

		scrapes := map[*process][]string{}
		for i := 0; i < soakSampleCount && env.sleep(c.For/soakSampleCount); i++ {
			for _, p := range processes {
				scrape, err := p.fetchAdminPath("/metrics")
				env.cancelOnError(err)
				scrapes[p] = append(scrapes[p], string(scrape))
			}
		}
		env.waitForCommits(int64(records), time.Minute, processes[:1])
		if env.ctx.Err() != nil {
			return nil
		}
		for _, p := range processes {
			for _, g := range gauges {
				baseline, final := g.computeMedian(env, scrapes[p][soakSampleCount/4:soakSampleCount/2]), g.computeMedian(env, scrapes[p][soakSampleCount*3/4:])
				env.logf("%-10s %-14s %7.1f, then %7.1f", p.name, g.name, baseline, final)
				if final > baseline*1.1+g.tolerance {
					env.reportViolation(checkResourceUsage, "%s: %s grew from %.1f to %.1f", p.name, g.name, baseline, final)
				}
			}
		}
		if env.ctx.Err() == nil {
			env.logf("PASSED: %d records of %d keys", records, min(records, c.Keys))
		}
		return nil
	})
}

// setUp returns the stage, and then the processes that host the workers.
func (c *soakCommand) setUp(env *environment) ([]*process, error) {
	self, err := os.Executable()
	if err == nil {
		err = env.startKafka(c.Kafka, c.Partitions)
	}
	if err != nil {
		return nil, err
	}
	var stageArgs []string
	if c.ExactlyOnce {
		env.topology.StageWrites, stageArgs = true, []string{"--exactly-once"}
	}
	stage := env.newProcess(env.topology.NewStageSpec("stage", stageArgs...))
	stage.start()
	processes := []*process{stage}
	for remaining := c.Workers; remaining > 0; remaining -= workersPerHost {
		spec := env.topology.NewWorkerSpec(fmt.Sprint("workers-", len(processes)), 4,
			"--stage", stage.getAddresses().Listen, "--workers", strconv.Itoa(min(remaining, workersPerHost)))
		spec.Path, spec.Args = self, append([]string{"host"}, spec.Args...)
		host := env.newProcess(spec)
		host.start()
		processes = append(processes, host)
	}
	return processes, nil
}

func (g gauge) computeMedian(env *environment, scrapes []string) float64 {
	var values []float64
	for _, scrape := range scrapes {
		_, rest, _ := strings.Cut(scrape, "\n"+g.metric+" ")
		line, _, _ := strings.Cut(rest, "\n")
		value, err := strconv.ParseFloat(line, 64)
		if err != nil {
			env.cancel(fmt.Errorf("reading the metric %s: %w", g.metric, err))
		}
		values = append(values, value/g.unit)
	}
	slices.Sort(values)
	return values[len(values)/2]
}

// hostCommand runs many workers in one process. The first serves its metrics.
type hostCommand struct {
	Brokers              []string
	Stage, Sink          string
	Workers, Concurrency int
}

func (c *hostCommand) Run(ctx context.Context) error {
	log, err := zap.NewProduction()
	if err != nil {
		return err
	}
	echo := worker.HandlerFunc(func(_ context.Context, record worker.Record) ([]worker.Result, error) {
		time.Sleep(5 * time.Millisecond)
		return []worker.Result{{Value: record.Value}}, nil
	})
	workers, ctx := errgroup.WithContext(ctx)
	for i := range c.Workers {
		config := worker.Config{Brokers: c.Brokers, Stages: []string{c.Stage}, Sink: c.Sink, Concurrency: c.Concurrency, Log: log}
		if i == 0 {
			config.Admin = proc.EphemeralAddress
		}
		workers.Go(func() error { return worker.Run(ctx, echo, config) })
	}
	return workers.Wait()
}
