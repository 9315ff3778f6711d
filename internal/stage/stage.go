// Package stage connects the scheduler to the Kafka consumer, the worker connections,
// and the output of dead letters and results.
//
// Every event takes the dispatcher's lock, updates the scheduler, and executes the
// scheduler's actions. Nothing blocks while that lock is held. A method whose name
// ends in Locked requires the caller to hold it.
package stage

import (
	"context"
	"math/rand/v2"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/stage/consumer"
	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/transport"
)

// A stage holds the components of a running stage. It implements admin.Stage.
type stage struct {
	config     *Config
	dispatcher *dispatcher
	consumer   *consumer.Consumer
	workers    *workerServer
	output     *output
}

// newStage wires the components. config must have its defaults set, and step and evaluator may be nil.
func newStage(config *Config, step Step, evaluator *consumer.Evaluator, cluster *kafka.Cluster, lease consumer.LeaseConfig, identity groupstate.Summary) *stage {
	sampledLog := newSampledLogger(config.Log)
	recordScheduler := scheduler.New(scheduler.Config{
		Buffer: config.Buffer, Drain: config.Drain, Rate: config.Rate, MaxInFlight: config.MaxInFlight,
		Attempts: config.Attempts, Backoff: config.Backoff, BackoffMax: config.BackoffMax, StuckAfter: config.StuckAfter,
		DegradedTimeout: config.DegradedTimeout, MaxConsecutiveRejections: config.MaxConsecutiveRejections,
		HoldFailures: config.OnFailure == FailureHold, StageWrites: config.Sink != "", Random: rand.Float64,
		Priorities: config.Priorities, LatestOnly: config.LatestOnly, TenantScheme: evaluator.GetTenantScheme(),
		// A follower in a later delivery could name a record that the step dropped.
		NoFollowers: step != nil,
	}, time.Now())

	// The dispatcher and the consumer call each other, so the dispatcher is completed second.
	group := newGroupController(config, identity, lease.SessionTimeout)
	dispatcher := newDispatcher(recordScheduler, &deadLetterHistory{log: config.Log}, group)
	consumerConfig := newConsumerConfig(config, cluster.ConsumerSettings(), lease, sampledLog)
	consumerConfig.Member, consumerConfig.Identity, consumerConfig.Evaluator = group.member, identity, evaluator
	kafkaConsumer := consumer.New(consumerConfig, cluster, recordScheduler, dispatcher)
	dispatcher.consumer = kafkaConsumer
	dispatcher.writes = &writeQueue{config: config, latency: kafkaConsumer.Latency(), ready: consumer.NewSignal()}

	output := &output{config: config, routes: config.getSinkRoutes(), cluster: cluster, dispatcher: dispatcher, sampledLog: sampledLog, transactionalID: newTransactionalID(config)}
	workers := &workerServer{config: config, dispatcher: dispatcher, lease: kafkaConsumer.Lease(), output: output, sampledLog: sampledLog}
	if step != nil {
		workers.step = &stepRunner{step: step, semaphore: make(chan struct{}, 1)}
	}
	return &stage{config: config, dispatcher: dispatcher, consumer: kafkaConsumer, workers: workers, output: output}
}

func newConsumerConfig(config *Config, settings kafka.ConsumerSettings, lease consumer.LeaseConfig, sampledLog *zap.Logger) consumer.Config {
	if config.Sink == "" {
		lease.WorkerWriteWindow = transport.WriteWindow
	}
	return consumer.Config{
		Topics: config.Topics, CreateTopics: config.CreateTopics, Group: config.Group, InstanceID: config.InstanceID,
		FromLatest:  config.FromLatest || !config.FromEarliest && settings.OffsetReset == "latest",
		ExactlyOnce: config.ExactlyOnce, BufferBytes: config.Buffer, DrainTimeout: config.Drain,
		OrderByKey: config.Order == OrderKey, OrderByPartition: config.Order == OrderPartition, Priorities: config.Priorities,
		Lease: lease, Log: config.Log, SampledLog: sampledLog,
	}
}

// newSampledLogger returns a logger for messages that bad input can repeat indefinitely.
func newSampledLogger(log *zap.Logger) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, 10*time.Second, 5, 0)
	}))
}

// consume runs the consumer until ctx ends and the final drain is complete.
func (s *stage) consume(ctx context.Context) error {
	defer s.dispatcher.Update(s.dispatcher.deadLetters.flushLog)
	return s.consumer.Run(ctx, s.output.newSessionOutput)
}

// Pause stops this stage's deliveries, and recalls those that have not started.
func (s *stage) Pause() {
	s.dispatcher.Update(func() {
		s.dispatcher.paused = true
		s.dispatcher.scheduler.RecallAll()
	})
}

// Resume undoes Pause.
func (s *stage) Resume() { s.dispatcher.Update(func() { s.dispatcher.paused = false }) }
