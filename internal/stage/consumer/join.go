package consumer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirbridge/weir/internal/kafka"
)

const (
	// earlyJoinDelay is how long the topic checks may take before the session joins
	// the group concurrently with them.
	earlyJoinDelay = 500 * time.Millisecond

	maxConcurrentTopicChecks = 8
)

// sourceTopics describes Config.Topics as of the start of a session.
type sourceTopics struct {
	// byName is immutable, and may be read once ready is closed.
	byName map[string]kafka.Topic
	ready  chan struct{}
}

// resolveName returns name, or if a response has only a topic id, that topic's name.
func (t *sourceTopics) resolveName(name string, id [16]byte) string {
	for _, topic := range t.byName {
		if name == "" && topic.ID == id {
			return topic.Name
		}
	}
	return name
}

// A joiner runs the checks that precede a session's first join.
type joiner struct {
	config      *Config
	cluster     *kafka.Cluster
	dispatcher  Dispatcher
	clients     *clientSet
	topics      *sourceTopics
	group       *groupState
	health      *health
	startPolicy *startPolicy

	subscribed atomic.Bool
}

// join waits for the source and output topics, and starts to join the group.
//
// A stage that cannot use its topics must not hold partitions, so it joins after
// those checks. With a slow broker, both take many round trips. It then joins as
// long as no check has failed, and leaves again if one does.
func (j *joiner) join(ctx context.Context, output Output) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel(nil)

	commitsChecked := make(chan error, 1)
	background.Go(func() {
		err := j.startPolicy.findTopicsWithoutCommits(ctx, j.clients, j.health)
		commitsChecked <- err
		// A static member's join would fence its predecessor.
		if err == nil && j.config.InstanceID == "" {
			cancel(j.joinEarly(ctx))
		}
	})
	j.clients.connectToCoordinator(j.config.Group)

	sources, err := waitForTopics(ctx, j.cluster, j.health, j.getSourceSpecs())
	if err == nil {
		err = output.WaitForTopics(ctx, sources)
	}
	if err == nil {
		err = <-commitsChecked
	}
	if err == nil && !j.subscribed.Load() {
		err = output.FenceTransactions(ctx)
	}
	if err != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	}

	j.topics.byName = map[string]kafka.Topic{}
	for _, topic := range sources {
		j.topics.byName[topic.Name] = topic
	}
	j.startPolicy.setInitialTopics(j.topics.byName)
	j.health.reset()
	j.dispatcher.Update(func() { j.group.active, j.group.rebalancing = true, !j.group.standby })
	close(j.topics.ready)
	j.subscribe()
	return nil
}

func (j *joiner) getSourceSpecs() (specs []kafka.TopicSpec) {
	for _, name := range j.config.Topics {
		specs = append(specs, kafka.TopicSpec{
			Name: name, Create: j.config.CreateTopics, Remedy: "create it, produce to it, or add --create-topics",
			OnMissing: func() { j.startPolicy.markMissing(name) },
		})
	}
	return specs
}

// subscribe makes the group client join. It is idempotent.
func (j *joiner) subscribe() {
	if !j.subscribed.Swap(true) {
		j.clients.group.AddConsumeTopics(j.config.Topics...)
	}
}

// joinEarly subscribes after earlyJoinDelay unless a topic check has failed. It
// returns a rejoinError if one fails later, and nil when ctx ends.
func (j *joiner) joinEarly(ctx context.Context) error {
	if kafka.Sleep(ctx, earlyJoinDelay); ctx.Err() != nil || j.health.hasError(brokerErrors) {
		<-ctx.Done()
		return nil
	}
	j.subscribe()
	for ; ctx.Err() == nil; kafka.Sleep(ctx, monitorInterval) {
		if j.health.hasError(brokerErrors) {
			return rejoinError{errors.New("a topic is not ready, so the stage left the group")}
		}
	}
	return nil
}

// WaitForTopics blocks until the topics exist, and reports the cause of any delay in
// the status. It returns them in the order of specs, or the first error.
func (s *Session) WaitForTopics(ctx context.Context, specs []kafka.TopicSpec) ([]kafka.Topic, error) {
	return waitForTopics(ctx, s.cluster, s.health, specs)
}

func waitForTopics(ctx context.Context, cluster *kafka.Cluster, health *health, specs []kafka.TopicSpec) ([]kafka.Topic, error) {
	topics := make([]kafka.Topic, len(specs))
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(maxConcurrentTopicChecks)
	for i, spec := range specs {
		spec.OnWait = func(cause error) { health.recordError(brokerErrors, cause) }
		checks.Go(func() (err error) {
			topics[i], err = cluster.WaitForTopic(ctx, spec)
			return err
		})
	}
	return topics, checks.Wait()
}
