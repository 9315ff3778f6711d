package stage

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/stage/consumer"
)

const fenceRetryDelay = 100 * time.Millisecond

// An output holds the writer of dead letters and results, which all group sessions share.
type output struct {
	config          *Config
	cluster         *kafka.Cluster
	dispatcher      *dispatcher
	sampledLog      *zap.Logger
	routes          sink.Routes // routes is empty unless the stage writes the results.
	transactionalID string      // transactionalID is empty without Config.ExactlyOnce.

	// The dispatcher's lock guards the remaining fields.
	writer            *sink.Writer // writer is nil until the topics exist.
	retentionWarnings []string
}

// newTransactionalID returns an id with the prefix weir-GROUP-, which ACLs rely on. Groups and
// instance ids may contain hyphens, so a static member's id ends with the group's length. The
// colon is invalid in a topic name, so the id also differs from that of any `dlt replay`.
func newTransactionalID(config *Config) string {
	switch {
	case !config.ExactlyOnce:
		return ""
	case config.InstanceID == "":
		return "weir-" + config.Group + "-" + rand.Text()
	}
	return fmt.Sprintf("weir-%s-%s:%d", config.Group, config.InstanceID, len(config.Group))
}

func (o *output) newSessionOutput(session *consumer.Session) consumer.Output {
	return &sessionOutput{output: o, session: session, needsFence: o.config.ExactlyOnce}
}

// openWriter returns the writer, and warns of dead-letter topics whose retention deletes
// records. The writer is created once, so that a raised transaction timeout outlives a rejoin.
func (o *output) openWriter(topics, deadLetterTopics []kafka.Topic) *sink.Writer {
	var warnings []string
	for _, topic := range deadLetterTopics {
		if warning := deadletter.FormatRetentionWarning(topic); warning != "" {
			warnings = append(warnings, warning)
			o.config.Log.Warn(warning)
		}
	}
	o.dispatcher.Update(func() {
		if o.retentionWarnings = warnings; o.writer == nil {
			o.writer = sink.NewWriter(o.cluster, topics, o.transactionalID, o.config.Group, o.config.Log)
		}
	})
	return o.writer
}

// A sessionOutput implements consumer.Output.
type sessionOutput struct {
	output     *output
	session    *consumer.Session
	writer     *sink.Writer
	needsFence bool

	deadLetterSpecs []kafka.TopicSpec
}

// WaitForTopics waits for the dead-letter topics and the sink topics.
func (s *sessionOutput) WaitForTopics(ctx context.Context, sources []kafka.Topic) error {
	config := s.output.config
	var specs []kafka.TopicSpec
	for _, name := range config.getDeadLetterTopics() {
		specs = append(specs, deadletter.NewTopicSpec(name, sources))
	}
	s.deadLetterSpecs = specs
	for _, name := range s.output.routes.ListTopics() {
		specs = append(specs, sink.NewTopicSpec(name, config.CreateTopics))
	}
	topics, err := s.session.WaitForTopics(ctx, specs)
	if err == nil {
		s.writer = s.output.openWriter(topics, topics[:len(s.deadLetterSpecs)])
	}
	return err
}

// FenceTransactions aborts any open transaction with this stage's transactional id,
// which would block the reading of commits, and fences the producer that began it. It
// does nothing once it has succeeded.
func (s *sessionOutput) FenceTransactions(ctx context.Context) error {
	for s.needsFence {
		switch err := s.writer.Fence(ctx); {
		case err == nil:
			s.needsFence = false
		case ctx.Err() != nil:
			return err
		case errors.Is(err, kerr.TransactionalIDAuthorizationFailed):
			return fmt.Errorf("--exactly-once needs the Write permission on transactional id %s: %w", s.output.transactionalID, err)
		default:
			s.writer.ReportError(err)
			s.session.ReportBrokerError(s.output.cluster.ExplainError(err))
			kafka.Sleep(ctx, fenceRetryDelay)
		}
	}
	return nil
}

// Run writes the queued batches until ctx ends, and then discards the unwritten ones.
func (s *sessionOutput) Run(ctx context.Context) {
	config, dispatcher := s.output.config, s.output.dispatcher
	var configWatcher sync.WaitGroup
	defer configWatcher.Wait()
	configWatcher.Go(func() { s.writer.Watch(ctx, s.deadLetterSpecs...) })
	defer dispatcher.Update(func() {
		dispatcher.writes.queued = writeList{}
		dispatcher.finishWriteBatchLocked()
	})

	if err := s.FenceTransactions(ctx); err != nil && ctx.Err() == nil {
		s.session.Abort(err)
		return
	}
	s.writer.Run(ctx, s.output.routes, &batchWriter{
		config: config, dispatcher: dispatcher, session: s.session, writer: s.writer, sampledLog: s.output.sampledLog,
		resultRefusals: map[recordID]error{}, deadLetterRefusals: map[recordID]error{},
	})
}

// Close closes the writer's connections.
func (s *sessionOutput) Close() {
	if s.writer != nil {
		s.writer.Close()
	}
}
