package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

const (
	sourceTopic, sinkTopic, deadLetterTopic = "source", "sink", "source-dlt"
	group                                   = "chaos"
	timeLayout                              = "15:04:05.000"
	kafkaNodeCount                          = 3
)

// These constants name the checks that only the chaos harness has. Package audit names the others.
const (
	checkCredit          = "credit"
	checkReprocessing    = "no reprocessing"
	checkDeadLetterLimit = "dead-letter limit"
	checkProgress        = "progress"
	checkExits           = "process exits"
	checkGroupLimits     = "group limits"
	checkUtilization     = "use of the group limits"
	checkResourceUsage   = "stable resource usage"
)

// An environment holds one run's directory, Kafka cluster and processes. Its context is cancelled
// at the first violation or error.
type environment struct {
	ctx             context.Context
	cancel          context.CancelCauseFunc
	out             io.Writer
	moduleDirectory string
	directory       string
	tasks           sync.WaitGroup
	builder         proc.Builder
	topology        proc.Topology
	client          *kgo.Client
	admin           *kadm.Client
	sourceTopicID   [16]byte

	broker *process          // broker is nil on Apache Kafka.
	apache *proc.ApacheKafka // apache is nil on the embedded broker.
}

// runInEnvironment calls work in a new environment, and then stops all its processes. After an
// error it keeps the directory, which contains the logs.
func runInEnvironment(ctx context.Context, out io.Writer, work func(*environment) error) error {
	moduleDirectory, err := proc.FindModuleDirectory()
	if err != nil {
		return err
	}
	env := &environment{out: out, moduleDirectory: moduleDirectory, topology: proc.Topology{Source: sourceTopic, Sink: sinkTopic, Group: group}}
	if env.directory, err = os.MkdirTemp("", "weir-chaos-"); err != nil {
		return err
	}
	env.builder.OutputDirectory = filepath.Join(env.directory, "bin")
	env.ctx, env.cancel = context.WithCancelCause(ctx)
	err = work(env)
	if cause := context.Cause(env.ctx); cause != nil {
		err = cause
	}
	env.cancel(nil)
	env.tasks.Wait()
	if env.apache != nil {
		err = errors.Join(err, env.apache.Stop())
	}
	if err != nil {
		return &runError{err, env.directory}
	}
	return os.RemoveAll(env.directory)
}

type runError struct {
	cause     error
	directory string
}

func (f *runError) Error() string { return fmt.Sprintf("%v\nThe logs are in %s", f.cause, f.directory) }
func (f *runError) Unwrap() error { return f.cause }

func (env *environment) reportViolation(check, format string, a ...any) {
	env.cancel(audit.NewViolation(check, format, a...))
}

// cancelOnError cancels the run if err is not nil.
func (env *environment) cancelOnError(err error) {
	if err != nil {
		env.cancel(err)
	}
}

func (env *environment) logf(format string, a ...any) {
	_, _ = fmt.Fprintf(env.out, "%s  %s\n", time.Now().Format(timeLayout), fmt.Sprintf(format, a...))
}

// sleep waits for duration, and reports whether the run is still active.
func (env *environment) sleep(duration time.Duration) bool {
	return proc.Sleep(env.ctx, duration) == nil
}

// startKafka starts a dedicated cluster, and creates the topics.
func (env *environment) startKafka(apache bool, partitions int) (err error) {
	if apache {
		env.logf("starting Apache Kafka")
		env.apache = &proc.ApacheKafka{StateDirectory: filepath.Join(env.directory, "kafka")}
		env.topology.Brokers, err = env.apache.Start(env.ctx, "--nodes", strconv.Itoa(kafkaNodeCount))
	} else {
		env.broker = env.newProcess(proc.NewBrokerSpec())
		env.broker.start()
		env.topology.Brokers, err = env.broker.getAddresses().Listen, env.ctx.Err()
	}
	if err != nil {
		return err
	}
	return env.createTopics(partitions)
}

// useSharedKafka creates topics with unique names in an existing cluster.
func (env *environment) useSharedKafka(brokers string, partitions int) error {
	name := filepath.Base(env.directory)
	env.topology = proc.Topology{Brokers: brokers, Source: name, Sink: name + "-sink", Group: name}
	return env.createTopics(partitions)
}

func (env *environment) createTopics(partitions int) (err error) {
	source := env.topology.Source
	if env.client, err = env.newClient(); err != nil {
		return err
	}
	env.admin = kadm.NewClient(env.client)
	for topic, count := range map[string]int{source: partitions, env.topology.Sink: 4, source + "-dlt": 1} {
		created, err := env.admin.CreateTopic(env.ctx, int32(count), -1, nil, topic)
		if err != nil {
			return fmt.Errorf("creating topic %s: %w", topic, err)
		}
		if topic == source {
			env.sourceTopicID = created.ID
		}
	}
	return nil
}

func (env *environment) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(strings.Split(env.topology.Brokers, ",")...), kgo.WithContext(env.ctx), kgo.UnknownTopicRetries(-1),
		kgo.MetadataMinAge(250*time.Millisecond))...)
	if err == nil {
		context.AfterFunc(env.ctx, client.Close)
	}
	return client, err
}

// fetchCommits returns the group's commit for each source partition that has one.
func (env *environment) fetchCommits() (map[int32]kadm.Offset, error) {
	ctx, cancel := context.WithTimeout(env.ctx, 2*time.Second)
	defer cancel()
	offsets, err := env.admin.FetchOffsets(ctx, env.topology.Group)
	commits := map[int32]kadm.Offset{}
	for partition, offset := range offsets[env.topology.Source] {
		if offset.Err == nil && offset.At >= 0 {
			commits[partition] = offset.Offset
		}
	}
	return commits, errors.Join(err, offsets.Error())
}

// waitForCommits waits until the committed offsets sum to recordCount. It reports a violation if
// the sum does not increase for timeout, which detects processes that are running but stalled.
func (env *environment) waitForCommits(recordCount int64, timeout time.Duration, stages []*process) {
	var maxCommitted int64
	for progressedAt := time.Now(); env.sleep(100 * time.Millisecond); {
		commits, _ := env.fetchCommits() // A failed fetch counts as no progress.
		var total int64
		for _, commit := range commits {
			total += commit.At
		}
		switch {
		case total >= recordCount:
			return
		case total > maxCommitted:
			maxCommitted, progressedAt = total, time.Now()
		case time.Since(progressedAt) > timeout:
			var reasons []string
			for _, stage := range stages {
				reasons = append(reasons, stage.name+": "+stage.saveStatus())
			}
			env.reportViolation(checkProgress, "no fault is active, but %d of %d records are committed and the count has not increased for %v; %s",
				maxCommitted, recordCount, timeout, strings.Join(reasons, "; "))
		}
	}
}
